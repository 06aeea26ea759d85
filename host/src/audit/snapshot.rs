//! What an audit reads of a cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Context;
use ebbtide_core::drain::{Service, Workload};
use ebbtide_sdk::{Map, Node, Pod};
use serde::Deserialize;

use super::details::{ACCEPT_ANNOTATION, Detail, Details, list};
use super::relabelling::Obstacles;
use super::room::Pending;
use crate::cluster::api::Api;
use crate::cluster::budgets::{Budget, BudgetIndex};
use crate::cluster::node::{self, CachedNode};
use crate::cluster::object::Object;
use crate::cluster::persistent_volumes::VolumeSpec;
use crate::cluster::pods::{self, PodObject};
use crate::cluster::quotas;
use crate::cluster::scheduling::{Constraints, Footprint, Free, PodRules, PodSpec};

#[derive(Default)]
pub struct Snapshot {
    /// In order of name.
    pub nodes: Vec<NodeLoad>,
    /// Those that have a node and have not finished.
    pub pods: Vec<PlacedPod>,
    /// By [`PlacedPod::workload`].
    pub workloads: BTreeMap<String, Members>,
    pub services: Vec<ServiceLoad>,
    pub namespaces: BTreeMap<String, Map>,
    /// What RBAC has not let it list.
    pub unread: BTreeSet<Detail>,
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

pub struct ServiceLoad {
    pub name: String,
    pub service: Service,
    /// Its Ready pods, by their place in [`Snapshot::pods`].
    pub endpoints: Vec<usize>,
}

/// A pod.
pub struct PlacedPod {
    /// With its budgets.
    pub pod: Pod,
    /// Its node's place in [`Snapshot::nodes`].
    pub node: usize,
    /// `NAMESPACE/KIND/NAME` of its controller, or of itself as a `Pod`.
    pub workload: String,
    /// The first of its budgets.
    pub budget: Option<BudgetState>,
    /// Places in [`Snapshot::services`].
    pub services: Vec<usize>,
    /// It has a volume that only one node can mount.
    pub exclusive_volume: bool,
    /// As [`pods::Spec::local_data`].
    pub local_data: Vec<String>,
    pub constraints: Constraints,
    pub footprint: Footprint,
    pub obstacles: Obstacles,
    /// What keeps its successor away wherever there is room.
    pub barred: Option<Pending>,
    pub may_be_over_quota: bool,
}

#[derive(Clone, Copy)]
pub struct BudgetState {
    /// How many disruptions it allows now.
    pub allowed: u32,
    /// It says `maxUnavailable: 0`.
    pub frozen: bool,
    /// An operator keeps it, and may open it once the node is cordoned.
    pub has_operator: bool,
}

#[derive(Default)]
pub struct Members {
    /// Places in [`Snapshot::pods`].
    pub pods: Vec<usize>,
    /// How many of them are Ready.
    pub ready: usize,
    /// What its Deployment, ReplicaSet or StatefulSet says, if it has one that could be read.
    pub controller: Option<Workload>,
    /// For a Job that could be read, as [`spare_pods`](crate::cluster::jobs::spare_pods).
    pub spare_pods: Option<Option<u32>>,
    /// Those of its first pod.
    pub rules: PodRules,
    /// The keys of that pod's labels that network policies may select on, each with the kind.
    pub guarded: Map,
    /// The words of its [`ACCEPT_ANNOTATION`], and of its pods'.
    pub accepted: BTreeSet<String>,
    /// Why it is not known whether admission would let its pods be relabelled.
    pub admission_doubt: Option<&'static str>,
}

impl Members {
    /// How many Ready pods it lacks. One that has none at all is judged as it would be when healthy.
    pub fn lacking(&self) -> u32 {
        let wanted = self.controller.as_ref().map_or(self.pods.len() as u32, |it| it.wanted);
        if self.ready == 0 { 0 } else { wanted.saturating_sub(self.ready as u32) }
    }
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
    rest: node::Status,
}

#[derive(Default)]
struct Budgets {
    index: BudgetIndex,
    /// The kind that controls each of those that an operator keeps, by namespace and name.
    operators: HashMap<(String, String), String>,
}

impl Snapshot {
    /// It only lists. `progress` hears how many pods have been read.
    pub async fn read(api: &Api, progress: impl Fn(usize)) -> anyhow::Result<Self> {
        let (mut it, mut budgets) = (Self::default(), Budgets::default());
        let take = |Object { metadata, spec, status }: Object<node::Spec, NodeStatus>| {
            let cached = CachedNode::new(Object { metadata, spec, status: status.rest }, None);
            let (node, instance_id) = (cached.node(), cached.instance_id);
            let allocatable = Free::of(status.allocatable.as_ref());
            it.nodes.push(NodeLoad { node, instance_id, allocatable, pods: Vec::new() });
        };
        list(api, "/api/v1/nodes", take).await.context("cannot list nodes")?;
        it.nodes.sort_by(|a, b| a.node.name.cmp(&b.node.name));
        let take = |object| {
            let budget = Budget::new(object);
            let key = (budget.namespace.clone(), budget.name.clone());
            budgets.operators.extend(budget.operator.clone().map(|kind| (key, kind)));
            budgets.index.insert(&budget);
        };
        list(api, "/apis/policy/v1/poddisruptionbudgets", take).await.context("cannot list budgets")?;
        let mut details = Details::read(api).await?;
        let load = |(name, service): &(String, Service)| ServiceLoad {
            name: name.clone(),
            service: service.clone(),
            endpoints: Vec::new(),
        };
        it.services = details.services.all.iter().map(load).collect();
        let take = |object| {
            it.add_pod(object, &budgets, &mut details);
            progress(it.pods.len());
        };
        list(api, "/api/v1/pods", take).await.context("cannot list pods")?;
        Ok(Self { namespaces: details.namespaces, unread: details.unread, warnings: details.warnings, ..it })
    }

