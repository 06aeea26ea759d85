//! The gates that wait for requests to stop coming to a pod.

use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Target, Time};

use super::labels::{budgets, selectors};
use crate::drain::pods::blocker::{Blocked, Blocker, Read, Step, Verdict};
use crate::drain::pods::departure::Departure;
use crate::drain::pods::scene::Scene;
use crate::fleet::Ledger;
use crate::view::{Member, Service};

/// How often a pod looks whether another of its budget has gone. That may be of a workload whose drains do not wake this.
const BUDGET_INTERVAL: Duration = Duration::seconds(5);

/// The pod's `Local` Services, by node port. With none, it is reached on every port.
type Ports = BTreeMap<u16, Service>;

/// A pod that load balancers reach through its own node goes only once they have stopped sending there.
pub fn node_traffic(it: &Departure, scene: &Scene) -> Verdict {
    let (facts, traffic, Some(ports)) = (scene.facts, scene.traffic, local_ports(it, scene)?) else { return Ok(()) };
    let reaches = |target: &&Target| ports.is_empty() || target.port.is_none_or(|port| ports.contains_key(&port));
    let targets =
        facts.view.membership.targets.iter().filter(reaches).filter(|target| !traffic.spared.has(target, facts));
    let (kept, mut leaving): (Vec<_>, Vec<_>) = targets.partition(|target| traffic.last.has(target, facts));
    // No other node becomes healthy until a pod has moved there.
    Blocker::LastTarget.unless(kept.is_empty() || !serves_elsewhere(it, scene)?)?;
    leaving.drain(..).try_for_each(|target| {
        let since = traffic.draining.get(&target.into());
        scene
            .wait(Blocker::LocalTraffic, since.map_or(Time::MAX, |since| *since + scene.plan.load_balancers.local_wait))
    })
}

/// The ports on which the node stays a last target, though with this pod its Service may lose the last endpoint there.
pub fn ports_left_without_endpoints(it: &Departure, scene: &Scene) -> Ports {
    let kept = scene.facts.view.membership.targets.iter().filter(|target| scene.traffic.last.has(target, scene.facts));
    let kept = Vec::from_iter(kept.filter_map(|target| target.port));
    let ports = (!kept.is_empty() && serves_elsewhere(it, scene) == Ok(false)).then(|| local_ports(it, scene).ok()?);
    ports.into_iter().flatten().flatten().filter(|(port, _)| kept.contains(port)).collect()
}

/// `None` if the pod does not wait for its node's load balancers.
fn local_ports(it: &Departure, scene: &Scene) -> Result<Option<Ports>, Blocked> {
    let wish = &scene.plan.load_balancers;
    let leaves_first = (wish.exclude || wish.deregister) && !wish.after_pods && wish.local_wait != Duration::ZERO;
    match it.how.local_traffic {
        _ if !leaves_first || scene.facts.view.membership.targets.is_empty() => Ok(None),
        Some(is_local) => Ok(is_local.then(Ports::new)),
        None => {
            let services = scene.read(Read::Services, scene.facts.cluster.services(it.whole()))?.unwrap_or_default();
            let ports =
                services.iter().flat_map(|service| service.local_ports.iter().map(|port| (*port, service.clone())));
            Ok(Some(Ports::from_iter(ports)).filter(|ports| !ports.is_empty()))
        }
    }
}

fn serves_elsewhere(it: &Departure, scene: &Scene) -> Result<bool, Blocked> {
    let serves =
        |other: &Member| other.ready_since.is_some() && scene.facts.node().is_none_or(|it| it.name != other.node);
    Ok(scene.workload(it)?.is_some_and(|(workload, _)| workload.members.values().any(serves)))
}

/// Has the pod taken out of its Services, and lets that take effect.
pub fn services(it: &Departure, scene: &Scene) -> Verdict {
    let (facts, span) = (scene.facts, it.how.traffic_first);
    if span == Duration::ZERO || it.skips_traffic_first || !facts.cluster.may_relabel() {
        return Ok(());
    }
    if let Some(since) = scene.relabelled.get(&it.pod.uid).and_then(|record| record.withdrawn_at) {
        let is_alone = |(_, ledger): (_, &Ledger)| ledger.wanted > 0 && ledger.available(&it.pod.uid, facts.now) == 0;
        Blocker::Needed.unless(!scene.workload(it)?.is_some_and(is_alone))?;
        return scene.wait(Blocker::Traffic, since + span);
    }
    let Some((workload, ledger)) = scene.workload(it)? else { return Ok(()) };
    let pod = it.whole();
    if scene.read(Read::Services, facts.cluster.services(pod))?.is_some_and(|services| services.is_empty()) {
        return Ok(());
    }
    let keys = match selectors(pod, workload, scene)?.and_then(|it| it.withdrawal()) {
        Ok(keys) => keys,
        Err(cause) => return it.skips(Step::TrafficFirst, cause),
    };
    let (budgets, mut gives_up) = (budgets(pod, scene)?, Time::MAX);
    if !scene.is_withdrawn(it) {
        // Taking the last pod out early would only lengthen the outage.
        if ledger.available(&pod.uid, facts.now) == 0 {
            return it.skips(Step::TrafficFirst, "its workload has no other pod to take its traffic".into());
        }
        if it.was_needed {
            let since = ledger.others(&pod.uid).filter_map(|other| other.ready_since).min();
            scene.wait(Blocker::Unsteady, since.map_or(Time::MAX, |since| since + span))?;
        }
        // The scheduler would not see the pod's going as news for a Pending successor, since its labels have changed.
        if let Some(rule) = workload.placement_rule.as_ref().filter(|_| !ledger.is_replaced(&pod.uid)) {
            return it.skips(Step::TrafficFirst, format!("its {rule} could keep its successor Pending meanwhile"));
        }
        await_budgets(it, &budgets, ledger.is_losing_a_pod(), scene)?;
        // One by one, the budget's pods would not all be gone in time.
        if !budgets.is_empty() && ledger.pods_left() > 1 && it.latest_start(facts) != Time::MAX {
            let line = Duration::millis(span.as_millis().saturating_mul(ledger.pods_left().into()));
            gives_up = it.latest_start(facts) - line + Duration::millis(1);
        }
    }
    if gives_up <= facts.now {
        return it.skips(Step::TrafficFirst, "there is no time for the pods of its budget to do so one by one".into());
    }
    Err(Blocker::InServices { keys, budgets }.until(gives_up))
}

/// A budget takes a moment to miss a pod that has left its Services, and would let this one go as well.
pub fn shared_budget(it: &Departure, scene: &Scene) -> Verdict {
    let may_share = scene.facts.cluster.may_relabel() && !scene.is_withdrawn(it) && scene.planner.has_budget(&it.pod);
    if may_share { await_budgets(it, &budgets(it.whole(), scene)?, false, scene) } else { Ok(()) }
}

fn await_budgets(it: &Departure, budgets: &[String], is_losing_a_pod: bool, scene: &Scene) -> Verdict {
    let taken = budgets.iter().find(|name| is_losing_a_pod || scene.pacing.is_budget_taken(&it.pod.namespace, name));
    taken.map_or(Ok(()), |name| scene.wait(Blocker::Budget(name.clone()), scene.facts.now + BUDGET_INTERVAL))
}
