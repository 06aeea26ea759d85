//! Inputs for unit tests, which run natively with `cargo test`.
//!
//! Each builder starts from something plausible. For what has no builder, set the field: all are public.
//!
//! ```
//! use ebbtide_sdk::*;
//!
//! let mut drain = Drain::caused_by(NoticeKind::Spot).with_pod(Pod::named("shop/db-0").with_label("tier", "database"));
//! drain.fleet_size = 40;
//! assert_eq!(drain.deadline(), Some(testing::NOW + Duration::minutes(2)));
//! ```
//!
//! [`admit`] and [`plan`] run one policy. To see it after the bundled one and on a timeline, use `ebbtide simulate`.

use crate::*;

/// The time in every input that is built here: Tuesday, 2026-03-10T14:05:00Z.
pub const NOW: Time = Time::from_unix_millis(1_773_151_500_000);

const CLUSTER: &str = "prod";
const INSTANCE: &str = "i-0123456789abcdef0";
const ZONE: &str = "us-east-1a";

/// What the policy makes of a notice that the policies before it accepted if it has a Node, and disowned if not.
pub fn admit<P: Policy>(settings: &P::Settings, arrival: &Arrival) -> Admission {
    let mut admission = Admission::default();
    match arrival.node {
        Some(_) => admission.accept("it is a Node of this cluster"),
        None => admission.disown("it is no Node of this cluster"),
    }
    P::admit(settings, arrival, &mut admission);
    admission
}

/// What the policy makes of a plain plan that answers the drain's first notice.
pub fn plan<P: Policy>(settings: &P::Settings, drain: &Drain) -> Plan {
    let cause = drain.notices.first().map(|notice| notice.key.clone()).unwrap_or_default();
    let mut plan = Plan { cause, ..Plan::default() };
    progress::plan::<P>(settings, drain, &mut plan);
    plan
}

fn node() -> Node {
    let labels = [("topology.kubernetes.io/zone".into(), ZONE.into())].into();
    Node { name: "node-a".into(), labels, ready: true, ..Node::default() }
}

fn instance() -> Instance {
    Instance { id: INSTANCE.into(), zone: ZONE.into(), ..Instance::default() }
}

impl Notice {
    /// For tests: a notice issued at [`testing::NOW`], with the deadline or hook that is usual for its kind.
    pub fn of(kind: NoticeKind) -> Self {
        let hook = Some(Hook { name: "drain".into(), group: "workers".into(), ..Hook::default() });
        let (fate, warning, hook) = match kind {
            NoticeKind::Spot | NoticeKind::CapacityReclaim => (Fate::Terminate, Some(Duration::minutes(2)), None),
            NoticeKind::Maintenance => (Fate::Reboot, Some(Duration::hours(7 * 24)), None),
            NoticeKind::TerminationHook => (Fate::Terminate, None, hook),
            NoticeKind::LaunchHook => (Fate::Unknown, None, hook),
            NoticeKind::Terminated => (Fate::Terminate, None, None),
            NoticeKind::Stopping => (Fate::Stop, None, None),
            _ => (Fate::Unknown, None, None),
        };
        let source = match kind {
            NoticeKind::Request => Source::Operator,
            NoticeKind::Eviction => Source::Webhook,
            _ => Source::Queue,
        };
        let (key, deadline) = (kind.to_string(), warning.map(|warning| NOW + warning));
        Self { key, instance_id: INSTANCE.into(), kind, source, time: NOW, fate, deadline, hook, ..Self::default() }
    }
}

impl Arrival {
    /// For tests: a notice of this kind for a Node of the cluster `prod`, whose instance has no tags.
    pub fn of(kind: NoticeKind) -> Self {
        let (node, instance) = (Some(node()), Some(instance()));
        Self { now: NOW, cluster: CLUSTER.into(), notice: Notice::of(kind), node, instance, instance_missing: false }
    }

    /// For tests: tags the instance.
    pub fn with_tag(mut self, key: &str, value: &str) -> Self {
        self.instance.get_or_insert_with(instance).tags.insert(key.into(), value.into());
        self
    }

    /// For tests: the instance is no Node here.
    pub fn without_node(self) -> Self {
        Self { node: None, ..self }
    }

