//! VolumeAttachments and PersistentVolumeClaims, indexed by node and by volume.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::object::Object;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    volume_name: String,
    access_modes: Vec<String>,
}

/// What one object says: that a node has a volume, or that a volume has a claim.
#[derive(PartialEq)]
pub struct Link {
    pub from: String,
    to: String,
    /// The object's key.
    object: String,
    /// It is a claim that several nodes can mount at once.
    pub shared: bool,
}

impl Link {
    /// A volume that is written into a pod has no PersistentVolume, and goes by the attachment's name.
    pub fn of_attachment(Object { metadata, spec, .. }: Object<AttachmentSpec>) -> Self {
        let volume = spec.source.persistent_volume_name.unwrap_or_else(|| metadata.name.clone());
        Self { from: spec.node_name, to: volume, object: metadata.name, shared: false }
    }

    pub fn of_claim(Object { metadata, spec, .. }: Object<ClaimSpec>) -> Self {
        let shared = spec.access_modes.iter().any(|mode| mode.ends_with("Many"));
        Self { from: spec.volume_name, to: metadata.key(), object: metadata.key(), shared }
    }

    /// The object's namespace.
    pub fn namespace(&self) -> &str {
        self.object.split_once('/').unwrap_or_default().0
    }
}

/// Links by where they start, and then by object.
#[derive(Default)]
pub struct Links(BTreeMap<(String, String), String>);

impl Links {
    pub fn replace(&mut self, old: Option<&Link>, new: Option<&Link>) {
        if let Some(old) = old {
            self.0.remove(&(old.from.clone(), old.object.clone()));
        }
        self.0.extend(new.map(|new| ((new.from.clone(), new.object.clone()), new.to.clone())));
    }

    pub fn targets(&self, from: &str) -> BTreeSet<String> {
        let links = self.0.range((from.to_owned(), String::new())..).take_while(|((start, _), _)| start == from);
        links.map(|(_, to)| to.clone()).collect()
    }
}
