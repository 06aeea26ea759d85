//! Which instance the group has launched in this one's place, and keeping its Node until it is used.
//!
//! It is told by the group's list of members. A Node's age would not do: one from a warm pool is older than the request.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_sdk::{Duration, Node, Time};

use super::TRIES;
use crate::drain::{Context, Effect, Mark, Outcome, Seen, Task};
use crate::group::{GroupMember, ScalingGroup};
use crate::record::{NodeRef, REQUEST_ANNOTATION, Standby};

/// Reads of the group thin out between these, as the wait for a replacement goes on.
const READ_INTERVAL: (Duration, Duration) = (Duration::seconds(1), Duration::seconds(10));
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// The group, if the instance has one, or why it cannot be read.
pub type GroupRead = Result<Option<Box<ScalingGroup>>, String>;

/// A part of the steps' [`Shared`](crate::drain::steps::Shared) memory.
#[derive(Debug, Default)]
pub struct GroupWatch {
    /// The latest read. It is used in the step that brings it, or not at all.
    read: Option<(Time, GroupRead)>,
    last_used: Option<Time>,
    /// Whether the read under way began after our last change to the group.
    is_current: bool,
}

/// Awaits a fresh read of the group.
pub fn await_group(cx: &mut Context) -> Option<GroupRead> {
    let read = cx.shared.group.read.take().filter(|(at, _)| *at == cx.now).map(|(_, read)| read);
    if read.is_some() {
        cx.shared.group.last_used = Some(cx.now);
    } else if cx.await_task(&Task::ReadGroup) {
        cx.shared.group.is_current = true;
        cx.start(Task::ReadGroup, Effect::ReadGroup(cx.status.in_standby().and_then(|it| it.group.clone())));
    }
    read
}

/// Whether a read of the group is under way, or has come in with this step.
pub fn is_reading(cx: &Context) -> bool {
    cx.tasks.get(&Task::ReadGroup).under_way || cx.shared.group.read.as_ref().is_some_and(|(at, _)| *at == cx.now)
}

/// Awaits the time for the next read in a wait that began then.
pub fn await_next_read(since: Time, cx: &mut Context) -> bool {
    let Some(last) = cx.shared.group.last_used else { return true };
    let pause = Duration::millis((last - since).as_millis() / 10).clamp(READ_INTERVAL.0, READ_INTERVAL.1);
    cx.await_time(last + pause)
}

/// The record of a surge that begins now.
pub fn record(group: &ScalingGroup, cx: &Context) -> Standby {
    // A launch that an earlier drain has yet to claim may fall to this one, and this one's to that.
    let is_old = |id: &&String| !cx.fleet.rolls.may_be_claimed(&group.name, id);
    let others = Arc::new(group.members.iter().map(|member| &member.id).filter(is_old).cloned().collect());
    let size = group.desired.saturating_sub(is_enlarged(group, cx).into());
    Standby { since: cx.now, group: Some(group.name.clone()), size, others, ..Standby::default() }
}

/// Whether the group is one larger for the moment: an instance has left Standby, and its surplus has yet to go.
fn is_enlarged(group: &ScalingGroup, cx: &Context) -> bool {
    match cx.fleet.rolls.leaver(&group.name) {
        Some((id, _)) if group.member(id).is_some_and(GroupMember::is_in_standby) => false,
        Some((_, standby)) if !standby.shrunk => true,
        _ => is_draining_surplus(group, cx),
    }
}

/// Whether a replacement that is no longer needed still counts in the group, and is being drained.
pub fn is_draining_surplus(group: &ScalingGroup, cx: &Context) -> bool {
    let nodes = group.active().filter(|id| !cx.fleet.rolls.has_failed(id));
    nodes.filter_map(|id| cx.view.surroundings.node_of(id).present()).any(|node| {
        let request = node.annotations.get(REQUEST_ANNOTATION);
        request.is_some_and(|request| request.contains(&NodeRef::from(&node).surplus_request()))
    })
}

/// Claims a new member of the group as the replacement, unless the one that has been claimed is still there.
pub fn claim(group: &ScalingGroup, cx: &mut Context) {
    let Some(mut standby) = cx.status.in_standby().cloned() else { return };
    if standby.group.is_none() {
        // Release 0.2.0 stored only the time.
        let is_old = |id: &&String| {
            cx.view
                .surroundings
                .node_of(id)
                .present()
                .is_some_and(|it| it.created + Duration::seconds(1) <= standby.since)
        };
        let others = group.active().filter(is_old).cloned().chain([cx.instance_id.into()]).collect();
        (standby.group, standby.size, standby.others) = (Some(group.name.clone()), group.desired, Arc::new(others));
    }
    let new = BTreeSet::from_iter(group.active().filter(|id| !standby.others.contains(*id)));
    let (taken, free): (Vec<&String>, Vec<_>) =
        new.into_iter().partition(|id| cx.fleet.rolls.replacements(cx.instance_id).any(|it| it == *id));
    if !taken.is_empty() {
        Arc::make_mut(&mut standby.others).extend(taken.into_iter().cloned());
    }
    if !standby.replacement.as_ref().is_some_and(|id| free.contains(&id)) {
        (standby.replacement, standby.served) = (free.first().map(|id| (*id).clone()), false);
        cx.writer.hurry();
    }
    cx.status.standby = Some(standby);
    cx.fleet.rolls.publish(cx.instance_id, cx.status);
}

