//! Following the workloads of a node's pods, from the start of its drain until they are available again.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Plan, Time};

use crate::drain::base::{Facts, Outbox, PodRef, Reason, Task, Wait};
use crate::fleet::{Ledger, Pacing};
use crate::record::{Relabelled, State, WorkloadStatus, parts_of_workload};
use crate::view::{Origin, short_name};

/// Bounds the Drain's size.
const MAX_NODES: usize = 8;
const UNREAD: &str = "it cannot be read";

#[derive(Debug, Default)]
pub struct Memory {
    /// The version of each ledger that the record was last brought up to.
    versions: BTreeMap<String, u64>,
    /// The workloads that have changed since their pods were last judged.
    pub changed: BTreeSet<String>,
    /// The pods that a drainer which is held no longer has yet to take, by UID.
    unheld: BTreeSet<String>,
}

pub struct Workloads<'s> {
    pub memory: &'s mut Memory,
    /// By `NAMESPACE/KIND/NAME`.
    pub records: &'s mut BTreeMap<String, WorkloadStatus>,
    pub pacing: &'s mut Pacing,
    pub facts: &'s Facts<'s>,
}

/// Whether the pods have room only once the instance has been terminated, and its group has launched another.
pub fn termination_brings_room(plan: &Plan) -> bool {
    plan.terminate.as_ref().is_some_and(|how| !how.decrement) && plan.roll.as_ref().is_none_or(|roll| roll.surge == 0)
}

/// Whether the instance's termination waits for the workloads. Until then it can still be given back.
pub fn precedes_termination(plan: &Plan) -> bool {
    let is_checked = plan.roll.as_ref().is_some_and(|roll| roll.room_timeout.is_some());
    is_checked && plan.await_recovery && plan.terminate.is_some() && !termination_brings_room(plan)
}

/// Says once that the daemon lacks a right.
pub fn report_denial(what: &str, out: &mut Outbox) {
    let cause = format!("RBAC does not let ebbtide read {what}; `ebbtide doctor` names the rights");
    if out.setback("workloads").is_none() && out.set_back("workloads", &cause) {
        out.report(Reason::Setback, cause);
    }
}

