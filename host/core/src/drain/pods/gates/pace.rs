//! The gates that ask whether a pod's workload can spare it.

use ebbtide_sdk::Duration;

use super::labels::{Selectors, may_run_extra};
use crate::drain::base::Task;
use crate::drain::pods::blocker::{Blocked, Blocker, Verdict};
use crate::drain::pods::departure::{Departure, PodState};
use crate::drain::pods::scene::Scene;
use crate::fleet::Ledger;
use crate::view::{Origin, Workload, short_name};

/// With its labels back, its ReplicaSet removes the successor. An eviction must not cross with that.
pub fn restored(it: &Departure, _: &Scene) -> Verdict {
    Blocker::Restoring.unless(it.state != PodState::Restoring)
}

/// A new leader counts the pods that a recorded workload lacks as ours. If only its pods tell of it, that takes its size.
pub fn recorded(it: &Departure, scene: &Scene) -> Verdict {
    let Some(key) = &it.workload else { return Ok(()) };
    let stored = scene.recorded.get(key).filter(|record| record.closed.is_none());
    Blocker::Record.unless(stored.is_some())?;
    let Some((workload, ledger)) = (if it.how.paced { scene.workload(it)? } else { None }) else { return Ok(()) };
    Blocker::Record
        .unless(workload.origin == Origin::Controller || stored.and_then(|it| it.baseline) >= ledger.baseline)
}

/// Has a successor started first if the pod would be missed, and its Deployment has room for one.
pub fn successor(it: &Departure, scene: &Scene) -> Verdict {
    let Some((workload, ledger)) = replaceable(it, scene)? else { return Ok(()) };
    match scene.relabelled.get(&it.pod.uid) {
        Some(record) => {
            Blocker::Successor.unless(!record.replaced || scene.tasks.is_done(&Task::Replace(it.pod.uid.clone())))
        }
        None => {
            Blocker::Successor.unless(!is_missed(it, workload, ledger, scene) || ledger.extra() >= workload.max_surge)
        }
    }
}

pub fn workload(it: &Departure, scene: &Scene) -> Verdict {
    let replacing = replaceable(it, scene)?.is_some();
    if !(it.how.paced || replacing) || scene.plan.workload_timeout == Duration::ZERO || scene.is_withdrawn(it) {
        return Ok(());
    }
    let (Some((workload, ledger)), Some(key)) = (scene.workload(it)?, &it.workload) else { return Ok(()) };
    // One that has its place in the pace keeps it, but others may have been lost since.
    let has_place = ledger.is_going(&it.pod.uid);
    let least = if has_place && !replacing {
        kept(it, workload, ledger)
    } else {
        floor(it, workload, ledger, replacing, scene)
    };
    let cause = if ledger.available(&it.pod.uid, scene.facts.now) < least {
        workload.shortage(scene.facts.now)
    } else if !has_place && ledger.has_earlier(scene.facts.instance_id, it.latest_start(scene.facts)) {
        "a node with less time goes first".into()
    } else {
        return Ok(());
    };
    Blocker::Workload { name: short_name(key), cause }.unless(false)
}

/// The pod's workload, if the pod is to go only after a successor where it would be missed, and can.
fn replaceable<'s>(it: &Departure, scene: &'s Scene) -> Result<Option<(&'s Workload, &'s Ledger)>, Blocked> {
    let is_wanted = it.how.replace_first && scene.may_relabel(it) && scene.plan.workload_timeout != Duration::ZERO;
    let Some((workload, ledger)) = (if is_wanted { scene.workload(it)? } else { None }) else { return Ok(None) };
    let can = scene.relabelled.contains_key(&it.pod.uid)
        || may_run_extra(&it.pod, workload, scene)?
            && (!is_missed(it, workload, ledger, scene)
                || Selectors::of(&it.pod.whole(), scene)?.is_some_and(|it| it.ignore_hash()));
    Ok(can.then_some((workload, ledger)))
}

fn is_missed(it: &Departure, workload: &Workload, ledger: &Ledger, scene: &Scene) -> bool {
    ledger.available(&it.pod.uid, scene.facts.now) < floor(it, workload, ledger, true, scene)
        || scene.evictions.is_out_of_budget(&it.pod)
}

fn may_lack(it: &Departure, workload: &Workload, ledger: &Ledger) -> u32 {
    it.how.max_unavailable.unwrap_or_else(|| workload.may_lack(&it.pod, ledger.baseline.unwrap_or(0)))
}

/// How many other pods have to be available, whoever has caused a shortage: one of several, and a majority of those that
/// go one at a time.
fn kept(it: &Departure, workload: &Workload, ledger: &Ledger) -> u32 {
    let has_quorum = Workload::is_stateful(&it.pod) && may_lack(it, workload, ledger) <= 1;
    let least = if has_quorum { ledger.wanted / 2 + 1 } else { 1 };
    if it.how.paced { least.min(ledger.wanted.saturating_sub(1)) } else { 0 }
}

/// The same with the pace. With `replacing`, an extra pod can make up for a strategy that allows none to be missing.
fn floor(it: &Departure, workload: &Workload, ledger: &Ledger, replacing: bool, scene: &Scene) -> u32 {
    // A member that is already missing may be the one that halted an earlier run of this roll.
    let needs_whole =
        Workload::is_stateful(&it.pod) && scene.plan.roll.as_ref().is_some_and(|it| it.room_timeout.is_some());
    let whole = if needs_whole { ledger.wanted } else { ledger.baseline.unwrap_or(0) };
    let by_pace =
        if it.how.paced { whole.saturating_sub(may_lack(it, workload, ledger).max((!replacing).into())) } else { 0 };
    by_pace.max(kept(it, workload, ledger)).max(replacing.into()).min(ledger.wanted)
}
