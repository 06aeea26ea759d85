//! The node's pods as policies and actions are shown them.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Map, Pod};

use crate::drain::base::{CachedPod, Facts};

/// The most pods that a plan is made for and a Drain has on record, which is more than a kubelet runs. Further ones wait
/// until some have gone.
const MAX_PODS: usize = 1_000;
/// What the records of all pods may take of a Drain's 1.5 MiB, and what one takes besides its names.
const RECORD_BYTES: (usize, usize) = (1 << 20, 900);
/// The labels and annotations of all pods together. One pod may have megabytes of them, which must not cost its
/// neighbours their plan: a policy's memory is limited.
const METADATA_BYTES: usize = 4 << 20;
/// What an entry costs a policy besides its text.
const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub struct Described {
    pub pods: Vec<Pod>,
    /// What each of their budgets allows, by `NAMESPACE/NAME`.
    pub budgets: BTreeMap<String, i32>,
    pub frozen: BTreeSet<String>,
    /// The budgets had not been read, so every pod seems to have none.
    pub lacks_budgets: bool,
}

/// How many of the node's pods go in one batch. Long names make it smaller.
pub fn batch(facts: &Facts) -> usize {
    let names =
        |pod: &CachedPod| pod.namespace.len() + pod.name.len() + pod.controller.as_ref().map_or(0, |it| it.name.len());
    (RECORD_BYTES.0 / (RECORD_BYTES.1 + 3 * facts.each_pod().map(names).max().unwrap_or(0))).min(MAX_PODS)
}

pub fn describe(facts: &Facts) -> Described {
    let mut it = Described { pods: facts.each_pod().map(CachedPod::whole).collect(), ..Described::default() };
    it.pods.sort_by(|a, b| (a.finished, &a.namespace, &a.name).cmp(&(b.finished, &b.namespace, &b.name)));
    it.pods.truncate(batch(facts));
    for pod in &mut it.pods {
        let selecting = facts.cluster.budgets(pod).loaded();
        it.lacks_budgets |= selecting.is_none();
        for budget in selecting.into_iter().flatten() {
            let key = format!("{}/{}", pod.namespace, budget.name);
            it.frozen.extend(budget.frozen.then(|| key.clone()));
            it.budgets.insert(key, budget.allowed);
            pod.budgets.push(budget.name);
        }
    }
    fit_metadata(&mut it.pods);
    it
}

fn cost((key, value): (&String, &String)) -> usize {
    key.len() + value.len() + ENTRY_BYTES
}

/// If the pods have too much between them, each keeps an equal share: ebbtide's own entries first, then the shortest.
fn fit_metadata(pods: &mut [Pod]) {
    let total: usize = pods.iter().flat_map(|pod| pod.labels.iter().chain(&pod.annotations)).map(cost).sum();
    if total <= METADATA_BYTES {
        return;
    }
    let share = METADATA_BYTES / pods.len() / 2;
    for map in pods.iter_mut().flat_map(|pod| [&mut pod.labels, &mut pod.annotations]) {
        let mut entries = Vec::from_iter(std::mem::take(map));
        entries.sort_by_key(|(key, value)| (!key.starts_with("ebbtide.dev/"), cost((key, value))));
        let mut used = 0;
        let fits = |(key, value): &(String, String)| {
            used += cost((key, value));
            used <= share
        };
        *map = entries.into_iter().take_while(fits).collect::<Map>();
    }
}
