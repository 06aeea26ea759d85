//! Whether the pods of leaving nodes fit on the others: a first fit by the scheduler's hard rules.

use std::collections::{BTreeMap, HashMap, HashSet};

use ebbtide_sdk::Node;

use super::snapshot::{PlacedPod, Snapshot};
use crate::cluster::scheduling::{Free, is_pinned_to};

/// Why a pod's successor would stay Pending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stranded {
    LocalVolume,
    NoRoom,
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
        let loads = snapshot.nodes.iter().enumerate();
        let open = loads.filter(|(index, load)| load.node.ready && !load.node.cordoned && !closed.contains(index));
        let open = open.map(|(index, load)| {
            let mut free = load.allocatable.clone();
            load.pods.iter().for_each(|pod| free.take(&snapshot.pods[*pod].pod.requests));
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
            let PlacedPod { pod, node: own, workload, constraints, .. } = &pods[index];
            let all = || nodes.iter().map(|load| &load.node);
            if constraints.volumes.iter().any(|volume| is_pinned_to(volume, &nodes[*own].node, all())) {
                stranded.insert(index, Stranded::LocalVolume);
                continue;
            } else if self.replaced {
                continue;
            }
            for key in &constraints.apart {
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
                !constraints.apart.iter().any(is_taken)
            };
            let fits = |(other, free): &&mut (usize, Free)| {
                free.holds(&pod.requests)
                    && constraints.misfit(&nodes[*other].node).is_none()
                    && is_apart(&nodes[*other].node)
            };
            let Some((other, free)) = open.iter_mut().find(fits) else {
                stranded.insert(index, Stranded::NoRoom);
                continue;
            };
            free.take(&pod.requests);
            for key in &constraints.apart {
                occupied.entry((workload, key)).or_default().extend(nodes[*other].node.label(key));
            }
        }
        stranded
    }
}
