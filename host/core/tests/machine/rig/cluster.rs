//! The rest of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::{Brakes, ClusterView, Pod, Replacement};

pub struct Cluster {
    /// By pod name: what the budget that selects it allows. At 0, its eviction is refused.
    pub budgets: BTreeMap<String, i32>,
    pub attached: Option<BTreeSet<String>>,
    pub new_nodes: Vec<String>,
    pub size: u32,
    pub brakes: Brakes,
}

impl Default for Cluster {
    fn default() -> Self {
        let attached = Some(BTreeSet::new());
        Self { budgets: BTreeMap::new(), attached, new_nodes: Vec::new(), size: 50, brakes: Brakes::default() }
    }
}

impl ClusterView for Cluster {
    fn budgets(&self, pod: &Pod) -> Vec<(String, i32)> {
        Vec::from_iter(self.budgets.get(&pod.name).map(|allowed| (format!("{}-budget", pod.name), *allowed)))
    }

    fn attached(&self, _: &str) -> Option<BTreeSet<String>> {
        self.attached.clone()
    }

    fn replacements(&self, _: &Replacement) -> Vec<String> {
        self.new_nodes.clone()
    }

    fn fleet_size(&self) -> u32 {
        self.size
    }

    fn brakes(&self) -> Brakes {
        self.brakes.clone()
    }
}
