//! The course of a round, from its first plan to its final phase.

use ebbtide_sdk::{Duration, HookState, InstanceState, NoticeKind, OnTimeout, Plan, Stage, Time};

use super::limits::Limits;
use super::step::{LASTING_FAILURES, Step};
use super::{Effect, Mark, Outcome, Reason, Seen, Task};
use crate::record::Phase;

/// Once time is up, how long the last tries of evictions may still take.
const PARTING: Duration = Duration::seconds(15);
/// How long pods wait for a cordon that neither lands nor fails.
const CORDON_PATIENCE: Duration = Duration::seconds(30);
/// How long pods wait for other doomed nodes to be cordoned: with AWS's deadline near, and without. A drain with time
/// to spare waits for those as long as for its own, since a busy API server is slow for all of them.
const FLEET_PATIENCE: (Duration, Duration) = (Duration::seconds(3), CORDON_PATIENCE);
/// How long past the drain's end its hooks are still tried. By then Auto Scaling has long gone ahead.
const RELEASE_PATIENCE: Duration = Duration::hours(2);
/// How often the call that terminates the instance may fail.
const TERMINATE_TRIES: u32 = 8;

impl Step<'_> {
    pub fn advance(&mut self, plan: &Plan) {
        self.resume_runs(plan);
        let planned = self.machine.status.times.planned.unwrap_or(self.now);
        let limit = self.limits(plan).first_call().min(planned + plan.timeout);
        let received = self.run_stage(plan, &Stage::Received, limit);
        if self.machine.status.times.started.is_none() && !self.has_failed_early() && !self.begin(plan, received) {
            return;
        }
        let limits = self.limits(plan);
        self.machine.status.deadline = Some(limits.end()).filter(|end| *end != Time::MAX);
        if self.machine.status.times.drained.is_none() && !self.drain(plan, &limits) {
            return;
        }
        self.release(plan, &limits);
    }

    /// A failed run stops the drain where it is, unless AWS takes the instance anyway.
    fn has_failed_early(&self) -> bool {
        self.machine.status.failure.is_some() && !self.is_doomed()
    }

    /// Waits for the start time and a turn. True once the drain has started.
    fn begin(&mut self, plan: &Plan, held_by: Option<String>) -> bool {
        let limits = self.limits(plan);
        let forced = self.reached(limits.first_call());
        self.machine.status.deadline = Some(limits.hard).filter(|end| *end != Time::MAX);
        let start_at = plan.start_at.unwrap_or_default();
        let waiting = if forced {
            None
        } else if !self.reached(start_at) {
            self.machine.status.times.queued = None;
            self.report_once(Reason::DrainScheduled, format!("the drain starts at {start_at}: {}", plan.reason));
            Some((Phase::Scheduled, format!("starts at {start_at}")))
        } else if let Some(run) = &held_by {
            Some((Phase::Pending, format!("waiting for {run}")))
        } else {
            let queued = *self.machine.status.times.queued.get_or_insert(self.now);
            self.fleet.publish(&self.machine.instance_id, &self.machine.status, false);
            let turn = self.fleet.has_turn(&self.machine.instance_id) || self.reached(queued + plan.queue_timeout);
            let groups: Vec<&str> = plan.groups.keys().map(String::as_str).collect();
            (!turn).then(|| (Phase::Queued, format!("waiting for a turn in {}", groups.join(", "))))
        };
        if let Some((phase, message)) = waiting {
            self.set_phase(phase, &message);
            if plan.mark_early && held_by.is_none() {
                self.mark_as_planned(plan);
            } else if !plan.mark_early && self.has_only_leftovers() {
                self.undo_changes();
            }
            return false;
        }
        let times = &mut self.machine.status.times;
        times.queued.get_or_insert(self.now);
        times.started = Some(self.now);
        // From now on, pods that the plan does not know call for a new one.
        self.out.wake = Some(self.now);
        self.set_phase(Phase::Draining, "started");
        self.set_condition("Drained", false, "Draining");
        self.report_once(Reason::DrainStarted, plan.reason.clone());
        true
    }

    /// Does all that gets traffic and pods off the node. True once they are off, or time is up.
    fn drain(&mut self, plan: &Plan, limits: &Limits) -> bool {
        let run = if plan.evict { self.run_stage(plan, &Stage::PreDrain, Time::MAX) } else { None };
        if self.has_failed_early() {
            return self.conclude(false, "Failed");
        }
        let overdue = self.reached(limits.end());
        let hold = run.clone().or_else(|| self.eviction_hold(plan));
        let pods = self.move_pods(plan, limits, hold);
        let node = self.node_wait(plan);
        let emptied = &mut self.machine.status.times.emptied;
        *emptied = (pods.wait.is_none() && node.is_none() && run.is_none()).then(|| emptied.unwrap_or(self.now));
        let emptied = *emptied;

        self.consider_excluding(plan, limits, run.is_none());
        self.mark_as_planned(plan);
        self.deregister(plan);
        if plan.terminate.as_ref().is_some_and(|terminate| terminate.early) {
            self.terminate(plan);
        }

        let volumes = emptied.and_then(|emptied| self.volumes_wait(plan, emptied));
        let after = (plan.evict && emptied.is_some() && volumes.is_none())
            .then(|| self.run_stage(plan, &Stage::PostDrain, Time::MAX));
        if self.has_failed_early() {
            return self.conclude(false, "Failed");
        }
        let essential = node.or(pods.wait);
        let marking = self.is_marking().then(|| "the node's marks".to_owned());
        let rest = run.or(volumes).or(after.flatten()).or(marking.clone()).or_else(|| self.balancers_wait(plan));
        let Some(wait) = essential.clone().or(rest) else { return self.conclude(plan.evict, "NotEvicting") };
        self.set_phase(Phase::Draining, &format!("waiting for {wait}"));
        if !overdue {
            return false;
        }
        let since = *self.machine.memory.overdue.get_or_insert(self.now);
        if (pods.untried || marking.is_some()) && !self.reached(since + PARTING) {
            return false;
        }
        // Load balancers and volumes often outlast a spot warning. That is no failure once the pods are safe.
        let Some(left) = essential.or((!self.is_doomed()).then_some(wait)) else {
            return self.conclude(plan.evict, "NotEvicting");
        };
        if plan.on_timeout == OnTimeout::Fail {
            let message = format!("time ran out while waiting for {left}");
            if self.machine.status.pods_left > 0 {
                self.report(Reason::DeadlineMissed, message.clone());
            }
            self.machine.status.failure.get_or_insert(message);
        }
        self.conclude(false, "TimedOut")
    }

    fn is_marking(&self) -> bool {
        let status = &self.machine.status;
        let mark = self.machine.tasks.get(&Task::Mark);
        let on_record = Mark::all(&self.machine.stored.marks);
        let unrecorded = Mark::all(&status.marks).iter().any(|mark| !on_record.contains(mark));
        self.node().is_some() && (mark.under_way || unrecorded || (1..LASTING_FAILURES).contains(&mark.failures))
    }

    /// Ends the draining part. `why_not` is the condition's reason if the node is not drained.
    fn conclude(&mut self, drained: bool, why_not: &str) -> bool {
        self.machine.status.times.drained = Some(self.now);
        self.set_condition("Drained", drained, if drained { "Drained" } else { why_not });
        if drained {
            self.report_once(Reason::Drained, "the pods have left".into());
        }
        true
    }

    /// What keeps even the first wave from going, if anything.
    fn eviction_hold(&mut self, plan: &Plan) -> Option<String> {
        let node = self.node().filter(|_| plan.evict)?;
        let started = self.machine.status.times.started?;
        let failing = self.failures(&Task::Mark).max(self.failures(&Task::Store)) >= LASTING_FAILURES;
        let ready =
            (node.cordoned || !plan.marks.cordon) && self.is_stored(self.machine.stored.times.started.is_some());
        if !ready && !failing && !self.reached(started + CORDON_PATIENCE) {
            return Some("the cordon".into());
        }
        self.fleet.set_uncordoned(&self.machine.instance_id, false);
        let patience = if self.is_pressed() { FLEET_PATIENCE.0 } else { FLEET_PATIENCE.1 };
        if self.now < started + patience && !self.fleet.all_cordoned(&self.machine.instance_id) {
            self.reached(started + patience);
            return Some("other leaving nodes to be cordoned".into());
        }
        if !self.reached(started + plan.evict_after) {
            return Some("the settling time".into());
        }
        let wanted = plan.replacement.as_ref().filter(|_| self.machine.status.replacement.is_none())?;
        let candidates = self.view.surroundings.replacements(wanted).into_iter();
        let found = candidates.filter(|name| *name != node.name).find(|name| !self.fleet.is_claimed(name));
        self.machine.status.replacement.clone_from(&found);
        let waiting = found.is_none() && !self.reached(started + wanted.timeout);
        self.out.needs.surroundings |= waiting;
        waiting.then(|| "a replacement node".into())
    }

    /// What the Node itself holds up, if anything.
    fn node_wait(&mut self, plan: &Plan) -> Option<String> {
        let started = self.machine.status.times.started?;
        match self.view.node {
            Seen::Unknown => Some("a good read of the Nodes".into()),
            Seen::Present(node) => (plan.await_ready && !node.ready).then(|| "the Node to be Ready".into()),
            Seen::Absent => {
                let expected = self.machine.status.node.is_none() && !self.is_down();
                let waiting = plan.await_ready || expected && !self.reached(started + plan.await_node);
                waiting.then(|| "the Node to join".into())
            }
        }
    }

    fn release(&mut self, plan: &Plan, limits: &Limits) {
        if !self.has_failed_early() {
            self.mark_as_planned(plan);
            self.deregister(plan);
        }
        self.unsurge(|_| true);
        let drained = self.machine.status.times.drained.unwrap_or(self.now);
        if let Some(wait) = self.release_hold(plan, limits, drained) {
            return self.set_phase(Phase::Releasing, &format!("waiting for {wait}"));
        }
        let failure = self.machine.status.failure.clone();
        let result = if failure.is_some() { &plan.hook_result_on_failure } else { &plan.hook_result };
        if !self.answer_hooks(result) && !self.reached(drained.max(limits.soft) + RELEASE_PATIENCE) {
            return self.set_phase(Phase::Releasing, "answering the hook");
        }
        self.machine.status.times.finished = Some(self.now);
        // Some notices end with their drain, which the next step sees.
        self.out.wake = Some(self.now);
        let (phase, reason, message) = match failure {
            Some(failure) => (Phase::Failed, Reason::DrainFailed, failure),
            None if self.machine.status.is("Drained") => (Phase::Completed, Reason::DrainCompleted, "drained".into()),
            None => (Phase::Completed, Reason::DrainCompleted, plan.reason.clone()),
        };
        self.set_phase(phase, &message);
        self.report_once(reason, message);
    }

    fn release_hold(&mut self, plan: &Plan, limits: &Limits, drained: Time) -> Option<String> {
        if self.has_failed_early() {
            return None;
        }
        // These runs get their own timeout even after the drain's, but never past AWS's.
        let longest = plan.runs.values().map(|run| run.timeout).max().unwrap_or_default();
        let limit = limits.hard.min(limits.soft.max(drained + longest));
        if (plan.evict || self.has_open_hook())
            && let Some(run) = self.run_stage(plan, &Stage::PreRelease, limit)
        {
            return Some(run);
        }
        // Something may have registered a target again while those ran.
        if !self.reached(limits.end())
            && let Some(wait) = self.balancers_wait(plan)
        {
            return Some(wait);
        }
        if self.machine.status.is("Drained") && self.machine.status.failure.is_none() && !self.terminate(plan) {
            return Some("Auto Scaling to terminate the instance".into());
        }
        // A replica that could hand over has done so by now. This one is alone, and goes with its node.
        let last = self.own_pod(plan).is_some() && self.has_open_hook() && !self.reached(limits.end());
        (last && self.fleet.others_hold_hooks(&self.machine.instance_id)).then(|| "the other drains' hooks".into())
    }

    /// True once the plan's wish to have the instance terminated, if it has one, is dealt with.
    fn terminate(&mut self, plan: &Plan) -> bool {
        let under_way = self.live().any(|(key, notice)| {
            notice.kind == NoticeKind::TerminationHook && self.hook_state(key) != Some(&HookState::Unrecognised)
        });
        let ends = self.is_gone() || self.state() == Some(&InstanceState::ShuttingDown);
        let open = self.machine.status.times.terminated.is_none() && !under_way && !ends;
        // An instance that has merely stopped is too late for an early call, but one that was asked for is still due.
        let Some(terminate) = plan.terminate.as_ref().filter(|how| open && !(how.early && self.is_down())) else {
            return true;
        };
        self.start(Task::Terminate, Effect::Terminate(terminate.clone()));
        terminate.early
    }

    pub fn terminate_answered(&mut self, outcome: Outcome) {
        let cause = match outcome {
            Outcome::Failed(_) if self.failures(&Task::Terminate) < TERMINATE_TRIES => return,
            Outcome::Failed(cause) | Outcome::Refused(cause) => Some(cause),
            _ => None,
        };
        let status = &mut self.machine.status;
        status.times.terminated = Some(self.now);
        let early =
            status.plan.as_ref().and_then(|plan| plan.terminate.as_ref()).is_none_or(|terminate| terminate.early);
        match cause {
            None => self.report(Reason::TerminationRequested, "asked Auto Scaling to terminate the instance".into()),
            Some(cause) if !early => status.failure = Some(format!("drained, but not terminated: {cause}")),
            Some(_) => {}
        }
    }
}
