//! Scaling a single-replica Deployment to two and back. An annotation, set in the same patch, says whose doing it is.

use ebbtide_sdk::Pod;
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::{Api, ApiError, Lane, tolerating};
use super::object::{Object, escaped};

/// Holds the id of the instance whose drain added the second replica.
const ANNOTATION: &str = "ebbtide.dev/scaled-for";

type Deployment = Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: i32,
    selector: LabelSelector,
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
        if !Selector::try_from(found.spec.selector.clone()).is_ok_and(|selector| selector.matches(&pod.labels)) {
            return Ok(true);
        }
        let others = found.status.available_replicas - i32::from(pod.ready);
        match found.metadata.annotations.get(ANNOTATION) {
            // This pod is another drain's second replica. It has its turn once that drain has scaled back.
            Some(instance) if instance != self.instance => Ok(false),
            _ if found.spec.replicas == 1 => self.scale(&found, 2, Some(self.instance)).await.map(|()| false),
            Some(_) => Ok(others > 0 && found.status.observed_generation >= found.metadata.generation),
            None => Ok(true),
        }
    }

    /// Takes the second replica away again, unless somebody has set another count meanwhile.
    pub async fn unsurge(&self) -> Result<(), ApiError> {
        let ours =
            |found: &Deployment| found.metadata.annotations.get(ANNOTATION).is_some_and(|id| id == self.instance);
        let Some(found) = self.get().await?.filter(ours) else { return Ok(()) };
        self.scale(&found, if found.spec.replicas == 2 { 1 } else { found.spec.replicas }, None).await
    }

    fn path(&self) -> String {
        let (namespace, name) = self.deployment.split_once('/').unwrap_or_default();
        format!("/apis/apps/v1/namespaces/{}/deployments/{}", escaped(namespace), escaped(name))
    }

    async fn get(&self) -> Result<Option<Deployment>, ApiError> {
        tolerating(&[404], self.api.get(self.lane, &self.path()).await)
    }

    async fn scale(&self, found: &Deployment, replicas: i32, holder: Option<&str>) -> Result<(), ApiError> {
        let metadata = json!({"resourceVersion": found.metadata.resource_version, "annotations": {ANNOTATION: holder}});
        let patch = json!({"metadata": metadata, "spec": {"replicas": replicas}});
        self.api.call::<IgnoredAny>(self.lane, Method::PATCH, &self.path(), &patch).await.map(drop)
    }
}
