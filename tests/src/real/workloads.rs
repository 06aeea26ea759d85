//! The services whose requests are counted, and their manifests.

use std::time::Duration;

use serde_json::{Value, json};

use super::{APP_IMAGE, Layout};
use crate::merge;

/// The port that the app listens on.
pub(super) const APP_PORT: u16 = 8080;
/// Names a pod's workload. Not a label, since a handler may take those off.
pub(super) const WORKLOAD_ANNOTATION: &str = "harm.test/workload";

/// Where a workload's pods begin.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    /// One on the leaving node, and two elsewhere.
    Spread,
    /// Two, on nodes that stay.
    Away,
    /// This many, all on the leaving node.
    Leaving(usize),
    /// A StatefulSet of three, one on each node.
    Members,
}

/// How the load balancer reaches a workload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Route {
    /// Through a NodePort of any node.
    Cluster,
    /// Through the NodePort of a node that has one of its pods.
    Local,
    /// At its pods' addresses.
    Ip,
}

/// What else has a say in a workload's pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Guard {
    None,
    MaxUnavailable,
    MinAvailable,
    OneAtATime,
    Autoscaler,
    GitOps,
    /// A ResourceQuota with room for its own pods and no more.
    FullQuota,
}

/// A service under load.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// The name of its objects and of its target group.
    pub name: &'static str,
    /// What it is, for tables.
    pub about: &'static str,
    place: Place,
    pre_stop: bool,
    grace: u32,
    /// How long after its registration an `ip` target turns healthy.
    pub(super) healthy_after: Duration,
    pub(super) route: Route,
    pub(super) guard: Guard,
}

/// All that there are.
pub const WORKLOADS: [Workload; 18] = {
    use Place::{Away, Leaving, Members, Spread};
    [
        Workload::new("away", "no pod on the node", Away),
        Workload::new("web", "3 replicas, a budget", Spread).guard(Guard::MaxUnavailable),
        Workload::new("nosleep", "3 replicas, no `preStop`", Spread).without_pre_stop(),
        Workload::new("ip", "the same in an `ip` target group", Spread).without_pre_stop().route(Route::Ip),
        Workload::new("single", "1 replica", Leaving(1)),
        Workload::new("single-hpa", "1 replica, an autoscaler", Leaving(1)).guard(Guard::Autoscaler),
        Workload::new("single-gitops", "1 replica, re-applied", Leaving(1)).guard(Guard::GitOps),
        Workload::new("single-pdb", "1 replica, `minAvailable: 1`", Leaving(1)).guard(Guard::MinAvailable),
        Workload { grace: 300, ..Workload::new("single-grace", "1 replica, 300 s of grace", Leaving(1)) },
        Workload {
            healthy_after: Duration::from_secs(30),
            ..Workload::new("single-ip", "1 replica, no `preStop`, a slow `ip` target", Leaving(1))
                .without_pre_stop()
                .route(Route::Ip)
        },
        Workload::new("single-quota", "1 replica, a full quota", Leaving(1)).guard(Guard::FullQuota),
        Workload::new("pair", "2 replicas on the node", Leaving(2)),
        Workload::new("pair-pdb", "the same with a budget", Leaving(2)).guard(Guard::MaxUnavailable),
        Workload::new("pair-in-turn", "the same with `one-at-a-time`", Leaving(2)).guard(Guard::OneAtATime),
        Workload::new("quorum", "a StatefulSet that needs 2 of 3", Members),
        Workload::new("local", "3 replicas, `Local` traffic", Spread).route(Route::Local),
        Workload::new("local-nosleep", "the same with no `preStop`", Spread).without_pre_stop().route(Route::Local),
        Workload::new("local-single", "1 replica, `Local` traffic", Leaving(1)).route(Route::Local),
    ]
};

impl Workload {
    const fn new(name: &'static str, about: &'static str, place: Place) -> Self {
        Self {
            name,
            about,
            place,
            pre_stop: true,
            grace: 30,
            healthy_after: Duration::ZERO,
            route: Route::Cluster,
            guard: Guard::None,
        }
    }

