//! Taking the instance out of Standby. That raises its group's desired capacity by one, so the group is then shrunk again:
//! by the replacement, or by the place that was left open for it.

use ebbtide_sdk::{Duration, Terminate, Time};

use super::{TRIES, replacement};
use crate::drain::instance::Power;
use crate::drain::notices::Outlook;
use crate::drain::tasks::LASTING_FAILURES;
use crate::drain::{Context, Effect, Mark, Outcome, Reason, Task};
use crate::group::{GroupMember, ScalingGroup, Surplus};
use crate::record::{NodeRef, REQUEST_ANNOTATION, Standby};

/// How long an instance stays in Standby for a replacement's drain: that of an instance which has left Standby before it,
/// and then its own in a group that is at its maximum size.
const ROOM_TIMEOUT: Duration = Duration::hours(1);

/// Waits for the group's turn, and puts it on record. True once the instance is out, and the group has its size.
pub fn leave(cx: &mut Context) -> bool {
    cx.status.standby.take_if(|standby| standby.refused.is_some());
    let Some(standby) = &cx.status.standby else { return true };
    let since = cx.status.times.restoring.or(cx.status.times.planned).unwrap_or(standby.since);
    if standby.leaving.is_none() && standby.protected.is_none() && !is_taken(cx) && await_turn(since, cx) {
        cx.status.standby.iter_mut().for_each(|standby| standby.leaving = Some(cx.now));
        cx.fleet.rolls.publish(cx.instance_id, cx.status);
    }
    false
}

/// Whether AWS has ended the instance, or is about to.
fn is_taken(cx: &Context) -> bool {
    cx.power() == Power::Gone || Outlook::of(cx) == Outlook::Terminated
}

/// Whether the instance is on its way out of the group, or has left it.
fn is_going(group: &ScalingGroup, cx: &Context) -> bool {
    !group.member(cx.instance_id).is_some_and(|member| member.is_in_standby() || member.is_active())
}

/// Each instance goes by the group's size, which another that leaves with it would change.
fn await_turn(since: Time, cx: &mut Context) -> bool {
    let is_due = replacement::await_next_read(since, cx);
    let Some(read) = is_due.then(|| replacement::await_group(cx)).flatten() else { return false };
    let mut has_surplus = false;
    if let Ok(group) = read {
        let Some(group) = group.filter(|group| !is_going(group, cx)) else {
            forget(cx);
            return false;
        };
        replacement::claim(&group, cx);
        has_surplus = replacement::is_draining_surplus(&group, cx) && cx.now < since + ROOM_TIMEOUT;
    }
    let name = cx.status.in_standby().and_then(|standby| standby.group.as_ref());
    if !has_surplus && name.and_then(|name| cx.fleet.rolls.leaver(name)).is_none() {
        return true;
    }
    replacement::await_next_read(since, cx);
    false
}

/// Once it has begun, leaving is seen through whatever round opens meanwhile, and also if the instance ends.
pub fn go_on(cx: &mut Context) {
    let Some(since) = cx.status.leaving_standby() else { return };
    let calls = [Task::ExitStandby, Task::Shrink, Task::DrainSurplus];
    if !cx.await_record(|stored| stored.leaving_standby().is_some()) || !calls.iter().all(|task| cx.await_task(task)) {
        return;
    }
    let is_shrunk = cx.status.in_standby().is_some_and(|standby| standby.shrunk);
    if is_shrunk && (cx.status.surplus.is_some() || is_taken(cx)) && !replacement::await_next_read(since, cx) {
        return;
    }
    match replacement::await_group(cx) {
        Some(Ok(Some(group))) => act_on(&group, since, cx),
        Some(Ok(None)) => forget(cx),
        Some(Err(cause)) if cx.tasks.get(&Task::ExitStandby).done => {
            if !is_shrunk {
                cx.report(Reason::Setback, format!("the group stays one larger: {cause}"));
            }
            forget(cx);
        }
        // A group that is one larger is better than an instance that stays in Standby.
        Some(Err(_)) => exit(since, cx),
        None => {}
    }
}

