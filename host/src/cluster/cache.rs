//! A local copy of a collection. Unlike kube's reflector, it knows at each moment whether it is in sync, and it takes in
//! the replies to our own calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_core::drain::Lookup;
use parking_lot::Mutex;

use super::api::ApiError;
pub use super::follow::Scope;

/// What has changed in a cache.
pub enum Change<'a, V> {
    Item {
        old: Option<&'a V>,
        new: Option<&'a V>,
    },
    /// It has come into sync, or fallen out of it.
    Sync,
}

type Observer<V> = Box<dyn Fn(Change<V>) + Send + Sync>;

/// Values made from objects, by `NAMESPACE/NAME` or name.
pub struct Cache<V> {
    items: Mutex<BTreeMap<String, Slot<V>>>,
    state: Mutex<State>,
    observer: Observer<V>,
}

pub(super) enum State {
    NotListed,
    Synced,
    Failed(ApiError),
}

impl State {
    fn lookup(&self) -> Lookup<()> {
        match self {
            Self::Synced => Lookup::Loaded(()),
            Self::Failed(ApiError { code: 403, .. }) => Lookup::Denied,
            Self::NotListed | Self::Failed(_) => Lookup::Loading,
        }
    }
}

struct Slot<V> {
    value: Arc<V>,
    version: u64,
    /// It came from the reply to a call of ours, and the watch may still deliver older versions.
    ahead: bool,
}

impl<V: PartialEq> Cache<V> {
    pub fn new(observer: impl Fn(Change<V>) + Send + Sync + 'static) -> Self {
        Self { items: Mutex::default(), state: Mutex::new(State::NotListed), observer: Box::new(observer) }
    }

    /// Why it is out of sync, if it is.
    pub fn problem(&self) -> Option<String> {
        match &*self.state.lock() {
            State::NotListed => Some("not read yet".into()),
            State::Synced => None,
            State::Failed(error) => Some(error.message.clone()),
        }
    }

    /// Whether the API server does not know this kind of object.
    pub(super) fn is_kind_missing(&self) -> bool {
        matches!(*self.state.lock(), State::Failed(ApiError { code: 404, .. }))
    }

    /// Why the API server refuses to list it, if it does.
    pub(super) fn refusal(&self) -> Option<String> {
        match &*self.state.lock() {
            State::Failed(ApiError { code: 400 | 403..=405, message, .. }) => Some(message.clone()),
            _ => None,
        }
    }

    /// Whether the last try to read it has failed.
    pub(super) fn has_failed(&self) -> bool {
        matches!(*self.state.lock(), State::Failed(_))
    }

    pub fn is_synced(&self) -> bool {
        matches!(*self.state.lock(), State::Synced)
    }

    /// What `read` gives, if the cache is in sync.
    pub(super) fn look_up<T>(&self, read: impl FnOnce() -> T) -> Lookup<T> {
        let lookup = self.state.lock().lookup();
        lookup.map(|()| read())
    }

    pub fn get(&self, key: &str) -> Option<Arc<V>> {
        self.items.lock().get(key).map(|slot| slot.value.clone())
    }

    /// The values whose keys start with `prefix`.
    pub fn with_prefix(&self, prefix: &str) -> Vec<Arc<V>> {
        let items = self.items.lock();
        let found = items.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        found.map(|(_, slot)| slot.value.clone()).collect()
    }

    pub fn all(&self) -> Vec<Arc<V>> {
        self.with_prefix("")
    }

    /// Takes in a reply that may be newer than what the watch has delivered.
    pub fn insert_reply(&self, key: &str, version: &str, value: V) {
        self.put(key, version, value, true);
    }

    pub(super) fn keys(&self) -> Vec<String> {
        self.items.lock().keys().cloned().collect()
    }

    /// Takes in what a list or a watch has delivered.
    pub(super) fn insert(&self, key: &str, version: &str, value: V) {
        self.put(key, version, value, false);
    }

    fn put(&self, key: &str, version: &str, value: V, ahead: bool) {
        let (version, value) = (version.parse().unwrap_or(0), Arc::new(value));
        let mut items = self.items.lock();
        if items.get(key).is_some_and(|slot| (slot.ahead || ahead) && slot.version > version) {
            return;
        }
        let old = items.insert(key.into(), Slot { value: value.clone(), version, ahead }).map(|slot| slot.value);
        drop(items);
        if old.as_ref() != Some(&value) {
            (self.observer)(Change::Item { old: old.as_deref(), new: Some(&value) });
        }
    }

    pub fn remove(&self, key: &str) {
        let removed = self.items.lock().remove(key);
        if let Some(slot) = removed {
            (self.observer)(Change::Item { old: Some(&slot.value), new: None });
        }
    }

    /// Takes in a deletion from the watch, unless a reply has already brought a later object of that name.
    pub(super) fn remove_as_of(&self, key: &str, version: &str) {
        let version = version.parse().unwrap_or(u64::MAX);
        if !self.items.lock().get(key).is_some_and(|slot| slot.ahead && slot.version > version) {
            self.remove(key);
        }
    }

    pub(super) fn set_state(&self, state: State) {
        let after = state.lookup();
        let before = std::mem::replace(&mut *self.state.lock(), state);
        if before.lookup() != after {
            (self.observer)(Change::Sync);
        }
    }
}
