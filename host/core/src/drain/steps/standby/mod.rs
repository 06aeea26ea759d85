//! Capacity first: the instance goes into Standby, so that its group launches another, and stays until that has taken over.
//! A surge that cannot be had fails the drain. It is never dropped.

mod leave;
mod replacement;

use ebbtide_sdk::{Plan, Roll};

pub use self::leave::{is_settled, leave};
pub use self::replacement::GroupWatch;
use super::last_target::{FreshHealth, last_in};
use super::{Role, Step};
use crate::drain::instance::Power;
use crate::drain::wait::Wait;
use crate::drain::{Context, Effect, Outcome, Reason, State, Task, recovery};
use crate::record::Standby;
use crate::request::{self, Intent};

/// How often a call may fail.
const TRIES: u32 = 8;

fn surging<'p>(plan: &'p Plan, cx: &Context) -> Option<&'p Roll> {
    let is_there = cx.node().is_some() && cx.power() != Power::Gone;
    plan.roll.as_ref().filter(|roll| roll.surge > 0 && plan.evict && is_there && cx.status.failure.is_none())
}

/// Does what a surge needs whatever state its round is in.
pub fn follow(cx: &mut Context) {
    replacement::protect(cx);
    leave::go_on(cx);
    leave::remove_if_ended(cx);
}

/// Puts the instance in Standby once the roll allows that, and looks for its replacement. False until then.
fn await_turn(roll: &Roll, health: &mut FreshHealth, cx: &mut Context) -> bool {
    if cx.status.leaving_standby().is_some() || cx.status.standby.is_none() && !await_decision(roll, health, cx) {
        return false;
    }
    let Some(since) = cx.status.in_standby().map(|standby| standby.since) else { return true };
    if cx.tasks.get(&Task::EnterStandby).done {
        replacement::look_out(cx);
    } else if cx.await_record(|stored| stored.in_standby().is_some_and(|it| it.since == since))
        && await_still_safe(health, cx)
    {
        cx.start(Task::EnterStandby, Effect::EnterStandby);
        // Another try needs another read.
        *health = FreshHealth::default();
    }
    true
}

/// A read of the group follows that of the health, and would never be used if it made that one too old.
fn await_health(health: &mut FreshHealth, cx: &mut Context) -> bool {
    if !replacement::is_reading(cx) {
        health.expire(cx);
    }
    cx.view.membership.targets.is_empty() || health.await_read(cx)
}

/// The call can come long after the decision, when the instance has become a last target. The surge is then refused.
fn await_still_safe(health: &mut FreshHealth, cx: &mut Context) -> bool {
    if !cx.await_task(&Task::EnterStandby) || !await_health(health, cx) {
        return false;
    }
    let is_known = |name: &String| cx.shared.last_target.standby_spares.iter().flatten().any(|it| it == name);
    let targets =
        cx.view.membership.targets.iter().filter(|it| it.may_be_healthy() && !it.draining && it.healthy_others == 0);
    let last_in = Vec::from_iter(targets.map(|it| &it.balancer).filter(|name| !is_known(name)));
    if last_in.is_empty() {
        return true;
    }
    let Some(Ok(group)) = replacement::await_group(cx) else { return false };
    // An earlier try may have worked.
    let group = group.filter(|it| !it.member(cx.instance_id).is_some_and(|member| member.is_in_standby()));
    let Some(name) = group.iter().flat_map(|it| &it.balancers).find(|name| last_in.contains(name)) else { return true };
    let cause = request::cannot_surge(&request::last_target(name));
    cx.status.standby.iter_mut().for_each(|standby| standby.refused = Some(cause.clone()));
    false
}

/// Puts the surge on record, or why there can be none.
fn await_decision(roll: &Roll, health: &mut FreshHealth, cx: &mut Context) -> bool {
    cx.fleet.rolls.publish(cx.instance_id, cx.status);
    let is_checked = cx.first_wait(&[Role::Gate]) != Some(&Wait::Checks);
    if !(is_checked && cx.fleet.rolls.may_surge(cx.instance_id, roll) && cx.view.membership.scanned.is_some()) {
        return false;
    }
    // A load balancer's last target waits while it is queued: earlier replacements may join it meanwhile.
    if !await_health(health, cx) || cx.state() == State::Queued && !last_in(cx).is_empty() {
        cx.fleet.await_deregistrations(cx.instance_id);
        return false;
    }
    let Some(read) = replacement::await_group(cx) else { return false };
    // Decided now, under the same lock as the other drains' choices. Later, two could each defer to the other.
    let last_in = last_in(cx);
    let group = read.map_err(|cause| request::cannot_surge(&cause)).and_then(|group| {
        Intent { surge: true, ..Intent::default() }.check_group(cx.instance_id, group.as_deref(), 0)?;
        let emptied = group.iter().flat_map(|group| &group.balancers).find(|name| last_in.contains(*name));
        emptied.map_or(Ok(()), |name| Err(request::cannot_surge(&request::last_target(name))))?;
        Ok(group.unwrap_or_default())
    });
    cx.status.standby = Some(match group {
        Ok(group) => replacement::record(&group, cx),
        Err(cause) => Standby { since: cx.now, refused: Some(cause), ..Standby::default() },
    });
    cx.status.surplus = None;
    (cx.shared.last_target.standby_spares, cx.shared.last_target.in_standby) = (Some(last_in), None);
    true
}

/// While the drain is queued, so that its replacement starts up during the drains before it.
#[derive(Debug, Default)]
pub struct Ahead(FreshHealth);

impl Step for Ahead {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        await_turn(surging(plan, cx).filter(|_| cx.state() == State::Queued)?, &mut self.0, cx);
        None
    }
}

#[derive(Debug, Default)]
pub struct AwaitReplacement(FreshHealth);

impl Step for AwaitReplacement {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let roll = surging(plan, cx)?;
        if !await_turn(roll, &mut self.0, cx) {
            return Some(Wait::Surge);
        }
        let Standby { since, refused, .. } = cx.status.standby.as_ref()?;
        let gives_up = (*since).max(cx.started() + cx.status.extended) + roll.replacement_timeout;
        cx.status.failure = Some(match refused.clone() {
            Some(cause) => cause,
            None if cx.status.replacement.is_some() => return None,
            None if !cx.await_time(gives_up) => return Some(Wait::Replacement),
            None => format!("no replacement became Ready within {}", roll.replacement_timeout),
        });
        None
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        replacement::finish(task, outcome, cx);
        leave::finish(task, outcome, cx);
        // An entry that may have worked stays on record, and runs into the replacement's timeout.
        match (task, outcome) {
            (Task::EnterStandby, Outcome::Done) => {
                cx.shared.last_target.in_standby = Some(cx.now);
                cx.report(Reason::Standby, "put the instance in Standby, so that its replacement launches".into());
            }
            (Task::EnterStandby, Outcome::Refused(cause)) => {
                cx.status.standby.iter_mut().for_each(|standby| standby.refused = Some(request::cannot_surge(cause)));
            }
            _ => {}
        }
    }
}

/// If terminating the instance brings no new room, it waits for the workloads.
#[derive(Debug, Default)]
pub struct AwaitWorkloads;

impl Step for AwaitWorkloads {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let due = recovery::precedes_termination(plan) && cx.first_wait(&[Role::Essential]).is_none();
        let (name, cause) = recovery::first_short(cx).filter(|_| due)?;
        Some(Wait::Workload(name, cause))
    }
}
