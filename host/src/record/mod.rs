//! The Drain as a Kubernetes object. Its spec and status are the core's.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

pub use ebbtide_core::record::{
    Author, Condition, Decision, Entry, Extension, LetGo, MAX_NOTICES, Moment, NodeRef, NoticeStatus, Pause, Phase,
    RunStatus, Spec, Status, TargetRef, Times, merge,
};

/// The CustomResourceDefinition, as `ebbtide crd` prints it.
pub const CRD: &str = include_str!("crd.yaml");

/// A `drains.ebbtide.dev/v1` object, named by instance id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DrainObject {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

impl kube::Resource for DrainObject {
    type DynamicType = ();
    type Scope = kube::core::ClusterResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Drain".into()
    }
    fn group(_: &()) -> Cow<'_, str> {
        "ebbtide.dev".into()
    }
    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }
    fn plural(_: &()) -> Cow<'_, str> {
        "drains".into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl DrainObject {
    /// The instance's id.
    pub fn instance_id(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}
