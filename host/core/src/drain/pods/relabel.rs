//! Taking labels off a pod, and putting them back. The pod is on record first, and stays so until it is terminating or
//! belongs to its controller again, so no orphan can be left behind.

#[allow(unused_imports)]
use super::prelude::*;
use ebbtide_sdk::{Plan, Pod};

/// Puts the pod on record, changes that record, and has the pod stay relabelled.
pub fn record(pod: &Pod, workload: &str, change: impl FnOnce(&mut Relabelled), cx: &mut Context) {
    let (namespace, name, workload) = (pod.namespace.clone(), pod.name.clone(), workload.to_owned());
    let new = Relabelled { namespace, name, workload, ..Relabelled::default() };
    change(cx.status.changes.relabelled.entry(pod.uid.clone()).or_insert(new));
    cx.shared.relabelled.insert(pod.uid.clone());
    cx.fleet.pacing.publish(cx.instance_id, &cx.status.workloads, &cx.status.changes.relabelled);
}

/// Awaits the removal of these labels from a pod that is on record.
pub fn await_removal(task: Task, pod: &Pod, keys: Vec<String>, cx: &mut Context) -> bool {
    let done = cx.out.tasks.get(&task).done;
    // A pod that is on record for its successor alone would not count as missing for the next leader.
    let names_it = |record: &Relabelled| record.withdrawn || !matches!(task, Task::Withdraw(_));
    if !done
        && !is_busy(&pod.uid, cx)
        && cx.out.await_record(|stored| stored.relabelled.get(&pod.uid).is_some_and(names_it))
    {
        cx.out.start(task, Effect::RemoveLabels { pod: pod.into(), keys });
    }
    done
}

/// Whether its labels are being put back. It can be relabelled again once that is over.
pub fn is_restoring(uid: &str, cx: &Context) -> bool {
    cx.status.changes.relabelled.get(uid).is_some_and(|record| !record.replaced && !record.withdrawn)
}

fn tasks(uid: &str) -> [Task; 3] {
    [Task::Replace, Task::Withdraw, Task::RestoreLabels].map(|task| task(uid.to_owned()))
}

fn is_busy(uid: &str, cx: &Context) -> bool {
    tasks(uid).iter().any(|task| cx.out.tasks.get(task).under_way)
}

fn strike_out(uid: &str, cx: &mut Context) {
    let tasks = tasks(uid);
    cx.out.tasks.forget(|task| tasks.contains(task));
    cx.status.changes.relabelled.remove(uid);
    // Another pod may have been waiting for its place.
    cx.out.step_again();
}

/// Puts back the labels of these pods, by UID, and forgets the pods that are going.
pub fn restore(which: impl Fn(&str) -> bool, cx: &mut Context) {
    for uid in cx.status.changes.relabelled.keys().cloned().collect::<Vec<_>>() {
        // A change that is still on its way would land after its own undoing.
        if is_busy(&uid, cx) {
            continue;
        }
        if cx.facts.pods().and_then(|pods| pods.get(&uid)).is_some_and(|pod| pod.stops_by.is_some()) {
            strike_out(&uid, cx);
        } else if let Some(record) = cx.status.changes.relabelled.get_mut(&uid).filter(|_| which(&uid)) {
            (record.replaced, record.withdrawn, record.withdrawn_at) = (false, false, None);
            let pod = PodRef { namespace: record.namespace.clone(), name: record.name.clone(), uid: uid.clone() };
            cx.out.start(Task::RestoreLabels(uid), Effect::RestoreLabels(pod));
        }
    }
}

/// Puts back the labels of every pod that is no longer on its way out.
pub fn poll(cx: &mut Context) -> Option<Wait> {
    let wanted = std::mem::take(&mut cx.shared.relabelled);
    restore(|uid| !wanted.contains(uid), cx);
    None
}

pub fn finish(task: &Task, outcome: &Outcome, cx: &mut Context) {
    if let (Task::RestoreLabels(uid), Outcome::Done) = (task, outcome) {
        if let Some(record) =
            cx.status.changes.relabelled.get(uid).filter(|_| cx.facts.pods().is_some_and(|it| it.contains_key(uid)))
        {
            cx.fleet.pacing.release(cx.instance_id, &record.workload, uid);
        }
        strike_out(uid, cx);
    }
}
