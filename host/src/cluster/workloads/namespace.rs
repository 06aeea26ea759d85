//! The watches that serve all workloads of one namespace.

use std::sync::Arc;

use ebbtide_core::drain::{Lookup, Workload};
use futures::FutureExt;
use futures::future::{BoxFuture, join, join_all};
use tokio::sync::Notify;

use super::controllers::{BUILT_IN, Spec, Status};
use super::index::{Index, Subscription};
use super::members::OwnedPod;
use crate::cluster::api::{Api, Lane};
use crate::cluster::cache::{Cache, Change, Scope};
use crate::cluster::object::{Object, escaped};
use crate::cluster::on_demand::{Wakers, Watched};

pub struct Namespace {
    name: String,
    index: Index,
    pub(super) pods: Cache<Option<Arc<OwnedPod>>>,
    pub(super) controllers: [Controllers; BUILT_IN.len()],
}

/// The controllers of one built-in kind.
pub(super) struct Controllers {
    kind: &'static str,
    pub cache: Cache<Described>,
    /// Starts the watch, which no drain may ever need.
    needed: Notify,
}

#[derive(PartialEq)]
pub(super) struct Described {
    key: String,
    /// Without its pods. `None` while the controller is being deleted.
    workload: Option<Arc<Workload>>,
}

impl Controllers {
    fn new(kind: &'static str, index: Index, everyone: Wakers) -> Self {
        let cache = Cache::new(move |change: Change<Described>| match change {
            Change::Item { old, new } => new.or(old).into_iter().for_each(|it| index.announce_change(&it.key)),
            Change::Sync => everyone.wake(),
        });
        Self { kind, cache, needed: Notify::new() }
    }

    pub fn describe(&self, Object { metadata, spec, status }: Object<Spec, Status>) -> Described {
        Described {
            key: format!("{}/{}/{}", metadata.namespace, self.kind, metadata.name),
            workload: metadata.deletion_timestamp.is_none().then(|| Arc::new(spec.describe(&status))),
        }
    }
}

impl Watched for Namespace {
    fn new(name: &str, everyone: Wakers) -> Self {
        let index = Index::default();
        let controllers = BUILT_IN.map(|kind| Controllers::new(kind, index.clone(), everyone.clone()));
        let indexed = index.clone();
        let pods = Cache::new(move |change: Change<Option<Arc<OwnedPod>>>| match change {
            Change::Item { old, new } => {
                indexed.replace_pod(old.and_then(Option::as_ref), new.and_then(Option::as_ref))
            }
            Change::Sync => everyone.wake(),
        });
        Self { name: name.into(), index, pods, controllers }
    }

    fn follow<'a>(&'a self, api: &'a Api) -> BoxFuture<'a, ()> {
        let scope = |group: &str, resource: &str| {
            let path = format!("/{group}/namespaces/{}/{resource}", escaped(&self.name));
            Scope { cached: true, lane: Lane::Shared, ..Scope::all(&path) }
        };
        // A pod that has finished is of no workload, and most of the news of one that leaves comes after that.
        let running =
            Scope { field_selector: "status.phase!=Succeeded,status.phase!=Failed".into(), ..scope("api/v1", "pods") };
        let pods = self.pods.follow_calmly(api, running, |pod| OwnedPod::read(pod).map(Arc::new));
        let controllers = self.controllers.iter().map(|it| {
            let scope = scope("apis/apps/v1", &format!("{}s", it.kind.to_lowercase()));
            async move {
                it.needed.notified().await;
                // Boxed only now, so that a kind that is not needed costs no memory.
                Box::pin(it.cache.follow_calmly(api, scope, |object| it.describe(object))).await;
            }
        });
        join(pods, join_all(controllers)).map(drop).boxed()
    }
}

impl Namespace {
    /// The controllers of the workload's kind, if that is built in, and its name.
    fn controllers_of<'a>(&self, key: &'a str) -> Option<(&Controllers, &'a str)> {
        let (kind, name) = key.split_once('/')?.1.split_once('/')?;
        Some((self.controllers.iter().find(|it| it.kind == kind)?, name))
    }

    pub fn subscribe(&self, key: &str, wake: &Arc<Notify>) -> Subscription {
        if let Some((controllers, _)) = self.controllers_of(key) {
            controllers.needed.notify_one();
        }
        self.index.subscribe(key, wake)
    }

    pub fn get(&self, key: &str) -> Lookup<Option<Arc<Workload>>> {
        // Even that its controller is gone is not known without its pods: they may be of a kind of the same name.
        if !self.pods.is_synced() {
            return Lookup::Loading;
        }
        self.index.get(key, || {
            let (Controllers { cache, .. }, name) = self.controllers_of(key)?;
            Some(cache.look_up(|| cache.get(&format!("{}/{name}", self.name))?.workload.clone()))
        })
    }
}
