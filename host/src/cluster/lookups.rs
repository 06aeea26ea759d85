//! The objects that a policy has asked for, of any kind that the API server has.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_core::drain::Answer;
use ebbtide_core::lookup;
use ebbtide_sdk::{Object, Query};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::api::{Api, ApiError, Lane, tolerating};
use super::cache::{Cache, Change, Scope, State};
use super::object::{Listed, Meta, escaped};
use super::on_demand::{Wakers, Watched};

/// Between tries of a query that cannot be answered.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// Any object, whole.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Whole(pub Meta, pub Value);

impl TryFrom<Value> for Whole {
    type Error = serde_json::Error;

    fn try_from(object: Value) -> serde_json::Result<Self> {
        Ok(Self(Meta::deserialize(&object["metadata"])?, object))
    }
}

impl Listed for Whole {
    fn metadata(&self) -> &Meta {
        &self.0
    }
}

/// Where the query's objects are, in the first version of its group that has the kind. It fails with a 404 if none has.
pub(super) async fn locate(api: &Api, lane: Lane, query: &Query) -> Result<Scope, ApiError> {
    let (resource, group) = query.kind.split_once('.').unwrap_or((&query.kind, ""));
    let mut roots = vec!["/api/v1".to_owned()];
    if !group.is_empty() {
        let found: Value = tolerating(&[404], api.get(lane, &format!("/apis/{group}")).await)?.unwrap_or_default();
        let versions = found["versions"].as_array().into_iter().flatten().filter_map(|it| it["version"].as_str());
        roots = versions.map(|version| format!("/apis/{group}/{}", escaped(version))).collect();
    }
    for root in roots {
        let served: Value = api.get(lane, &root).await?;
        let Some(found) = served["resources"].as_array().into_iter().flatten().find(|it| it["name"] == resource) else {
            continue;
        };
        let is_scoped = found["namespaced"] == true && !query.namespace.is_empty();
        let namespace = if is_scoped { format!("/namespaces/{}", query.namespace) } else { String::new() };
        let labels = Vec::from_iter(query.labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
        return Ok(Scope {
            path: format!("{root}{namespace}/{resource}?labelSelector={}", escaped(&labels)),
            field_selector: if query.name.is_empty() { String::new() } else { format!("metadata.name={}", query.name) },
            cached: false,
            lane,
        });
    }
    Err(ApiError { code: 404, message: "the API server has no such kind".into(), throttled: false })
}

/// Whether the config's `allow.read` lets a query be answered.
pub fn check_allowed(query: &Query, allowed: &[String]) -> Result<(), String> {
    match allowed.contains(&query.kind) {
        true => Ok(()),
        false => Err(format!("allow.read in the daemon's config does not list {}", query.kind)),
    }
}

/// The answer as it is now.
pub async fn read(api: &Api, query: &Query) -> Answer {
    let scope = locate(api, Lane::Background, query).await.map_err(|error| error.message)?;
    let (mut objects, mut count, mut bytes) = (Vec::new(), 0, 0);
    let take = |object: Value| {
        let object = lookup::project(query, &object);
        (count, bytes) = (count + 1, bytes + lookup::size(&object));
        objects.extend(lookup::check_size(count, bytes).ok().map(|()| object));
    };
    scope.list(api, None, take).await.map_err(|error| error.message)?;
    lookup::check_size(count, bytes).map(|()| objects.into())
}

/// One query, kept up to date.
pub struct WatchedQuery {
    query: Query,
    cache: Cache<Object>,
    tally: Arc<Tally>,
    changed: Wakers,
}

#[derive(Default)]
struct Tally {
    /// How many objects and bytes the cache holds.
    size: Mutex<(usize, usize)>,
    overflows: Notify,
    /// Why the watch has been stopped, if it has.
    error: Mutex<Option<String>>,
    /// Made when it is first wanted after a change.
    answer: Mutex<Option<Arc<[Object]>>>,
}

pub fn key(query: &Query) -> String {
    json!(query).to_string()
}

impl Watched for WatchedQuery {
    fn new(key: &str, changed: Wakers) -> Self {
        let tally = Arc::<Tally>::default();
        let (shared, wakers) = (tally.clone(), changed.clone());
        let cache = Cache::new(move |change: Change<Object>| {
            if let Change::Item { old, new } = change {
                let (count, bytes) = &mut *shared.size.lock();
                *count = *count + usize::from(new.is_some()) - usize::from(old.is_some());
                *bytes = *bytes + new.map_or(0, lookup::size) - old.map_or(0, lookup::size);
                if let Err(error) = lookup::check_size(*count, *bytes) {
                    *shared.error.lock() = Some(error);
                    shared.overflows.notify_waiters();
                }
            }
            *shared.answer.lock() = None;
            wakers.wake();
        });
        Self { query: serde_json::from_str(key).unwrap_or_default(), cache, tally, changed }
    }

    fn follow<'a>(&'a self, api: &'a Api) -> BoxFuture<'a, ()> {
        let follow = async move {
            loop {
                match locate(api, Lane::Shared, &self.query).await {
                    Ok(scope) => tokio::select! {
                        biased;
                        () = self.tally.overflows.notified() => {}
                        () = self.cache.follow(api, scope, |Whole(_, object)| lookup::project(&self.query, &object)) => {}
                    },
                    Err(error) => {
                        *self.tally.error.lock() = Some(error.message).filter(|_| (400..500).contains(&error.code))
                    }
                }
                self.cache.set_state(State::NotListed);
                self.cache.keys().iter().for_each(|key| self.cache.remove(key));
                self.changed.wake();
                let refused = self.tally.error.lock().is_some();
                tokio::time::sleep(if refused { RETRY_INTERVAL } else { RETRY_INTERVAL / 10 }).await;
            }
        };
        follow.boxed()
    }
}

impl WatchedQuery {
    /// `None` while it is loading.
    pub fn answer(&self) -> Option<Answer> {
        let (count, bytes) = *self.tally.size.lock();
        if !self.cache.is_synced() {
            return self.cache.refusal().or_else(|| self.tally.error.lock().clone()).map(Err);
        }
        let fits = lookup::check_size(count, bytes);
        *self.tally.error.lock() = fits.clone().err();
        let objects = || self.cache.all().iter().map(|object| Object::clone(object)).collect();
        Some(fits.map(|()| self.tally.answer.lock().get_or_insert_with(objects).clone()))
    }
}
