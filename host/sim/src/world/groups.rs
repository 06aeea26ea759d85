//! Auto Scaling groups: their size, Standby, and the instances that they launch.
//!
//! Only a group that the scenario describes launches any. Such an instance counts as one of the other nodes: the scenario's
//! pods are not placed on it, and it gets no notice.

use ebbtide_core::drain::Outcome;
use ebbtide_core::group::{GroupMember, ScalingGroup, Surplus};
use ebbtide_core::preconditions;
use ebbtide_core::record::REQUEST_ANNOTATION;
use ebbtide_sdk::{Duration, InstanceState, Node};

use super::{Event, Server, World};
use crate::scenario::BalancerSpec;
use crate::story::Kind;

/// How long the drain of a launched instance takes, once its Node asks for one.
const DRAIN: Duration = Duration::seconds(30);

/// A group that the scenario describes.
#[derive(Default)]
pub struct Group {
    pub desired: u32,
    /// How many launches are on the agenda.
    launching: u32,
}

/// An instance that a group has launched during the run.
pub struct Launched {
    pub id: String,
    pub group: String,
    /// It is Ready from when it joins.
    pub node: Option<Node>,
    pub terminated: bool,
}

impl BalancerSpec {
    /// Whether Auto Scaling registers and deregisters its targets.
    pub fn is_attached(&self) -> bool {
        self.attached || self.group_health_check
    }
}

impl Server {
    pub fn is_in_standby(&self) -> bool {
        matches!(self.lifecycle, "EnteringStandby" | "Standby")
    }

    /// Auto Scaling checks no health in Standby, and lists an instance there even once it has gone.
    fn is_member(&self) -> bool {
        self.is_in_standby() || ![InstanceState::ShuttingDown, InstanceState::Terminated].contains(&self.instance.state)
    }
}

impl World {
    pub(super) fn found_groups(&mut self) {
        for name in self.scenario.group.keys() {
            let desired = self.scenario.node.iter().filter(|node| node.group == *name).count() as u32;
            self.groups.insert(name.clone(), Group { desired, launching: 0 });
        }
    }

    /// The Nodes of the launched instances, each with its group.
    pub fn launched_nodes(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.launched.iter().filter_map(|it| Some((&it.group, it.node.as_ref()?)))
    }

    /// The server's group. In one that is not described, a node that joins late stands for a launch.
    pub(super) fn group_of(&self, server: usize) -> ScalingGroup {
        let name = &self.scenario.node[server].group;
        let is_there =
            |other: usize| self.groups.contains_key(name) || other == server || self.servers[other].node.is_some();
        self.describe(name, is_there)
    }

    fn describe(&self, name: &String, is_there: impl Fn(usize) -> bool) -> ScalingGroup {
        let member = |id: &String, state: &str| GroupMember { id: id.clone(), state: state.into(), weight: None };
        let servers = self.servers.iter().enumerate();
        let servers = servers
            .filter(|(index, it)| self.scenario.node[*index].group == *name && it.is_member() && is_there(*index));
        let launched = self.launched.iter().filter(|it| it.group == *name && !it.terminated);
        let members = servers.map(|(_, it)| member(&it.instance.id, it.lifecycle));
        let members = Vec::from_iter(members.chain(launched.map(|it| member(&it.id, "InService"))));
        let active = || members.iter().filter(|member| member.is_active()).count() as u32;
        let (spec, balancers) = (self.scenario.group.get(name), self.scenario.balancer.iter());
        ScalingGroup {
            name: name.clone(),
            min: spec.map_or(0, |spec| spec.min_size),
            max: spec.and_then(|spec| spec.max_size).unwrap_or(u32::MAX),
            desired: self.groups.get(name).map_or_else(active, |group| group.desired),
            balancers: balancers.filter(|it| it.is_attached()).map(|it| it.name.clone()).collect(),
            members,
            ..ScalingGroup::default()
        }
    }

    /// Has each group launch into its open places, and terminate the newest of what it has too many of.
    pub(super) fn fill_groups(&mut self) {
        for (name, spec) in Vec::from_iter(self.scenario.group.iter().map(|(name, it)| (name.clone(), it.clone()))) {
            let (active, Some(group)) =
                (self.describe(&name, |_| true).active().count() as u32, self.groups.get_mut(&name))
            else {
                continue;
            };
            let open = if spec.no_capacity { 0 } else { group.desired.saturating_sub(active + group.launching) };
            let surplus = active.saturating_sub(group.desired) as usize;
            group.launching += open;
            (0..open).for_each(|_| self.after(spec.launches_in, Event::Launch(name.clone())));
            let alive = (0..self.launched.len())
                .rev()
                .filter(|it| self.launched[*it].group == name && !self.launched[*it].terminated);
            Vec::from_iter(alive.take(surplus)).into_iter().for_each(|index| self.terminate_launched(index));
        }
    }

