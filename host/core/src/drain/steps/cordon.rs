//! No pod moves until every node that is known to leave is cordoned, so that none has to move twice.

use ebbtide_sdk::{Duration, Plan, Time};

use super::Step;
use crate::drain::tasks::LASTING_FAILURES;
use crate::drain::wait::Wait;
use crate::drain::{Context, Task, limits};

/// How long pods wait for a cordon that neither lands nor fails: the node's own, or another's. A busy API server is
/// slow for all of them.
const CORDON_TIMEOUT: Duration = Duration::seconds(30);
/// How long they wait for other nodes when AWS's deadline is near.
const URGENT_CORDON_TIMEOUT: Duration = Duration::seconds(3);

/// Awaits this node's cordon, and the record of the drain's start.
#[derive(Debug, Default)]
pub struct AwaitOwn {
    /// When the wait began, by the drain's clock, which stands still in a pause. That need not be the drain's start: a
    /// launch can turn into a drain.
    since: Option<Time>,
}

impl Step for AwaitOwn {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let failing = cx.tasks.failures(&Task::Mark).max(cx.tasks.failures(&Task::Store)) >= LASTING_FAILURES;
        let closed = cx.node()?.cordoned || !plan.marks.cordon;
        let ready = closed && cx.await_record(|stored| stored.times.started.is_some());
        let extended = cx.status.extended;
        self.since = (!ready).then(|| self.since.unwrap_or(cx.now - extended));
        (!failing && !cx.await_time(self.since? + extended + CORDON_TIMEOUT)).then_some(Wait::Cordon)
    }

    fn restart(&mut self, _: &mut Context) {
        self.since = None;
    }
}

/// Awaits the cordons of the other leaving nodes.
#[derive(Debug, Default)]
pub struct AwaitOthers;

impl Step for AwaitOthers {
    fn poll(&mut self, _: &Plan, cx: &mut Context) -> Option<Wait> {
        cx.fleet.set_uncordoned(cx.instance_id, false);
        let until = cx.started() + if limits::is_urgent(cx) { URGENT_CORDON_TIMEOUT } else { CORDON_TIMEOUT };
        let waiting = cx.now < until && !cx.fleet.await_cordons(cx.instance_id) && !cx.await_time(until);
        waiting.then_some(Wait::OtherCordons)
    }
}
