//! Whether the other Nodes can take a node's pods, all together: a first fit by the scheduler's hard rules.
//!
//! The daemon keeps no pods but those of leaving nodes. So a Node's pods are read only once it is tried, and the newest
//! Nodes, which a roll has just launched, are tried first.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use ebbtide_sdk::{Map, Node, Pod};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::api::{Api, ApiError, Lane};
use super::cache::Scope;
use super::nodes::Nodes;
use super::object::{Object, escaped};
use super::persistent_volumes;
use super::pods::{self, PodObject};
use super::scheduling::{Constraints, Footprint, Free, Misfit, PodSpec};
use super::view::ClusterView;

const LANE: Lane = Lane::Pods { urgent: false };

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: Option<Map>,
}

/// A Node that is unpacked once, and only if it is looked at. The first few usually have room.
type Whole = LazyLock<Node, Box<dyn FnOnce() -> Node + Send>>;

/// One search.
pub struct Search<'a> {
    api: &'a Api,
    nodes: &'a Nodes,
    cluster: &'a ClusterView,
    /// By name.
    whole: HashMap<String, Arc<Whole>>,
    /// By Node: what it has left, with the pods that this search has put there.
    free: HashMap<String, Free>,
    /// By namespace, and then by workload: the Nodes that have a pod of it, likewise.
    siblings: HashMap<String, HashMap<String, Vec<Arc<Whole>>>>,
}

/// The cause, by the Node that comes nearest.
fn explain(nearest: Option<(Misfit, &Node)>) -> String {
    match nearest {
        None => "no other node is Ready and schedulable".into(),
        Some((Misfit::Labels, _)) => "no other node fits its node selector and affinity".into(),
        Some((Misfit::Volume, _)) => "no other node that it fits can reach its volume".into(),
        Some((Misfit::Taint(key), node)) => format!("{} has the taint {key}", node.name),
        Some((Misfit::Sibling, _)) => "it may not run beside its workload's other pods".into(),
        Some((Misfit::Full, _)) => "no node that it fits has room".into(),
    }
}

impl<'a> Search<'a> {
    pub fn new(api: &'a Api, nodes: &'a Nodes, cluster: &'a ClusterView) -> Self {
        let whole = nodes.mirror.all().into_iter();
        let whole = whole.map(|it| (it.name.clone(), Arc::new(Whole::new(Box::new(move || it.node()))))).collect();
        Self { api, nodes, cluster, whole, free: HashMap::new(), siblings: HashMap::new() }
    }