    pub(super) fn launch(&mut self, name: String) {
        self.groups.entry(name.clone()).or_default().launching -= 1;
        if self.describe(&name, |_| true).has_vacancy() {
            let (index, spec) = (self.launched.len(), self.scenario.group[&name].clone());
            let id = format!("i-2{index:016x}");
            self.log(None, "Group", format!("{name} launches {id}"));
            self.launched.push(Launched { id, group: name, node: None, terminated: false });
            if !spec.never_joins {
                self.after(spec.joins_in, Event::LaunchedJoins(index));
            }
        }
    }

    pub(super) fn join_launched(&mut self, index: usize) {
        if !self.launched[index].terminated {
            let (name, uid) = (format!("new-{}", index + 1), format!("node-{}", self.number()));
            self.log(None, "Group", format!("the Node {name} is Ready"));
            self.launched[index].node = Some(Node { name, uid, created: self.now, ready: true, ..Node::default() });
            self.others_changed();
        }
    }

    /// Its Node has been patched.
    pub(super) fn launched_patched(&mut self, index: usize) {
        if self.launched[index].node.as_ref().is_some_and(|node| node.annotations.contains_key(REQUEST_ANNOTATION)) {
            self.after(DRAIN, Event::LaunchedEnds(index));
        }
        self.surroundings_changed();
    }

    /// Terminates it, and lowers the desired capacity.
    pub(super) fn end_launched(&mut self, index: usize) {
        if !self.launched[index].terminated {
            self.lower(&self.launched[index].group.clone());
            self.terminate_launched(index);
        }
    }

    fn terminate_launched(&mut self, index: usize) {
        let it = &mut self.launched[index];
        (it.terminated, it.node) = (true, None);
        let message = format!("{} terminates {}", it.group, it.id);
        self.log(None, "Group", message);
        self.others_changed();
    }

    pub(super) fn lower(&mut self, group: &str) {
        if let Some(group) = self.groups.get_mut(group) {
            group.desired = group.desired.saturating_sub(1);
        }
    }

    pub(super) fn shrink(&mut self, group: &String, surplus: &Surplus) -> Outcome {
        match surplus {
            Surplus::Instance(id) => match self.launched.iter().position(|it| it.id == *id && !it.terminated) {
                Some(index) => self.end_launched(index),
                // One of the scenario's own nodes, which has a fate of its own.
                None if !self.groups.contains_key(group) => {}
                None => return Outcome::NotYet,
            },
            Surplus::Vacancy if self.describe(group, |_| true).has_vacancy() => self.lower(group),
            Surplus::Vacancy => return Outcome::NotYet,
        }
        Outcome::Done
    }

    /// The instance is `EnteringStandby` until its group's load balancers have drained it.
    pub(super) fn enter_standby(&mut self, server: usize) -> Result<(), Outcome> {
        preconditions::standby(true, self.servers[server].is_member().then(|| self.enrolment(server)).as_ref())?;
        let spec = self.scenario.group.get(&self.scenario.node[server].group);
        if spec.is_some_and(|spec| spec.standby_denied) {
            return Err(Outcome::Refused("IAM does not allow autoscaling:EnterStandby".into()));
        }
        let mut takes = spec.map_or(Duration::ZERO, |spec| spec.standby_takes);
        for balancer in self.scenario.balancer.clone().iter().filter(|it| it.is_attached()) {
            self.deregister(server, &balancer.name);
            takes = takes.max(balancer.delay);
        }
        self.targets_changed(server);
        self.servers[server].lifecycle = "EnteringStandby";
        self.after(takes, Event::InStandby(server));
        Ok(())
    }

    pub(super) fn reach_standby(&mut self, server: usize) {
        if self.servers[server].lifecycle == "EnteringStandby" {
            self.servers[server].lifecycle = "Standby";
        }
    }

    pub(super) fn exit_standby(&mut self, server: usize) -> Result<(), Outcome> {
        preconditions::standby(false, Some(&self.enrolment(server)))?;
        let ScalingGroup { name, desired, max, .. } = self.group_of(server);
        if desired >= max {
            return Err(Outcome::Refused(format!("the group {name} is at its maximum size")));
        }
        self.groups.entry(name).and_modify(|group| group.desired += 1);
        if self.servers[server].instance.state == InstanceState::Terminated {
            self.servers[server].lifecycle = "Terminated";
            return Ok(());
        }
        self.servers[server].lifecycle = "InService";
        self.attach(server);
        Ok(())
    }

    /// Auto Scaling registers an instance that enters service with the group's load balancers, running or not.
    pub(super) fn attach(&mut self, server: usize) {
        for balancer in self.group_of(server).balancers {
            self.end_bar(server, Kind::Balancer, &balancer);
            self.servers[server].targets.insert(balancer, None);
        }
        self.targets_changed(server);
    }
}
