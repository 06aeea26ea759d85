//! What drains need to know of each other: whose turn it is, and whether every leaving node is cordoned yet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::Time;

use super::rolls;
use super::wait::Ahead;
use crate::record::{Phase, Status, Subject};

/// How many of the drains that wait are told who holds their turn, and how many of those are named.
const TOLD: usize = 20;
const NAMED: usize = 3;

/// Shared by all machines of one leader. It can be rebuilt from their statuses.
#[derive(Debug, Default)]
pub struct Fleet {
    members: BTreeMap<String, Standing>,
    /// Whose turn has come, though their statuses do not show it yet.
    called: BTreeSet<String>,
    uncordoned: BTreeSet<String>,
    draining: BTreeSet<String>,
    awaiting_cordons: BTreeSet<String>,
    awaiting_hooks: BTreeSet<String>,
    awaiting_deregistrations: BTreeSet<String>,
    wakeups: BTreeSet<String>,
    /// By instance, the load balancers that it is about to leave, and in which it still shows as healthy. Each
    /// has the instance's zone, if traffic does not cross zones there.
    deregistering: BTreeMap<String, BTreeMap<String, Option<String>>>,
    pub(super) ceiling: super::ceiling::Count,
    pub(super) pacing: super::pacing::Pacing,
    pub(super) others: super::others::Others,
    pub(super) rolls: rolls::Rolls,
    /// For the first drains in line: the nodes that hold their turn.
    holders: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Default, PartialEq)]
struct Standing {
    /// The limits of the groups that it has or wants a place in.
    groups: BTreeMap<String, u32>,
    /// Those in which it keeps its place while it waits, having given up its turn.
    kept: BTreeSet<String>,
    /// Its rank, while it waits.
    queued: Option<(Reverse<i32>, u32, Time)>,
    /// It is about to ask for its turn in a roll, so those behind it wait.
    expected: bool,
    /// Its roll's group, and the zone that it shares that with.
    zone: Option<(String, String)>,
    node: String,
    replacement: Option<String>,
    holds_hook: bool,
}

impl Fleet {
    /// The instances whose machines should step, because something that they wait for has happened.
    pub fn take_wakeups(&mut self) -> BTreeSet<String> {
        self.wakeups.append(&mut self.ceiling.wakeups);
        self.wakeups.append(&mut self.pacing.wakeups);
        self.wakeups.append(&mut self.others.wakeups);
        self.wakeups.append(&mut self.rolls.wakeups);
        std::mem::take(&mut self.wakeups)
    }

    /// Notes that a node is known to be leaving but not cordoned, or no longer so. `who` is any unique name.
    pub fn set_uncordoned(&mut self, who: &str, uncordoned: bool) {
        if uncordoned {
            self.uncordoned.insert(who.to_owned());
        } else if self.uncordoned.remove(who) && self.uncordoned.is_empty() {
            self.wakeups.append(&mut self.awaiting_cordons);
        }
    }

    /// Forgets a drain whose machine has been dropped for good.
    pub fn remove(&mut self, instance: &str) {
        self.publish(instance, &Status::default(), false);
        self.set_uncordoned(instance, false);
        self.members.remove(instance);
        self.ceiling.leave_line(instance);
        self.pacing.publish(instance, &Status::default());
        self.others.publish(instance, &Status::default(), None);
        self.set_deregistering(instance, BTreeMap::new());
        self.awaiting_cordons.remove(instance);
        self.awaiting_hooks.remove(instance);
        self.awaiting_deregistrations.remove(instance);
    }

