//! The plan's annotations on pods. Each is on record first, and stays until its pod goes or the drain is undone.

#[allow(unused_imports)]
use super::prelude::*;
use ebbtide_sdk::{Map, Plan, Pod, PodPlan};

/// Bounds the Drain's size. Further pods wait for these to go.
const MAX_PODS: usize = 128;

/// Whether the pod has its annotations. They are a signal to its operator, so only haste has it evicted without.
pub fn is_done(pod: &Pod, how: &PodPlan, cx: &Context) -> bool {
    how.annotations.is_empty() || cx.out.tasks.get(&Task::Annotate(pod.uid.clone())).done
}

pub fn poll(plan: &Plan, cx: &mut Context) -> Option<Wait> {
    let here = cx.facts.pods()?;
    cx.status.changes.annotated.retain(|uid, _| here.contains_key(uid));
    if plan.pods.values().all(|how| how.annotations.is_empty()) {
        return None;
    }
    for pod in here.values().filter(|pod| pod.stops_by.is_none() && !pod.finished) {
        let how = plan.pods.get(&pod.key()).filter(|how| !how.annotations.is_empty() && cx.planner.has_seen(pod));
        how.into_iter().for_each(|how| annotate(pod, how, cx));
    }
    None
}

pub fn finish(task: &Task, outcome: &Outcome, cx: &mut Context) {
    if let (Task::Unannotate(uid), Outcome::Done | Outcome::Refused(_)) = (task, outcome) {
        cx.status.changes.annotated.remove(uid);
    }
}

fn annotate(pod: &CachedPod, how: &PodPlan, cx: &mut Context) {
    let (task, records) = (Task::Annotate(pod.uid.clone()), &mut cx.status.changes.annotated);
    let busy = cx.out.tasks.get(&task).under_way || cx.out.tasks.get(&Task::Unannotate(pod.uid.clone())).under_way;
    if busy || records.len() >= MAX_PODS && !records.contains_key(&pod.uid) {
        return;
    }
    let new = || Annotated { namespace: pod.namespace.clone(), name: pod.name.clone(), ..Annotated::default() };
    let record = records.entry(pod.uid.clone()).or_insert_with(new);
    let added = Map::from_iter(how.annotations.clone().into_iter().filter(|(key, _)| !record.set.contains_key(key)));
    if !added.is_empty() {
        record.before.extend(pod.whole().annotations.into_iter().filter(|(key, _)| added.contains_key(key)));
        record.set.extend(added);
        cx.out.tasks.forget(|other| *other == task);
    }
    let record = record.clone();
    if !is_done(pod, how, cx) && cx.out.await_record(|stored| stored.annotated.get(&pod.uid) == Some(&record)) {
        cx.out.start(task, Effect::Annotate { pod: (&**pod).into(), from: record.before, to: record.set });
    }
}

/// Gives the pods their own annotations back. True once none is left.
pub fn take_back(cx: &mut Context) -> bool {
    for (uid, Annotated { namespace, name, set, before }) in cx.status.changes.annotated.clone() {
        // A change that is still on its way would land after its own undoing.
        if !cx.out.tasks.get(&Task::Annotate(uid.clone())).under_way {
            let pod = PodRef { namespace, name, uid: uid.clone() };
            cx.out.start(Task::Unannotate(uid), Effect::Annotate { pod, from: set, to: before });
        }
    }
    cx.status.changes.annotated.is_empty()
}
