//! What all drains together are doing to each workload, so that it is paced over all nodes at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ebbtide_sdk::{Duration, Time};

use super::ledger::{Demand, Ledger, Share};
use crate::record::{Relabelled, Status, WorkloadStatus};

/// How long a move that Karpenter has asked for is remembered.
const MOVES_SPAN: Duration = Duration::minutes(10);

#[derive(Debug, Default)]
pub struct Pacing {
    /// By `NAMESPACE/KIND/NAME`.
    pub ledgers: HashMap<String, Ledger>,
    /// By instance, the workloads in which it takes an interest.
    keys: BTreeMap<String, BTreeSet<String>>,
    /// By instance, those of them that had relabelled pods when it last published.
    relabelling: BTreeMap<String, BTreeSet<String>>,
    /// The workloads that have a pod with a budget out of its Services.
    withdrawing: BTreeSet<String>,
    /// When successors were started for Karpenter, by workload. A new leader begins without these.
    moves: BTreeMap<String, Vec<Time>>,
    pub(super) wakeups: BTreeSet<String>,
}

impl Pacing {
    /// Takes in a status of an earlier leader, who may have evicted pods without recording the baseline.
    pub fn resume(&mut self, instance: &str, status: &Status) {
        self.publish(instance, &status.workloads, &status.changes.relabelled);
        for (key, record) in status.workloads.iter().filter(|(_, it)| it.is_owed()) {
            let ledger = self.ledgers.entry(key.clone()).or_default();
            ledger.baseline = ledger.baseline.max(Some(record.baseline.unwrap_or(u32::MAX)));
            ledger.inherited = ledger.inherited.into_iter().chain(status.times.started).min();
            ledger.version += 1;
        }
        // Another tool may evict these at any moment.
        for (uid, key) in &status.roster.cleared {
            if let Some(share) = self.share(instance, key) {
                share.going.entry(uid.clone()).or_default();
                share.exposed.entry(uid.clone()).or_default();
            }
        }
    }

    pub fn forget_old_moves(&mut self, now: Time) {
        self.moves.retain(|_, times| {
            times.retain(|at| *at + MOVES_SPAN > now);
            !times.is_empty()
        });
    }

    pub fn note_move(&mut self, key: &str, now: Time) {
        self.forget_old_moves(now);
        self.moves.entry(key.into()).or_default().push(now);
    }

    pub fn recent_moves(&self, key: &str, now: Time) -> usize {
        self.moves.get(key).into_iter().flatten().filter(|at| **at + MOVES_SPAN > now).count()
    }

    /// Brings the drain's shares in line with its records.
    pub fn publish(
        &mut self,
        instance: &str,
        workloads: &BTreeMap<String, WorkloadStatus>,
        pods: &BTreeMap<String, Relabelled>,
    ) {
        let owed = || workloads.iter().filter(|(_, it)| it.is_owed()).map(|(key, _)| key);
        if !self.keys.get(instance).into_iter().flatten().eq(owed()) {
            let (before, keys) = (self.keys.remove(instance).unwrap_or_default(), BTreeSet::from_iter(owed().cloned()));
            before.difference(&keys).for_each(|key| self.leave(instance, key));
            keys.iter().for_each(|key| self.join(instance, key));
        }
        self.publish_labels(instance, pods);
    }

    pub fn join(&mut self, instance: &str, key: &str) {
        self.ledgers.entry(key.into()).or_default().demands.entry(instance.into()).or_default();
        self.keys.entry(instance.into()).or_default().insert(key.into());
    }

    fn leave(&mut self, instance: &str, key: &str) {
        let Some(ledger) = self.ledgers.get_mut(key) else { return };
        ledger.shares.remove(instance);
        ledger.demands.remove(instance);
        ledger.gaps.remove(instance);
        if ledger.demands.is_empty() {
            drop(self.ledgers.remove(key))
        } else {
            self.wake_waiters(key)
        }
        self.note_budgets(key);
    }

    fn note_budgets(&mut self, key: &str) {
        match self.ledgers.get(key).is_some_and(|it| it.shares.values().any(|share| !share.budgets.is_empty())) {
            true => self.withdrawing.insert(key.into()),
            false => self.withdrawing.remove(key),
        };
    }

