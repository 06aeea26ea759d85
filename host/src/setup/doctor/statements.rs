//! Reads whom a queue's policy or a role's trust policy lets in.

use serde_json::Value;

use super::pattern::fits_glob;
use crate::setup::one_or_many;

fn texts(value: &Value) -> impl Iterator<Item = &str> {
    one_or_many(value).iter().filter_map(Value::as_str)
}

/// Whether a statement allows `action` to a service or a role, when it acts for the rule or topic `source`.
///
/// No `Deny` is read, and no condition but that on the source, so false is certain and true is not.
pub fn allows(policy: &Value, principal: &str, action: &str, source: Option<&str>) -> bool {
    let mut allowing = one_or_many(&policy["Statement"]).iter().filter(|statement| statement["Effect"] == "Allow");
    allowing.any(|statement| {
        let who = &statement["Principal"];
        let mut principals = texts(who).chain(texts(&who["Service"])).chain(texts(&who["AWS"]));
        // In China, the names of some services end in `.cn`.
        let is_principal = principals.any(|name| name == "*" || name.trim_end_matches(".cn") == principal);
        let is_action = texts(&statement["Action"]).any(|it| fits_glob(&it.to_lowercase(), &action.to_lowercase()));
        let operators = ["ArnEquals", "ArnLike", "StringEquals", "StringLike"];
        let conditions = operators.iter().filter_map(|name| statement["Condition"][name].as_object()).flatten();
        let mut on_source = conditions.filter(|(key, _)| key.eq_ignore_ascii_case("aws:SourceArn"));
        (is_principal || statement["NotPrincipal"].is_object())
            && (is_action || !statement["NotAction"].is_null())
            && source.is_none_or(|source| on_source.all(|(_, arns)| texts(arns).any(|arn| fits_glob(arn, source))))
    })
}
