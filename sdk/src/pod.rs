//! Pods: what a policy sees of one, and what it may say about it.

use crate::shapes::is_default;
use std::collections::BTreeMap;

use crate::{Duration, Map, Successor, Time};

/// Before ordinary pods. Waves go in rising order, and any number is a wave.
pub const FIRST: i32 = -100;
/// Ordinary pods.
pub const NORMAL: i32 = 0;
/// The last of the workloads, while the system pods that they need still run.
pub const LAST: i32 = 100;
/// System-critical pods.
pub const CRITICAL: i32 = 200;
/// DaemonSet pods that asked to be stopped, such as log shippers.
pub const DAEMONS: i32 = 300;
/// ebbtide's own pods.
pub const EBBTIDE: i32 = 400;

record! {
    /// A pod on the leaving node. Its containers and their environment are never shown.
    #[derive(Default)]
    pub struct Pod {
        /// Its namespace.
        pub namespace: String,
        /// Its name.
        pub name: String,
        /// Its UID.
        pub uid: String,
        /// Its labels.
        #[serde(skip_serializing_if = "is_default")]
        pub labels: Map,
        /// Its annotations, without those over 1 KiB and kubectl's copy of the manifest.
        #[serde(skip_serializing_if = "is_default")]
        pub annotations: Map,
        /// Its controller. A Deployment's pods name the Deployment, not the ReplicaSet.
        #[serde(skip_serializing_if = "is_default")]
        pub controller: Option<Controller>,
        /// Its scheduling priority.
        #[serde(skip_serializing_if = "is_default")]
        pub priority: i32,
        /// Its `terminationGracePeriodSeconds`.
        pub grace: Duration,
        /// Whether its `Ready` condition is true.
        #[serde(skip_serializing_if = "is_default")]
        pub ready: bool,
        /// Whether it has succeeded or failed.
        #[serde(skip_serializing_if = "is_default")]
        pub finished: bool,
        /// Whether its `restartPolicy` is `Never` or `OnFailure`, as that of a Job's pod is.
        #[serde(skip_serializing_if = "is_default")]
        pub runs_to_completion: bool,
        /// Whether it mirrors a static pod. Those cannot be evicted.
        #[serde(skip_serializing_if = "is_default")]
        pub mirror: bool,
        /// Once it is terminating: when its grace runs out.
        #[serde(skip_serializing_if = "is_default")]
        pub stops_by: Option<Time>,
        /// Its address, unless it shares the node's.
        #[serde(skip_serializing_if = "is_default")]
        pub ip: Option<String>,
        /// The PersistentVolumeClaims that it mounts.
        #[serde(skip_serializing_if = "is_default")]
        pub claims: Vec<String>,
        /// The PodDisruptionBudgets of its namespace that select it.
        #[serde(skip_serializing_if = "is_default")]
        pub budgets: Vec<String>,
        /// Whether one of its containers has a `preStop` hook.
        #[serde(skip_serializing_if = "is_default")]
        pub pre_stop: bool,
        /// Whether it listens on a port of the node.
        #[serde(skip_serializing_if = "is_default")]
        pub host_port: bool,
        /// What its containers request together.
        #[serde(skip_serializing_if = "is_default")]
        pub requests: Requests,
        /// For a pod of [`Drain::left`](crate::Drain::left) that [was replicated](Pod::is_replicated): the pod in its
        /// place, once there is one.
        #[serde(skip_serializing_if = "is_default")]
        pub successor: Option<Successor>,
    }

    /// A pod's resource requests.
    #[derive(Default)]
    pub struct Requests {
        /// Thousandths of a core.
        #[serde(skip_serializing_if = "is_default")]
        pub cpu_millis: u32,
        /// Memory in MiB.
        #[serde(skip_serializing_if = "is_default")]
        pub memory_mib: u32,
        /// Extended resources, such as `nvidia.com/gpu`.
        #[serde(skip_serializing_if = "is_default")]
        pub devices: BTreeMap<String, u32>,
    }

    /// What manages a pod.
    #[derive(Default)]
    pub struct Controller {
        /// Such as `Deployment`, `StatefulSet`, `DaemonSet` or `Job`.
        pub kind: String,
        /// Its name, in the pod's namespace.
        pub name: String,
    }

