//! What happens between a pod's turn and its eviction, so that its workload goes on serving: a successor is started, the
//! pace is kept, and traffic stops coming.

#[allow(unused_imports)]
use super::prelude::*;
use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, Plan, Pod, PodPlan, Time};

use super::evictions::Evictions;
use super::labels::{Reader, await_budgets, await_may_run_extra};
use super::local;
use super::pace::{self, Candidate};

/// How often a pod looks whether another of its budget has gone.
const BUDGET_INTERVAL: Duration = Duration::seconds(5);

/// How often a relabelling may fail before its pod goes without. Giving up costs an outage, and takes back a successor
/// that is on its way, so this outlasts a stall of the API server or a lapse of the Lease.
const MOST_FAILURES: u32 = 20;

type Gate = Result<(), Hindrance>;

#[derive(Debug, Default)]
pub struct Handover {
    pub reader: Reader,
    /// The pods, by UID, that have turned out not to allow it. They go as they would without relabelling.
    unfit: BTreeSet<String>,
    /// The pods whose evictions were refused after they had left their Services. They are not taken out again.
    returned: BTreeSet<String>,
}

impl Handover {
    /// Does what is due for the pod. `Ok` once it may be evicted.
    pub fn await_ready(
        &mut self,
        (pod, how): (&CachedPod, &PodPlan),
        last_call: Time,
        plan: &Plan,
        evictions: &mut Evictions,
        cx: &mut Context,
    ) -> Gate {
        let may_relabel = cx.view.surroundings.may_relabel();
        if !serves(pod, cx) {
            return Ok(());
        }
        let key = Workload::key_of(pod).filter(|key| cx.fleet.pacing.get(key).is_some());
        let Some(key) = key else { return local::await_quiet(pod, how, plan, &mut self.reader, cx) };
        // With its label back, its ReplicaSet removes the successor. An eviction must not cross with that.
        if may_relabel && relabel::is_restoring(&pod.uid, cx) {
            return Err(Hindrance::Workload(short_name(&key), "its labels are being put back".into()));
        }
        let it = Candidate { pod, how, key: &key, last_call };
        let may_relabel = may_relabel && !self.unfit.contains(&pod.uid);
        let replacing = may_relabel && how.replace_first && self.replace(&it, pod, evictions, cx)?;
        pace::await_slot(&it, replacing, plan, cx).map_or(Ok(()), Err)?;
        local::await_quiet(pod, how, plan, &mut self.reader, cx)?;
        if may_relabel && how.traffic_first != Duration::ZERO && !self.returned.contains(&pod.uid) {
            self.withdraw(&it, pod, evictions, cx)?;
        }
        await_budget(pod, cx)
    }

    /// Has the pods that are relabelled, and still to leave that way, stay so.
    pub fn keep_relabelled(&self, leaving: &[(&CachedPod, &PodPlan)], cx: &mut Context) {
        for (pod, how) in leaving.iter().filter(|(pod, how)| !self.unfit.contains(&pod.uid) && how.hold.is_none()) {
            let Some(record) = cx.status.changes.relabelled.get(&pod.uid) else { continue };
            let withdraws = how.traffic_first != Duration::ZERO && !self.returned.contains(&pod.uid);
            let wanted = if record.withdrawn { withdraws } else { record.replaced && how.replace_first };
            // A new leader's first plan is made without the pods if they are slow to list.
            let unplanned = !cx.planner.has_seen(pod) && !relabel::is_restoring(&pod.uid, cx);
            if (wanted || unplanned) && cx.view.surroundings.may_relabel() {
                cx.shared.relabelled.insert(pod.uid.clone());
            }
        }
    }