    /// For tests: EC2 could not be asked about the instance.
    pub fn without_instance(self) -> Self {
        Self { instance: None, ..self }
    }
}

impl Drain {
    /// For tests: an empty Node in `us-east-1a`, with one notice of this kind.
    pub fn caused_by(kind: NoticeKind) -> Self {
        let Arrival { now, cluster, notice, node, instance, .. } = Arrival::of(kind);
        Self { now, cluster, instance_id: INSTANCE.into(), node, instance, fleet_size: 3, ..Self::default() }
            .with_notice(notice)
    }

    /// For tests: adds a notice, and brings the horizon as near as that usually does.
    pub fn with_notice(mut self, notice: Notice) -> Self {
        self.horizon.deadline = self.horizon.deadline.into_iter().chain(notice.deadline).min();
        if matches!(notice.fate, Fate::Stop | Fate::Terminate) {
            self.horizon.certainty = Certainty::Ends;
        } else if notice.deadline.is_some() && self.horizon.certainty == Certainty::Stays {
            self.horizon.certainty = Certainty::Interrupted;
        }
        self.notices.push(notice);
        self
    }

    /// For tests: puts a pod on the node.
    pub fn with_pod(mut self, pod: Pod) -> Self {
        self.pods.push(pod);
        self
    }

    /// For tests: adds a pod that has gone from the node.
    pub fn with_left(mut self, pod: Pod) -> Self {
        self.left.0.push(pod);
        self
    }

    /// For tests: adds a drain of another node, which is under way.
    pub fn with_other(mut self, node: &str, cause: NoticeKind) -> Self {
        let (node, zone, phase) = (node.into(), ZONE.into(), "Draining".into());
        self.others.0.push(OtherDrain { node, zone, cause, phase, started: Some(NOW), ..OtherDrain::default() });
        self
    }

    /// For tests: labels a namespace.
    pub fn with_namespace_label(mut self, namespace: &str, key: &str, value: &str) -> Self {
        self.namespaces.entry(namespace.into()).or_default().insert(key.into(), value.into());
        self
    }

    /// For tests: answers a look-up.
    pub fn with_found(mut self, query: Query, objects: impl IntoIterator<Item = Object>) -> Self {
        self.found.push(Found { query, objects: objects.into_iter().collect() });
        self
    }

    /// For tests: an earlier plan has remembered this.
    pub fn with_memory(mut self, key: &str, value: &str) -> Self {
        self.memory.insert(key.into(), value.into());
        self
    }

    /// For tests: labels the Node.
    pub fn with_node_label(mut self, key: &str, value: &str) -> Self {
        self.node.get_or_insert_with(node).labels.insert(key.into(), value.into());
        self
    }
}

impl Pod {
    /// For tests: a ready pod with 30 s of grace, from `NAMESPACE/NAME`, or a bare name in `default`.
    pub fn named(key: &str) -> Self {
        let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
        let (namespace, name, uid) = (namespace.into(), name.into(), format!("uid-of-{name}"));
        Self { namespace, name, uid, grace: Duration::seconds(30), ready: true, ..Self::default() }
    }

    /// For tests: adds a label.
    pub fn with_label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// For tests: adds an annotation.
    pub fn with_annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }

    /// For tests: sets what it requests.
    pub fn with_requests(self, cpu_millis: u32, memory_mib: u32) -> Self {
        Self { requests: Requests { cpu_millis, memory_mib, ..Requests::default() }, ..self }
    }

    /// For tests: gives it a successor on another node.
    pub fn with_successor(self, ready: bool) -> Self {
        Self { successor: Some(Successor { name: self.name.clone(), node: "node-b".into(), ready }), ..self }
    }

    /// For tests: gives it a controller, such as a `Job`.
    pub fn with_controller(self, kind: &str, name: &str) -> Self {
        Self { controller: Some(Controller { kind: kind.into(), name: name.into() }), ..self }
    }
}

impl Object {
    /// For tests: an object with no fields, from `NAMESPACE/NAME` or a bare name.
    pub fn named(key: &str) -> Self {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }

    /// For tests: adds a field.
    pub fn with_field(mut self, path: &str, value: &str) -> Self {
        self.fields.insert(path.into(), value.into());
        self
    }
}
