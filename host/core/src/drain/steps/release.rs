//! Answering the hooks, and giving the drain its final phase.

use ebbtide_sdk::{Duration, NoticeKind, Plan};

use super::{Role, Step};
use crate::drain::limits::Limits;
use crate::drain::wait::Wait;
use crate::drain::{Context, Reason, hooks};
use crate::record::{ConditionType, Phase};

/// How long past the drain's end its hooks are still tried. By then Auto Scaling has long gone ahead.
const ANSWER_TIMEOUT: Duration = Duration::hours(2);

#[derive(Debug, Default)]
pub struct AnswerHooks;

impl Step for AnswerHooks {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        if let Some(wait) = cx.first_wait(&[Role::Next]) {
            cx.set_phase(Phase::Releasing, &format!("waiting {wait}"));
            return None;
        }
        let result = if cx.status.failure.is_some() { &plan.hook_result_on_failure } else { &plan.hook_result };
        hooks::answer_all(result, cx);
        let gives_up = cx.status.times.drained.unwrap_or(cx.now).max(Limits::of(plan, cx).soft) + ANSWER_TIMEOUT;
        if hooks::any_open(cx) && !cx.await_time(gives_up) {
            cx.set_phase(Phase::Releasing, "answering the hook");
        } else {
            finish(plan, cx);
        }
        None
    }
}

fn finish(plan: &Plan, cx: &mut Context) {
    cx.status.times.finished = Some(cx.now);
    // Some notices end with their drain.
    cx.step_again();
    let (phase, reason, message) = match cx.status.failure.clone() {
        Some(failure) => (Phase::Failed, Reason::DrainFailed, failure),
        None if cx.status.has(ConditionType::Drained) => (Phase::Completed, Reason::DrainCompleted, "drained".into()),
        None => (Phase::Completed, Reason::DrainCompleted, plan.reason.clone()),
    };
    cx.set_phase(phase, &message);
    cx.report_once(reason, message);
}

/// A launch is over once its hook is answered, which takes one more step to see.
#[derive(Debug, Default)]
pub struct EndLaunch;

impl Step for EndLaunch {
    fn poll(&mut self, _: &Plan, cx: &mut Context) -> Option<Wait> {
        if cx.notices().any(|(_, notice)| notice.kind == NoticeKind::LaunchHook) && !hooks::any_open(cx) {
            cx.step_again();
        }
        None
    }
}

/// Whether the drain's result is on record, so that a step that may end this very process can be taken.
pub fn is_result_stored(cx: &Context) -> bool {
    let stored = cx.writer.stored();
    stored.times.finished.is_some() && stored.runs == cx.status.runs
}
