//! What a drain has done to its pods' workloads.

use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, Time};
use serde::{Deserialize, Serialize};

use super::plain::is_default;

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
impl WorkloadStatus {
    /// Whether pods that it lacks count as this drain's doing. They still do once the wait for them has run out.
    pub fn is_owed(&self) -> bool {
        self.closed.is_none() || self.overdue.is_some() && self.short
    }
}
