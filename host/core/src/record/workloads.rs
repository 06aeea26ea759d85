//! What a drain has done to its pods' workloads.

use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, Time};
use serde::{Deserialize, Serialize};

use super::{Status, is_default};

/// One workload that had a pod to move in this round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    /// How many of its pods are available when it is whole: as many as at first, or as there have been since.
    #[serde(skip_serializing_if = "is_default")]
    pub baseline: Option<u32>,
    /// When this drain last took one.
    #[serde(skip_serializing_if = "is_default")]
    pub last_left: Option<Time>,
    /// When it was back, or was no longer waited for.
    #[serde(skip_serializing_if = "is_default")]
    pub closed: Option<Time>,
    /// The fewest Ready pods that it was seen to have.
    #[serde(skip_serializing_if = "is_default")]
    pub lowest_ready: Option<u32>,
    /// How long it was without a Ready pod, not counting the time since `down_since`.
    #[serde(skip_serializing_if = "is_default")]
    pub down: Duration,
    #[serde(skip_serializing_if = "is_default")]
    pub down_since: Option<Time>,
    /// The first few nodes on which new pods of it became Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub moved_to: BTreeSet<String>,
    /// It had fewer available pods than `baseline` when it was last seen.
    #[serde(skip_serializing_if = "is_default")]
    pub short: bool,
    /// A pod of it has a local volume that is to be destroyed, so it cannot be back before the instance has gone.
    #[serde(skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// When its time to come back ran out, and why it had not.
    #[serde(skip_serializing_if = "is_default")]
    pub overdue: Option<(Time, String)>,
}

/// A pod whose labels may be ours to put back. The pod's own annotation says which.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Relabelled {
    pub namespace: String,
    pub name: String,
    /// As `NAMESPACE/KIND/NAME`.
    pub workload: String,
    /// It is taken from its ReplicaSet, which then starts a successor.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced: bool,
    /// It is taken out of its Services.
    #[serde(skip_serializing_if = "is_default")]
    pub withdrawn: bool,
    /// When that was done.
    #[serde(skip_serializing_if = "is_default")]
    pub withdrawn_at: Option<Time>,
    /// The budgets that selected it then.
    #[serde(skip_serializing_if = "is_default")]
    pub budgets: Vec<String>,
}

impl Status {
    /// The workloads that are still losing pods, or not back yet.
    pub fn open_workloads(&self) -> impl Iterator<Item = (&String, &WorkloadStatus)> {
        self.workloads.iter().filter(|(_, record)| record.closed.is_none())
    }

    /// The last workload that did not come back in time: when that was, and in words.
    pub fn overdue_workload(&self) -> Option<&(Time, String)> {
        self.workloads.values().filter_map(|record| record.overdue.as_ref()).max()
    }
}
