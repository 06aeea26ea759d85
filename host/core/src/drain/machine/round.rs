//! Rounds: opening one, taking it up again after its drain has ended, and undoing it.

use std::sync::Arc;

use ebbtide_sdk::{Duration, HookState, Marks, Node, NoticeKind, Plan, Time};

use super::step::{RoundMemory, Step};
use crate::drain::base::{REGISTER, Reason, Task};
use crate::drain::capacity::terminate;
use crate::drain::notices::{doubts, hooks};
use crate::drain::pods::annotate;
use crate::record::{ConditionType, Over, Phase, State, Status, Times, WorkloadStatus, takes_out_of_service};

/// How long undoing may keep a further notice waiting. What is left then passes to the next round.
const RESTORE_TIMEOUT: Duration = Duration::minutes(1);
/// How long a round stays `Restoring` for targets that ELB refuses, as it does while the instance is stopped. They stay
/// on record after that, and are still tried.
const REGISTER_TIMEOUT: Duration = Duration::minutes(5);
/// A node whose drain is put off by less than this stays out of service: pods would only land on it to be moved again.
const WORTH_RESTORING: Duration = Duration::minutes(15);

impl Step<'_> {
    /// Undoes the round once its last notice is over, and opens the next when there is a new one.
    pub fn follow_round(&mut self) {
        let wanted = !self.facts.notices.is_empty();
        if self.facts.state.is_open() {
            if wanted {
                self.status.round = self.status.round.max(1);
                if self.is_uncordoned() && self.facts.horizon.is_bound_to_end() {
                    // Pods may have landed since.
                    self.set_condition(ConditionType::Cordoned, false, "Uncordoned");
                    self.drain_again();
                } else if self.facts.state == State::Releasing && self.facts.is_drained && self.has_pod_to_move() {
                    self.resume_draining();
                }
                self.follow_drainer();
                return;
            }
            if doubts::any(&self.status.notices) {
                if self.status.plan.is_none() {
                    self.set_phase(Phase::Pending, "waiting for AWS to confirm the notice");
                }
                return;
            }
            if self.status.plan.is_none() && self.facts.has_open_hook {
                return self.set_phase(Phase::Releasing, "the notice is ignored; releasing its hook");
            }
            self.status.times.restoring = Some(self.facts.now);
            self.refresh();
        }
        if self.facts.state == State::Restoring {
            self.restore();
        } else if !self.status.changes.targets.is_empty() {
            self.undo();
        }
        let restored = self.facts.state == State::Restored;
        if let Some(plan) = self.facts.plan.clone().filter(|_| restored) {
            self.with_runs(|runs| runs.wind_up(&plan));
            self.with_runs(|runs| runs.announce_return(&plan));
        }
        let facts = &self.facts;
        let gives_up = facts.times.restoring.unwrap_or(facts.now) + RESTORE_TIMEOUT;
        let has_hook = facts.has(NoticeKind::TerminationHook)
            && hooks::any_open_since(Time::default(), &self.status.notices, facts);
        let awaits_run =
            self.out.tasks.any_under_way(|task| matches!(task, Task::Run(name) if !facts.is_run_let_go(name)));
        if wanted && (restored && !awaits_run || facts.horizon.is_urgent || has_hook || self.out.await_time(gives_up)) {
            self.open();
        }
    }

    /// Whatever is still to be undone stays on record.
    fn open(&mut self) {
        self.give_last_account();
        self.memory.round.departures.suspend(&mut self.fleet.pacing, &self.facts);
        self.keep_clearances(false);
        let old = std::mem::take(self.status);
        // The notices that have come since it ended are what opens the next round.
        let (ended, arrival) = (old.times.restoring.or(old.times.finished), Reason::NoticeReceived.to_string());
        for moment in &mut self.out.journal.timeline {
            moment.earlier |= moment.reason != arrival || ended.is_none_or(|ended| moment.time < ended);
        }
        // A workload that the last round has left short is still short by our doing.
        let still_short = |(key, it): (&String, &WorkloadStatus)| {
            (
                key.clone(),
                WorkloadStatus { baseline: it.baseline, last_left: it.last_left, ..WorkloadStatus::default() },
            )
        };
        let workloads = old.workloads.iter().filter(|(_, it)| it.is_owed()).map(still_short).collect();
        *self.status = Status {
            revision: old.revision,
            round: old.round + 1,
            node: old.node,
            notices: old.notices,
            changes: old.changes.leftovers(),
            workloads,
            unreadable: old.unreadable,
            unknown: old.unknown,
            ..Status::default()
        };
        self.memory.round = RoundMemory::default();
        self.out.journal.setbacks.clear();
        self.out.tasks.forget(|task| *task != Task::Store);
        self.refresh();
        self.follow_node();
    }

    /// Offers the round a new plan. False if the plan belongs to the next round, which then asks for its own.
    pub fn offer(&mut self, plan: &Plan) -> bool {
        let status = &*self.status;
        let Some(previous) = status.plan.as_ref().filter(|_| self.facts.state.is_open()) else {
            return self.facts.state.is_open();
        };
        let due = plan.start_at.is_none_or(|start| start <= self.facts.now);
        let begun = status.times.queued.is_some() || status.changes.marks != Marks::default();
        let cause_is_over = status.notices.get(&previous.cause).is_none_or(|notice| notice.over.is_some());
        let needs_node_now = (due || plan.mark_early) && plan.evict;
        if begun && cause_is_over && !needs_node_now || self.is_put_off(previous, plan) {
            self.status.times.restoring = Some(self.facts.now);
            return false;
        }
        // A notice can come while hooks are being answered, and what was enough for the others need not be for it.
        let concluded = status.times.finished.and(Some(Time::default())).or(status.times.drained);
        // A drain that took nothing out of service has not been past the ceiling.
        let starts_anew =
            status.times.started.is_some() && !takes_out_of_service(previous) && takes_out_of_service(plan);
        let new_termination = (&plan.cause, &plan.terminate) != (&previous.cause, &previous.terminate);
        let is_further = concluded.is_some_and(|at| {
            plan.cause != previous.cause && due
                || hooks::any_open_since(at, &status.notices, &self.facts)
                || cause_is_over
        });
        let widens = concluded.is_some() && !previous.evict && plan.evict;
        // A Node that has registered anew was open to pods for a while.
        let is_new = |node: &Node| status.times.drained.is_some_and(|drained| node.created > drained);
        let has_new_node = plan.evict && self.facts.node().is_some_and(is_new) && self.facts.horizon.is_bound_to_end();
        // A cordon that becomes a drain gets its own round, and so its own runs. But a policy that has widened its plan by
        // itself may have gone by a run's result, and would go round in circles without it.
        if widens && (is_further || self.memory.round.planner.predates(self.facts.view.policies)) {
            self.open();
            return false;
        } else if is_further || widens || starts_anew || has_new_node {
            self.drain_again();
        }
        if new_termination {
            let is_requested = plan.terminate.as_ref().is_some_and(|how| !how.early);
            let requested = self.status.notices.get(&plan.cause).filter(|_| is_requested).map(|notice| notice.seen);
            terminate::renew(requested, &mut self.status.times.terminated, self.out);
        }
        true
    }

    /// Whether a drain that has started, or has marks on the Node, is now to start much later: because AWS has moved its
    /// deadline, or because new settings say so before any pod has moved.
    fn is_put_off(&self, previous: &Plan, plan: &Plan) -> bool {
        let deadline = self.facts.view.spec.notices.get(&previous.cause).and_then(|entry| entry.notice.deadline);
        let rescheduled = self.status.cause_deadline.is_some_and(|planned_for| deadline > Some(planned_for));
        (self.status.times.started.is_some() || self.status.changes.marks != Marks::default())
            && (rescheduled || self.facts.state == State::Draining && !self.status.roster.moved)
            && plan.start_at.is_some_and(|start| start >= self.facts.now + WORTH_RESTORING && !plan.mark_early)
    }

    /// A further notice or a wider plan for a node that has had its drain: look again, and repeat no run.
    pub(super) fn drain_again(&mut self) {
        let Times { planned, excluded, terminated, .. } = self.status.times;
        // To queue again would hand its place on before its workloads are back.
        let has_place =
            self.status.plan.as_ref().is_some_and(|plan| !plan.groups.is_empty()) && self.status.keeps_places();
        let started = (has_place && self.status.roster.moved && self.status.has(ConditionType::Drained))
            .then_some(self.facts.now);
        self.status.times = Times { planned, excluded, terminated, queued: started, started, ..Times::default() };
        self.status.changes.standby.take_if(|standby| standby.refused.is_some());
        (self.status.failure, self.status.deadline, self.status.extended) = (None, None, Duration::ZERO);
        let round = &mut self.memory.round;
        (round.cordon, round.room, round.fresh_read, round.overdue) = Default::default();
        round.checks.restart(self.out);
        round.departures.suspend(&mut self.fleet.pacing, &self.facts);
        (round.departures, round.pods) = Default::default();
        self.out
            .tasks
            .forget(|task| matches!(task, Task::Evict(_) | Task::Delete(_) | Task::ReadPod(_) | Task::ListPods));
        terminate::renew(None, &mut self.status.times.terminated, self.out);
        self.set_condition(ConditionType::Drained, false, "Draining");
        self.set_phase(if started.is_some() { Phase::Draining } else { Phase::Pending }, "looking at the node again");
        self.refresh();
    }

    fn has_pod_to_move(&self) -> bool {
        let Some((plan, pods)) = self.facts.plan.as_ref().zip(self.facts.pods()) else { return false };
        let mut others = pods.values().filter(|pod| self.facts.view.settings.own_pod.as_ref() != Some(&pod.uid));
        others.any(|pod| pod.stops_by.is_none() && self.facts.departure(plan, pod, false).is_some())
    }

    /// A pod has landed while the release waited. The clock runs on; otherwise a controller that keeps lifting the cordon
    /// could keep a hook open for good.
    fn resume_draining(&mut self) {
        (self.status.times.drained, self.status.times.emptied, self.memory.round.overdue) = (None, None, None);
        self.set_condition(ConditionType::Drained, false, "Draining");
        self.set_phase(Phase::Draining, "looking at the node again");
    }

    /// Works on undoing the round, and ends it once that is done.
    fn restore(&mut self) {
        let status = &*self.status;
        let cause = status.plan.as_ref().and_then(|plan| status.notices.get(&plan.cause));
        let doubted = status.notices.values().filter(|notice| notice.doubted).max_by_key(|notice| notice.seen);
        let why = match cause.or(doubted) {
            None => "no notice is in force",
            Some(notice) if notice.ignored => "ignored",
            Some(notice) => notice.over.as_deref().unwrap_or("put off"),
        }
        .to_owned();
        let called_off = cause.is_some_and(|notice| {
            notice.ignored
                || notice.is_over_as(Over::Cancelled)
                || notice.is_over_as(Over::Withdrawn) && status.cause == NoticeKind::Request.as_str()
        });
        let only_hooks =
            status.plan.is_none() && status.notices.values().any(|seen| seen.hook == Some(HookState::Answered));
        let cancelled = !only_hooks && (status.times.finished.is_none() || called_off);
        if cancelled {
            self.set_phase(Phase::Restoring, &why);
        }
        if !self.undo() && !self.await_register_timeout() {
            return;
        }
        let status = &mut *self.status;
        let changed = status.condition(ConditionType::Cordoned).is_some() || status.times.excluded.is_some();
        status.times.restored = Some(self.facts.now);
        status.roster.bypass_at.clear();
        status.roster.pods.values_mut().for_each(|pod| Arc::make_mut(pod).waits_for = None);
        status.times.finished.get_or_insert(self.facts.now);
        (status.deadline, status.roster.pods_left) = (None, 0);
        self.out.journal.setbacks.retain(|subject, _| subject == REGISTER && !status.changes.targets.is_empty());
        let targets = if status.changes.targets.is_empty() {
            "registered the targets again"
        } else {
            "will register the targets once ELB takes them"
        };
        if !status.changes.targets.is_empty() {
            // How long those are still tried is decided from now on.
            self.out.step_again();
        }
        self.out.hurry();
        self.refresh();
        self.set_condition(ConditionType::Restored, true, "Undone");
        if changed {
            self.set_condition(ConditionType::Cordoned, false, "Undone");
            self.set_condition(ConditionType::Drained, false, "Undone");
            self.out.report(Reason::Restored, format!("undid our changes to the Node and {targets}: {why}"));
        }
        if cancelled {
            self.set_phase(Phase::Cancelled, &why);
            self.out.report(Reason::DrainCancelled, why);
        } else if only_hooks {
            self.set_phase(Phase::Completed, "the notice was ignored and its hook released");
        }
    }

    /// True once nothing is left to undo but targets that ELB has refused for long.
    fn await_register_timeout(&mut self) -> bool {
        let since = self.facts.times.restoring.unwrap_or(self.facts.now);
        self.out.setback(REGISTER).is_some()
            && self.status.changes.has_only_targets()
            && self.out.await_time(since + REGISTER_TIMEOUT)
    }

    /// Takes back every change that is on record. True once none is left.
    pub fn undo(&mut self) -> bool {
        // A change that is still on its way would land after its own undoing.
        if self.out.tasks.any_under_way(|task| matches!(task, Task::Deregister(_) | Task::EnterStandby)) {
            return false;
        }
        self.restore_pods();
        annotate::take_back(&self.status.changes.annotated, self.out);
        self.surge().leave();
        // Targets come after the marks: controllers take out again a node that still has the label.
        if !self.await_marks(&Marks::default()) {
            return false;
        }
        let changes = &mut self.status.changes;
        self.memory.round.traffic.undo(&mut changes.targets, &self.facts, self.out);
        changes.has_only_targets() && changes.targets.is_empty()
    }
}
