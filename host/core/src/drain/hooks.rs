//! Lifecycle hooks: following their keepers, and answering them.

use ebbtide_sdk::{HookResult, HookState, Time};

use super::step::Step;
use super::{Effect, Outcome, Reason, Task};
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

impl<'a> Step<'a> {
    fn open_hooks(&self) -> Vec<(&'a String, &'a Entry)> {
        open_hooks(self.view.spec, &self.machine.status).collect()
    }

    pub fn follow_hooks(&mut self) {
        for (key, _) in self.open_hooks() {
            // An answer that is under way decides how the hook ended.
            if let Some(hook) = self.view.hooks.get(key).filter(|hook| hook.state != HookState::Checking)
                && !self.machine.tasks.get(&Task::Answer(key.clone())).under_way
            {
                self.set_hook(key, hook.state.clone());
            }
        }
    }

    fn set_hook(&mut self, key: &str, state: HookState) {
        let hook = self.view.spec.notices.get(key).and_then(|entry| entry.notice.hook.as_ref());
        let (Some(hook), Some(seen)) = (hook, self.machine.status.notices.get_mut(key)) else { return };
        let was_waiting = seen.hook.replace(state.clone()) == Some(HookState::Waiting);
        if matches!(state, HookState::Answered | HookState::Gone) {
            seen.hook_closed = Some(self.now);
        }
        // After the drain, a hook that is gone was most likely answered by a call whose reply was lost.
        let early = self.machine.status.times.drained.is_none();
        match state {
            HookState::Answered => self.report(Reason::HookAnswered, format!("answered hook {}", hook.name)),
            HookState::Gone if was_waiting && early => {
                self.report(Reason::HookLost, format!("hook {} expired, or somebody else answered it", hook.name));
            }
            _ => {}
        }
    }

    /// Answers the open hooks. True once none is left. How the drain went is no concern of an ignored notice's.
    pub fn answer_hooks(&mut self, result: &HookResult) -> bool {
        let open = self.open_hooks();
        for (key, entry) in &open {
            self.answer(key, if entry.ignored { &HookResult::Continue } else { result });
        }
        open.is_empty()
    }

    fn answer(&mut self, key: &str, result: &HookResult) {
        if self.view.hooks.get(key).is_some_and(|hook| hook.state == HookState::Waiting) {
            self.start(Task::Answer(key.into()), Effect::Answer { key: key.into(), result: result.clone() });
        }
    }

    /// The hook of an ignored notice is let go at once, unless that would cut short a drain for another notice.
    pub fn answer_ignored_hooks(&mut self) {
        let status = &self.machine.status;
        let idle = status.plan.is_some() && (status.times.queued.is_none() || status.times.finished.is_some());
        if idle && self.plan_is_for_these_notices() || self.live().next().is_none() {
            for (key, _) in self.open_hooks().into_iter().filter(|(_, entry)| entry.ignored) {
                self.answer(key, &HookResult::Continue);
            }
        }
    }

    pub fn hook_answered(&mut self, key: &str, outcome: Outcome) {
        match outcome {
            Outcome::Done => self.set_hook(key, HookState::Answered),
            Outcome::Refused(_) => self.set_hook(key, HookState::Gone),
            _ => {}
        }
    }

    pub fn has_open_hook(&self) -> bool {
        !self.open_hooks().is_empty()
    }

    /// Whether a notice that is acted on, and was first seen at this time or later, has an open hook.
    pub fn has_open_hook_since(&self, time: Time) -> bool {
        let seen = |key: &String| self.machine.status.notices.get(key).map_or(self.now, |notice| notice.seen);
        self.open_hooks().iter().any(|(key, entry)| !entry.ignored && seen(key) >= time)
    }
}
