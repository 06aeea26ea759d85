//! Saying what a round has cost, once its workloads are back or no longer waited for.

use super::{Context, Effect, Task};
use crate::record::{Account, DrivenBy};

/// Notes that the plan in force is the one that drives the round.
pub fn note_driver(cx: &mut Context) {
    let since = cx.status.driven_by.as_ref().map_or(cx.started(), |driven| driven.since);
    (cx.status.driven_by, cx.status.accounted) = (Some(DrivenBy::current(cx.status, since)), false);
}

pub fn follow(cx: &mut Context) {
    if cx.status.times.finished.is_some() && cx.status.phase.is_final() && cx.out.needs.workloads.is_empty() {
        give(cx);
    }
}

/// Gives the round's account as it stands, if it has one that has not been given.
pub fn give(cx: &mut Context) {
    let status = &*cx.status;
    let in_roll = status.plan.as_ref().is_some_and(|plan| plan.roll.is_some());
    if !status.accounted && (status.driven_by.is_some() || in_roll) {
        let account = Account::of(cx.instance_id, cx.view.spec, status, cx.now);
        cx.start(Task::Account(status.round), Effect::Account(Box::new(account)));
    }
}
