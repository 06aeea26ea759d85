//! What a drain has done to its pods' workloads.

use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, Time};

use super::plain::stored;

stored! {
    /// One workload that had a pod to move in this round.
    pub struct WorkloadStatus {
        ..
        /// How many of its pods are available when it is whole: as many as at first, or as there have been since.
        pub baseline: Option<u32>,
        /// When this drain last took one.
        pub last_left: Option<Time>,
        /// When it was back, or was no longer waited for.
        pub closed: Option<Time>,
        /// The fewest Ready pods that it is known to have had.
        pub lowest_ready: Option<u32>,
        /// How long it was without a Ready pod, not counting the time since `down_since`.
        pub down: Duration,
        pub down_since: Option<Time>,
        /// How much of that time the metrics have counted, once they have counted the workload.
        pub counted: Option<Duration>,
        /// The first few nodes on which new pods of it became Ready.
        pub moved_to: BTreeSet<String>,
        /// It had fewer available pods than `baseline` when it was last seen.
        pub short: bool,
        /// A pod of it has a local volume that is to be destroyed, so it cannot be back before the instance has gone.
        pub pinned: bool,
        /// When its time to come back ran out, and why it had not.
        pub overdue: Option<(Time, String)>,
    }
}
impl WorkloadStatus {
    /// Whether pods that it lacks count as this drain's doing. They still do once the wait for them has run out.
    pub fn is_owed(&self) -> bool {
        self.closed.is_none() || self.overdue.is_some() && self.short
    }
}

/// The namespace, kind and name in a workload's key.
pub fn parts_of_workload(key: &str) -> [&str; 3] {
    let mut parts = key.splitn(3, '/');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}
