//! What policies are told of the other drains.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::OtherDrain;

use crate::record::{Phase, Status};

/// Enough to decide by, and few enough that a storm does not slow every plan down.
const MAX_SHOWN: usize = 32;

#[derive(Debug, Default)]
pub struct Others {
    drains: BTreeMap<String, OtherDrain>,
    /// Rises with each change, and starts again once there are no drains.
    pub version: u64,
    followers: BTreeSet<String>,
    pub(super) wakeups: BTreeSet<String>,
}

impl Others {
    pub fn publish(&mut self, instance: &str, status: &Status, zone: Option<&str>) {
        let times = &status.times;
        let summary =
            status.plan.as_ref().filter(|_| times.restored.or(times.settled).is_none()).map(|plan| OtherDrain {
                instance_id: instance.into(),
                node: status.node.as_ref().map(|node| node.name.clone()).unwrap_or_default(),
                zone: zone.unwrap_or_default().into(),
                cause: status.cause.as_str().into(),
                phase: status.phase.to_string(),
                started: times.started,
                groups: plan.groups.keys().cloned().collect(),
            });
        if self.drains.get(instance) != summary.as_ref() {
            self.drains.remove(instance);
            self.drains.extend(summary.map(|summary| (instance.to_owned(), summary)));
            self.version = if self.drains.is_empty() { 0 } else { self.version + 1 };
            self.wakeups.append(&mut self.followers);
        }
    }

    /// Has the drain woken at the next change.
    pub fn follow(&mut self, instance: &str) {
        self.followers.insert(instance.into());
    }

    pub fn beside(&self, instance: &str) -> Vec<OtherDrain> {
        let mut others = Vec::from_iter(self.drains.values().filter(|other| other.instance_id != instance));
        let under_way = [Phase::Draining, Phase::Releasing].map(|phase| phase.to_string());
        others.sort_by_key(|other| (!under_way.contains(&other.phase), other.started.is_none()));
        others.into_iter().take(MAX_SHOWN).cloned().collect()
    }
}
