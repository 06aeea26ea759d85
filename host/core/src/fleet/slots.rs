//! Every kind of place that drains compete for: turns, room under the ceiling, and a roll's places in Standby.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Roll, Time};

use crate::record::{Phase, Status};

/// How many of the drains that wait are told who holds their turn, and how many of those are named.
const TOLD: usize = 20;
const NAMED: usize = 3;

/// By priority, then by the order in its roll, then by age.
type Rank = (Reverse<i32>, u32, Time);

#[derive(Debug, Default)]
pub struct Slots {
    /// By instance.
    members: BTreeMap<String, Claim>,
    /// Whose turn has come, though their statuses do not show it yet.
    called: BTreeSet<String>,
    /// For the first drains in line for a turn: the nodes that hold it.
    holders: BTreeMap<String, Vec<String>>,
    /// The drains that wait for room under the ceiling.
    below_ceiling: BTreeSet<(Rank, String)>,
    /// How many nodes count against the ceiling.
    out_of_service: u32,
    pub(super) wakeups: BTreeSet<String>,
}

/// The places that one drain has or wants.
#[derive(Debug, Default)]
struct Claim {
    node: String,
    /// The limits of the groups that it has or wants a turn in.
    groups: BTreeMap<String, u32>,
    /// Those in which it keeps its place while it waits, having given up its turn.
    kept: BTreeSet<String>,
    /// Its rank, while it waits for its turn.
    queued: Option<Rank>,
    started: Option<Time>,
    /// It is about to ask for its turn in a roll, so those behind it wait.
    expected: bool,
    /// Its roll's group, and the zone that it shares that with.
    zone: Option<(String, String)>,
    is_out_of_service: bool,
    /// Its rank, while it waits for room under the ceiling.
    below_ceiling: Option<Rank>,
    standby: Option<StandbyClaim>,
    /// The Auto Scaling group in which it has the turn to leave Standby.
    leaves_standby: Option<String>,
    /// The new Node that counts for it.
    replacement: Option<String>,
}

#[derive(Debug, PartialEq)]
struct StandbyClaim {
    roll: String,
    /// `None` once it needs no place. Those that have their turn come first; otherwise one that is queued could keep the place
    /// that they wait for. Then come those that are in Standby, and then the roll's order counts.
    rank: Option<(bool, bool, u32)>,
    /// It has given its turn away while in Standby.
    yielded: bool,
}

/// Who has the places that a drain waits for.
#[derive(Clone, Debug, PartialEq)]
pub enum Ahead {
    /// The first few of their nodes.
    Nodes(Vec<String>),
    /// More than this many wait ahead of it. It is not told of each change, which would rewrite a long line at each turn.
    Many(usize),
}

impl std::fmt::Display for Ahead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Nodes(nodes) if nodes.is_empty() => Ok(()),
            Self::Nodes(nodes) => write!(f, ", held by {}", nodes.join(", ")),
            Self::Many(count) => write!(f, ", behind {count} or more others"),
        }
    }
}

impl Claim {
    fn of(instance: &str, status: &Status, is_stalled: bool) -> Self {
        let (times, roll, standby) = (&status.times, status.roll(), &status.changes.standby);
        let mut claim = Self {
            started: times.started,
            is_out_of_service: status.is_out_of_service(),
            standby: roll.map(|roll| {
                let is_refused = standby.as_ref().is_some_and(|it| it.refused.is_some());
                let is_open = roll.surge > 0 && times.drained.or(times.restoring).is_none() && !is_refused;
                StandbyClaim {
                    roll: roll.group.clone(),
                    rank: is_open.then_some((times.started.is_none(), standby.is_none(), roll.order)),
                    yielded: times.yielded.is_some() && status.changes.in_standby().is_some(),
                }
            }),
            leaves_standby: status.changes.in_standby().and_then(|it| it.leaving.and(it.group.clone())),
            replacement: status.replacement.clone(),
            ..Self::default()
        };
        let Some(plan) = status.plan.as_ref().filter(|_| times.restored.is_none() && !is_stalled) else { return claim };
        let busy = times.finished.is_none() || status.keeps_places();
        let groups = plan.groups.iter().filter(|(_, it)| busy || it.while_out_of_service && times.settled.is_none());
        claim.expected = roll.is_some() && status.phase == Phase::Scheduled && times.queued.is_none();
        if times.queued.is_some() || claim.expected {
            claim.groups = groups.map(|(name, group)| (name.clone(), group.limit)).collect();
            claim.zone = roll.filter(|it| !it.zone.is_empty()).map(|it| (it.group.clone(), it.zone.clone()));
            claim.node = status.node.as_ref().map_or(instance, |node| &node.name).into();
        }
        let asked = if claim.expected { times.planned } else { times.queued.filter(|_| times.started.is_none()) };
        claim.queued = asked.map(|at| (Reverse(plan.priority), roll.map_or(0, |roll| roll.order), at));
        if let Some(yielded) = times.yielded {
            let kept = plan.groups.iter().filter(|(_, group)| group.while_out_of_service);
            claim.kept = kept.map(|(name, _)| name.clone()).collect();
            // Behind all others; otherwise two blocked drains would hand the turn back and forth.
            claim.queued = Some((Reverse(i32::MIN), 0, yielded));
        }
        claim
    }
}

