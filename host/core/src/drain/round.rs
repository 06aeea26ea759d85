//! Rounds: opening one, taking it up again after its drain has ended, and undoing it.

use ebbtide_sdk::{Duration, HookState, Marks, Node, NoticeKind, Plan, Time};

use super::state::takes_out_of_service;
use super::steps::{actions, terminate};
use super::{
    Context, Reason, State, Steps, Task, accounting, certainty, doubts, hooks, instance, limits, notices, overrides,
};
use crate::record::{ConditionType, Over, Phase, Status, Subject, Times, WorkloadStatus};

/// How long undoing may keep a further notice waiting. What is left then passes to the next round.
const RESTORE_TIMEOUT: Duration = Duration::minutes(1);
/// How long a round stays `Restoring` for targets that ELB refuses, as it does while the instance is stopped. They stay
/// on record after that, and are still tried.
const REGISTER_TIMEOUT: Duration = Duration::minutes(5);
/// A node whose drain is put off by less than this stays out of service: pods would only land on it to be moved again.
const WORTH_RESTORING: Duration = Duration::minutes(15);

/// Undoes the round once its last notice is over, and opens the next when there is a new one.
pub fn follow(steps: &mut Steps, cx: &mut Context) {
    let wanted = cx.notices().next().is_some();
    if cx.state().is_open() {
        if wanted {
            cx.status.round = cx.status.round.max(1);
            if notices::is_uncordoned(cx) && certainty::is_bound_to_end(cx) {
                // Pods may have landed since.
                cx.set_condition(ConditionType::Cordoned, false, "Uncordoned");
                drain_again(steps, cx);
            }
            return;
        }
        if doubts::any(cx) {
            if cx.status.plan.is_none() {
                cx.set_phase(Phase::Pending, "waiting for AWS to bear the notice out");
            }
            return;
        }
        if cx.status.plan.is_none() && hooks::any_open(cx) {
            return cx.set_phase(Phase::Releasing, "the notice is ignored; releasing its hook");
        }
        cx.status.times.restoring = Some(cx.now);
    }
    if cx.state() == State::Restoring {
        restore(steps, cx);
    } else if !cx.status.targets.is_empty() {
        steps.undo(cx);
    }
    let restored = cx.state() == State::Restored;
    if let Some(plan) = cx.status.plan.clone().filter(|_| restored) {
        actions::run_final_stage(&plan, cx);
    }
    let gives_up = cx.status.times.restoring.unwrap_or(cx.now) + RESTORE_TIMEOUT;
    let pressing = limits::is_urgent(cx) || has_open_termination_hook(cx);
    let awaits_run =
        cx.tasks.any_under_way(|task| matches!(task, Task::Run(name) if !overrides::is_run_let_go(name, cx)));
    if wanted && (restored && !awaits_run || pressing || cx.await_time(gives_up)) {
        open(steps, cx);
    }
}

fn has_open_termination_hook(cx: &Context) -> bool {
    hooks::any_open_since(Time::default(), cx)
        && cx.notices().any(|(_, notice)| notice.kind == NoticeKind::TerminationHook)
}

/// Whatever is still to be undone stays on record.
fn open(steps: &mut Steps, cx: &mut Context) {
    accounting::give(cx);
    let old = std::mem::take(cx.status);
    // A workload that the last round has left short is still short by our doing.
    let still_short = |(key, it): (&String, &WorkloadStatus)| {
        (key.clone(), WorkloadStatus { baseline: it.baseline, last_left: it.last_left, ..WorkloadStatus::default() })
    };
    let workloads = old.open_workloads().map(still_short).collect();
    let surplus = old.leaving_standby().and(old.surplus);
    *cx.status = Status {
        revision: old.revision,
        round: old.round + 1,
        node: old.node,
        notices: old.notices,
        marks: old.marks,
        targets: old.targets,
        relabelled: old.relabelled,
        annotated: old.annotated,
        standby: old.standby.filter(|standby| standby.refused.is_none()),
        surplus,
        workloads,
        timeline: old.timeline,
        unreadable: old.unreadable,
        unknown: old.unknown,
        ..Status::default()
    };
    (*cx.planner, *cx.shared) = Default::default();
    steps.start_round();
    cx.tasks.forget(|task| *task != Task::Store);
    instance::follow_node(cx);
}

/// Offers the round a new plan. False if the plan belongs to the next round, which then asks for its own.
pub fn offer(plan: &Plan, steps: &mut Steps, cx: &mut Context) -> bool {
    let status = &*cx.status;
    let Some(previous) = status.plan.as_ref().filter(|_| cx.state().is_open()) else { return cx.state().is_open() };
    let due = plan.start_at.is_none_or(|start| start <= cx.now);
    let begun = status.times.queued.is_some() || status.marks != Marks::default();
    let cause_is_over = status.notices.get(&previous.cause).is_none_or(|notice| notice.over.is_some());
    let needs_node_now = (due || plan.mark_early) && plan.evict;
    if begun && cause_is_over && !needs_node_now || is_put_off(previous, plan, cx) {
        cx.status.times.restoring = Some(cx.now);
        return false;
    }
    // A notice can come while hooks are being answered, and what was enough for the others need not be for it.
    let concluded = status.times.finished.and(Some(Time::default())).or(status.times.drained);
    // A drain that took nothing out of service has not been past the ceiling.
    let starts_anew = status.times.started.is_some() && !takes_out_of_service(previous) && takes_out_of_service(plan);
    let new_termination = (&plan.cause, &plan.terminate) != (&previous.cause, &previous.terminate);
    let is_further = concluded
        .is_some_and(|at| plan.cause != previous.cause && due || hooks::any_open_since(at, cx) || cause_is_over);
    let widens = concluded.is_some() && !previous.evict && plan.evict;
    // A Node that has registered anew was open to pods for a while.
    let is_new = |node: &Node| status.times.drained.is_some_and(|drained| node.created > drained);
    let has_new_node = plan.evict && cx.node().is_some_and(is_new) && certainty::is_bound_to_end(cx);
    // A cordon that becomes a drain gets its own round, and so its own runs. But a policy that has widened its plan by
    // itself may have gone by a run's result, and would go round in circles without it.
    if widens && (is_further || cx.planner.predates(cx.view.policies)) {
        open(steps, cx);
        return false;
    } else if is_further || widens || starts_anew || has_new_node {
        drain_again(steps, cx);
    }
    if new_termination {
        terminate::renew(plan, cx);
    }
    true
}

