//! Target groups and classic load balancers: who is in them, and who is draining.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{ACCOUNT, Aws, REGION};
use crate::{eventually, secs};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Instance,
    Ip,
    Classic,
}

#[derive(Clone, Debug)]
pub(super) struct Target {
    pub healthy: bool,
    /// When its deregistration is over, once that has begun.
    pub drained: Option<Instant>,
}

/// Describes a target group or a classic load balancer. Names are unique across both.
#[derive(Clone, Debug)]
pub struct Balancer {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) delay: Duration,
    pub(super) tags: BTreeMap<String, String>,
    pub(super) checks_for: Option<String>,
    /// The type of a target group's load balancer, as in its ARN.
    pub(super) front: &'static str,
    /// The setting of that, or of a classic load balancer.
    pub(super) cross_zone: bool,
    /// A target group's own setting, which overrides it.
    pub(super) own_cross_zone: Option<bool>,
    targets: BTreeMap<(String, u16), Target>,
}

impl Balancer {
    /// The port of a target registered without one, and of every instance of a classic load balancer.
    pub const PORT: u16 = 80;

    fn new(name: &str, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            delay: Duration::ZERO,
            tags: BTreeMap::new(),
            checks_for: None,
            front: "app",
            cross_zone: true,
            own_cross_zone: None,
            targets: BTreeMap::new(),
        }
    }

    /// An empty target group of instances, with no deregistration delay.
    pub fn target_group(name: &str) -> Self {
        Self::new(name, Kind::Instance)
    }

    /// The same for addresses.
    pub fn ip_target_group(name: &str) -> Self {
        Self::new(name, Kind::Ip)
    }

    /// An empty classic load balancer, with no connection draining.
    pub fn classic(name: &str) -> Self {
        Self::new(name, Kind::Classic)
    }

    /// Sets the deregistration delay, or the connection draining timeout.
    pub fn delay(self, seconds: u64) -> Self {
        Self { delay: secs(seconds), ..self }
    }

    /// Attaches it to an Auto Scaling group, which then goes by ELB's health checks.
    pub fn checks_health_for(self, group: &str) -> Self {
        Self { checks_for: Some(group.into()), ..self }
    }

    /// Puts a target group behind a Network Load Balancer, and not an Application Load Balancer.
    pub fn network(self) -> Self {
        Self { front: "net", ..self }
    }

    /// Switches cross-zone balancing off on a classic or Network Load Balancer. A target's zone is its instance's.
    pub fn without_cross_zone(self) -> Self {
        Self { cross_zone: false, ..self }
    }

    /// Has a target group override its load balancer's cross-zone balancing.
    pub fn overrides_cross_zone(self, enabled: bool) -> Self {
        Self { own_cross_zone: Some(enabled), ..self }
    }

    /// Adds a tag.
    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    /// Adds a healthy instance or address.
    pub fn target(self, id: &str) -> Self {
        self.target_on(id, Self::PORT)
    }

    /// Adds a healthy instance or address on a port of its own.
    pub fn target_on(mut self, id: &str, port: u16) -> Self {
        self.register(id, port);
        self
    }

    /// Adds an instance that fails its health checks: `unhealthy`, or in a classic load balancer `OutOfService`.
    pub fn unhealthy_target(mut self, id: &str) -> Self {
        self.targets.insert((id.into(), Self::PORT), Target { healthy: false, drained: None });
        self
    }

    /// The ARN of a target group's load balancer.
    pub(super) fn front_arn(&self) -> String {
        let Self { front, name, .. } = self;
        format!("arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:loadbalancer/{front}/{name}/0123456789abcdef")
    }

    /// A target group's ARN.
    pub fn arn(&self) -> String {
        format!("arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:targetgroup/{}/0123456789abcdef", self.name)
    }

    pub(super) fn register(&mut self, id: &str, port: u16) {
        self.targets.insert((id.into(), port), Target { healthy: true, drained: None });
    }

    /// Does nothing for an absent target, and does not restart the delay of a draining one.
    pub(super) fn deregister(&mut self, id: &str, port: u16) {
        if let Some(target) = self.targets.get_mut(&(id.into(), port)) {
            target.drained.get_or_insert(Instant::now() + self.delay);
        }
    }

    /// The targets that are registered or still draining.
    pub(super) fn present(&self) -> impl Iterator<Item = (&str, u16, &Target)> {
        let now = Instant::now();
        let targets = self.targets.iter().filter(move |(_, target)| target.drained.is_none_or(|at| at > now));
        targets.map(|((id, port), target)| (id.as_str(), *port, target))
    }
}

impl Aws {
    fn balancer<T>(&self, name: &str, work: impl FnOnce(&mut Balancer) -> T) -> T {
        work(self.state().balancers.get_mut(name).unwrap_or_else(|| panic!("no balancer {name}")))
    }

    /// Adds a target group or a classic load balancer.
    pub fn add_balancer(&self, balancer: Balancer) {
        self.state().balancers.insert(balancer.name.clone(), balancer);
    }

    /// Deletes one.
    pub fn remove_balancer(&self, name: &str) {
        self.state().balancers.remove(name);
    }

    /// Registers a target, or registers it again, as a controller would.
    pub fn register(&self, balancer: &str, id: &str, port: u16) {
        self.balancer(balancer, |balancer| balancer.register(id, port));
    }

    /// Starts a target's deregistration, as a controller would.
    pub fn deregister(&self, balancer: &str, id: &str, port: u16) {
        self.balancer(balancer, |balancer| balancer.deregister(id, port));
    }

    /// Makes a target pass or fail its health checks, on every port.
    pub fn set_healthy(&self, balancer: &str, id: &str, healthy: bool) {
        self.balancer(balancer, |balancer| {
            balancer.targets.iter_mut().filter(|(key, _)| key.0 == id).for_each(|(_, target)| target.healthy = healthy);
        });
    }

    /// Ends the delay of every draining target of a balancer now, so that a test decides when draining is over.
    pub fn finish_draining(&self, balancer: &str) {
        let now = Instant::now();
        self.balancer(balancer, |balancer| {
            balancer.targets.values_mut().for_each(|target| target.drained = target.drained.map(|at| at.min(now)));
        });
    }

    /// The balancers and ports where a target is registered and not draining.
    pub fn registrations(&self, id: &str) -> Vec<(String, u16)> {
        let state = self.state();
        let all = state.balancers.values().flat_map(|it| it.present().map(move |target| (&it.name, target)));
        all.filter(|(_, (other, _, target))| *other == id && target.drained.is_none())
            .map(|(name, (_, port, _))| (name.clone(), port))
            .collect()
    }

    /// The targets of a balancer that are registered and not draining.
    pub fn registered(&self, balancer: &str) -> Vec<String> {
        self.balancer(balancer, |balancer| {
            balancer.present().filter(|(.., target)| target.drained.is_none()).map(|(id, ..)| id.into()).collect()
        })
    }

    /// Waits until a target is draining or gone everywhere.
    pub async fn deregistered(&self, id: &str) {
        eventually(&format!("{id} is deregistered everywhere"), || async {
            Some(self.registrations(id)).filter(|left| !left.is_empty()).map_or(Ok(()), Err)
        })
        .await;
    }

    /// When a target's slowest deregistration ended or will end; `None` if it is still registered, or never was.
    pub fn drained_at(&self, id: &str) -> Option<Instant> {
        let state = self.state();
        let targets = state.balancers.values().flat_map(|balancer| &balancer.targets).filter(|(key, _)| key.0 == id);
        targets.map(|(_, target)| target.drained).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}
