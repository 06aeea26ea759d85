//! When a drain must end, and when haste begins.

use ebbtide_sdk::{Duration, HookState, Notice, NoticeKind, Plan, Time};

use super::instance::Power;
use super::{Context, brakes, certainty, hooks};

/// Before a limit that AWS sets, haste may begin at least this early, whatever the plan says: a spot warning's span.
pub const LEAST_HASTE: Duration = Duration::minutes(2);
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
    pub fn of(plan: &Plan, cx: &Context) -> Self {
        let started = cx.status.times.started;
        let soft =
            started.zip(brakes::extension(cx)).map_or(Time::MAX, |(started, more)| started + plan.timeout + more);
        let down = match cx.power() {
            Power::On => false,
            // A launching instance may be stopped for a while yet.
            Power::GoingDown | Power::Stopped => !plan.await_ready && started.is_some(),
            Power::Gone => true,
        };
        let hard = if down { deadline(cx).min(cx.now) } else { deadline(cx) };
        Self { soft, hard, haste: plan.haste, margin: plan.margin }
    }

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

    /// When something that takes `span` has to begin, also in a drain that knows no haste.
    pub fn latest_start(&self, span: Duration) -> Time {
        let by_timeout = self.haste == Duration::ZERO && self.soft != Time::MAX;
        self.last_call(span).min(if by_timeout { self.soft - (span + self.margin) } else { Time::MAX })
    }

    /// The earliest that anything can be hastened.
    pub fn first_call(&self) -> Time {
        self.last_call(Duration::hours(24))
    }
}

/// The earliest of AWS's deadlines and the hooks' ends.
pub fn deadline(cx: &Context) -> Time {
    let waiting = hooks::any_open(cx);
    // A launch that has gone ahead ends the wait for it, but takes no time from a drain for something else.
    let ends_this_drain = |key: &String, notice: &Notice| {
        notice.kind != NoticeKind::LaunchHook || cx.status.plan.as_ref().is_some_and(|plan| plan.cause == *key)
    };
    let ends = cx.notices().flat_map(|(key, notice)| {
        let hook_end = match hooks::state(key, cx) {
            Some(HookState::Waiting) => cx.view.hooks.get(key).and_then(|hook| Some(hook.expires? - HOOK_MARGIN)),
            Some(HookState::Gone) if !waiting && ends_this_drain(key, notice) => cx.status.notices[key].hook_closed,
            _ => certainty::disguised_deadline(key, notice, cx),
        };
        [notice.deadline.filter(|_| !certainty::has_lapsed(key, notice, cx)), hook_end]
    });
    ends.flatten().min().unwrap_or(Time::MAX)
}

/// Whether AWS's deadline is about as near as a spot warning's.
pub fn is_urgent(cx: &Context) -> bool {
    deadline(cx) <= cx.now + LEAST_HASTE + LEAST_HASTE
}
