//! All that a drain alters and can undo. Each change is stored before it is made, and struck out only once it is undone.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Map, Marks, Time};

use super::marks::Mark;
use super::plain::stored;
use super::refs::{NodeRef, TargetRef};
use super::standby::Standby;

stored! {
    pub struct Changes {
        ..
        /// The marks that are ours to remove.
        pub marks: Marks,
        /// The targets that are ours to register again.
        pub targets: BTreeSet<TargetRef>,
        /// The pods, by UID, whose labels may be ours to put back.
        pub relabelled: BTreeMap<String, Relabelled>,
        /// The pods, by UID, whose annotations may be ours to take back.
        pub annotated: BTreeMap<String, Annotated>,
        /// Set while the instance may be ours to take out of Standby.
        pub standby: Option<Standby>,
        /// The replacement's Node, if its own drain has been asked for, to bring the group back to its size.
        pub surplus: Option<NodeRef>,
    }

    /// A pod whose labels may be ours to put back. The pod's own annotation says which.
    pub struct Relabelled {
        pub namespace: String,
        pub name: String,
        /// As `NAMESPACE/KIND/NAME`.
        pub workload: String,
        ..
        /// It is taken from its ReplicaSet, and serves until the successor that this starts does.
        pub replaced: bool,
        /// It is taken out of its Services and budgets, and from its ReplicaSet too.
        pub withdrawn: bool,
        /// When that was done.
        pub withdrawn_at: Option<Time>,
        /// Since when it has been going back into its Services. It stays apart from its ReplicaSet meanwhile.
        pub returning: Option<Time>,
        /// When it was put on record. Its successor is no older.
        pub since: Option<Time>,
        /// The budgets that selected it then.
        pub budgets: Vec<String>,
    }

    /// A pod with annotations that may be ours to take back.
    pub struct Annotated {
        pub namespace: String,
        pub name: String,
        pub set: Map,
        ..
        /// What those keys held before, where the pod had them.
        pub before: Map,
    }
}

impl Changes {
    /// The surge, if the instance is in Standby or may be.
    pub fn in_standby(&self) -> Option<&Standby> {
        self.standby.as_ref().filter(|standby| standby.refused.is_none())
    }

    /// When the instance began to leave Standby, until its group has its size again.
    pub fn leaving_standby(&self) -> Option<Time> {
        self.standby.as_ref()?.leaving
    }

    /// Whether all is undone but the targets, which ELB refuses for as long as the instance is stopped.
    pub(crate) fn has_only_targets(&self) -> bool {
        let Self { marks, targets: _, relabelled, annotated, standby, surplus: _ } = self;
        *marks == Marks::default() && relabelled.is_empty() && annotated.is_empty() && standby.is_none()
    }

    /// What the next round has to go on with.
    pub(crate) fn leftovers(self) -> Self {
        let surplus = self.leaving_standby().and(self.surplus);
        Self { standby: self.standby.filter(|standby| standby.refused.is_none()), surplus, ..self }
    }

    /// Strikes out what `other` does not name too.
    pub(crate) fn keep_common(&mut self, other: &Self) {
        let Self { marks, targets, relabelled, annotated, standby, surplus: _ } = self;
        let kept = Mark::all(&other.marks);
        Mark::all(marks).into_iter().filter(|mark| !kept.contains(mark)).for_each(|mark| mark.set(marks, false));
        targets.retain(|target| other.targets.contains(target));
        relabelled.retain(|uid, _| other.relabelled.contains_key(uid));
        for (uid, record) in relabelled {
            record.withdrawn &= other.relabelled[uid].withdrawn;
            record.returning = record.returning.and(other.relabelled[uid].returning);
        }
        annotated.retain(|uid, _| other.annotated.contains_key(uid));
        standby.take_if(|_| other.standby.is_none());
        if let Some((own, other)) = standby.as_mut().zip(other.standby.as_ref()) {
            own.protected.take_if(|node| other.protected.as_ref() != Some(node));
            own.leaving.take_if(|_| other.leaving.is_none());
        }
    }
}

impl Relabelled {
    /// Whether its labels are being put back. It can be relabelled again once that is over.
    pub fn is_restoring(&self) -> bool {
        !self.replaced && !self.withdrawn
    }

    /// Whether it may be taking no traffic, so that nothing is to count on it.
    pub(crate) fn is_out(&self) -> bool {
        self.withdrawn || self.returning.is_some()
    }

    /// Turns a pod that has left its Services round.
    pub(crate) fn begin_return(&mut self, now: Time) {
        (self.returning, self.replaced, self.withdrawn, self.withdrawn_at) = (Some(now), true, false, None);
    }
}