impl Slots {
    pub(super) fn publish(&mut self, instance: &str, status: &Status, is_stalled: bool) {
        let old = self.members.remove(instance).unwrap_or_default();
        let new = Claim { below_ceiling: old.below_ceiling, ..Claim::of(instance, status, is_stalled) };
        // A turn holds only for the groups that it was given in.
        if new.queued.is_none() || new.groups != old.groups {
            self.called.remove(instance);
        }
        self.out_of_service = self.out_of_service + u32::from(new.is_out_of_service) - u32::from(old.is_out_of_service);
        if old.is_out_of_service && !new.is_out_of_service {
            self.wake_first_below_ceiling();
        }
        let gives_up = |it: &StandbyClaim| it.rank.is_none() || it.yielded;
        let changed = old.standby.as_ref().filter(|it| it.rank.is_some() && old.standby != new.standby);
        if let Some(freed) = changed.filter(|_| new.standby.as_ref().is_none_or(gives_up)) {
            self.wakeups.extend(Vec::from_iter(self.in_roll(&freed.roll).map(|(other, _)| other.clone())));
        }
        let frees_a_turn = old.groups.keys().any(|name| !new.groups.contains_key(name));
        self.members.insert(instance.to_owned(), new);
        if frees_a_turn {
            self.call_next();
        }
    }

    pub(super) fn remove(&mut self, instance: &str) {
        self.leave_ceiling(instance);
        self.members.remove(instance);
    }

    pub fn await_turn(&mut self, instance: &str) -> bool {
        if self.members.get(instance).is_some_and(|member| member.groups.is_empty()) {
            return true;
        }
        // Since it was called, a running drain may have moved into one of its groups.
        self.called.remove(instance);
        self.call_next();
        self.called.contains(instance)
    }

    /// Gives places out in order of rank. A drain that one group holds up does not hold up those behind it.
    fn call_next(&mut self) {
        let mut taken: BTreeMap<&str, Vec<&Claim>> = BTreeMap::new();
        let mut members: Vec<_> = self.members.iter().filter(|(_, member)| !member.groups.is_empty()).collect();
        members.sort_by_key(|(instance, member)| member.queued.filter(|_| !self.called.contains(*instance)));
        for (_, member) in &members {
            member.kept.iter().for_each(|name| taken.entry(name).or_default().push(member));
        }
        let told = std::mem::take(&mut self.holders);
        for (instance, member) in members {
            let wanted = || member.groups.iter().filter(|(name, _)| !member.kept.contains(*name));
            if member.queued.is_some() && !self.called.contains(instance) {
                let elsewhere = |name: &String, holders: &[&Claim]| {
                    let zone = member.zone.as_ref().filter(|(group, _)| group == name);
                    zone.is_some() && holders.iter().any(|holder| holder.zone.is_some() && holder.zone.as_ref() != zone)
                };
                let full = wanted().find_map(|(name, limit)| {
                    let holders = taken.get(name.as_str()).map_or(&[][..], Vec::as_slice);
                    (holders.len() >= *limit as usize || elsewhere(name, holders)).then_some(holders)
                });
                if let Some(holders) = full {
                    if self.holders.len() < TOLD && !member.expected {
                        let nodes = Vec::from_iter(holders.iter().take(NAMED).map(|holder| holder.node.clone()));
                        self.wakeups.extend((told.get(instance) != Some(&nodes)).then(|| instance.clone()));
                        self.holders.insert(instance.clone(), nodes);
                    }
                    continue;
                }
                if !member.expected {
                    self.called.insert(instance.clone());
                    self.wakeups.insert(instance.clone());
                }
            }
            wanted().for_each(|(name, _)| taken.entry(name).or_default().push(member));
        }
        self.wakeups.extend(told.into_keys().filter(|instance| !self.holders.contains_key(instance)));
    }

