//! Which notices are in force, what they mean for the instance, and what ends one.

use ebbtide_sdk::{Duration, Fate, HookState, Node, Notice, NoticeKind, Time};

use super::instance::Power;
use super::{Context, Reason, certainty, doubts, hooks, instance, rolls};
use crate::record::{ConditionType, Entry, NodeRef, NoticeStatus, Over};

/// How long the instance may run on after a hook that is not ours to answer, before the hook is taken to have come to
/// nothing.
const UNANSWERED_HOOK_TIMEOUT: Duration = Duration::minutes(15);
/// How long a notice waits for a good plan, past its deadline if it has one.
const NO_PLAN_TIMEOUT: Duration = Duration::hours(24);
/// A deletion's time is given in whole seconds.
const DELETION_SLACK: Duration = Duration::seconds(1);

/// What will become of the instance, by the notices in force.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// It runs on, unless we end it.
    Stays,
    /// AWS takes it out of service, and it may come back.
    Interrupted,
    /// AWS ends it.
    Terminated,
    /// It ends because an operator asked for that.
    TerminatedOnRequest,
}

impl Outlook {
    pub fn of(cx: &Context) -> Self {
        use NoticeKind::{Stopping, Terminated, TerminationHook};
        let forces = |notice: &Notice| {
            notice.deadline.is_some() || [TerminationHook, Stopping, Terminated].contains(&notice.kind)
        };
        let status = &*cx.status;
        let requested = status.plan.as_ref().and_then(|plan| plan.terminate.as_ref()).is_some_and(|how| !how.early);
        let for_good = requested && status.times.terminated.is_some() && status.failure.is_none()
            || cx.notices().any(|(_, notice)| is_for_good(notice));
        let is_refused = |key: &str| status.notices.get(key).is_some_and(|seen| seen.refused.is_some());
        match (cx.notices().any(|(key, notice)| forces(notice) && !is_refused(key)), for_good) {
            (false, false) => Self::Stays,
            (true, false) => Self::Interrupted,
            (true, true) => Self::Terminated,
            (false, true) => Self::TerminatedOnRequest,
        }
    }

    /// Whether the instance is sure not to come back.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Terminated | Self::TerminatedOnRequest)
    }
}

/// Whether AWS takes the instance out of service, whatever becomes of this drain. While the plan answers a request, or a
/// drill that was refused, whatever AWS has announced is still far off, and gets a drain of its own. That is not so
/// for an instance that is already down.
pub fn is_forced(cx: &Context) -> bool {
    let cause = cx.status.plan.as_ref().and_then(|plan| cx.status.notices.get(&plan.cause));
    let is_own_wish = cx.status.cause == NoticeKind::Request.as_str() || cause.is_some_and(|it| it.refused.is_some());
    matches!(Outlook::of(cx), Outlook::Interrupted | Outlook::Terminated) && !(is_own_wish && cx.power() == Power::On)
}

/// Whether this notice alone makes it sure that the instance will not come back. Maintenance can still be called off.
pub fn is_for_good(notice: &Notice) -> bool {
    notice.fate == Fate::Terminate && notice.kind != NoticeKind::Maintenance
}

/// Brings `status.notices` into line with the spec, and ends the notices that are over.
pub fn follow(cx: &mut Context) {
    let spec = cx.view.spec;
    cx.status.notices.retain(|key, _| spec.notices.contains_key(key));
    for (key, entry) in &spec.notices {
        if !cx.status.notices.contains_key(key) {
            take_up(key, entry, cx);
        }
    }
    hooks::follow(cx);
    for (key, entry) in &spec.notices {
        if cx.status.notices[key].over.is_none()
            && let Some(why) = await_end(key, entry, cx)
        {
            if !entry.ignored && entry.notice.kind != NoticeKind::LaunchHook {
                cx.report(Reason::NoticeOver, format!("{} notice: {}", entry.notice.kind, why.as_str()));
            }
            if entry.notice.kind == NoticeKind::Request && why != Over::Refused {
                cx.status.standby.iter_mut().for_each(|standby| standby.halted = why == Over::Halted);
            }
            cx.status.notices.entry(key.clone()).or_default().over = Some(why.as_str().into());
            cx.writer.hurry();
            // A hook may have kept an earlier notice from being called off.
            cx.step_again();
        }
    }
}

fn take_up(key: &str, entry: &Entry, cx: &mut Context) {
    let notice = &entry.notice;
    let hook = notice.hook.as_ref().map(|_| HookState::Checking);
    let doubted = !entry.ignored && doubts::is_doubtful(notice, cx.now);
    cx.status.notices.insert(key.into(), NoticeStatus { seen: cx.now, hook, doubted, ..NoticeStatus::default() });
    cx.instance.forget_state(cx.now);
    if !entry.ignored {
        let deadline = notice.deadline.map(|deadline| format!(", deadline {deadline}")).unwrap_or_default();
        cx.report(Reason::NoticeReceived, format!("{} notice from {}{deadline}", notice.kind, notice.source));
    }
}

