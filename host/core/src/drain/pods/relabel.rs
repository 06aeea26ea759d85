//! Taking labels off a pod. The pod is on record first, and stays so until it is terminating or belongs to its
//! controller again, so no orphan can be left behind.

use std::collections::BTreeMap;

use ebbtide_sdk::Pod;

use crate::drain::base::{Effect, Facts, Outbox, PodRef, Task};
use crate::record::Relabelled;

/// The calls that change a pod's labels.
const TASKS: [fn(String) -> Task; 4] = [Task::Replace, Task::Withdraw, Task::RestoreTraffic, Task::RestoreLabels];

/// By UID.
type Records = BTreeMap<String, Relabelled>;

/// Takes these labels off a pod, once the stored status says that they may be off.
pub fn remove(task: Task, pod: &Pod, keys: Vec<String>, sibling: Option<PodRef>, facts: &Facts, out: &mut Outbox) {
    // A pod that is on record for its successor alone would not count as missing for the next leader.
    let names_it = |record: &Relabelled| record.withdrawn || !matches!(task, Task::Withdraw(_));
    if !is_busy(&pod.uid, out) && out.await_record(|stored| stored.relabelled.get(&pod.uid).is_some_and(names_it)) {
        let keep_karpenter_off = facts.karpenter_wants(&pod.uid).map(|_| facts.hold_ends(&pod.uid));
        out.start(task, Effect::RemoveLabels { pod: pod.into(), keys, sibling, keep_karpenter_off });
    }
}

/// A change that is still on its way would land after its own undoing, and an eviction after its successor's removal.
pub fn is_busy(uid: &str, out: &Outbox) -> bool {
    TASKS.into_iter().chain([Task::Evict, Task::Delete]).any(|task| out.tasks.is_under_way(&task(uid.to_owned())))
}

pub fn pod_of(uid: &str, record: &Relabelled) -> PodRef {
    PodRef { namespace: record.namespace.clone(), name: record.name.clone(), uid: uid.into() }
}

pub fn strike_out(uid: &str, records: &mut Records, out: &mut Outbox) {
    TASKS.iter().for_each(|task| out.tasks.remove(&task(uid.to_owned())));
    records.remove(uid);
    // Another pod may have been waiting for its place.
    out.step_again();
}
