//! Taking labels off a pod and putting them back. The same patch notes them on the pod, so any replica can undo it.

use ebbtide_core::drain::PodRef;
use ebbtide_core::record::{RELABELLED_ANNOTATION, RELABELLED_FROM_ANNOTATION};
use ebbtide_sdk::Map;
use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{Api, ApiError, Lane, tolerating};
use super::object::{Meta, Object, Owner, escaped};
use super::pods;

/// The labels that are noted as taken off: `KEY=VALUE,KEY=VALUE`, which the chart's admission policy can read too.
fn noted(metadata: &Meta) -> Map {
    let pairs = metadata.annotations.get(RELABELLED_ANNOTATION).into_iter().flat_map(|text| text.split(','));
    pairs.filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
}

fn has_controller(metadata: &Meta) -> bool {
    metadata.owner_references.iter().any(|owner| owner.controller)
}

/// Makes a relabelled pod look as it did, so that policies go on planning for it as they have.
pub fn show_as_before(metadata: &mut Meta) {
    for (key, value) in noted(metadata) {
        metadata.labels.entry(key).or_insert(value);
    }
    metadata.annotations.remove(RELABELLED_ANNOTATION);
    if let Some(name) = metadata.annotations.remove(RELABELLED_FROM_ANNOTATION).filter(|_| !has_controller(metadata)) {
        let (api_version, kind) = ("apps/v1".into(), "ReplicaSet".into());
        metadata.owner_references.push(Owner { api_version, kind, name, controller: true });
    }
}

/// One pod, which is left alone once it is terminating.
pub struct Relabeller<'a> {
    pub api: &'a Api,
    pub lane: Lane,
    pub pod: &'a PodRef,
}

impl Relabeller<'_> {
    pub async fn remove(&self, keys: &[String]) -> Result<(), ApiError> {
        let Some(found) = self.get().await? else { return Ok(()) };
        let taken = Vec::from_iter(found.labels.iter().filter(|(key, _)| keys.contains(key)));
        if taken.is_empty() {
            return Ok(());
        }
        let mut note = noted(&found);
        note.extend(taken.iter().map(|(key, value)| ((*key).clone(), (*value).clone())));
        let note = Vec::from_iter(note.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
        let mut annotations = json!({RELABELLED_ANNOTATION: note});
        if let Some(owner) = found.owner_references.iter().find(|it| it.controller && it.kind == "ReplicaSet") {
            annotations[RELABELLED_FROM_ANNOTATION] = json!(owner.name);
        }
        self.patch(&found, taken.into_iter().map(|(key, _)| (key.clone(), Value::Null)).collect(), annotations).await
    }

    /// True once the pod is as it was, or is going.
    pub async fn restore(&self) -> Result<bool, ApiError> {
        let Some(found) = self.get().await? else { return Ok(true) };
        if !found.annotations.contains_key(RELABELLED_ANNOTATION) {
            // A removal that was never answered may still be on its way. A new resource version makes it fail.
            let touched = self.patch(&found, json!({}), json!({RELABELLED_ANNOTATION: ""})).await;
            return Ok(tolerating(&[400, 403, 422], touched)?.is_none());
        }
        let note = noted(&found);
        let missing =
            json!(Map::from_iter(note.clone().into_iter().filter(|(key, _)| !found.labels.contains_key(key))));
        // Somebody who has given one of the labels another value wants the pod apart from its ReplicaSet.
        let set_apart = note.iter().any(|(key, value)| found.labels.get(key).is_some_and(|found| found != value));
        let owner = found.annotations.get(RELABELLED_FROM_ANNOTATION).filter(|_| !has_controller(&found) && !set_apart);
        let Some(owner) = owner else {
            let annotations = json!({RELABELLED_ANNOTATION: null, RELABELLED_FROM_ANNOTATION: null});
            return self.patch(&found, missing, annotations).await.map(|()| true);
        };
        let path = format!("/apis/apps/v1/namespaces/{}/replicasets/{}", escaped(&found.namespace), escaped(owner));
        let owner = tolerating(&[404], self.api.get::<Object>(self.lane, &path).await)?;
        if owner.is_none_or(|owner| owner.metadata.deletion_timestamp.is_some()) {
            return pods::delete(self.api, self.lane, self.pod, None).await.map(|()| true);
        }
        if missing != json!({}) {
            self.patch(&found, missing, json!({})).await?;
        }
        Ok(false)
    }

    async fn get(&self) -> Result<Option<Meta>, ApiError> {
        let found = tolerating(&[404], self.api.get::<Object>(self.lane, &self.path()).await)?.map(|it| it.metadata);
        Ok(found.filter(|found| found.uid == self.pod.uid && found.deletion_timestamp.is_none()))
    }

    async fn patch(&self, found: &Meta, labels: Value, annotations: Value) -> Result<(), ApiError> {
        let metadata = json!({"resourceVersion": found.resource_version, "labels": labels, "annotations": annotations});
        let (path, patch) = (self.path(), json!({"metadata": metadata}));
        tolerating(&[404], self.api.call::<IgnoredAny>(self.lane, Method::PATCH, &path, &patch).await).map(drop)
    }

    fn path(&self) -> String {
        pods::path(&self.pod.namespace, &self.pod.name)
    }
}
