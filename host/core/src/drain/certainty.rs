//! How sure and how near the instance's end is. Only that can take a drain past a pause, the ceiling or a budget.

use ebbtide_sdk::{Duration, Fate, HookState, Notice, NoticeKind, Time};

use super::instance::Power;
use super::{Context, hooks, limits};

/// How long after its deadline AWS may still be about to act.
pub const DEADLINE_SLACK: Duration = Duration::minutes(1);
/// No end is near before this, or a plan's haste could lift the pause and the ceiling.
const FARTHEST: Duration = Duration::minutes(10);

/// Whether the notice's deadline had long passed before there was a drain for it. It then calls for no haste: AWS has
/// had its chance, and may act in a minute or in a week.
pub fn has_lapsed(key: &str, notice: &Notice, cx: &Context) -> bool {
    let seen = cx.status.notices.get(key).map_or(cx.now, |notice| notice.seen);
    notice.deadline.is_some_and(|deadline| deadline + DEADLINE_SLACK < seen.max(cx.started()))
}

/// Whether an operator has made the notice up, to see what a real one would do.
pub fn is_drill(notice: &Notice) -> bool {
    notice.detail(crate::record::DRILL).is_some()
}

/// From when on this notice makes it sure that the instance stops or ends soon.
fn sure_from(key: &str, notice: &Notice, cx: &Context) -> Option<Time> {
    use NoticeKind::{CapacityReclaim, Maintenance, Spot, Stopping, Terminated, TerminationHook};
    match notice.kind {
        _ if has_lapsed(key, notice, cx) || is_drill(notice) => None,
        Spot | CapacityReclaim | TerminationHook | Stopping | Terminated => Some(Time::default()),
        Maintenance if matches!(notice.fate, Fate::Stop | Fate::Terminate) => Some(near(notice.deadline?, cx)),
        _ => None,
    }
}

/// From when on an end at this time counts as near.
fn near(end: Time, cx: &Context) -> Time {
    end - cx.status.plan.as_ref().map(|plan| plan.haste).unwrap_or_default().clamp(limits::LEAST_HASTE, FARTHEST)
}

fn earliest_end(cx: &Context) -> Time {
    let by_notices = cx.notices().filter_map(|(key, notice)| sure_from(key, notice, cx)).min();
    if cx.power() == Power::On { by_notices.unwrap_or(Time::MAX) } else { Time::default() }
}

/// Whether the instance is sure to stop or end soon.
pub fn is_sure_to_end(cx: &Context) -> bool {
    earliest_end(cx) <= cx.now
}

/// Whether it is, or will be once a stop or a retirement that AWS has scheduled draws near.
pub fn is_bound_to_end(cx: &Context) -> bool {
    earliest_end(cx) != Time::MAX
}

/// Awaits the moment from which [`is_sure_to_end`] holds.
pub fn await_end(cx: &mut Context) -> bool {
    cx.await_time(earliest_end(cx))
}

/// Awaits the moment from which AWS is about to act, and we cannot make it wait. A hook of ours makes it wait until
/// heartbeats stop helping.
pub fn await_imminence(cx: &mut Context) -> bool {
    let unstoppable = cx.notices().any(|(key, notice)| match notice.kind {
        NoticeKind::TerminationHook => !hooks::state(key, cx).is_some_and(hooks::is_open),
        NoticeKind::Maintenance => false,
        _ => sure_from(key, notice, cx).is_some(),
    });
    let deadline = limits::deadline(cx);
    unstoppable || cx.power() != Power::On || deadline != Time::MAX && cx.await_time(near(deadline, cx))
}

/// Whether a plan's wish to delete pods past their budgets is granted.
pub fn may_bypass(cause: &str, cx: &Context) -> bool {
    let lapsed = cx.notices().any(|(key, notice)| key == cause && has_lapsed(key, notice, cx));
    // On a machine that is already down, a deletion buys the pod no grace.
    cx.power() == Power::On && (!lapsed || is_sure_to_end(cx))
}

/// The deadline of a spot warning that came disguised as a hook.
pub fn disguised_deadline(key: &str, notice: &Notice, cx: &Context) -> Option<Time> {
    let disguised =
        notice.kind == NoticeKind::TerminationHook && hooks::state(key, cx) == Some(&HookState::Unrecognised);
    disguised.then(|| notice.time + limits::LEAST_HASTE)
}
