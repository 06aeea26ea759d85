//! Capacity first: the instance goes into Standby, so that its group launches another, and stays until that has taken over.

use ebbtide_sdk::{Duration, Plan, Replacement, Roll};

use super::last_target::{FreshHealth, last_in};
use super::{Role, Step, replacement};
use crate::drain::wait::Wait;
use crate::drain::{Context, Effect, Outcome, Reason, State, Task, instance, recovery};
use crate::record::Standby;

/// How often either call may fail.
const TRIES: u32 = 8;
/// How long a daemon that has just started may take to learn which load balancers the instance is in.
const SCAN_TIMEOUT: Duration = Duration::minutes(5);

fn surging<'p>(plan: &'p Plan, cx: &Context) -> Option<&'p Roll> {
    plan.roll.as_ref().filter(|roll| roll.surge > 0 && plan.evict && cx.node().is_some())
}

/// Puts the instance in Standby once the roll allows that. False until then.
fn await_turn(roll: &Roll, health: &mut FreshHealth, cx: &mut Context) -> bool {
    if cx.status.standby.is_none() {
        cx.fleet.rolls.publish(cx.instance_id, cx.status);
        if !cx.fleet.rolls.may_surge(cx.instance_id, roll) {
            return false;
        }
        if cx.view.membership.scanned.is_none() && !cx.await_time(health.asked(cx.now) + SCAN_TIMEOUT) {
            return false;
        }
        let registered = !cx.view.membership.targets.is_empty();
        // A load balancer's last target waits while it is queued: earlier replacements may join it meanwhile.
        if registered && (!health.await_read(cx) || cx.state() == State::Queued && !last_in(cx).is_empty()) {
            return false;
        }
        cx.status.standby = Some(Standby { since: cx.now, refused: None });
        // Decided now, under the same lock as the other drains' choices. Later, two could each defer to the other.
        (cx.shared.last_target.standby_spares, cx.shared.last_target.in_standby) = (Some(last_in(cx)), None);
    }
    let due =
        cx.status.standby.as_ref().is_some_and(|it| it.refused.is_none()) && !cx.tasks.get(&Task::EnterStandby).done;
    if due && !cx.tasks.get(&Task::ExitStandby).under_way && cx.await_record(|stored| stored.standby.is_some()) {
        let last_in = cx.shared.last_target.standby_spares.clone().unwrap_or_else(|| last_in(cx));
        cx.start(Task::EnterStandby, Effect::EnterStandby { last_in });
    }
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
        let roll = surging(plan, cx).filter(|_| cx.status.failure.is_none())?;
        if !await_turn(roll, &mut self.0, cx) {
            return Some(Wait::Surge);
        }
        let Standby { since, refused } = cx.status.standby.clone()?;
        let group = instance::latest(cx).and_then(|instance| instance.group()).map(String::from);
        let entered = cx.tasks.get(&Task::EnterStandby).done;
        cx.status.failure = Some(match refused {
            Some(_) if roll.surge_optional => return None,
            Some(cause) => format!("cannot surge: {cause}"),
            None if entered && replacement::await_node(&Replacement { since, group, ..Default::default() }, cx) => {
                return None;
            }
            None if !cx.await_time(since.max(cx.started() + cx.status.extended) + roll.replacement_timeout) => {
                return Some(Wait::Replacement);
            }
            None => format!("no replacement became Ready within {}", roll.replacement_timeout),
        });
        None
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        let refused = match outcome {
            Outcome::Done => None,
            Outcome::Refused(cause) => Some(cause),
            // An entry that may have worked stays on record, and runs into the replacement's timeout.
            Outcome::Failed(cause) if *task == Task::ExitStandby && cx.tasks.failures(task) >= TRIES => Some(cause),
            _ => return,
        };
        let (reason, message) = match (task, refused) {
            (Task::EnterStandby, None) => {
                cx.shared.last_target.in_standby = Some(cx.now);
                (Reason::Standby, "put the instance in Standby, so that its replacement launches".into())
            }
            (Task::EnterStandby, Some(cause)) => {
                cx.status.standby.iter_mut().for_each(|standby| standby.refused = Some(cause.clone()));
                (Reason::Setback, format!("no replacement is launched first: {cause}"))
            }
            (Task::ExitStandby, None) => {
                (Reason::Standby, "the instance is out of Standby; a replacement that was launched stays".into())
            }
            (Task::ExitStandby, Some(cause)) => {
                let hint = "`aws autoscaling exit-standby` brings it back";
                (Reason::Setback, format!("{} stays in Standby: {cause}; {hint}", cx.instance_id))
            }
            _ => return,
        };
        if *task == Task::ExitStandby {
            cx.status.standby = None;
            cx.tasks.forget(|task| *task == Task::EnterStandby);
        }
        cx.report(reason, message);
    }
}

/// Takes the instance out of Standby. True once it is.
pub fn leave(cx: &mut Context) -> bool {
    cx.status.standby.take_if(|standby| standby.refused.is_some());
    if cx.status.standby.is_some() {
        cx.start(Task::ExitStandby, Effect::ExitStandby);
    }
    cx.status.standby.is_none()
}

/// If terminating the instance brings no new room, it waits for the workloads. Until then it can still be given back.
#[derive(Debug, Default)]
pub struct AwaitWorkloads;

impl Step for AwaitWorkloads {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let (roll, terminate) = plan.roll.as_ref().zip(plan.terminate.as_ref())?;
        let replaced = cx.status.standby.as_ref().is_some_and(|standby| standby.refused.is_none());
        let due = roll.room_timeout.is_some() && (replaced || terminate.decrement) && plan.await_recovery;
        let (name, cause) = recovery::first_short(cx).filter(|_| due && cx.first_wait(&[Role::Essential]).is_none())?;
        Some(Wait::Workload(name, cause))
    }
}
