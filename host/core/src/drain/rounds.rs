//! Rounds: opening one, taking it up again after it has ended, and undoing it.

use ebbtide_sdk::{Duration, HookState, Marks, NoticeKind, Plan, Stage, Time};

use super::notices::{CANCELLED, WITHDRAWN};
use super::step::Step;
use super::{Effect, Memory, Reason, Task};
use crate::record::{Phase, Status, Times};

/// How long undoing may keep a further notice waiting. What is left then passes to the next round.
const RESTORE_PATIENCE: Duration = Duration::minutes(1);
/// A node whose drain is put off by less than this stays out of service: pods would only land on it to be moved again.
const WORTH_RESTORING: Duration = Duration::minutes(15);

impl Step<'_> {
    /// Opens and closes rounds. True if one is open and wants a plan.
    pub fn in_round(&mut self) -> bool {
        let wanted = self.live().next().is_some();
        if !wanted && self.machine.status.times.restoring.is_none() {
            if self.machine.status.plan.is_none() && self.has_open_hook() {
                self.set_phase(Phase::Releasing, "the notice is ignored; releasing its hook");
                return false;
            }
            self.machine.status.times.restoring = Some(self.now);
        }
        let Some(since) = self.machine.status.times.restoring else {
            self.machine.status.round = self.machine.status.round.max(1);
            return true;
        };
        let restored = self.machine.status.times.restored.is_some() || self.restore();
        if let Some(plan) = self.machine.status.plan.clone().filter(|_| restored) {
            self.run_final_stage(&plan);
        }
        let running = self.machine.tasks.any_under_way(|task| matches!(task, Task::Run(_)));
        let pressing = self.is_pressed() || self.has_open_termination_hook();
        let next = wanted && (restored && !running || pressing || self.reached(since + RESTORE_PATIENCE));
        if next {
            self.open_round();
        }
        next
    }

    fn has_open_termination_hook(&self) -> bool {
        self.has_open_hook_since(Time::default())
            && self.live().any(|(_, notice)| notice.kind == NoticeKind::TerminationHook)
    }

    /// Whatever is still to be undone stays on record.
    fn open_round(&mut self) {
        let old = std::mem::take(&mut self.machine.status);
        self.machine.status = Status {
            revision: old.revision,
            round: old.round + 1,
            node: old.node,
            notices: old.notices,
            marks: old.marks,
            targets: old.targets,
            surges: old.surges,
            timeline: old.timeline,
            ..Status::default()
        };
        let old = std::mem::take(&mut self.machine.memory);
        self.machine.memory = Memory { unmarking: old.unmarking, instance: old.instance, ..Memory::default() };
        self.machine.tasks.forget(|task| *task != Task::Store);
        self.follow_node();
    }

    /// Decides what a new plan means for the round. False if it belongs to the next one.
    pub fn round_takes(&mut self, plan: &Plan) -> bool {
        let status = &self.machine.status;
        let Some(previous) = status.plan.as_ref() else { return status.times.restoring.is_none() };
        let due = plan.start_at.is_none_or(|start| start <= self.now);
        let begun = status.times.queued.is_some() || status.marks != Marks::default();
        let cause_is_over = status.notices.get(&previous.cause).is_none_or(|notice| notice.over.is_some());
        // A notice can come while hooks are being answered, and what was enough for the others need not be for it.
        let concluded = status.times.finished.and(Some(Time::default())).or(status.times.drained);
        let more_to_do =
            plan.cause != previous.cause && due || concluded.is_some_and(|at| self.has_open_hook_since(at));
        let terminates_anew = (&plan.cause, &plan.terminate) != (&previous.cause, &previous.terminate);
        if status.times.restoring.is_some() {
            return false;
        } else if begun && cause_is_over && !((due || plan.mark_early) && plan.evict) || self.is_put_off(previous, plan)
        {
            self.machine.status.times.restoring = Some(self.now);
            return false;
        } else if concluded.is_some() && (more_to_do || cause_is_over) {
            if !previous.evict && plan.evict {
                // A cordon that becomes a drain gets its own round, and so its own runs.
                self.open_round();
                return false;
            }
            self.reopen();
        }
        // An instance can outlive a termination in a warm pool, so a request that came after one is due all the same.
        let status = &self.machine.status;
        let seen = status.notices.get(&plan.cause).map(|notice| notice.seen);
        if terminates_anew && plan.terminate.as_ref().is_some_and(|how| !how.early) && seen > status.times.terminated {
            self.machine.tasks.forget(|task| *task == Task::Terminate);
        }
        if terminates_anew {
            self.forget_failed_termination();
        }
        true
    }

    /// A call that failed for one notice is no answer to the next. A new leader cannot tell, and repeats it harmlessly.
    fn forget_failed_termination(&mut self) {
        if !self.machine.tasks.get(&Task::Terminate).done {
            self.machine.status.times.terminated = None;
            self.machine.tasks.forget(|task| *task == Task::Terminate);
        }
    }

    /// Whether AWS has moved the deadline of a drain that has started, and the new plan starts much later.
    fn is_put_off(&self, previous: &Plan, plan: &Plan) -> bool {
        let status = &self.machine.status;
        let deadline = self.view.spec.notices.get(&previous.cause).and_then(|entry| entry.notice.deadline);
        status.times.started.is_some()
            && status.cause_deadline.is_some_and(|planned_for| deadline > Some(planned_for))
            && plan.start_at.is_some_and(|start| start >= self.now + WORTH_RESTORING && !plan.mark_early)
    }

    /// A further notice for a node that is still out of service: look again, and repeat no run.
    fn reopen(&mut self) {
        let status = &mut self.machine.status;
        let Times { planned, excluded, terminated, .. } = status.times;
        status.times = Times { planned, excluded, terminated, ..Times::default() };
        (status.failure, status.deadline) = (None, None);
        self.forget_failed_termination();
        self.machine.memory.overdue = None;
        self.machine.memory.pods = Default::default();
        self.machine.tasks.forget(|task| matches!(task, Task::Evict(_) | Task::Delete(_) | Task::ListPods));
        self.set_condition("Drained", false, "Draining");
        self.set_phase(Phase::Pending, "looking at the node again");
    }

    /// Undoes the round. True once that is done.
    fn restore(&mut self) -> bool {
        let status = &self.machine.status;
        let cause = status.plan.as_ref().and_then(|plan| status.notices.get(&plan.cause));
        let why =
            cause.map_or("no notice is in force", |notice| notice.over.as_deref().unwrap_or("put off")).to_owned();
        let called_off = why == CANCELLED || why == WITHDRAWN && status.cause == NoticeKind::Request.as_str();
        let only_hooks =
            status.plan.is_none() && status.notices.values().any(|seen| seen.hook == Some(HookState::Answered));
        let cancelled = !only_hooks && (status.times.finished.is_none() || called_off);
        if cancelled {
            self.set_phase(Phase::Restoring, &why);
        }
        if !self.undo_changes() {
            return false;
        }
        let status = &mut self.machine.status;
        let changed =
            status.conditions.iter().any(|condition| condition.r#type == "Cordoned") || status.times.excluded.is_some();
        status.times.restored = Some(self.now);
        status.times.finished.get_or_insert(self.now);
        (status.deadline, status.pods_left) = (None, 0);
        status.setbacks.clear();
        self.machine.store_soon = true;
        self.set_condition("Restored", true, "Undone");
        if changed {
            self.set_condition("Cordoned", false, "Undone");
            self.set_condition("Drained", false, "Undone");
            self.report(Reason::Restored, format!("took our marks off and registered the targets again: {why}"));
        }
        if cancelled {
            self.set_phase(Phase::Cancelled, &why);
            self.report(Reason::DrainCancelled, why);
        } else if only_hooks {
            self.set_phase(Phase::Completed, "the notice was ignored and its hook released");
        }
        true
    }

    /// Takes back the marks, deregistrations and added replicas that are on record. True once none is left.
    pub fn undo_changes(&mut self) -> bool {
        // A change that is still on its way would land after its own undoing.
        if self.machine.tasks.any_under_way(|task| matches!(task, Task::Deregister(_) | Task::Surge(_))) {
            return false;
        }
        self.unsurge(|_| true);
        // Controllers take out again a node that still has the label.
        if !self.mark(&Marks::default()) {
            return false;
        }
        for target in self.machine.status.targets.clone() {
            self.start(Task::Register(target.clone()), Effect::Register(target));
        }
        self.machine.status.targets.is_empty() && self.machine.status.surges.is_empty()
    }

    /// Whether whatever is on record is left over from an earlier round, or is being undone.
    pub fn has_only_leftovers(&self) -> bool {
        let status = &self.machine.status;
        status.times.restoring.is_some() || status.phase == Phase::Scheduled && status.conditions.is_empty()
    }

    /// Runs `done` or `failed`. A drain that was cancelled before anything happened has nothing to wind up.
    pub fn run_final_stage(&mut self, plan: &Plan) {
        let status = &self.machine.status;
        if status.times.started.is_some() || !status.runs.is_empty() {
            let stage = if status.phase == Phase::Failed { Stage::Failed } else { Stage::Done };
            self.run_stage(plan, &stage, self.now);
            self.resume_runs(plan);
        }
    }
}