/// The replacement's Node, if it has joined.
pub fn node(cx: &Context) -> Option<Node> {
    cx.view.surroundings.node_of(cx.status.in_standby()?.replacement.as_ref()?).present()
}

/// Looks for the replacement until its Node is Ready, and then names that in the status. If that Node goes, the wait
/// begins anew.
pub fn look_out(cx: &mut Context) {
    cx.out.needs.surroundings = true;
    let claimed = cx.status.in_standby().and_then(|it| it.replacement.as_ref());
    if claimed.is_some_and(|id| cx.view.surroundings.node_of(id) == Seen::Absent)
        && cx.status.replacement.take().is_some()
    {
        cx.status.standby.iter_mut().for_each(|standby| standby.since = cx.now);
    }
    let Some(since) = cx.status.in_standby().map(|it| it.since).filter(|_| cx.status.replacement.is_none()) else {
        return;
    };
    if await_next_read(since, cx)
        && let Some(read) = await_group(cx)
    {
        read.into_iter().flatten().for_each(|group| claim(&group, cx));
        await_next_read(since, cx);
    }
    cx.status.replacement = node(cx).filter(|node| node.ready && !node.cordoned).map(|node| node.name);
    cx.status.standby.iter_mut().for_each(|standby| standby.served |= cx.status.replacement.is_some());
}

/// cluster-autoscaler removes an empty node, and a replacement is empty until its drain's turn comes.
pub fn protect(cx: &mut Context) {
    let Some(protected) = cx.status.standby.as_ref().map(|standby| standby.protected.clone()) else { return };
    // The hook that follows the termination opens the drain again, with nothing left to move.
    let surges = cx.status.plan.as_ref().and_then(|plan| plan.roll.as_ref()).is_some_and(|roll| roll.surge > 0);
    let is_awaited =
        surges && cx.state().is_open() && !cx.state().is_finished() && cx.status.leaving_standby().is_none();
    let node = node(cx).filter(|_| is_awaited);
    let mark = vec![Mark::Annotation(SCALE_DOWN_DISABLED.into(), "true".into())];
    match (protected, node) {
        (Some(ours), Some(node)) if ours.uid == node.uid => {
            let on_record = cx.await_record(|stored| stored.standby.as_ref().is_some_and(|it| it.protected.is_some()));
            if on_record && !cx.tasks.get(&Task::Protect).done && !cx.tasks.get(&Task::Unprotect).under_way {
                cx.start(Task::Protect, Effect::Mark { node: ours, add: mark, remove: Vec::new() });
            }
        }
        (Some(ours), _) if !cx.tasks.get(&Task::Protect).under_way => {
            cx.start(Task::Unprotect, Effect::Mark { node: ours, add: Vec::new(), remove: mark });
        }
        (None, Some(node)) if !node.annotations.contains_key(SCALE_DOWN_DISABLED) => {
            cx.status.standby.iter_mut().for_each(|standby| standby.protected = Some(NodeRef::from(&node)));
            cx.writer.hurry();
        }
        _ => {}
    }
}

pub fn finish(task: &Task, outcome: &Outcome, cx: &mut Context) {
    let has_given_up = cx.tasks.failures(task) >= TRIES;
    match (task, outcome) {
        (Task::EnterStandby | Task::ExitStandby | Task::Shrink, _) => cx.shared.group = GroupWatch::default(),
        (Task::ReadGroup, _) if !cx.shared.group.is_current => {}
        (Task::ReadGroup, Outcome::Group(group)) => cx.shared.group.read = Some((cx.now, Ok(group.clone()))),
        (Task::ReadGroup, Outcome::Refused(cause) | Outcome::Failed(cause)) => {
            let is_final = has_given_up || matches!(outcome, Outcome::Refused(_));
            cx.shared.group.read = is_final.then(|| (cx.now, Err(cause.clone())));
        }
        (Task::Unprotect, Outcome::Done) => {
            cx.status.standby.iter_mut().for_each(|standby| standby.protected = None);
            cx.tasks.forget(|task| matches!(task, Task::Protect | Task::Unprotect));
        }
        _ => {}
    }
}
