//! What all drains together are doing to each workload, so that it is paced over all nodes at once.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Time};

use crate::record::{Relabelled, Status, WorkloadStatus};
use crate::view::Workload;

/// How far the API server's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::minutes(1);

#[derive(Debug, Default)]
pub struct Pacing {
    ledgers: BTreeMap<String, Ledger>,
    /// By instance, the workloads in whose ledgers it has a share.
    keys: BTreeMap<String, BTreeSet<String>>,
    /// The instances that had relabelled pods when they last published.
    relabelling: BTreeSet<String>,
    pub wakeups: BTreeSet<String>,
}

/// One workload. It lasts from when the first drain takes an interest until the last has seen it recover.
#[derive(Debug, Default)]
pub struct Ledger {
    /// How many pods are available when it is whole: as many as at first, or as there have been since.
    baseline: Option<u32>,
    /// When it was last seen to be whole.
    pub whole_at: Option<Time>,
    first_taken: Option<Time>,
    /// Until the workload has been seen: since when an earlier leader may have been taking its pods.
    inherited: Option<Time>,
    /// When the present wait began.
    since: Time,
    /// How many pods may go without a successor, because that wait has run out.
    passes: u32,
    /// By instance.
    shares: BTreeMap<String, Share>,
}

#[derive(Debug, Default)]
struct Share {
    /// The pods that no longer count, though the workload's watch may still show them. True once that is certain.
    going: BTreeMap<String, bool>,
    /// The pods that have been relabelled to have a successor started, and still serve. One that has left its Services
    /// is like a terminating one, which a rolling update does not count either.
    replaced: BTreeSet<String>,
    /// The budgets of the pods that have been taken out of their Services.
    budgets: BTreeSet<String>,
    demand: Demand,
}

/// What one drain still wants of a workload.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// How many of its pods are yet to be evicted.
    pub pods: u32,
    /// For each that only the pace holds back, when it has to go at the latest.
    pub waiting: Vec<Time>,
}

impl Pacing {
    pub fn get(&self, key: &str) -> Option<&Ledger> {
        self.ledgers.get(key)
    }