    /// Has a successor started if the pod would be missed. False if the pod cannot be replaced first.
    fn replace(
        &mut self,
        it: &Candidate,
        pod: &CachedPod,
        evictions: &Evictions,
        cx: &mut Context,
    ) -> Result<bool, Hindrance> {
        recovery::watch(it.key, cx);
        let workload = match recovery::look_up(it.key, cx) {
            Lookup::Loaded(Some(workload)) => workload,
            lookup => return Ok(lookup == Lookup::Loading),
        };
        let record = cx.status.changes.relabelled.get(&pod.uid).cloned().unwrap_or_default();
        if !record.replaced {
            let may_run_extra = await_may_run_extra(pod, &workload, cx)?;
            let Some(ledger) = cx.fleet.pacing.get(it.key).filter(|_| may_run_extra) else { return Ok(false) };
            let short = pace::others(pod, &workload, ledger, cx.now) < pace::floor(it.how, &workload, ledger, true);
            let has_room = ledger.extra() < workload.max_surge;
            if record.withdrawn || !short && !evictions.is_out_of_budget(pod) {
                return Ok(true);
            }
            if !self.reader.await_selectors(&pod.whole(), cx)?.is_some_and(|selectors| selectors.ignore_hash()) {
                return Ok(false);
            }
            if !has_room {
                return Ok(true);
            }
            relabel::record(pod, it.key, |record| record.replaced = true, cx);
        }
        relabel::await_removal(Task::Replace(pod.uid.clone()), pod, vec![TEMPLATE_HASH_LABEL.into()], cx);
        Ok(true)
    }

    /// Takes the pod out of its Services, and lets that take effect.
    fn withdraw(&mut self, it: &Candidate, pod: &CachedPod, evictions: &mut Evictions, cx: &mut Context) -> Gate {
        let record = cx.status.changes.relabelled.get(&pod.uid).cloned().unwrap_or_default();
        if let Some(since) = record.withdrawn_at {
            return if cx.out.await_time(since + it.how.traffic_first) { Ok(()) } else { Err(Hindrance::Traffic) };
        }
        recovery::watch(it.key, cx);
        let lookup = recovery::look_up(it.key, cx);
        let Some(Some(workload)) = self.reader.await_loaded(lookup, "workload's pods", it.key, cx)? else {
            return Ok(());
        };
        let whole = pod.whole();
        let selectors = self.reader.await_selectors(&whole, cx)?;
        let may_run_extra = await_may_run_extra(pod, &workload, cx)?;
        let keys = selectors.and_then(|selectors| selectors.withdrawal(&workload, may_run_extra));
        let budgets = Vec::from_iter(await_budgets(&whole, cx)?.into_iter().map(|budget| budget.name));
        let Some((keys, ledger)) = keys.zip(cx.fleet.pacing.get(it.key)) else { return Ok(()) };
        if !record.withdrawn {
            // Taking the last pod out early would only lengthen the outage.
            if pace::others(pod, &workload, ledger, cx.now) == 0 {
                return Ok(());
            }
            let taken = budgets.iter().find(|name| cx.fleet.pacing.is_budget_taken(&pod.namespace, name));
            if let Some(taken) = taken.or(budgets.first().filter(|_| ledger.is_losing_a_pod())) {
                // A budget may be shared with a workload whose drains do not wake this one.
                cx.out.await_time(cx.now + BUDGET_INTERVAL);
                return Err(Hindrance::Budget(taken.clone()));
            }
            // One by one, the budget's pods would not all be gone in time.
            let line = Duration::millis(it.how.traffic_first.as_millis().saturating_mul(ledger.pods_left().into()));
            let has_line = !budgets.is_empty() && ledger.pods_left() > 1 && it.last_call != Time::MAX;
            if has_line && cx.out.await_time(it.last_call - line + Duration::millis(1)) {
                return Ok(());
            }
            // Without its labels, the pod may be out of its budget's sight.
            if !evictions.await_rehearsal(pod, cx) {
                return Err(Hindrance::Traffic);
            }
            take(pod, cx);
            relabel::record(pod, it.key, |record| (record.withdrawn, record.budgets) = (true, budgets), cx);
        }
        relabel::await_removal(Task::Withdraw(pod.uid.clone()), pod, keys, cx);
        Err(Hindrance::Traffic)
    }