    const fn guard(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    const fn route(self, route: Route) -> Self {
        Self { route, ..self }
    }

    const fn without_pre_stop(self) -> Self {
        Self { pre_stop: false, ..self }
    }

    /// The workload of this name.
    pub fn named(name: &str) -> Option<Self> {
        WORKLOADS.into_iter().find(|workload| workload.name == name)
    }

    /// Whether its budget refuses every eviction, unless there is an extra pod.
    pub fn forbids_eviction(&self) -> bool {
        self.guard == Guard::MinAvailable
    }

    /// Its NodePort, and the port of its load balancer on loopback.
    pub(super) fn port(&self) -> u16 {
        (30_001..).zip(WORKLOADS).find(|(_, other)| other.name == self.name).expect("a known workload").0
    }

    pub(super) fn replicas(&self) -> usize {
        match self.place {
            Place::Spread | Place::Members => 3,
            Place::Away => 2,
            Place::Leaving(count) => count,
        }
    }

    /// The node of each pod at the start.
    pub(super) fn nodes<'a>(&self, layout: &Layout<'a>) -> Vec<&'a str> {
        let (leaving, staying) = (std::iter::once(layout.leaving), layout.staying.iter().copied());
        let machines: Vec<_> = match self.place {
            Place::Spread | Place::Members => leaving.chain(staying).collect(),
            Place::Away => staying.collect(),
            Place::Leaving(_) => leaving.cycle().take(self.replicas()).collect(),
        };
        machines.into_iter().take(self.replicas()).map(|machine| machine.name.as_str()).collect()
    }

    fn object(&self, version: &str, kind: &str, spec: Value) -> Value {
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": self.name}, "spec": spec})
    }

    /// Its Deployment or StatefulSet.
    pub(super) fn controller(&self, layout: &Layout) -> Value {
        let mut spec = json!({
            "replicas": self.replicas(), "selector": {"matchLabels": {"app": self.name}}, "template": self.pod(layout),
        });
        if self.place != Place::Members {
            return self.object("apps/v1", "Deployment", spec);
        }
        spec["podManagementPolicy"] = "Parallel".into();
        self.object("apps/v1", "StatefulSet", spec)
    }

    /// Its other objects.
    pub(super) fn companions(&self) -> Vec<Value> {
        let service = json!({
            "type": "NodePort", "selector": {"app": self.name}, "ports": [{"port": APP_PORT, "nodePort": self.port()}],
            "externalTrafficPolicy": if self.route == Route::Local { "Local" } else { "Cluster" },
        });
        let mut objects = vec![self.object("v1", "Service", service)];
        let budget = |key: &str| {
            let spec = json!({"selector": {"matchLabels": {"app": self.name}}, key: 1});
            self.object("policy/v1", "PodDisruptionBudget", spec)
        };
        match self.guard {
            Guard::MaxUnavailable => objects.push(budget("maxUnavailable")),
            Guard::MinAvailable => objects.push(budget("minAvailable")),
            // There are no metrics, but an autoscaler needs none to enforce its bounds.
            Guard::Autoscaler => {
                let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name});
                let spec = json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 1});
                objects.push(self.object("autoscaling/v2", "HorizontalPodAutoscaler", spec));
            }
            // All workloads share a namespace, so a priority class tells its pods apart.
            Guard::FullQuota => {
                let (version, metadata) = ("scheduling.k8s.io/v1", json!({"name": self.name}));
                objects.push(json!({"apiVersion": version, "kind": "PriorityClass", "metadata": metadata, "value": 0}));
                let class = json!({"scopeName": "PriorityClass", "operator": "In", "values": [self.name]});
                let spec = json!({"hard": {"pods": self.replicas()}, "scopeSelector": {"matchExpressions": [class]}});
                objects.push(self.object("v1", "ResourceQuota", spec));
            }
            Guard::None | Guard::OneAtATime | Guard::GitOps => {}
        }
        for (ordinal, address) in self.members().enumerate() {
            let name = format!("{}-{ordinal}", self.name);
            let spec = json!({
                "clusterIP": address, "ports": [{"port": APP_PORT}], "publishNotReadyAddresses": true,
                "selector": {"statefulset.kubernetes.io/pod-name": name},
            });
            objects.push(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}));
        }
        objects
    }

    /// There is no DNS, so each member has a Service at a fixed address, in the range that is not handed out.
    fn members(&self) -> impl Iterator<Item = String> {
        (10..13).filter(|_| self.place == Place::Members).map(|host| format!("10.79.0.{host}"))
    }

    fn pod(&self, layout: &Layout) -> Value {
        let startup = if matches!(self.place, Place::Spread | Place::Away) { 2 } else { 10 };
        let mut args = vec!["serve".into(), format!("--startup={startup}")];
        args.extend(self.members().map(|address| format!("--member={address}:{APP_PORT}")));
        let mut container = json!({
            "name": "app", "image": APP_IMAGE, "imagePullPolicy": "Never", "args": args,
            "ports": [{"containerPort": APP_PORT}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": APP_PORT}, "periodSeconds": 1, "timeoutSeconds": 3},
        });
        if self.pre_stop {
            container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 5}}});
        }
        let (labels, hostname) = (json!({"app": self.name}), "kubernetes.io/hostname");
        let preference =
            json!({"matchExpressions": [{"key": hostname, "operator": "In", "values": self.nodes(layout)}]});
        let mut pod = json!({
            "metadata": {"labels": labels, "annotations": {WORKLOAD_ANNOTATION: self.name}},
            "spec": {
                "containers": [container], "dnsPolicy": "Default", "automountServiceAccountToken": false,
                "terminationGracePeriodSeconds": self.grace,
                "priorityClassName": (self.guard == Guard::FullQuota).then_some(self.name),
                "affinity": {"nodeAffinity": {
                    "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}],
                }},
            },
        });
        if !matches!(self.place, Place::Leaving(_)) {
            pod["spec"]["topologySpreadConstraints"] = json!([{
                "maxSkew": 1, "topologyKey": hostname, "nodeTaintsPolicy": "Honor",
                "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": labels},
            }]);
        }
        if self.guard == Guard::OneAtATime {
            merge(&mut pod, json!({"metadata": {"annotations": {"ebbtide.dev/one-at-a-time": self.name}}}));
        }
        pod
    }
}
