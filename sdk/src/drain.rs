//! Everything that a policy sees when it plans.

use std::collections::BTreeMap;

use crate::shapes::is_default;
use crate::{Followed, Found, Instance, Map, Node, Notice, NoticeKind, OtherDrain, Pod, RunResult, Time};

words! {
    /// What AWS does with the instance, whatever becomes of the drain.
    pub enum Certainty {
        /// Nothing, or nothing yet: an operator has asked, or AWS has only given advice.
        Stays = "stays",
        /// It takes the instance out of service for a while, as for a reboot.
        Interrupted = "interrupted",
        /// It stops or terminates the instance.
        Ends = "ends",
    }
}

record! {
    /// How sure and how near the instance's end is. The host goes by the same answer.
    #[derive(Default)]
    pub struct Horizon {
        /// By all notices in force together.
        pub certainty: Certainty,
        /// When AWS stops waiting: its earliest deadline, or the longest that a hook can be kept alive.
        #[serde(skip_serializing_if = "is_default")]
        pub deadline: Option<Time>,
    }

    /// What [`Policy::plan`](crate::Policy::plan) sees.
    #[derive(Default)]
    pub struct Drain {
        /// The time of the decision.
        pub now: Time,
        /// The cluster's name, from the daemon's config.
        pub cluster: String,
        /// The EC2 instance id.
        pub instance_id: String,
        /// The notices in force, oldest first.
        pub notices: Vec<Notice>,
        /// What they mean for the instance.
        #[serde(skip_serializing_if = "is_default")]
        pub horizon: Horizon,
        /// The instance's Node, if it has one.
        pub node: Option<Node>,
        /// The instance, if known.
        pub instance: Option<Instance>,
        /// The pods on the node.
        pub pods: Vec<Pod>,
        /// For the budgets that select those pods, by `NAMESPACE/NAME`: how many disruptions each allows now.
        pub budgets: BTreeMap<String, i32>,
        /// Those of them that say `maxUnavailable: 0`, which may mean "never touch this".
        #[serde(skip_serializing_if = "is_default")]
        pub frozen_budgets: Vec<String>,
        /// Whether the daemon's config allows `relabel_pods`.
        #[serde(skip_serializing_if = "is_default")]
        pub may_relabel: bool,
        /// The claims, as `NAMESPACE/NAME`, whose volumes are attached to the node.
        pub volumes: Vec<String>,
        /// The load balancers that are known to hold the instance.
        pub targets: Vec<Target>,
        /// How many of the cluster's Nodes can take pods, with those that could until a drain cordoned them.
        pub fleet_size: u32,
        /// When the drain got its turn, if it has.
        pub started: Option<Time>,
        /// How many pods of each [workload](Pod::workload) have landed on the node since it was cordoned.
        pub late_pods: BTreeMap<String, u32>,
        /// What is going wrong now, by subject: a pod's key, or a step such as `mark` or `deregister`.
        pub setbacks: BTreeMap<String, String>,
        /// The latest result of each finished run, by the run's name.
        pub results: BTreeMap<String, RunResult>,
        /// The labels of the pods' namespaces, by name. Empty if RBAC does not let the daemon read them.
        #[serde(skip_serializing_if = "is_default")]
        pub namespaces: BTreeMap<String, Map>,
        /// The pods that have been told to stop in this round, or have gone, each with its [`Pod::successor`]. Of what
        /// else they had, only their names, UIDs, controllers and labels are kept.
        #[serde(skip_serializing_if = "Followed::is_unset")]
        pub left: Followed<Pod>,
        /// Up to 32 of the other drains whose nodes are out of service or about to be, those under way first.
        #[serde(skip_serializing_if = "Followed::is_unset")]
        pub others: Followed<OtherDrain>,
        /// The answers to the last plan's look-ups: see [`Plan::look_up`](crate::Plan::look_up).
        #[serde(skip_serializing_if = "is_default")]
        pub found: Vec<Found>,
        /// What earlier plans of this round have [remembered](crate::Plan::remember).
        #[serde(skip_serializing_if = "is_default")]
        pub memory: Map,
    }

    /// The instance's place in one load balancer.
    #[derive(Default)]
    pub struct Target {
        /// A target group's ARN, or a classic load balancer's name.
        pub balancer: String,
        /// The port. A classic load balancer has none.
        pub port: Option<u16>,
        /// Whether it has been deregistered and is draining.
        pub draining: bool,
        /// Whether it is known to be healthy.
        pub healthy: bool,
        /// Its health has not been read, or could not be.
        #[serde(skip_serializing_if = "is_default")]
        pub health_unknown: bool,
        /// How many other instances are known to be healthy there, and to be able to take over its traffic.
        pub healthy_others: u32,
        /// Its zone, if only instances in that zone count: cross-zone balancing is off, or is not known to be on.
        #[serde(skip_serializing_if = "is_default")]
        pub zone: Option<String>,
    }
}

impl Target {
    /// Whether it may be taking traffic: it is healthy, or not known not to be.
    pub fn may_be_healthy(&self) -> bool {
        self.healthy || self.health_unknown
    }
}

impl Drain {
    /// The pods on the node.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter()
    }

    /// The pods on the node, and those that have gone from it in this round.
    pub fn all_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods().chain(self.left.iter().filter(|left| self.pods().all(|pod| pod.uid != left.uid)))
    }

    /// The value of a label of the pod's namespace.
    pub fn namespace_label(&self, pod: &Pod, key: &str) -> Option<&str> {
        self.namespaces.get(&pod.namespace)?.get(key).map(String::as_str)
    }

    /// What an earlier plan of this round has [remembered](crate::Plan::remember).
    pub fn recall(&self, key: &str) -> Option<&str> {
        self.memory.get(key).map(String::as_str)
    }

    /// The notice with this key, such as [`Plan::cause`](crate::Plan::cause).
    pub fn notice(&self, key: &str) -> Option<&Notice> {
        self.notices.iter().find(|notice| notice.key == key)
    }

    /// Whether a notice of this kind is in force.
    pub fn has(&self, kind: NoticeKind) -> bool {
        self.notices.iter().any(|notice| notice.kind == kind)
    }

    /// The earliest time at which AWS will act.
    pub fn deadline(&self) -> Option<Time> {
        self.notices.iter().filter_map(|notice| notice.deadline).min()
    }

    /// The availability zone, by the Node's label or else by EC2.
    pub fn zone(&self) -> Option<&str> {
        let by_label = self.node.as_ref().and_then(Node::zone);
        by_label.or(self.instance.as_ref().map(|instance| instance.zone.as_str()))
    }

    /// The Auto Scaling group, by a hook or else by the instance's tag.
    pub fn group(&self) -> Option<&str> {
        let by_hook = self.notices.iter().find_map(|notice| Some(notice.hook.as_ref()?.group.as_str()));
        by_hook.or(self.instance.as_ref().and_then(Instance::group))
    }
}