    pub fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        match (task, outcome) {
            (Task::Replace(uid) | Task::Withdraw(uid), Outcome::Done) => note_relabelled(task, uid, cx),
            (Task::Replace(uid) | Task::Withdraw(uid), Outcome::Refused(_) | Outcome::Failed(_))
                if matches!(outcome, Outcome::Refused(_)) || cx.out.tasks.failures(task) >= MOST_FAILURES =>
            {
                self.unfit.insert(uid.clone());
            }
            (Task::Evict(uid) | Task::Delete(uid), _) => {
                let withdrawn = cx.status.changes.relabelled.get(uid).is_some_and(|record| record.withdrawn);
                let Some(key) = cx.facts.pods().and_then(|pods| Workload::key_of(pods.get(uid)?)) else { return };
                match outcome {
                    Outcome::Done => {
                        recovery::confirm(&key, uid, cx);
                        // Before a pod leaves its Services, it waits for every eviction of its workload to be over.
                        if cx.view.surroundings.may_relabel() {
                            cx.fleet.pacing.wake_waiters(&key);
                        }
                    }
                    Outcome::Refused(_) if withdrawn => drop(self.returned.insert(uid.clone())),
                    Outcome::Refused(_) | Outcome::NotYet => cx.fleet.pacing.release(cx.instance_id, &key, uid),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

/// A budget still counts a pod that has only left its Services, so it would let this one go as well.
fn await_budget(pod: &CachedPod, cx: &mut Context) -> Gate {
    let is_withdrawn = cx.status.changes.relabelled.get(&pod.uid).is_some_and(|record| record.withdrawn);
    if is_withdrawn || !cx.view.surroundings.may_relabel() || !cx.planner.has_budget(pod) {
        return Ok(());
    }
    let budgets = await_budgets(&pod.whole(), cx)?;
    let taken = budgets.into_iter().find(|it| cx.fleet.pacing.is_budget_taken(&pod.namespace, &it.name));
    let Some(taken) = taken else { return Ok(()) };
    cx.out.await_time(cx.now + BUDGET_INTERVAL);
    Err(Hindrance::Budget(taken.name))
}

/// Whether the pod is Ready, by either watch: one may be ahead of the other.
fn serves(pod: &Pod, cx: &Context) -> bool {
    let workload = || Workload::key_of(pod).and_then(|key| recovery::loaded(&key, cx));
    pod.ready || workload().is_some_and(|it| it.members.get(&pod.uid).is_some_and(|it| it.ready_since.is_some()))
}

/// Counts the pod as missing from its workload.
pub fn take(pod: &Pod, cx: &mut Context) {
    let key = Workload::key_of(pod).filter(|_| serves(pod, cx));
    let Some((key, ledger)) = key.as_ref().and_then(|key| Some((key, cx.fleet.pacing.get_mut(key)?))) else { return };
    // A pod that is about to leave its Services may now be the last one, and stay in them.
    if ledger.take(cx.instance_id, &pod.uid, cx.now) && cx.view.surroundings.may_relabel() {
        cx.fleet.pacing.wake_waiters(key);
    }
}

fn note_relabelled(task: &Task, uid: &str, cx: &mut Context) {
    let Some((record, pod)) = cx
        .facts
        .pods()
        .and_then(|pods| pods.get(uid))
        .and_then(|pod| Some((cx.status.changes.relabelled.get_mut(uid)?, pod)))
    else {
        return;
    };
    let message = if matches!(task, Task::Withdraw(_)) {
        record.withdrawn_at = record.withdrawn.then_some(cx.now);
        format!("took {} out of its Services, ahead of its eviction", pod.key())
    } else {
        format!("took {} from its ReplicaSet, so that its successor starts first", pod.key())
    };
    cx.out.report_on(Some((&**pod).into()), Reason::Relabelled, message);
}