    /// Those of the node's pods with these UIDs that no other Node can take, each with the cause.
    pub async fn stranded(mut self, node: &str, uids: &BTreeSet<String>) -> Result<BTreeMap<String, String>, ApiError> {
        if !self.nodes.mirror.is_synced() {
            return Err(ApiError::unanswered("the Nodes have not been read"));
        }
        let mut open = self.nodes.mirror.all();
        open.retain(|it| it.ready && !it.cordoned && it.name != node);
        open.sort_by_key(|it| Reverse(it.created));
        let open = Vec::from_iter(open.iter().filter_map(|it| self.whole.get(&it.name).cloned()));
        let mut stranded = BTreeMap::new();
        'pods: for (pod, constraints, footprint) in self.leaving(node, uids).await? {
            let mut nearest: Option<(Misfit, &Node)> = None;
            for other in open.iter().map(|it| &***it) {
                let Some(misfit) = self.place(&pod, (&constraints, &footprint), node, other).await? else {
                    continue 'pods;
                };
                nearest = nearest.filter(|(nearest, _)| *nearest >= misfit).or(Some((misfit, other)));
            }
            stranded.insert(pod.uid, explain(nearest));
        }
        Ok(stranded)
    }

    /// The largest first.
    async fn leaving(
        &self,
        node: &str,
        uids: &BTreeSet<String>,
    ) -> Result<Vec<(Pod, Constraints, Footprint)>, ApiError> {
        let split = |Object { metadata, spec, status }: Object<PodSpec<pods::Spec>, pods::Status>| {
            (PodObject { metadata, spec: spec.rest, status }, spec.placement)
        };
        let mut leaving = Vec::new();
        for (object, placement) in pods::list_as(self.api, LANE, node, split).await? {
            if !uids.contains(&object.metadata.uid) {
                continue;
            }
            let mut reach = Vec::new();
            for mount in Vec::from_iter(object.mounts().filter(|mount| !mount.ephemeral)) {
                let unread = || ApiError::unanswered(format!("the claim {} has not been read", mount.claim));
                let volume = self.cluster.volume_of(&mount.claim).ok_or_else(unread)?;
                reach.extend(persistent_volumes::get(self.api, LANE, &volume).await?.node_affinity.required);
            }
            let (footprint, pod) = (object.spec.footprint(), pods::convert(object));
            let constraints = Constraints::new(&pod, placement, reach);
            leaving.push((pod, constraints, footprint));
        }
        leaving.sort_by_key(|(pod, ..)| Reverse((pod.requests.cpu_millis, pod.requests.memory_mib)));
        Ok(leaving)
    }

    /// Puts the pod on the Node `to`, or says why not.
    async fn place(
        &mut self,
        pod: &Pod,
        (constraints, footprint): (&Constraints, &Footprint),
        from: &str,
        to: &Node,
    ) -> Result<Option<Misfit>, ApiError> {
        if let Some(misfit) = constraints.misfit(to) {
            return Ok(Some(misfit));
        }
        if !constraints.apart.is_empty() {
            let shares_domain = |other: &Arc<Whole>| {
                constraints.apart.iter().any(|key| to.label(key).is_some_and(|it| other.label(key) == Some(it)))
            };
            if self.siblings(pod, from).await?.iter().any(shares_domain) {
                return Ok(Some(Misfit::Sibling));
            }
        }
        let free = self.free(&to.name).await?;
        if !free.holds(footprint) {
            return Ok(Some(Misfit::Full));
        }
        free.take(footprint);
        if !constraints.apart.is_empty() {
            let node = self.whole.get(&to.name).cloned();
            self.siblings(pod, from).await?.extend(node);
        }
        Ok(None)
    }

    async fn free(&mut self, node: &str) -> Result<&mut Free, ApiError> {
        Ok(match self.free.entry(node.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let found: Object<IgnoredAny, NodeStatus> =
                    self.api.get(LANE, &format!("/api/v1/nodes/{node}")).await?;
                let mut free = Free::of(found.status.allocatable.as_ref());
                let take = |object: PodObject| {
                    let footprint = object.spec.footprint();
                    (!pods::convert(object).finished).then(|| free.take(&footprint));
                };
                pods::on_node(node, LANE).list(self.api, Some("0"), take).await?;
                unknown.insert(free)
            }
        })
    }

    /// The Nodes, other than `from`, that have a pod of this one's workload.
    async fn siblings(&mut self, pod: &Pod, from: &str) -> Result<&mut Vec<Arc<Whole>>, ApiError> {
        let by_workload = match self.siblings.entry(pod.namespace.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let mut by_workload: HashMap<String, Vec<Arc<Whole>>> = HashMap::new();
                let take = |object: PodObject| {
                    let (node, pod) = (object.spec.node_name.clone(), pods::convert(object));
                    if let Some(workload) = pod.workload().filter(|_| node != from && !pod.finished) {
                        by_workload.entry(workload).or_default().extend(self.whole.get(&node).cloned());
                    }
                };
                let path = format!("/api/v1/namespaces/{}/pods", escaped(&pod.namespace));
                Scope { lane: LANE, ..Scope::all(&path) }.list(self.api, Some("0"), take).await?;
                unknown.insert(by_workload)
            }
        };
        Ok(by_workload.entry(pod.workload().unwrap_or_default()).or_default())
    }
}
