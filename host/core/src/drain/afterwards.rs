//! After the final phase: the last runs, our own pod, the Node object, and at last the Drain itself.

use ebbtide_sdk::{DeleteNode, NoticeKind, Plan};

use super::step::Step;
use super::{Effect, Seen, Task};

/// How often the eviction of our own pod may be refused: for about five minutes. Nothing waits for it by then.
const OWN_POD_TRIES: u32 = 35;

impl Step<'_> {
    pub fn afterwards(&mut self, plan: &Plan) {
        self.run_final_stage(plan);
        self.unsurge(|_| true);
        if self.machine.status.is("Cordoned") || self.machine.status.failure.is_none() || self.is_doomed() {
            self.mark_as_planned(plan);
            self.deregister(plan);
        }
        // Both of these can end this process, so the result is written first.
        let running = self.machine.tasks.any_under_way(|task| matches!(task, Task::Run(_)));
        let recorded =
            self.machine.stored.times.finished.is_some() && self.machine.stored.runs == self.machine.status.runs;
        if let Some(pod) = self.own_pod(plan).filter(|pod| pod.stops_by.is_none())
            && (self.machine.status.is("Drained") || self.is_doomed())
        {
            self.out.needs.pods = true;
            let task = Task::Evict(pod.uid.clone());
            if recorded && !running && !self.machine.tasks.get(&task).done && self.failures(&task) < OWN_POD_TRIES {
                self.start(task, Effect::Evict { pod: pod.into(), grace: None });
            }
        }
        if let Some(node) = self.machine.status.node.clone().filter(|_| self.node_is_to_go(plan))
            && recorded
            && !self.machine.tasks.get(&Task::DeleteNode).done
        {
            self.start(Task::DeleteNode, Effect::DeleteNode(node));
        }
        // A launch is over once its hook is answered, which the next step sees.
        if self.live().any(|(_, notice)| notice.kind == NoticeKind::LaunchHook) && !self.has_open_hook() {
            self.out.wake = Some(self.now);
        }
    }

    fn node_is_to_go(&self, plan: &Plan) -> bool {
        self.node().is_some()
            && match plan.delete_node {
                DeleteNode::AfterTermination => self.is_gone(),
                DeleteNode::AfterDrain => self.is_gone() || self.is_ending() && self.machine.status.is("Drained"),
                _ => false,
            }
    }

    /// Deletes the Drain some time after there is nothing left to do or undo.
    pub fn settle(&mut self) {
        let status = &self.machine.status;
        let nothing_to_undo = status.times.restored.is_some()
            || self.is_gone() && !status.plan.as_ref().is_some_and(|plan| self.node_is_to_go(plan))
            || self.view.node == Seen::Absent && (status.targets.is_empty() || !self.view.settings.aws);
        // A notice for later still needs its Drain.
        let latest = self.live().filter_map(|(_, notice)| notice.deadline).max();
        let latest = latest.filter(|_| !self.is_gone() && !self.is_ending());
        let more_to_come = latest.is_some_and(|deadline| !self.reached(deadline));
        let status = &self.machine.status;
        let running = self.machine.tasks.any_under_way(|task| matches!(task, Task::Run(_)));
        let settled = status.phase.is_final()
            && status.times.finished.is_some()
            && nothing_to_undo
            && status.surges.is_empty()
            && !(more_to_come || running || self.has_open_hook());
        let since = &mut self.machine.status.times.settled;
        *since = settled.then(|| since.unwrap_or(self.now));
        if let Some(since) = *since
            && self.reached(since + self.view.settings.keep_drains)
            && self.machine.status == self.machine.stored
        {
            self.start(Task::Forget, Effect::Forget);
        }
    }
}
