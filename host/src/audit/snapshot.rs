//! What an audit reads of a cluster. It only lists.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use ebbtide_core::drain::{Service, Workload};
use ebbtide_sdk::{Map, Node, Pod};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cluster::api::Api;
use crate::cluster::budgets::{Budget, BudgetIndex};
use crate::cluster::cache::Scope;
use crate::cluster::nodes::{self, CachedNode};
use crate::cluster::object::Object;
use crate::cluster::persistent_volumes::VolumeSpec;
use crate::cluster::scheduling::{Constraints, Free, PodSpec};
use crate::cluster::selectors::{ServiceSpec, selects};
use crate::cluster::{pods, workloads};

pub struct Snapshot {
    /// In order of name.
    pub nodes: Vec<NodeLoad>,
    /// Those that have a node and have not finished.
    pub pods: Vec<PlacedPod>,
    /// By [`PlacedPod::workload`].
    pub workloads: BTreeMap<String, Members>,
    pub namespaces: BTreeMap<String, Map>,
    /// What could not be read, and what follows from that.
    pub warnings: Vec<String>,
}

/// A node.
pub struct NodeLoad {
    pub node: Node,
    pub instance_id: Option<String>,
    /// What it offers to pods.
    pub allocatable: Free,
    /// Places in [`Snapshot::pods`].
    pub pods: Vec<usize>,
}

/// A pod.
pub struct PlacedPod {
    /// With its budgets.
    pub pod: Pod,
    /// Its node's place in [`Snapshot::nodes`].
    pub node: usize,
    /// `NAMESPACE/KIND/NAME` of its controller, or of itself as a `Pod`.
    pub workload: String,
    /// How many disruptions its first budget allows now, and whether that says `maxUnavailable: 0`.
    pub budget: Option<(u32, bool)>,
    /// Whether a Service selects it, and if so, whether one has `externalTrafficPolicy: Local`.
    pub service: Option<bool>,
    /// It has a volume that only one node can mount.
    pub exclusive_volume: bool,
    pub constraints: Constraints,
}

#[derive(Default)]
pub struct Members {
    /// Places in [`Snapshot::pods`].
    pub pods: Vec<usize>,
    /// How many of them are Ready.
    pub ready: usize,
    /// `maxUnavailable` and `maxSurge` as counts, for a Deployment, ReplicaSet or StatefulSet that could be read.
    pub strategy: Option<(u32, u32)>,
}

impl PlacedPod {
    /// Whether a drain has to move it.
    pub fn moves(&self) -> bool {
        !self.pod.mirror && !self.pod.controlled_by("DaemonSet")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: Option<Map>,
    #[serde(flatten)]
    rest: nodes::Status,
}

async fn list<T: DeserializeOwned>(api: &Api, path: &str, what: &str, take: impl FnMut(T)) -> anyhow::Result<()> {
    Scope::all(path).list(api, None, take).await.map(drop).with_context(|| format!("cannot list {what}"))
}

/// Services by one of the labels that they select on, so that a pod is not matched against all of its namespace.
#[derive(Default)]
struct ServiceIndex(HashMap<String, Vec<Service>>);

impl ServiceIndex {
    fn insert(&mut self, namespace: &str, service: Service) {
        let buckets = service.selector.iter().map(|(key, value)| format!("{namespace} {key}={value}"));
        if let Some(emptiest) = buckets.min_by_key(|bucket| self.0.get(bucket).map_or(0, Vec::len)) {
            self.0.entry(emptiest).or_default().push(service);
        }
    }

