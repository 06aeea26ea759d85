//! The workloads that drains need, each with its pods on all nodes. However many of them a namespace has, they share one
//! watch of its pods, and one of each built-in kind of controller among them.

mod controllers;
mod index;
mod members;
mod namespace;
mod placement;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_core::drain::{Lookup, Workload};
use tokio::sync::Notify;

pub use self::controllers::{BUILT_IN, Spec, Status};
use self::index::Subscription;
use self::namespace::Namespace;
use super::api::Api;
use super::on_demand::{Held, OnDemand};

/// All drains' workloads, by `NAMESPACE/KIND/NAME`.
#[derive(Default)]
pub struct Workloads(OnDemand<Namespace>);

/// Those that one drain needs.
#[derive(Default)]
pub struct HeldWorkloads {
    namespaces: Held<Namespace>,
    subscriptions: BTreeMap<String, Subscription>,
}

fn namespace_of(key: &str) -> &str {
    key.split('/').next().unwrap_or_default()
}

impl Workloads {
    /// `Loaded(None)` if its controller is of a built-in kind, and does not exist. Never `Denied`.
    pub fn get(&self, key: &str) -> Lookup<Option<Arc<Workload>>> {
        self.0.read(namespace_of(key), |namespace| namespace.get(key))
    }

    /// Has a drain hear of these workloads and no others.
    pub fn hold(&self, held: &mut HeldWorkloads, keys: &BTreeSet<String>, api: &Api, wake: &Arc<Notify>) {
        if held.subscriptions.keys().eq(keys) {
            return;
        }
        held.subscriptions.retain(|key, _| keys.contains(key));
        self.0.hold(&mut held.namespaces, &keys.iter().map(|key| namespace_of(key).into()).collect(), api, wake);
        for key in keys {
            if !held.subscriptions.contains_key(key)
                && let Some(namespace) = held.namespaces.get(namespace_of(key))
            {
                held.subscriptions.insert(key.clone(), namespace.subscribe(key, wake));
            }
        }
    }
}
