//! What ends a notice.

use ebbtide_sdk::{Duration, Fate, HookState, Node, Notice, NoticeKind, Time};

use super::instance::InstanceWatch;
use crate::drain::base::{Facts, MARK_LAG, Outbox};
use crate::notice::{InForce, Power, is_maintenance_window, is_open};
use crate::record::{Changes, Drainer, Entry, NodeRef, NoticeStatus, Over, State};

/// How long the instance may run on after a hook that is not ours to answer, before the hook is taken to have come to
/// nothing.
const UNANSWERED_HOOK_TIMEOUT: Duration = Duration::minutes(15);
/// How long a notice waits for a good plan, past its deadline if it has one.
const NO_PLAN_TIMEOUT: Duration = Duration::hours(24);
/// A deletion's time is given in whole seconds.
const DELETION_SLACK: Duration = Duration::seconds(1);

/// One notice, with all that may show it to be over.
pub struct Case<'c> {
    pub key: &'c str,
    pub entry: &'c Entry,
    pub status: &'c NoticeStatus,
    pub instance: &'c InstanceWatch,
    /// The Node as it was when the drain started.
    pub pinned: Option<&'c NodeRef>,
    /// Somebody has lifted our cordon since the drain finished.
    pub is_uncordoned: bool,
    /// It is a request, and its roll gives the node back.
    pub is_halted: bool,
    pub changes: &'c Changes,
}

