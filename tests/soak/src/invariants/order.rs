//! What has to come first while there is time: before a pod is stopped, a balancer is left or a drain ends.

use ebbtide_core::drain::{Effect, PodRef, State};
use ebbtide_core::record::{Spec, Status, TargetRef};
use ebbtide_sdk::{Duration, Notice, Plan, Stage};
use ebbtide_sim::World;
use ebbtide_sim::scenario::{PodSpec, ServiceKind};
use ebbtide_sim::story::Kind;

use super::{Checked, MARGIN, Referee, drain, ensure, live, table};

/// How long pods wait for other nodes' cordons: if AWS may have a deadline for theirs, and if not.
const BARRIER: (Duration, Duration) = (Duration::seconds(3), Duration::seconds(30));
/// A node leaves its balancers this long before its end, whatever else it waits for.
const LAST_MOMENT: Duration = Duration::seconds(20);

impl Referee {
    /// A pod is told to stop although its time is not short.
    pub(super) fn its_turn(
        &self,
        world: &World,
        server: usize,
        pod: &PodRef,
        (spec, status): (&Spec, &Status),
    ) -> Checked {
        let (Some(plan), Some(started)) = (&status.plan, status.times.started) else { return Ok(()) };
        let (name, how) = (&pod.name, plan.pods.get(&pod.key()).cloned().unwrap_or_default());
        let waited = |span: Duration| world.now >= started + span;
        ensure!(waited(how.wait), "pods-may-finish", "{name} is told to stop before {} have passed", how.wait);
        ensure!(waited(plan.evict_after), "pods-may-finish", "{name} is told to stop in the settling time");
        if let Some(wanted) = plan.replacement.as_ref().filter(|wanted| !waited(wanted.timeout)) {
            let joins = |name: &String| world.scenario.node.iter().any(|node| node.name == *name);
            let found = status.replacement.as_ref().is_some_and(joins);
            ensure!(found, "replacement-first", "{name} is told to stop with no Node new since {}", wanted.since);
        }
        let by_scaling = how.replace_first && !world.scenario.relabel_pods;
        if let Some(owner) = table(world, server, &pod.uid).filter(|_| by_scaling).map(|it| it.owner()) {
            let replaced = self.0[server].replaced.contains(&format!("{}/{owner}", pod.namespace));
            ensure!(replaced, "successor-first", "{name} is told to stop with no successor available");
        }
        if let Some(group) = how.serial.as_ref().filter(|_| self.is_sound(world, server)) {
            let in_group = |other: &PodRef| {
                let serial = plan.pods.get(&other.key()).filter(|how| !how.stay).and_then(|how| how.serial.as_ref());
                other.uid != pod.uid && serial == Some(group) && !self.is_short(world, server, other, spec)
            };
            let other = stopping(world, server).into_iter().find(in_group).map(|other| other.name);
            ensure!(other.is_none(), "one-at-a-time", "{name} is told to stop beside {other:?}");
        }
        let held = |key: &String| world.servers[server].hooks.get(key).is_some_and(|hook| hook.waiting);
        let patient = |it: &Notice| it.deadline.is_none() && (it.hook.is_none() || held(&it.key));
        let barrier = if live((spec, status)).all(patient) { BARRIER.1 } else { BARRIER.0 };
        self.cordons_are_on(world, server, name, waited(barrier))?;
        runs_have_ended(world, server, plan, status, &[Stage::PreDrain])
    }

    fn cordons_are_on(&self, world: &World, server: usize, pod: &str, waited: bool) -> Checked {
        for other in (0..world.servers.len()).filter(|other| *other == server || !waited) {
            let Some((_, status)) = drain(world, other) else { continue };
            let leaving = State::of(status) == State::Draining
                && !status.is("Held")
                && status.plan.as_ref().is_some_and(|plan| plan.marks.cordon);
            let open = world.servers[other].node.as_ref().is_some_and(|node| !node.cordoned);
            let excused = self.0[other].meddled || self.0[other].failed > world.now;
            ensure!(!(leaving && open) || excused, "cordons-first", "{pod} is told to stop while node-{other} is open");
        }
        Ok(())
    }

    /// Notes that the node may leave a balancer that has no other target from now on, if that is so.
    pub(super) fn note_handover(&mut self, world: &World, server: usize, (spec, status): (&Spec, &Status)) {
        let Some(plan) = status.plan.as_ref().filter(|_| status.times.started.is_some()) else { return };
        let late = world.now + LAST_MOMENT + MARGIN >= self.earliest_end(world, server, spec);
        let waited = status.times.started.is_some_and(|at| world.now >= at + plan.load_balancers.last_target_timeout);
        let serves = world.servers[server].node.as_ref().is_some_and(|node| node.ready) && !world.blind;
        self.0[server].handed_over |= late || waited || !serves || status.times.drained.is_some();
    }

