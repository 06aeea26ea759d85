//! Asking reloaded policies whether they would still act on a notice. If not, a drain that has moved no pod is called off.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Admission, Arrival, Notice, Owner};

use super::{Context, Effect, Task, hooks, instance};
use crate::record::{Author, Decision};

#[derive(Debug, Default)]
pub struct Readmissions {
    /// By notice key: the policies that it has last been put to, by their digests.
    asked: BTreeMap<String, Vec<String>>,
    /// The keys of those that the policies could not judge without the Node. They are asked again once it is there.
    awaiting_node: BTreeSet<String>,
}

fn digests(authors: &[Author]) -> Vec<String> {
    authors.iter().map(|author| author.digest.clone()).collect()
}

/// Whether the notice can still be dropped with nothing lost.
fn is_revocable(key: &str, cx: &Context) -> bool {
    let moving = cx.tasks.any_under_way(|task| matches!(task, Task::Evict(_) | Task::Delete(_) | Task::Answer(_)));
    let answered = cx.status.notices.get(key).is_some_and(|notice| notice.hook_closed.is_some());
    !cx.status.moved && !moving && !answered && cx.status.times.terminated.is_none()
}

/// True once every notice has been admitted by the policies that made the plan, or is past calling off.
pub fn await_all(cx: &mut Context) -> bool {
    let (spec, current) = (cx.view.spec, digests(&cx.status.policies));
    cx.readmissions.asked.retain(|key, _| spec.notices.contains_key(key));
    cx.readmissions.awaiting_node.retain(|key| spec.notices.contains_key(key));
    let is_due = |(key, _): &(&String, &Notice)| {
        // One that somebody wrote straight into the Drain was never put to the policies.
        let admitted_by = digests(&spec.notices[*key].admitted_by);
        let latest = cx.readmissions.asked.get(*key).unwrap_or(&admitted_by);
        let has_news = *latest != current || cx.readmissions.awaiting_node.contains(*key) && cx.node().is_some();
        !admitted_by.is_empty() && has_news && is_revocable(key, cx)
    };
    let due: Vec<(&String, &Notice)> = cx.notices().filter(is_due).collect();
    for (key, notice) in &due {
        let arrival = Arrival {
            now: cx.now,
            cluster: cx.view.settings.cluster.clone(),
            notice: Notice { key: (*key).clone(), instance_id: cx.instance_id.into(), ..(*notice).clone() },
            node: cx.node().cloned(),
            instance: instance::latest(cx).cloned(),
            instance_missing: false,
        };
        cx.start(Task::Admit((*key).clone()), Effect::Admit(Box::new(arrival)));
        // No step runs meanwhile, so none tells the other drains that this node is still open.
        cx.cordon_pending = !cx.state().is_finished() && cx.node().is_some_and(|node| !node.cordoned);
    }
    due.is_empty()
}

pub fn finish(key: &str, decision: &Decision<Admission>, cx: &mut Context) {
    // The call that stands in the way may come to nothing, and the policies are then asked again.
    if !is_revocable(key, cx) {
        return;
    }
    cx.readmissions.asked.insert(key.into(), digests(&cx.status.policies));
    cx.readmissions.awaiting_node.remove(key);
    if decision.answer.owner == Owner::CannotTell && cx.node().is_none() {
        cx.readmissions.awaiting_node.insert(key.into());
    }
    let dropped = match decision.answer.owner {
        Owner::Ours => !decision.answer.act,
        // A hook that we have been keeping alive would otherwise be let go undrained.
        Owner::Another => cx.node().is_some() && hooks::state(key, cx).is_none(),
        _ => false,
    };
    if dropped && decision.failure().is_none() {
        cx.status.notices.entry(key.into()).or_default().ignored = true;
        cx.writer.hurry();
    }
}
