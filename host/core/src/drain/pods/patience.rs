//! Waits that have gone on for too long. None of this lets a pod go.

use ebbtide_sdk::{Duration, Plan, Time};

use super::blocker::{Blocked, Blocker};
use super::departure::{Departure, PodState};
use super::mover::Mover;
use crate::drain::base::{Reason, Workload};
use crate::record::Author;

/// True once a terminating pod is no longer waited for.
pub fn await_stuck(it: &mut Departure, unreachable: Option<Time>, plan: &Plan, mover: &mut Mover) -> bool {
    let Some(stops_by) = it.pod.stops_by else { return false };
    let slack = if mover.facts.is_pod_let_go(&it.pod) { Duration::ZERO } else { plan.stop_slack };
    // A kubelet removes a pod that has stopped by deleting it again with no grace, which moves its end into the past.
    it.grace_ends = it.grace_ends.max(stops_by);
    let cause = if mover.out.await_time(stops_by + slack) {
        // One that has stopped is held only by a finalizer.
        let is_late = !it.pod.finished && mover.out.await_time(it.grace_ends + slack);
        is_late.then_some("still terminating after its grace period")
    } else if unreachable.is_some_and(|since| mover.out.await_time(since + slack)) {
        Some("terminating on a node whose kubelet does not answer")
    } else {
        it.has_changed |= it.state == PodState::Stuck;
        return false;
    };
    it.state = PodState::Stuck;
    if let Some((key, cause)) =
        cause.map(|cause| (it.pod.key(), cause)).filter(|(key, cause)| mover.out.set_back(key, cause))
    {
        mover.out.report_on(
            Some((&*it.pod).into()),
            Reason::PodStuck,
            format!("{key} is {cause}; no longer waiting for it"),
        );
    }
    true
}

/// A wait that outlasts the plan's `workload_timeout` is a setback, and fails a drain that neither AWS nor another
/// tool forces. It never lets the pod go. Says when that is.
pub fn await_overdue(it: &mut Departure, blocked: Option<&Blocked>, plan: &Plan, mover: &mut Mover) -> Time {
    let (facts, timeout, why) = (mover.facts, plan.workload_timeout, blocked.map(|it| &it.why));
    let Some(why) = why.filter(|why| why.can_be_overdue() && timeout != Duration::ZERO) else {
        // A new plan holds every pod for a moment, which must not start the time again. Nor must each moment for which
        // a failing successor is Ready.
        let runs_on = matches!(why, Some(Blocker::Node | Blocker::Plan)) || it.was_needed && why.is_some();
        if it.waiting_since.take_if(|_| !runs_on).is_some() && mover.memory.evictions.refused_since(&it.pod).is_none() {
            mover.out.clear_setback(&it.pod.key());
        }
        return Time::MAX;
    };
    // A long line is no setback while it moves.
    let moved = it
        .workload
        .as_ref()
        .and_then(|key| mover.workloads.pacing.ledgers.get(key))
        .map(|ledger| ledger.last_left.max(ledger.last_gone));
    let due =
        (*it.waiting_since.get_or_insert(facts.clock()) + facts.extended).max(moved.unwrap_or_default()) + timeout;
    if due <= facts.now {
        let message = format!("{} has waited for {timeout}: {why}", it.pod.key());
        if mover.out.set_back(&it.pod.key(), &why.to_string()) {
            mover.out.report_on(Some((&*it.pod).into()), Reason::Setback, message.clone());
        }
        let can_fail = !facts.horizon.is_forced && !facts.is_foreign();
        mover.memory.failure = mover.memory.failure.take().or(can_fail.then_some(message));
    }
    due
}

/// Warns once of a pod whose hold has run out while it still had something to wait for.
pub fn report_end_of_hold(it: &Departure, mover: &mut Mover) {
    let has_ended = it.hold_ends.is_some_and(|ends| ends <= mover.facts.now) && it.state < PodState::Cleared;
    if let Some(why) = it.blocker().filter(|why| has_ended && !matches!(why, Blocker::Plan | Blocker::LastPod)) {
        let message = format!("{} can be held no longer, though {why}", it.pod.key());
        mover.out.report_on(Some((&*it.pod).into()), Reason::DeadlineMissed, message);
    }
}

/// Warns once when a policy holds the pod, and once if a deadline takes it past that hold.
pub fn report_policy_hold(it: &mut Departure, mover: &mut Mover) {
    let Some(why) = &it.how.hold else { return };
    let key = it.pod.key();
    let is_held = matches!(it.blocker(), Some(Blocker::Held(_)));
    let reason = match it.last.order <= mover.facts.now {
        _ if mover.facts.is_pod_let_go(&it.pod) => return,
        true => Reason::HoldOverridden,
        false if is_held => Reason::PodHeld,
        false => return,
    };
    let is_on_record = is_held && mover.roster.pods.get(&it.pod.uid).is_some_and(|it| it.is_held());
    if it.told_of_hold.replace(reason) != Some(reason) && !is_on_record {
        let policy = Author::of_field(mover.authors, &format!("pods.{key}.hold"));
        let message = match is_held {
            true => format!("{policy} holds {key}: {why}"),
            false => format!("{key} has to go as time is short, though {policy} holds it: {why}"),
        };
        mover.out.report_on(Some((&*it.pod).into()), reason, message);
    }
}

/// A pod with state has a successor only once it has gone, so the wait for that counts from then.
pub fn note_stop(it: &Departure, is_gone: bool, mover: &mut Mover) {
    let Some((key, stops_by)) = it.workload.as_ref().zip(it.pod.stops_by).filter(|_| Workload::is_stateful(&it.pod))
    else {
        return;
    };
    let Some(ledger) = mover.workloads.pacing.ledgers.get_mut(key).filter(|it| is_gone || it.last_gone < stops_by)
    else {
        return;
    };
    ledger.last_gone = if is_gone { mover.facts.now } else { stops_by };
    mover.workloads.pacing.wake_waiters(key);
}
