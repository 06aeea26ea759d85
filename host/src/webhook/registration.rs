//! The ValidatingWebhookConfiguration. The chart installs it, and with `url` the daemon does so itself.

use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use url::Url;

use crate::cluster::api::{Api, ApiError, Lane, tolerating};
use crate::cluster::pods::OWN_EVICTION_LABEL;

pub const NAME: &str = "ebbtide";
pub const MISSING: &str = "there is no ValidatingWebhookConfiguration ebbtide";
const COLLECTION: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
/// On one that a daemon has registered, and removes when it stops.
const REGISTERED_ANNOTATION: &str = "ebbtide.dev/registered";

/// The object as it was read.
pub struct Registration(Value);

/// The chart's `webhook.yaml` says the same, and a test holds that.
fn object(url: &Url) -> Value {
    json!({
        "metadata": {"name": NAME, "annotations": {REGISTERED_ANNOTATION: "true"}},
        "webhooks": [{
            "name": "evictions.ebbtide.dev",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": url},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
            "objectSelector": {"matchExpressions": [{"key": OWN_EVICTION_LABEL, "operator": "DoesNotExist"}]},
            "failurePolicy": "Ignore",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 10,
        }],
    })
}

impl Registration {
    pub async fn read(api: &Api) -> Result<Option<Self>, ApiError> {
        Ok(tolerating(&[404], api.get(Lane::Background, &format!("{COLLECTION}/{NAME}")).await)?.map(Self))
    }

    /// Reads it, and with a `url` creates it if there is none.
    pub async fn find(api: &Api, url: Option<&Url>) -> Result<Self, ApiError> {
        match (Self::read(api).await?, url) {
            (Some(found), Some(_)) if found.client()["service"].is_object() => Err(ApiError::unanswered(format!(
                "the ValidatingWebhookConfiguration {NAME} belongs to an install in the cluster; remove eviction_webhook.url"
            ))),
            (Some(found), _) => Ok(found),
            (None, Some(url)) => api.call(Lane::Background, Method::POST, COLLECTION, &object(url)).await.map(Self),
            (None, None) => {
                Err(ApiError::unanswered(format!("{MISSING}; install the chart, or set eviction_webhook.url")))
            }
        }
    }

    fn client(&self) -> &Value {
        &self.0["webhooks"][0]["clientConfig"]
    }

    /// The name that the API server expects of the certificate.
    pub fn host(&self, url: Option<&Url>) -> String {
        let (client, text) = (self.client(), |value: &Value| value.as_str().unwrap_or_default().to_owned());
        match url.cloned().or_else(|| client["url"].as_str()?.parse().ok()) {
            Some(url) => url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
            None => format!("{}.{}.svc", text(&client["service"]["name"]), text(&client["service"]["namespace"])),
        }
    }

    /// Has the API server trust this `caBundle`, and call this `url`.
    pub async fn update(&self, api: &Api, url: Option<&Url>, bundle: &str) -> Result<(), ApiError> {
        let wanted = [("caBundle", Some(bundle)), ("url", url.map(Url::as_str))].into_iter();
        let changes = wanted.filter(|(key, value)| value.is_some() && self.client()[key].as_str() != *value);
        let add =
            |(key, value)| json!({"op": "add", "path": format!("/webhooks/0/clientConfig/{key}"), "value": value});
        let patch = Vec::from_iter(changes.map(add));
        if !patch.is_empty() {
            api.call::<IgnoredAny>(Lane::Background, Method::PATCH, &format!("{COLLECTION}/{NAME}"), &patch.into())
                .await?;
        }
        Ok(())
    }

    /// Deletes it, if a daemon has registered it for this `url`.
    pub async fn remove(api: &Api, url: &Url) -> Result<(), ApiError> {
        let is_ours = |it: &Self| {
            it.0["metadata"]["annotations"][REGISTERED_ANNOTATION].is_string() && it.client()["url"] == url.as_str()
        };
        if Self::read(api).await?.is_some_and(|found| is_ours(&found)) {
            let path = format!("{COLLECTION}/{NAME}");
            tolerating(&[404], api.call::<IgnoredAny>(Lane::Background, Method::DELETE, &path, &Value::Null).await)?;
        }
        Ok(())
    }
}
