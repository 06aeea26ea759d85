//! A drain's lifecycle hooks: following their heartbeats, and answering them.

use ebbtide_sdk::{HookResult, HookState, NoticeKind, Time};

use super::{Context, Effect, Outcome, Reason, Task, brakes, planner};
use crate::record::{Entry, Spec, Status};

/// Whether a hook in this state may still need our answer.
pub fn is_open(state: &HookState) -> bool {
    matches!(state, HookState::Checking | HookState::Waiting)
}

/// The notices of a Drain whose hooks may still need our answer, by key.
pub fn open_hooks<'a>(spec: &'a Spec, status: &Status) -> impl Iterator<Item = (&'a String, &'a Entry)> {
    spec.notices.iter().filter(|(key, entry)| {
        let seen = status.notices.get(*key);
        entry.notice.hook.is_some()
            && seen.is_none_or(|seen| seen.over.is_none() && seen.hook.as_ref().is_some_and(is_open))
    })
}

fn open<'a>(cx: &Context<'a>) -> Vec<(&'a String, &'a Entry)> {
    open_hooks(cx.view.spec, cx.status).collect()
}

pub fn state<'c>(key: &str, cx: &'c Context) -> Option<&'c HookState> {
    cx.status.notices.get(key)?.hook.as_ref()
}

pub fn any_open(cx: &Context) -> bool {
    open_hooks(cx.view.spec, cx.status).next().is_some()
}

/// Whether a notice that is acted on, and was first seen at this time or later, has an open hook.
pub fn any_open_since(time: Time, cx: &Context) -> bool {
    let is_acted_on = |key: &str, entry| !cx.status.ignores(key, entry) && !is_doubted(key, cx);
    let seen = |key: &String| cx.status.notices.get(key).map_or(cx.now, |notice| notice.seen);
    open_hooks(cx.view.spec, cx.status).any(|(key, entry)| is_acted_on(key, entry) && seen(key) >= time)
}

fn is_doubted(key: &str, cx: &Context) -> bool {
    cx.status.notices.get(key).is_some_and(|notice| notice.doubted)
}

/// Takes in what the heartbeats have found out.
pub fn follow(cx: &mut Context) {
    for (key, _) in open(cx) {
        // An answer that is under way decides how the hook ended.
        if let Some(hook) = cx.view.hooks.get(key).filter(|hook| hook.state != HookState::Checking)
            && !cx.tasks.get(&Task::Answer(key.clone())).under_way
        {
            set_state(key, hook.state.clone(), cx);
        }
    }
}

fn set_state(key: &str, state: HookState, cx: &mut Context) {
    let hook = cx.view.spec.notices.get(key).and_then(|entry| entry.notice.hook.as_ref());
    let (Some(hook), Some(seen)) = (hook, cx.status.notices.get_mut(key)) else { return };
    let was_waiting = seen.hook.replace(state.clone()) == Some(HookState::Waiting);
    if matches!(state, HookState::Answered | HookState::Gone) {
        seen.hook_closed = Some(cx.now);
    }
    // After the drain, a hook that is gone was most likely answered by a call whose reply was lost.
    let early = cx.status.times.drained.is_none();
    match state {
        HookState::Answered => cx.report(Reason::HookAnswered, format!("answered hook {}", hook.name)),
        HookState::Gone if was_waiting && early => {
            cx.report(Reason::HookLost, format!("hook {} expired, or somebody else answered it", hook.name));
        }
        _ => {}
    }
}

/// Answers the open hooks. That of an ignored notice gets `CONTINUE`, however the drain went.
pub fn answer_all(result: &HookResult, cx: &mut Context) {
    for (key, entry) in open(cx) {
        if cx.status.ignores(key, entry) {
            release_ignored(key, entry, cx);
        } else {
            answer(key, result, cx);
        }
    }
}

/// The hook of an ignored notice is let go at once, unless that would cut short a drain for another notice.
pub fn answer_ignored(cx: &mut Context) {
    let idle = cx.status.plan.is_some() && (cx.status.times.queued.is_none() || cx.status.times.finished.is_some());
    if idle && planner::is_for_these_notices(cx) || cx.notices().next().is_none() {
        for (key, entry) in open(cx) {
            if cx.status.ignores(key, entry) {
                release_ignored(key, entry, cx);
            }
        }
    }
}

/// The answer to a termination hook stops every pod of the node, so a pause holds it back.
fn release_ignored(key: &str, entry: &Entry, cx: &mut Context) {
    if entry.notice.kind == NoticeKind::LaunchHook || brakes::await_resume(cx).is_none() {
        answer(key, &HookResult::Continue, cx);
    }
}

fn answer(key: &str, result: &HookResult, cx: &mut Context) {
    if cx.view.hooks.get(key).is_some_and(|hook| hook.state == HookState::Waiting) {
        cx.start(Task::Answer(key.into()), Effect::Answer { key: key.into(), result: result.clone() });
    }
}

pub fn finish(key: &str, outcome: &Outcome, cx: &mut Context) {
    match outcome {
        Outcome::Done => set_state(key, HookState::Answered, cx),
        Outcome::Refused(_) => set_state(key, HookState::Gone, cx),
        _ => {}
    }
}
