//! What other drains are just about to do, and a drain has to wait for: a cordon, a hook's answer, a deregistration.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::Target;

/// Load balancers by name, each with the instance's zone if traffic does not cross zones there.
pub type Leaving = BTreeMap<String, Option<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Barrier {
    Cordons,
    Hooks,
    Deregistrations,
}

#[derive(Debug, Default)]
pub struct Barriers {
    uncordoned: BTreeSet<String>,
    /// The running drains that hold a hook.
    hooked: BTreeSet<String>,
    /// By instance, the load balancers that it is about to leave, and in which it still shows as healthy.
    deregistering: BTreeMap<String, Leaving>,
    waiting: BTreeMap<Barrier, BTreeSet<String>>,
    pub(super) wakeups: BTreeSet<String>,
}

impl Barriers {
    pub(super) fn remove(&mut self, instance: &str) {
        self.set_uncordoned(instance, false);
        self.set_hooked(instance, false);
        self.set_deregistering(instance, Leaving::new());
        self.waiting.retain(|_, waiting| !(waiting.remove(instance) && waiting.is_empty()));
    }

    fn wake(&mut self, barrier: Barrier) {
        self.wakeups.extend(self.waiting.remove(&barrier).unwrap_or_default());
    }

    /// Passes `is_open` on. While it is false, the asker is woken at the next change.
    fn wait(&mut self, barrier: Barrier, asker: &str, is_open: bool) -> bool {
        if !is_open {
            self.waiting.entry(barrier).or_default().insert(asker.to_owned());
        }
        is_open
    }

    pub fn set_uncordoned(&mut self, who: &str, uncordoned: bool) {
        if uncordoned {
            self.uncordoned.insert(who.to_owned());
        } else if self.uncordoned.remove(who) && self.uncordoned.is_empty() {
            self.wake(Barrier::Cordons);
        }
    }

    pub fn await_cordons(&mut self, asker: &str) -> bool {
        self.wait(Barrier::Cordons, asker, self.uncordoned.is_empty())
    }

    pub fn set_hooked(&mut self, instance: &str, holds_hook: bool) {
        if holds_hook {
            self.hooked.insert(instance.to_owned());
        } else if self.hooked.remove(instance) {
            self.wake(Barrier::Hooks);
        }
    }

    /// True once no other running drain holds a hook.
    pub fn await_other_hooks(&mut self, asker: &str) -> bool {
        self.wait(Barrier::Hooks, asker, self.hooked.iter().all(|instance| instance == asker))
    }

    pub fn set_deregistering(&mut self, instance: &str, balancers: Leaving) {
        if self.deregistering.remove(instance).is_some_and(|before| before != balancers) {
            self.wake(Barrier::Deregistrations);
        }
        if !balancers.is_empty() {
            self.deregistering.insert(instance.to_owned(), balancers);
        }
    }

    /// Has the asker woken when another drain is no longer about to leave a load balancer.
    pub fn await_deregistrations(&mut self, asker: &str) {
        self.wait(Barrier::Deregistrations, asker, false);
    }

    /// How many of the target's healthy others are about to leave its load balancer. One that names no zone may be in any.
    pub fn deregistering(&self, asker: &str, target: &Target) -> u32 {
        let others = self.deregistering.iter().filter(|(instance, _)| *instance != asker);
        let zones = others.filter_map(|(_, balancers)| balancers.get(&target.balancer));
        zones.filter(|zone| zone.is_none() || target.zone.is_none() || **zone == target.zone).count() as u32
    }
}
