//! Whether an EventBridge pattern lets an event through.

use serde_json::Value;

/// `None` if the answer depends on an operator that is not known here.
pub fn matches(pattern: &Value, event: &Value) -> Option<bool> {
    match pattern {
        Value::Object(fields) => {
            let differs = fields.iter().map(|(key, wanted)| match (key.as_str(), wanted) {
                ("$or", Value::Array(choices)) => any(choices.iter().map(|choice| matches(choice, event))),
                _ => matches(wanted, key.split('.').fold(event, |value, part| &value[part])),
            });
            any(differs.map(|fits| Some(!fits?))).map(|differs| !differs)
        }
        Value::Array(choices) => {
            let values = event.as_array().map_or(std::slice::from_ref(event), Vec::as_slice);
            any(choices.iter().flat_map(|choice| values.iter().map(move |value| fits(choice, value))))
        }
        _ => None,
    }
}

/// True if one is, false if all are, and otherwise unknown.
fn any(answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let answers: Vec<_> = answers.collect();
    if answers.contains(&Some(true)) { Some(true) } else { (!answers.contains(&None)).then_some(false) }
}

fn fits(choice: &Value, value: &Value) -> Option<bool> {
    let Some((operator, operand)) = choice.as_object().and_then(|it| it.iter().next()) else {
        return Some(choice == value);
    };
    let text = value.as_str();
    match (operator.as_str(), operand) {
        ("exists", Value::Bool(wanted)) => Some(*wanted != value.is_null()),
        _ if value.is_null() => Some(false),
        ("prefix", Value::String(start)) => Some(text?.starts_with(start)),
        ("suffix", Value::String(end)) => Some(text?.ends_with(end)),
        ("equals-ignore-case", Value::String(other)) => Some(text?.eq_ignore_ascii_case(other)),
        ("wildcard", Value::String(glob)) => Some(fits_glob(glob, text?)),
        ("anything-but", Value::Array(barred)) => Some(!barred.contains(value)),
        ("anything-but", barred) => fits(barred, value).map(|fits| !fits),
        _ => None,
    }
}

/// Whether the text fits a pattern in which `*` stands for anything.
pub fn fits_glob(glob: &str, text: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else { return glob == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_accepts_and_refuses() {
        let event = json!({"source": "aws.ec2", "resources": ["a", "b"], "detail": {"group": "prod-web"}});
        let group = |choice| json!({"detail": {"group": [choice]}});
        for (accepts, refuses) in [
            (json!({"source": ["x", "aws.ec2"]}), json!({"source": ["aws.ec2"], "other": ["x"]})),
            (json!({"resources": ["b"]}), json!({"resources": ["c"]})),
            (json!({"$or": [{"source": ["x"]}, {"detail.group": ["prod-web"]}]}), json!({"$or": [{"source": ["x"]}]})),
            (group(json!({"prefix": "prod"})), group(json!({"prefix": "web"}))),
            (group(json!({"suffix": "web"})), group(json!({"suffix": "prod"}))),
            (group(json!({"wildcard": "p*-*b"})), group(json!({"wildcard": "prod-*-web"}))),
            (group(json!({"exists": true})), group(json!({"exists": false}))),
            (group(json!({"anything-but": ["x"]})), group(json!({"anything-but": {"prefix": "prod"}}))),
        ] {
            assert_eq!((matches(&accepts, &event), matches(&refuses, &event)), (Some(true), Some(false)), "{accepts}");
        }
        assert_eq!(matches(&group(json!({"cidr": "10.0.0.0/8"})), &event), None);
    }
}
