//! An AdmissionReview of an eviction, as far as it is read, and the reply to it.

use ebbtide_sdk::Map;
use serde::Deserialize;
use serde_json::{Value, json};

use super::probe;
use crate::cluster::pods::OWN_EVICTION_LABEL;
use crate::config::WebhookMode;

#[derive(Deserialize)]
pub struct Review {
    pub request: Request,
}

/// Anybody who reaches the port can send one, so it says only which pod to look at.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    uid: String,
    pub namespace: String,
    pub name: String,
    dry_run: bool,
    user_info: Value,
    object: Eviction,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Eviction {
    metadata: Metadata,
    delete_options: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: Map,
}

impl Request {
    pub fn user(&self) -> &str {
        self.user_info["username"].as_str().unwrap_or_default()
    }

    /// Whether it could stop a pod, and is not ebbtide's own. kubectl's dry run shows only in the `deleteOptions`.
    pub fn is_anothers_eviction(&self) -> bool {
        let is_dry_run = self.dry_run || !self.object.delete_options["dryRun"][0].is_null();
        !is_dry_run && !self.object.metadata.labels.contains_key(OWN_EVICTION_LABEL)
    }

    /// Whether it is for the pod with this UID, and not for an earlier one of its name.
    pub fn is_for(&self, uid: &str) -> bool {
        self.object.delete_options["preconditions"]["uid"].as_str().is_none_or(|wanted| wanted == uid)
    }

    /// A refusal is a 429, which every drainer tries again. With a `Retry-After`, client-go would do so within the call.
    pub fn reply(&self, refusal: Option<&str>, mode: WebhookMode) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": refusal.is_none()});
        if let Some(message) = refusal {
            response["status"] = json!({"code": 429, "reason": "TooManyRequests", "message": message});
        }
        if self.name == probe::POD {
            response["warnings"] = json!([probe::answer(mode)]);
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
