//! What a workload keeps of each of its pods.

use ebbtide_core::drain::{Member, Workload};
use ebbtide_sdk::Pod;
use jiff::Timestamp;
use serde::Deserialize;

use crate::clock::from_timestamp;
use crate::cluster::object::Object;
use crate::cluster::{pods, relabel};

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    node_name: String,
    restart_policy: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    phase: String,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: u32,
    state: ContainerState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<PodCondition>,
    running: Option<Running>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<Timestamp>,
}

impl PodStatus {
    fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }

    fn is_unschedulable(&self) -> bool {
        self.condition("PodScheduled").is_some_and(|scheduled| scheduled.reason == "Unschedulable")
    }

    fn scheduler_says(&self, words: &str) -> bool {
        self.condition("PodScheduled").is_some_and(|scheduled| scheduled.message.contains(words))
    }

    /// Since when all its containers have run. One that keeps exiting counts from the pod's initialisation.
    fn running_since(&self) -> Option<Timestamp> {
        let since = self.container_statuses.iter().map(|it| match it.restart_count {
            0 => it.state.running.as_ref()?.started_at,
            _ => self.condition("Initialized")?.last_transition_time,
        });
        since.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    fn trouble(&self) -> String {
        let waiting = self.container_statuses.iter().find_map(|container| container.state.waiting.as_ref());
        match waiting {
            _ if self.is_unschedulable() => "is Pending: it fits on no node".into(),
            Some(waiting) => format!("is not Ready: {}", waiting.reason),
            _ if self.phase == "Pending" => "is Pending".into(),
            _ => "is not Ready yet".into(),
        }
    }
}

/// A long-running pod of some controller.
#[derive(PartialEq)]
pub struct OwnedPod {
    /// As `NAMESPACE/KIND/NAME`.
    pub workload: String,
    pub uid: String,
    /// Whether its controller is of the API group `apps`. Other groups have kinds of the same names.
    pub is_built_in: bool,
    /// The name of the ReplicaSet that controls it now. A relabelled pod has none.
    pub replica_set: Option<String>,
    /// The number in the name of a StatefulSet's pod.
    pub ordinal: Option<u32>,
    /// `None` while it is terminating.
    pub member: Option<Member>,
}

impl OwnedPod {
    /// `None` if the pod is of no workload, or has finished.
    pub fn read(Object { mut metadata, spec, status }: Object<PodSpec, PodStatus>) -> Option<Self> {
        let controller = |kind| metadata.controller().filter(|owner| owner.kind == kind);
        let replica_set = controller("ReplicaSet").map(|owner| owner.name.clone());
        let ordinal = controller("StatefulSet").and_then(|_| metadata.name.rsplit('-').next()?.parse().ok());
        relabel::show_as_before(&mut metadata);
        let pod = Pod {
            namespace: metadata.namespace.clone(),
            controller: pods::controller(&metadata),
            mirror: pods::is_mirror(&metadata),
            runs_to_completion: pods::runs_to_completion(&spec.restart_policy),
            ..Pod::default()
        };
        let workload = Workload::key_of(&pod).filter(|_| !pods::is_finished(&status.phase))?;
        let is_built_in = metadata.controller().is_some_and(|it| it.api_version == "apps/v1");
        let ready = status.condition("Ready").filter(|condition| condition.status == "True");
        let member = metadata.deletion_timestamp.is_none().then(|| Member {
            name: metadata.name,
            node: spec.node_name,
            created: metadata.creation_timestamp.map(from_timestamp).unwrap_or_default(),
            ready_since: ready.map(|ready| ready.last_transition_time.map(from_timestamp).unwrap_or_default()),
            running_since: status.running_since().filter(|_| ready.is_none()).map(from_timestamp),
            ip: status.pod_ip.clone(),
            trouble: if ready.is_some() { String::new() } else { status.trouble() },
            is_spare: false,
            unschedulable: status.is_unschedulable(),
            misfits_spread: status.scheduler_says("topology spread constraints"),
            misfits_affinity: status.scheduler_says("affinity rules"),
        });
        Some(Self { workload, uid: metadata.uid, is_built_in, replica_set, ordinal, member })
    }
}
