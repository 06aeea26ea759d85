//! Taking labels off a pod and putting them back. The same patch notes them on the pod, so any replica can undo it, and
//! hands the pod between its ReplicaSet and its Deployment, so it is never without a controller.

use ebbtide_core::drain::{Outcome, PodRef};
use ebbtide_core::record::{DO_NOT_DISRUPT, RELABELLED_ANNOTATION, RELABELLED_FROM_ANNOTATION, TEMPLATE_HASH_LABEL};
use ebbtide_sdk::{Map, Time};
use http::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{Api, ApiError, Lane, tolerating};
use super::cache::Scope;
use super::object::{Meta, Object, Owner, escaped};
use super::{pods, quotas};

/// The statuses with which RBAC or an admission rule turns a patch down.
const REFUSALS: [u16; 3] = [400, 403, 422];

/// Why a patch was turned down. Whoever reads that has the pod's name already, and a long one would push the cause out.
pub fn refusal(error: &ApiError) -> Option<String> {
    let cause = error.message.split_once(" is forbidden: ").map_or(error.message.as_str(), |(_, cause)| cause);
    REFUSALS.contains(&error.code).then(|| cause.into())
}

/// Repeats the value of [`DO_NOT_DISRUPT`] where that is ours.
const DO_NOT_DISRUPT_NOTE: &str = "ebbtide.dev/do-not-disrupt";

fn has_our_do_not_disrupt(metadata: &Meta) -> bool {
    metadata
        .annotations
        .get(DO_NOT_DISRUPT_NOTE)
        .is_some_and(|note| metadata.annotations.get(DO_NOT_DISRUPT) == Some(note))
}

/// The labels that are noted as taken off: `KEY=VALUE,KEY=VALUE`, which the chart's admission policy can read too.
fn noted(metadata: &Meta) -> Map {
    let pairs = metadata.annotations.get(RELABELLED_ANNOTATION).into_iter().flat_map(|text| text.split(','));
    pairs.filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
}

/// Those of them that are off now.
fn missing(metadata: &Meta) -> Map {
    noted(metadata).into_iter().filter(|(key, _)| !metadata.labels.contains_key(key)).collect()
}

/// The name of the ReplicaSet that the pod has been taken from, unless some controller has adopted it since. Release 0.2.0
/// left such a pod with no controller.
fn taken_from(metadata: &Meta) -> Option<&String> {
    let is_apart = metadata.controller().is_none_or(|owner| owner.kind == "Deployment");
    metadata.annotations.get(RELABELLED_FROM_ANNOTATION).filter(|_| is_apart)
}

/// Makes a relabelled pod look as it did, so that policies go on planning for it as they have.
pub fn show_as_before(metadata: &mut Meta) {
    for (key, value) in noted(metadata) {
        metadata.labels.entry(key).or_insert(value);
    }
    if let Some(name) = taken_from(metadata).cloned() {
        let (api_version, kind) = ("apps/v1".into(), "ReplicaSet".into());
        metadata.owner_references.retain(|owner| !owner.controller);
        metadata.owner_references.push(Owner { api_version, kind, name, controller: true, ..Owner::default() });
    }
    if has_our_do_not_disrupt(metadata) {
        metadata.annotations.remove(DO_NOT_DISRUPT);
    }
    metadata.annotations.remove(DO_NOT_DISRUPT_NOTE);
    metadata.annotations.remove(RELABELLED_ANNOTATION);
    metadata.annotations.remove(RELABELLED_FROM_ANNOTATION);
}

/// The relabelled pods that are not terminating, among those of this label selector.
pub async fn find(api: &Api, selector: &str) -> Result<Vec<PodRef>, ApiError> {
    let mut found = Vec::new();
    let take = |Object { metadata, .. }: Object| {
        if metadata.annotations.contains_key(RELABELLED_ANNOTATION) && metadata.deletion_timestamp.is_none() {
            found.push(PodRef { namespace: metadata.namespace, name: metadata.name, uid: metadata.uid });
        }
    };
    Scope::all(&format!("/api/v1/pods?labelSelector={}", escaped(selector))).list(api, Some("0"), take).await?;
    Ok(found)
}

