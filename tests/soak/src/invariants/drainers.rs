//! What holds in a drain that another tool runs: it is helped, never stopped, and never overruled.

use ebbtide_core::drain::{ClusterView, Effect, PodRef, Task};
use ebbtide_core::record::{Ask, Drainer, Mark, REPORT};
use ebbtide_sdk::{Duration, NoticeKind};
use ebbtide_sim::World;
use ebbtide_sim::world::{Answered, Call, Calm, Network};

use super::{Drain, Referee, drain, live};
use crate::score::{Checked, ensure};

/// What the tools put up with. Refusals are counted, since the time in which the webhook hears no try is not its doing.
const AUTOSCALER_REFUSALS: u32 = 10;
const EKS_REFUSALS: u32 = 15;

/// Whether another tool has been kept from a pod for half of the time that it can be. Such a node waits for no turn.
pub(super) fn is_overtaken(world: &World, (spec, status): Drain) -> bool {
    let halfway = |ask: &Ask| {
        let notice = live((spec, status)).find(|it| it.key == ask.notice && it.detail(REPORT).is_none())?;
        let ends = ask.hold_ends(notice, status.longest_hold(), Duration::ZERO);
        (world.now < ask.lapses(notice)).then(|| ask.since + Duration::millis((ends - ask.since).as_millis() / 2))
    };
    spec.evictions.values().filter_map(halfway).any(|at| at <= world.now)
}

impl Referee {
    /// Looks at a call that has just left, in a drain that only helps another tool's.
    pub(super) fn leaves_it_to_the_drainer(&self, world: &World, call: &Call, (spec, status): Drain) -> Checked {
        let (server, task) = (call.server, &call.task);
        let takes_over = match &call.effect {
            Effect::Mark { add, .. } => add.contains(&Mark::Cordon),
            effect => matches!(
                effect,
                Effect::Terminate(_) | Effect::DeleteNode(_) | Effect::Delete { .. } | Effect::EnterStandby
            ),
        };
        // A surge of an earlier request may still have to be undone.
        let is_own =
            matches!(task, Task::Mark | Task::Terminate | Task::DeleteNode | Task::Delete(_) | Task::EnterStandby);
        ensure!(self.score, TheirNode, !(takes_over && is_own), "node-{server} sends {task:?} in another tool's drain");
        if let Effect::Evict { pod, .. } = &call.effect {
            let is_relabelled = status.changes.relabelled.contains_key(&pod.uid);
            ensure!(self.score, TheirEvictions, is_relabelled, "{} is evicted on its drainer's behalf", pod.name);
        }
        if let Effect::RemoveLabels { pod, keep_karpenter_off, .. } = &call.effect {
            let ask = spec.evictions.get(&pod.uid);
            ensure!(self.score, TheirPods, ask.is_some(), "{} is relabelled, and nobody has asked for it", pod.name);
            let is_tainted =
                world.servers[server].node.as_ref().is_some_and(|node| Drainer::Karpenter.has_marked(node));
            if is_tainted && ask.is_some_and(|ask| ask.notice.contains("karpenter")) {
                ensure!(
                    self.score,
                    KarpenterIsTold,
                    keep_karpenter_off.is_some(),
                    "Karpenter would buy room for {}",
                    pod.name
                );
            }
        }
        Ok(())
    }

    /// A drainer is about to try a pod. If that is let through on the leader's word, it is judged as our own eviction is.
    pub fn before_try(&mut self, world: &World, server: usize, uid: &str) -> Option<Call> {
        let (it, drain) = (&world.servers[server], drain(world, server)?);
        let pod = PodRef::from(it.pods.get(uid)?);
        let workload = it.status()?.roster.cleared.get(uid).filter(|workload| !workload.is_empty());
        // Its withdrawal may not have been stored yet.
        workload.filter(|_| drain.1.roster.cleared.contains_key(uid))?;
        let (task, effect) = (Task::Evict(uid.into()), Effect::Evict { pod: pod.clone(), grace: None });
        let call =
            Call { number: u64::MAX, server, driver: 0, passage: Calm.passage(&task), task, effect, sent: world.now };
        self.note_order(world, &call, &pod, drain);
        self.history[server].asked.entry(uid.into()).or_insert(world.now);
        Some(call)
    }

    /// The webhook has just answered it.
    pub fn after_try(&self, world: &World, server: usize, uid: &str, answered: &Answered) -> Checked {
        let it = &world.servers[server];
        let Some(draining) = &it.draining else { return Ok(()) };
        let (held, refusals) = (world.now - draining.since, draining.pods[uid]);
        match answered {
            Answered::Held(why) => {
                let usual = it.status().map_or(Duration::minutes(10), |status| status.longest_hold());
                let is_in_time = match draining.tool {
                    Drainer::Autoscaler => refusals <= AUTOSCALER_REFUSALS,
                    Drainer::Eks => refusals <= EKS_REFUSALS,
                    _ => Duration::seconds(5 * u64::from(refusals - 1)) <= usual,
                };
                let is_before_the_end = it.drain.iter().flat_map(|(spec, status)| live((spec, status))).all(|notice| {
                    notice.kind == NoticeKind::Maintenance || notice.deadline.is_none_or(|at| world.now < at)
                });
                ensure!(
                    self.score,
                    HoldEnds,
                    is_in_time && is_before_the_end,
                    "after {held} and {refusals} refusals: {why}"
                );
            }
            Answered::Admitted => {
                let Some((spec, status)) = it.drain.as_ref().filter(|(_, status)| status.is_foreign()) else {
                    return Ok(());
                };
                let grace = it.pods.get(uid).map(|pod| pod.grace).unwrap_or_default();
                let is_early = held < Duration::seconds(60)
                    && world.now + grace < self.deadline(world, server, (spec, status)) - Duration::minutes(1);
                let is_helped = it
                    .pods
                    .get(uid)
                    .is_some_and(|pod| !pod.finished && !pod.has_label("app.kubernetes.io/name", "ebbtide"));
                let is_untouched =
                    spec.notices.len() == 1 && live((spec, status)).count() == 1 && spec.deleted.is_none();
                let is_marked =
                    it.node.as_ref().is_some_and(|node| draining.tool.has_marked(node) && !node.unreachable);
                let is_first = spec.evictions.get(uid).is_some_and(|ask| ask.since >= draining.since);
                if is_early && is_helped && is_untouched && is_marked && is_first && world.brakes().pause.is_none() {
                    let is_cleared = status.roster.cleared.contains_key(uid) || status.longest_hold() <= held;
                    ensure!(
                        self.score,
                        AdmittedOnceCleared,
                        is_cleared,
                        "{uid} is admitted after {held}, and is not cleared"
                    );
                }
            }
        }
        Ok(())
    }
}
