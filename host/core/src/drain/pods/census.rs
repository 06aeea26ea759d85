//! Knowing that the pod watch has caught up with the cordon. Until it has, a pod that was bound just before the cordon
//! may still turn up, and a node that looks empty need not be.

use std::collections::{BTreeMap, BTreeSet};

use crate::drain::base::{CachedPod, Effect, Facts, Outbox, Outcome, Task};

/// Bounds the Drain's size.
const MAX_WORKLOADS: usize = 256;

#[derive(Debug, Default)]
pub struct Census {
    /// The UIDs of the pods that have been seen, from the moment that the watch is known to have caught up.
    seen: Option<BTreeSet<String>>,
    /// The pods that were asked to go after the cordon. A watch delivers in order, so once it shows one of them going,
    /// it has caught up.
    witnesses: BTreeSet<String>,
    /// Whether the node was open to new pods at the last step.
    was_open: bool,
}

impl Census {
    pub fn update(&mut self, pods: &BTreeMap<String, CachedPod>, closed: bool) {
        // A read from before the cordon says nothing of the pods that got in since.
        if std::mem::replace(&mut self.was_open, !closed) && closed {
            (self.seen, self.witnesses) = (None, BTreeSet::new());
        }
        let going = |uid: &String| pods.get(uid).is_none_or(|pod| pod.stops_by.is_some());
        if self.witnesses.extract_if(.., going).count() > 0 {
            self.seen.get_or_insert_with(|| pods.keys().cloned().collect());
        }
    }

    pub fn add_witness(&mut self, uid: &str) {
        self.witnesses.insert(uid.into());
    }

    /// With no witness, the pods are listed, if `may_list` says that a list would settle it.
    pub fn await_complete(&self, may_list: bool, facts: &Facts, out: &mut Outbox) -> bool {
        if let Some(node) = facts.node().filter(|_| may_list && self.seen.is_none()) {
            out.start(Task::ListPods, Effect::ListPods { node: node.name.clone() });
        }
        self.seen.is_some()
    }

    pub fn listed(&mut self, uids: &[String], facts: &Facts, out: &mut Outbox) {
        if let Some(pods) = facts.pods().filter(|pods| uids.iter().all(|uid| pods.contains_key(uid))) {
            self.seen.get_or_insert_with(|| pods.keys().cloned().collect());
        }
        out.tasks.end(&Task::ListPods, &Outcome::NotYet, out.now);
    }

    /// Counts the pods that have landed in spite of the cordon. One that only got in ahead of it is like any other.
    pub fn count_late_pods(&mut self, late_pods: &mut BTreeMap<String, u32>, facts: &Facts) {
        let closed = facts.is_closed();
        let (Some(pods), Some(seen)) = (facts.pods(), &self.seen) else { return };
        let late = pods.values().filter(|pod| closed && !seen.contains(&pod.uid));
        for workload in late.filter_map(|pod| pod.workload()) {
            if late_pods.len() < MAX_WORKLOADS || late_pods.contains_key(&workload) {
                *late_pods.entry(workload).or_default() += 1;
            }
        }
        self.seen = closed.then(|| pods.keys().cloned().collect());
    }
}
