//! No pod moves until every node that is known to leave is cordoned, so that none has to move twice.

use ebbtide_sdk::{Duration, Time};

use crate::drain::base::{Facts, LASTING_FAILURES, Outbox, Task, Wait};
use crate::fleet::Barriers;

/// How long pods wait for a cordon that neither lands nor fails: the node's own, or another's. A busy API server is
/// slow for all of them.
const CORDON_TIMEOUT: Duration = Duration::seconds(30);
/// How long they wait for other nodes when AWS's deadline is near.
const URGENT_CORDON_TIMEOUT: Duration = Duration::seconds(3);

#[derive(Debug, Default)]
pub struct OwnCordon {
    /// When the wait began, by the drain's clock. That need not be the drain's start: a launch can turn into a drain.
    since: Option<Time>,
}

impl OwnCordon {
    /// Awaits this node's cordon, and the record of the drain's start.
    pub fn await_it(&mut self, is_start_stored: bool, facts: &Facts, out: &mut Outbox) -> Option<Wait> {
        let failing = out.tasks.failures(&Task::Mark).max(out.tasks.failures(&Task::Store)) >= LASTING_FAILURES;
        let ready = facts.is_closed() && out.await_write(is_start_stored);
        self.since = (!ready).then(|| self.since.unwrap_or(facts.clock()));
        (!failing && !out.await_time(self.since? + facts.extended + CORDON_TIMEOUT)).then_some(Wait::Cordon)
    }
}

pub fn await_other_cordons(barriers: &mut Barriers, facts: &Facts, out: &mut Outbox) -> Option<Wait> {
    barriers.set_uncordoned(facts.instance_id, false);
    let until = facts.started + if facts.horizon.is_urgent { URGENT_CORDON_TIMEOUT } else { CORDON_TIMEOUT };
    let waiting = facts.now < until && !barriers.await_cordons(facts.instance_id) && !out.await_time(until);
    waiting.then_some(Wait::OtherCordons)
}
