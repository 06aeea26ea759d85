//! The rest of the cluster.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::{
    Answer, Brakes, Budget, ClusterView, Lookup, Map, Node, Pod, Query, Replacement, Seen, Service, Workload, group,
    workloads,
};

pub struct Cluster {
    /// By pod name: what the budget that selects it allows. At 0, its eviction is refused.
    pub budgets: BTreeMap<String, i32>,
    pub attached: Option<BTreeSet<String>>,
    pub new_nodes: Vec<String>,
    pub size: u32,
    pub brakes: Brakes,
    pub shared: Rc<RefCell<workloads::Shared>>,
    pub group: Rc<RefCell<group::Group>>,
    /// Whether the machine has asked for that.
    pub watches_workload: bool,
    pub workload_lookup: Lookup<()>,
    /// How many more reads find its watch still loading.
    pub late_reads: Cell<u32>,
    pub budget_lookup: Lookup<()>,
    pub claim_lookup: Lookup<()>,
    pub network_policy_lookup: Lookup<()>,
    pub service_lookup: Lookup<()>,
    /// They select every pod.
    pub services: Vec<Service>,
    pub network_policy_keys: BTreeSet<String>,
    /// A pod without one of these labels is out of its budget.
    pub budget_keys: Vec<&'static str>,
    /// All pods with a budget have the same one.
    pub one_budget: bool,
    pub shared_claims: Vec<&'static str>,
    pub may_relabel: bool,
    /// Of every namespace.
    pub namespace_labels: Lookup<Option<Map>>,
    /// To every look-up.
    pub answer: Option<Answer>,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            budgets: BTreeMap::new(),
            attached: Some(BTreeSet::new()),
            new_nodes: Vec::new(),
            size: 50,
            brakes: Brakes::default(),
            shared: Rc::default(),
            group: Rc::default(),
            watches_workload: false,
            workload_lookup: Lookup::Loaded(()),
            late_reads: Cell::new(0),
            budget_lookup: Lookup::Loaded(()),
            claim_lookup: Lookup::Loaded(()),
            network_policy_lookup: Lookup::Loaded(()),
            service_lookup: Lookup::Loaded(()),
            services: Vec::new(),
            network_policy_keys: BTreeSet::new(),
            budget_keys: vec!["app"],
            one_budget: false,
            shared_claims: Vec::new(),
            may_relabel: false,
            namespace_labels: Lookup::Loaded(None),
            answer: None,
        }
    }
}

impl ClusterView for Cluster {
    fn budgets(&self, pod: &Pod) -> Lookup<Vec<Budget>> {
        let name = format!("{}-budget", if self.one_budget { "one" } else { &pod.name });
        let keys = self.budget_keys.iter().map(|key| (*key).into()).collect();
        let budget = self.budgets.get(&pod.name).map(|allowed| Budget { name, allowed: *allowed, frozen: false, keys });
        self.budget_lookup.clone().map(|()| Vec::from_iter(budget))
    }

    fn workload(&self, _: &str) -> Lookup<Option<Arc<Workload>>> {
        self.seen_workload()
    }

    fn services(&self, _: &Pod) -> Lookup<Vec<Service>> {
        self.service_lookup.clone().map(|()| self.services.clone())
    }

    fn network_policy_keys(&self, _: &Pod) -> Lookup<Map> {
        let keys = self.network_policy_keys.iter().map(|key| (key.clone(), "a NetworkPolicy".into()));
        self.network_policy_lookup.clone().map(|()| keys.collect())
    }

    fn is_shared(&self, claim: &str) -> Lookup<bool> {
        self.claim_lookup.clone().map(|()| self.shared_claims.contains(&claim))
    }

    fn has_hidden_annotation(&self, _: &str, _: &str, _: &str) -> Option<bool> {
        None
    }

    fn may_relabel(&self) -> bool {
        self.may_relabel
    }

    fn attached(&self, _: &str) -> Option<BTreeSet<String>> {
        self.attached.clone()
    }

    fn replacements(&self, _: &Replacement) -> Vec<String> {
        self.new_nodes.clone()
    }

    fn node_of(&self, instance: &str) -> Seen<Node> {
        self.group.borrow().nodes.get(instance).cloned().map_or(Seen::Absent, Seen::Present)
    }

    fn namespace_labels(&self, _: &str) -> Lookup<Option<Map>> {
        self.namespace_labels.clone()
    }

    fn look_up(&self, _: &Query) -> Option<Answer> {
        self.answer.clone()
    }

    fn fleet_size(&self) -> u32 {
        self.size
    }

    fn brakes(&self) -> Brakes {
        self.brakes.clone()
    }
}
