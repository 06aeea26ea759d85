//! The parts of a Kubernetes object that ebbtide reads.

use ebbtide_sdk::Map;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use super::annotations::visible_annotations;

/// An object with only the named parts of its spec and status.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec: Default = IgnoredAny, Status: Default = IgnoredAny> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

/// What a list or a watch can be read as.
pub trait Listed: DeserializeOwned + Clone {
    fn metadata(&self) -> &Meta;
}

impl<S: DeserializeOwned + Default + Clone, T: DeserializeOwned + Default + Clone> Listed for Object<S, T> {
    fn metadata(&self) -> &Meta {
        &self.metadata
    }
}

/// `metadata`, without the managed fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: Map,
    pub annotations: Map,
    pub owner_references: Vec<Owner>,
    pub finalizers: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

/// One page of a list.
#[derive(Deserialize)]
pub struct List<T> {
    pub metadata: ListMeta,
    pub items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
    pub r#continue: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    r#type: String,
    status: String,
}

impl Meta {
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// `NAMESPACE/NAME`, or the name of a cluster-scoped object.
    pub fn key(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}/{}", self.namespace, self.name) }
    }
}

/// Whether nobody has reported on readiness for a while.
pub(super) fn is_readiness_unknown(conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "Unknown")
}

pub fn is_ready(conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
}

/// Escapes text for a URL's path or query.
pub fn escaped(text: &str) -> impl std::fmt::Display {
    const KEPT: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, KEPT)
}
