//! Rolls: which of their drains have failed, and what each is doing to its Auto Scaling group.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::Time;

use crate::record::{Standby, Status};

#[derive(Debug, Default)]
pub struct Rolls {
    /// By instance.
    members: BTreeMap<String, Member>,
    /// By instance: the Auto Scaling group that its termination is to shrink, and by how much.
    decrements: BTreeMap<String, (String, u32)>,
    /// By instance, the surges that are in Standby or may be.
    surges: BTreeMap<String, Standby>,
    pub(super) wakeups: BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
struct Member {
    roll: String,
    node: String,
    failed: Option<Time>,
}

impl Rolls {
    pub(super) fn publish(&mut self, instance: &str, status: &Status) {
        let (times, standby) = (&status.times, status.changes.in_standby());
        if self.surges.get(instance) != standby {
            self.surges.remove(instance);
            self.surges.extend(standby.map(|standby| (instance.to_owned(), standby.clone())));
        }
        if status.plan.is_none() || status.failure.is_some() || times.terminated.or(times.restoring).is_some() {
            self.decrements.remove(instance);
        }
        let member = status.roll().map(|roll| Member {
            roll: roll.group.clone(),
            node: status.node.as_ref().map_or(instance, |node| &node.name).into(),
            failed: status.failure.as_ref().and(times.drained).max(status.overdue_workload().map(|(at, _)| *at)),
        });
        let old = self.members.remove(instance);
        if let Some(failed) = member.as_ref().filter(|new| new.failed.is_some() && member != old) {
            let roll = self.members.iter().filter(|(_, other)| other.roll == failed.roll);
            self.wakeups.extend(roll.map(|(instance, _)| instance.clone()));
        }
        self.members.extend(member.map(|member| (instance.to_owned(), member)));
    }

    /// Notes the group and the capacity that the instance's termination is to take off it.
    pub fn give_up(&mut self, instance: &str, capacity: Option<(String, u32)>) {
        self.decrements.remove(instance);
        self.decrements.extend(capacity.map(|capacity| (instance.to_owned(), capacity)));
    }

    /// The capacity that terminations are about to take off this Auto Scaling group.
    pub fn given_up(&self, group: &str) -> u32 {
        self.decrements.values().filter(|(name, _)| name == group).map(|(_, capacity)| capacity).sum()
    }

    /// The instances that are the replacements of others than the asker.
    pub fn replacements(&self, asker: &str) -> impl Iterator<Item = &String> {
        self.surges.iter().filter(move |(other, _)| *other != asker).filter_map(|(_, it)| it.replacement.as_ref())
    }

    /// Whether a drain that has no replacement yet would take this member of the Auto Scaling group for one.
    pub fn may_be_claimed(&self, group: &str, instance: &str) -> bool {
        let mut waiting =
            self.surges.values().filter(|it| it.replacement.is_none() && it.group.as_deref() == Some(group));
        waiting.any(|it| !it.others.contains(instance))
    }

    /// Whether the instance is leaving Standby, and its group has been shrunk for that.
    pub fn has_shrunk(&self, instance: &str) -> bool {
        self.surges.get(instance).is_some_and(|it| it.shrunk)
    }

    pub fn has_failed(&self, instance: &str) -> bool {
        self.members.get(instance).is_some_and(|it| it.failed.is_some())
    }

    /// The nodes of the roll whose drains have failed since this time.
    pub fn failures(&self, roll: &str, since: Time) -> Vec<&str> {
        let failed = self.members.values().filter(|it| it.failed >= Some(since) && it.roll == roll);
        failed.map(|it| it.node.as_str()).collect()
    }
}
