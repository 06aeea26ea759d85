//! The calls of `order` that concern the Node, its traffic, its group and the runs.

use ebbtide_sdk::{Duration, Marks, Plan, Stage, Taint, TaintEffect, Terminate, Time};

use super::step::Step;
use crate::drain::base::{Effect, Reason, Task, Wait};
use crate::drain::capacity::{Request, Surging};
use crate::notice::Power;
use crate::record::{ConditionType, EXCLUDE_LABEL, OUT_OF_SERVICE_TAINT, Phase, State};
use crate::request::Checked;

/// How long `done` waits for the workloads to be back, so that its event can say what the drain has cost.
const DONE_TIMEOUT: Duration = Duration::seconds(30);

impl Step<'_> {
    /// Keeps the plan's marks on the Node, and the node out of its load balancers. `is_gated` says that leaving those waits
    /// for something else.
    pub fn take_out_of_service(&mut self, plan: &Plan, is_gated: bool) {
        let (traffic, facts) = (&mut self.memory.round.traffic, &self.facts);
        traffic.keep_last_targets(plan, &self.status.changes.targets, is_gated, &self.fleet.barriers, facts, self.out);
        if facts.state == State::Draining {
            traffic.begin(plan, is_gated, facts, self.out);
        }
        // A drain that failed before the cordon leaves the node alone.
        let is_spared = facts.state.is_finished() && facts.is_aborted() && !self.status.has(ConditionType::Cordoned);
        if !is_spared {
            self.apply_marks(plan);
        }
        let (status, traffic, facts) = (&mut *self.status, &mut self.memory.round.traffic, &self.facts);
        if plan.load_balancers.deregister {
            traffic.spared.look_up(self.memory.instance.latest(facts), facts, self.out);
        }
        if !is_spared {
            let ours = (&mut status.changes.targets, &mut status.times.excluded);
            traffic.deregister(plan, ours, &status.changes.marks, facts, self.out);
            self.facts.times = status.times;
        }
    }

    pub fn await_traffic(&mut self, plan: &Plan) -> Option<Wait> {
        let (targets, addresses) = (&self.status.changes.targets, &self.status.roster.addresses);
        self.memory.round.traffic.await_drained(plan, targets, addresses, &self.facts, self.out)
    }

    /// Puts on the plan's marks, and the host's own where their time has come.
    pub fn apply_marks(&mut self, plan: &Plan) {
        let (mut wanted, ours) = (plan.marks.clone(), &self.status.changes.marks);
        if self.memory.round.traffic.wants_label(plan, ours, &self.facts) {
            wanted.labels.insert(EXCLUDE_LABEL.into(), "true".into());
        }
        // Another tool has found our cordon in place of its own, and needs it for as long as it drains.
        wanted.cordon |= self.facts.is_foreign() && ours.cordon && self.facts.node().is_some_and(|node| node.cordoned);
        // A new leader keeps the taint until it has heard from EC2 itself.
        let inherited = self.memory.instance.state().is_none() && ours.taints.contains_key(OUT_OF_SERVICE_TAINT);
        if plan.out_of_service && (self.facts.power >= Power::Stopped || inherited) {
            wanted.taints.insert(OUT_OF_SERVICE_TAINT.into(), Taint::new("nodeshutdown", TaintEffect::NoExecute));
        }
        self.await_marks(&wanted);
        let Some(node) = self.facts.node().filter(|_| plan.marks.cordon) else { return };
        let failing = self.out.tasks.failures(&Task::Mark) > 0 || self.out.tasks.failures(&Task::Store) > 0;
        self.is_cordon_pending = !node.cordoned && !failing;
        if node.cordoned && !self.status.has(ConditionType::Cordoned) {
            self.set_condition(ConditionType::Cordoned, true, "Cordoned");
            // `ebbtide drain` waits for this before it lets a held drain go.
            self.out.is_hurried |= self.status.times.started.is_none();
            let by = if self.status.changes.marks.cordon { "cordoned" } else { "already cordoned by somebody else" };
            self.out.report(Reason::Cordoned, by.into());
        }
    }

    pub fn await_marks(&mut self, wanted: &Marks) -> bool {
        let (ours, stored, pinned) =
            (&mut self.status.changes.marks, self.stored.node.as_ref(), self.status.node.as_ref());
        self.memory.marker.await_marks(ours, wanted, stored, pinned, &self.facts, self.out)
    }

    pub fn check_request(&mut self, plan: &Plan) -> Option<Wait> {
        let (terminate, has_surged) = (self.outstanding_termination(plan), self.status.changes.standby.is_some());
        let request = Request::of(plan, self.status.node.as_ref(), terminate, has_surged, &self.facts);
        let (request, round) = (request.filter(|_| self.facts.state != State::Releasing)?, &mut self.memory.round);
        let verdict = round.checks.await_first(&request, &round.planner, &mut self.fleet.rolls, &self.facts, self.out);
        self.refuse_if_failed(verdict, plan)
    }

    pub fn check_volumes_again(&mut self, plan: &Plan) -> Option<Wait> {
        let request =
            Request::of(plan, self.status.node.as_ref(), self.outstanding_termination(plan), true, &self.facts)?;
        let verdict = self.memory.round.checks.await_last(&request, self.out);
        self.refuse_if_failed(verdict, plan)
    }

    fn refuse_if_failed(&mut self, verdict: Checked<bool>, plan: &Plan) -> Option<Wait> {
        if let Err(cause) = &verdict {
            self.status.notices.entry(plan.cause.clone()).or_default().refused = Some(cause.clone());
            self.fail(Some(format!("refused: {cause}")));
            self.out.hurry();
        }
        (verdict == Ok(false)).then_some(Wait::Checks)
    }

    pub fn await_surge(&mut self, plan: &Plan, when: Surging, is_checked: bool) -> Option<Wait> {
        plan.roll.as_ref()?;
        self.publish();
        let verdict = self.surge().await_replacement(plan, when, is_checked);
        self.fail(verdict.clone().err());
        verdict.ok()?
    }

    pub fn await_termination(&mut self, plan: &Plan) -> Option<Wait> {
        let how = self.outstanding_termination(plan).filter(|_| self.facts.is_drained && !self.facts.has_failed)?;
        self.start_termination(how);
        (!how.early).then_some(Wait::Termination)
    }

    /// An instance that is leaving Standby may be owed its place in the group, which would go with it.
    pub fn start_termination(&mut self, how: &Terminate) {
        if self.status.changes.leaving_standby().is_none() {
            self.out.start(Task::Terminate, Effect::Terminate(how.clone()));
        }
    }

    pub fn await_stage(&mut self, plan: &Plan, stage: Stage, limit: Time) -> Option<Wait> {
        self.with_runs(|runs| runs.await_stage(plan, &stage, limit))
    }

    pub fn await_post_evict(&mut self, plan: &Plan) -> Option<Wait> {
        let has_gone = |key: &String| self.status.roster.pods.values().any(|pod| pod.gone && pod.key() == *key);
        let due =
            plan.runs.iter().filter(|(_, run)| run.stage == Stage::PostEvict && run.pod.as_ref().is_some_and(has_gone));
        let due = Vec::from_iter(due);
        self.with_runs(|runs| runs.await_all(due)).map(Wait::Action)
    }

    /// Runs `done` or `failed` once the drain has finished.
    pub fn wind_up(&mut self, plan: &Plan) {
        let Some(finished) = self.facts.times.finished else { return };
        let has_done = self.facts.phase != Phase::Failed && plan.runs.values().any(|run| run.stage == Stage::Done);
        match has_done && self.workloads().0.first_short().is_some() && !self.out.await_time(finished + DONE_TIMEOUT) {
            true => self.with_runs(|runs| runs.resume(plan)),
            false => self.with_runs(|runs| runs.wind_up(plan)),
        }
    }
}
