//! The calls of `order` that concern another tool's evictions.

use ebbtide_sdk::{NoticeKind, Plan, Time};

use super::step::Step;
use crate::drain::pods::clearing;
use crate::record::State;

impl Step<'_> {
    /// Notes who drains the node, and looks at it again if that tool asks for a pod after it seemed empty.
    pub fn follow_drainer(&mut self) {
        let (status, facts) = (&mut *self.status, &self.facts);
        let Some(eviction) = facts.notices.iter().find(|it| it.notice.kind == NoticeKind::Eviction) else { return };
        status.drainer.get_or_insert_with(|| eviction.key.clone());
        for (_, ask, notice) in facts.all_asks() {
            self.out.await_time(ask.lapses(notice));
        }
        if facts.is_foreign() && facts.state.is_finished() && facts.is_drained && !facts.has_failed {
            let has_left = |uid: &String| status.roster.pods.get(uid).is_some_and(|pod| pod.stopped);
            let late = facts
                .all_asks()
                .filter(|(uid, ask, _)| Some(ask.last) > facts.times.drained && facts.is_asked(uid) && !has_left(uid));
            if late.filter(|(uid, ask, _)| self.memory.round.late_asks.insert((uid.to_string(), ask.since))).count() > 0
            {
                self.drain_again();
            }
        }
    }

    /// When the last hold ends, in another tool's drain.
    pub fn last_hold_ends(&self) -> Option<Time> {
        let held = self.facts.each_pod().filter(|pod| pod.stops_by.is_none() && self.facts.is_wanted(&pod.uid));
        held.map(|pod| self.facts.hold_ends(&pod.uid))
            .max()
            .filter(|end| self.facts.is_foreign() && !self.facts.only_reports() && *end > self.facts.now)
    }

    /// Keeps the clearances of the pods that are on their way out. A drain that is not going to move any pod stands in no
    /// drainer's way, and clears all: it only cordons, or it is our own and has ended.
    pub fn follow_clearances(&mut self, plan: Option<&Plan>) {
        let facts = &self.facts;
        if facts.state.is_open()
            && (plan.is_some_and(|plan| !plan.evict) || facts.state.is_finished() && !facts.is_foreign())
        {
            // Without a current plan, one that moves them may be on its way.
            if plan.is_some() {
                let asked = facts.all_asks().filter(|(uid, ..)| facts.is_asked(uid));
                let all = asked.map(|(uid, ..)| (uid.clone(), String::new())).collect();
                self.out.is_hurried |=
                    std::mem::replace(&mut self.status.roster.cleared, all) != self.status.roster.cleared;
            }
            return;
        }
        self.keep_clearances(facts.state == State::Draining && self.hold.is_none());
    }

    /// Keeps those that a drainer is about to use, or none.
    pub fn keep_clearances(&mut self, is_draining: bool) {
        let (roster, facts) = (&mut self.status.roster, &self.facts);
        let before = roster.cleared.len();
        let has_lapsed = |uid: &String| !is_draining || !facts.is_asked(uid) || clearing::has_stopped(uid, facts);
        clearing::withdraw(has_lapsed, roster, &mut self.fleet.pacing, facts);
        self.out.is_hurried |= !is_draining && roster.cleared.len() < before;
    }
}
