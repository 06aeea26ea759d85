//! One workload's pods, counted over all drains.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_sdk::{Duration, Time};

use super::size::Size;
use crate::view::{Member, Origin, Workload};

/// How far the API server's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::minutes(1);

/// It lasts from when the first drain takes an interest until none is owed a pod.
#[derive(Debug, Default)]
pub struct Ledger {
    /// The workload as it was last read, or `Some(None)` if it does not exist.
    pub seen: Option<Option<Arc<Workload>>>,
    /// How many pods it should have.
    pub wanted: u32,
    /// How many are available when it is whole: as many as at first, or as there have been since.
    pub baseline: Option<u32>,
    /// When it was last seen to be whole.
    pub whole_at: Option<Time>,
    /// When a drain last stopped one of its pods.
    pub last_left: Time,
    /// When the last of them that has state went, or will have gone.
    pub last_gone: Time,
    /// When the count next changes by time alone.
    pub next_available: Option<Time>,
    /// Rises with each change that a drain may be waiting for.
    pub version: u64,
    /// The version that was last counted, and how many pods were available then, going or not.
    counted: (u64, u32),
    /// The workload as it was then.
    last_counted: Option<Arc<Workload>>,
    /// By instance, a gap that its drain has yet to put on record.
    pub gaps: BTreeMap<String, Gap>,
    pub size: Size,
    first_taken: Option<Time>,
    last_taken: Time,
    /// Until the workload has been seen: since when an earlier leader may have been taking its pods.
    pub(super) inherited: Option<Time>,
    /// The drains that take an interest, by instance.
    pub(super) demands: BTreeMap<String, Demand>,
    /// Those of them that are moving one of its pods just now. The pace keeps these few, however many drains there are.
    pub(super) shares: BTreeMap<String, Share>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Share {
    /// The pods that no longer count, though the workload's watch may still show them. True once that is certain.
    pub going: BTreeMap<String, bool>,
    /// Those of them whose eviction may have been made, by us or by a tool that was cleared to. True while one is to count
    /// again as soon as a fresh read finds it running.
    pub exposed: BTreeMap<String, bool>,
    /// The pods that were told to stop before they were Ready. They are not missed, and stand in for no other either.
    /// True once that is certain.
    pub dismissed: BTreeMap<String, bool>,
    /// The pods that have been relabelled to have a successor started, and still serve. One that has left its Services
    /// is like a terminating one, which a rolling update does not count either.
    pub replaced: BTreeSet<String>,
    /// The pods that have been taken out of their Services, and their budgets.
    pub out: BTreeSet<String>,
    pub budgets: BTreeSet<String>,
}

/// A pod was missing, and its successor has come up, all between two looks at the workload.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    /// How many pods were Ready meanwhile.
    pub ready: u32,
    pub length: Duration,
}

/// What one drain still wants of a workload.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand {
    /// How many of its pods are yet to be evicted.
    pub pods: u32,
    /// Whether it is the turn of one of them. The others are looked at when theirs comes.
    pub is_waiting: bool,
    /// Of those that only the pace holds back, when the first has to go at the latest.
    pub earliest: Option<Time>,
}

impl Ledger {
    pub fn workload(&self) -> Option<&Arc<Workload>> {
        self.seen.as_ref()?.as_ref()
    }

    fn going(&self) -> impl Iterator<Item = &String> {
        self.shares.values().flat_map(|share| share.going.keys())
    }

    pub fn is_going(&self, uid: &str) -> bool {
        self.shares.values().any(|share| share.going.contains_key(uid))
    }

    fn is_leaving(&self, uid: &str) -> bool {
        self.is_going(uid) || self.shares.values().any(|share| share.dismissed.contains_key(uid))
    }

    pub(super) fn is_ready(&self, uid: &str) -> bool {
        self.workload().and_then(|it| it.members.get(uid)).is_some_and(|member| member.ready_since.is_some())
    }

    pub fn is_replaced(&self, uid: &str) -> bool {
        self.shares.values().any(|share| share.replaced.contains(uid))
    }

    /// Whether the pod has been taken out of its Services.
    pub fn is_out(&self, uid: &str) -> bool {
        self.shares.values().any(|share| share.out.contains(uid))
    }

    /// Whether the pod is neither relabelled nor on its way out.
    pub fn is_untouched(&self, uid: &str) -> bool {
        !self.is_replaced(uid) && !self.is_leaving(uid)
    }

    /// The pods that are not going, besides the one of this UID.
    pub fn others(&self, besides: &str) -> impl Iterator<Item = &Member> {
        let members = self.workload().into_iter().flat_map(|workload| &workload.members);
        members.filter(move |(uid, _)| *uid != besides && !self.is_leaving(uid)).map(|(_, member)| member)
    }

