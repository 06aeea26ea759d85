//! Rolls: which of a roll's drains have failed, and which may have a replacement launched.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Plan, Roll, Time};

use super::{Context, Reason, State};
use crate::record::{Phase, Standby, Status};

/// A part of the [`Fleet`](super::Fleet).
#[derive(Debug, Default)]
pub struct Rolls {
    /// By instance.
    members: BTreeMap<String, Member>,
    /// By instance: the Auto Scaling group that its termination is to shrink, and by how much.
    decrements: BTreeMap<String, (String, u32)>,
    /// By instance, the surges that are in Standby or may be.
    surges: BTreeMap<String, Standby>,
    pub wakeups: BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
struct Member {
    group: String,
    node: String,
    failed: Option<Time>,
    surge: Surge,
    /// It has given its turn away while in Standby.
    yielded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Surge {
    /// Those that have their turn come first, or one that is queued could keep the place that they wait for. Then come
    /// those that are in Standby, and then the order counts.
    Open {
        queued: bool,
        waiting: bool,
        order: u32,
    },
    Done,
}

pub fn of(status: &Status) -> Option<&Roll> {
    status.plan.as_ref()?.roll.as_ref()
}

/// Whether the pods have room only once the instance has been terminated, and its group has launched another.
pub fn termination_brings_room(plan: &Plan) -> bool {
    plan.terminate.as_ref().is_some_and(|how| !how.decrement) && plan.roll.as_ref().is_none_or(|roll| roll.surge == 0)
}

impl Status {
    /// For a roll's drain that has finished: whether it failed with no pod moved, or pods of it have been stranded since
    /// this time.
    pub fn is_better_in_service(&self, since: Time) -> bool {
        let stranded = self.overdue_workload().is_some_and(|(at, _)| *at >= since);
        of(self).is_some_and(|roll| roll.max_failures > 0)
            && self.times.terminated.is_none()
            && (stranded || self.phase == Phase::Failed && !self.moved)
    }
}

impl Rolls {
    pub fn publish(&mut self, instance: &str, status: &Status) {
        let times = &status.times;
        if self.surges.get(instance) != status.in_standby() {
            self.surges.remove(instance);
            self.surges.extend(status.in_standby().map(|standby| (instance.to_owned(), standby.clone())));
        }
        if status.plan.is_none() || status.failure.is_some() || times.terminated.or(times.restoring).is_some() {
            self.decrements.remove(instance);
        }
        let member = of(status).map(|roll| Member {
            group: roll.group.clone(),
            node: status.node.as_ref().map_or(instance, |node| &node.name).into(),
            failed: status.failure.as_ref().and(times.drained).max(status.overdue_workload().map(|(at, _)| *at)),
            yielded: times.yielded.is_some() && status.in_standby().is_some(),
            surge: match &status.standby {
                _ if roll.surge == 0 || times.drained.or(times.restoring).is_some() => Surge::Done,
                Some(standby) if standby.refused.is_some() => Surge::Done,
                standby => {
                    Surge::Open { queued: times.started.is_none(), waiting: standby.is_none(), order: roll.order }
                }
            },
        });
        if self.members.get(instance) == member.as_ref() {
            return;
        }
        let old = self.members.remove(instance);
        let frees = |old: &&Member| {
            old.surge != Surge::Done && member.as_ref().is_none_or(|new| new.surge == Surge::Done || new.yielded)
        };
        if let Some(news) = member.as_ref().filter(|new| new.failed.is_some()).or(old.as_ref().filter(frees)) {
            let roll = self.members.iter().filter(|(_, other)| other.group == news.group);
            self.wakeups.extend(roll.map(|(instance, _)| instance.clone()));
        }
        self.members.extend(member.map(|member| (instance.to_owned(), member)));
    }

    /// Whether fewer than the roll's `surge` are in Standby, or ahead of this one in wanting to be. One that has given its
    /// turn away does not count, or the next could not use that turn.
    pub fn may_surge(&self, instance: &str, roll: &Roll) -> bool {
        let Some(own) = self.members.get(instance) else { return false };
        let is_ahead = |(other, it): &(&String, &Member)| {
            it.group == roll.group && !it.yielded && (it.surge, other.as_str()) < (own.surge, instance)
        };
        self.members.iter().filter(is_ahead).count() < roll.surge as usize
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

    /// The instance that has this Auto Scaling group's turn to leave Standby.
    pub fn leaver(&self, group: &str) -> Option<(&String, &Standby)> {
        self.surges.iter().find(|(_, it)| it.leaving.is_some() && it.group.as_deref() == Some(group))
    }

    pub fn has_failed(&self, instance: &str) -> bool {
        self.members.get(instance).is_some_and(|it| it.failed.is_some())
    }

    /// Only one of a roll's drains may give its turn away, lest the whole group end up in Standby.
    pub fn may_yield(&self, roll: &Roll) -> bool {
        !self.members.values().any(|it| it.yielded && it.group == roll.group)
    }

    /// The nodes of the roll whose drains have failed since this time.
    fn failures(&self, group: &str, since: Time) -> Vec<&str> {
        let failed = self.members.values().filter(|it| it.failed >= Some(since) && it.group == group);
        failed.map(|it| it.node.as_str()).collect()
    }
}

/// Whether this request's node is given back: its roll has failed before it was touched, or it has failed itself and is of
/// more use in service.
pub fn halts(key: &str, cx: &mut Context) -> bool {
    let status = &*cx.status;
    let is_cause = status.plan.as_ref().is_some_and(|plan| plan.cause == key);
    let Some(roll) = of(status).filter(|roll| is_cause && roll.max_failures > 0) else { return false };
    let seen = status.notices[key].seen;
    let message = match cx.state() {
        State::Finished(_) if status.is_better_in_service(seen) => {
            Some("giving the node back, as its drain has failed".into())
        }
        State::Planning | State::Scheduled | State::Queued | State::Draining if !status.moved => {
            let failed = cx.fleet.rolls.failures(&roll.group, seen);
            let message = format!("giving the node back, as the roll has failed at {}", failed.join(", "));
            (failed.len() >= roll.max_failures as usize).then_some(message)
        }
        _ => None,
    };
    message.map(|message| cx.report(Reason::RollHalted, message)).is_some()
}