    pub fn publish_labels(&mut self, instance: &str, pods: &BTreeMap<String, Relabelled>) {
        let keys = BTreeSet::from_iter(pods.values().map(|pod| pod.workload.clone()));
        for key in self.relabelling.remove(instance).unwrap_or_default().union(&keys) {
            let Some(Share { going, replaced, out, budgets, .. }) = self.share(instance, key) else { continue };
            let relabelled = || pods.iter().filter(|(_, pod)| pod.workload == *key);
            let serving = relabelled().filter(|(_, pod)| pod.replaced && !pod.is_out()).map(|(uid, _)| uid.clone());
            let new = (serving.collect(), relabelled().flat_map(|(_, pod)| pod.budgets.iter().cloned()).collect());
            *out = relabelled().filter(|(_, pod)| pod.is_out()).map(|(uid, _)| uid.clone()).collect();
            out.iter().for_each(|uid| _ = going.entry(uid.clone()).or_default());
            let frees = !replaced.is_subset(&new.0) || !budgets.is_subset(&new.1);
            (*replaced, *budgets) = new;
            self.note_budgets(key);
            if frees {
                self.wake_waiters(key);
            }
        }
        self.relabelling.extend((!keys.is_empty()).then(|| (instance.to_owned(), keys)));
    }

    fn share(&mut self, instance: &str, key: &str) -> Option<&mut Share> {
        self.ledgers.get_mut(key)?.share(instance)
    }

    pub fn set_demand(&mut self, instance: &str, key: &str, demand: Demand) {
        let Some(own) = self.ledgers.get_mut(key).and_then(|it| it.demands.get_mut(instance)) else { return };
        let before = std::mem::replace(own, demand);
        // The drain itself goes by how many pods are left, and has not known of these until now.
        if before.earliest != demand.earliest || demand.pods > before.pods.max(1) {
            self.wake_waiters(key);
        }
    }

    /// The pod is not to go after all. If it may have been evicted already, it keeps its place until it has been read, since
    /// the watches may only be late.
    pub fn release(&mut self, instance: &str, key: &str, uid: &str) {
        let Some(share) = self.share(instance, key).filter(|it| it.going.get(uid) != Some(&true)) else { return };
        match share.exposed.get_mut(uid) {
            Some(is_in_doubt) => {
                let is_news = !std::mem::replace(is_in_doubt, true);
                self.wakeups.extend(is_news.then(|| instance.to_owned()));
            }
            None => self.release_running(instance, key, uid),
        }
    }

    /// The same for a pod that the API server has just shown to be running.
    pub fn release_running(&mut self, instance: &str, key: &str, uid: &str) {
        self.ledgers.get_mut(key).map(|ledger| ledger.size.taken.remove(uid));
        let Some(share) = self.share(instance, key) else { return };
        share.exposed.remove(uid);
        let was_dismissed = share.dismissed.remove(uid).is_some();
        if share.going.remove(uid).is_some() || was_dismissed && self.ledgers[key].is_ready(uid) {
            self.wake_waiters(key);
            // Those that have no pod left may be waiting for it to be whole.
            self.wakeups.extend(self.ledgers[key].demands.keys().cloned());
        }
    }

    /// Has the drains that wait with a pod of the workload look at it again.
    pub fn wake_waiters(&mut self, key: &str) {
        let Some(ledger) = self.ledgers.get_mut(key) else { return };
        ledger.version += 1;
        self.wakeups
            .extend(ledger.demands.iter().filter(|(_, it)| it.is_waiting).map(|(instance, _)| instance.clone()));
    }

    /// Whether a pod that this budget selects has been taken out of its Services, and not evicted yet.
    pub fn is_budget_taken(&self, namespace: &str, budget: &str) -> bool {
        let prefix = format!("{namespace}/");
        let keys = self.withdrawing.range(prefix.clone()..).take_while(|key| key.starts_with(&prefix));
        keys.flat_map(|key| self.ledgers[key].shares.values()).any(|share| share.budgets.contains(budget))
    }
}
