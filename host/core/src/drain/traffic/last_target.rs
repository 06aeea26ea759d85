//! Staying in the load balancers that have no other healthy target to take over, and in those only.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Plan, Pod, Target, Time};

use crate::drain::base::{CachedPod, Facts, Outbox, Seen, Service};
use crate::fleet::Barriers;
use crate::record::TargetRef;

/// How long leaving waits for a fresh read of the targets' health. After that, the last one has to do, if there is one.
const READ_TIMEOUT: Duration = Duration::seconds(1);
/// Between reads while the node stays in a load balancer.
const READ_INTERVAL: Duration = Duration::seconds(2);
/// A read that is older does not let a node leave.
const READ_LIFE: Duration = Duration::seconds(3);
/// By then, an instance in Standby shows as draining in the load balancers of its group. It stays in the others.
const STANDBY_LAG: Duration = Duration::minutes(1);

/// Where the node stays for now.
#[derive(Debug, Default)]
pub struct LastTargets {
    balancers: BTreeSet<String>,
    health: FreshHealth,
    /// The health of the targets is still being read.
    pub(super) undecided: bool,
    /// When the node last stayed in any.
    pub until: Option<Time>,
    /// The health should have been read at this time or later.
    pub(super) read_since: Option<Time>,
    /// Since when a pod has waited for nothing else.
    pub awaited: Option<Time>,
    /// By node port, the `Local` Services that have lost a pod with no other node to take over, each with that pod.
    pub ports_without_endpoints: BTreeMap<u16, (CachedPod, Service)>,
    /// The load balancers that it was the last target of when it chose Standby.
    pub standby_spares: BTreeSet<String>,
    /// When it went into Standby.
    pub in_standby: Option<Time>,
}

/// The index may be minutes old, and is read again when the node is about to leave.
#[derive(Clone, Copy, Debug, Default)]
pub struct FreshHealth {
    asked: Option<Time>,
}

impl FreshHealth {
    /// Has the health read again if the last read is too old to leave by.
    pub fn expire(&mut self, facts: &Facts) {
        let read = facts.view.membership.rechecked.unwrap_or_default();
        self.asked.take_if(|asked| (*asked).max(read) + READ_LIFE <= facts.now);
    }
}

/// Whether no other healthy target would be left there, once those that other drains are taking out have gone.
fn is_last(target: &Target, barriers: &Barriers, facts: &Facts) -> bool {
    // Without the API server, a replica may be taking one out for a notice that no drain knows of.
    let unknown = u32::from(facts.view.node == Seen::Unknown);
    !target.draining
        && target.may_be_healthy()
        && target.healthy_others <= barriers.deregistering(facts.instance_id, target) + unknown
}

/// The load balancers that the node is the last healthy target of.
pub fn last_in(barriers: &Barriers, facts: &Facts) -> BTreeSet<String> {
    let last = facts.view.membership.targets.iter().filter(|it| is_last(it, barriers, facts));
    last.map(|it| it.balancer.clone()).collect()
}

impl LastTargets {
    /// Whether the node stays in this load balancer for now.
    pub fn has(&self, target: &Target, facts: &Facts) -> bool {
        // Also once the drain is over: running out of time is no reason to leave a load balancer without a target.
        let has_started = facts.state.is_open() && !facts.state.is_waiting();
        has_started && !target.draining && self.balancers.contains(&target.balancer)
    }

    pub fn has_any(&self, facts: &Facts) -> bool {
        facts.view.membership.targets.iter().any(|target| self.has(target, facts))
    }

    /// Whether the node has no pod left to answer on the target's port, though health checks have yet to notice. Staying
    /// would then fail every request: a load balancer tries its other targets only once it has no healthy one.
    fn has_no_local_endpoint(&self, target: &Target, facts: &Facts) -> bool {
        let lost = target.port.and_then(|port| self.ports_without_endpoints.get(&port));
        lost.zip(facts.pods()).is_some_and(|((lost, service), pods)| {
            let is_selected = |pod: Pod| service.selector.iter().all(|(key, value)| pod.has_label(key, value));
            let answers = |pod: &CachedPod| pod.controller == lost.controller || is_selected(pod.whole());
            !pods.values().any(|pod| pod.namespace == lost.namespace && !pod.finished && answers(pod))
        })
    }

    pub fn await_health(&mut self, health: &mut FreshHealth, facts: &Facts, out: &mut Outbox) -> bool {
        let asked = *health.asked.get_or_insert(facts.now);
        self.read_since = self.read_since.max(Some(asked));
        facts.view.membership.rechecked >= Some(asked) || out.await_time(asked + READ_TIMEOUT)
    }

    /// Decides where the node stays. `is_due` says that some target has yet to be put on record, and `is_gated` that
    /// leaving waits for something else.
    pub(super) fn decide(
        &mut self,
        plan: &Plan,
        is_due: bool,
        is_gated: bool,
        barriers: &Barriers,
        facts: &Facts,
        out: &mut Outbox,
    ) {
        let (wish, targets) = (&plan.load_balancers, &facts.view.membership.targets);
        // A Node that cannot be read may well be Ready. The load balancer's own health check then decides.
        let may_serve = facts.view.node == Seen::Unknown || facts.node().is_some_and(|node| node.ready);
        let since = self.awaited.into_iter().chain(facts.times.emptied).min();
        // One that is on record to leave counts too: the others may have been lost while its call was failing.
        let may_stay = (wish.exclude || wish.deregister)
            && wish.last_target_timeout != Duration::ZERO
            && targets.iter().any(|it| !it.draining)
            && may_serve
            && !out.await_time(facts.horizon.force_deregistration_at())
            && !since.is_some_and(|since| out.await_time(since + wish.last_target_timeout));
        let stays = |it: &&Target| may_stay && is_last(it, barriers, facts) && !self.has_no_local_endpoint(it, facts);
        let last = targets.iter().filter(stays).map(|it| it.balancer.clone()).collect();
        if std::mem::replace(&mut self.balancers, last) != self.balancers {
            // A pod may have been waiting to know.
            out.step_again();
        }
        let mut health = self.health;
        // Leaving can be held up for long after the first read.
        if is_due {
            health.expire(facts);
        }
        self.undecided = may_stay && (is_gated || !self.await_health(&mut health, facts, out));
        self.health = health;
        if self.has_any(facts) && !facts.state.is_finished() {
            let read = self.read_since.filter(|read| *read + READ_INTERVAL > facts.now).unwrap_or(facts.now);
            out.await_time(read + READ_INTERVAL);
            (self.read_since, self.until) = (Some(read), Some(facts.now));
        }
    }

    /// Tells the other drains which load balancers the node is about to leave: by `ours`, or by Standby.
    pub fn publish(
        &self,
        ours: &BTreeSet<TargetRef>,
        is_in_standby: bool,
        barriers: &mut Barriers,
        facts: &Facts,
        out: &mut Outbox,
    ) {
        let enters = !self.in_standby.is_some_and(|since| out.await_time(since + STANDBY_LAG)) && is_in_standby;
        let is_leaving = |it: &&Target| {
            let goes = enters && !self.standby_spares.contains(&it.balancer) || ours.contains(&(*it).into());
            facts.state.is_open() && it.may_be_healthy() && !it.draining && goes
        };
        let leaving = facts.view.membership.targets.iter().filter(is_leaving);
        barriers
            .set_deregistering(facts.instance_id, leaving.map(|it| (it.balancer.clone(), it.zone.clone())).collect());
    }
}
