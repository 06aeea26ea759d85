//! A local copy of a collection, kept by list and watch. Unlike kube's reflector, it knows at each moment whether it is
//! in sync, and it takes in the replies to our own writes.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kube::core::WatchEvent;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tracing::debug;

use super::api::{Api, ApiError, Lane};
use super::object::{List, Object, escaped};
use crate::retry::Backoff;

/// Keeps the memory that a list takes small.
const PAGE: usize = 100;
/// A watch is renewed this often, which bounds how long a silently dead connection goes unnoticed.
const WATCH_SECONDS: u64 = 60;
/// How long past that the server's closing is waited for.
const WATCH_SLACK: Duration = Duration::from_secs(10);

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

enum State {
    NotListed,
    Synced,
    Failed(ApiError),
}

struct Slot<V> {
    value: Arc<V>,
    version: u64,
    /// It came from our own write, and the watch may still deliver older versions.
    ahead: bool,
}

/// Which objects a cache holds.
pub struct Scope {
    pub path: String,
    pub field_selector: String,
    /// List from the API server's cache. For a few objects among very many, that is far cheaper.
    pub cached: bool,
    pub lane: Lane,
}

impl Scope {
    pub fn all(path: &str) -> Self {
        Self { path: path.into(), field_selector: String::new(), cached: false, lane: Lane::Background }
    }

    fn url(&self, query: &str) -> String {
        format!("{}?fieldSelector={}&{query}", self.path, escaped(&self.field_selector))
    }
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

    pub fn is_synced(&self) -> bool {
        matches!(*self.state.lock(), State::Synced)
    }

    pub fn get(&self, key: &str) -> Option<Arc<V>> {
        self.items.lock().get(key).map(|slot| slot.value.clone())
    }

    pub fn count(&self) -> usize {
        self.items.lock().len()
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

    fn set_state(&self, state: State) {
        let synced = matches!(state, State::Synced);
        let before = std::mem::replace(&mut *self.state.lock(), state);
        if matches!(before, State::Synced) != synced {
            (self.observer)(Change::Sync);
        }
    }

    /// Keeps it up to date for as long as this is polled. After any error it lists afresh.
    pub async fn follow<S, T>(&self, api: &Api, scope: Scope, convert: impl Fn(Object<S, T>) -> V)
    where
        S: DeserializeOwned + Default + Clone,
        T: DeserializeOwned + Default + Clone,
    {
        let mut backoff = Backoff::up_to(Duration::from_secs(5));
        loop {
            let began = tokio::time::Instant::now();
            let Err(error) = self.list_and_watch(api, &scope, &convert).await;
            debug!(path = scope.path, %error, "a watch broke");
            self.set_state(State::Failed(error));
            if began.elapsed() > WATCH_SLACK {
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    async fn list_and_watch<S, T>(
        &self,
        api: &Api,
        scope: &Scope,
        convert: &impl Fn(Object<S, T>) -> V,
    ) -> Result<std::convert::Infallible, ApiError>
    where
        S: DeserializeOwned + Default + Clone,
        T: DeserializeOwned + Default + Clone,
    {
        let put = |object: Object<S, T>| {
            let (key, version) = (object.metadata.key(), object.metadata.resource_version.clone());
            self.put(&key, &version, convert(object), false);
            (key, version)
        };
        let mut unlisted: HashSet<String> = self.items.lock().keys().cloned().collect();
        // After a break, the API server's cache could be older than what we already have.
        let first = matches!(*self.state.lock(), State::NotListed);
        let mut query = if scope.cached && first { "resourceVersion=0".into() } else { format!("limit={PAGE}") };
        let mut version = loop {
            let page: List<Object<S, T>> = api.get(scope.lane, &scope.url(&query)).await?;
            for object in page.items.unwrap_or_default() {
                unlisted.remove(&put(object).0);
            }
            if page.metadata.r#continue.is_empty() {
                break page.metadata.resource_version;
            }
            query = format!("limit={PAGE}&continue={}", escaped(&page.metadata.r#continue));
        };
        for key in unlisted {
            self.remove(&key);
        }
        self.set_state(State::Synced);
        loop {
            let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}");
            let url = scope.url(&format!("{query}&resourceVersion={}", escaped(&version)));
            let watch = api.watch_events(&url, |event| {
                version = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => put(object).1,
                    WatchEvent::Deleted(object) => {
                        self.remove(&object.metadata.key());
                        object.metadata.resource_version
                    }
                    WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                    WatchEvent::Error(status) => {
                        return Err(ApiError { code: status.code, message: status.message, throttled: false });
                    }
                };
                Ok(())
            });
            let began = tokio::time::Instant::now();
            match tokio::time::timeout(Duration::from_secs(WATCH_SECONDS) + WATCH_SLACK, Box::pin(watch)).await {
                Err(_) => return Err(ApiError::unanswered("the watch fell silent")),
                Ok(Err(error)) => return Err(error),
                // Otherwise a server that hangs up at once would be called in a tight loop, and taken to be in sync.
                Ok(Ok(())) if began.elapsed() < Duration::from_secs(1) => {
                    return Err(ApiError::unanswered("the watch was closed"));
                }
                Ok(Ok(())) => {}
            }
        }
    }
}
