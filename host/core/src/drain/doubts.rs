//! Notices that are not acted on until something bears them out: those that say that the instance is down, and those
//! so old that it should be by now. Meanwhile policies do not see them, and a hook among them is kept alive.

use ebbtide_sdk::{Duration, HookState, InstanceState, Notice, NoticeKind, Time};

use super::certainty::DEADLINE_SLACK;
use super::instance::Power;
use super::{Context, Seen, hooks, instance};
use crate::hook::FRESH;
use crate::record::Over;

/// EC2 is eventually consistent, so it has to call the instance running this long after the notice came.
const CONTRADICTION_TIMEOUT: Duration = Duration::seconds(30);
/// A notice that nothing has borne out by then is dropped, also with AWS out of reach.
const DOUBT_TIMEOUT: Duration = Duration::minutes(15);

/// Whether a notice that is first seen now is in doubt.
pub fn is_doubtful(notice: &Notice, now: Time) -> bool {
    match notice.kind {
        NoticeKind::Stopping | NoticeKind::Terminated => true,
        NoticeKind::Spot | NoticeKind::CapacityReclaim => notice.deadline.is_some_and(|at| at + DEADLINE_SLACK < now),
        NoticeKind::TerminationHook => notice.hook.is_some() && now - notice.time >= FRESH,
        _ => false,
    }
}

pub fn any(cx: &Context) -> bool {
    cx.status.notices.values().any(|notice| notice.doubted && notice.over.is_none())
}

/// Believes the notice if it is borne out, and says why it is over if it is refuted.
pub fn resolve(key: &str, notice: &Notice, cx: &mut Context) -> Option<Over> {
    if await_proof(key, notice, cx) {
        cx.status.notices.entry(key.into()).or_default().doubted = false;
        return None;
    }
    let seen = cx.status.notices[key].seen;
    let checking = hooks::state(key, cx).is_some_and(hooks::is_open);
    if !checking && cx.instance.is_running_after(seen + CONTRADICTION_TIMEOUT) {
        return Some(Over::Contradicted);
    }
    cx.await_time(seen + DOUBT_TIMEOUT).then_some(Over::Expired)
}

fn await_proof(key: &str, notice: &Notice, cx: &mut Context) -> bool {
    let waits = match hooks::state(key, cx) {
        Some(HookState::Waiting) => true,
        Some(HookState::Foreign) => cx.instance.lifecycle().is_some_and(|state| state.ends_with(":Wait")),
        _ => false,
    };
    let ec2_says_up = matches!(cx.instance.state(), Some(InstanceState::Running | InstanceState::Pending));
    // With EC2 silent, the kubelet's silence has to do. A hook needs Auto Scaling's word.
    let lifeless = notice.hook.is_none() && cx.view.node != Seen::Unknown && cx.node().is_none_or(|it| !it.ready);
    waits || cx.power() != Power::On || lifeless && !ec2_says_up && instance::await_look(cx)
}
