//! The gates that ask whether a pod's workload can spare it.

use ebbtide_sdk::Duration;

use super::labels::{may_run_extra, selectors};
use crate::drain::pods::blocker::{Blocked, Blocker, Verdict};
use crate::drain::pods::departure::Departure;
use crate::drain::pods::scene::Scene;
use crate::fleet::Ledger;
use crate::view::{Origin, Workload, short_name};

/// A new leader counts the pods that a recorded workload lacks as ours. If only its pods tell of it, that takes its size.
pub fn recorded(it: &Departure, scene: &Scene) -> Verdict {
    let Some(key) = &it.workload else { return Ok(()) };
    let stored = scene.recorded.get(key).filter(|record| record.closed.is_none());
    Blocker::Record.unless(stored.is_some())?;
    let Some((workload, ledger)) = (if it.how.paced { scene.workload(it)? } else { None }) else { return Ok(()) };
    Blocker::Record
        .unless(workload.origin == Origin::Controller || stored.and_then(|it| it.baseline) >= ledger.baseline)
}

/// A ReplicaSet that is scaling down may already have chosen the very pod that this one would count on.
pub fn settled(it: &Departure, scene: &Scene) -> Verdict {
    let is_guarded = it.how.paced && scene.plan.workload_timeout != Duration::ZERO || wants_successor(it, scene);
    let Some(key) = it.workload.as_ref().filter(|_| is_guarded && !scene.is_withdrawn(it)) else { return Ok(()) };
    let is_shrinking = scene.workload(it)?.is_some_and(|(workload, _)| workload.is_shrinking);
    if !is_shrinking {
        return Ok(());
    }
    Blocker::Workload { name: short_name(key), cause: "it is being scaled down".into() }.unless(false)
}

pub fn workload(it: &Departure, scene: &Scene) -> Verdict {
    let replacing = is_replacing(it, scene)?;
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

/// Whether the pod is to go only after a successor where it would be missed.
pub fn wants_successor(it: &Departure, scene: &Scene) -> bool {
    let is_allowed = scene.facts.cluster.may_relabel() && scene.plan.workload_timeout != Duration::ZERO;
    it.how.replace_first && !it.skips_successor && is_allowed
}

/// Whether it can, too.
pub fn is_replacing(it: &Departure, scene: &Scene) -> Result<bool, Blocked> {
    let Some((workload, ledger)) = (if wants_successor(it, scene) { scene.workload(it)? } else { None }) else {
        return Ok(false);
    };
    Ok(scene.relabelled.contains_key(&it.pod.uid)
        || match is_missed(it, workload, ledger, scene) {
            true => selectors(it.whole(), workload, scene)?.and_then(|it| it.replacement()).is_ok(),
            false => may_run_extra(it.whole(), workload, scene)?.is_ok(),
        })
}

pub fn is_missed(it: &Departure, workload: &Workload, ledger: &Ledger, scene: &Scene) -> bool {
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
pub fn floor(it: &Departure, workload: &Workload, ledger: &Ledger, replacing: bool, scene: &Scene) -> u32 {
    // A member that is already missing may be the one that halted an earlier run of this roll.
    let needs_whole =
        Workload::is_stateful(&it.pod) && scene.plan.roll.as_ref().is_some_and(|it| it.room_timeout.is_some());
    let whole = if needs_whole { ledger.wanted } else { ledger.baseline.unwrap_or(0) };
    let by_pace =
        if it.how.paced { whole.saturating_sub(may_lack(it, workload, ledger).max((!replacing).into())) } else { 0 };
    by_pace.max(kept(it, workload, ledger)).max(replacing.into()).min(ledger.wanted)
}
