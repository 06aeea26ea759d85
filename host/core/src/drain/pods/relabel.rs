//! Taking labels off a pod, and putting them back. The pod is on record first, and stays so until it is terminating or
//! belongs to its controller again, so no orphan can be left behind.

use std::collections::BTreeMap;

use ebbtide_sdk::Pod;

use crate::drain::base::{Effect, Facts, Outbox, PodRef, Task};
use crate::record::Relabelled;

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
    let tasks = [Task::Replace, Task::Withdraw, Task::RestoreLabels, Task::Evict, Task::Delete];
    tasks.iter().any(|task| out.tasks.is_under_way(&task(uid.to_owned())))
}

pub fn strike_out(uid: &str, records: &mut Records, out: &mut Outbox) {
    [Task::Replace, Task::Withdraw, Task::RestoreLabels]
        .iter()
        .for_each(|task| out.tasks.remove(&task(uid.to_owned())));
    records.remove(uid);
    // Another pod may have been waiting for its place.
    out.step_again();
}

/// Puts back the labels of the pods that are not to be kept so, and forgets those that are going.
pub fn restore(records: &mut Records, keep: impl Fn(&str) -> bool, facts: &Facts, out: &mut Outbox) {
    for uid in Vec::from_iter(records.keys().filter(|uid| !is_busy(uid, out)).cloned()) {
        if facts.pods().and_then(|pods| pods.get(&uid)).is_some_and(|pod| pod.stops_by.is_some()) {
            strike_out(&uid, records, out);
        } else if let Some(record) = records.get_mut(&uid).filter(|record| record.is_restoring() || !keep(&uid)) {
            (record.replaced, record.withdrawn, record.withdrawn_at, record.since) = (false, false, None, None);
            let pod = PodRef { namespace: record.namespace.clone(), name: record.name.clone(), uid: uid.clone() };
            out.start(Task::RestoreLabels(uid), Effect::RestoreLabels(pod));
        }
    }
}