/// Whether a drain that has started is now to start much later: because AWS has moved its deadline, or because new
/// settings say so before any pod has moved.
fn is_put_off(previous: &Plan, plan: &Plan, cx: &Context) -> bool {
    let deadline = cx.view.spec.notices.get(&previous.cause).and_then(|entry| entry.notice.deadline);
    let rescheduled = cx.status.cause_deadline.is_some_and(|planned_for| deadline > Some(planned_for));
    cx.status.times.started.is_some()
        && (rescheduled || cx.state() == State::Draining && !cx.status.moved)
        && plan.start_at.is_some_and(|start| start >= cx.now + WORTH_RESTORING && !plan.mark_early)
}

/// A further notice or a wider plan for a node that has had its drain: look again, and repeat no run.
fn drain_again(steps: &mut Steps, cx: &mut Context) {
    let Times { planned, excluded, terminated, .. } = cx.status.times;
    // To queue again would hand its place on before its workloads are back.
    let has_place = cx.status.plan.as_ref().is_some_and(|plan| !plan.groups.is_empty()) && cx.status.keeps_places();
    let started = (has_place && cx.status.moved && cx.status.has(ConditionType::Drained)).then_some(cx.now);
    cx.status.times = Times { planned, excluded, terminated, queued: started, started, ..Times::default() };
    cx.status.standby.take_if(|standby| standby.refused.is_some());
    (cx.status.failure, cx.status.deadline, cx.status.extended) = (None, None, Duration::ZERO);
    steps.restart(cx);
    cx.set_condition(ConditionType::Drained, false, "Draining");
    cx.set_phase(if started.is_some() { Phase::Draining } else { Phase::Pending }, "looking at the node again");
}

/// Works on undoing the round, and ends it once that is done.
fn restore(steps: &mut Steps, cx: &mut Context) {
    let status = &*cx.status;
    let cause = status.plan.as_ref().and_then(|plan| status.notices.get(&plan.cause));
    let doubted = status.notices.values().filter(|notice| notice.doubted).max_by_key(|notice| notice.seen);
    let why = match cause.or(doubted) {
        None => "no notice is in force",
        Some(notice) if notice.ignored => Over::Ignored.as_str(),
        Some(notice) => notice.over.as_deref().unwrap_or("put off"),
    }
    .to_owned();
    let called_off = cause.is_some_and(|notice| {
        notice.ignored
            || notice.is_over_as(Over::Cancelled)
            || notice.is_over_as(Over::Withdrawn) && status.cause == NoticeKind::Request.as_str()
    });
    let only_hooks =
        status.plan.is_none() && status.notices.values().any(|seen| seen.hook == Some(HookState::Answered));
    let cancelled = !only_hooks && (status.times.finished.is_none() || called_off);
    if cancelled {
        cx.set_phase(Phase::Restoring, &why);
    }
    if !steps.undo(cx) && !await_register_timeout(cx) {
        return;
    }
    let status = &mut *cx.status;
    let changed = status.condition(ConditionType::Cordoned).is_some() || status.times.excluded.is_some();
    status.times.restored = Some(cx.now);
    status.bypass_at.clear();
    status.times.finished.get_or_insert(cx.now);
    (status.deadline, status.pods_left) = (None, 0);
    status.setbacks.retain(|subject, _| subject == Subject::Register.key() && !status.targets.is_empty());
    let targets = if status.targets.is_empty() {
        "registered the targets again"
    } else {
        "will register the targets once ELB takes them"
    };
    if !status.targets.is_empty() {
        // How long those are still tried is decided from now on.
        cx.step_again();
    }
    cx.writer.hurry();
    cx.set_condition(ConditionType::Restored, true, "Undone");
    if changed {
        cx.set_condition(ConditionType::Cordoned, false, "Undone");
        cx.set_condition(ConditionType::Drained, false, "Undone");
        cx.report(Reason::Restored, format!("took our marks off and {targets}: {why}"));
    }
    if cancelled {
        cx.set_phase(Phase::Cancelled, &why);
        cx.report(Reason::DrainCancelled, why);
    } else if only_hooks {
        cx.set_phase(Phase::Completed, "the notice was ignored and its hook released");
    }
}

/// True once nothing is left to undo but targets that ELB has refused for long.
fn await_register_timeout(cx: &mut Context) -> bool {
    let status = &*cx.status;
    let refused = status.setback(Subject::Register).is_some();
    let since = status.times.restoring.unwrap_or(cx.now);
    refused
        && status.marks == Marks::default()
        && status.relabelled.is_empty()
        && status.annotated.is_empty()
        && status.standby.is_none()
        && cx.await_time(since + REGISTER_TIMEOUT)
}

/// Whether all changes on record are to be undone: this round is over, or has made none and starts only later.
pub fn has_only_leftovers(cx: &Context) -> bool {
    !cx.state().is_open() || cx.status.phase == Phase::Scheduled && cx.status.conditions.is_empty()
}
