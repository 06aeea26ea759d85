//! The order of a drain. Each step goes through it from the top, as far as the round has come.

use ebbtide_sdk::{Duration, NoticeKind, OnTimeout, Plan, Stage, Time};

use super::step::Step;
use crate::drain::base::{Effect, Interest, Reason, Task, Wait};
use crate::drain::capacity::{self, Surging};
use crate::drain::notices::{doubts, hooks};
use crate::drain::workloads::precedes_termination;
use crate::drain::{node, planning};
use crate::notice::{Power, open_hooks};
use crate::record::{ConditionType, Phase, State};

/// Once time is up, how long the last tries of evictions and marks may still take.
const LAST_TRIES_TIMEOUT: Duration = Duration::seconds(15);
/// How long past the drain's end its hooks are still tried. By then Auto Scaling has long gone ahead.
const ANSWER_TIMEOUT: Duration = Duration::hours(2);

/// Why draining is over. The names are the reasons of the `Drained` condition.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Drained,
    NotEvicting,
    LeftByDrainer,
    TimedOut,
    Failed,
}

impl Step<'_> {
    pub fn run(&mut self) {
        self.name_scaled_deployments();
        self.follow_node();
        self.follow_notices();
        self.follow_round();
        self.follow_overrides();
        self.refresh();
        self.follow_brakes();
        self.follow_pods();
        let is_wanted = self.facts.state.is_open() && !self.facts.notices.is_empty();
        let plan = is_wanted.then(|| self.await_plan()).flatten();
        match &plan {
            Some(plan) => self.carry_out(plan),
            None if !is_wanted => self.publish_hold(None),
            None => {}
        }
        self.follow_clearances(plan.as_deref());
        self.answer_ignored_hooks();
        let notices = &self.status.notices;
        self.memory.instance.inspect(doubts::any(notices), notices, &self.facts, self.out);
        self.surge().follow();
        self.await_recovery();
        self.follow_retention();
        self.declare_needs();
        self.out.tasks.forget_running_pods();
    }

    fn carry_out(&mut self, plan: &Plan) {
        let mut gate = None;
        if !self.facts.state.is_finished() {
            self.with_runs(|runs| runs.report_answers(plan));
            self.with_runs(|runs| runs.resume(plan));
            let checks = self.check_request(plan);
            let limit =
                self.facts.horizon.haste_at().min(self.facts.times.planned.unwrap_or(self.facts.now) + plan.timeout);
            gate = checks.or(self.await_stage(plan, Stage::Received, limit));
        }
        let is_waiting = |step: &Self| step.facts.state.is_waiting() && !step.facts.is_aborted();
        if is_waiting(self) {
            self.wait(plan, gate.as_ref());
        } else {
            self.publish_hold(self.hold.clone().filter(|_| !self.facts.state.is_finished()).as_ref());
        }
        if is_waiting(self) {
            if !plan.mark_early && self.status.has_only_leftovers() {
                self.undo();
            }
            return;
        }
        if !self.facts.state.is_finished() {
            self.status.deadline =
                [self.end()].into_iter().chain(self.last_hold_ends()).min().filter(|end| *end != Time::MAX);
        }
        if self.hold.is_some() {
            // Nothing that would take the node further out.
            self.wind_up(plan);
            return self.restore_pods();
        }
        if self.facts.times.drained.is_none() && !self.facts.state.is_finished() {
            self.drain(plan);
        }
        if self.facts.state == State::Releasing {
            self.release(plan);
        }
        if self.facts.state.is_finished() {
            self.stay_out_of_service(plan);
        }
    }

    fn wait(&mut self, plan: &Plan, gate: Option<&Wait>) {
        self.await_start(plan, gate);
        if !self.facts.state.is_waiting() {
            return;
        }
        if plan.mark_early && gate.is_none() && !self.status.has(ConditionType::Held) {
            self.apply_marks(plan);
        }
        if self.facts.state == State::Queued {
            self.await_surge(plan, Surging::Ahead, gate != Some(&Wait::Checks));
        }
        self.restore_pods();
    }

    fn drain(&mut self, plan: &Plan) {
        // These hold back pods and traffic alike.
        let checks = self.check_request(plan);
        let surge = self.await_surge(plan, Surging::InTurn, checks.is_none());
        if self.stop_if_failed() {
            return;
        }
        let pre_drain = plan.evict.then(|| self.await_stage(plan, Stage::PreDrain, Time::MAX)).flatten();
        if self.stop_if_failed() {
            return;
        }
        let gate = checks.or(surge).or(pre_drain);

        // The drain fails if time runs out on these.
        let pods_wait_for = gate.clone().or_else(|| self.await_first_eviction(plan));
        let node = node::await_node(plan, self.status.node.is_some(), &self.facts, self.out);
        let (pods, is_trying) = self.move_pods(plan, pods_wait_for);
        let essential = node.or(pods);
        let is_empty = gate.is_none() && essential.is_none();
        self.status.times.emptied = is_empty.then(|| self.status.times.emptied.unwrap_or(self.facts.now));
        self.refresh();

        self.take_out_of_service(plan, gate.is_some());
        if let Some(how) = self.outstanding_termination(plan).filter(|how| how.early) {
            self.start_termination(how);
        }

        // It fails on these only if AWS does not take the instance anyway.
        let post_evict = self.await_post_evict(plan);
        // Again, because a drain with no pod left must not end on an outdated plan either.
        let informed = self.await_informed(plan);
        let volumes = node::await_volumes(plan, &self.facts, self.out);
        let rest = post_evict.or(informed).or(volumes);
        let rest =
            rest.or_else(|| (plan.evict && is_empty).then(|| self.await_stage(plan, Stage::PostDrain, Time::MAX))?);
        if self.stop_if_failed() {
            return;
        }
        let patch = node::await_patch(&self.status.changes.marks, &self.facts, self.out);
        let is_trying = is_trying || patch.is_some();
        let rest = gate.or(rest).or(patch).or_else(|| self.await_traffic(plan));
        // If terminating the instance brings no new room, it waits for the workloads.
        let wait = essential
            .clone()
            .or(rest)
            .or_else(|| precedes_termination(plan).then(|| self.workloads().0.first_short())?);
        let read = self.memory.round.fresh_read.await_it(plan, wait.is_none(), &self.facts, self.out);
        self.conclude(plan, wait.or(read), essential.is_some_and(|it| it != Wait::Drainer), is_trying);
    }

    /// What has to happen before a pod moves, one thing after another.
    fn await_first_eviction(&mut self, plan: &Plan) -> Option<Wait> {
        self.facts.node().filter(|_| plan.evict)?;
        let own = self.memory.round.cordon.await_it(self.stored.times.started.is_some(), &self.facts, self.out);
        own.or_else(|| node::await_other_cordons(&mut self.fleet.barriers, &self.facts, self.out))
            .or_else(|| (!self.out.await_time(self.facts.started + plan.evict_after)).then_some(Wait::Settling))
            .or_else(|| {
                let (wanted, fleet) = (plan.replacement.as_ref()?, (&self.fleet.slots, &self.fleet.rolls));
                capacity::await_replacement(wanted, &mut self.status.replacement, fleet, &self.facts, self.out)
            })
            .or_else(|| self.yield_turn(plan))
            .or_else(|| self.await_informed(plan))
            .or_else(|| self.await_room(plan))
    }

    /// Ends the draining once nothing is left to wait for, or time is up. `is_trying` says that a pod or a mark has yet to
    /// have its one try.
    fn conclude(&mut self, plan: &Plan, wait: Option<Wait>, is_essential: bool, is_trying: bool) {
        let overdue = self.out.await_time(self.end());
        let done = if plan.evict { Verdict::Drained } else { Verdict::NotEvicting };
        let Some(wait) = wait else {
            self.note_unseen_drainer(plan);
            return self.end_draining(done);
        };
        self.set_phase(Phase::Draining, &format!("waiting {wait}"));
        if !overdue {
            return;
        }
        let since = *self.memory.round.overdue.get_or_insert(self.facts.now);
        if is_trying && !self.out.await_time(since + LAST_TRIES_TIMEOUT) {
            return;
        }
        self.note_unseen_drainer(plan);
        // Load balancers and volumes often outlast a spot warning. That is no failure once the pods are safe.
        // Nor is it one if another tool has emptied the node and ended it.
        let is_taken = self.facts.has(NoticeKind::Eviction) && self.facts.power != Power::On;
        if !is_essential && (self.facts.horizon.is_forced || is_taken) {
            if self.facts.unasked(plan).next().is_some() {
                let message = "the node ends with pods on it that the draining tool has not asked for";
                self.out.report(Reason::DeadlineMissed, message.into());
                self.count_unasked();
                return self.end_draining(Verdict::LeftByDrainer);
            }
            return self.end_draining(done);
        }
        if plan.on_timeout == OnTimeout::Fail {
            let message = format!("time ran out while waiting {wait}");
            if self.status.roster.pods_left > 0 {
                self.out.report(Reason::DeadlineMissed, message.clone());
            }
            self.fail(Some(message));
        }
        self.end_draining(Verdict::TimedOut);
    }

    fn end(&self) -> Time {
        if self.memory.round.departures.outlasts_timeout { self.facts.horizon.hard } else { self.facts.horizon.end() }
    }

    fn stop_if_failed(&mut self) -> bool {
        self.facts.is_aborted().then(|| self.end_draining(Verdict::Failed)).is_some()
    }

    fn end_draining(&mut self, verdict: Verdict) {
        self.status.times.drained = Some(self.facts.now);
        self.status.roster.bypass_at.clear();
        self.set_condition(ConditionType::Drained, verdict == Verdict::Drained, &format!("{verdict:?}"));
        if verdict == Verdict::Drained {
            self.out.report_once(Reason::Drained, "the pods have left".into());
        }
        self.refresh();
    }

    fn release(&mut self, plan: &Plan) {
        let is_aborted = self.facts.is_aborted();
        if !is_aborted {
            self.take_out_of_service(plan, false);
        }
        self.restore_pods();
        if let Some(wait) = (!is_aborted).then(|| self.await_release(plan)).flatten() {
            return self.set_phase(Phase::Releasing, &format!("waiting {wait}"));
        }
        let facts = &self.facts;
        let result = if facts.has_failed { &plan.hook_result_on_failure } else { &plan.hook_result };
        hooks::answer(Some(result), &self.status.notices, facts, self.out);
        let gives_up = facts.times.drained.unwrap_or(facts.now).max(facts.horizon.soft) + ANSWER_TIMEOUT;
        if facts.has_open_hook && !self.out.await_time(gives_up) {
            return self.set_phase(Phase::Releasing, "answering the hook");
        }
        self.status.times.finished = Some(facts.now);
        // Some notices end with their drain.
        self.out.step_again();
        let (phase, reason, message) = match self.status.failure.clone() {
            Some(failure) => (Phase::Failed, Reason::DrainFailed, failure),
            None if facts.is_drained => (Phase::Completed, Reason::DrainCompleted, "drained".into()),
            None => (Phase::Completed, Reason::DrainCompleted, plan.reason.clone()),
        };
        self.set_phase(phase, &message);
        self.out.report_once(reason, message);
        self.refresh();
    }

    /// What has to happen before the hooks are answered, one thing after another.
    fn await_release(&mut self, plan: &Plan) -> Option<Wait> {
        let (horizon, drained) = (self.facts.horizon.clone(), self.facts.times.drained.unwrap_or(self.facts.now));
        // These runs get their own timeout even after the drain's, but never past AWS's.
        let longest = plan.runs.values().map(|run| run.timeout).max().unwrap_or_default();
        let limit = horizon.hard.min(horizon.soft.max(drained + longest));
        let runs = (plan.evict || self.facts.has_open_hook).then(|| self.await_stage(plan, Stage::PreRelease, limit));
        runs.flatten()
            // Something may have registered a target again while those ran.
            .or_else(|| (!self.out.await_time(horizon.end())).then(|| self.await_traffic(plan))?)
            .or_else(|| self.check_volumes_again(plan))
            .or_else(|| self.await_termination(plan))
            .or_else(|| self.await_other_hooks(plan))
    }

    fn stay_out_of_service(&mut self, plan: &Plan) {
        self.wind_up(plan);
        self.restore_pods();
        self.take_out_of_service(plan, false);
        // What follows may end this very process.
        let is_stored = self.stored.times.finished.is_some() && self.stored.runs == self.status.runs;
        self.evict_own_pod(plan, is_stored);
        let is_due =
            is_stored && node::is_deletion_due(plan, &self.facts) && !self.out.tasks.is_done(&Task::DeleteNode);
        if let Some(node) = self.status.node.clone().filter(|_| is_due) {
            self.out.start(Task::DeleteNode, Effect::DeleteNode(node));
        }
        // A launch is over once its hook is answered, which takes one more step to see.
        if self.facts.has(NoticeKind::LaunchHook) && !self.facts.has_open_hook {
            self.out.step_again();
        }
    }

    /// The hook of an ignored notice is let go at once, unless that would cut short a drain for another notice.
    fn answer_ignored_hooks(&mut self) {
        let facts = &self.facts;
        let idle = facts.plan.is_some() && (facts.times.queued.is_none() || facts.times.finished.is_some());
        if facts.has_open_hook
            && (facts.notices.is_empty() || idle && self.memory.round.planner.is_for_these_notices(facts))
        {
            let before = self.out.output.effects.len();
            hooks::answer(None, &self.status.notices, facts, self.out);
            // No notice can be called off once an answer is under way, so the drain may no longer wait to know.
            if self.out.output.effects.len() > before {
                self.out.step_again();
            }
        }
    }

    /// Tells the driver what to watch, and the other drains where this one stands.
    fn declare_needs(&mut self) {
        self.publish();
        let (status, facts, out, fleet) = (&mut *self.status, &self.facts, &mut *self.out, &mut *self.fleet);
        let (round, changes) = (&self.memory.round, &status.changes);
        // Pods are also watched for the runs that come before a drain starts, and after it has been undone.
        let is_next = |stage: &Stage| match facts.state {
            State::Planning => *stage == Stage::Received,
            State::Restoring => matches!(stage, Stage::Done | Stage::Failed | Stage::Restored),
            _ => false,
        };
        let needs = out.needs();
        needs.pods |= facts.is_running && facts.state.is_open();
        needs.pods |= facts.plan.iter().flat_map(|plan| plan.runs.values()).any(|run| is_next(&run.stage));
        needs.hooks = open_hooks(facts.view.spec, &status.notices).map(|(key, _)| key.clone()).collect();
        needs.lookups = planning::queries(facts).to_vec();
        let serving = std::mem::take(&mut needs.balancers.serving);
        needs.balancers =
            Interest { serving, ..round.traffic.interest(&changes.targets, &status.roster.addresses, facts) };
        if facts.state == State::Draining && status.roster.pods_left > 0 {
            (needs.services, needs.network_policies) = (round.pods.namespaces.clone(), round.pods.network_policies);
            needs.balancers.serving.extend(round.departures.serving_addresses(&round.pods));
        }
        out.output.urgent = facts.horizon.is_urgent;
        fleet.barriers.set_hooked(facts.instance_id, facts.is_running && facts.has_open_hook);
        fleet.barriers.set_uncordoned(facts.instance_id, self.is_cordon_pending);
        round.traffic.last.publish(&changes.targets, changes.in_standby().is_some(), &mut fleet.barriers, facts, out);
        fleet.others.publish(facts.instance_id, status, facts.node().and_then(|node| node.zone()));
        if facts.state != State::Draining && status.times.yielded.take().is_some() {
            out.step_again();
        }
    }
}
