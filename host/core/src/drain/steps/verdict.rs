//! Deciding when draining is over: because nothing is left, time is up, or an action has failed.

use ebbtide_sdk::{Duration, OnTimeout, Plan, Time};

use super::{Role, Step};
use crate::drain::limits::Limits;
use crate::drain::notices;
use crate::drain::wait::Wait;
use crate::drain::{Context, Reason};
use crate::record::{ConditionType, Phase};

/// Once time is up, how long the last tries of evictions and marks may still take.
const LAST_TRIES_TIMEOUT: Duration = Duration::seconds(15);

/// Why draining is over. The names are the reasons of the `Drained` condition.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Drained,
    NotEvicting,
    TimedOut,
    Failed,
}

/// A failed action stops the drain where it is, unless AWS takes the instance anyway.
pub fn is_aborted(cx: &Context) -> bool {
    cx.status.failure.is_some() && !notices::is_forced(cx)
}

fn conclude(verdict: Verdict, cx: &mut Context) {
    cx.status.times.drained = Some(cx.now);
    cx.status.bypass_at.clear();
    cx.set_condition(ConditionType::Drained, verdict == Verdict::Drained, &format!("{verdict:?}"));
    if verdict == Verdict::Drained {
        cx.report_once(Reason::Drained, "the pods have left".into());
    }
}

#[derive(Debug, Default)]
pub struct StopIfFailed;

impl Step for StopIfFailed {
    fn poll(&mut self, _: &Plan, cx: &mut Context) -> Option<Wait> {
        if is_aborted(cx) {
            conclude(Verdict::Failed, cx);
        }
        None
    }
}

/// Keeps the time since which the node has been empty, from which the later waits count.
#[derive(Debug, Default)]
pub struct NoteEmptied;

impl Step for NoteEmptied {
    fn poll(&mut self, _: &Plan, cx: &mut Context) -> Option<Wait> {
        let empty = cx.first_wait(&[Role::Gate, Role::Essential]).is_none();
        cx.status.times.emptied = empty.then(|| cx.status.times.emptied.unwrap_or(cx.now));
        None
    }
}

#[derive(Debug, Default)]
pub struct Conclude {
    /// When this machine first found the drain's time up.
    overdue: Option<Time>,
}

impl Step for Conclude {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let overdue = cx.await_time(Limits::of(plan, cx).end());
        let done = if plan.evict { Verdict::Drained } else { Verdict::NotEvicting };
        let essential = cx.first_wait(&[Role::Essential]);
        let Some(wait) = essential.or(cx.first_wait(&[Role::Gate, Role::Optional])).cloned() else {
            conclude(done, cx);
            return None;
        };
        // Load balancers and volumes often outlast a spot warning. That is no failure once the pods are safe.
        let harmless = essential.is_none() && notices::is_forced(cx);
        cx.set_phase(Phase::Draining, &format!("waiting {wait}"));
        if overdue && self.await_last_tries(cx) {
            if !harmless && plan.on_timeout == OnTimeout::Fail {
                fail(&wait, cx);
            }
            conclude(if harmless { done } else { Verdict::TimedOut }, cx);
        }
        None
    }

    fn restart(&mut self, _: &mut Context) {
        self.overdue = None;
    }
}

impl Conclude {
    fn await_last_tries(&mut self, cx: &mut Context) -> bool {
        let since = *self.overdue.get_or_insert(cx.now);
        let trying = cx.waits.iter().any(|(_, wait)| matches!(wait, Wait::Pods { untried: true, .. } | Wait::Marks));
        !trying || cx.await_time(since + LAST_TRIES_TIMEOUT)
    }
}

fn fail(wait: &Wait, cx: &mut Context) {
    let message = format!("time ran out while waiting {wait}");
    if cx.status.pods_left > 0 {
        cx.report(Reason::DeadlineMissed, message.clone());
    }
    cx.status.failure.get_or_insert(message);
}
