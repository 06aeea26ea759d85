//! Putting a pod's labels back. One that has left its Services returns to those first, and to its ReplicaSet only once it
//! takes traffic, since that removes its successor at once.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ebbtide_sdk::Duration;

use super::blocker::{Blocker, Read};
use super::mover::Mover;
use super::relabel::{is_busy, pod_of, strike_out};
use crate::drain::base::{Effect, Facts, Lookup, Outbox, PodRef, Reason, Task};
use crate::record::Relabelled;

/// How many of a workload's pods tell which target groups it is in.
const NEWEST_PODS: usize = 8;

/// Restores the pods that are not to be `kept` relabelled, and forgets those that are going.
pub fn restore(kept: &BTreeSet<String>, mover: &mut Mover) {
    for uid in Vec::from_iter(mover.relabelled.keys().filter(|uid| !is_busy(uid, mover.out)).cloned()) {
        if mover.facts.pods().and_then(|pods| pods.get(&uid)).is_some_and(|pod| pod.stops_by.is_some()) {
            strike_out(&uid, mover.relabelled, mover.out);
        } else {
            advance(&uid, kept.contains(&uid), mover);
        }
    }
}

fn advance(uid: &str, is_kept: bool, mover: &mut Mover) {
    let (facts, out, Some(record)) = (mover.facts, &mut *mover.out, mover.relabelled.get_mut(uid)) else { return };
    let (is_kept, task) = (is_kept && !record.is_restoring(), Task::RestoreTraffic(uid.into()));
    if record.withdrawn && !is_kept {
        record.begin_return(facts.now);
    }
    let (call, pod) = (out.tasks.get(&task), pod_of(uid, record));
    let mut show = |why: Option<&Blocker>| {
        mover.roster.set_waiting(uid, why.map(Into::into));
    };
    if let Some(since) = record.returning.filter(|_| !call.refused) {
        if !call.done {
            // Otherwise the next leader would take it for out of its Services, and evict it.
            if out.await_record(|stored| stored.relabelled.get(uid).is_some_and(|it| it.returning.is_some())) {
                out.start(task, Effect::RestoreTraffic(pod));
            }
            return show(Some(&Blocker::Restoring));
        }
        record.budgets.clear();
        if is_kept {
            record.returning = None;
            mover.workloads.pacing.release(facts.instance_id, &record.workload, uid);
            out.tasks.remove(&task);
            return out.step_again();
        }
        if let Err(why) = await_traffic(uid, record, facts, out) {
            let timeout = facts.plan.as_ref().map(|plan| plan.workload_timeout).filter(|it| *it != Duration::ZERO);
            if timeout.is_some_and(|timeout| out.await_time(since + timeout)) {
                report_overdue(pod, &why, out);
            }
            return show(Some(&why));
        }
    } else if is_kept && !call.refused {
        return;
    }
    if !record.is_restoring() {
        show(None);
    }
    (record.replaced, record.returning, record.withdrawn_at, record.since) = (false, None, None, None);
    out.start(Task::RestoreLabels(uid.into()), Effect::RestoreLabels(pod));
}

fn report_overdue(pod: PodRef, why: &Blocker, out: &mut Outbox) {
    let cause =
        format!("{} stays apart from its ReplicaSet: {why}; delete it to keep its successor instead", pod.key());
    if out.set_back("relabel", &cause) {
        out.report_on(Some(pod), Reason::Setback, cause);
    }
}

/// Awaits that the pod is a healthy `ip` target wherever a pod is that its ReplicaSet may remove for it.
fn await_traffic(uid: &str, record: &Relabelled, facts: &Facts, out: &mut Outbox) -> Result<(), Blocker> {
    if !facts.view.settings.aws {
        return Ok(());
    }
    out.needs().workloads.insert(record.workload.clone());
    let Lookup::Loaded(workload) = facts.cluster.workload(&record.workload) else {
        return Err(Blocker::Loading(Read::Workload));
    };
    let Some(workload) = workload else { return Ok(()) };
    let mut ready = Vec::from_iter(workload.members.iter().filter(|(_, member)| member.ready_since.is_some()));
    let own = ready.extract_if(.., |(it, _)| *it == uid).next().and_then(|(_, member)| member.ip.as_ref());
    // A ReplicaSet removes the pods that are not Ready first.
    let Some(own) = own.filter(|_| ready.len() >= workload.wanted as usize) else { return Ok(()) };
    ready.sort_by_key(|(_, member)| Reverse(member.ready_since));
    let newest = Vec::from_iter(ready.iter().take(NEWEST_PODS).filter_map(|(_, member)| member.ip.clone()));
    out.needs().balancers.serving.extend(newest.iter().cloned());
    newest.iter().try_for_each(|address| {
        let groups = facts.view.membership.serving.get(address).ok_or(Blocker::Loading(Read::TargetGroups))?;
        let lacking = groups.iter().find(|group| !group.healthy.contains(own));
        lacking.map_or(Ok(()), |group| Err(Blocker::Returning(group.name.clone())))
    })
}
