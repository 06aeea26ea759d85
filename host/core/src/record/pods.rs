//! What a round keeps of single pods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_sdk::{Controller, Map, Pod, Successor, Time};

use super::plain::stored;
use crate::packed::Packed;

stored! {
    pub struct Roster {
        pub pods_left: u32,
        ..
        /// Whether a pod has been stopped in this round.
        pub moved: bool,
        /// For each pod with a budget or a refused eviction, by `NAMESPACE/NAME`: when it is deleted if it is still there.
        pub bypass_at: BTreeMap<String, Time>,
        /// The pods that have to leave or have left, by UID. The copies of a status share those that have not changed.
        pub pods: BTreeMap<String, Arc<PodStatus>>,
        /// The pods whose eviction the webhook admits, by UID, each with its workload if it has one.
        pub cleared: BTreeMap<String, String>,
        /// The leaving pods' addresses, if the plan waits for them.
        pub addresses: BTreeSet<String>,
        /// How many pods of each workload have landed since the cordon.
        pub late_pods: BTreeMap<String, u32>,
    }

    /// A pod that has to leave, or has left.
    pub struct PodStatus {
        pub namespace: String,
        pub name: String,
        ..
        pub controller: Option<Controller>,
        pub labels: Packed<Map>,
        /// It is terminating, or gone.
        pub stopped: bool,
        pub gone: bool,
        pub successor: Option<Successor>,
        /// Why it has not been told to stop yet.
        pub waits_for: Option<Waiting>,
        pub skipped: Skipped,
    }

    /// Why a pod goes without a step that its plan asks for.
    pub struct Skipped {
        ..
        pub replace_first: Option<String>,
        pub traffic_first: Option<String>,
    }

    /// The gate that holds a pod back.
    pub struct Waiting {
        /// One word, such as `Wave` or `Workload`.
        pub reason: String,
        pub message: String,
    }
}

impl Roster {
    /// The pod's record, to be changed.
    pub(crate) fn pod_mut(&mut self, uid: &str) -> Option<&mut PodStatus> {
        self.pods.get_mut(uid).map(Arc::make_mut)
    }

    pub(crate) fn set_waiting(&mut self, uid: &str, waits_for: Option<Waiting>) {
        if let Some(record) = self.pods.get_mut(uid).filter(|it| it.waits_for != waits_for) {
            Arc::make_mut(record).waits_for = waits_for;
        }
    }
}

impl PodStatus {
    /// As [`Pod::key`].
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Whether it waits for a policy's hold to end.
    pub fn is_held(&self) -> bool {
        self.waits_for.as_ref().is_some_and(|it| it.reason == "Held")
    }

    /// As policies see it.
    pub fn to_pod(&self, uid: &str) -> Pod {
        let Self { namespace, name, controller, labels, successor, .. } = self.clone();
        Pod { namespace, name, uid: uid.into(), controller, labels: labels.unpack(), successor, ..Pod::default() }
    }
}
