//! Following the workloads of a node's pods, from the start of its drain until they are available again.

#[allow(unused_imports)]
use super::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_sdk::{Duration, Plan, Pod, Time};

/// These bound the Drain's size. A kubelet runs fewer pods.
const MAX_WORKLOADS: usize = 256;
const MAX_NODES: usize = 8;
/// While all drains have no more workloads than this on record, each is watched for the sake of its account. Beyond it,
/// the API server is spared for the evictions, and only those that a pod has to wait for are watched.
const MAX_ACCOUNTED: usize = 250;
const UNREAD: &str = "it cannot be read";

/// Puts the pod's workload on record, if it has one and there is room.
pub fn track(pod: &Pod, cx: &mut Context) -> Option<String> {
    let key = Workload::key_of(pod)?;
    let pinned = claims(pod).any(|it| cx.doomed.contains(&it));
    let records = &mut cx.status.workloads;
    if let Some(record) = records.get_mut(&key) {
        (record.closed, record.pinned) = (None, record.pinned || pinned);
    } else if records.len() < MAX_WORKLOADS {
        records.insert(key.clone(), WorkloadStatus { pinned, ..WorkloadStatus::default() });
    } else {
        return None;
    }
    Some(key)
}

/// Has the workload watched from now until it is back.
pub fn watch(key: &str, cx: &mut Context) {
    if !cx.shared.watched.contains(key) {
        cx.shared.watched.insert(key.to_owned());
    }
}

/// Whether the drain needs to see the workload, or another drain has it watched anyway.
fn is_watched(key: &str, cx: &Context) -> bool {
    let depends = |plan: &Plan| plan.await_recovery && !plan.groups.is_empty() || plan.follow;
    cx.status.plan.as_deref().is_some_and(depends) || cx.shared.watched.contains(key) || loaded(key, cx).is_some()
}

/// What is known of the workload. Its watch can come in during a step, after [`observe`] has looked. It then counts as
/// loading until the next step, since without a baseline every pod would seem to be spare.
pub fn look_up(key: &str, cx: &Context) -> Lookup<Option<Arc<Workload>>> {
    match cx.view.surroundings.workload(key) {
        Lookup::Loaded(Some(_)) if cx.fleet.pacing.get(key).is_some_and(|it| !it.has_baseline()) => Lookup::Loading,
        lookup => lookup,
    }
}

/// The workload, if it is on record and could be read.
pub fn loaded(key: &str, cx: &Context) -> Option<Arc<Workload>> {
    match look_up(key, cx) {
        Lookup::Loaded(found) => found.filter(|_| cx.fleet.pacing.get(key).is_some()),
        Lookup::Loading | Lookup::Denied => None,
    }
}

/// Keeps each workload's record up to date.
pub fn observe(cx: &mut Context) {
    let keys: Vec<String> = cx.status.open_workloads().map(|(key, _)| key.clone()).collect();
    for key in keys {
        settle_uncertain(&key, cx);
        let lookup = cx.view.surroundings.workload(&key);
        if lookup == Lookup::Denied {
            report_denial("workloads, so their pods are not paced", cx);
        }
        let (now, started) = (cx.now, cx.facts.first_started);
        let (Lookup::Loaded(Some(workload)), Some(ledger), Some(record)) =
            (lookup, cx.fleet.pacing.get_mut(&key), cx.status.workloads.get_mut(&key))
        else {
            continue;
        };
        (record.short, record.baseline) = (ledger.observe(&workload, now), Some(ledger.baseline()));
        note(record, &workload, started, now);
        cx.out.await_time(workload.next_available(now).unwrap_or(Time::MAX));
    }
}

/// Says once that the daemon lacks a right.
pub fn report_denial(what: &str, cx: &mut Context) {
    let cause = format!("RBAC does not let ebbtide read {what}; `ebbtide doctor` names the rights");
    if cx.out.setback("workloads").is_none() && cx.out.set_back("workloads", &cause) {
        cx.out.report(Reason::Setback, cause);
    }
}

/// A call whose reply was lost may have stopped the pod or not. The node's pods tell. A call can also outlast its drain.
fn settle_uncertain(key: &str, cx: &mut Context) {
    for uid in cx.fleet.pacing.get(key).map(|ledger| ledger.uncertain(cx.instance_id)).unwrap_or_default() {
        let calls = [Task::Evict(uid.clone()), Task::Delete(uid.clone())].map(|task| cx.out.tasks.get(&task));
        let is_going = cx.facts.pods().is_some_and(|pods| pods.get(&uid).is_none_or(|pod| pod.stops_by.is_some()));
        if is_going || calls.iter().any(|call| call.done) {
            confirm(key, &uid, cx);
        } else if cx.facts.state != State::Draining
            && !cx.status.changes.relabelled.contains_key(&uid)
            && !calls.iter().any(|call| call.under_way)
        {
            cx.fleet.pacing.release(cx.instance_id, key, &uid);
        }
    }
}

