//! Before anything that cannot be undone, the truth is read from the API server: a cache is only as good as its watch,
//! and a watch can fall silent without failing.

use ebbtide_sdk::{DeleteNode, Duration, Plan, Time};

use super::{Role, Step};
use crate::drain::wait::{PodWait, Wait};
use crate::drain::{Context, Effect, Outcome, Task, hooks};

/// The pod watch has just proved itself by showing the last pod go. For this long, that saves a list, which is dear in
/// a large cluster.
const WATCH_PROOF_TIMEOUT: Duration = Duration::seconds(2);

#[derive(Debug, Default)]
pub struct AwaitFreshRead {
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
    fn await_done(&mut self, task: Task, effect: Effect, cx: &mut Context) -> bool {
        if *self != Self::Done && cx.await_task(&task) {
            *self = Self::UnderWay;
            cx.start(task, effect);
        }
        *self == Self::Done
    }

    fn finish(&mut self, confirms: bool) {
        *self = if *self == Self::UnderWay && confirms { Self::Done } else { Self::Due };
    }
}

impl Step for AwaitFreshRead {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let irreversible =
            hooks::any_open(cx) || plan.terminate.is_some() || plan.delete_node == DeleteNode::AfterDrain;
        let last = cx.first_wait(&[Role::Gate, Role::Essential, Role::Optional]).is_none();
        if !(last && plan.evict && irreversible) {
            *self = Self::default();
            return None;
        }
        let since = *self.since.get_or_insert(cx.now);
        let node_read = self.node.await_done(Task::ReadNode, Effect::ReadNode, cx);
        let proven = cx.status.times.emptied.is_some_and(|emptied| since - emptied < WATCH_PROOF_TIMEOUT);
        let pods_read = cx
            .node()
            .filter(|_| !proven)
            .is_none_or(|node| self.pods.await_done(Task::ListPods, Effect::ListPods { node: node.name.clone() }, cx));
        match (node_read, pods_read) {
            (false, _) => Some(Wait::NodeList),
            (true, false) => Some(Wait::Pods { what: PodWait::List, untried: false }),
            (true, true) => None,
        }
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        let is_cached = |uid: &String| cx.pods().is_some_and(|pods| pods.contains_key(uid));
        match (task, outcome) {
            (Task::ReadNode, _) => self.node.finish(matches!(outcome, Outcome::Done)),
            (Task::ListPods, Outcome::Listed(uids)) => self.pods.finish(uids.iter().all(is_cached)),
            (Task::ListPods, _) => self.pods.finish(false),
            _ => {}
        }
    }

    fn restart(&mut self, _: &mut Context) {
        *self = Self::default();
    }
}