    /// The pods that are Ready and in their Services.
    pub fn serving(&self) -> impl Iterator<Item = &Member> {
        let members = self.workload().into_iter().flat_map(|workload| &workload.members);
        members.filter(|(uid, member)| member.ready_since.is_some() && !self.is_out(uid)).map(|(_, member)| member)
    }

    /// Whether a pod is on its way out that the workload's watch still shows.
    pub fn is_losing_a_pod(&self) -> bool {
        self.going().next().is_some()
    }

    /// How many pods are available and not going, besides the one of this UID.
    pub fn available(&self, besides: &str, now: Time) -> u32 {
        let is_available = |uid: &&str| {
            self.workload().is_some_and(|it| it.members.get(*uid).is_some_and(|member| it.is_available(member, now)))
        };
        let dismissed = self.shares.values().flat_map(|share| share.dismissed.keys()).filter(|uid| !self.is_going(uid));
        let out = self.going().chain(dismissed).map(String::as_str).filter(|uid| *uid != besides).chain([besides]);
        self.counted.1.saturating_sub(out.filter(is_available).count() as u32)
    }

    /// How many extra pods have been called for, whose predecessors still serve.
    pub fn extra(&self) -> u32 {
        let serving = |share: &Share| share.replaced.iter().filter(|uid| share.going.get(*uid) != Some(&true)).count();
        self.shares.values().map(serving).sum::<usize>() as u32
    }

    /// How many of its pods are yet to be evicted, from all nodes.
    pub fn pods_left(&self) -> u32 {
        self.demands.values().map(|demand| demand.pods).sum()
    }

    /// How many pods it lacks by our doing, when it is first seen. That may be long after a pod was taken, and a pod that
    /// was unavailable before then is none of its successors.
    fn missing(&self, workload: &Workload, now: Time) -> u32 {
        let since = self.first_taken.unwrap_or(now) - CLOCK_SKEW;
        let absent = (workload.wanted as usize).saturating_sub(workload.members.len());
        let shown = self.going().filter(|uid| workload.members.contains_key(*uid)).count();
        self.going().count().min(shown + absent + workload.starting_since(since, now)) as u32
    }

    /// Takes in the workload as it is now. That costs next to nothing unless something has changed.
    pub fn observe(&mut self, seen: Option<Option<Arc<Workload>>>, now: Time) {
        let address = |it: &Option<Option<Arc<Workload>>>| it.as_ref().map(|it| it.as_ref().map(Arc::as_ptr));
        self.version +=
            u64::from(address(&seen) != address(&self.seen) || self.next_available.is_some_and(|at| at <= now));
        let before = std::mem::replace(&mut self.seen, seen).flatten();
        if let Some(workload) = self.workload().filter(|_| self.counted.0 != self.version).cloned() {
            self.find_gaps(&workload);
            self.count(&workload, before.as_deref(), now);
        } else if self.workload().is_none() {
            return self.next_available = None;
        }
        if !self.is_short(now) {
            self.whole_at = Some(now);
        }
    }

    /// A pod that has not been relabelled gets its successor only once it has stopped, so there was a gap even if none was seen.
    fn find_gaps(&mut self, workload: &Arc<Workload>) {
        let Some(before) = self.last_counted.replace(workload.clone()) else { return };
        let is_lost = |uid: &String| {
            let was_ready = before.members.get(uid).is_some_and(|it| it.ready_since.is_some());
            was_ready && !workload.members.contains_key(uid) && !self.is_replaced(uid) && !self.is_out(uid)
        };
        let losers = self.shares.iter().filter(|(_, share)| share.going.keys().any(is_lost));
        for instance in Vec::from_iter(losers.map(|(instance, _)| instance.clone())) {
            let new = workload.members.iter().filter(|(uid, _)| !before.members.contains_key(*uid));
            // A successor that is not there or not Ready shows the gap by itself, and one that was Ready in time left none.
            let came_late = |since: &Time| *since + Duration::seconds(1) > self.last_taken;
            let quickest = new.map(|(_, it)| Some(it.ready_since.filter(came_late)? - it.created)).min().flatten();
            if let Some(length) = quickest.filter(|_| workload.members.len() >= workload.wanted as usize) {
                // Both times are whole seconds.
                let (ready, length) = (self.serving().count() as u32, length.max(Duration::seconds(1)));
                self.gaps.insert(instance, Gap { ready: ready.saturating_sub(1), length });
            }
        }
    }

