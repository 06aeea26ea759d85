//! Keeping workloads up: the pace, a successor first, and no orphan or spare pod afterwards.

use ebbtide_core::drain::PodRef;
use ebbtide_core::record::{Spec, Status};
use ebbtide_sdk::{Duration, Time};
use ebbtide_sim::World;

use super::{Checked, MARGIN, Referee, drain, ensure, table};

/// The longest grace that a seed's pod has.
const LONGEST_GRACE: Duration = Duration::seconds(300);
/// The bundled policy's longest wait for a successor.
const WORKLOAD_TIMEOUT: Duration = Duration::minutes(10);

impl Referee {
    /// A pod is told to stop although its time is not short.
    pub(super) fn can_be_spared(
        &self,
        world: &World,
        server: usize,
        pod: &PodRef,
        (_, status): (&Spec, &Status),
    ) -> Checked {
        let Some((spec, key)) = table(world, server, &pod.uid).and_then(|spec| Some((spec, spec.workload()?))) else {
            return Ok(());
        };
        let (it, name) = (&world.replicated[&key], &pod.name);
        let how = status.plan.as_ref().and_then(|plan| plan.pods.get(&pod.key())).cloned().unwrap_or_default();
        let serves = it.seen.members.get(&pod.uid).is_some_and(|member| member.ready_since.is_some())
            && !status.relabelled.get(&pod.uid).is_some_and(|record| record.withdrawn);
        // Pods that were lost in other ways lower the baseline.
        let eventful = self.0.iter().any(|it| it.down.is_some() || it.meddled || it.silent || it.policy_failed);
        if !world.scenario.models_workloads() || !serves || eventful || self.0[server].asked.contains(&pod.uid) {
            return Ok(());
        }
        let may_run_extra = world.scenario.relabel_pods && it.seen.max_surge > 0 && spec.detaches_in.is_none();
        if how.replace_first && may_run_extra && it.seen.wanted == 1 && self.0[server].failed == Time::default() {
            let waited = status.times.started.is_some_and(|at| world.now >= at + WORKLOAD_TIMEOUT);
            ensure!(it.serving() > 1 || waited, "successor-first", "{name} is told to stop with no successor Ready");
        }
        let is_plain = how.paced && it.seen.max_unavailable <= 1;
        // A pod that is added meanwhile makes up for a missing one.
        let Some((before, _)) = self.2.get(&key).filter(|(_, wanted)| is_plain && *wanted == it.seen.wanted) else {
            return Ok(());
        };
        // Under a deadline, each pod gets at least its even share of the time.
        let ends =
            (0..world.servers.len()).filter_map(|other| Some(self.earliest_end(world, other, drain(world, other)?.0)));
        let span = (ends.min().unwrap_or(Time::MAX) - (spec.grace.min(LONGEST_GRACE) + MARGIN)) - *before;
        let share = Duration::millis(span.as_millis() / u64::from(it.seen.wanted)).min(WORKLOAD_TIMEOUT);
        let whole = it.serving() >= it.seen.wanted;
        let annotated = spec.annotations.contains_key("ebbtide.dev/grace");
        ensure!(
            whole || annotated || world.now >= *before + share,
            "keeps-pace",
            "{name} is told to stop while {key} is short"
        );
        Ok(())
    }

    /// Notes when the pod's workload, being whole, first loses one.
    pub(super) fn note_loss(&mut self, world: &World, server: usize, pod: &PodRef) {
        if let Some(key) = table(world, server, &pod.uid).and_then(|spec| spec.workload()) {
            let it = &world.replicated[&key];
            if it.serving() >= it.seen.wanted {
                self.2.entry(key).or_insert((world.now, it.seen.wanted)).0 = world.now;
            }
        }
    }
}

pub fn none_is_left_over(world: &World) -> Checked {
    for (key, it) in &world.replicated {
        ensure!(it.relabelled.is_empty(), "no-orphans", "{key} is left with {:?}", it.relabelled);
        let (pods, wanted) = (it.seen.members.len(), it.seen.wanted as usize);
        ensure!(pods <= wanted, "no-orphans", "{key} is left with {pods} pods, and wants {wanted}");
    }
    Ok(())
}