    /// How many workloads all drains have on record.
    pub fn count(&self) -> usize {
        self.ledgers.len()
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Ledger> {
        self.ledgers.get_mut(key)
    }

    /// Takes in a status of an earlier leader, who may have evicted pods without recording the baseline.
    pub fn resume(&mut self, instance: &str, status: &Status) {
        self.publish(instance, &status.workloads, &status.changes.relabelled);
        for (key, record) in status.open_workloads() {
            let ledger = self.ledgers.entry(key.clone()).or_default();
            ledger.baseline = ledger.baseline.max(Some(record.baseline.unwrap_or(u32::MAX)));
            ledger.inherited = ledger.inherited.into_iter().chain(status.times.started).min();
        }
    }

    /// Brings the drain's shares in line with its status.
    pub fn publish(
        &mut self,
        instance: &str,
        workloads: &BTreeMap<String, WorkloadStatus>,
        pods: &BTreeMap<String, Relabelled>,
    ) {
        let open = || workloads.iter().filter(|(_, it)| it.closed.is_none()).map(|(key, _)| key);
        if !self.keys.get(instance).into_iter().flatten().eq(open()) {
            self.set_keys(instance, open().cloned().collect());
        }
        // Most drains relabel nothing, and each steps for every change in any of its workloads.
        if pods.is_empty() && !self.relabelling.remove(instance) {
            return;
        }
        if !pods.is_empty() {
            self.relabelling.insert(instance.to_owned());
        }
        for key in open() {
            let Some(ledger) = self.ledgers.get_mut(key) else { continue };
            let Some(share) = ledger.shares.get_mut(instance) else { continue };
            let relabelled = || pods.iter().filter(|(_, pod)| pod.workload == *key);
            let replaced =
                relabelled().filter(|(_, pod)| pod.replaced && !pod.withdrawn).map(|(uid, _)| uid.clone()).collect();
            let budgets = relabelled().flat_map(|(_, pod)| pod.budgets.iter().cloned()).collect();
            for (uid, _) in relabelled().filter(|(_, pod)| pod.withdrawn) {
                share.going.entry(uid.clone()).or_default();
            }
            let frees = !share.replaced.is_subset(&replaced) || !share.budgets.is_subset(&budgets);
            (share.replaced, share.budgets) = (replaced, budgets);
            if frees {
                self.wakeups.extend(ledger.waiters());
            }
        }
    }

    /// Gives the drain a share in these workloads, and in no others.
    fn set_keys(&mut self, instance: &str, keys: BTreeSet<String>) {
        let before = self.keys.remove(instance).unwrap_or_default();
        for key in before.difference(&keys) {
            let Some(ledger) = self.ledgers.get_mut(key) else { continue };
            ledger.shares.remove(instance);
            self.wakeups.extend(ledger.waiters());
            if ledger.shares.is_empty() {
                self.ledgers.remove(key);
            }
        }
        for key in keys.difference(&before) {
            self.ledgers.entry(key.clone()).or_default().shares.insert(instance.to_owned(), Share::default());
        }
        if !keys.is_empty() {
            self.keys.insert(instance.to_owned(), keys);
        }
    }

    /// Replaces what the drain wants of each of its workloads.
    pub fn set_demands(&mut self, instance: &str, mut demands: BTreeMap<String, Demand>, now: Time) {
        for key in self.keys.get(instance).into_iter().flatten() {
            let (Some(ledger), demand) = (self.ledgers.get_mut(key), demands.remove(key).unwrap_or_default()) else {
                continue;
            };
            if ledger.waiting().next().is_none() {
                (ledger.since, ledger.passes) = (now, 0);
            }
            let Some(share) = ledger.shares.get_mut(instance) else { continue };
            let before = std::mem::replace(&mut share.demand, demand);
            // The drain itself goes by how many pods are left, and has not known of these until now.
            let has_more = share.demand.pods > before.pods.max(1);
            if before.waiting != share.demand.waiting || has_more {
                self.wakeups.extend(ledger.waiters());
            }
        }
    }

    /// The pod turns out not to be going after all.
    pub fn release(&mut self, instance: &str, key: &str, uid: &str) {
        let Some(ledger) = self.ledgers.get_mut(key) else { return };
        if ledger.shares.get_mut(instance).and_then(|share| share.going.remove(uid)).is_some() {
            // Those that have no pod left may be waiting for it to be whole.
            let others = ledger.shares.keys().filter(|other| *other != instance).cloned();
            self.wakeups.extend(others);
        }
    }

    /// Has the drains step that still have pods of the workload to move.
    pub fn wake_waiters(&mut self, key: &str) {
        self.wakeups.extend(self.ledgers.get(key).into_iter().flat_map(Ledger::waiters));
    }

    /// Whether a pod that this budget selects has been taken out of its Services, and not evicted yet.
    pub fn is_budget_taken(&self, namespace: &str, budget: &str) -> bool {
        let prefix = format!("{namespace}/");
        let ledgers = self.ledgers.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        ledgers.flat_map(|(_, ledger)| ledger.shares.values()).any(|share| share.budgets.contains(budget))
    }
}

impl Ledger {
    fn waiters(&self) -> impl Iterator<Item = String> {
        self.shares.iter().filter(|(_, share)| share.demand.pods > 0).map(|(instance, _)| instance.clone())
    }

    fn waiting(&self) -> impl Iterator<Item = Time> {
        self.shares.values().flat_map(|share| share.demand.waiting.iter().copied())
    }

    fn going(&self) -> impl Iterator<Item = &String> {
        self.shares.values().flat_map(|share| share.going.keys())
    }

    pub fn is_going(&self, uid: &str) -> bool {
        self.shares.values().any(|share| share.going.contains_key(uid))
    }

    /// Whether a pod is on its way out that the workload's watch still shows.
    pub fn is_losing_a_pod(&self) -> bool {
        self.going().next().is_some()
    }

    /// Whether no drain has taken a pod of it. One may then go, whatever state the workload is in.
    pub fn is_untouched(&self) -> bool {
        self.baseline.is_none() && !self.is_losing_a_pod()
    }

    pub fn has_baseline(&self) -> bool {
        self.baseline.is_some()
    }

    pub fn baseline(&self) -> u32 {
        self.baseline.unwrap_or(0)
    }

    /// How many pods are available, and not going.
    pub fn available(&self, workload: &Workload, now: Time) -> u32 {
        let is_available = |member: &&_| workload.is_available(member, now);
        let going = self.going().filter_map(|uid| workload.members.get(uid));
        workload.members.values().filter(is_available).count().saturating_sub(going.filter(is_available).count()) as u32
    }

