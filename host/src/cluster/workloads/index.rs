//! A namespace's pods by workload, and which drains to wake when one changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ebbtide_core::drain::{Lookup, Member, Origin, Workload};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::members::OwnedPod;

/// By `NAMESPACE/KIND/NAME`.
#[derive(Clone, Default)]
pub struct Index(Arc<Mutex<HashMap<String, Entry>>>);

#[derive(Default)]
struct Entry {
    /// By UID.
    pods: BTreeMap<String, Arc<OwnedPod>>,
    /// Its controller is not of the API group `apps`. That is remembered while it has no pod.
    is_foreign: bool,
    subscribers: Vec<Arc<Notify>>,
    /// The last answer. There is none without a subscriber.
    answer: Option<Arc<Workload>>,
    has_changed: bool,
}

/// One drain's need of one workload, until it is dropped.
pub struct Subscription {
    index: Index,
    key: String,
    wake: Arc<Notify>,
}

impl Entry {
    fn announce_change(&mut self) {
        self.has_changed = true;
        self.subscribers.iter().for_each(|wake| wake.notify_one());
    }

    /// Until the pods have been read again, the subscribers know already that they have changed. Those of a controller that
    /// is gone are never read.
    fn announce_pods(&mut self) {
        if !self.has_changed {
            self.announce_change();
        }
    }

    fn build(&self, origin: Origin, controller: Option<&Workload>) -> Workload {
        let by_pods = || Workload { origin, wanted: self.pods.len() as u32, ..Workload::default() };
        let workload = controller.cloned().unwrap_or_else(by_pods);
        let ordinals = workload.first_ordinal..workload.first_ordinal.saturating_add(workload.wanted);
        let members = self.pods.iter().filter_map(|(uid, pod)| {
            let is_spare = controller.and(pod.ordinal).is_some_and(|ordinal| !ordinals.contains(&ordinal));
            Some((uid.clone(), Member { is_spare, ..pod.member.clone()? }))
        });
        let sets =
            Vec::from_iter(self.pods.values().filter_map(|pod| pod.member.as_ref().and(pod.replica_set.as_ref())));
        // A rollout may keep an extra pod for ever.
        let is_shrinking = sets.len() > workload.wanted as usize && sets.iter().all(|set| *set == sets[0]);
        Workload { members: members.collect(), is_shrinking, ..workload }
    }

    fn answer(&mut self, origin: Origin, controller: Option<&Workload>) -> Arc<Workload> {
        let has_changed = std::mem::take(&mut self.has_changed);
        let answer = match self.answer.take() {
            Some(last) if !has_changed && last.origin == origin => last,
            last => {
                let built = self.build(origin, controller);
                last.filter(|last| **last == built).unwrap_or_else(|| Arc::new(built))
            }
        };
        self.answer.insert(answer).clone()
    }
}

/// Changes an entry, and then drops what nobody needs of it.
fn update(entries: &mut HashMap<String, Entry>, key: &str, change: impl FnOnce(&mut Entry)) {
    let entry = entries.entry(key.into()).or_default();
    change(entry);
    if entry.subscribers.is_empty() {
        entry.answer = None;
        if entry.pods.is_empty() {
            entries.remove(key);
        }
    }
}

impl Index {
    /// Both at once, so that no reader finds a pod missing that has only changed.
    pub fn replace_pod(&self, old: Option<&Arc<OwnedPod>>, new: Option<&Arc<OwnedPod>>) {
        let mut entries = self.0.lock();
        if let Some(old) = old {
            update(&mut entries, &old.workload, |entry| {
                entry.pods.remove(&old.uid);
                entry.announce_pods();
            });
        }
        if let Some(new) = new {
            update(&mut entries, &new.workload, |entry| {
                // While pods of both are there, the built-in controller does not speak for all of them.
                let is_foreign = !new.is_built_in || entry.is_foreign && entry.pods.values().any(|it| !it.is_built_in);
                entry.pods.insert(new.uid.clone(), new.clone());
                match std::mem::replace(&mut entry.is_foreign, is_foreign) == is_foreign {
                    true => entry.announce_pods(),
                    false => entry.announce_change(),
                }
            });
        }
    }

    pub fn announce_change(&self, key: &str) {
        update(&mut self.0.lock(), key, Entry::announce_change);
    }

    pub fn subscribe(&self, key: &str, wake: &Arc<Notify>) -> Subscription {
        update(&mut self.0.lock(), key, |entry| entry.subscribers.push(wake.clone()));
        // It may be there to be read already.
        wake.notify_one();
        Subscription { index: self.clone(), key: key.into(), wake: wake.clone() }
    }

    /// The workload, if some drain has subscribed to it. `read_controller` gives `None` for a kind that is not built in.
    pub fn get(
        &self,
        key: &str,
        read_controller: impl FnOnce() -> Option<Lookup<Option<Arc<Workload>>>>,
    ) -> Lookup<Option<Arc<Workload>>> {
        let mut entries = self.0.lock();
        let Some(entry) = entries.get_mut(key).filter(|entry| !entry.subscribers.is_empty()) else {
            return Lookup::Loading;
        };
        // Read under the lock; otherwise a change that is announced in between would count as taken in.
        let (origin, controller) = match read_controller().filter(|_| !entry.is_foreign) {
            None => (Origin::Pods, None),
            Some(Lookup::Denied) => (Origin::Denied, None),
            Some(Lookup::Loaded(Some(controller))) => (Origin::Controller, Some(controller)),
            Some(gone_or_loading) => return gone_or_loading,
        };
        Lookup::Loaded(Some(entry.answer(origin, controller.as_deref())))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let leave = |entry: &mut Entry| entry.subscribers.retain(|wake| !Arc::ptr_eq(wake, &self.wake));
        update(&mut self.index.0.lock(), &self.key, leave);
    }
}
