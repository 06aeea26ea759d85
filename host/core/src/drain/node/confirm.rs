//! Before anything that cannot be undone, the truth is read from the API server: a cache is only as good as its watch,
//! and a watch can fall silent without failing.

use ebbtide_sdk::{DeleteNode, Duration, Plan, Time};

use crate::drain::base::{Effect, Facts, Outbox, Outcome, Task, Wait};

/// The pod watch has just proved itself by showing the last pod go. For this long, that saves a list, which is dear in
/// a large cluster.
const WATCH_PROOF_TIMEOUT: Duration = Duration::seconds(2);

#[derive(Debug, Default)]
pub struct FreshRead {
    /// Since when nothing else has been left to wait for. A read counts only if it began after that.
    since: Option<Time>,
    node: Read,
    pods: Read,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Read {
    #[default]
    Due,
    UnderWay,
    Done,
}

impl Read {
    fn await_done(&mut self, task: Task, effect: Effect, out: &mut Outbox) -> bool {
        if *self != Self::Done && out.await_task(&task) {
            *self = Self::UnderWay;
            out.start(task, effect);
        }
        *self == Self::Done
    }

    fn finish(&mut self, confirms: bool) {
        *self = if *self == Self::UnderWay && confirms { Self::Done } else { Self::Due };
    }
}

impl FreshRead {
    /// `last` says that the drain waits for nothing else.
    pub fn await_it(&mut self, plan: &Plan, last: bool, facts: &Facts, out: &mut Outbox) -> Option<Wait> {
        let irreversible =
            facts.has_open_hook || plan.terminate.is_some() || plan.delete_node == DeleteNode::AfterDrain;
        if !(last && plan.evict && irreversible) {
            *self = Self::default();
            return None;
        }
        let since = *self.since.get_or_insert(facts.now);
        let node_read = self.node.await_done(Task::ReadNode, Effect::ReadNode, out);
        let proven = facts.times.emptied.is_some_and(|emptied| since - emptied < WATCH_PROOF_TIMEOUT);
        let pods_read = facts
            .node()
            .filter(|_| !proven)
            .is_none_or(|node| self.pods.await_done(Task::ListPods, Effect::ListPods { node: node.name.clone() }, out));
        match (node_read, pods_read) {
            (false, _) => Some(Wait::NodeList),
            (true, false) => Some(Wait::PodList),
            (true, true) => None,
        }
    }

    pub fn finish(&mut self, task: &Task, outcome: &Outcome, facts: &Facts) {
        let is_cached = |uid: &String| facts.pods().is_some_and(|pods| pods.contains_key(uid));
        match (task, outcome) {
            (Task::ReadNode, _) => self.node.finish(matches!(outcome, Outcome::Done)),
            (Task::ListPods, Outcome::Listed(uids)) => self.pods.finish(uids.iter().all(is_cached)),
            (Task::ListPods, _) => self.pods.finish(false),
            _ => {}
        }
    }
}