    /// How one pod leaves.
    #[derive(Default)]
    pub struct PodPlan {
        /// It goes once all lower waves have gone.
        #[serde(skip_serializing_if = "is_default")]
        pub wave: i32,
        /// It is left on the node.
        #[serde(skip_serializing_if = "is_default")]
        pub stay: bool,
        /// Replaces its own grace period.
        #[serde(skip_serializing_if = "is_default")]
        pub grace: Option<Duration>,
        /// Pods of this node with the same name here go one at a time.
        #[serde(skip_serializing_if = "is_default")]
        pub serial: Option<String>,
        /// It may run on for this long from the start of the drain, in the hope that it finishes.
        #[serde(skip_serializing_if = "is_default")]
        pub wait: Duration,
        /// If its Deployment would be left short without it, a successor must be available first. The daemon's config
        /// has to allow `relabel_pods`.
        #[serde(skip_serializing_if = "is_default")]
        pub replace_first: bool,
        /// It waits while its workload lacks as many pods as it may, counted over all nodes, and while it is the last
        /// Ready pod of several or is needed for a quorum.
        #[serde(skip_serializing_if = "is_default")]
        pub paced: bool,
        /// Replaces how many pods its workload may lack.
        #[serde(skip_serializing_if = "is_default")]
        pub max_unavailable: Option<u32>,
        /// It leaves its Services this long before its eviction. The daemon's config has to allow `relabel_pods`.
        #[serde(skip_serializing_if = "is_default")]
        pub traffic_first: Duration,
        /// Whether load balancers reach it through its own node. By default: if a Service of it has
        /// `externalTrafficPolicy: Local`. See [`LoadBalancers::local_wait`](crate::LoadBalancers::local_wait).
        #[serde(skip_serializing_if = "is_default")]
        pub local_traffic: Option<bool>,
        /// Why, for `explain` and `simulate`.
        #[serde(skip_serializing_if = "is_default")]
        pub reason: String,
        /// While `wave` has this value, it is a default that nobody asked for. Such a wave waits at most 20 s for earlier
        /// pods whose evictions are refused. Any other wave waits for as long as it takes.
        #[serde(skip_serializing_if = "is_default")]
        pub imposed_wave: Option<i32>,
        /// What is wrong with the pod's annotations. The pod gets an Event that says so.
        #[serde(skip_serializing_if = "is_default")]
        pub warning: String,
        /// It is not evicted while this gives a reason. Its last moment and `ebbtide let-go` override that.
        #[serde(skip_serializing_if = "is_default")]
        pub hold: Option<String>,
        /// Put on it once the drain has started, and before its eviction. Each keeps its first value until the drain is
        /// undone. The daemon's config has to list the keys in `allow.annotate_pods`.
        #[serde(skip_serializing_if = "is_default")]
        pub annotations: Map,
    }
}

impl Pod {
    /// `NAMESPACE/NAME`, its key in a plan.
    pub fn key(&self) -> String {
        [self.namespace.as_str(), "/", &self.name].concat()
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// Whether the label has this value.
    pub fn has_label(&self, key: &str, value: &str) -> bool {
        self.label(key) == Some(value)
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Whether its controller is of this kind.
    pub fn controlled_by(&self, kind: &str) -> bool {
        self.controller.as_ref().is_some_and(|controller| controller.kind == kind)
    }

    /// Whether it is a long-running pod that its controller, of whatever kind, would start again on another node.
    pub fn is_replicated(&self) -> bool {
        let is_bound = self.mirror || self.controlled_by("DaemonSet");
        self.controller.is_some() && !is_bound && !self.runs_to_completion && !self.controlled_by("Job")
    }

    /// For a pod that has left: whether its successor is Ready.
    pub fn is_back(&self) -> bool {
        self.successor.as_ref().is_some_and(|successor| successor.ready)
    }

    /// `NAMESPACE/KIND/NAME` of its controller.
    pub fn workload(&self) -> Option<String> {
        let controller = self.controller.as_ref()?;
        Some([self.namespace.as_str(), "/", &controller.kind, "/", &controller.name].concat())
    }
}

impl PodPlan {
    /// Puts the pod in a wave.
    pub fn wave(&mut self, wave: i32) -> &mut Self {
        (self.wave, self.imposed_wave) = (wave, None);
        self
    }

    /// Leaves the pod on the node.
    pub fn stay(&mut self) -> &mut Self {
        self.stay = true;
        self
    }

    /// Evicts a pod that would have stayed, such as a DaemonSet's.
    pub fn evict(&mut self) -> &mut Self {
        self.stay = false;
        self
    }

    /// Replaces the pod's grace period.
    pub fn grace(&mut self, grace: Duration) -> &mut Self {
        self.grace = Some(grace);
        self
    }

    /// Takes turns with the other pods that are marked so.
    pub fn one_at_a_time(&mut self) -> &mut Self {
        self.one_at_a_time_in("default")
    }

    /// Takes turns with the other pods of this group.
    pub fn one_at_a_time_in(&mut self, group: impl Into<String>) -> &mut Self {
        self.serial = Some(group.into());
        self
    }

    /// Lets the pod finish by itself, for up to `limit` from the start of the drain.
    pub fn let_finish(&mut self, limit: Duration) -> &mut Self {
        self.wait = limit;
        self
    }

    /// See [`PodPlan::replace_first`](#structfield.replace_first).
    pub fn replace_first(&mut self) -> &mut Self {
        self.replace_first = true;
        self
    }

    /// Lets at most `count` pods of its workload be missing at a time, over all nodes.
    pub fn pace(&mut self, count: u32) -> &mut Self {
        (self.paced, self.max_unavailable) = (true, Some(count));
        self
    }

    /// Takes the pod out of its Services this long before it is evicted.
    pub fn traffic_first(&mut self, span: Duration) -> &mut Self {
        self.traffic_first = span;
        self
    }

    /// Keeps the pod running for now, while the others go.
    pub fn hold(&mut self, reason: impl Into<String>) -> &mut Self {
        self.hold = Some(reason.into());
        self
    }

    /// See [`PodPlan::annotations`](#structfield.annotations).
    pub fn annotate(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.annotations.insert(key.into(), value.into());
        self
    }

    /// Says why.
    pub fn because(&mut self, reason: impl Into<String>) -> &mut Self {
        self.reason = reason.into();
        self
    }
}
