//! A drain's lifecycle hooks: following their heartbeats, and answering them.

use ebbtide_sdk::{HookResult, HookState, NoticeKind, Time};

use crate::drain::base::{Effect, Facts, Outbox, Reason, Task};
use crate::drain::brakes;
use crate::notice::{Statuses, ignores, open_hooks};

/// Whether a notice that is acted on, and was first seen at this time or later, has an open hook.
pub fn any_open_since(time: Time, statuses: &Statuses, facts: &Facts) -> bool {
    open_hooks(facts.view.spec, statuses)
        .any(|(key, _)| facts.notices.iter().any(|it| it.key == key && it.seen >= time))
}

/// Takes in what the heartbeats have found out.
pub fn follow(statuses: &mut Statuses, facts: &Facts, out: &mut Outbox) {
    for (key, _) in Vec::from_iter(open_hooks(facts.view.spec, statuses)) {
        // An answer that is under way decides how the hook ended.
        if let Some(hook) = facts.view.hooks.get(key).filter(|hook| hook.state != HookState::Checking)
            && !out.tasks.is_under_way(&Task::Answer(key.clone()))
        {
            set_state(key, hook.state.clone(), statuses, facts, out);
        }
    }
}

pub fn set_state(key: &str, state: HookState, statuses: &mut Statuses, facts: &Facts, out: &mut Outbox) {
    let hook = facts.view.spec.notices.get(key).and_then(|entry| entry.notice.hook.as_ref());
    let (Some(hook), Some(seen)) = (hook, statuses.get_mut(key)) else { return };
    let was_waiting = seen.hook.replace(state.clone()) == Some(HookState::Waiting);
    if matches!(state, HookState::Answered | HookState::Gone) {
        seen.hook_closed = Some(facts.now);
    }
    // After the drain, a hook that is gone was most likely answered by a call whose reply was lost.
    let early = facts.times.drained.is_none();
    match state {
        HookState::Answered => out.report(Reason::HookAnswered, format!("answered hook {}", hook.name)),
        HookState::Gone if was_waiting && early => {
            out.report(Reason::HookLost, format!("hook {} expired, or somebody else answered it", hook.name));
        }
        _ => {}
    }
}

/// Answers the open hooks: those of ignored notices with `CONTINUE`, and the others with `result` if there is one.
pub fn answer(result: Option<&HookResult>, statuses: &Statuses, facts: &Facts, out: &mut Outbox) {
    for (key, entry) in open_hooks(facts.view.spec, statuses) {
        let result = match ignores(statuses, key, entry) {
            false => result,
            // The answer to a termination hook stops every pod of the node, so a pause holds it back.
            true if entry.notice.kind != NoticeKind::LaunchHook && brakes::await_resume(facts, out).is_some() => None,
            true => Some(&HookResult::Continue),
        };
        if let Some(result) =
            result.filter(|_| facts.view.hooks.get(key).is_some_and(|it| it.state == HookState::Waiting))
        {
            out.start(Task::Answer(key.clone()), Effect::Answer { key: key.clone(), result: result.clone() });
        }
    }
}
