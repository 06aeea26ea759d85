//! The Drain's own end. It has a finalizer until there is nothing left to do or undo, and is deleted some time after.

use super::instance::Power;
use super::notices::Outlook;
use super::steps::{node_deletion, standby};
use super::{Context, Effect, Seen, State, Task, doubts, hooks};

pub fn follow(cx: &mut Context) {
    let gone = cx.power() == Power::Gone;
    let nothing_to_undo = cx.state() == State::Restored && cx.status.targets.is_empty()
        || gone && !cx.status.plan.as_ref().is_some_and(|plan| node_deletion::is_due(plan, cx))
        || cx.view.node == Seen::Absent && (cx.status.targets.is_empty() || !cx.view.settings.aws);
    // A notice for later still needs its Drain.
    let latest = cx.notices().filter_map(|(_, notice)| notice.deadline).max();
    let latest = latest.filter(|_| !gone && !Outlook::of(cx).is_final());
    let more_to_come = latest.is_some_and(|deadline| !cx.await_time(deadline));
    let settled = cx.status.phase.is_final()
        && cx.status.times.finished.is_some()
        && nothing_to_undo
        && standby::is_settled(cx)
        && cx.status.relabelled.is_empty()
        && !(more_to_come || cx.tasks.any_run_under_way() || hooks::any_open(cx) || doubts::any(cx));
    let since = settled.then(|| cx.status.times.settled.unwrap_or(cx.now));
    cx.status.times.settled = since;
    let stored = settled && cx.status == cx.writer.stored();
    let spec = cx.view.spec;
    if since.is_none() {
        // The API server adds no finalizer to an object that is being deleted.
        if !spec.finalizer && spec.deleted.is_none() {
            cx.start(Task::Finalizer, Effect::Finalizer(true));
        }
    } else if spec.finalizer {
        if cx.await_record(|_| stored) {
            cx.start(Task::Finalizer, Effect::Finalizer(false));
        }
    } else if since.is_some_and(|since| cx.await_time(since + cx.view.settings.keep_drains))
        && stored
        && cx.out.needs.workloads.is_empty()
        && !cx.tasks.get(&Task::Account(cx.status.round)).under_way
    {
        cx.start(Task::Forget, Effect::Forget);
    }
}
