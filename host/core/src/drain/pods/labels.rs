//! Which of a pod's labels may come off, and what comes of that.

#[allow(unused_imports)]
use super::prelude::*;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Pod, Time};

/// How long pods wait for Services and NetworkPolicies to be read. After that they go as if those could not be.
const READ_TIMEOUT: Duration = Duration::seconds(10);
/// The same where pods may be relabelled. Giving up there costs an outage, which a slow API server must not cause.
const RELABEL_READ_TIMEOUT: Duration = Duration::minutes(5);

/// Reads what selects pods.
#[derive(Debug, Default)]
pub struct Reader {
    /// Since when each read has been loading, by what is read and of which namespace or workload.
    loading: BTreeMap<(&'static str, String), Time>,
    /// Those that have been given up on.
    overdue: BTreeSet<(&'static str, String)>,
    namespaces: BTreeSet<String>,
    network_policies: bool,
}

/// `Ok(None)` if it cannot be known.
type Read<T> = Result<Option<T>, Hindrance>;

impl Reader {
    /// `pod` has its labels.
    pub fn await_services(&mut self, pod: &Pod, cx: &mut Context) -> Read<Vec<Service>> {
        self.namespaces.insert(pod.namespace.clone());
        self.await_loaded(cx.view.surroundings.services(pod), "Services", &pod.namespace, cx)
    }

    /// `pod` has its labels.
    pub fn await_selectors(&mut self, pod: &Pod, cx: &mut Context) -> Read<Selectors> {
        self.network_policies = true;
        let services = self.await_services(pod, cx)?;
        let guarded = cx.view.surroundings.network_policy_keys(pod);
        let guarded = self.await_loaded(guarded, "NetworkPolicies", &pod.namespace, cx)?;
        let Some((services, guarded)) = services.zip(guarded) else { return Ok(None) };
        let budgets = await_budgets(pod, cx)?.len();
        let leaves_a_budget = |key: &&String| {
            let mut without = pod.clone();
            without.labels.remove(*key);
            cx.view.surroundings.budgets(&without).loaded().is_none_or(|left| left.len() != budgets)
        };
        let budgeted = pod.labels.keys().filter(|_| budgets > 0).filter(leaves_a_budget).cloned().collect();
        Ok(Some(Selectors { services, guarded, budgeted }))
    }

    /// `of` is the namespace or the workload that the read is about.
    pub fn await_loaded<T>(&mut self, lookup: Lookup<T>, what: &'static str, of: &str, cx: &mut Context) -> Read<T> {
        let read = (what, of.to_owned());
        match lookup {
            Lookup::Loaded(found) => {
                self.loading.remove(&read);
                return Ok(Some(found));
            }
            Lookup::Denied => recovery::report_denial(what, cx),
            Lookup::Loading => {
                let timeout = if cx.view.surroundings.may_relabel() { RELABEL_READ_TIMEOUT } else { READ_TIMEOUT };
                if !cx.out.await_time(*self.loading.entry(read.clone()).or_insert(cx.now) + timeout) {
                    return Err(Hindrance::Loading(what));
                }
                if self.overdue.insert(read) {
                    let plainly = "so those pods are evicted without the steps that depend on them";
                    cx.out
                        .report(Reason::Setback, format!("{of}: the {what} were not read within {timeout}, {plainly}"));
                }
            }
        }
        Ok(None)
    }

    pub fn declare_needs(&self, needs: &mut Needs) {
        needs.services.clone_from(&self.namespaces);
        needs.network_policies = self.network_policies;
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

/// Awaits something that the daemon always watches, and cannot work without.
fn await_cached<T>(lookup: Lookup<T>, what: &'static str, cx: &mut Context) -> Result<T, Hindrance> {
    let found = lookup.loaded();
    cx.out.output.needs.surroundings |= found.is_none();
    found.ok_or(Hindrance::Loading(what))
}

/// `pod` has its labels.
pub fn await_budgets(pod: &Pod, cx: &mut Context) -> Result<Vec<Budget>, Hindrance> {
    await_cached(cx.view.surroundings.budgets(pod), "budgets", cx)
}

/// Awaits the pod's claims, and says whether a second pod may run beside it.
pub fn await_may_run_extra(pod: &Pod, workload: &Workload, cx: &mut Context) -> Result<bool, Hindrance> {
    // An ephemeral volume's claim is named after its pod, and the successor gets its own.
    let is_ephemeral = |claim: &&String| claim.strip_prefix(&pod.name).is_some_and(|rest| rest.starts_with('-'));
    for claim in pod.claims.iter().filter(|claim| workload.max_surge > 0 && !is_ephemeral(claim)) {
        if !await_cached(cx.view.surroundings.is_shared(&format!("{}/{claim}", pod.namespace)), "claims", cx)? {
            return Ok(false);
        }
    }
    Ok(workload.max_surge > 0)
}
