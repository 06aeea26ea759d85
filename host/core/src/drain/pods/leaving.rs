//! Which pods a drain waits for, and what is recorded and said of them.

#[allow(unused_imports)]
use super::prelude::*;
use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Plan, Pod, Time};

use super::Leaving;
use super::evictions::is_going;

/// Bounds the Drain's size.
const MAX_BYPASS_TIMES: usize = 128;
/// How many pods a message names.
const NAMED: usize = 3;

/// Puts the workloads of the pods that are yet to be evicted on record, and counts those pods.
pub fn track_workloads(leaving: &[Leaving], cx: &mut Context) {
    let open = cx.status.open_workloads().count();
    let (going, staying): (Vec<_>, Vec<_>) = leaving.iter().map(|(pod, _)| pod).partition(|pod| is_going(pod, cx));
    // Another tool has evicted these, or a leader that could not record it. They are missing like any other.
    let is_new = |pod: &&&CachedPod| pod.workload().is_some_and(|key| !cx.status.workloads.contains_key(&key));
    let unrecorded = Vec::from_iter(going.into_iter().filter(is_new));
    for pod in staying {
        if let Some(key) = recovery::track(pod, cx) {
            cx.shared.demands.entry(key).or_default().pods += 1;
        }
    }
    let unrecorded = Vec::from_iter(unrecorded.into_iter().filter_map(|pod| Some((recovery::track(pod, cx)?, pod))));
    cx.fleet.pacing.publish(cx.instance_id, &cx.status.workloads, &cx.status.changes.relabelled);
    for (key, pod) in unrecorded {
        if let Some(ledger) = cx.fleet.pacing.get_mut(&key) {
            ledger.take(cx.instance_id, &pod.uid, cx.now);
        }
    }
    if cx.status.open_workloads().count() != open {
        recovery::observe(cx);
    }
}

/// The pods that the drain waits for, in the order of their waves. What has to be waited for after a pod has gone is
/// put on record.
pub fn list_leaving<'p>(
    plan: &'p Plan,
    pods: &'p BTreeMap<String, CachedPod>,
    unreachable: Option<Time>,
    cx: &mut Context,
) -> Vec<Leaving<'p>> {
    let mut leaving = Vec::new();
    for (pod, how) in pods.values().filter_map(|pod| Some((pod, pod_plan(plan, pod)?))) {
        if cx.view.settings.own_pod.as_ref() == Some(&pod.uid) {
            continue;
        }
        let slack = if cx.facts.is_pod_let_go(pod) { Duration::ZERO } else { plan.stop_slack };
        if let Some(stops_by) = pod.stops_by {
            if cx.out.await_time(stops_by + slack) {
                // One that has stopped is held only by a finalizer.
                if !pod.finished {
                    report_stuck(pod, "still terminating after its grace period", cx);
                }
                continue;
            } else if unreachable.is_some_and(|since| cx.out.await_time(since + slack)) {
                report_stuck(pod, "terminating on a node whose kubelet does not answer", cx);
                continue;
            }
        }
        roster::enter(pod, cx);
        cx.status.roster.addresses.extend(pod.ip.clone().filter(|_| plan.load_balancers.pod_addresses));
        leaving.push((pod, how));
    }
    leaving.sort_by_key(|(pod, how)| (how.wave, &pod.namespace, &pod.name));
    leaving
}

/// When each pod that a budget may hold would be deleted past it.
pub fn bypass_times(plan: &Plan, leaving: &[Leaving], cx: &Context) -> BTreeMap<String, Time> {
    if !(cx.facts.horizon.may_bypass) {
        return BTreeMap::new();
    }
    let limits = cx.facts.horizon;
    let may_be_held = |pod: &Pod| cx.planner.has_budget(pod) || cx.out.tasks.get(&Task::Evict(pod.uid.clone())).refused;
    let pods = leaving.iter().filter(|(pod, _)| pod.stops_by.is_none() && may_be_held(pod));
    let times = pods.map(|(pod, how)| (pod.key(), limits.force_at(how.grace.unwrap_or(pod.grace))));
    times.filter(|(_, time)| *time != Time::MAX).take(MAX_BYPASS_TIMES).collect()
}

/// A pod that will not be seen to stop, on a finalizer or a dead node, is no longer waited for.
fn report_stuck(pod: &Pod, cause: &str, cx: &mut Context) {
    let key = pod.key();
    if cx.out.set_back(&key, cause) {
        cx.out.report_on(Some(pod.into()), Reason::PodStuck, format!("{key} is {cause}; no longer waiting for it"));
    }
}

/// Those that something hinders come first.
pub fn name_pods(leaving: &[Leaving], hindrances: &BTreeMap<String, Hindrance>, cx: &Context) -> PodWait {
    let hindered = |pod: &Pod| {
        let (key, ours) = (pod.key(), hindrances.get(&pod.uid));
        let refusal = cx.out.setback(&key).map(String::from);
        (refusal.or_else(|| ours.map(Hindrance::to_string)), key)
    };
    let mut pods: Vec<_> = leaving.iter().map(|(pod, _)| hindered(pod)).collect();
    pods.sort_by_key(|(hindrance, _)| hindrance.is_none());
    let named = pods.into_iter().take(NAMED).map(|(hindrance, key)| (key, hindrance)).collect();
    PodWait::Leaving { count: leaving.len(), named }
}
