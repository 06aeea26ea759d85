//! Which notices are in force, what they mean for the instance, and what ends one.

use ebbtide_sdk::{Fate, HookState, Node, Notice, NoticeKind, Time};

use super::{Context, Reason, hooks, instance};
use crate::record::{ConditionType, Entry, NodeRef, NoticeStatus, Over};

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
        match (cx.notices().any(|(_, notice)| forces(notice)), for_good) {
            (false, false) => Self::Stays,
            (true, false) => Self::Interrupted,
            (true, true) => Self::Terminated,
            (false, true) => Self::TerminatedOnRequest,
        }
    }

    /// Whether AWS takes the instance out of service, whatever we do.
    pub fn is_forced(self) -> bool {
        matches!(self, Self::Interrupted | Self::Terminated)
    }

    /// Whether the instance is sure not to come back.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Terminated | Self::TerminatedOnRequest)
    }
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
            cx.status.notices.entry(key.clone()).or_default().over = Some(why.as_str().into());
            cx.writer.hurry();
        }
    }
}

fn take_up(key: &str, entry: &Entry, cx: &mut Context) {
    let notice = &entry.notice;
    let hook = notice.hook.as_ref().map(|_| HookState::Checking);
    cx.status.notices.insert(key.into(), NoticeStatus { seen: cx.now, hook, ..NoticeStatus::default() });
    cx.instance.forget_state(cx.now);
    if !entry.ignored {
        let deadline = notice.deadline.map(|deadline| format!(", deadline {deadline}")).unwrap_or_default();
        cx.report(Reason::NoticeReceived, format!("{} notice from {}{deadline}", notice.kind, notice.source));
    }
}

fn await_end(key: &str, entry: &Entry, cx: &mut Context) -> Option<Over> {
    let notice = &entry.notice;
    if hooks::state(key, cx).is_some_and(hooks::is_open) {
        return None;
    }
    let expires = cx.status.plan.as_ref().and_then(|plan| plan.expire.get(key).copied()).unwrap_or(Time::MAX);
    if has_returned(key, notice, cx) {
        Some(Over::InstanceBack)
    } else if entry.withdrawn {
        Some(Over::Withdrawn)
    } else if entry.ignored {
        Some(Over::Ignored)
    } else if notice.kind == NoticeKind::LaunchHook && cx.status.times.finished.is_some() {
        Some(Over::Answered)
    } else if is_called_off(key, cx) {
        Some(Over::Cancelled)
    } else {
        (cx.await_time(expires) && instance::is_up(cx)).then_some(Over::Expired)
    }
}

/// An operator calls a drain off with `spec.cancel`, or by lifting our cordon once the drain has finished.
fn is_called_off(key: &str, cx: &Context) -> bool {
    let status = &*cx.status;
    let drained_for_it = cx.state().is_finished() && Some(status.notices[key].seen) <= status.times.finished;
    let lifted =
        status.marks.cordon && status.has(ConditionType::Cordoned) && cx.node().is_some_and(|node| !node.cordoned);
    // Auto Scaling takes the instance once its hook is answered, so that drain has to be seen through.
    let binds = |(key, notice): (&String, &Notice)| {
        let answered = |state: &HookState| *state == HookState::Answered && notice.fate == Fate::Terminate;
        notice.kind == NoticeKind::TerminationHook
            && hooks::state(key, cx).is_some_and(|state| hooks::is_open(state) || answered(state))
    };
    (cx.view.spec.cancel || drained_for_it && lifted) && !cx.notices().any(binds)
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
    drained_for_it
        && notice.deadline.is_none_or(|deadline| deadline <= cx.now)
        && status.node.as_ref().zip(cx.node()).is_some_and(rebooted)
}
