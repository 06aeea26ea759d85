//! Staying in the load balancers that have no other healthy target to take over, and in those only.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Plan, Pod, Target, Time};

use super::{Role, Step, balancers, spared};
use crate::drain::wait::Wait;
use crate::drain::{CachedPod, Context, Seen, Service};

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
    pub balancers: BTreeSet<String>,
    /// The health of the targets is still being read.
    pub undecided: bool,
    /// When the node last stayed in any.
    pub until: Option<Time>,
    /// Since when a pod has waited for nothing else.
    pub awaited: Option<Time>,
    /// The health should have been read at this time or later.
    pub read_since: Option<Time>,
    /// By node port, the `Local` Services that have lost a pod with no other node to take over, each with that pod.
    pub unrelieved: BTreeMap<u16, (CachedPod, Service)>,
    /// The load balancers that it was the last target of when it chose Standby.
    pub standby_spares: Option<BTreeSet<String>>,
    /// When it went into Standby.
    pub in_standby: Option<Time>,
}

/// Whether the node stays in this load balancer for now.
pub fn is_kept(target: &Target, cx: &Context) -> bool {
    // Also once the drain is over: running out of time is no reason to leave a load balancer without a target.
    let has_started = cx.state().is_open() && !cx.state().is_waiting();
    has_started && !target.draining && cx.shared.last_target.balancers.contains(&target.balancer)
}

/// Whether it stays in any.
pub fn keeps_any(cx: &Context) -> bool {
    cx.view.membership.targets.iter().any(|target| is_kept(target, cx))
}

/// Whether no other healthy target would be left there, once those that other drains are taking out have gone.
fn is_last(target: &Target, cx: &Context) -> bool {
    // Without the API server, a replica may be taking one out for a notice that no drain knows of.
    let unknown = u32::from(cx.view.node == Seen::Unknown);
    target.may_be_healthy() && target.healthy_others <= cx.fleet.deregistering(cx.instance_id, target) + unknown
}

/// Whether the node has no pod left to answer on the target's port, though health checks have yet to notice. Staying would
/// then fail every request: a load balancer tries its other targets only once it has no healthy one.
fn is_spent(target: &Target, cx: &Context) -> bool {
    let unrelieved = target.port.and_then(|port| cx.shared.last_target.unrelieved.get(&port));
    unrelieved.zip(cx.pods()).is_some_and(|((lost, service), pods)| {
        let is_selected = |pod: Pod| service.selector.iter().all(|(key, value)| pod.has_label(key, value));
        let answers = |pod: &CachedPod| pod.controller == lost.controller || is_selected(pod.whole());
        !pods.values().any(|pod| pod.namespace == lost.namespace && !pod.finished && answers(pod))
    })
}

/// The load balancers that the node is the last healthy target of.
pub fn last_in(cx: &Context) -> BTreeSet<String> {
    let last = cx.view.membership.targets.iter().filter(|it| !it.draining && is_last(it, cx));
    last.map(|it| it.balancer.clone()).collect()
}

/// The index may be minutes old, and is read again when the node is about to leave.
#[derive(Debug, Default)]
pub struct FreshHealth {
    asked: Option<Time>,
}

impl FreshHealth {
    pub fn await_read(&mut self, cx: &mut Context) -> bool {
        let asked = *self.asked.get_or_insert(cx.now);
        cx.shared.last_target.read_since = cx.shared.last_target.read_since.max(Some(asked));
        cx.view.membership.rechecked >= Some(asked) || cx.await_time(asked + READ_TIMEOUT)
    }

    /// Has the health read again if the last read is too old to leave by.
    pub fn expire(&mut self, cx: &Context) {
        self.asked
            .take_if(|asked| (*asked).max(cx.view.membership.rechecked.unwrap_or_default()) + READ_LIFE <= cx.now);
    }
}

#[derive(Debug, Default)]
pub struct Keep {
    health: FreshHealth,
}

impl Step for Keep {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let (wish, membership) = (&plan.load_balancers, cx.view.membership);
        // One that is on record to leave counts too: the others may have been lost while its call was failing.
        let serving: Vec<&Target> = membership.targets.iter().filter(|it| !it.draining).collect();
        // A Node that cannot be read may well be Ready. The load balancer's own health check then decides.
        let may_serve = cx.view.node == Seen::Unknown || cx.node().is_some_and(|node| node.ready);
        let since = cx.shared.last_target.awaited.into_iter().chain(cx.status.times.emptied).min();
        let may_stay = (wish.exclude || wish.deregister)
            && wish.last_target_timeout != Duration::ZERO
            && !serving.is_empty()
            && may_serve
            && !balancers::await_last_moment(plan, cx)
            && !since.is_some_and(|since| cx.await_time(since + wish.last_target_timeout));
        let last = serving
            .iter()
            .filter(|it| may_stay && is_last(it, cx) && !is_spent(it, cx))
            .map(|it| it.balancer.clone())
            .collect();
        if std::mem::replace(&mut cx.shared.last_target.balancers, last) != cx.shared.last_target.balancers {
            // A pod may have been waiting to know.
            cx.step_again();
        }
        // Leaving can be held up for long after the first read.
        let is_due =
            |it: &&Target| !cx.status.targets.contains(&balancers::reference(it)) && !spared::is_spared(it, cx);
        if wish.deregister && serving.iter().any(is_due) {
            self.health.expire(cx);
        }
        cx.shared.last_target.undecided =
            may_stay && (cx.first_wait(&[Role::Gate]).is_some() || !self.health.await_read(cx));
        if keeps_any(cx) && !cx.state().is_finished() {
            let read = cx.shared.last_target.read_since.filter(|read| *read + READ_INTERVAL > cx.now).unwrap_or(cx.now);
            cx.await_time(read + READ_INTERVAL);
            (cx.shared.last_target.read_since, cx.shared.last_target.until) = (Some(read), Some(cx.now));
        }
        None
    }

    fn declare_needs(&self, cx: &mut Context) {
        let has_settled = cx.shared.last_target.in_standby.is_some_and(|since| cx.await_time(since + STANDBY_LAG));
        let enters = !has_settled && cx.status.in_standby().is_some();
        let spares =
            |it: &Target| cx.shared.last_target.standby_spares.iter().flatten().any(|name| *name == it.balancer);
        let is_leaving = |it: &&Target| {
            it.may_be_healthy()
                && !it.draining
                && (enters && !spares(it) || cx.status.targets.contains(&balancers::reference(it)))
        };
        let leaving = cx.view.membership.targets.iter().filter(is_leaving).filter(|_| cx.state().is_open());
        let leaving = leaving.map(|it| (it.balancer.clone(), it.zone.clone())).collect();
        cx.fleet.set_deregistering(cx.instance_id, leaving);
    }
}