    fn count(&mut self, workload: &Workload, before: Option<&Workload>, now: Time) {
        self.counted =
            (self.version, workload.members.values().filter(|it| workload.is_available(it, now)).count() as u32);
        self.next_available = workload.next_available(now);
        self.wanted = workload.wanted;
        if workload.origin != Origin::Controller {
            let recorded = self.baseline.filter(|it| *it != u32::MAX).unwrap_or(0);
            let settles = self.size.follow(workload, before, recorded, now);
            self.next_available = self.next_available.into_iter().chain(settles).min();
            self.wanted = self.wanted.max(self.size.most);
        }
        let available = self.available("", now);
        let baseline = self.baseline.unwrap_or_else(|| available + self.missing(workload, now));
        // The recorded baseline is too low if the workload grew just before that leader died.
        let starting = self.inherited.take().map_or(0, |since| workload.starting_since(since, now));
        // A pod and its successor count once; otherwise a workload that was short would never be whole again.
        let counted = self.shares.values().flat_map(|share| &share.replaced).filter(|uid| !self.is_going(uid));
        let successors = counted.count().min(workload.members.len().saturating_sub(self.wanted as usize));
        // A pod that has its place in the pace and still serves has no successor yet, so none of the others is that.
        let serves = |uid: &&String| workload.members.get(*uid).is_some_and(|it| workload.is_available(it, now));
        let is_relabelled = |uid: &str| self.is_replaced(uid) || self.is_out(uid);
        let yet_to_go = self.going().filter(serves).filter(|uid| !is_relabelled(uid)).count();
        let present = (available + (starting + yet_to_go) as u32).saturating_sub(successors as u32);
        self.baseline = Some(baseline.max(present).min(self.wanted));
        self.shares.retain(|_, share| {
            share.going.retain(|uid, certain| !*certain || workload.members.contains_key(uid));
            share.exposed.retain(|uid, _| share.going.contains_key(uid));
            share.dismissed.retain(|uid, certain| !*certain || workload.members.contains_key(uid));
            *share != Share::default()
        });
    }

    /// `None` unless the drain has taken an interest.
    pub(super) fn share(&mut self, instance: &str) -> Option<&mut Share> {
        self.demands.contains_key(instance).then(|| self.shares.entry(instance.into()).or_default())
    }

    pub fn is_short(&self, now: Time) -> bool {
        Some(self.available("", now)) < self.baseline
    }

    /// Counts the pod as missing from now on. False if that changes nothing.
    pub fn take(&mut self, instance: &str, uid: &str, now: Time) -> bool {
        let Some(share) = self.share(instance) else { return false };
        if share.going.contains_key(uid) {
            share.exposed.get_mut(uid).map(std::mem::take);
            return false;
        }
        share.going.insert(uid.to_owned(), false);
        self.first_taken.get_or_insert(now);
        self.last_taken = now;
        self.version += 1;
        true
    }

    /// The pod is being told to stop, whether it was [taken](Self::take) or not.
    pub fn dismiss(&mut self, instance: &str, uid: &str) {
        self.size.taken.insert(uid.into());
        if let Some(share) = self.share(instance) {
            let pods = if share.going.contains_key(uid) { &mut share.exposed } else { &mut share.dismissed };
            pods.insert(uid.into(), false);
        }
    }

    /// Whether the pod keeps its place in the pace only until it has been read.
    pub fn is_in_doubt(&self, instance: &str, uid: &str) -> bool {
        self.shares.get(instance).is_some_and(|share| share.exposed.get(uid) == Some(&true))
    }

    /// The pod is on its way out. True if it was [taken](Self::take), and so is missed.
    pub fn confirm(&mut self, instance: &str, uid: &str, now: Time) -> bool {
        let Some(share) = self.shares.get_mut(instance) else { return false };
        share.dismissed.entry(uid.into()).and_modify(|certain| *certain = true);
        if let Some(certain @ false) = share.going.get_mut(uid) {
            (*certain, self.last_left, self.whole_at, self.version) = (true, now, None, self.version + 1);
        }
        let is_missed = share.going.contains_key(uid);
        // No watch is going to show that it has gone.
        if self.seen == Some(None) {
            share.going.remove(uid);
            share.exposed.remove(uid);
            share.dismissed.remove(uid);
            if *share == Share::default() {
                self.shares.remove(instance);
            }
        }
        is_missed
    }

    /// The drain's pods that have been taken or dismissed, with no word yet of how that went.
    pub fn uncertain(&self, instance: &str) -> Vec<String> {
        let pods = self.shares.get(instance).into_iter().flat_map(|share| share.going.iter().chain(&share.dismissed));
        pods.filter(|(_, certain)| !**certain).map(|(uid, _)| uid.clone()).collect()
    }

    /// Whether another drain waits with a pod that has less time.
    pub fn has_earlier(&self, instance: &str, latest: Time) -> bool {
        self.demands.iter().any(|(other, it)| it.earliest.is_some_and(|at| at < latest) && other != instance)
    }
}