    fn selecting(&self, pod: &Pod) -> impl Iterator<Item = &Service> {
        let filed =
            pod.labels.iter().filter_map(|(key, value)| self.0.get(&format!("{} {key}={value}", pod.namespace)));
        filed.flatten().filter(|service| selects(service, &pod.labels))
    }
}

/// What refines an audit. A kubeconfig that may not list it gets a warning.
#[derive(Default)]
struct Details {
    strategies: HashMap<String, (u32, u32)>,
    services: ServiceIndex,
    /// By claim, as `NAMESPACE/NAME`.
    volumes: HashMap<String, VolumeSpec>,
    namespaces: BTreeMap<String, Map>,
    warnings: Vec<String>,
}

impl Details {
    async fn read(api: &Api) -> anyhow::Result<Self> {
        let (mut it, mut results) = (Self::default(), Vec::new());
        for kind in workloads::BUILT_IN {
            let take = |Object { metadata, spec, .. }: Object<workloads::Spec>| {
                let Workload { max_unavailable, max_surge, .. } = spec.describe(&workloads::Status::default());
                it.strategies
                    .insert(format!("{}/{kind}/{}", metadata.namespace, metadata.name), (max_unavailable, max_surge));
            };
            // A Deployment's ReplicaSets are many, and tell nothing more.
            let only = if kind == "ReplicaSet" { "?labelSelector=!pod-template-hash" } else { "" };
            let listed =
                list(api, &format!("/apis/apps/v1/{}s{only}", kind.to_lowercase()), &format!("{kind}s"), take).await;
            results.push((listed, "the default strategy is assumed"));
        }
        let take = |Object { metadata, spec, .. }: Object<ServiceSpec>| {
            it.services.insert(&metadata.namespace, spec.into());
        };
        results.push((list(api, "/api/v1/services", "Services", take).await, "no missing preStop is found"));
        let take = |Object { spec, .. }: Object<VolumeSpec>| {
            it.volumes.extend(spec.claim().zip(Some(spec)));
        };
        results.push((list(api, "/api/v1/persistentvolumes", "volumes", take).await, "no local volume is found"));
        let take = |Object { metadata, .. }: Object| drop(it.namespaces.insert(metadata.name, metadata.labels));
        results.push((list(api, "/api/v1/namespaces", "namespaces", take).await, "policies see no labels on them"));
        for (result, loss) in results {
            match result {
                Err(error) if super::installed::is_forbidden(&error) => it.warnings.push(format!("{error}, so {loss}")),
                other => other?,
            }
        }
        Ok(it)
    }
}

impl Snapshot {
    /// `progress` hears how many pods have been read.
    pub async fn read(api: &Api, progress: impl Fn(usize)) -> anyhow::Result<Self> {
        let mut loads = Vec::new();
        let take = |Object { metadata, spec, status }: Object<nodes::Spec, NodeStatus>| {
            let CachedNode { node, instance_id, .. } =
                CachedNode::new(Object { metadata, spec, status: status.rest }, None);
            let allocatable = Free::of(status.allocatable.as_ref());
            loads.push(NodeLoad { node, instance_id, allocatable, pods: Vec::new() });
        };
        list(api, "/api/v1/nodes", "nodes", take).await?;
        loads.sort_by(|a, b| a.node.name.cmp(&b.node.name));
        let mut budgets = BudgetIndex::default();
        let take = |object| budgets.insert(&Budget::new(object));
        list(api, "/apis/policy/v1/poddisruptionbudgets", "budgets", take).await?;
        let Details { strategies, services, volumes, namespaces, warnings } = Details::read(api).await?;

        let (mut placed_pods, mut workloads) = (Vec::new(), BTreeMap::<String, Members>::new());
        let take = |Object { metadata, spec, status }: Object<PodSpec<pods::Spec>, pods::Status>| {
            let Ok(node) = loads.binary_search_by(|load| load.node.name.cmp(&spec.rest.node_name)) else { return };
            let mut pod = pods::convert(Object { metadata, spec: spec.rest, status });
            if pod.finished || pod.stops_by.is_some() {
                return;
            }
            let selecting = budgets.selecting(&pod);
            let budget = selecting.first().map(|budget| (budget.allowed.max(0) as u32, budget.frozen));
            pod.budgets = selecting.into_iter().map(|budget| budget.name).collect();
            let mounted =
                Vec::from_iter(pod.claims.iter().map(|claim| volumes.get(&format!("{}/{claim}", pod.namespace))));
            let is_shared = |volume: &VolumeSpec| volume.access_modes.iter().any(|mode| mode.ends_with("Many"));
            let reach = mounted.iter().flatten().filter_map(|volume| volume.node_affinity.required.clone());
            let workload = pod.workload().unwrap_or_else(|| format!("{}/Pod/{}", pod.namespace, pod.name));
            let new = || Members { strategy: strategies.get(&workload).copied(), ..Members::default() };
            let members = workloads.entry(workload.clone()).or_insert_with(new);
            members.pods.push(placed_pods.len());
            members.ready += usize::from(pod.ready);
            loads[node].pods.push(placed_pods.len());
            placed_pods.push(PlacedPod {
                service: services.selecting(&pod).map(|service| !service.local_ports.is_empty()).max(),
                exclusive_volume: mounted.iter().any(|volume| !volume.is_some_and(is_shared)),
                constraints: Constraints::new(&pod, spec.placement, reach.collect()),
                pod,
                node,
                workload,
                budget,
            });
            progress(placed_pods.len());
        };
        list(api, "/api/v1/pods", "pods", take).await?;
        Ok(Self { nodes: loads, pods: placed_pods, workloads, namespaces, warnings })
    }

    /// How many pods these nodes have.
    pub fn pods_on(&self, nodes: &[usize]) -> usize {
        nodes.iter().map(|node| self.nodes[*node].pods.len()).sum()
    }

    /// The place of a node, by its name or its instance's id.
    pub fn find(&self, word: &str) -> Option<usize> {
        self.nodes.iter().position(|load| load.node.name == word || load.instance_id.as_deref() == Some(word))
    }
}