    /// When a drain that has a place in one of this one's groups last started.
    pub fn last_start(&self, instance: &str) -> Option<Time> {
        let own = &self.members.get(instance)?.groups;
        self.members
            .values()
            .filter(|it| it.groups.keys().any(|name| own.contains_key(name)))
            .map(|it| it.started)
            .max()?
    }

    /// Who keeps a drain from its turn.
    pub fn ahead(&self, instance: &str) -> Ahead {
        self.holders.get(instance).map_or(Ahead::Many(TOLD), |nodes| Ahead::Nodes(nodes.clone()))
    }

    /// Whether another drain waits for a place in one of this one's groups.
    pub fn has_waiters(&self, instance: &str) -> bool {
        let Some(own) = self.members.get(instance) else { return false };
        let waiting = self
            .members
            .iter()
            .filter(|(other, it)| it.queued.is_some() && !it.expected && !self.called.contains(*other));
        waiting.flat_map(|(_, other)| other.groups.keys()).any(|name| own.groups.contains_key(name))
    }

    /// True if there is room under the ceiling, and nobody ahead in line. Otherwise the drain stays in line until it
    /// [leaves](Self::leave_ceiling).
    pub fn await_room(&mut self, instance: &str, limit: u32, priority: i32, since: Time) -> bool {
        let rank = (Reverse(priority), 0, since);
        if self.members.get(instance).and_then(|it| it.below_ceiling) != Some(rank) {
            self.leave_ceiling(instance);
            self.below_ceiling.insert((rank, instance.into()));
            self.members.entry(instance.into()).or_default().below_ceiling = Some(rank);
        }
        self.out_of_service < limit && self.is_first_below_ceiling(instance)
    }

    pub fn is_first_below_ceiling(&self, instance: &str) -> bool {
        self.below_ceiling.first().is_some_and(|(_, first)| first == instance)
    }

    pub fn leave_ceiling(&mut self, instance: &str) {
        let was_first = self.is_first_below_ceiling(instance);
        let Some(rank) = self.members.get_mut(instance).and_then(|it| it.below_ceiling.take()) else { return };
        self.below_ceiling.remove(&(rank, instance.into()));
        if was_first {
            self.wake_first_below_ceiling();
        }
    }

    fn wake_first_below_ceiling(&mut self) {
        self.wakeups.extend(self.below_ceiling.first().map(|(_, instance)| instance.clone()));
    }

    fn in_roll(&self, roll: &str) -> impl Iterator<Item = (&String, &StandbyClaim)> {
        let claims = self.members.iter().filter_map(|(instance, it)| Some((instance, it.standby.as_ref()?)));
        claims.filter(move |(_, it)| it.roll == roll)
    }

    /// Whether fewer than the roll's `surge` are in Standby, or ahead of this one in wanting to be. One that has given its
    /// turn away does not count; otherwise the next could not use that turn.
    pub fn may_enter_standby(&self, instance: &str, roll: &Roll) -> bool {
        let Some(own) = self.members.get(instance).and_then(|it| it.standby.as_ref()?.rank) else { return false };
        let is_ahead = |(other, it): &(&String, &StandbyClaim)| {
            !it.yielded && it.rank.is_some_and(|rank| (rank, other.as_str()) < (own, instance))
        };
        self.in_roll(&roll.group).filter(is_ahead).count() < roll.surge as usize
    }

    /// Only one of a roll's drains may give its turn away, lest the whole group end up in Standby.
    pub fn may_yield(&self, roll: &Roll) -> bool {
        !self.in_roll(&roll.group).any(|(_, it)| it.yielded)
    }

    /// The instance that has this Auto Scaling group's turn to leave Standby.
    pub fn leaves_standby(&self, group: &str) -> Option<&String> {
        self.members.iter().find(|(_, it)| it.leaves_standby.as_deref() == Some(group)).map(|(instance, _)| instance)
    }

    /// Whether this new Node counts for some drain already.
    pub fn is_claimed(&self, node: &str) -> bool {
        self.members.values().any(|member| member.replacement.as_deref() == Some(node))
    }
}
