//! What policies and actions are shown of a drain.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Drain, Map, Notice, Pod};

use super::lookups::Shown;
use super::{CachedPod, Context, Seen, hooks, instance, roster};

/// The most pods that a plan is made for, several times what a kubelet runs. Further ones leave in the normal wave.
const MAX_PODS: usize = 1_000;
/// The labels and annotations of all pods together. One pod may have megabytes of them, which must not cost its
/// neighbours their plan: a policy's memory is limited.
const METADATA_BYTES: usize = 4 << 20;
/// What an entry costs a policy besides its text.
const ENTRY_BYTES: usize = 128;

pub fn notices(cx: &Context) -> Vec<Notice> {
    let mut notices: Vec<Notice> = Vec::new();
    for (key, notice) in cx.notices() {
        let mut notice = Notice { key: key.clone(), instance_id: cx.instance_id.into(), ..notice.clone() };
        if let Some(hook) = &mut notice.hook {
            hook.state = hooks::state(key, cx).cloned().unwrap_or_default();
        }
        notices.push(notice);
    }
    notices.sort_by_key(|notice| notice.time);
    notices
}

/// What a briefing lacks. A policy or an action would take its absence for none.
#[derive(Clone, Copy, Debug)]
pub struct Unread {
    pub pods: bool,
    pub budgets: bool,
}

/// Whether the instance has a Node whose pods have not been listed.
pub fn lacks_pods(cx: &Context) -> bool {
    cx.pods().is_none() && cx.view.node != Seen::Absent
}

pub fn describe(shown: &Shown, cx: &Context) -> (Drain, Unread) {
    let mut unread = Unread { pods: lacks_pods(cx), budgets: false };
    let (status, cluster) = (&*cx.status, cx.view.surroundings);
    let (mut budgets, mut frozen) = (BTreeMap::new(), BTreeSet::new());
    let mut pods: Vec<Pod> = cx.pods().into_iter().flat_map(|pods| pods.values().map(CachedPod::whole)).collect();
    pods.sort_by(|a, b| (a.finished, &a.namespace, &a.name).cmp(&(b.finished, &b.namespace, &b.name)));
    pods.truncate(MAX_PODS);
    for pod in &mut pods {
        let selecting = cluster.budgets(pod).loaded();
        unread.budgets |= selecting.is_none();
        for budget in selecting.into_iter().flatten() {
            let key = format!("{}/{}", pod.namespace, budget.name);
            frozen.extend(budget.frozen.then(|| key.clone()));
            budgets.insert(key, budget.allowed);
            pod.budgets.push(budget.name);
        }
    }
    fit_metadata(&mut pods);
    let attached = cx.node().and_then(|node| cluster.attached(&node.name));
    let drain = Drain {
        now: cx.now,
        cluster: cx.view.settings.cluster.clone(),
        instance_id: cx.instance_id.into(),
        notices: notices(cx),
        node: cx.node().cloned(),
        instance: instance::latest(cx).cloned(),
        pods,
        budgets,
        frozen_budgets: frozen.into_iter().collect(),
        may_relabel: cluster.may_relabel(),
        volumes: attached.into_iter().flatten().collect(),
        targets: cx.view.membership.targets.clone(),
        fleet_size: cluster.fleet_size(),
        started: status.times.started.filter(|_| status.is_running()),
        late_pods: status.late_pods.clone(),
        setbacks: status.setbacks.clone(),
        results: status.runs.iter().filter_map(|(name, run)| Some((name.clone(), run.result.clone()?))).collect(),
        namespaces: shown.namespaces.clone(),
        left: roster::left(cx).into(),
        others: cx.fleet.others.beside(cx.instance_id).into(),
        found: shown.found(),
        memory: status.memory.clone(),
    };
    (drain, unread)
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
