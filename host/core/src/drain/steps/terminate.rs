//! Having Auto Scaling terminate the instance, where the plan asks for that.

use ebbtide_sdk::{HookState, InstanceState, NoticeKind, Plan, Terminate};

use super::Step;
use crate::drain::instance::Power;
use crate::drain::wait::Wait;
use crate::drain::{Context, Effect, Outcome, Reason, Task, hooks};
use crate::record::ConditionType;

/// How often the call may fail.
const TRIES: u32 = 8;

/// The plan's wish, unless it has been dealt with or the instance is on its way out already.
pub fn outstanding<'p>(plan: &'p Plan, cx: &Context) -> Option<&'p Terminate> {
    let hooked = cx.notices().any(|(key, notice)| {
        notice.kind == NoticeKind::TerminationHook && hooks::state(key, cx) != Some(&HookState::Unrecognised)
    });
    let ends = cx.power() == Power::Gone || cx.instance.state() == Some(&InstanceState::ShuttingDown);
    let open = cx.status.times.terminated.is_none() && !hooked && !ends;
    // An instance that has merely stopped is too late for an early call, but one that was asked for is still due.
    plan.terminate.as_ref().filter(|how| open && (!how.early || cx.power() == Power::On))
}

/// At the start of the drain, so that the replacement launches at once.
#[derive(Debug, Default)]
pub struct Early;

impl Step for Early {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let how = outstanding(plan, cx).filter(|how| how.early)?;
        cx.start(Task::Terminate, Effect::Terminate(how.clone()));
        None
    }
}

/// Once the node is drained. It also hears how an [`Early`] call went.
#[derive(Debug, Default)]
pub struct AfterDrain;

impl Step for AfterDrain {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let drained = cx.status.has(ConditionType::Drained) && cx.status.failure.is_none();
        let how = outstanding(plan, cx).filter(|_| drained)?;
        if cx.status.leaving_standby().is_none() {
            cx.start(Task::Terminate, Effect::Terminate(how.clone()));
        }
        (!how.early).then_some(Wait::Termination)
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        let cause = match outcome {
            _ if *task != Task::Terminate => return,
            Outcome::Failed(_) if cx.tasks.failures(task) < TRIES => return,
            Outcome::Failed(cause) | Outcome::Refused(cause) => Some(cause),
            Outcome::Done => None,
            // Auto Scaling is still moving the instance, and is asked again.
            _ => return,
        };
        cx.status.times.terminated = Some(cx.now);
        let early = cx.status.plan.as_ref().and_then(|plan| plan.terminate.as_ref()).is_none_or(|how| how.early);
        match cause {
            None => cx.report(Reason::TerminationRequested, "asked Auto Scaling to terminate the instance".into()),
            Some(cause) if !early => cx.status.failure = Some(format!("drained, but not terminated: {cause}")),
            Some(_) => {}
        }
    }

    fn restart(&mut self, cx: &mut Context) {
        forget_failed_call(cx);
    }
}

/// A new plan has another cause, or another wish about termination.
pub fn renew(plan: &Plan, cx: &mut Context) {
    // An instance can outlive a termination in a warm pool, so a request that came after one is due all the same.
    let seen = cx.status.notices.get(&plan.cause).map(|notice| notice.seen);
    if plan.terminate.as_ref().is_some_and(|how| !how.early) && seen > cx.status.times.terminated {
        cx.tasks.forget(|task| *task == Task::Terminate);
    }
    forget_failed_call(cx);
}

/// A call that failed for one notice is no answer to the next. A new leader cannot tell, and repeats it harmlessly.
fn forget_failed_call(cx: &mut Context) {
    if !cx.tasks.get(&Task::Terminate).done {
        cx.status.times.terminated = None;
        cx.tasks.forget(|task| *task == Task::Terminate);
    }
}
