//! Which of a pod's labels may come off.

use std::collections::BTreeSet;

use ebbtide_sdk::Pod;

use crate::drain::pods::blocker::{Blocked, Read};
use crate::drain::pods::scene::Scene;
use crate::record::TEMPLATE_HASH_LABEL;
use crate::view::{Service, Workload};

/// What selects one pod.
pub struct Selectors {
    services: Vec<Service>,
    /// The keys that a NetworkPolicy selects on.
    guarded: BTreeSet<String>,
    /// The keys that a budget selects on.
    budgeted: BTreeSet<String>,
}

impl Selectors {
    /// `None` if that may not be read. `pod` has its labels.
    pub fn of(pod: &Pod, scene: &Scene) -> Result<Option<Self>, Blocked> {
        let cluster = scene.facts.cluster;
        let guarded = scene.read(Read::NetworkPolicies, cluster.network_policy_keys(pod))?;
        let services = scene.read(Read::Services, cluster.services(pod))?;
        let Some((services, guarded)) = services.zip(guarded) else { return Ok(None) };
        let count = budgets(pod, scene)?.len();
        let leaves_a_budget = |key: &&String| {
            let mut without = pod.clone();
            without.labels.remove(*key);
            cluster.budgets(&without).loaded().is_none_or(|left| left.len() != count)
        };
        let budgeted = pod.labels.keys().filter(|_| count > 0).filter(leaves_a_budget).cloned().collect();
        Ok(Some(Self { services, guarded, budgeted }))
    }

    /// Whether only its ReplicaSet would miss the pod's template hash.
    pub fn ignore_hash(&self) -> bool {
        let by_service = self.services.iter().any(|service| service.selector.contains_key(TEMPLATE_HASH_LABEL));
        !by_service && !self.guarded.contains(TEMPLATE_HASH_LABEL) && !self.budgeted.contains(TEMPLATE_HASH_LABEL)
    }

    /// The labels to take off so that no Service selects the pod, if that can be done. One that its controller selects
    /// on starts a successor at once, so it takes `may_orphan`.
    pub fn withdrawal(&self, workload: &Workload, may_orphan: bool) -> Option<Vec<String>> {
        let orphans = |key: &String| workload.selector_keys.contains(key) || key == TEMPLATE_HASH_LABEL;
        let mut keys: Vec<String> = Vec::new();
        for service in &self.services {
            // Such a Service singles the pod out, as a primary, and may have no other.
            if service.selector.iter().any(|(key, value)| workload.labels.get(key) != Some(value)) {
                return None;
            }
            if !keys.iter().any(|key| service.selector.contains_key(key)) {
                let free =
                    service.selector.keys().filter(|key| !self.guarded.contains(*key) && (may_orphan || !orphans(key)));
                keys.push(free.min_by_key(|key| (self.budgeted.contains(*key), orphans(key)))?.clone());
            }
        }
        Some(keys).filter(|keys| !keys.is_empty())
    }
}

/// The names of the pod's budgets. `pod` has its labels.
pub fn budgets(pod: &Pod, scene: &Scene) -> Result<Vec<String>, Blocked> {
    let found = scene.read(Read::Budgets, scene.facts.cluster.budgets(pod))?;
    Ok(found.into_iter().flatten().map(|budget| budget.name).collect())
}

/// Whether a second pod may run beside this one.
pub fn may_run_extra(pod: &Pod, workload: &Workload, scene: &Scene) -> Result<bool, Blocked> {
    // An ephemeral volume's claim is named after its pod, and the successor gets its own.
    let is_ephemeral = |claim: &&String| claim.strip_prefix(&pod.name).is_some_and(|rest| rest.starts_with('-'));
    for claim in pod.claims.iter().filter(|claim| workload.max_surge > 0 && !is_ephemeral(claim)) {
        if scene.read(Read::Claims, scene.facts.cluster.is_shared(&format!("{}/{claim}", pod.namespace)))? != Some(true)
        {
            return Ok(false);
        }
    }
    Ok(workload.max_surge > 0)
}
