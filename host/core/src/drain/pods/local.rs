//! A pod that load balancers reach through its own node goes only once they have stopped sending there.

#[allow(unused_imports)]
use super::prelude::*;
use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Plan, PodPlan, Target, Time};

use super::labels::Reader;

/// How long it waits for a deregistration that does not come about.
const DEREGISTRATION_TIMEOUT: Duration = Duration::minutes(1);

/// Notes when each target was first seen draining.
pub fn follow(cx: &mut Context) {
    let draining = cx.view.membership.targets.iter().filter(|target| target.draining).map(TargetRef::from);
    let since = |target| {
        let since = cx.shared.draining.get(&target).copied().unwrap_or(cx.now);
        (target, since)
    };
    cx.shared.draining = draining.map(since).collect();
}

pub fn await_quiet(
    pod: &CachedPod,
    how: &PodPlan,
    plan: &Plan,
    reader: &mut Reader,
    cx: &mut Context,
) -> Result<(), Hindrance> {
    let (wish, targets) = (&plan.load_balancers, &cx.view.membership.targets);
    let leaves_first = (wish.exclude || wish.deregister) && !wish.after_pods && wish.local_wait != Duration::ZERO;
    if !leaves_first || targets.is_empty() || how.local_traffic == Some(false) {
        return Ok(());
    }
    let mut ports = BTreeMap::new();
    if how.local_traffic.is_none() {
        let services = reader.await_services(&pod.whole(), cx)?;
        for service in services.into_iter().flatten() {
            ports.extend(service.local_ports.iter().map(|port| (*port, service.clone())));
        }
        if ports.is_empty() {
            return Ok(());
        }
    }
    let reaches = |target: &&Target| ports.is_empty() || target.port.is_none_or(|port| ports.contains_key(&port));
    let mut quiet = true;
    for target in targets.iter().filter(reaches) {
        quiet &= if let Some(since) = cx.shared.draining.get(&target.into()).copied() {
            cx.out.await_time(since + wish.local_wait)
        } else if cx.traffic.spared.has(target, cx.facts) {
            true
        } else if cx.traffic.last.has(target, cx.facts) {
            // No other node becomes healthy until a pod has moved there.
            let awaited = serves_elsewhere(pod, reader, cx)?;
            cx.traffic.last.awaited = cx.traffic.last.awaited.or(awaited.then_some(cx.now));
            if let Some((port, service)) = target.port.and_then(|port| ports.get_key_value(&port)).filter(|_| !awaited)
            {
                cx.traffic.last.ports_without_endpoints.insert(*port, (pod.clone(), service.clone()));
            }
            !awaited
        } else {
            let since = cx.status.times.excluded.max(cx.traffic.last.until);
            cx.out.await_time(since.map_or(Time::MAX, |since| since + DEREGISTRATION_TIMEOUT))
        };
    }
    if quiet { Ok(()) } else { Err(Hindrance::LocalTraffic) }
}

fn serves_elsewhere(pod: &CachedPod, reader: &mut Reader, cx: &mut Context) -> Result<bool, Hindrance> {
    let Some(key) = Workload::key_of(pod).filter(|key| cx.fleet.pacing.get(key).is_some()) else { return Ok(false) };
    recovery::watch(&key, cx);
    let (here, lookup) = (cx.facts.node().map(|node| node.name.as_str()), recovery::look_up(&key, cx));
    let workload = reader.await_loaded(lookup, "workload's pods", &key, cx)?.flatten();
    let serves = |other: &Member| other.ready_since.is_some() && Some(other.node.as_str()) != here;
    Ok(workload.is_some_and(|workload| workload.members.values().any(serves)))
}
