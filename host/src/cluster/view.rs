//! Disruption budgets and attached volumes, cluster-wide.

use std::collections::BTreeSet;

use ebbtide_sdk::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use tokio::sync::watch;

use super::api::Api;
use super::cache::{Cache, Change, Scope};
use super::object::Object;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Selecting {
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: String,
}

#[derive(PartialEq)]
struct Budget {
    name: String,
    /// `None` selects nothing.
    selector: Option<Selector>,
    allowed: i32,
}

/// Something, and the PersistentVolume that it stands for.
#[derive(PartialEq)]
struct Binding {
    holder: String,
    volume: String,
}

/// The caches that drains consult.
pub struct ClusterView {
    budgets: Cache<Budget>,
    /// Held by Nodes.
    attachments: Cache<Binding>,
    /// Held by claims.
    claims: Cache<Binding>,
}

fn announcing<V: PartialEq>(changed: &watch::Sender<()>) -> Cache<V> {
    let changed = changed.clone();
    Cache::new(move |_: Change<V>| changed.send_replace(()))
}

impl ClusterView {
    pub fn new(changed: &watch::Sender<()>) -> Self {
        Self { budgets: announcing(changed), attachments: announcing(changed), claims: announcing(changed) }
    }

    pub async fn follow(&self, api: &Api) {
        let budget = |object: Object<Selecting, BudgetStatus>| Budget {
            name: object.metadata.name,
            selector: object.spec.selector.and_then(|selector| selector.try_into().ok()),
            allowed: object.status.disruptions_allowed,
        };
        let attachment = |object: Object<AttachmentSpec>| Binding {
            holder: object.spec.node_name,
            volume: object.spec.source.persistent_volume_name,
        };
        let claim =
            |object: Object<ClaimSpec>| Binding { holder: object.metadata.key(), volume: object.spec.volume_name };
        tokio::join!(
            self.budgets.follow(api, Scope::all("/apis/policy/v1/poddisruptionbudgets"), budget),
            self.attachments.follow(api, Scope::all("/apis/storage.k8s.io/v1/volumeattachments"), attachment),
            self.claims.follow(api, Scope::all("/api/v1/persistentvolumeclaims"), claim),
        );
    }

    /// Each cache's name, and why it is out of sync if it is.
    pub fn problems(&self) -> [(&'static str, Option<String>); 3] {
        [
            ("PodDisruptionBudgets", self.budgets.problem()),
            ("VolumeAttachments", self.attachments.problem()),
            ("PersistentVolumeClaims", self.claims.problem()),
        ]
    }

    /// See [`crate::machine::Surroundings::budgets`].
    pub fn budgets(&self, pod: &Pod) -> Vec<(String, i32)> {
        let budgets = self.budgets.with_prefix(&format!("{}/", pod.namespace)).into_iter();
        let selecting = budgets.filter(|budget| budget.selector.as_ref().is_some_and(|it| it.matches(&pod.labels)));
        selecting.map(|budget| (budget.name.clone(), budget.allowed)).collect()
    }

    /// See [`crate::machine::Surroundings::attached`].
    pub fn attached(&self, node: &str) -> Option<BTreeSet<String>> {
        let attachments = self.attachments.is_synced().then(|| self.attachments.all())?;
        let volumes: BTreeSet<&str> =
            attachments.iter().filter(|it| it.holder == node).map(|it| it.volume.as_str()).collect();
        if volumes.is_empty() {
            return Some(BTreeSet::new());
        }
        let claims = self.claims.is_synced().then(|| self.claims.all())?;
        Some(
            claims
                .iter()
                .filter(|claim| volumes.contains(claim.volume.as_str()))
                .map(|claim| claim.holder.clone())
                .collect(),
        )
    }
}
