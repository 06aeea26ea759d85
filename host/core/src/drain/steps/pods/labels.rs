//! Which of a pod's labels may come off, and what comes of that.

use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, Pod, Time};

use crate::drain::wait::Hindrance;
use crate::drain::{Context, Lookup, Service, Workload, recovery};
use crate::record::TEMPLATE_HASH_LABEL;

/// How long pods wait for Services and NetworkPolicies to be read. After that they go as if those could not be.
const READ_TIMEOUT: Duration = Duration::seconds(10);
/// The same where pods may be relabelled. Giving up there costs an outage, which a slow API server must not cause.
const RELABEL_READ_TIMEOUT: Duration = Duration::minutes(5);

/// Reads what selects pods.
#[derive(Debug, Default)]
pub struct Reader {
    loading_since: Option<Time>,
    namespaces: BTreeSet<String>,
    network_policies: bool,
}

/// `Ok(None)` if it cannot be known.
type Read<T> = Result<Option<T>, Hindrance>;

impl Reader {
    /// `pod` has its labels.
    pub fn await_services(&mut self, pod: &Pod, cx: &mut Context) -> Read<Vec<Service>> {
        if self.namespaces.insert(pod.namespace.clone()) {
            self.loading_since = None;
        }
        self.await_loaded(cx.view.surroundings.services(pod), "Services", cx)
    }

    /// `pod` has its labels.
    pub fn await_selectors(&mut self, pod: &Pod, cx: &mut Context) -> Read<Selectors> {
        self.network_policies = true;
        let services = self.await_services(pod, cx)?;
        let guarded = self.await_loaded(cx.view.surroundings.network_policy_keys(pod), "NetworkPolicies", cx)?;
        let Some((services, guarded)) = services.zip(guarded) else { return Ok(None) };
        let budgets = cx.view.surroundings.budgets(pod).len();
        let leaves_a_budget = |key: &&String| {
            let mut without = pod.clone();
            without.labels.remove(*key);
            cx.view.surroundings.budgets(&without).len() != budgets
        };
        let budgeted = pod.labels.keys().filter(|_| budgets > 0).filter(leaves_a_budget).cloned().collect();
        Ok(Some(Selectors { services, guarded, budgeted }))
    }

    pub fn await_loaded<T>(&mut self, lookup: Lookup<T>, what: &'static str, cx: &mut Context) -> Read<T> {
        let timeout = if cx.view.surroundings.may_relabel() { RELABEL_READ_TIMEOUT } else { READ_TIMEOUT };
        match lookup {
            Lookup::Loaded(found) => return Ok(Some(found)),
            Lookup::Denied => recovery::report_denial(what, cx),
            Lookup::Loading if cx.await_time(*self.loading_since.get_or_insert(cx.now) + timeout) => {}
            Lookup::Loading => return Err(Hindrance::Loading(what)),
        }
        Ok(None)
    }

    pub fn declare_needs(&self, cx: &mut Context) {
        cx.out.needs.services.clone_from(&self.namespaces);
        cx.out.needs.network_policies = self.network_policies;
    }
}

/// What selects one pod.
pub struct Selectors {
    pub services: Vec<Service>,
    /// The keys that a NetworkPolicy selects on.
    guarded: BTreeSet<String>,
    /// The keys that a budget selects on.
    budgeted: BTreeSet<String>,
}

impl Selectors {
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

/// Whether a second pod may run beside this one.
pub fn may_run_extra(pod: &Pod, workload: &Workload, cx: &Context) -> bool {
    // An ephemeral volume's claim is named after its pod, and the successor gets its own.
    let is_free = |claim: &String| {
        claim.strip_prefix(&pod.name).is_some_and(|rest| rest.starts_with('-'))
            || cx.view.surroundings.is_shared(&format!("{}/{claim}", pod.namespace))
    };
    workload.max_surge > 0 && pod.claims.iter().all(is_free)
}
