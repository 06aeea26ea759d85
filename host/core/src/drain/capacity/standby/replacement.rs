//! Which instance the group has launched in this one's place, and keeping its Node until it is used.
//!
//! It is told by the group's list of members. A Node's age would not do: one from a warm pool is older than the request.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_sdk::{Duration, Node};

use super::surge::Surge;
use crate::drain::base::{Effect, Seen, Task};
use crate::group::{GroupMember, ScalingGroup};
use crate::record::{Mark, NodeRef, REQUEST_ANNOTATION, Standby};

const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

impl Surge<'_> {
    /// The record of a surge that begins now.
    pub(super) fn begin(&self, group: &ScalingGroup) -> Standby {
        // A launch that an earlier drain has yet to claim may fall to this one, and this one's to that.
        let is_old = |id: &&String| !self.rolls.may_be_claimed(&group.name, id);
        let others = Arc::new(group.members.iter().map(|member| &member.id).filter(is_old).cloned().collect());
        let size = group.desired.saturating_sub(self.is_enlarged(group).into());
        Standby { since: self.facts.now, group: Some(group.name.clone()), size, others, ..Standby::default() }
    }

    /// Whether the group is one larger for the moment: an instance has left Standby, and its surplus has yet to go.
    fn is_enlarged(&self, group: &ScalingGroup) -> bool {
        match self.slots.leaves_standby(&group.name) {
            Some(id) if group.member(id).is_some_and(GroupMember::is_in_standby) => false,
            Some(id) if !self.rolls.has_shrunk(id) => true,
            _ => self.is_draining_surplus(group),
        }
    }

    /// Whether a replacement that is no longer needed still counts in the group, and is being drained.
    pub(super) fn is_draining_surplus(&self, group: &ScalingGroup) -> bool {
        let nodes = group.active().filter(|id| !self.rolls.has_failed(id));
        nodes.filter_map(|id| self.facts.cluster.node_of(id).present()).any(|node| {
            let request = node.annotations.get(REQUEST_ANNOTATION);
            request.is_some_and(|request| request.contains(&NodeRef::from(&node).surplus_request()))
        })
    }

    /// Claims a new member of the group as the replacement, unless the one that has been claimed is still there.
    pub(super) fn claim(&mut self, group: &ScalingGroup) {
        let Some(mut standby) = self.record.in_standby().cloned() else { return };
        if standby.group.is_none() {
            // A Drain of release 0.2.0 has only the time.
            let is_old = |id: &&String| {
                self.facts
                    .cluster
                    .node_of(id)
                    .present()
                    .is_some_and(|it| it.created + Duration::seconds(1) <= standby.since)
            };
            let others = group.active().filter(is_old).cloned().chain([self.facts.instance_id.into()]).collect();
            (standby.group, standby.size, standby.others) = (Some(group.name.clone()), group.desired, Arc::new(others));
        }
        let new = BTreeSet::from_iter(group.active().filter(|id| !standby.others.contains(*id)));
        let (taken, free): (Vec<&String>, Vec<_>) =
            new.into_iter().partition(|id| self.rolls.replacements(self.facts.instance_id).any(|it| it == *id));
        if !taken.is_empty() {
            Arc::make_mut(&mut standby.others).extend(taken.into_iter().cloned());
        }
        if !standby.replacement.as_ref().is_some_and(|id| free.contains(&id)) {
            (standby.replacement, standby.served) = (free.first().map(|id| (*id).clone()), false);
            self.out.hurry();
        }
        self.record.standby = Some(standby);
    }

    /// The replacement's Node, if it has joined.
    pub(super) fn node(&self) -> Option<Node> {
        self.facts.cluster.node_of(self.record.in_standby()?.replacement.as_ref()?).present()
    }

    /// Looks for the replacement until its Node is Ready, and then names that in the status. If that Node goes, the wait
    /// begins anew.
    pub(super) fn look_out(&mut self) {
        self.out.needs().surroundings = true;
        let claimed = self.record.in_standby().and_then(|it| it.replacement.as_ref());
        if claimed.is_some_and(|id| self.facts.cluster.node_of(id) == Seen::Absent) && self.replacement.take().is_some()
        {
            self.record.standby.iter_mut().for_each(|standby| standby.since = self.facts.now);
        }
        let Some(since) = self.record.in_standby().map(|it| it.since).filter(|_| self.replacement.is_none()) else {
            return;
        };
        if self.await_next_read(since)
            && let Some(read) = self.await_group()
        {
            read.into_iter().flatten().for_each(|group| self.claim(&group));
            self.await_next_read(since);
        }
        *self.replacement = self.node().filter(|node| node.ready && !node.cordoned).map(|node| node.name);
        self.record.standby.iter_mut().for_each(|standby| standby.served |= self.replacement.is_some());
    }

    /// cluster-autoscaler removes an empty node, and a replacement is empty until its drain's turn comes.
    pub(super) fn protect(&mut self) {
        let Some(protected) = self.record.standby.as_ref().map(|standby| standby.protected.clone()) else { return };
        // The hook that follows the termination opens the drain again, with nothing left to move.
        let surges = self.facts.plan.as_ref().and_then(|plan| plan.roll.as_ref()).is_some_and(|roll| roll.surge > 0);
        let is_awaited = surges && self.facts.is_unfinished() && self.record.leaving_standby().is_none();
        let node = self.node().filter(|_| is_awaited);
        let mark = vec![Mark::Annotation(SCALE_DOWN_DISABLED.into(), "true".into())];
        match (protected, node) {
            (Some(ours), Some(node)) if ours.uid == node.uid => {
                let on_record =
                    self.out.await_record(|stored| stored.standby.as_ref().is_some_and(|it| it.protected.is_some()));
                if on_record
                    && !self.out.tasks.get(&Task::Protect).done
                    && !self.out.tasks.get(&Task::Unprotect).under_way
                {
                    self.out.start(Task::Protect, Effect::Mark { node: ours, add: mark, remove: Vec::new() });
                }
            }
            (Some(ours), _) if !self.out.tasks.get(&Task::Protect).under_way => {
                self.out.start(Task::Unprotect, Effect::Mark { node: ours, add: Vec::new(), remove: mark });
            }
            (None, Some(node)) if !node.annotations.contains_key(SCALE_DOWN_DISABLED) => {
                self.record.standby.iter_mut().for_each(|standby| standby.protected = Some(NodeRef::from(&node)));
                self.out.hurry();
            }
            _ => {}
        }
    }
}
