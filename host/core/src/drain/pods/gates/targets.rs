//! The gate by which a new pod counts only once it takes traffic: a Ready pod is not yet a healthy `ip` target.

use ebbtide_sdk::Duration;

use super::pace::{floor, is_replacing};
use crate::drain::pods::blocker::{Blocker, Read, Verdict};
use crate::drain::pods::departure::Departure;
use crate::drain::pods::scene::Scene;

/// A pod that was Ready this long before the drain began is as much of a target as it will be, and ELB is not asked.
const REGISTRATION_TIME: Duration = Duration::minutes(5);

pub fn healthy(it: &Departure, scene: &Scene) -> Verdict {
    let (facts, is_guarded) = (scene.facts, it.how.paced || it.how.replace_first);
    let may_wait = is_guarded && facts.view.settings.aws && scene.plan.workload_timeout != Duration::ZERO;
    let Some(address) = it.pod.ip.as_ref().filter(|_| may_wait && !scene.is_withdrawn(it)) else { return Ok(()) };
    let Some((workload, ledger)) = scene.workload(it)? else { return Ok(()) };
    let new = Vec::from_iter(ledger.others(&it.pod.uid).filter(|member| {
        let is_new = member.ready_since.is_some_and(|since| since + REGISTRATION_TIME > facts.first_started);
        is_new && workload.is_available(member, facts.now)
    }));
    if new.is_empty() {
        return Ok(());
    }
    // How many of the pods that let this one go could be done without.
    let least = floor(it, workload, ledger, is_replacing(it, scene)?, scene).max(1);
    let budgets = scene.read(Read::Budgets, facts.cluster.budgets(it.whole()))?.unwrap_or_default();
    let by_budgets = budgets.iter().map(|budget| (budget.allowed - 1).max(0).unsigned_abs());
    let spare = by_budgets.fold(ledger.available(&it.pod.uid, facts.now).saturating_sub(least), u32::min) as usize;
    if new.len() <= spare {
        return Ok(());
    }
    let Some(groups) = facts.view.membership.serving.get(address) else {
        return Blocker::Loading(Read::TargetGroups).unless(false);
    };
    groups.iter().try_for_each(|group| {
        let mut unhealthy = new.iter().filter(|it| it.ip.as_ref().is_none_or(|ip| !group.healthy.contains(ip)));
        let Some(member) = unhealthy.nth(spare) else { return Ok(()) };
        Blocker::Target { pod: member.name.clone(), group: group.name.clone() }.unless(false)
    })
}
