//! Starting the drain once its time and its turn have come, and giving the turn up while the drain is blocked.

use ebbtide_sdk::{Duration, Plan, Time};

use super::{Role, Step};
use crate::drain::limits::Limits;
use crate::drain::wait::Wait;
use crate::drain::{Context, Reason, State, accounting, brakes};
use crate::record::{ConditionType, Phase};

/// How often a blocked drain looks for one that waits.
const YIELD_INTERVAL: Duration = Duration::seconds(5);

#[derive(Debug, Default)]
pub struct Turn;

impl Step for Turn {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let limits = Limits::of(plan, cx);
        cx.status.deadline = Some(limits.hard).filter(|end| *end != Time::MAX);
        let forced = cx.await_time(limits.first_call());
        // A node is marked early only if it would not be held then either.
        let due = forced || plan.mark_early || plan.start_at.is_none_or(|start| start <= cx.now);
        let hold = if due { cx.hold.clone().or_else(|| brakes::await_room(plan, cx)) } else { None };
        brakes::publish(hold.as_ref(), cx);
        if let Some(hold) = hold {
            // It gives up its place, lest it keep others waiting or start without a turn once the queue times out.
            cx.status.times.queued = None;
            return Some(Wait::Held(hold));
        }
        let wait = if forced { None } else { await_turn(plan, cx) };
        match &wait {
            None => start(plan, cx),
            Some(Wait::Start(time)) => cx.set_phase(Phase::Scheduled, &format!("starts at {time}")),
            Some(gate @ (Wait::Action(_) | Wait::Checks)) => cx.set_phase(Phase::Pending, &format!("waiting {gate}")),
            Some(turn) => cx.set_phase(Phase::Queued, &format!("waiting {turn}")),
        }
        wait
    }
}

fn await_turn(plan: &Plan, cx: &mut Context) -> Option<Wait> {
    let start_at = plan.start_at.unwrap_or_default();
    if !cx.await_time(start_at) {
        cx.status.times.queued = None;
        cx.report_once(Reason::DrainScheduled, format!("the drain starts at {start_at}: {}", plan.reason));
        return Some(Wait::Start(start_at));
    }
    if let Some(gate) = cx.first_wait(&[Role::Gate]) {
        return Some(gate.clone());
    }
    let queued = *cx.status.times.queued.get_or_insert(cx.now);
    cx.fleet.publish(cx.instance_id, cx.status, false);
    let has_turn = cx.fleet.await_turn(cx.instance_id) || cx.await_time(queued + plan.queue_timeout);
    (!has_turn).then(|| Wait::Turn(plan.groups.keys().cloned().collect(), cx.fleet.ahead(cx.instance_id)))
}

fn start(plan: &Plan, cx: &mut Context) {
    cx.status.times.queued.get_or_insert(cx.now);
    cx.status.times.started = Some(cx.now);
    if plan.evict && !cx.status.moved && (cx.status.driven_by.is_none() || cx.status.pods_left > 0) {
        accounting::note_driver(cx);
    }
    // From now on, pods that the plan does not know call for a new one.
    cx.step_again();
    cx.set_phase(Phase::Draining, "started");
    cx.set_condition(ConditionType::Drained, false, "Draining");
    cx.report_once(Reason::DrainStarted, plan.reason.clone());
}

/// A blocked drain gives its turn to one that waits, and then queues again. What blocks it may be waiting for that very
/// node: a database's primary switches over only to a replica on a node that is not cordoned.
#[derive(Debug, Default)]
pub struct Yield {
    /// When it last got its turn back.
    regained: Time,
}

impl Step for Yield {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let was_without = cx.status.times.yielded.is_some();
        if !was_without {
            let since = cx.shared.blocked.filter(|_| !plan.groups.is_empty())?.max(self.regained);
            if !cx.await_time(since + plan.yield_after?) || !cx.await_record(|stored| stored.times.yielded.is_none()) {
                return None;
            }
            if !cx.fleet.has_waiters(cx.instance_id)
                || plan.roll.as_ref().is_some_and(|it| !cx.fleet.rolls.may_yield(it))
            {
                cx.await_time(cx.now + YIELD_INTERVAL);
                return None;
            }
        }
        let yielded = *cx.status.times.yielded.get_or_insert(cx.now);
        cx.fleet.publish(cx.instance_id, cx.status, false);
        let forced = cx.await_time(Limits::of(plan, cx).first_call());
        let has_turn = cx.fleet.await_turn(cx.instance_id) || forced || cx.await_time(yielded + plan.queue_timeout);
        if has_turn {
            (cx.status.times.yielded, self.regained) = (None, cx.now);
            cx.fleet.publish(cx.instance_id, cx.status, false);
        }
        if has_turn == was_without {
            cx.writer.hurry();
        }
        if !has_turn && !was_without {
            cx.report_once(
                Reason::TurnYielded,
                "every pod that may go is refused; letting the next drain go first".into(),
            );
        }
        // The clock stops and starts with the turn, and the next look is due in a while.
        if has_turn || !was_without {
            cx.step_again();
        }
        (!has_turn).then(|| Wait::Turn(plan.groups.keys().cloned().collect(), cx.fleet.ahead(cx.instance_id)))
    }

    fn declare_needs(&self, cx: &mut Context) {
        if cx.state() != State::Draining && cx.status.times.yielded.take().is_some() {
            cx.step_again();
        }
    }
}
