//! The calls of `order` that concern the pods.

use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Plan, Pod};

use super::step::Step;
use crate::drain::facts::{claims, pod_plan};
use crate::drain::pods::{self, Context};
use crate::drain::wait::Wait;
use crate::effect::{Effect, Outcome, Task};

/// How often the eviction of our own pod may be refused: for about five minutes. Nothing waits for it by then.
const OWN_POD_TRIES: u32 = 35;

impl<'a> Step<'a> {
    fn cx(&mut self) -> (&mut pods::Evict, Context<'_>) {
        let round = &mut self.memory.round;
        let cx = Context {
            now: self.facts.now,
            instance_id: self.facts.instance_id,
            view: self.facts.view,
            facts: &self.facts,
            status: self.status,
            fleet: self.fleet,
            out: self.out,
            planner: &round.planner,
            shared: &mut round.pods.shared,
            traffic: &mut round.traffic,
            runs: &mut round.runs,
            doomed: &round.checks.doomed_claims,
            is_held: self.hold.is_some(),
        };
        (&mut round.pods.evict, cx)
    }

    pub fn follow_pods(&mut self) {
        pods::recovery::observe(&mut self.cx().1);
        pods::roster::follow(&mut self.cx().1);
    }

    pub fn finish_pod_call(&mut self, task: &Task, outcome: &Outcome) {
        let (evict, mut cx) = self.cx();
        pods::relabel::finish(task, outcome, &mut cx);
        pods::annotate::finish(task, outcome, &mut cx);
        evict.finish(task, outcome, &mut cx);
    }

    pub fn move_pods(&mut self, plan: &Plan, hold: Option<Wait>) -> Option<Wait> {
        let (evict, mut cx) = self.cx();
        pods::annotate::poll(plan, &mut cx);
        let wait = evict.poll(plan, hold, &mut cx);
        self.send_runs();
        self.restore_pods();
        wait
    }

    pub fn restore_pods(&mut self) {
        pods::relabel::poll(&mut self.cx().1);
    }

    pub fn undo_pod_changes(&mut self) {
        pods::relabel::restore(|_| true, &mut self.cx().1);
        pods::annotate::take_back(&mut self.cx().1);
    }

    pub fn await_recovery(&mut self) {
        pods::recovery::conclude(&mut self.cx().1);
        self.refresh();
    }

    pub fn first_short_workload(&mut self) -> Option<(String, String)> {
        pods::recovery::first_short(&self.cx().1)
    }

    /// If terminating the instance brings no new room, it waits for the workloads.
    pub fn await_workloads(&mut self, plan: &Plan) -> Option<Wait> {
        let (name, cause) = pods::recovery::precedes_termination(plan).then(|| self.first_short_workload())??;
        Some(Wait::Workload(name, cause))
    }

    /// In a roll, awaits room for each pod that serves, and whose going calls for a successor that has no node yet.
    pub fn await_room(&mut self, plan: &Plan) -> Option<Wait> {
        let timeout = plan.roll.as_ref()?.room_timeout.filter(|timeout| *timeout != Duration::ZERO)?;
        let (round, relabelled) = (&mut self.memory.round, &self.status.changes.relabelled);
        let needs_room = |pod: &&Pod| {
            let has_successor = relabelled.get(&pod.uid).is_some_and(|record| record.replaced);
            let is_pinned = claims(pod).any(|claim| round.checks.doomed_claims.contains(&claim));
            let is_replaced = pod.controller.is_some() && !pod.controlled_by("DaemonSet") && !is_pinned;
            let leaves = pod.stops_by.is_none() && pod_plan(plan, pod).is_some();
            pod.ready && leaves && is_replaced && !has_successor && !pods::recovery::termination_brings_room(plan)
        };
        let pods = BTreeMap::from_iter(
            self.facts.pods()?.values().map(|pod| &**pod).filter(needs_room).map(|pod| (&pod.uid, pod)),
        );
        let mut failure = None;
        let wait = round.room.await_it(&pods, timeout, &mut failure, &self.facts, self.out);
        self.fail(failure);
        wait
    }

    /// The pod that this machine runs in, if it has to leave the node. A replica that could hand the Lease over has done so
    /// by now, so this one is alone, and goes last.
    fn own_pod(&self, plan: &Plan) -> Option<&'a Pod> {
        let pod = self.facts.pods()?.get(self.facts.view.settings.own_pod.as_ref()?)?;
        (self.memory.round.planner.has_seen(pod) && pod_plan(plan, pod).is_some()).then_some(pod)
    }

    /// Our own hook's answer ends this process, so the other drains' hooks are answered first.
    pub fn await_other_hooks(&mut self, plan: &Plan) -> Option<Wait> {
        let last =
            self.own_pod(plan).is_some() && self.facts.has_open_hook && !self.out.await_time(self.facts.horizon.end());
        (last && !self.fleet.barriers.await_other_hooks(self.facts.instance_id)).then_some(Wait::OtherHooks)
    }

    pub fn evict_own_pod(&mut self, plan: &Plan, is_result_stored: bool) {
        let has_to_go = self.facts.is_drained || self.facts.horizon.is_forced;
        let Some(pod) = self.own_pod(plan).filter(|pod| has_to_go && pod.stops_by.is_none()) else { return };
        self.out.needs().pods = true;
        let task = Task::Evict(pod.uid.clone());
        let tried = self.out.tasks.get(&task);
        if is_result_stored && !self.out.tasks.any_run_under_way() && !tried.done && tried.failures < OWN_POD_TRIES {
            self.out.start(task, Effect::Evict { pod: pod.into(), grace: None });
        }
    }
}
