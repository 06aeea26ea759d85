//! Paths and names that earlier releases exported, so that code written against them keeps compiling.

use serde::de::DeserializeOwned;

use crate::cluster::api::{Api, ApiError};
use crate::cluster::cache::Cache;

/// The drain machine.
pub mod machine {
    pub use ebbtide_core::drain::{
        ClusterView as Surroundings, EXCLUDE_LABEL, Effect, Fleet, HookView, Interest, LATEST_DEREGISTRATION, Machine,
        Mark, Membership, Needs, OUT_OF_SERVICE_TAINT, Outcome, Output, PodRef, Reason, Report, RunOrder, Seen,
        Settings, Task, View, open_hooks,
    };

    #[deprecated(note = "renamed to `ebbtide_core::drain::CachedPod`")]
    pub type Resident = ebbtide_core::drain::CachedPod;
}

/// Text from outside, made safe to log, store and print.
pub mod text {
    pub use ebbtide_text::{brief, causes, nearest};
}

/// Now [`crate::cluster::cache`].
pub mod mirror {
    pub use crate::cluster::cache::{Change, Scope};

    #[deprecated(note = "renamed to `cluster::cache::Cache`")]
    pub type Mirror<V> = crate::cluster::cache::Cache<V>;
}

/// Now [`crate::cluster::view`].
pub mod surroundings {
    pub use crate::cluster::view::Selecting;

    #[deprecated(note = "renamed to `cluster::view::ClusterView`")]
    pub type Surroundings = crate::cluster::view::ClusterView;
}

#[deprecated(note = "renamed to `CachedNode`")]
pub type Member = crate::cluster::nodes::CachedNode;

#[deprecated(note = "renamed to `LeaseValidity`")]
pub type Entitlement = crate::cluster::lease::LeaseValidity;

#[deprecated(note = "renamed to `Backoff`")]
pub type Pauses = crate::retry::Backoff;

#[deprecated(note = "renamed to `visible_annotations`")]
pub fn presentable(annotations: ebbtide_sdk::Map) -> ebbtide_sdk::Map {
    crate::cluster::object::visible_annotations(annotations)
}

impl<V: PartialEq> Cache<V> {
    #[deprecated(note = "renamed to `with_prefix`")]
    pub fn under(&self, prefix: &str) -> Vec<std::sync::Arc<V>> {
        self.with_prefix(prefix)
    }

    #[deprecated(note = "renamed to `insert_reply`")]
    pub fn note(&self, key: &str, version: &str, value: V) {
        self.insert_reply(key, version, value);
    }
}

impl Api {
    #[deprecated(note = "use `Cache::follow`, which also notices a silent watch")]
    pub async fn watch<T: DeserializeOwned>(
        &self,
        path: &str,
        mut take: impl FnMut(T) -> Result<(), String>,
    ) -> Result<(), String> {
        self.watch_events(path, |event| take(event).map_err(ApiError::unanswered)).await.map_err(|error| error.message)
    }
}

#[deprecated(note = "use `memory::trim_heap`, which is all that this does")]
pub fn shed_start_up() {
    crate::memory::trim_heap();
}

impl crate::daemon::Term {
    #[deprecated(note = "renamed to `ensure_drivers`")]
    pub fn attend(
        self: &std::sync::Arc<Self>,
        daemon: &std::sync::Arc<crate::daemon::Daemon>,
        instances: impl IntoIterator<Item = String>,
    ) {
        self.ensure_drivers(daemon, instances);
    }
}
