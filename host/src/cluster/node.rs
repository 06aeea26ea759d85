//! One Node: what is read of it, which instance it is, and the small form in which it is kept.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ebbtide_core::drain::CONTROL_PLANE_LABELS;
use ebbtide_core::packed::Packed;
use ebbtide_core::record::{REQUEST_ANNOTATION, is_leaving};
use ebbtide_sdk::{Arrival, Instance, Map, Node, Notice, NoticeKind, Source, Taint, TaintEffect, Time};
use serde::{Deserialize, Serialize};

use super::annotations::{self, Hidden};
use super::object::{Condition, Object, Owner, is_ready};
use super::scheduling::HOSTNAME;
use crate::aws::is_instance_id;
use crate::clock::{self, from_timestamp};
use crate::config::Config;

/// Remembers the instance of a Node that was matched by its address.
pub const INSTANCE_ANNOTATION: &str = "ebbtide.dev/instance-id";
/// The machine that the remembered id holds for: some distributions hand a Node object on to a new instance.
pub const MACHINE_ANNOTATION: &str = "ebbtide.dev/system-uuid";
/// Where the agent reports.
const NOTICES_ANNOTATION: &str = "ebbtide.dev/notices";
/// The bundled policy puts it on every Node that it cordons.
pub(super) const LEAVING_LABEL: &str = "ebbtide.dev/leaving";
const VIRTUAL_LABELS: [(&str, &str); 2] = [("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet")];

