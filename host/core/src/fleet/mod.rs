//! What the drains of one leader know of each other. All of it can be rebuilt from their statuses.

mod barriers;
mod ledger;
mod others;
mod pacing;
mod rolls;
mod size;
mod slots;

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::Time;

pub(crate) use self::barriers::Barriers;
pub(crate) use self::ledger::{Demand, Ledger};
pub(crate) use self::others::Others;
pub(crate) use self::pacing::Pacing;
pub(crate) use self::rolls::Rolls;
pub(crate) use self::slots::{Ahead, Slots};
use crate::record::Status;

/// Shared by all machines of one leader. A part of a machine is given the one part of this that it needs.
#[derive(Debug, Default)]
pub struct Fleet {
    pub(crate) slots: Slots,
    pub(crate) barriers: Barriers,
    pub(crate) pacing: Pacing,
    pub(crate) others: Others,
    pub(crate) rolls: Rolls,
    draining: BTreeSet<String>,
}

impl Fleet {
    /// The instances whose machines should step, because something that they wait for has happened.
    pub fn take_wakeups(&mut self) -> BTreeSet<String> {
        let Self { slots, barriers, pacing, others, rolls, .. } = self;
        let all =
            [&mut slots.wakeups, &mut barriers.wakeups, &mut pacing.wakeups, &mut others.wakeups, &mut rolls.wakeups];
        all.into_iter().flat_map(std::mem::take).collect()
    }

    /// Notes that a node is known to be leaving but not cordoned, or no longer so. `who` is any unique name.
    pub fn set_uncordoned(&mut self, who: &str, uncordoned: bool) {
        self.barriers.set_uncordoned(who, uncordoned);
    }

    /// Forgets the moves for Karpenter that are too old to count, which outlast their drains.
    pub fn forget_old_moves(&mut self, now: Time) {
        self.pacing.forget_old_moves(now);
    }

    /// Forgets a drain whose machine has been dropped for good.
    pub fn remove(&mut self, instance: &str) {
        self.publish(instance, &Status::default(), false);
        self.slots.remove(instance);
        self.pacing.publish(instance, &BTreeMap::new(), &BTreeMap::new());
        self.others.publish(instance, &Status::default(), None);
        self.barriers.remove(instance);
    }

    /// `is_stalled` says that the drain cannot be undone for now, so that others must not wait for that.
    pub(crate) fn publish(&mut self, instance: &str, status: &Status, is_stalled: bool) {
        self.slots.publish(instance, status, is_stalled);
        self.rolls.publish(instance, status);
        if !status.is_running() {
            self.draining.remove(instance);
        } else if !self.draining.contains(instance) {
            self.draining.insert(instance.to_owned());
        }
    }

    /// How many drains have started and not finished.
    pub fn draining(&self) -> usize {
        self.draining.len()
    }
}
