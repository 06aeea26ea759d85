//! Watches that last only as long as some drain needs them. Drains that need the same thing share one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use ebbtide_core::drain::Lookup;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::api::Api;

/// Something that is kept up to date by watches.
pub trait Watched: Send + Sync + 'static {
    /// `changed` is to be called at each change.
    fn new(key: &str, changed: Wakers) -> Self;
    /// Keeps it up to date for as long as this is polled.
    fn follow<'a>(&'a self, api: &'a Api) -> BoxFuture<'a, ()>;
}

/// The drains that want to hear of a change.
#[derive(Clone, Default)]
pub struct Wakers(Arc<Mutex<Vec<Weak<Notify>>>>);

impl Wakers {
    pub fn wake(&self) {
        self.0.lock().retain(|waker| waker.upgrade().map(|waker| waker.notify_one()).is_some());
    }
}

struct Running<T> {
    watched: Arc<T>,
    wakers: Wakers,
    _task: AbortOnDropHandle<()>,
}

/// The running watches of one kind, by key.
pub struct OnDemand<T>(Mutex<HashMap<String, Weak<Running<T>>>>);

/// The watches of one kind that one drain keeps running.
pub struct Held<T>(BTreeMap<String, Arc<Running<T>>>);

impl<T> Default for OnDemand<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Default for Held<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Held<T> {
    pub fn get(&self, key: &str) -> Option<&T> {
        self.0.get(key).map(|running| &*running.watched)
    }
}

impl<T: Watched> OnDemand<T> {
    pub fn read<U>(&self, key: &str, read: impl FnOnce(&T) -> Lookup<U>) -> Lookup<U> {
        let running = self.0.lock().get(key).and_then(Weak::upgrade);
        running.map_or(Lookup::Loading, |running| read(&running.watched))
    }

    /// Has a drain hold these watches and no others.
    pub fn hold(&self, held: &mut Held<T>, keys: &BTreeSet<String>, api: &Api, wake: &Arc<Notify>) {
        if held.0.keys().eq(keys) {
            return;
        }
        held.0.retain(|key, _| keys.contains(key));
        let mut all = self.0.lock();
        all.retain(|_, running| running.strong_count() > 0);
        for key in keys {
            held.0.entry(key.clone()).or_insert_with(|| {
                let running = all.get(key).and_then(Weak::upgrade).unwrap_or_else(|| start(key, api.clone()));
                all.insert(key.clone(), Arc::downgrade(&running));
                running.wakers.0.lock().push(Arc::downgrade(wake));
                // It may have changed since the drain last looked.
                wake.notify_one();
                running
            });
        }
    }
}

fn start<T: Watched>(key: &str, api: Api) -> Arc<Running<T>> {
    let wakers = Wakers::default();
    let watched = Arc::new(T::new(key, wakers.clone()));
    let followed = watched.clone();
    let task = tokio::spawn(async move { followed.follow(&api).await });
    Arc::new(Running { watched, wakers, _task: AbortOnDropHandle::new(task) })
}