/// The pod is on its way out.
pub fn confirm(key: &str, uid: &str, cx: &mut Context) {
    if let Some((ledger, record)) = cx.fleet.pacing.get_mut(key).zip(cx.status.workloads.get_mut(key)) {
        ledger.confirm(cx.instance_id, uid, cx.now);
        record.last_left = Some(cx.now);
    }
}

fn note(record: &mut WorkloadStatus, workload: &Workload, started: Time, now: Time) {
    let ready = || workload.members.values().filter(|member| member.ready_since.is_some());
    let count = ready().count() as u32;
    // The watch may have begun only after the last pod was taken.
    let since = record.last_left.filter(|_| record.lowest_ready.is_none()).unwrap_or(now);
    record.lowest_ready = Some(record.lowest_ready.map_or(count, |lowest| lowest.min(count)));
    if count == 0 && record.baseline > Some(0) && workload.wanted > 0 {
        record.down_since.get_or_insert(since);
    } else {
        end_outage(record, now);
    }
    // Creation times are whole seconds.
    for successor in ready().filter(|member| member.created + Duration::seconds(1) > started) {
        if record.moved_to.len() < MAX_NODES && !record.moved_to.contains(&successor.node) {
            record.moved_to.insert(successor.node.clone());
        }
    }
}

fn end_outage(record: &mut WorkloadStatus, now: Time) {
    if let Some(since) = record.down_since.take() {
        record.down = record.down + (now - since);
    }
}

/// Closes the records of the workloads that are back, or have had their time, and has the others watched.
pub fn conclude(cx: &mut Context) {
    let demands = std::mem::take(&mut cx.shared.demands);
    let keys: Vec<String> = cx.status.open_workloads().map(|(key, _)| key.clone()).collect();
    // Until the node is empty, its pods may only be out of sight.
    let moving = cx.facts.state.is_open() && cx.status.times.emptied.is_none() && cx.status.times.drained.is_none();
    for key in keys {
        if cx.fleet.pacing.count() <= MAX_ACCOUNTED {
            watch(&key, cx);
        }
        fail_if_stranded(&key, cx);
        if !moving && await_recovery(&key, cx) {
            // A `done` run may have been waiting for this.
            cx.out.step_again();
            cx.status.workloads.entry(key).and_modify(|record| {
                record.closed = Some(cx.now);
                end_outage(record, cx.now);
            });
        } else if is_watched(&key, cx) {
            cx.out.output.needs.workloads.insert(key);
        }
    }
    cx.fleet.pacing.publish(cx.instance_id, &cx.status.workloads, &cx.status.changes.relabelled);
    cx.fleet.pacing.set_demands(cx.instance_id, demands, cx.now);
}

/// The workload, while it is not back from the last pod that this drain took, and when that was.
fn short(key: &str, cx: &Context) -> Option<(Arc<Workload>, Time)> {
    let left = cx.status.workloads.get(key)?.last_left?;
    loaded(key, cx).filter(|_| cx.fleet.pacing.get(key).is_some_and(|it| it.whole_at < Some(left))).zip(Some(left))
}

/// Why the workload is not known to be back from the last pod that this drain took.
fn not_back(key: &str, cx: &Context) -> Option<String> {
    cx.status.workloads.get(key)?.last_left?;
    match look_up(key, cx) {
        Lookup::Loaded(_) => short(key, cx).map(|(workload, _)| shortage(&workload, cx.now)),
        Lookup::Loading | Lookup::Denied => is_watched(key, cx).then(|| UNREAD.into()),
    }
}

/// The first workload that could be back and is not known to be, as `NAMESPACE/NAME` and with the cause.
pub fn first_short(cx: &Context) -> Option<(String, String)> {
    let mut due = cx.status.open_workloads().filter(|(_, record)| !record.pinned);
    due.find_map(|(key, _)| Some((short_name(key), not_back(key, cx)?)))
}

/// Whether the instance's termination waits for the workloads. Until then it can still be given back.
pub fn precedes_termination(plan: &Plan) -> bool {
    let is_checked = plan.roll.as_ref().is_some_and(|roll| roll.room_timeout.is_some());
    is_checked && plan.await_recovery && plan.terminate.is_some() && !termination_brings_room(plan)
}