/// A pod, with its owners as they are to be written back.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Found {
    metadata: Meta,
    spec: pods::Spec,
    owners: Vec<Value>,
    started: Option<Time>,
}

impl TryFrom<Value> for Found {
    type Error = serde_json::Error;

    fn try_from(pod: Value) -> serde_json::Result<Self> {
        let Object::<_, IgnoredAny> { metadata, spec, .. } = Object::deserialize(&pod)?;
        let started = pod["status"]["startTime"].as_str().and_then(|time| time.parse().ok());
        Ok(Self {
            metadata,
            spec,
            started,
            owners: pod["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default(),
        })
    }
}

impl Found {
    /// Its owners, with this controller in place of the one that it has.
    fn owners_under(&self, kind: &str, name: &str, uid: &str) -> Value {
        let controller = json!({
            "apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true,
        });
        [&controller].into_iter().chain(self.owners.iter().filter(|it| it["controller"] != true)).cloned().collect()
    }
}

/// One pod, which is left alone once it is terminating.
#[derive(Clone, Copy)]
pub struct Relabeller<'a> {
    pub api: &'a Api,
    pub lane: Lane,
    pub pod: &'a PodRef,
}

impl Relabeller<'_> {
    /// The keys include the template hash, unless that is off already. Refused if no successor could come.
    pub async fn remove(&self, keys: &[String], keep_karpenter_off: Option<Time>) -> Result<Outcome, ApiError> {
        self.send_removal(keys, keep_karpenter_off, "").await
    }

    /// The same as a dry run, which passes through admission and changes nothing.
    pub async fn rehearse(&self, keys: &[String]) -> Result<Outcome, ApiError> {
        self.send_removal(keys, None, "?dryRun=All").await
    }

    async fn send_removal(
        &self,
        keys: &[String],
        keep_karpenter_off: Option<Time>,
        query: &str,
    ) -> Result<Outcome, ApiError> {
        let Some(found) = self.get().await? else { return Ok(Outcome::Gone) };
        let taken = Map::from_iter(found.metadata.labels.clone().into_iter().filter(|(key, _)| keys.contains(key)));
        if taken.is_empty() {
            return Ok(Outcome::Done);
        }
        let mut note = noted(&found.metadata);
        note.extend(taken.clone());
        let note = Vec::from_iter(note.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
        let labels: Value = taken.into_keys().map(|key| (key, Value::Null)).collect();
        let mut patch = json!({"labels": labels, "annotations": {RELABELLED_ANNOTATION: note}});
        if let Some(until) = keep_karpenter_off.filter(|_| !found.metadata.annotations.contains_key(DO_NOT_DISRUPT)) {
            // Karpenter counts a duration from the pod's start, so it ends without us.
            let Some(started) = found.started else {
                return Ok(Outcome::Refused("it has no start time to tell Karpenter by".into()));
            };
            let span = json!(format!("{}s", (until - started).as_seconds() + 1));
            (patch["annotations"][DO_NOT_DISRUPT], patch["annotations"][DO_NOT_DISRUPT_NOTE]) = (span.clone(), span);
        }
        if let Some(owner) = found.metadata.controller().filter(|owner| owner.kind == "ReplicaSet") {
            if let Some(shortage) = quotas::check(self.api, self.lane, &self.pod.namespace, &found.spec).await? {
                return Ok(Outcome::Refused(shortage));
            }
            let set = self.replica_set(&owner.name).await?;
            let Some(deployment) = set.as_ref().and_then(Meta::controller).filter(|it| it.kind == "Deployment") else {
                return Ok(Outcome::Refused("its ReplicaSet belongs to no Deployment".into()));
            };
            patch["annotations"][RELABELLED_FROM_ANNOTATION] = json!(owner.name);
            patch["ownerReferences"] = found.owners_under("Deployment", &deployment.name, &deployment.uid);
        }
        self.patch_with(query, &found.metadata, patch).await.map(|()| Outcome::Done)
    }

    /// Changes the pod and changes it back. That has its budget count its pods again, which one that leaves it does not.
    pub async fn touch(&self) -> Result<(), ApiError> {
        for note in [json!(""), Value::Null] {
            if let Some(found) = self.get().await?.filter(|found| noted(&found.metadata).is_empty()) {
                self.patch(&found.metadata, json!({"annotations": {RELABELLED_ANNOTATION: note}})).await?;
            }
        }
        Ok(())
    }

    /// Puts the pod back into its Services and budgets, and leaves it apart from its ReplicaSet. True if it was out,
    /// and `None` if it has gone.
    pub async fn restore_traffic(&self) -> Result<Option<bool>, ApiError> {
        let Some(Found { metadata: pod, .. }) = self.get().await? else { return Ok(None) };
        let mut missing = missing(&pod);
        missing.remove(TEMPLATE_HASH_LABEL);
        if missing.is_empty() {
            return Ok(Some(false));
        }
        self.patch(&pod, json!({"labels": missing})).await.map(|()| Some(true))
    }

    /// True once the pod is as it was, or is going. It takes two calls, so that its ReplicaSet has seen it come back.
    pub async fn restore(&self) -> Result<bool, ApiError> {
        let Some(found) = self.get().await? else { return Ok(true) };
        let (pod, missing) = (&found.metadata, missing(&found.metadata));
        if !pod.annotations.contains_key(RELABELLED_ANNOTATION) {
            // A removal that was never answered may still be on its way. A new resource version makes it fail.
            let touched = self.patch(pod, json!({"annotations": {RELABELLED_ANNOTATION: ""}})).await;
            return Ok(tolerating(&REFUSALS, touched)?.is_none());
        }
        let Some(owner) = taken_from(pod) else {
            let mut annotations =
                json!({RELABELLED_ANNOTATION: null, RELABELLED_FROM_ANNOTATION: null, DO_NOT_DISRUPT_NOTE: null});
            if has_our_do_not_disrupt(pod) {
                annotations[DO_NOT_DISRUPT] = Value::Null;
            }
            return self.patch(pod, json!({"labels": missing, "annotations": annotations})).await.map(|()| true);
        };
        let Some(set) = self.replica_set(owner).await? else {
            return pods::delete(self.api, self.lane, self.pod, None).await.map(|()| true);
        };
        // If somebody has given a label another value, the ReplicaSet lets go of the pod, as it would have.
        let owners = found.owners_under("ReplicaSet", &set.name, &set.uid);
        let annotations = json!({RELABELLED_FROM_ANNOTATION: null});
        self.patch(pod, json!({"labels": missing, "ownerReferences": owners, "annotations": annotations})).await?;
        Ok(false)
    }

    async fn replica_set(&self, name: &str) -> Result<Option<Meta>, ApiError> {
        let path = format!("/apis/apps/v1/namespaces/{}/replicasets/{}", escaped(&self.pod.namespace), escaped(name));
        let found = tolerating(&[404], self.api.get::<Object>(self.lane, &path).await)?.map(|it| it.metadata);
        Ok(found.filter(|found| found.deletion_timestamp.is_none()))
    }

    async fn get(&self) -> Result<Option<Found>, ApiError> {
        let found = tolerating(&[404], self.api.get::<Found>(self.lane, &self.path()).await)?;
        Ok(found.filter(|found| found.metadata.uid == self.pod.uid && found.metadata.deletion_timestamp.is_none()))
    }

    async fn patch(&self, found: &Meta, metadata: Value) -> Result<(), ApiError> {
        self.patch_with("", found, metadata).await
    }

    async fn patch_with(&self, query: &str, found: &Meta, mut metadata: Value) -> Result<(), ApiError> {
        metadata["resourceVersion"] = json!(found.resource_version);
        let (path, patch) = (self.path() + query, json!({"metadata": metadata}));
        tolerating(&[404], self.api.call::<IgnoredAny>(self.lane, Method::PATCH, &path, &patch).await).map(drop)
    }

    fn path(&self) -> String {
        pods::path(&self.pod.namespace, &self.pod.name)
    }
}