    pub(super) fn may_leave(
        &mut self,
        world: &World,
        server: usize,
        target: &TargetRef,
        drain: (&Spec, &Status),
    ) -> Checked {
        self.note_handover(world, server, drain);
        let name = &target.balancer;
        let has_others = world.scenario.balancer.iter().any(|it| it.name == *name && it.other_targets > 0);
        let may_leave = has_others || world.servers.len() > 1 || self.0[server].handed_over || self.0[server].silent;
        // With no pod of a Local Service left, it can answer nothing there.
        let is_local = |spec: &&PodSpec| spec.service == ServiceKind::Local;
        let is_here = |spec: &PodSpec| {
            let mut running = world.servers[server].pods.values().filter(|pod| !pod.finished);
            running.any(|pod| table(world, server, &pod.uid).is_some_and(|it| it.name == spec.name))
        };
        let may_leave = may_leave || world.scenario.pod.iter().filter(is_local).any(|spec| !is_here(spec));
        ensure!(may_leave, "last-target-stays", "node-{server} leaves {name} with no other target");
        let judges = world.scenario.balancer.iter().any(|it| it.name == *name && it.group_health_check);
        let harmless = !judges || self.is_sure_to_end(world, server, drain);
        ensure!(
            harmless,
            "last-target-stays",
            "node-{server} may come back, and leaves {name}, which judges its health"
        );
        Ok(())
    }

    /// The node counts as drained although there is time left.
    pub(super) fn nothing_is_left(&self, world: &World, server: usize, plan: &Plan, status: &Status) -> Checked {
        let (it, emptied) = (&world.servers[server], status.times.emptied.unwrap_or(world.now));
        if it.node.is_some() && world.now < emptied + plan.volume_timeout {
            let unused = |claim: &&String| {
                let mut remaining = it.pods.values().filter(|pod| !pod.finished).flat_map(|pod| &pod.claims);
                !remaining.any(|name| claim.ends_with(&format!("/{name}")))
            };
            // The watch may not yet show that a pod has gone which the drain did not wait for.
            let awaited = |claim: &&String| {
                let evicted = |name: &String| self.0[server].awaited.iter().any(|it| name.ends_with(&format!("/{it}")));
                evicted(claim)
                    && it.bars.get(&(Kind::Volume, (*claim).clone())).is_some_and(|bar| bar.start <= Some(emptied))
            };
            let left = it.attached.iter().filter(unused).find(awaited);
            ensure!(left.is_none(), "volumes-first", "node-{server} counts as drained with {left:?} attached");
        }
        self.runs_have_begun(server, plan, &[Stage::Received, Stage::PreDrain, Stage::PostDrain])?;
        runs_have_ended(world, server, plan, status, &[Stage::PreDrain, Stage::PostDrain])
    }

    /// The drain has just finished.
    pub(super) fn wound_up(
        &self,
        world: &World,
        server: usize,
        plan: &Plan,
        (spec, status): (&Spec, &Status),
    ) -> Checked {
        if status.failure.is_some() {
            return self.runs_have_begun(server, plan, &[Stage::Failed]);
        }
        if plan.evict && world.now < self.earliest_end(world, server, spec) {
            runs_have_ended(world, server, plan, status, &[Stage::PreRelease])?;
        }
        // `done` may wait a while for the workloads, to tell what the drain has cost them.
        let awaited = status.open_workloads().any(|(_, record)| record.last_left.is_some());
        self.runs_have_begun(server, plan, if awaited { &[] } else { &[Stage::Done] })
    }

    pub(super) fn runs_have_begun(&self, server: usize, plan: &Plan, stages: &[Stage]) -> Checked {
        for (name, run) in plan.runs.iter().filter(|(_, run)| stages.contains(&run.stage)) {
            ensure!(self.0[server].runs.contains(name), "runs-happen", "node-{server} skips {name} at {}", run.stage);
        }
        Ok(())
    }
}

fn runs_have_ended(world: &World, server: usize, plan: &Plan, status: &Status, stages: &[Stage]) -> Checked {
    for (name, run) in plan.runs.iter().filter(|(_, run)| run.blocking && stages.contains(&run.stage)) {
        let bar = world.servers[server].bars.get(&(Kind::Action, format!("{}/{name}/0", status.round)));
        let ended = bar.and_then(|bar| bar.end).is_some_and(|end| end <= world.now);
        // A call whose sender has died may never have landed, and then its successor finds its time up.
        let lapsed = status.runs.get(name).is_some_and(|begun| world.now >= begun.started + run.timeout);
        ensure!(ended || lapsed, "runs-block", "node-{server} goes on without {name} at {}", run.stage);
    }
    Ok(())
}

/// The server's pods that are within their grace, or whose eviction is on its way.
fn stopping(world: &World, server: usize) -> Vec<PodRef> {
    let it = &world.servers[server];
    let alive = it.node.as_ref().is_some_and(|node| !node.unreachable);
    let told =
        it.pods.values().filter(|pod| alive && !pod.finished && pod.stops_by > Some(world.now)).map(PodRef::from);
    let on_its_way = world.calls().filter(|call| call.server == server).filter_map(|call| match &call.effect {
        Effect::Evict { pod, .. } => Some(pod.clone()),
        _ => None,
    });
    told.chain(on_its_way).collect()
}