/// An instance that AWS is taking must not be put back in its load balancers. Once it has ended, leaving Standby gives a
/// group that has been shrunk its place back.
fn exit(since: Time, cx: &mut Context) {
    if is_taken(cx) && cx.status.in_standby().is_some_and(|standby| !standby.shrunk) {
        // Nothing has been changed, and the replacement is needed after all.
        cx.status.standby.iter_mut().for_each(|standby| standby.leaving = None);
        cx.writer.hurry();
        cx.step_again();
    } else if is_taken(cx) && cx.power() != Power::Gone {
        replacement::await_next_read(since, cx);
    } else {
        cx.start(Task::ExitStandby, Effect::ExitStandby);
    }
}

/// `since` is when leaving began.
fn act_on(group: &ScalingGroup, since: Time, cx: &mut Context) {
    if cx.status.in_standby().is_some_and(|standby| !standby.shrunk) {
        replacement::claim(group, cx);
    }
    let (Some(standby), member) = (cx.status.in_standby(), group.member(cx.instance_id)) else { return };
    let is_out = member.is_some_and(GroupMember::is_in_standby) && !cx.tasks.get(&Task::ExitStandby).done;
    if is_out && is_taken(cx) && !standby.shrunk {
        return exit(since, cx);
    }
    // A group at its maximum has to make room first. Any other may be at its minimum, and cannot.
    let is_full = group.desired >= group.max;
    let has_failed = standby.replacement.as_ref().is_some_and(|id| cx.fleet.rolls.has_failed(id));
    let awaits_room = is_full && cx.status.surplus.is_some() && !has_failed && cx.now < since + ROOM_TIMEOUT;
    let is_going = is_going(group, cx);
    let is_entering = member.is_some_and(|member| member.state == "EnteringStandby");
    let is_larger = !standby.shrunk && !group.weighted && group.desired + u32::from(is_out) > standby.size;
    match surplus(standby, group, is_going).filter(|_| is_larger) {
        Some(surplus) if !is_out || is_full && !is_entering => shrink(group, surplus, cx),
        _ if is_out && awaits_room => _ = replacement::await_next_read(since, cx),
        _ if is_out => exit(since, cx),
        _ => {
            if is_larger {
                cx.report(Reason::Setback, "the group stays one larger: none of its instances is a replacement".into());
            } else if is_going && standby.shrunk && group.desired < standby.size {
                cx.report(
                    Reason::Setback,
                    "the group may be one smaller: the instance ended as it left Standby".into(),
                );
            }
            forget(cx);
        }
    }
}

/// What the group can do without. If the instance `is_going`, its own place is the better one to close.
fn surplus(standby: &Standby, group: &ScalingGroup, is_going: bool) -> Option<Surplus> {
    let vacancy = group.has_vacancy().then_some(Surplus::Vacancy);
    let launched = standby.replacement.clone().map(Surplus::Instance);
    if is_going { vacancy.or(launched) } else { launched.or(vacancy) }
}

/// A replacement that has been Ready may have pods and data. After a halt it gets a drain of its own, with all the checks
/// of a request. An operator who calls a drain off wants no more pods moved, so it then stays.
fn shrink(group: &ScalingGroup, surplus: Surplus, cx: &mut Context) {
    if surplus == Surplus::Vacancy {
        // A replacement that there may be is not what goes.
        cx.status.standby.iter_mut().for_each(|standby| standby.replacement = None);
    }
    let has_served = |ready: bool| ready || cx.status.in_standby().is_some_and(|standby| standby.served);
    let Some(node) = replacement::node(cx).filter(|node| has_served(node.ready)) else {
        return cx.start(Task::Shrink, Effect::Shrink { group: group.name.clone(), surplus });
    };
    if !cx.status.in_standby().is_some_and(|standby| standby.halted)
        || node.annotations.contains_key(REQUEST_ANNOTATION)
    {
        cx.report(Reason::Standby, format!("its replacement {} stays, so the group is one larger", node.name));
        note_shrunk(cx);
        return cx.step_again();
    }
    let node = NodeRef::from(&node);
    let id = node.surplus_request();
    let request = format!("id={id},batch={id},terminate,decrement,max-failures=1");
    cx.status.surplus = Some(node.clone());
    let add = vec![Mark::Annotation(REQUEST_ANNOTATION.into(), request)];
    cx.start(Task::DrainSurplus, Effect::Mark { node, add, remove: Vec::new() });
}