/// In a roll, a workload that does not come back is a failure.
fn fail_if_stranded(key: &str, cx: &mut Context) {
    let Some(room_timeout) = cx.status.roll().and_then(|roll| roll.room_timeout) else { return };
    let (Some(plan), Some(left)) = (cx.status.plan.as_deref(), cx.status.workloads[key].last_left) else { return };
    let short = short(key, cx).map(|(workload, _)| workload);
    let Some(cause) = not_back(key, cx).filter(|_| short.is_some() || precedes_termination(plan)) else { return };
    let started = cx.facts.started;
    // The instance's termination may be what brings the room, or has a local volume's claim made anew.
    let needs_termination = cx.status.workloads[key].pinned || termination_brings_room(plan);
    let nowhere = short.is_some_and(|workload| workload.members.values().any(|it| it.unschedulable))
        && room_timeout != Duration::ZERO
        && cx.status.times.terminated.is_none()
        && !needs_termination;
    let timeout = if nowhere { room_timeout } else { plan.workload_timeout };
    let known = cx.status.workloads[key].overdue.as_ref().is_some_and(|(at, _)| *at >= started);
    let drained = cx.status.times.drained.is_some();
    let since = left.max(started + cx.status.extended);
    if known
        || !cx.facts.state.is_open()
        || cx.is_held
        || timeout == Duration::ZERO
        || !cx.out.await_time(since + timeout)
    {
        return;
    }
    let trouble = if nowhere { "has nowhere to go" } else { "is not back" };
    let message = format!("{} {trouble} after {timeout}: {cause}", short_name(key));
    cx.status.workloads.entry(key.into()).and_modify(|record| record.overdue = Some((cx.now, message.clone())));
    cx.out.hurry();
    cx.out.step_again();
    match drained {
        true => cx.out.report(Reason::Setback, message),
        false => drop(cx.status.failure.get_or_insert(message)),
    }
}

/// Whether the workload is, within the plan's bound, back from the last pod that this drain took.
pub fn await_successors(key: &str, timeout: Duration, cx: &mut Context) -> bool {
    if cx.status.workloads.get(key).is_some_and(|record| record.last_left.is_some()) {
        watch(key, cx);
    }
    short(key, cx).is_none_or(|(_, left)| cx.out.await_time(left + timeout))
}

fn await_recovery(key: &str, cx: &mut Context) -> bool {
    let (Some(record), Some(ledger)) = (cx.status.workloads.get(key), cx.fleet.pacing.get(key)) else { return true };
    let times = &cx.status.times;
    let since = record.last_left.or(times.drained).or(times.restoring).unwrap_or(cx.facts.started);
    let is_back =
        ledger.whole_at >= Some(record.last_left.unwrap_or_default()) && ledger.uncertain(cx.instance_id).is_empty();
    // Closing the record would let the termination go ahead. `fail_if_stranded` ends this wait.
    let is_awaited = |plan: &Plan| precedes_termination(plan) && plan.workload_timeout != Duration::ZERO;
    let is_draining = cx.facts.state == State::Draining && cx.status.failure.is_none();
    if is_draining && cx.status.plan.as_deref().is_some_and(is_awaited) && not_back(key, cx).is_some() {
        return false;
    }
    let cause = match look_up(key, cx) {
        Lookup::Loaded(Some(_)) if is_back => return true,
        Lookup::Loaded(None) | Lookup::Denied => return true,
        Lookup::Loaded(Some(workload)) => shortage(&workload, cx.now),
        Lookup::Loading => UNREAD.into(),
    };
    // One that is not watched stays on record all the same, for a later drain to count its missing pods.
    let timeout = cx.status.plan.as_deref().map(|plan| plan.workload_timeout).unwrap_or_default();
    let over = cx.out.await_time(since + timeout);
    if over && timeout != Duration::ZERO && is_watched(key, cx) {
        let message = format!("{} is not back after {timeout}: {cause}", short_name(key));
        cx.out.report(Reason::Setback, format!("{message}; no longer waiting for it"));
        if let Some(record) = cx.status.workloads.get_mut(key).filter(|record| record.last_left.is_some()) {
            record.overdue.get_or_insert((cx.now, message));
        }
        cx.out.hurry();
    }
    over
}

/// Why a workload is short of pods.
pub fn shortage(workload: &Workload, now: Time) -> String {
    match workload.trouble(now) {
        Some(trouble) => format!("its successor {trouble}"),
        None => "it has no successor yet".into(),
    }
}

/// What the drain's steps want of each workload, in this step of the machine.
pub type Demands = BTreeMap<String, Demand>;
/// Whether the pods have room only once the instance has been terminated, and its group has launched another.
pub fn termination_brings_room(plan: &Plan) -> bool {
    plan.terminate.as_ref().is_some_and(|how| !how.decrement) && plan.roll.as_ref().is_none_or(|roll| roll.surge == 0)
}