impl Workloads<'_> {
    /// Puts the workload on record. A full record drops the least harmed one that is back, and that the drain `is_done` with.
    pub fn track(&mut self, key: &str, pinned: bool, batch: usize, is_done: impl Fn(&str) -> bool, out: &mut Outbox) {
        if !self.records.contains_key(key) && self.records.len() >= batch {
            let is_back = |key: &str| self.pacing.ledgers.get(key).is_none_or(|it| !it.is_short(self.facts.now));
            let spare =
                self.records.iter().filter(|(key, _)| is_done(key) && is_back(key)).min_by_key(|(_, it)| it.down);
            let Some(spare) = spare.map(|(key, _)| key.clone()) else { return };
            self.records.remove(&spare);
        }
        if self.records.get(key).is_none_or(|it| it.closed.is_some() || pinned && !it.pinned) {
            let record = self.records.entry(key.into()).or_default();
            (record.closed, record.pinned) = (None, record.pinned || pinned);
            self.pacing.join(self.facts.instance_id, key);
            self.memory.versions.remove(key);
            observe((key, record), self.pacing, self.memory, self.facts, out);
        }
    }

    /// Brings the ledgers and the records up to date, and names the workloads that have changed.
    pub fn follow(&mut self, relabelled: &BTreeMap<String, Relabelled>, out: &mut Outbox) -> BTreeSet<String> {
        let (facts, mut changed) = (self.facts, BTreeSet::new());
        for (key, record) in self.records.iter_mut().filter(|(_, it)| it.is_owed()) {
            // A call whose reply was lost may have stopped the pod or not. A watch can show that it has, but only a read
            // that it has not. A call can also outlast its drain.
            for uid in self.pacing.ledgers.get(key).map(|it| it.uncertain(facts.instance_id)).unwrap_or_default() {
                let calls = [Task::Evict, Task::Delete, Task::ReadPod].map(|task| out.tasks.get(&task(uid.clone())));
                let is_idle = !calls.iter().any(|it| it.under_way);
                let is_going = facts.pods().is_some_and(|pods| pods.get(&uid).is_none_or(|it| it.stops_by.is_some()));
                let Some(ledger) = self.pacing.ledgers.get_mut(key) else { continue };
                // One that has been taken keeps its place in the pace for the next try.
                let has_place = |ledger: &Ledger| {
                    (facts.state == State::Draining || relabelled.contains_key(&uid)) && ledger.is_going(&uid)
                };
                let doubted = ledger.is_in_doubt(facts.instance_id, &uid).then(|| find_member(key, &uid, facts));
                if is_going || calls.iter().any(|call| call.done) || doubted == Some(Some(None)) {
                    if ledger.confirm(facts.instance_id, &uid, facts.now) {
                        record.last_left = Some(facts.now);
                    }
                } else if is_idle && let Some(pod) = doubted {
                    if pod.flatten().is_some_and(|pod| out.await_running(&pod)) {
                        self.pacing.release_running(facts.instance_id, key, &uid);
                    }
                } else if is_idle && !has_place(ledger) {
                    self.pacing.release(facts.instance_id, key, &uid);
                }
            }
            changed.extend(observe((key, record), self.pacing, self.memory, facts, out).then(|| key.clone()));
        }
        changed
    }

    /// The pod is on its way out.
    pub fn confirm(&mut self, key: &str, uid: &str) {
        if let Some((ledger, record)) = self.pacing.ledgers.get_mut(key).zip(self.records.get_mut(key)) {
            ledger.confirm(self.facts.instance_id, uid, self.facts.now);
            record.last_left = Some(self.facts.now);
        }
    }

    /// Counts a pod that another tool took at this time as missing, like any other.
    pub fn count_lost(&mut self, key: &str, uid: &str, at: Time, batch: usize, out: &mut Outbox) {
        let instance = self.facts.instance_id;
        self.pacing.join(instance, key);
        self.pacing.ledgers.get_mut(key).map(|ledger| ledger.take(instance, uid, at));
        self.track(key, false, batch, |_| false, out);
        if let Some((ledger, record)) = self.pacing.ledgers.get_mut(key).zip(self.records.get_mut(key)) {
            ledger.confirm(instance, uid, at);
            record.last_left = record.last_left.max(Some(at));
        }
    }

    /// Why the workload is not known to be back from the last pod that this drain took, and when that was.
    fn not_back(&self, key: &str) -> Option<(String, Time)> {
        let (left, ledger) = (self.records.get(key)?.last_left?, self.pacing.ledgers.get(key)?);
        match &ledger.seen {
            Some(found) => {
                Some((found.as_ref().filter(|_| ledger.whole_at < Some(left))?.shortage(self.facts.now), left))
            }
            None => Some((UNREAD.into(), left)),
        }
    }

    /// The first workload that could be back and is not known to be.
    pub fn first_short(&self) -> Option<Wait> {
        let mut due = self.records.iter().filter(|(_, it)| it.closed.is_none() && !it.pinned);
        due.find_map(|(key, _)| Some(Wait::Workload { name: short_name(key), cause: self.not_back(key)?.0 }))
    }

    /// Whether all are back from the pods that this drain took, or have had `timeout` for that.
    pub fn await_successors(&self, timeout: Duration, out: &mut Outbox) -> bool {
        let mut open = self.records.iter().filter(|(_, it)| it.closed.is_none());
        open.all(|(key, _)| self.not_back(key).is_none_or(|(_, left)| out.await_time(left + timeout)))
    }

    /// Closes the records of the workloads that are back or have had their time, and has those watched that are owed a pod. Says why the
    /// drain fails, if it does.
    pub fn await_recovery(
        &mut self,
        relabelled: &BTreeMap<String, Relabelled>,
        is_held: bool,
        out: &mut Outbox,
    ) -> Option<String> {
        let (facts, mut failure) = (self.facts, None);
        // Until the node is empty, its pods may only be out of sight.
        let moving = facts.state.is_open() && facts.times.emptied.or(facts.times.drained).is_none();
        let may_strand = facts.plan.as_ref().is_some_and(|plan| plan.roll.is_some());
        let open = self.records.iter().filter(|(_, it)| it.closed.is_none() && (may_strand || !moving));
        for key in Vec::from_iter(open.map(|(key, _)| key.clone())) {
            let stranded = (!is_held && facts.state.is_open()).then(|| self.await_stranded(&key, out)).flatten();
            failure = failure.or(stranded);
            let is_returning = || relabelled.values().any(|pod| pod.workload == key && pod.is_out());
            let is_over = !moving
                && !is_returning()
                && self.await_drainer(&key, out)
                && self.await_back(&key, facts.has_failed || failure.is_some(), out);
            if let Some(record) = self.records.get_mut(&key).filter(|_| is_over) {
                record.closed = Some(facts.now);
                end_outage(record, facts.now);
                // A `done` run may have been waiting for this.
                out.step_again();
            }
        }
        out.needs().workloads.extend(self.records.iter().filter(|(_, it)| it.is_owed()).map(|(key, _)| key.clone()));
        failure
    }

    /// In a roll, a workload that does not come back is a failure.
    fn await_stranded(&mut self, key: &str, out: &mut Outbox) -> Option<String> {
        let (facts, plan) = (self.facts, self.facts.plan.as_deref()?);
        let room_timeout = plan.roll.as_ref()?.room_timeout?;
        let ledger = self.pacing.ledgers.get(key)?;
        let workload = ledger.workload();
        let (cause, left) = self.not_back(key).filter(|_| workload.is_some() || precedes_termination(plan))?;
        let record = self.records.get_mut(key)?;
        // The instance's termination may be what brings the room, or has a local volume's claim made anew.
        let nowhere = workload.is_some_and(|workload| workload.members.values().any(|it| it.unschedulable))
            && room_timeout != Duration::ZERO
            && facts.times.terminated.is_none()
            && !(record.pinned || termination_brings_room(plan));
        let (timeout, trouble) =
            if nowhere { (room_timeout, "has nowhere to go") } else { (plan.workload_timeout, "is not back") };
        let is_known = record.overdue.as_ref().is_some_and(|(at, _)| *at >= facts.started);
        if is_known
            || timeout == Duration::ZERO
            || !out.await_time(left.max(ledger.last_gone).max(facts.started + facts.extended) + timeout)
        {
            return None;
        }
        let message = format!("{} {trouble} after {timeout}: {cause}", short_name(key));
        record.overdue = Some((facts.now, message.clone()));
        out.hurry();
        out.step_again();
        if facts.times.drained.is_some() {
            out.report(Reason::Setback, message);
            return None;
        }
        Some(message)
    }

    /// A drainer that is held no longer, as after a pause or a cancel, takes its pods by itself. That is this round's cost
    /// too. True once it is not about to take another.
    fn await_drainer(&mut self, key: &str, out: &mut Outbox) -> bool {
        let Some((record, ledger)) = self.records.get_mut(key).zip(self.pacing.ledgers.get_mut(key)) else {
            return true;
        };
        let (facts, Some(workload)) = (self.facts, ledger.workload().cloned()) else { return true };
        let ended = facts.times.drained.or(facts.times.restoring).unwrap_or(facts.started);
        let gives_up = ended + facts.plan.as_ref().map(|plan| plan.workload_timeout).unwrap_or_default();
        let mut is_over = true;
        for (uid, ask, lapses) in facts.lapsing_asks().filter(|(_, ask, _)| ask.workload.as_deref() == Some(key)) {
            if workload.members.contains_key(uid) {
                self.memory.unheld.extend((!ledger.is_going(uid)).then(|| uid.clone()));
                is_over &= out.await_time(lapses.min(gives_up));
            } else if (self.memory.unheld.remove(uid) || record.last_left < Some(ask.last))
                && facts.first_started < lapses
            {
                record.last_left = Some(facts.now.max(ask.last));
                ledger.whole_at = record.last_left.filter(|_| !ledger.is_short(facts.now));
            }
        }
        is_over
    }

    fn await_back(&mut self, key: &str, has_failed: bool, out: &mut Outbox) -> bool {
        let (facts, not_back) = (self.facts, self.not_back(key));
        let (Some(record), Some(ledger)) = (self.records.get_mut(key), self.pacing.ledgers.get(key)) else {
            return true;
        };
        let timeout = facts.plan.as_ref().map(|plan| plan.workload_timeout).unwrap_or_default();
        // Closing the record would let the termination go ahead. `await_stranded` ends this wait.
        let is_awaited = facts.plan.as_deref().is_some_and(precedes_termination) && timeout != Duration::ZERO;
        if is_awaited && facts.state == State::Draining && !has_failed && not_back.is_some() {
            return false;
        }
        let is_back = ledger.whole_at >= Some(record.last_left.unwrap_or_default())
            && ledger.uncertain(facts.instance_id).is_empty();
        let cause = match &ledger.seen {
            Some(Some(workload)) if !is_back => workload.shortage(facts.now),
            Some(_) => return true,
            None => UNREAD.into(),
        };
        let since = record.last_left.or(facts.times.drained).or(facts.times.restoring).unwrap_or(facts.started);
        let over = out.await_time(since.max(ledger.last_gone) + timeout);
        if over && timeout != Duration::ZERO {
            let message = format!("{} is not back after {timeout}: {cause}", short_name(key));
            out.report(Reason::Setback, format!("{message}; no longer waiting for it"));
            if record.last_left.is_some() {
                record.overdue.get_or_insert((facts.now, message));
                record.short = true;
            }
            out.hurry();
        }
        over
    }
}

