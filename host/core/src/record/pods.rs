//! What a round keeps of single pods.

use std::sync::Arc;

use ebbtide_sdk::{Controller, Map, Pod, Successor};
use serde::{Deserialize, Serialize};

use super::is_default;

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

/// A pod with annotations that may be ours to take back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Annotated {
    pub namespace: String,
    pub name: String,
    pub set: Map,
    /// What those keys held before, where the pod had them.
    #[serde(skip_serializing_if = "is_default")]
    pub before: Map,
}