impl Case<'_> {
    pub fn await_end(&self, facts: &Facts, out: &mut Outbox) -> Option<Over> {
        let Self { entry, status, .. } = self;
        Some(match () {
            () if is_open(&status.hook) => return None,
            () if self.has_returned(facts) => Over::InstanceBack,
            () if entry.withdrawn => Over::Withdrawn,
            () if entry.ignored || status.ignored => Over::Ignored,
            () if entry.notice.kind == NoticeKind::LaunchHook && facts.times.finished.is_some() => Over::Answered,
            () if self.is_called_off(facts) => Over::Cancelled,
            () if status.refused.is_some() && facts.state.is_finished() && !facts.has_moved => Over::Refused,
            () if self.is_halted => Over::Halted,
            () if let Some(why) = self.await_drainer(facts, out) => why,
            () if out.await_time(self.expiry(facts)) && self.instance.is_up(facts) => Over::Expired,
            () => return None,
        })
    }

    /// Why the tool of an `eviction` notice is no longer at work, once the moves that can be finished have been.
    fn await_drainer(&self, facts: &Facts, out: &mut Outbox) -> Option<Over> {
        let (notice, seen) = (&self.entry.notice, self.status.seen);
        let is_moving =
            || self.changes.relabelled.iter().any(|(uid, it)| !it.is_restoring() && facts.ask(uid).is_some());
        if notice.kind != NoticeKind::Eviction || !out.await_time(seen + MARK_LAG) || is_moving() {
            return None;
        }
        if facts.is_given_back(notice, seen) {
            return Some(Over::GivenBack);
        }
        // A cordon outlasts the tool that set it. A node that it has emptied stays out of service with it, unless the cordon
        // is ours.
        let asks = facts.all_asks().filter(|(_, ask, _)| ask.notice == self.key);
        let silent =
            asks.map(|(_, ask, _)| ask.lapses(notice)).fold(seen + Drainer::of(notice).longest_silence(), Time::max);
        let has_pods_left = || match facts.plan.as_deref().filter(|_| facts.state == State::Draining) {
            Some(plan) => facts.unasked(plan).next().is_some(),
            None => !facts.is_drained && facts.node().is_some(),
        };
        let is_silent = Drainer::of(notice).taint().is_none() && out.await_time(silent);
        (is_silent && (self.changes.marks.cordon || !facts.is_foreign() || has_pods_left())).then_some(Over::Abandoned)
    }

    /// When the notice lapses if the instance is still up: by the plan, or by the host's own limits.
    fn expiry(&self, facts: &Facts) -> Time {
        let NoticeStatus { seen, hook, hook_closed, .. } = self.status;
        let planned = facts.plan.as_ref().and_then(|plan| plan.expire.get(self.key).copied());
        let unplanned = (*seen).max(self.entry.notice.deadline.unwrap_or_default()) + NO_PLAN_TIMEOUT;
        let in_service = self.instance.lifecycle().is_none_or(|state| state == "InService");
        let unanswered = matches!(hook, Some(HookState::Gone | HookState::Foreign)) && in_service;
        let unanswered = unanswered.then(|| hook_closed.unwrap_or(*seen) + UNANSWERED_HOOK_TIMEOUT);
        [planned, facts.is_provisional.then_some(unplanned), unanswered]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(Time::MAX)
    }

    /// An operator calls a drain off with `spec.cancel`, or by deleting the Drain. Lifting our cordon does so too, unless
    /// the instance is bound to end: other controllers lift cordons as well.
    fn is_called_off(&self, facts: &Facts) -> bool {
        let (spec, seen) = (facts.view.spec, self.status.seen);
        // A later notice outlasts the deletion only for as long as there is something to save.
        let is_moot = !facts.is_sure_to_end() || facts.state.is_finished() && facts.power >= Power::Stopped;
        let deleted = spec.deleted.is_some_and(|deleted| seen <= deleted + DELETION_SLACK || is_moot);
        let uncordoned = self.is_uncordoned && Some(seen) <= facts.times.finished && !facts.horizon.is_bound_to_end();
        // Auto Scaling takes the instance once its hook is answered, so that drain has to be seen through.
        let binds = |it: &InForce| {
            let answered = it.hook == Some(HookState::Answered) && it.notice.fate == Fate::Terminate;
            it.notice.kind == NoticeKind::TerminationHook && (is_open(&it.hook) || answered)
        };
        (spec.cancel || deleted || uncordoned) && !facts.notices.iter().any(binds)
    }

    /// Whether the instance has been through what the notice announced, and is in service again.
    fn has_returned(&self, facts: &Facts) -> bool {
        let notice = &self.entry.notice;
        if matches!(
            notice.kind,
            NoticeKind::Request | NoticeKind::LaunchHook | NoticeKind::Running | NoticeKind::Eviction
        ) {
            return false;
        }
        let started_since = self.instance.latest(facts).is_some_and(|instance| instance.launched > notice.time);
        let back_in_group = self.status.hook_closed.is_some_and(|at| self.instance.is_in_service_after(at));
        started_since
            || notice.fate != Fate::Terminate
                && (back_in_group || is_return_announced(notice, facts) || self.has_rebooted(facts))
    }

    /// Somebody's own reboot ahead of a maintenance window does not count: AWS will still reboot it.
    fn has_rebooted(&self, facts: &Facts) -> bool {
        let (notice, times) = (&self.entry.notice, &facts.times);
        let drained_for_it = times.started.is_some() && Some(self.status.seen) <= times.started.max(times.finished);
        let rebooted = |(pinned, node): (&NodeRef, &Node)| node.ready && pinned.boot_id != node.boot_id;
        let held_for_it = is_maintenance_window(notice) && facts.plan.as_ref().is_some_and(|it| it.cause == self.key);
        (drained_for_it || held_for_it)
            && notice.deadline.is_none_or(|deadline| deadline <= facts.now)
            && self.pinned.zip(facts.node()).is_some_and(rebooted)
    }
}

fn is_return_announced(notice: &Notice, facts: &Facts) -> bool {
    let mut later =
        facts.view.spec.notices.values().map(|entry| &entry.notice).filter(|other| other.time > notice.time);
    later.any(|later| match later.kind {
        NoticeKind::LaunchHook => notice.hook.is_some() || notice.fate == Fate::Stop,
        NoticeKind::Running => notice.fate == Fate::Stop && notice.kind != NoticeKind::Maintenance,
        _ => false,
    })
}
