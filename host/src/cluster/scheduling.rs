//! The scheduler's hard rules, as far as ebbtide follows them: where a pod's successor could go.

use ebbtide_sdk::{Map, Node, Pod, Requests, Taint, TaintEffect};
use k8s_openapi::api::core::v1::{Affinity, NodeSelector, NodeSelectorRequirement, Toleration};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::requests;

pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// The parts of a pod's spec that say where it may run, beside the `rest`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec<Rest> {
    #[serde(flatten)]
    pub placement: Placement,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    node_selector: Map,
    affinity: Option<Box<Affinity>>,
    tolerations: Vec<Toleration>,
}

/// Which nodes a pod accepts.
pub struct Constraints {
    labels: Map,
    affinity: Option<NodeSelector>,
    tolerations: Vec<Toleration>,
    /// The topology keys in each of whose domains its workload may have only one pod.
    pub apart: Vec<String>,
    /// Where each of its volumes can be reached.
    pub volumes: Vec<NodeSelector>,
}

/// Why a node cannot take a pod. The later in this list, the nearer it comes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    Labels,
    Volume,
    /// By its key.
    Taint(String),
    /// It would be beside another pod of its workload.
    Sibling,
    Full,
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = value.is_some_and(|value| values.iter().any(|listed| listed == value));
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        _ => numbers().is_some_and(|(value, bound)| value < bound),
    }
}

pub fn selects(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        term.match_expressions.iter().flatten().all(|it| holds(it, node.label(&it.key)))
            && term.match_fields.iter().flatten().all(|it| holds(it, Some(&node.name)))
    })
}

/// Whether a volume with this affinity can be reached from this node alone, and not just for want of another in its zone.
pub fn is_pinned_to<'n>(affinity: &NodeSelector, node: &Node, mut all: impl Iterator<Item = &'n Node>) -> bool {
    let terms = affinity.node_selector_terms.iter();
    let mut requirements = terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields).flatten());
    selects(affinity, node)
        && requirements.any(|it| !it.key.contains("zone") && !it.key.contains("region"))
        && all.all(|other| other.name == node.name || !selects(affinity, other))
}

impl Constraints {
    pub fn new(pod: &Pod, placement: Placement, volumes: Vec<NodeSelector>) -> Self {
        let Placement { node_selector: labels, affinity, tolerations } = placement;
        let Affinity { node_affinity, pod_anti_affinity, .. } = *affinity.unwrap_or_default();
        let terms = pod_anti_affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution);
        let own = terms.into_iter().flatten().filter_map(|term| {
            Selector::try_from(term.label_selector?).ok()?.matches(&pod.labels).then_some(term.topology_key)
        });
        Self {
            labels,
            affinity: node_affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution),
            tolerations,
            apart: own.chain(pod.host_port.then(|| HOSTNAME.into())).collect(),
            volumes,
        }
    }

    /// What rules the node out, whatever else runs there.
    pub fn misfit(&self, node: &Node) -> Option<Misfit> {
        if !(node.matches(&self.labels) && self.affinity.iter().all(|selector| selects(selector, node))) {
            return Some(Misfit::Labels);
        }
        if !self.volumes.iter().all(|selector| selects(selector, node)) {
            return Some(Misfit::Volume);
        }
        node.taints.iter().find(|(key, taint)| !self.tolerates(key, taint)).map(|(key, _)| Misfit::Taint(key.clone()))
    }

    fn tolerates(&self, key: &str, taint: &Taint) -> bool {
        let fits = |wanted: &Option<String>, found: &str| wanted.as_ref().is_none_or(|it| it.is_empty() || it == found);
        taint.effect == TaintEffect::PreferNoSchedule
            || self.tolerations.iter().any(|it| {
                let any_value = it.operator.as_deref() == Some("Exists");
                fits(&it.key, key)
                    && fits(&it.effect, taint.effect.as_str())
                    && (any_value || it.value.as_deref().unwrap_or_default() == taint.value)
            })
    }
}

/// What a node has left.
#[derive(Clone)]
pub struct Free(Option<(Requests, u32)>);

impl Free {
    /// An empty node, by its `allocatable`. One whose kubelet has not said holds anything.
    pub fn of(allocatable: Option<&Map>) -> Self {
        Self(
            allocatable.map(requests::amounts).map(|amounts| {
                (requests::rounded(&amounts), amounts.get("pods").map_or(u32::MAX, |count| *count as u32))
            }),
        )
    }

    pub fn holds(&self, wanted: &Requests) -> bool {
        self.0.as_ref().is_none_or(|(free, pods)| {
            let has = |(name, count): (&String, &u32)| free.devices.get(name).unwrap_or(&0) >= count;
            *pods > 0
                && free.cpu_millis >= wanted.cpu_millis
                && free.memory_mib >= wanted.memory_mib
                && wanted.devices.iter().all(has)
        })
    }

    pub fn take(&mut self, wanted: &Requests) {
        let Some((free, pods)) = &mut self.0 else { return };
        *pods = pods.saturating_sub(1);
        free.cpu_millis = free.cpu_millis.saturating_sub(wanted.cpu_millis);
        free.memory_mib = free.memory_mib.saturating_sub(wanted.memory_mib);
        for (name, left) in &mut free.devices {
            *left = left.saturating_sub(wanted.devices.get(name).copied().unwrap_or(0));
        }
    }
}
