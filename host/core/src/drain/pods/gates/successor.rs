//! The gates that have a successor started first, and give that up where it cannot come.

use ebbtide_sdk::{Duration, Time};

use super::labels::selectors;
use super::pace::{is_missed, wants_successor};
use crate::drain::base::Task;
use crate::drain::pods::blocker::{Blocker, Step, Verdict};
use crate::drain::pods::departure::{Departure, PodState};
use crate::drain::pods::scene::Scene;
use crate::view::Member;

/// How long the ReplicaSet and the scheduler have to act, before what they last said is taken for their answer.
const ANSWER_TIME: Duration = Duration::seconds(3);
/// How long a successor may run without turning Ready, if it may be waiting for a lock that its predecessor holds.
const LOCK_TIMEOUT: Duration = Duration::seconds(30);
/// How much earlier than its pod's record a successor may seem to have been created. Those times are whole seconds, of
/// another clock.
const SKEW: Duration = Duration::seconds(5);

/// With its labels back, its ReplicaSet removes the successor. An eviction must not cross with that.
pub fn restored(it: &Departure, scene: &Scene) -> Verdict {
    let call = scene.tasks.get(&Task::RestoreLabels(it.pod.uid.clone()));
    Blocker::Restoring.unless(it.state != PodState::Restoring || call.refused && !call.under_way)
}

/// Has a successor started first if the pod would be missed, and its Deployment has room for one.
pub fn started(it: &Departure, scene: &Scene) -> Verdict {
    let Some((workload, ledger)) = (if wants_successor(it, scene) { scene.workload(it)? } else { None }) else {
        return Ok(());
    };
    if let Some(record) = scene.relabelled.get(&it.pod.uid) {
        return Blocker::Successor.unless(!record.replaced || scene.tasks.is_done(&Task::Replace(it.pod.uid.clone())));
    }
    if !is_missed(it, workload, ledger, scene) {
        return Ok(());
    }
    match selectors(it.whole(), workload, scene)?.and_then(|it| it.replacement()) {
        Ok(()) => Blocker::Successor.unless(ledger.extra() >= workload.max_surge),
        Err(cause) => it.skips(Step::ReplaceFirst, cause),
    }
}

/// Gives up on a successor that the pod itself may be keeping away. One that only waits for room is worth waiting for.
pub fn can_come(it: &Departure, scene: &Scene) -> Verdict {
    let obstacle = obstacle(it, scene).filter(|(_, at)| *at <= scene.facts.now);
    obstacle.map_or(Ok(()), |(cause, _)| Blocker::NoSuccessor(cause).unless(false))
}

/// What seems to keep the pod's successor away, and from when on that is believed.
pub fn obstacle(it: &Departure, scene: &Scene) -> Option<(String, Time)> {
    let record = scene.relabelled.get(&it.pod.uid).filter(|record| !record.is_restoring())?;
    let answered = record.withdrawn_at.or(it.relabelled_at)? + ANSWER_TIME;
    let since = record.since.unwrap_or(scene.facts.started);
    let (workload, ledger) = scene.workload(it).ok()??;
    let is_new = |(uid, member): &(&String, &Member)| **uid != it.pod.uid && member.created + SKEW >= since;
    let new = || workload.members.iter().filter(is_new).map(|(_, member)| member);
    let owned = workload.members.keys().filter(|uid| ledger.is_untouched(uid)).count();
    // Another pod's successor is new too, and a rollout's pods make up the number.
    let is_absent = owned < ledger.wanted as usize || new().next().is_none();
    if let Some(refusal) = workload.creation_refusal.clone().filter(|_| is_absent) {
        return Some((refusal, answered));
    }
    // Where a budget would refuse the eviction, the successor is the only way.
    let is_closed =
        || scene.facts.cluster.budgets(it.whole()).loaded().is_none_or(|all| all.iter().any(|it| it.allowed <= 0));
    if scene.is_withdrawn(it) || !is_missed(it, workload, ledger, scene) || is_closed() {
        return None;
    }
    let rule = |pending: &Member| {
        // The other pods may have taken every zone that an autoscaler could add a node to.
        let by_affinity = workload.placement_rule.as_deref().filter(|_| pending.misfits_affinity || ledger.wanted > 1);
        by_affinity.or((pending.misfits_spread && !workload.spreads.is_empty()).then_some("topology spread"))
    };
    if let Some(rule) = new().filter(|member| member.unschedulable).find_map(rule) {
        return Some((format!("its successor is Pending, and its {rule} still counts this pod"), answered));
    }
    let allows_gap = ledger.available(&it.pod.uid, scene.facts.now) + workload.max_unavailable >= ledger.wanted;
    let running = new().filter_map(|member| member.running_since).max().filter(|_| allows_gap && !it.was_needed)?;
    let cause =
        "its successor runs without turning Ready, and may be waiting for this pod; its strategy allows the gap";
    Some((cause.into(), running.max(since) + LOCK_TIMEOUT))
}
