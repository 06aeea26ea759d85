//! Asking reloaded policies whether they would still act on a notice. If not, a drain that has moved no pod is called off.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Admission, Arrival, Instance, Notice, Owner, Time};

use crate::drain::base::{Effect, Facts, Outbox, Task};
use crate::notice::InForce;
use crate::record::{Author, Decision, NoticeStatus};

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

/// Whether a notice can still be dropped with nothing lost.
fn is_revocable(hook_closed: Option<Time>, facts: &Facts, out: &Outbox) -> bool {
    let moving = out.tasks.any_under_way(|task| matches!(task, Task::Evict(_) | Task::Delete(_) | Task::Answer(_)));
    !facts.has_moved && !moving && hook_closed.is_none() && facts.times.terminated.is_none()
}

impl Readmissions {
    /// True once every notice has been admitted by the plan's `authors`, or is past calling off.
    pub fn await_all(
        &mut self,
        authors: &[Author],
        instance: Option<&Instance>,
        facts: &Facts,
        out: &mut Outbox,
    ) -> bool {
        let (spec, current) = (facts.view.spec, digests(authors));
        self.asked.retain(|key, _| spec.notices.contains_key(key));
        self.awaiting_node.retain(|key| spec.notices.contains_key(key));
        let is_due = |it: &&InForce| {
            // One that somebody wrote straight into the Drain was never put to the policies.
            let admitted_by = digests(&spec.notices[it.key].admitted_by);
            let latest = self.asked.get(it.key).unwrap_or(&admitted_by);
            let has_news = *latest != current || self.awaiting_node.contains(it.key) && facts.node().is_some();
            !admitted_by.is_empty() && has_news && is_revocable(it.hook_closed, facts, out)
        };
        let due = Vec::from_iter(facts.notices.iter().filter(is_due));
        for it in &due {
            let arrival = Arrival {
                now: facts.now,
                cluster: facts.view.settings.cluster.clone(),
                notice: Notice { key: it.key.clone(), instance_id: facts.instance_id.into(), ..it.notice.clone() },
                node: facts.node().cloned(),
                instance: instance.cloned(),
                instance_missing: false,
            };
            out.start(Task::Admit(it.key.clone()), Effect::Admit(Box::new(arrival)));
        }
        due.is_empty()
    }

    pub fn finish(
        &mut self,
        (key, status): (&str, &mut NoticeStatus),
        decision: &Decision<Admission>,
        authors: &[Author],
        facts: &Facts,
        out: &mut Outbox,
    ) {
        // The call that stands in the way may come to nothing, and the policies are then asked again.
        if !is_revocable(status.hook_closed, facts, out) {
            return;
        }
        self.asked.insert(key.into(), digests(authors));
        self.awaiting_node.remove(key);
        if decision.answer.owner == Owner::CannotTell && facts.node().is_none() {
            self.awaiting_node.insert(key.into());
        }
        let dropped = match decision.answer.owner {
            Owner::Ours => !decision.answer.act,
            // A hook that we have been keeping alive would otherwise be let go undrained.
            Owner::Another => facts.node().is_some() && status.hook.is_none(),
            _ => false,
        };
        if dropped && decision.failure().is_none() {
            status.ignored = true;
            out.hurry();
        }
    }
}