fn await_end(key: &str, entry: &Entry, cx: &mut Context) -> Option<Over> {
    let notice = &entry.notice;
    if cx.status.notices[key].doubted
        && let Some(why) = doubts::resolve(key, notice, cx)
    {
        return Some(why);
    }
    if hooks::state(key, cx).is_some_and(hooks::is_open) {
        return None;
    }
    if has_returned(key, notice, cx) {
        Some(Over::InstanceBack)
    } else if entry.withdrawn {
        Some(Over::Withdrawn)
    } else if cx.status.ignores(key, entry) {
        Some(Over::Ignored)
    } else if notice.kind == NoticeKind::LaunchHook && cx.status.times.finished.is_some() {
        Some(Over::Answered)
    } else if is_called_off(key, cx) {
        Some(Over::Cancelled)
    } else if cx.status.notices[key].refused.is_some() && cx.state().is_finished() && !cx.status.moved {
        Some(Over::Refused)
    } else if notice.kind == NoticeKind::Request && rolls::halts(key, cx) {
        Some(Over::Halted)
    } else {
        (cx.await_time(expiry(key, notice, cx)) && instance::is_up(cx)).then_some(Over::Expired)
    }
}

/// When the notice lapses if the instance is still up: by the plan, or by the host's own limits.
fn expiry(key: &str, notice: &Notice, cx: &Context) -> Time {
    let seen = &cx.status.notices[key];
    let planned = cx.status.plan.as_ref().and_then(|plan| plan.expire.get(key).copied());
    let unplanned = cx.status.provisional.then(|| seen.seen.max(notice.deadline.unwrap_or_default()) + NO_PLAN_TIMEOUT);
    let in_service = cx.instance.lifecycle().is_none_or(|state| state == "InService");
    let unanswered = matches!(seen.hook, Some(HookState::Gone | HookState::Foreign)) && in_service;
    let unanswered = unanswered.then(|| seen.hook_closed.unwrap_or(seen.seen) + UNANSWERED_HOOK_TIMEOUT);
    [planned, unplanned, unanswered].into_iter().flatten().min().unwrap_or(Time::MAX)
}

/// Whether somebody has lifted our cordon since the drain finished.
pub fn is_uncordoned(cx: &Context) -> bool {
    let ours = cx.status.marks.cordon && cx.status.has(ConditionType::Cordoned);
    cx.state().is_finished() && ours && cx.node().is_some_and(|node| !node.cordoned)
}

/// An operator calls a drain off with `spec.cancel`, or by deleting the Drain. Lifting our cordon does so too, unless the
/// instance is bound to end: other controllers lift cordons as well.
fn is_called_off(key: &str, cx: &Context) -> bool {
    let (spec, seen) = (cx.view.spec, cx.status.notices[key].seen);
    let sure = certainty::is_sure_to_end(cx);
    // A later notice outlasts the deletion only for as long as there is something to save.
    let is_moot = !sure || cx.state().is_finished() && cx.power() >= Power::Stopped;
    let deleted = spec.deleted.is_some_and(|deleted| seen <= deleted + DELETION_SLACK || is_moot);
    let uncordoned = is_uncordoned(cx) && Some(seen) <= cx.status.times.finished && !certainty::is_bound_to_end(cx);
    // Auto Scaling takes the instance once its hook is answered, so that drain has to be seen through.
    let binds = |(key, notice): (&String, &Notice)| {
        let answered = |state: &HookState| *state == HookState::Answered && notice.fate == Fate::Terminate;
        notice.kind == NoticeKind::TerminationHook
            && hooks::state(key, cx).is_some_and(|state| hooks::is_open(state) || answered(state))
    };
    (spec.cancel || deleted || uncordoned) && !cx.notices().any(binds)
}

/// Whether the instance has been through what the notice announced, and is in service again.
fn has_returned(key: &str, notice: &Notice, cx: &Context) -> bool {
    if matches!(notice.kind, NoticeKind::Request | NoticeKind::LaunchHook | NoticeKind::Running) {
        return false;
    }
    let started_since = instance::latest(cx).is_some_and(|instance| instance.launched > notice.time);
    let back_in_group = cx.status.notices[key].hook_closed.is_some_and(|at| cx.instance.is_in_service_after(at));
    started_since
        || notice.fate != Fate::Terminate
            && (back_in_group || is_return_announced(notice, cx) || has_rebooted_for(key, notice, cx))
}

fn is_return_announced(notice: &Notice, cx: &Context) -> bool {
    let mut later = cx.view.spec.notices.values().map(|entry| &entry.notice).filter(|other| other.time > notice.time);
    later.any(|later| match later.kind {
        NoticeKind::LaunchHook => notice.hook.is_some() || notice.fate == Fate::Stop,
        NoticeKind::Running => notice.fate == Fate::Stop && notice.kind != NoticeKind::Maintenance,
        _ => false,
    })
}

/// Somebody's own reboot ahead of a maintenance window does not count: AWS will still reboot it.
fn has_rebooted_for(key: &str, notice: &Notice, cx: &Context) -> bool {
    let (status, times) = (&*cx.status, &cx.status.times);
    let drained_for_it = times.started.is_some() && Some(status.notices[key].seen) <= times.started.max(times.finished);
    let rebooted = |(pinned, node): (&NodeRef, &Node)| node.ready && pinned.boot_id != node.boot_id;
    let held_for_it = instance::is_maintenance_window(notice) && status.plan.as_ref().is_some_and(|it| it.cause == key);
    (drained_for_it || held_for_it)
        && notice.deadline.is_none_or(|deadline| deadline <= cx.now)
        && status.node.as_ref().zip(cx.node()).is_some_and(rebooted)
}
