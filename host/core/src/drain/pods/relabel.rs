//! Taking labels off a pod, and putting them back. The pod is on record first, and stays so until it is terminating or
//! belongs to its controller again, so no orphan can be left behind.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::Pod;

use crate::drain::base::{Effect, Facts, Lookup, Outbox, PodRef, Task};
use crate::fleet::Pacing;
use crate::record::Relabelled;

/// The calls that change a pod's labels.
const TASKS: [fn(String) -> Task; 4] = [Task::Replace, Task::Withdraw, Task::RestoreTraffic, Task::RestoreLabels];
/// How many of a workload's pods tell which target groups it is in.
const NEWEST_PODS: usize = 8;

/// By UID.
type Records = BTreeMap<String, Relabelled>;

/// Takes these labels off a pod, once the stored status says that they may be off.
pub fn remove(task: Task, pod: &Pod, keys: Vec<String>, sibling: Option<PodRef>, out: &mut Outbox) {
    // A pod that is on record for its successor alone would not count as missing for the next leader.
    let names_it = |record: &Relabelled| record.withdrawn || !matches!(task, Task::Withdraw(_));
    if !is_busy(&pod.uid, out) && out.await_record(|stored| stored.relabelled.get(&pod.uid).is_some_and(names_it)) {
        out.start(task, Effect::RemoveLabels { pod: pod.into(), keys, sibling });
    }
}

/// A change that is still on its way would land after its own undoing, and an eviction after its successor's removal.
fn is_busy(uid: &str, out: &Outbox) -> bool {
    TASKS.into_iter().chain([Task::Evict, Task::Delete]).any(|task| out.tasks.is_under_way(&task(uid.to_owned())))
}

pub fn strike_out(uid: &str, records: &mut Records, out: &mut Outbox) {
    TASKS.iter().for_each(|task| out.tasks.remove(&task(uid.to_owned())));
    records.remove(uid);
    // Another pod may have been waiting for its place.
    out.step_again();
}

/// Puts back the labels of the pods that are not to be kept so, and forgets those that are going. A pod that has left its
/// Services returns to those first, since its ReplicaSet removes its successor at once.
pub fn restore(records: &mut Records, kept: &BTreeSet<String>, pacing: &mut Pacing, facts: &Facts, out: &mut Outbox) {
    for uid in Vec::from_iter(records.keys().filter(|uid| !is_busy(uid, out)).cloned()) {
        if facts.pods().and_then(|pods| pods.get(&uid)).is_some_and(|pod| pod.stops_by.is_some()) {
            strike_out(&uid, records, out);
            continue;
        }
        let Some(record) = records.get_mut(&uid) else { continue };
        let pod = PodRef { namespace: record.namespace.clone(), name: record.name.clone(), uid: uid.clone() };
        let (is_kept, task) = (kept.contains(&uid) && !record.is_restoring(), Task::RestoreTraffic(uid.clone()));
        if record.withdrawn && !is_kept {
            record.begin_return();
        }
        let call = out.tasks.get(&task);
        if record.returning && !call.done && !call.refused {
            out.start(task, Effect::RestoreTraffic(pod));
        } else if record.returning && call.done && is_kept {
            (record.returning, record.budgets) = (false, Vec::new());
            pacing.release(facts.instance_id, &record.workload, &uid);
            out.tasks.remove(&task);
            out.step_again();
        } else if call.refused || !is_kept && (!record.returning || await_traffic(&uid, record, facts, out)) {
            (record.replaced, record.returning, record.since) = (false, false, None);
            out.start(Task::RestoreLabels(uid), Effect::RestoreLabels(pod));
        }
    }
}

/// True once the pod is a healthy `ip` target wherever a pod is that its ReplicaSet may remove for it.
fn await_traffic(uid: &str, record: &Relabelled, facts: &Facts, out: &mut Outbox) -> bool {
    out.needs().workloads.insert(record.workload.clone());
    let Lookup::Loaded(workload) = facts.cluster.workload(&record.workload) else { return false };
    let Some(workload) = workload.filter(|_| facts.view.settings.aws) else { return true };
    let mut ready = Vec::from_iter(workload.members.iter().filter(|(_, member)| member.ready_since.is_some()));
    let own = ready.extract_if(.., |(it, _)| *it == uid).next().and_then(|(_, member)| member.ip.as_ref());
    // A ReplicaSet removes the pods that are not Ready first.
    let Some(own) = own.filter(|_| ready.len() >= workload.wanted as usize) else { return true };
    ready.sort_by_key(|(_, member)| Reverse(member.ready_since));
    let newest = Vec::from_iter(ready.iter().take(NEWEST_PODS).filter_map(|(_, member)| member.ip.clone()));
    out.needs().balancers.serving.extend(newest.iter().cloned());
    let groups_of = |address| facts.view.membership.serving.get(address);
    newest.iter().all(|it| groups_of(it).is_some_and(|groups| groups.iter().all(|group| group.healthy.contains(own))))
}
