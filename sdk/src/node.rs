//! The machine that is leaving, as Kubernetes and as EC2 see it.

use crate::{Map, Time};

words! {
    /// An EC2 instance's state.
    pub enum InstanceState {
        /// Running.
        Running = "running",
        /// Starting.
        Pending = "pending",
        /// Stopping.
        Stopping = "stopping",
        /// Stopped.
        Stopped = "stopped",
        /// On its way to [`Self::Terminated`].
        ShuttingDown = "shutting-down",
        /// Gone for good.
        Terminated = "terminated",
    }
}

words! {
    /// What a taint does to pods that do not tolerate it.
    pub enum TaintEffect {
        /// None is scheduled.
        NoSchedule = "NoSchedule",
        /// The scheduler avoids the node.
        PreferNoSchedule = "PreferNoSchedule",
        /// Kubernetes deletes them, whatever their budgets say.
        NoExecute = "NoExecute",
    }
}

record! {
    /// A Kubernetes Node.
    #[derive(Default)]
    pub struct Node {
        /// Its name.
        pub name: String,
        /// Its UID.
        pub uid: String,
        /// When the object was created.
        pub created: Time,
        /// Its labels.
        pub labels: Map,
        /// Its annotations, without those over 1 KiB.
        pub annotations: Map,
        /// Its taints, by key.
        pub taints: std::collections::BTreeMap<String, Taint>,
        /// Whether it is cordoned.
        pub cordoned: bool,
        /// Whether its `Ready` condition is true.
        pub ready: bool,
        /// Whether that condition is `Unknown`, because its kubelet has stopped reporting.
        #[serde(skip_serializing_if = "crate::shapes::is_default")]
        pub unreachable: bool,
        /// Changes when the machine restarts.
        pub boot_id: String,
    }

    /// A taint, without its key.
    #[derive(Default)]
    pub struct Taint {
        /// Its value, often empty.
        pub value: String,
        /// Its effect.
        pub effect: TaintEffect,
    }

    /// An EC2 instance.
    #[derive(Default)]
    pub struct Instance {
        /// Its id.
        pub id: String,
        /// Its state when ebbtide last looked.
        pub state: InstanceState,
        /// When it last started.
        pub launched: Time,
        /// Such as `m7g.large`.
        pub instance_type: String,
        /// Its availability zone.
        pub zone: String,
        /// Its primary private address; empty once it is terminated.
        pub private_ip: String,
        /// Its private DNS name; empty once it is terminated.
        pub private_dns: String,
        /// Its tags.
        pub tags: Map,
    }
}

impl Node {
    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// Whether the label has this value.
    pub fn has_label(&self, key: &str, value: &str) -> bool {
        self.label(key) == Some(value)
    }

    /// Whether it has all these labels.
    pub fn matches(&self, selector: &Map) -> bool {
        selector.iter().all(|(key, value)| self.has_label(key, value))
    }

    /// Its availability zone, by the standard label.
    pub fn zone(&self) -> Option<&str> {
        self.label("topology.kubernetes.io/zone")
    }
}

impl Taint {
    /// A taint to put in a plan.
    pub fn new(value: impl Into<String>, effect: TaintEffect) -> Self {
        Self { value: value.into(), effect }
    }
}

impl Instance {
    /// The value of a tag.
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.get(key).map(String::as_str)
    }

    /// The key of the tag that says that it belongs to this cluster, if it has one.
    pub fn cluster_tag(&self, cluster: &str) -> Option<&str> {
        let names_it = |key: &str, value: &str| match key {
            "eks:cluster-name" | "aws:eks:cluster-name" => value == cluster,
            _ => key.strip_prefix("kubernetes.io/cluster/") == Some(cluster),
        };
        self.tags.iter().find(|(key, value)| names_it(key, value)).map(|(key, _)| key.as_str())
    }

    /// Its Auto Scaling group.
    pub fn group(&self) -> Option<&str> {
        self.tag("aws:autoscaling:groupName")
    }
}
