//! Whether the pods of leaving nodes fit on the others: a first fit by the scheduler's hard rules.

use std::collections::{BTreeMap, HashMap, HashSet};

use ebbtide_sdk::{Map, Node, Pod, Requests, TaintEffect};
use k8s_openapi::api::core::v1::{Affinity, NodeSelector, NodeSelectorRequirement, Toleration};
use kube::core::{Selector, SelectorExt};

use super::snapshot::{Snapshot, Tenant};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Which nodes a pod accepts.
pub struct Wishes {
    labels: Map,
    affinity: Option<NodeSelector>,
    tolerations: Vec<Toleration>,
    /// The topology keys in each of whose domains its workload may have only one pod.
    apart: Vec<String>,
    /// Where each of its volumes can be reached.
    volumes: Vec<NodeSelector>,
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

fn selects(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        term.match_expressions.iter().flatten().all(|it| holds(it, node.label(&it.key)))
            && term.match_fields.iter().flatten().all(|it| holds(it, Some(&node.name)))
    })
}

impl Wishes {
    pub fn new(
        pod: &Pod,
        labels: Map,
        affinity: Option<Box<Affinity>>,
        tolerations: Vec<Toleration>,
        volumes: Vec<NodeSelector>,
    ) -> Self {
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

    fn accept(&self, node: &Node) -> bool {
        let is_tolerated = |(key, taint): (&String, &ebbtide_sdk::Taint)| {
            taint.effect == TaintEffect::PreferNoSchedule
                || self.tolerations.iter().any(|it| {
                    let fits = |wanted: &Option<String>, found: &str| {
                        wanted.as_ref().is_none_or(|it| it.is_empty() || it == found)
                    };
                    let any_value = it.operator.as_deref() == Some("Exists");
                    fits(&it.key, key)
                        && fits(&it.effect, taint.effect.as_str())
                        && (any_value || it.value.as_deref().unwrap_or_default() == taint.value)
                })
        };
        node.matches(&self.labels)
            && node.taints.iter().all(is_tolerated)
            && self.affinity.iter().chain(&self.volumes).all(|selector| selects(selector, node))
    }
}

/// Why a pod's successor would stay Pending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stranded {
    LocalVolume,
    NoRoom,
}

/// What a node has left.
#[derive(Clone)]
struct Free(Option<(Requests, u32)>);

impl Free {
    fn holds(&self, wanted: &Requests) -> bool {
        self.0.as_ref().is_none_or(|(free, pods)| {
            let has = |(name, count): (&String, &u32)| free.devices.get(name).unwrap_or(&0) >= count;
            *pods > 0
                && free.cpu_millis >= wanted.cpu_millis
                && free.memory_mib >= wanted.memory_mib
                && wanted.devices.iter().all(has)
        })
    }

    fn take(&mut self, wanted: &Requests) {
        let Some((free, pods)) = &mut self.0 else { return };
        *pods = pods.saturating_sub(1);
        free.cpu_millis = free.cpu_millis.saturating_sub(wanted.cpu_millis);
        free.memory_mib = free.memory_mib.saturating_sub(wanted.memory_mib);
        for (name, left) in &mut free.devices {
            *left = left.saturating_sub(wanted.devices.get(name).copied().unwrap_or(0));
        }
    }
}

/// The nodes that pods can go to.
pub struct Room<'a> {
    snapshot: &'a Snapshot,
    /// By their place in the snapshot.
    open: Vec<(usize, Free)>,
    /// Whether each leaving node is replaced by one like it.
    replaced: bool,
}

impl<'a> Room<'a> {
    /// `closed` nodes take no pods, like those that are cordoned or not Ready.
    pub fn new(snapshot: &'a Snapshot, closed: &[usize], replaced: bool) -> Self {
        let sites = snapshot.nodes.iter().enumerate();
        let open = sites.filter(|(index, site)| site.node.ready && !site.node.cordoned && !closed.contains(index));
        let open = open.map(|(index, site)| {
            let mut free = Free(site.allocatable.clone());
            site.pods.iter().for_each(|pod| free.take(&snapshot.pods[*pod].pod.requests));
            (index, free)
        });
        Self { snapshot, open: open.collect(), replaced }
    }

    /// The pods of these nodes that would have nowhere to go, by their place in the snapshot.
    pub fn stranded(&self, leaving: &[usize]) -> BTreeMap<usize, Stranded> {
        let Snapshot { nodes, pods, workloads, .. } = self.snapshot;
        let gone: HashSet<usize> = leaving.iter().copied().collect();
        let mut open = Vec::from_iter(self.open.iter().filter(|(index, _)| !gone.contains(index)).cloned());
        let here = leaving.iter().flat_map(|node| nodes[*node].pods.iter().copied());
        let mut moving = Vec::from_iter(here.filter(|pod| pods[*pod].moves() && pods[*pod].pod.controller.is_some()));
        moving.sort_by_key(|pod| {
            std::cmp::Reverse((pods[*pod].pod.requests.cpu_millis, pods[*pod].pod.requests.memory_mib))
        });
        // By workload and topology key: the domains that have a pod of it.
        let mut occupied: HashMap<(&str, &str), HashSet<&str>> = HashMap::new();
        let mut stranded = BTreeMap::new();
        for index in moving {
            let Tenant { pod, node: own, workload, wishes, .. } = &pods[index];
            let only_here = |volume: &NodeSelector| {
                let mut keys = volume.node_selector_terms.iter().flat_map(|it| it.match_expressions.iter().flatten());
                keys.all(|it| !it.key.ends_with("/zone") && !it.key.ends_with("/region"))
                    && nodes.iter().enumerate().all(|(other, site)| other == *own || !selects(volume, &site.node))
            };
            if wishes.volumes.iter().any(only_here) {
                stranded.insert(index, Stranded::LocalVolume);
                continue;
            } else if self.replaced {
                continue;
            }
            for key in &wishes.apart {
                let staying =
                    workloads[workload].pods.iter().map(|it| pods[*it].node).filter(|node| !gone.contains(node));
                occupied
                    .entry((workload, key))
                    .or_insert_with(|| staying.filter_map(|it| nodes[it].node.label(key)).collect());
            }
            let is_apart = |node: &Node| {
                let is_taken = |key: &String| {
                    node.label(key).is_some_and(|it| occupied[&(workload.as_str(), key.as_str())].contains(it))
                };
                !wishes.apart.iter().any(is_taken)
            };
            let fits = |(other, free): &&mut (usize, Free)| {
                free.holds(&pod.requests) && wishes.accept(&nodes[*other].node) && is_apart(&nodes[*other].node)
            };
            let Some((other, free)) = open.iter_mut().find(fits) else {
                stranded.insert(index, Stranded::NoRoom);
                continue;
            };
            free.take(&pod.requests);
            for key in &wishes.apart {
                occupied.entry((workload, key)).or_default().extend(nodes[*other].node.label(key));
            }
        }
        stranded
    }
}