/// A Node as the API server sends it.
pub type NodeObject = Object<Spec, Status>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    pub(super) taints: Vec<RawTaint>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RawTaint {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) effect: TaintEffect,
    pub(super) time_added: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    conditions: Vec<Condition>,
    addresses: Vec<Address>,
    node_info: Info,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Info {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

/// A Node, with what only the host needs to know of it. Every Node of the cluster is kept, and few are ever read whole.
#[derive(Debug, PartialEq)]
pub struct CachedNode {
    pub name: String,
    pub uid: String,
    pub created: Time,
    pub ready: bool,
    pub cordoned: bool,
    /// Whether it is cordoned, or has a drainer's taint.
    pub is_leaving: bool,
    /// Whether other nodes' pods can move here, or could until a drain cordoned it.
    pub(super) can_take_pods: bool,
    /// Changes when the machine restarts, or turns out to be another instance.
    pub boot: u64,
    /// But for its host name, which the rest has.
    pub(super) labels: Packed<Map>,
    /// Without its name and UID.
    rest: Packed<Node>,
    pub instance_id: Option<String>,
    /// Its private address, if it may be an EC2 instance and has no id.
    pub unmatched_address: Option<String>,
    pub system_uuid: String,
    /// An operator's request for its drain.
    pub request: Option<String>,
    /// The agent's report.
    pub notices: Option<String>,
    /// Karpenter's object for it.
    pub node_claim: Option<Box<NodeClaim>>,
    hidden_annotations: Hidden,
}

#[derive(Debug, PartialEq)]
pub struct NodeClaim {
    pub name: String,
    pub uid: String,
}

impl CachedNode {
    /// Finds the instance id in the providerID, else in `id_label`, else as remembered.
    pub fn new(object: NodeObject, id_label: Option<&str>) -> Self {
        let Object { mut metadata, spec, status } = object;
        let Info { boot_id, system_uuid } = status.node_info;
        let annotations = &metadata.annotations;
        let remembered = annotations.get(INSTANCE_ANNOTATION);
        let same_machine = annotations.get(MACHINE_ANNOTATION).is_none_or(|uuid| *uuid == system_uuid);
        let candidates = [
            spec.provider_id.rsplit('/').next(),
            id_label.and_then(|label| metadata.labels.get(label)).map(String::as_str),
            remembered.filter(|_| same_machine).map(String::as_str),
        ];
        let instance_id = candidates.into_iter().flatten().find(|id| is_instance_id(id)).map(String::from);
        let is_virtual = spec.provider_id.contains("fargate")
            || VIRTUAL_LABELS.iter().any(|(key, value)| metadata.labels.get(*key).is_some_and(|it| it == value));
        let elsewhere = is_virtual || spec.provider_id.starts_with("eks-hybrid:");
        let address = status.addresses.into_iter().find(|address| address.r#type == "InternalIP");
        let unmatched_address = address.filter(|_| instance_id.is_none() && !elsewhere).map(|address| address.address);
        let node_claim = metadata.owner_references.into_iter().find(|owner| owner.kind == "NodeClaim");
        let node_claim = node_claim.map(|Owner { name, uid, .. }| Box::new(NodeClaim { name, uid }));
        let notices = metadata.annotations.remove(NOTICES_ANNOTATION);
        let (annotations, hidden_annotations) = annotations::split(metadata.annotations);
        let mut node = Node {
            name: String::new(),
            uid: String::new(),
            created: metadata.creation_timestamp.map(from_timestamp).unwrap_or_default(),
            labels: metadata.labels,
            annotations,
            taints: spec.taints.into_iter().map(|taint| (taint.key, Taint::new(taint.value, taint.effect))).collect(),
            cordoned: spec.unschedulable,
            ready: is_ready(&status.conditions),
            unreachable: super::object::is_readiness_unknown(&status.conditions),
            boot_id,
        };
        let is_open = node.ready && !node.cordoned || node.labels.contains_key(LEAVING_LABEL);
        let is_control_plane = CONTROL_PLANE_LABELS.iter().any(|key| node.taints.contains_key(*key));
        Self {
            name: metadata.name,
            uid: metadata.uid,
            created: node.created,
            ready: node.ready,
            cordoned: node.cordoned,
            is_leaving: is_leaving(&node),
            can_take_pods: is_open && !is_virtual && !is_control_plane,
            boot: BuildHasherDefault::<DefaultHasher>::new().hash_one((&node.boot_id, &instance_id)),
            request: node.annotations.get(REQUEST_ANNOTATION).cloned(),
            labels: Packed::new(&node.labels.extract_if(.., |key, _| key != HOSTNAME).collect()),
            rest: Packed::new(&node),
            instance_id,
            unmatched_address,
            system_uuid,
            notices,
            node_claim,
            hidden_annotations,
        }
    }

    /// As policies see it.
    pub fn node(&self) -> Node {
        let mut node = Node { name: self.name.clone(), uid: self.uid.clone(), ..self.rest.unpack() };
        node.labels.append(&mut self.labels.unpack());
        node
    }

    /// What its Drain is called, and stands for its instance: the instance's id, or else a name made of the Node's UID.
    pub fn drain_name(&self) -> String {
        self.instance_id.clone().unwrap_or_else(|| format!("node-{}", self.uid))
    }

    /// For an annotation that is too large to be in [`Self::node`]: whether it has this value. `None` if there is none.
    pub fn has_hidden_annotation(&self, key: &str, value: &str) -> Option<bool> {
        self.hidden_annotations.matches(key, value)
    }

    /// A made-up notice, with which to ask the policies whether they cover this Node. It is of a termination, unless only
    /// other tools' drains of it can be heard of.
    pub fn trial_arrival(&self, config: &Config, instance: Option<Instance>) -> Option<Arrival> {
        let kind = match (&self.instance_id, config.webhook()) {
            (None, None) => return None,
            (None, Some(_)) => NoticeKind::Eviction,
            (Some(_), _) => NoticeKind::TerminationHook,
        };
        let (instance_id, now, cluster) = (self.drain_name(), clock::now(), &config.cluster);
        let notice = Notice { instance_id, kind, source: Source::Queue, time: now, ..Notice::default() };
        let node = Some(self.node());
        Some(Arrival { now, cluster: cluster.into(), notice, node, instance, instance_missing: false })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn id(node: Value) -> Option<String> {
        CachedNode::new(serde_json::from_value(node).unwrap(), Some("id")).instance_id
    }

    #[test]
    fn the_instance_id_is_the_whole_last_segment_of_the_provider_id() {
        for provider in ["aws:///us-east-1a/i-0a1b2c3d", "aws:////i-0a1b2c3d", "i-0a1b2c3d"] {
            assert_eq!(id(json!({"spec": {"providerID": provider}})).as_deref(), Some("i-0a1b2c3d"));
        }
        for provider in ["", "k3s://i-0a1b2c3d.local", "aws:///us-east-1a/f00/fargate-ip-10-0-0-1"] {
            assert_eq!(id(json!({"metadata": {"name": "i-0a1b2c3d"}, "spec": {"providerID": provider}})), None);
        }
    }

    #[test]
    fn a_remembered_id_does_not_pass_to_another_machine() {
        let on = |uuid: &str| {
            let annotations = json!({INSTANCE_ANNOTATION: "i-0a1b2c3d", MACHINE_ANNOTATION: "first"});
            id(json!({"metadata": {"annotations": annotations}, "status": {"nodeInfo": {"systemUUID": uuid}}}))
        };
        assert_eq!(on("first").as_deref(), Some("i-0a1b2c3d"));
        assert_eq!(on("second"), None);
    }
}