    /// How many extra pods have been called for, whose predecessors still serve.
    pub fn extra(&self) -> u32 {
        let serving = |share: &Share| share.replaced.iter().filter(|uid| share.going.get(*uid) != Some(&true)).count();
        self.shares.values().map(serving).sum::<usize>() as u32
    }

    /// How many of its pods are yet to be evicted, from all nodes.
    pub fn pods_left(&self) -> u32 {
        self.shares.values().map(|share| share.demand.pods).sum()
    }

    /// How many pods it lacks by our doing, when it is first seen. That may be long after a pod was taken, and a pod that
    /// was unavailable before then is none of its successors.
    fn missing(&self, workload: &Workload, now: Time) -> u32 {
        let since = self.first_taken.unwrap_or(now) - CLOCK_SKEW;

        let absent = (workload.wanted as usize).saturating_sub(workload.members.len());
        let shown = self.going().filter(|uid| workload.members.contains_key(*uid)).count();
        self.going().count().min(shown + absent + workload.starting_since(since, now)) as u32
    }

    /// Takes in the workload as it is now, and says whether it is short of pods.
    pub fn observe(&mut self, workload: &Workload, now: Time) -> bool {
        let available = self.available(workload, now);
        let baseline = self.baseline.unwrap_or_else(|| available + self.missing(workload, now));
        // The recorded baseline is too low if the workload grew just before that leader died.
        let starting = self.inherited.take().map_or(0, |since| workload.starting_since(since, now));
        self.baseline = Some(baseline.max(available + starting as u32).min(workload.wanted));
        if available >= self.baseline() {
            self.whole_at = Some(now);
        }
        for share in self.shares.values_mut() {
            share.going.retain(|uid, certain| !*certain || workload.members.contains_key(uid));
        }
        available < self.baseline()
    }

    /// Counts the pod as missing from now on. False if that changes nothing.
    pub fn take(&mut self, instance: &str, uid: &str, now: Time) -> bool {
        let Some(share) = self.shares.get_mut(instance).filter(|share| !share.going.contains_key(uid)) else {
            return false;
        };
        share.going.insert(uid.to_owned(), false);
        self.first_taken.get_or_insert(now);
        if self.passes > 0 {
            // Something else may have kept the pod from using its pass, and the next is not to follow on its heels.
            (self.passes, self.since) = (self.passes - 1, now);
        }
        true
    }

    /// The pod that was [taken](Self::take) is on its way out.
    pub fn confirm(&mut self, instance: &str, uid: &str, now: Time) {
        if let Some(certain @ false) = self.shares.get_mut(instance).and_then(|share| share.going.get_mut(uid)) {
            (*certain, self.since, self.whole_at) = (true, now, None);
        }
    }

    /// The drain's pods that have been taken, with no word yet of how that went.
    pub fn uncertain(&self, instance: &str) -> Vec<String> {
        let going = self.shares.get(instance).into_iter().flat_map(|share| &share.going);
        going.filter(|(_, certain)| !**certain).map(|(uid, _)| uid.clone()).collect()
    }

    /// Whether another drain waits with a pod that has less time.
    pub fn has_earlier(&self, instance: &str, last_call: Time) -> bool {
        let others = self.shares.iter().filter(|(other, _)| *other != instance);
        others.flat_map(|(_, share)| &share.demand.waiting).any(|other| *other < last_call)
    }

    /// When the next `batch` of pods goes without a successor: after `timeout`, or sooner if that spreads those that
    /// wait evenly over the time that they have.
    pub fn due(&self, batch: u32, timeout: Duration) -> Time {
        let mut last_calls: Vec<Time> = self.waiting().collect();
        last_calls.sort();
        let span = |(ahead, last_call): (usize, &Time)| {
            Duration::millis((*last_call - self.since).as_millis() / (ahead as u64 / u64::from(batch) + 1)).min(timeout)
        };
        let least = last_calls.iter().enumerate().map(span).min();
        least.map_or(Time::MAX, |span| if self.passes > 0 { self.since } else { self.since + span })
    }

    /// The time that [`Self::due`] has named has come. False if that was known.
    pub fn grant(&mut self, batch: u32, now: Time) -> bool {
        let is_news = self.passes == 0;
        if is_news {
            (self.passes, self.since) = (batch, now);
        }
        is_news
    }
}
