//! The plan's annotations on pods. Each is on record first, and stays until its pod goes or the drain is undone.

use std::collections::BTreeMap;

use ebbtide_sdk::{Map, Plan};

use crate::drain::base::{CachedPod, Effect, Facts, Outbox, PodRef, Task};
use crate::drain::planning::Planner;
use crate::record::Annotated;

/// Bounds the Drain's size. Further pods wait for these to go.
const MAX_PODS: usize = 128;

/// By UID.
type Records = BTreeMap<String, Annotated>;

pub fn apply(plan: &Plan, records: &mut Records, planner: &Planner, facts: &Facts, out: &mut Outbox) {
    let Some(here) = facts.pods() else { return };
    records.retain(|uid, _| here.contains_key(uid));
    if plan.pods.values().all(|how| how.annotations.is_empty()) {
        return;
    }
    for pod in here.values().filter(|pod| pod.stops_by.is_none() && !pod.finished && planner.has_seen(pod)) {
        let how = plan.pods.get(&pod.key()).filter(|how| !how.annotations.is_empty());
        how.into_iter().for_each(|how| annotate(pod, &how.annotations, records, out));
    }
}

fn annotate(pod: &CachedPod, wanted: &Map, records: &mut Records, out: &mut Outbox) {
    let task = Task::Annotate(pod.uid.clone());
    let busy = out.tasks.get(&task).under_way || out.tasks.get(&Task::Unannotate(pod.uid.clone())).under_way;
    if busy || records.len() >= MAX_PODS && !records.contains_key(&pod.uid) {
        return;
    }
    let new = || Annotated { namespace: pod.namespace.clone(), name: pod.name.clone(), ..Annotated::default() };
    let record = records.entry(pod.uid.clone()).or_insert_with(new);
    let added = Map::from_iter(wanted.clone().into_iter().filter(|(key, _)| !record.set.contains_key(key)));
    if !added.is_empty() {
        record.before.extend(pod.whole().annotations.into_iter().filter(|(key, _)| added.contains_key(key)));
        record.set.extend(added);
        out.tasks.forget(|other| *other == task);
    }
    let record = record.clone();
    if !out.tasks.is_done(&task) && out.await_record(|stored| stored.annotated.get(&pod.uid) == Some(&record)) {
        out.start(task, Effect::Annotate { pod: (&**pod).into(), from: record.before, to: record.set });
    }
}

/// Gives the pods their own annotations back.
pub fn take_back(records: &Records, out: &mut Outbox) {
    for (uid, Annotated { namespace, name, set, before }) in records.clone() {
        // A change that is still on its way would land after its own undoing.
        if !out.tasks.get(&Task::Annotate(uid.clone())).under_way {
            let pod = PodRef { namespace, name, uid: uid.clone() };
            out.start(Task::Unannotate(uid), Effect::Annotate { pod, from: set, to: before });
        }
    }
}
