//! When a drain must end, and when haste begins.

use ebbtide_sdk::{Duration, HookState, Notice, NoticeKind, Plan, Time};

use super::step::Step;

/// Before a limit that AWS sets, haste may begin at least this early, whatever the plan says: a spot warning's span.
const LEAST_HASTE: Duration = Duration::minutes(2);
/// A hook is answered this long before heartbeats stop helping.
const HOOK_MARGIN: Duration = Duration::seconds(30);

/// A drain's two ends.
#[derive(Clone, Copy)]
pub struct Limits {
    /// When the plan's timeout runs out.
    pub soft: Time,
    /// When AWS stops waiting.
    pub hard: Time,
    haste: Duration,
    margin: Duration,
}

impl Limits {
    pub fn end(&self) -> Time {
        self.soft.min(self.hard)
    }

    /// From this time on, nothing holds back something that takes `span`.
    pub fn last_call(&self, span: Duration) -> Time {
        let before =
            |end: Time, haste: Duration| if end == Time::MAX { end } else { end - (span + self.margin).min(haste) };
        let soft = if self.haste == Duration::ZERO { Time::MAX } else { before(self.soft, self.haste) };
        soft.min(before(self.hard, self.haste.max(LEAST_HASTE)))
    }

    /// The earliest that anything can be hastened.
    pub fn first_call(&self) -> Time {
        self.last_call(Duration::hours(24))
    }
}

impl Step<'_> {
    pub fn limits(&self, plan: &Plan) -> Limits {
        let soft = self.machine.status.times.started.map_or(Time::MAX, |started| started + plan.timeout);
        // A launching instance may be stopped for a while yet.
        let down = self.is_gone() || !plan.await_ready && soft != Time::MAX && self.is_down();
        let hard = if down { self.deadline().min(self.now) } else { self.deadline() };
        Limits { soft, hard, haste: plan.haste, margin: plan.margin }
    }

    /// The earliest of AWS's deadlines and the hooks' ends.
    pub fn deadline(&self) -> Time {
        let waiting = self.has_open_hook();
        // A launch that has gone ahead ends the wait for it, but takes no time from a drain for something else.
        let sets_off = |key: &String, notice: &Notice| {
            notice.kind != NoticeKind::LaunchHook
                || self.machine.status.plan.as_ref().is_some_and(|it| it.cause == *key)
        };
        let ends = self.live().flat_map(|(key, notice)| {
            let hook_end = match self.hook_state(key) {
                Some(HookState::Waiting) => self.view.hooks.get(key).and_then(|hook| Some(hook.expires? - HOOK_MARGIN)),
                Some(HookState::Gone) if !waiting && sets_off(key, notice) => {
                    self.machine.status.notices[key].hook_closed
                }
                _ => None,
            };
            [notice.deadline, hook_end]
        });
        ends.flatten().min().unwrap_or(Time::MAX)
    }

    /// Whether AWS's deadline is about as near as a spot warning's.
    pub fn is_pressed(&self) -> bool {
        self.deadline() <= self.now + LEAST_HASTE + LEAST_HASTE
    }
}
