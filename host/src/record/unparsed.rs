//! A Drain as it arrives. The API server stores far deeper nesting than serde reads, and one Drain that has it must not
//! fail the list of all.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::ClusterResourceScope;
use serde::de::Error;
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// How many levels [`parse`] keeps of what is too deep. Ours need far fewer, and serde reads 128.
const KEPT_LEVELS: usize = 32;

/// A spec or a status that is still text.
pub type Text = Option<Box<RawValue>>;

/// If it is nested too deeply, its innermost parts become strings of their own JSON.
pub fn parse(text: &Text) -> Value {
    let Some(text) = text else { return Value::Null };
    serde_json::from_str(text.get()).unwrap_or_else(|_| outer_levels(text, KEPT_LEVELS))
}

fn outer_levels(text: &RawValue, levels: usize) -> Value {
    let text = text.get();
    if levels == 0 {
        text.into()
    } else if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        fields.into_iter().map(|(key, field)| (key, outer_levels(field, levels - 1))).collect()
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        items.into_iter().map(|item| outer_levels(item, levels - 1)).collect()
    } else {
        serde_json::from_str(text).unwrap_or_else(|_| text.into())
    }
}

/// For kube's client. The daemon's cache has a leaner type.
#[derive(Clone, Debug, Deserialize)]
pub struct Unparsed {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: Text,
    pub status: Text,
}

/// They are as deep as the spec.
fn without_managed_fields<'de, D: Deserializer<'de>>(metadata: D) -> Result<ObjectMeta, D::Error> {
    let fields = BTreeMap::<String, Box<RawValue>>::deserialize(metadata)?;
    let others = fields.iter().map(|(key, text)| (key.as_str(), &**text)).filter(|(key, _)| *key != "managedFields");
    ObjectMeta::deserialize(MapDeserializer::new(others)).map_err(D::Error::custom)
}

impl Resource for Unparsed {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn group((): &()) -> Cow<'_, str> {
        "ebbtide.dev".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn kind((): &()) -> Cow<'_, str> {
        "Drain".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "drains".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
