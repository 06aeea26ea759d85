//! What a round keeps of single pods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_sdk::{Controller, Map, Pod, Successor, Time};
use serde::{Deserialize, Serialize};

use super::plain::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Roster {
    pub pods_left: u32,
    /// Whether a pod has been stopped in this round.
    #[serde(skip_serializing_if = "is_default")]
    pub moved: bool,
    /// For each pod with a budget or a refused eviction, by `NAMESPACE/NAME`: when it is deleted if it is still there.
    #[serde(skip_serializing_if = "is_default")]
    pub bypass_at: BTreeMap<String, Time>,
    /// The pods that have to leave or have left, by UID.
    #[serde(skip_serializing_if = "is_default")]
    pub pods: BTreeMap<String, PodStatus>,
    /// The leaving pods' addresses, if the plan waits for them.
    #[serde(skip_serializing_if = "is_default")]
    pub addresses: BTreeSet<String>,
    /// How many pods of each workload have landed since the cordon.
    #[serde(skip_serializing_if = "is_default")]
    pub late_pods: BTreeMap<String, u32>,
}

/// A pod that has to leave, or has left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub namespace: String,
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub controller: Option<Controller>,
    /// Shared, since they never change and would be the largest part of each copy of a status.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Arc<Map>,
    /// It is terminating, or gone.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub gone: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub successor: Option<Successor>,
    /// Why it has not been told to stop yet.
    #[serde(skip_serializing_if = "is_default")]
    pub waits_for: Option<Waiting>,
}

/// The gate that holds a pod back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiting {
    /// One word, such as `Wave` or `Workload`.
    pub reason: String,
    pub message: String,
}

impl PodStatus {
    /// As [`Pod::key`].
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// As policies see it.
    pub fn to_pod(&self, uid: &str) -> Pod {
        let Self { namespace, name, controller, labels, successor, .. } = self.clone();
        Pod { namespace, name, uid: uid.into(), controller, labels: Map::clone(&labels), successor, ..Pod::default() }
    }
}