    pub(super) fn publish(&mut self, instance: &str, status: &Status, holds_hook: bool) {
        let times = &status.times;
        self.ceiling.set(instance, status.is_out_of_service());
        self.rolls.publish(instance, status);
        if status.is_running() {
            self.draining.insert(instance.to_owned());
        } else {
            self.draining.remove(instance);
        }
        let mut standing = Standing { replacement: status.replacement.clone(), holds_hook, ..Standing::default() };
        // A stopped instance cannot be registered again for as long as it stays so, and others must not wait for that.
        let stalled = times.restoring.is_some() && status.setback(Subject::Register).is_some();
        if let Some(plan) = status.plan.as_ref().filter(|_| times.restored.is_none() && !stalled) {
            let busy = times.finished.is_none() || status.keeps_places();
            let out = times.settled.is_none();
            let groups = plan.groups.iter().filter(|(_, group)| busy || group.while_out_of_service && out);
            let roll = rolls::of(status);
            standing.expected = roll.is_some() && status.phase == Phase::Scheduled && times.queued.is_none();
            if times.queued.is_some() || standing.expected {
                standing.groups = groups.map(|(name, group)| (name.clone(), group.limit)).collect();
                standing.zone = roll.filter(|it| !it.zone.is_empty()).map(|it| (it.group.clone(), it.zone.clone()));
                standing.node = status.node.as_ref().map_or(instance, |node| &node.name).into();
            }
            let asked =
                if standing.expected { times.planned } else { times.queued.filter(|_| times.started.is_none()) };
            standing.queued = asked.map(|at| (Reverse(plan.priority), roll.map_or(0, |roll| roll.order), at));
            if let Some(yielded) = times.yielded {
                let kept = plan.groups.iter().filter(|(_, group)| group.while_out_of_service);
                standing.kept = kept.map(|(name, _)| name.clone()).collect();
                // Behind all others, or two blocked drains would hand the turn back and forth.
                standing.queued = Some((Reverse(i32::MIN), 0, yielded));
            }
        }
        let member = self.members.entry(instance.to_owned()).or_default();
        // A turn holds only for the groups that it was given in.
        if standing.queued.is_none() || standing.groups != member.groups {
            self.called.remove(instance);
        }
        let frees_a_place = member.groups.keys().any(|name| !standing.groups.contains_key(name));
        if member.holds_hook && !standing.holds_hook {
            self.wakeups.append(&mut self.awaiting_hooks);
        }
        *member = standing;
        if frees_a_place {
            self.call_next();
        }
    }

    /// How many drains have started and not finished.
    pub fn draining(&self) -> usize {
        self.draining.len()
    }

    pub(super) fn await_turn(&mut self, instance: &str) -> bool {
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
        let mut taken: BTreeMap<&str, Vec<&Standing>> = BTreeMap::new();
        let mut members: Vec<_> = self.members.iter().filter(|(_, member)| !member.groups.is_empty()).collect();
        members.sort_by_key(|(instance, member)| member.queued.filter(|_| !self.called.contains(*instance)));
        for (_, member) in &members {
            member.kept.iter().for_each(|name| taken.entry(name).or_default().push(member));
        }
        let told = std::mem::take(&mut self.holders);
        for (instance, member) in members {
            let wanted = || member.groups.iter().filter(|(name, _)| !member.kept.contains(*name));
            if member.queued.is_some() && !self.called.contains(instance) {
                let elsewhere = |name: &String, holders: &[&Standing]| {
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

    /// Who keeps a drain from its turn.
    pub(super) fn ahead(&self, instance: &str) -> Ahead {
        self.holders.get(instance).map_or(Ahead::Many(TOLD), |nodes| Ahead::Nodes(nodes.clone()))
    }

    /// Whether another drain waits for a place in one of this one's groups.
    pub(super) fn has_waiters(&self, instance: &str) -> bool {
        let Some(own) = self.members.get(instance) else { return false };
        let waiting = self
            .members
            .iter()
            .filter(|(other, it)| it.queued.is_some() && !it.expected && !self.called.contains(*other));
        waiting.flat_map(|(_, other)| other.groups.keys()).any(|name| own.groups.contains_key(name))
    }

    pub(super) fn set_deregistering(&mut self, instance: &str, balancers: BTreeMap<String, Option<String>>) {
        if self.deregistering.remove(instance).is_some_and(|before| before != balancers) {
            self.wakeups.append(&mut self.awaiting_deregistrations);
        }
        if !balancers.is_empty() {
            self.deregistering.insert(instance.to_owned(), balancers);
        }
    }

    /// Has the asker woken when another drain is no longer about to leave a load balancer.
    pub(super) fn await_deregistrations(&mut self, asker: &str) {
        self.awaiting_deregistrations.insert(asker.to_owned());
    }

    /// How many of the target's healthy others are about to leave its load balancer. One that names no zone may be in any.
    pub(super) fn deregistering(&self, asker: &str, target: &ebbtide_sdk::Target) -> u32 {
        let others = self.deregistering.iter().filter(|(instance, _)| *instance != asker);
        let zones = others.filter_map(|(_, balancers)| balancers.get(&target.balancer));
        zones.filter(|zone| zone.is_none() || target.zone.is_none() || **zone == target.zone).count() as u32
    }

    pub(super) fn await_cordons(&mut self, asker: &str) -> bool {
        if !self.uncordoned.is_empty() {
            self.awaiting_cordons.insert(asker.to_owned());
        }
        self.uncordoned.is_empty()
    }

    /// True once no other running drain holds a hook.
    pub(super) fn await_other_hooks(&mut self, asker: &str) -> bool {
        let held = self.members.iter().any(|(instance, member)| member.holds_hook && instance != asker);
        if held {
            self.awaiting_hooks.insert(asker.to_owned());
        }
        !held
    }

    pub(super) fn is_claimed(&self, node: &str) -> bool {
        self.members.values().any(|member| member.replacement.as_deref() == Some(node))
    }
}
