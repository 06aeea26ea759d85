//! The two questions that policies answer, and how two answers differ.

use std::collections::BTreeSet;

use ebbtide_core::check;
use ebbtide_core::record::Author;
use ebbtide_sdk::{Admission, Arrival, Drain, Found, HookState, NoticeKind, Owner, Plan, Query, Setup};
use ebbtide_text::brief;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The input of a decision.
pub trait Question: Serialize + DeserializeOwned + Send + 'static {
    /// The chain starts from its default.
    type Answer: Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + 'static;
    /// The call's name in the ABI, in metrics and in the decision log.
    const CALL: &'static str;

    /// The instance that it is about.
    fn instance_id(&self) -> &str;

    /// What is wrong with an answer, if anything.
    fn check(&self, answer: &Self::Answer, setup: &Setup) -> Result<(), String>;

    /// Corrects the answer of the others when this policy has failed.
    fn fail_safe(&self, _answer: &mut Self::Answer, _policy: &str) {}

    /// What a policy has changed, for [`Author::changes`].
    fn changes(&self, _before: &Self::Answer, _after: &Self::Answer) -> Vec<String> {
        Vec::new()
    }

    /// What makes a decision worth keeping beside the one before it. `None` if it is about no Node.
    fn gist(&self, answer: &Self::Answer) -> Option<Value>;

    /// The look-ups of an answer for which this input has nothing.
    fn unanswered(&self, _answer: &Self::Answer) -> Vec<Query> {
        Vec::new()
    }

    /// Adds the answer to a look-up.
    fn add_found(&mut self, _found: Found) {}
}

impl Question for Arrival {
    type Answer = Admission;
    const CALL: &'static str = "admit";

    fn instance_id(&self) -> &str {
        &self.notice.instance_id
    }

    fn check(&self, admission: &Admission, _: &Setup) -> Result<(), String> {
        check::admission(admission)
    }

    fn gist(&self, admission: &Admission) -> Option<Value> {
        self.node.as_ref().map(|_| json!([self.notice.key, admission.owner, admission.act]))
    }

    fn fail_safe(&self, admission: &mut Admission, policy: &str) {
        let closed = [HookState::Gone, HookState::Answered];
        let hook_waits = self.notice.hook.as_ref().is_some_and(|hook| !closed.contains(&hook.state));
        // Maintenance can be weeks away, so there is time to mend the policy before overruling those that said no.
        let refused =
            self.notice.kind == NoticeKind::Maintenance && admission.owner != Owner::CannotTell && !admission.act;
        if self.node.is_some() && (self.notice.deadline.is_some() && !refused || hook_waits) {
            admission.accept(format!("policy {policy} failed, and AWS will not wait for this Node"));
        } else {
            admission.cannot_tell(format!("policy {policy} failed"));
        }
    }
}

impl Question for Drain {
    type Answer = Plan;
    const CALL: &'static str = "plan";

    fn instance_id(&self) -> &str {
        &self.instance_id
    }

    fn check(&self, plan: &Plan, setup: &Setup) -> Result<(), String> {
        check::plan(plan, self, setup)
    }

    fn gist(&self, plan: &Plan) -> Option<Value> {
        let held = Vec::from_iter(plan.pods.iter().filter(|(_, how)| how.hold.is_some()).map(|(pod, _)| pod));
        let notices = Vec::from_iter(self.notices.iter().map(|notice| &notice.key));
        let results = Vec::from_iter(self.results.iter().map(|(name, result)| (name, result.ok, &result.body)));
        let pods = BTreeSet::from_iter(self.pods.iter().chain(self.left.iter()).map(|pod| &pod.uid));
        let shown = json!([notices, pods, self.found, results, self.started.is_some()]);
        self.node.as_ref().map(|_| json!([shown, plan.cause, plan.hold.is_some(), held]))
    }

    fn changes(&self, before: &Plan, after: &Plan) -> Vec<String> {
        let mut changes = differences(before, after);
        changes.sort_by_key(|change| !Author::path_of(change).ends_with("hold"));
        if changes.len() > Author::MAX_CHANGES {
            let left_out = changes.drain(Author::MAX_CHANGES - 1..).count();
            changes.push(format!("and {left_out} more"));
        }
        changes
    }

    fn unanswered(&self, plan: &Plan) -> Vec<Query> {
        plan.lookups.iter().filter(|query| self.found.iter().all(|found| found.query != **query)).cloned().collect()
    }

    fn add_found(&mut self, found: Found) {
        self.found.push(found);
    }
}

/// Each field that differs, as `PATH: OLD -> NEW`. Reasons are left out, since nothing follows from them.
pub fn differences<A: Serialize>(old: &A, new: &A) -> Vec<String> {
    let mut found = Vec::new();
    compare(&mut Vec::new(), &json!(old), &json!(new), &mut found);
    found
}

fn compare<'a>(path: &mut Vec<&'a str>, old: &'a Value, new: &'a Value, found: &mut Vec<String>) {
    if old == new || matches!(path[..], ["reason"] | ["pods", _, "reason"]) {
        return;
    }
    let keys: BTreeSet<_> = [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    if keys.is_empty() {
        let show = |value: &Value| if value.is_null() { "unset".into() } else { value.to_string() };
        found.push(brief(&format!("{}: {} -> {}", path.join("."), show(old), show(new)), 400));
    }
    for key in keys {
        path.push(key);
        compare(path, &old[key], &new[key], found);
        path.pop();
    }
}