fn note_shrunk(cx: &mut Context) {
    cx.status.standby.iter_mut().for_each(|standby| standby.shrunk = true);
    cx.writer.hurry();
}

fn forget(cx: &mut Context) {
    cx.status.standby = None;
    cx.tasks.forget(|task| matches!(task, Task::EnterStandby | Task::ExitStandby | Task::Shrink | Task::LeaveGroup));
    cx.step_again();
}

/// Whether the instance is in Standby, and no call of ours has terminated it.
fn is_left_there(cx: &Context) -> bool {
    let terminated = cx.status.times.terminated.is_some() && cx.status.failure.is_none() && cx.state().is_open();
    cx.status.in_standby().is_some() && !terminated
}

/// Auto Scaling checks no health in Standby, and would list an instance that has ended there for good.
pub fn remove_if_ended(cx: &mut Context) {
    if is_left_there(cx) && cx.power() == Power::Gone && is_idle(cx) {
        cx.start(Task::LeaveGroup, Effect::Terminate(Terminate::default()));
    }
}

/// Whether nothing of the surge is left to tidy up after a drain that has finished.
pub fn is_settled(cx: &Context) -> bool {
    !is_left_there(cx) && is_idle(cx)
}

fn is_idle(cx: &Context) -> bool {
    cx.status.standby.as_ref().is_none_or(|standby| standby.protected.is_none() && standby.leaving.is_none())
}

pub fn finish(task: &Task, outcome: &Outcome, cx: &mut Context) {
    // Drains of one group that leave Standby together can get in each other's way, so even a refusal is tried again.
    let trouble = match outcome {
        Outcome::Done => None,
        Outcome::Refused(_) if *task == Task::LeaveGroup => None,
        Outcome::Refused(cause) if cx.tasks.failures(task) >= LASTING_FAILURES => Some(cause),
        Outcome::Failed(cause) if cx.tasks.failures(task) >= TRIES => Some(cause),
        _ => return,
    };
    let replacement = cx.status.in_standby().and_then(|standby| standby.replacement.clone());
    let message = match (task, trouble) {
        (Task::ExitStandby, None) => "the instance is out of Standby".into(),
        (Task::ExitStandby | Task::LeaveGroup, Some(cause)) => {
            forget(cx);
            let call =
                if *task == Task::ExitStandby { "exit-standby" } else { "terminate-instance-in-auto-scaling-group" };
            format!("{} stays in Standby: {cause}; `aws autoscaling {call}` ends that", cx.instance_id)
        }
        (Task::LeaveGroup, None) => return forget(cx),
        (Task::Shrink | Task::DrainSurplus, _) => {
            note_shrunk(cx);
            cx.status.surplus.take_if(|_| trouble.is_some());
            match (trouble, &cx.status.surplus, replacement) {
                (Some(cause), ..) => format!("the group stays one larger: {cause}"),
                (_, Some(node), _) => {
                    format!("draining its replacement {}, so that the group has its size again", node.name)
                }
                (_, _, Some(instance)) => format!("terminated its replacement {instance}, which was never Ready"),
                (None, None, None) => "the group has its size again".into(),
            }
        }
        _ => return,
    };
    cx.report(if trouble.is_some() { Reason::Setback } else { Reason::Standby }, message);
}
