//! The Drain object: the only state that ebbtide has. Fields may be added here, never changed or removed.

mod spec;
mod status;

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

pub use self::spec::*;
pub use self::status::*;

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

crate::resource!(DrainObject, "ebbtide.dev", "Drain", "drains", kube::core::ClusterResourceScope);

impl DrainObject {
    /// The instance's id.
    pub fn instance_id(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

/// Makes a struct with a `metadata` field a `v1` Kubernetes resource.
#[macro_export]
#[doc(hidden)]
macro_rules! resource {
    ($type:ty, $group:literal, $kind:literal, $plural:literal, $scope:ty) => {
        impl kube::Resource for $type {
            type DynamicType = ();
            type Scope = $scope;
            fn kind(_: &()) -> std::borrow::Cow<'_, str> {
                $kind.into()
            }
            fn group(_: &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }
            fn version(_: &()) -> std::borrow::Cow<'_, str> {
                "v1".into()
            }
            fn plural(_: &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &kube::api::ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut kube::api::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
