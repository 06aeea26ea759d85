//! A Drain whose spec and status are still text, so that one that is malformed does not fail the list of all.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::safe;
use crate::record::DrainObject;

#[derive(Clone, Debug, Deserialize)]
pub struct RawDrain {
    metadata: ObjectMeta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

/// A Drain that cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the Drain {instance_id} cannot be read and is skipped: {cause}; `kubectl edit drain {instance_id}` can mend it"
)]
pub struct Unreadable {
    pub instance_id: String,
    /// Its Node's name, if that much can be read.
    pub node: Option<String>,
    cause: String,
}

impl RawDrain {
    pub fn parse(self) -> Result<DrainObject, Unreadable> {
        match (part("spec", self.spec.as_deref()), part("status", self.status.as_deref())) {
            (Ok(spec), Ok(status)) => Ok(DrainObject { metadata: self.metadata, spec, status }),
            (Err(cause), _) | (_, Err(cause)) => {
                let status: Value = part("status", self.status.as_deref()).unwrap_or_default();
                let node = status["node"]["name"].as_str().map(String::from);
                Err(Unreadable { instance_id: safe(self.name_any()), node, cause: safe(cause) })
            }
        }
    }
}

fn part<T: DeserializeOwned + Default>(name: &str, raw: Option<&RawValue>) -> Result<T, String> {
    let Some(raw) = raw else { return Ok(T::default()) };
    // By way of a value, so that the error has a path and no column in a text that nobody sees.
    let value: Value = serde_json::from_str(raw.get()).map_err(|error| format!("{name}: {error}"))?;
    serde_path_to_error::deserialize(value).map_err(|error| format!("{name}.{error}"))
}

impl Resource for RawDrain {
    type DynamicType = ();
    type Scope = <DrainObject as Resource>::Scope;

    fn kind(none: &()) -> Cow<'_, str> {
        DrainObject::kind(none)
    }
    fn group(none: &()) -> Cow<'_, str> {
        DrainObject::group(none)
    }
    fn version(none: &()) -> Cow<'_, str> {
        DrainObject::version(none)
    }
    fn plural(none: &()) -> Cow<'_, str> {
        DrainObject::plural(none)
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