    fn add_pod(&mut self, object: Object<PodSpec<pods::Spec>, pods::Status>, budgets: &Budgets, details: &mut Details) {
        let Object { metadata, spec: PodSpec { placement, rest: spec }, status } = object;
        let Ok(node) = self.nodes.binary_search_by(|load| load.node.name.cmp(&spec.node_name)) else { return };
        let (footprint, local_data) = (spec.footprint(), spec.local_data());
        let own_quotas = || details.quotas.get(&metadata.namespace).into_iter().flatten();
        let quota = own_quotas().find_map(|it| quotas::shortage(&spec, it));
        let excess = own_quotas().filter_map(|it| quotas::excess(&spec, it)).max();
        let over_quota = (excess == Some(true)).then_some(Pending::OverQuota);
        let mut pod = pods::convert(PodObject { metadata, spec, status });
        if pod.finished || pod.stops_by.is_some() {
            return;
        }
        let (place, selecting) = (self.pods.len(), budgets.index.selecting(&pod));
        pod.budgets = selecting.iter().map(|budget| budget.name.clone()).collect();
        let budget = selecting.first().map(|budget| {
            let keeper = budgets.operators.get(&(pod.namespace.clone(), budget.name.clone()));
            // An operator that keeps a budget for some Deployment does not move that Deployment's pods.
            let has_operator =
                keeper.is_some_and(|kind| pod.controlled_by(kind)) || pod.label("cnpg.io/cluster").is_some();
            BudgetState { allowed: budget.allowed.max(0) as u32, frozen: budget.frozen, has_operator }
        });
        let workload = pod.workload().unwrap_or_else(|| format!("{}/Pod/{}", pod.namespace, pod.name));
        let members = self.workloads.entry(workload.clone()).or_insert_with(|| Members {
            controller: details.controllers.remove(&workload),
            spare_pods: details.jobs.remove(&workload),
            rules: placement.pod_rules(),
            guarded: details.network_policies.as_ref().map(|it| it.keys(&pod)).unwrap_or_default(),
            ..Members::default()
        });
        let accepted =
            details.accepted.get(&workload).map(String::as_str).into_iter().chain(pod.annotation(ACCEPT_ANNOTATION));
        let words = accepted.flat_map(|text| text.split(|it: char| it == ',' || it.is_whitespace()));
        members.accepted.extend(words.filter(|word| !word.is_empty()).map(String::from));
        members.pods.push(place);
        members.ready += usize::from(pod.ready);
        self.nodes[node].pods.push(place);
        let services = details.services.selecting(&pod);
        services.iter().filter(|_| pod.ready).for_each(|service| self.services[*service].endpoints.push(place));
        let behind = || services.iter().map(|service| self.services[*service].service.clone()).collect();
        let obstacles = Obstacles::of(
            &pod,
            members.controller.as_ref(),
            &members.guarded,
            behind,
            selecting,
            quota.map(|(cause, _)| cause),
        );
        let mounted =
            Vec::from_iter(pod.claims.iter().map(|claim| details.volumes.get(&format!("{}/{claim}", pod.namespace))));
        let is_shared = |volume: &VolumeSpec| volume.access_modes.iter().any(|mode| mode.ends_with("Many"));
        // An ephemeral volume's claim is named after its pod, and a Deployment's next pod gets a new one.
        let is_ephemeral =
            |claim: &String| pod.controlled_by("Deployment") && claim.starts_with(&format!("{}-", pod.name));
        let lasting = || pod.claims.iter().zip(&mounted).filter(|(claim, _)| !is_ephemeral(claim));
        let reach = lasting().filter_map(|(_, volume)| (*volume)?.node_affinity.required.clone());
        self.pods.push(PlacedPod {
            exclusive_volume: lasting().any(|(_, volume)| !volume.is_some_and(is_shared)),
            constraints: Constraints::new(&pod, placement, reach.collect()),
            barred: details.bound.contains(&workload).then_some(Pending::Pinned).or(over_quota),
            may_be_over_quota: excess == Some(false),
            pod,
            node,
            workload,
            budget,
            services,
            local_data,
            footprint,
            obstacles,
        });
    }

    /// Whether a Service selects the pod, and if so, whether one has `externalTrafficPolicy: Local`.
    pub fn local_traffic(&self, placed: &PlacedPod) -> Option<bool> {
        placed.services.iter().map(|service| !self.services[*service].service.local_ports.is_empty()).max()
    }

    /// How many pods these nodes have.
    pub fn pods_on(&self, nodes: impl IntoIterator<Item = usize>) -> usize {
        nodes.into_iter().map(|node| self.nodes[node].pods.len()).sum()
    }

    /// The place of a node, by its name or its instance's id.
    pub fn find(&self, word: &str) -> Option<usize> {
        self.nodes.iter().position(|load| load.node.name == word || load.instance_id.as_deref() == Some(word))
    }
}
