//! Scaling a single-replica Deployment to two and back. An annotation, set in the same patch, says whose doing it is.

use ebbtide_sdk::Pod;
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{Api, ApiError, Lane, tolerating};
use super::object::{Object, escaped};

/// Holds the id of the instance whose drain added the second replica.
const ANNOTATION: &str = "ebbtide.dev/scaled-for";
/// The name under which the API server records our changes, which it takes from the `User-Agent`.
const FIELD_MANAGER: &str = "ebbtide";

type Deployment = Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: i32,
    selector: LabelSelector,
    strategy: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    available_replicas: i32,
    observed_generation: i64,
}

/// One Deployment, on behalf of one instance's drain.
pub struct Scaler<'a> {
    pub api: &'a Api,
    pub lane: Lane,
    /// `NAMESPACE/NAME`.
    pub deployment: &'a str,
    pub instance: &'a str,
}

impl Scaler<'_> {
    /// Adds the second replica if there is only one. True once `pod` can go without leaving none available.
    pub async fn surge(&self, pod: &Pod) -> Result<bool, ApiError> {
        let Some(found) = self.get().await? else { return Ok(true) };
        let selects = Selector::try_from(found.spec.selector.clone()).is_ok_and(|it| it.matches(&pod.labels));
        // `Recreate` says that two of its pods must never run together.
        if !selects || found.spec.strategy["type"] == "Recreate" {
            return Ok(true);
        }
        let others = found.status.available_replicas - i32::from(pod.ready);
        match found.metadata.annotations.get(ANNOTATION) {
            // This pod is another drain's second replica. It has its turn once that drain has scaled back.
            Some(instance) if instance != self.instance => Ok(false),
            _ if found.spec.replicas == 1 => self.scale(&found, 2).await.map(|()| false),
            Some(_) => Ok(others > 0 && found.status.observed_generation >= found.metadata.generation),
            None => Ok(true),
        }
    }

    /// Whether the Deployment has one replica.
    pub(crate) async fn is_single(&self) -> Result<bool, ApiError> {
        Ok(self.get().await?.is_some_and(|found| found.spec.replicas == 1))
    }

    /// Whether this drain has scaled it.
    pub(crate) async fn is_ours(&self) -> Result<bool, ApiError> {
        Ok(self.get_ours().await?.is_some())
    }

    async fn get_ours(&self) -> Result<Option<Deployment>, ApiError> {
        Ok(self
            .get()
            .await?
            .filter(|found| found.metadata.annotations.get(ANNOTATION).is_some_and(|id| id == self.instance)))
    }

    /// Takes the second replica away again, unless somebody has set another count meanwhile.
    pub async fn unsurge(&self) -> Result<(), ApiError> {
        let Some(found) = self.get_ours().await? else { return Ok(()) };
        if found.spec.replicas == 2 {
            self.scale(&found, 1).await?;
        }
        self.disown().await
    }

    /// Removes the annotation, and our claim to `replicas`, on which the owner's next server-side apply would conflict.
    async fn disown(&self) -> Result<(), ApiError> {
        let path = self.path();
        let Some(mut found) = tolerating(&[404], self.api.get::<Value>(self.lane, &path).await)? else { return Ok(()) };
        let mut managers: Vec<Value> =
            serde_json::from_value(found["metadata"]["managedFields"].take()).unwrap_or_default();
        managers.retain(|entry| entry["manager"] != FIELD_MANAGER);
        // An empty list would leave them as they are.
        managers.extend(managers.is_empty().then(|| json!({})));
        let version = &found["metadata"]["resourceVersion"];
        let metadata =
            json!({"resourceVersion": version, "managedFields": managers, "annotations": {ANNOTATION: null}});
        self.api.call::<IgnoredAny>(self.lane, Method::PATCH, &path, &json!({"metadata": metadata})).await.map(drop)
    }

    fn path(&self) -> String {
        let (namespace, name) = self.deployment.split_once('/').unwrap_or_default();
        format!("/apis/apps/v1/namespaces/{}/deployments/{}", escaped(namespace), escaped(name))
    }

    async fn get(&self) -> Result<Option<Deployment>, ApiError> {
        tolerating(&[404], self.api.get(self.lane, &self.path()).await)
    }

    async fn scale(&self, found: &Deployment, replicas: i32) -> Result<(), ApiError> {
        let metadata =
            json!({"resourceVersion": found.metadata.resource_version, "annotations": {ANNOTATION: self.instance}});
        let patch = json!({"metadata": metadata, "spec": {"replicas": replicas}});
        self.api.call::<IgnoredAny>(self.lane, Method::PATCH, &self.path(), &patch).await.map(drop)
    }
}
