//! Having Auto Scaling terminate the instance, where the plan asks for that.

use ebbtide_sdk::{HookState, InstanceState, NoticeKind, Plan, Terminate, Time};

use crate::drain::base::{Facts, Outbox, Outcome, Reason, Task};
use crate::notice::{InForce, Power};

/// The plan's wish, unless it has been dealt with or the instance is on its way out already. `state` is EC2's word.
pub fn outstanding<'p>(plan: &'p Plan, state: Option<&InstanceState>, facts: &Facts) -> Option<&'p Terminate> {
    let is_hook =
        |it: &InForce| it.notice.kind == NoticeKind::TerminationHook && it.hook != Some(HookState::Unrecognised);
    let ends = facts.power == Power::Gone || state == Some(&InstanceState::ShuttingDown);
    let open = facts.times.terminated.is_none() && !facts.notices.iter().any(is_hook) && !ends;
    // An instance that has merely stopped is too late for an early call, but one that was asked for is still due.
    plan.terminate.as_ref().filter(|how| open && (!how.early || facts.power == Power::On))
}

/// Notes in `terminated` that the call is over, and says why that fails the drain, if it does.
pub fn finish(outcome: &Outcome, terminated: &mut Option<Time>, facts: &Facts, out: &mut Outbox) -> Option<String> {
    let error = out.tasks.final_error(&Task::Terminate, outcome);
    if let Outcome::Done = outcome {
        out.report(Reason::TerminationRequested, "asked Auto Scaling to terminate the instance".into());
    } else if error.is_none() {
        return None;
    }
    *terminated = Some(facts.now);
    let early = facts.plan.as_ref().and_then(|plan| plan.terminate.as_ref()).is_none_or(|how| how.early);
    error.filter(|_| !early).map(|cause| format!("drained, but not terminated: {cause}"))
}

/// A call that failed for one notice is no answer to the next. A new leader cannot tell, and repeats it harmlessly.
/// An instance can outlive a termination in a warm pool, so one that is `requested` after a call is due all the same.
pub fn renew(requested: Option<Time>, terminated: &mut Option<Time>, out: &mut Outbox) {
    if requested > *terminated {
        out.tasks.forget(|task| *task == Task::Terminate);
    }
    if !out.tasks.is_done(&Task::Terminate) {
        *terminated = None;
        out.tasks.forget(|task| *task == Task::Terminate);
    }
}