/// The pod as its workload's watch shows it. `None` while that is not known, and `Some(None)` if it has stopped.
fn find_member(key: &str, uid: &str, facts: &Facts) -> Option<Option<PodRef>> {
    let (workload, [namespace, ..]) = (facts.cluster.workload(key).loaded()?, parts_of_workload(key));
    let member = workload.as_ref().and_then(|it| it.members.get(uid));
    Some(member.map(|it| PodRef { namespace: namespace.into(), name: it.name.clone(), uid: uid.into() }))
}

/// True if the workload has changed since this drain last looked.
fn observe(
    (key, record): (&str, &mut WorkloadStatus),
    pacing: &mut Pacing,
    memory: &mut Memory,
    facts: &Facts,
    out: &mut Outbox,
) -> bool {
    let Some(ledger) = pacing.ledgers.get_mut(key) else { return false };
    ledger.observe(facts.cluster.workload(key).loaded(), facts.now);
    out.await_time(ledger.next_available.unwrap_or(Time::MAX));
    if memory.versions.get(key) == Some(&ledger.version) {
        return false;
    }
    memory.versions.insert(key.into(), ledger.version);
    memory.changed.insert(key.into());
    if let Some(gap) = ledger.gaps.remove(facts.instance_id).filter(|_| record.closed.is_none()) {
        record.lowest_ready = record.lowest_ready.into_iter().chain([gap.ready]).min();
        if gap.ready == 0 && record.down_since.is_none() {
            record.down = record.down + gap.length;
        }
    }
    if let Some(workload) = ledger.workload() {
        if workload.origin == Origin::Denied {
            report_denial("workloads, so it paces them by their pods alone", out);
        }
        note(record, ledger, facts);
    }
    true
}

fn note(record: &mut WorkloadStatus, ledger: &Ledger, Facts { now, first_started, .. }: &Facts) {
    (record.short, record.baseline) = (ledger.is_short(*now), ledger.baseline);
    if record.closed.is_some() {
        return;
    }
    let count = ledger.serving().count() as u32;
    // The watch may have begun only after the last pod was taken.
    let since = record.last_left.filter(|_| record.lowest_ready.is_none()).unwrap_or(*now);
    record.lowest_ready = Some(record.lowest_ready.map_or(count, |lowest| lowest.min(count)));
    if count == 0 && record.baseline > Some(0) && ledger.wanted > 0 {
        record.down_since.get_or_insert(since);
    } else {
        end_outage(record, *now);
    }
    // Creation times are whole seconds.
    for successor in ledger.serving().filter(|member| member.created + Duration::seconds(1) > *first_started) {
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
