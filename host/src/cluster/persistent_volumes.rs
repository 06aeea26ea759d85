//! PersistentVolumes: where each can be reached, and which would be lost with a node.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use ebbtide_core::request::LocalVolume;
use ebbtide_sdk::Node;
use k8s_openapi::api::core::v1::NodeSelector;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::api::{Api, ApiError, Lane};
use super::cache::Scope;
use super::object::{List, Object, escaped};
use super::pods::PodObject;
use super::scheduling::{is_pinned_to, selects};

const PATH: &str = "/api/v1/persistentvolumes";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    claim_ref: Option<ClaimRef>,
    pub access_modes: Vec<String>,
    pub node_affinity: VolumeAffinity,
    persistent_volume_reclaim_policy: String,
    local: Option<IgnoredAny>,
    host_path: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimRef {
    namespace: String,
    name: String,
    /// Empty while the volume is only kept for a claim to come.
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VolumeAffinity {
    pub required: Option<NodeSelector>,
}

impl VolumeSpec {
    /// As `NAMESPACE/NAME`. A volume that has never had one holds no data.
    pub fn claim(&self) -> Option<String> {
        self.claim_ref.as_ref().map(|claim| format!("{}/{}", claim.namespace, claim.name))
    }

    /// Whether it is known to go with its claim, and that has gone or goes with its pod, as an ephemeral volume's does.
    async fn is_wiped_anyway(&self, api: &Api, lane: Lane) -> bool {
        let is_wiped = |claim: &&ClaimRef| self.persistent_volume_reclaim_policy == "Delete" && !claim.uid.is_empty();
        let Some(ClaimRef { namespace, name, .. }) = self.claim_ref.as_ref().filter(is_wiped) else { return false };
        let (namespace, name) = (escaped(namespace), escaped(name));
        let path =
            format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims?fieldSelector=metadata.name%3D{name}");
        let is_ephemeral = |claim: &Object| claim.metadata.controller().is_some_and(|owner| owner.kind == "Pod");
        api.get::<List<Object>>(lane, &path).await.is_ok_and(|claims| claims.items.iter().flatten().all(is_ephemeral))
    }
}

pub async fn get(api: &Api, lane: Lane, name: &str) -> Result<VolumeSpec, ApiError> {
    Ok(api.get::<Object<VolumeSpec>>(lane, &format!("{PATH}/{}", escaped(name))).await?.spec)
}

/// All volumes, by name.
pub struct Volumes(Vec<(String, VolumeSpec)>);

impl Volumes {
    pub async fn list(api: &Api, lane: Lane) -> Result<Self, ApiError> {
        let mut all = Vec::new();
        let take = |Object { metadata, spec, .. }: Object<VolumeSpec>| all.push((metadata.name, spec));
        Scope { lane, ..Scope::all(PATH) }.list(api, None, take).await?;
        Ok(Self(all))
    }

    /// Those whose data would be lost with this node, whether or not one of its `pods` mounts them now. `nodes` are all the
    /// cluster's.
    pub async fn lost_with(
        &self,
        api: &Api,
        lane: Lane,
        node: &Node,
        nodes: &[impl Deref<Target = Node>],
        pods: &[PodObject],
    ) -> Vec<LocalVolume> {
        let mut lost = Vec::new();
        for (name, spec) in self.local_to(node, nodes, pods) {
            if !spec.is_wiped_anyway(api, lane).await {
                lost.extend(spec.claim().map(|claim| LocalVolume { name: name.clone(), claim }));
            }
        }
        lost
    }

    fn local_to(
        &self,
        node: &Node,
        nodes: &[impl Deref<Target = Node>],
        pods: &[PodObject],
    ) -> Vec<&(String, VolumeSpec)> {
        let local = self.0.iter().filter(|(_, spec)| {
            let Some(claim) = spec.claim() else { return false };
            let is_on_disk = spec.local.is_some() || spec.host_path.is_some();
            match &spec.node_affinity.required {
                Some(affinity) if is_on_disk => selects(affinity, node),
                Some(affinity) => is_pinned_to(affinity, node, nodes.iter().map(|it| &**it)),
                None => is_on_disk && pods.iter().flat_map(PodObject::mounts).any(|mount| mount.claim == claim),
            }
        });
        local.collect()
    }
}

type Latest = tokio::sync::Mutex<Option<(Instant, Arc<Volumes>)>>;

/// Lets the drains of a roll, which all ask at once, share their listings. None is kept once they have their answers.
#[derive(Default)]
pub struct SharedListing(Mutex<Weak<Latest>>);

impl SharedListing {
    /// A listing that began after this call.
    pub async fn fresh(&self, api: &Api, lane: Lane) -> Result<Arc<Volumes>, ApiError> {
        let asked = Instant::now();
        let slot = {
            let mut shared = self.0.lock();
            let slot = shared.upgrade().unwrap_or_default();
            *shared = Arc::downgrade(&slot);
            slot
        };
        let mut latest = slot.lock().await;
        if let Some((_, volumes)) = latest.as_ref().filter(|(began, _)| *began >= asked) {
            return Ok(volumes.clone());
        }
        let began = Instant::now();
        Ok(latest.insert((began, Arc::new(Volumes::list(api, lane).await?))).1.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_volume_is_local_if_its_data_is_on_the_nodes_disk() {
        let on = |pairs: &[(&str, &str)]| {
            let all = pairs.iter().map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
            json!({"required": {"nodeSelectorTerms": [{"matchExpressions": Vec::from_iter(all)}]}})
        };
        let (host, zone) = ("kubernetes.io/hostname", "topology.kubernetes.io/zone");
        let claim = |name: &str| json!({"namespace": "shop", "name": name});
        let cases: [(Value, bool); 9] = [
            (json!({"local": {}, "nodeAffinity": on(&[(host, "here")])}), true),
            (json!({"local": {}, "nodeAffinity": on(&[(host, "there")])}), false),
            (json!({"local": {}, "nodeAffinity": on(&[(host, "here")]), "claimRef": null}), false),
            (json!({"csi": {}, "nodeAffinity": on(&[(zone, "a"), (host, "here")])}), true),
            (json!({"csi": {}, "nodeAffinity": on(&[(zone, "a")])}), false),
            (json!({"csi": {}, "nodeAffinity": on(&[("os", "linux")])}), false),
            (json!({"hostPath": {}, "claimRef": claim("db-wal")}), true),
            (json!({"hostPath": {}}), false),
            (json!({"csi": {}, "claimRef": claim("db-wal")}), false),
        ];
        let [here, there] = [("here", "a"), ("there", "b")].map(|(name, place)| {
            let labels = [(host, name), (zone, place), ("os", "linux")].map(|(key, value)| (key.into(), value.into()));
            Node { name: name.into(), labels: labels.into(), ..Node::default() }
        });
        let mounts = json!([{"persistentVolumeClaim": {"claimName": "db-wal"}}]);
        let pods = [serde_json::from_value(json!({"metadata": claim("db"), "spec": {"volumes": mounts}})).unwrap()];
        for (change, is_local) in cases {
            let mut spec = json!({"claimRef": claim("unmounted")});
            json_patch::merge(&mut spec, &change);
            let volumes = Volumes(vec![("disk".into(), serde_json::from_value(spec).unwrap())]);
            assert_eq!(volumes.local_to(&here, &[&here, &there], &pods).len(), usize::from(is_local), "{change}");
        }
    }
}
