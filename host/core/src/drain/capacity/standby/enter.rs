//! Putting the instance in Standby, and waiting for its replacement.

use ebbtide_sdk::{Plan, Roll};

use super::surge::{Surge, Surging};
use crate::drain::base::{Effect, Outcome, Reason, Task, Wait};
use crate::drain::traffic::{FreshHealth, last_in};
use crate::notice::Power;
use crate::record::{Standby, State};
use crate::request::{self, Checked, Intent};

impl Surge<'_> {
    /// Does what a surge needs whatever state its round is in.
    pub fn follow(&mut self) {
        self.protect();
        self.go_on();
        self.remove_if_ended();
    }

    /// Awaits a replacement that is Ready, if the plan wants one. `is_checked` says that the request has passed its checks.
    pub fn await_replacement(&mut self, plan: &Plan, when: Surging, is_checked: bool) -> Checked<Option<Wait>> {
        let facts = self.facts;
        let is_wanted = plan.evict && facts.node().is_some() && facts.power != Power::Gone && !facts.has_failed;
        let Some(roll) = plan.roll.as_ref().filter(|roll| roll.surge > 0 && is_wanted) else { return Ok(None) };
        let is_decided = self.record.leaving_standby().is_none()
            && (self.record.standby.is_some() || is_checked && self.await_decision(roll, when));
        if !is_decided {
            return Ok(Some(Wait::Surge));
        }
        self.enter(when);
        let (Some(standby), Surging::InTurn) = (&self.record.standby, when) else { return Ok(None) };
        let gives_up = standby.since.max(facts.started + facts.extended) + roll.replacement_timeout;
        match standby.refused.clone() {
            Some(cause) => Err(cause),
            None if self.replacement.is_some() => Ok(None),
            None if !self.out.await_time(gives_up) => Ok(Some(Wait::Replacement)),
            None => Err(format!("no replacement became Ready within {}", roll.replacement_timeout)),
        }
    }

    fn enter(&mut self, when: Surging) {
        let Some(since) = self.record.in_standby().map(|standby| standby.since) else { return };
        if self.out.tasks.is_done(&Task::EnterStandby) {
            self.look_out();
        } else if self.out.await_record(|stored| stored.in_standby().is_some_and(|it| it.since == since))
            && self.await_still_safe(when)
        {
            self.out.start(Task::EnterStandby, Effect::EnterStandby);
            // Another try needs another read.
            self.memory.health[when as usize] = FreshHealth::default();
        }
    }

    /// A read of the group follows that of the health, and would never be used if it made that one too old.
    fn await_health(&mut self, when: Surging) -> bool {
        let (is_reading, health) = (self.is_reading(), &mut self.memory.health[when as usize]);
        if !is_reading {
            health.expire(self.facts);
        }
        self.facts.view.membership.targets.is_empty() || self.last.await_health(health, self.facts, self.out)
    }

    /// The call can come long after the decision, when the instance has become a last target. The surge is then refused.
    fn await_still_safe(&mut self, when: Surging) -> bool {
        if !self.out.await_task(&Task::EnterStandby) || !self.await_health(when) {
            return false;
        }
        let is_known = |name: &String| self.last.standby_spares.contains(name);
        let targets = self
            .facts
            .view
            .membership
            .targets
            .iter()
            .filter(|it| it.may_be_healthy() && !it.draining && it.healthy_others == 0);
        let last_in = Vec::from_iter(targets.map(|it| &it.balancer).filter(|name| !is_known(name)));
        if last_in.is_empty() {
            return true;
        }
        let Some(Ok(group)) = self.await_group() else { return false };
        // An earlier try may have worked.
        let group = group.filter(|it| !it.member(self.facts.instance_id).is_some_and(|member| member.is_in_standby()));
        let Some(name) = group.iter().flat_map(|it| &it.balancers).find(|name| last_in.contains(name)) else {
            return true;
        };
        let cause = request::cannot_surge(&request::last_target(name));
        self.record.standby.iter_mut().for_each(|standby| standby.refused = Some(cause.clone()));
        false
    }

    /// Puts the surge on record, or why there can be none.
    fn await_decision(&mut self, roll: &Roll, when: Surging) -> bool {
        if !(self.slots.may_enter_standby(self.facts.instance_id, roll) && self.facts.view.membership.scanned.is_some())
        {
            return false;
        }
        // A load balancer's last target waits while it is queued: earlier replacements may join it meanwhile.
        if !self.await_health(when)
            || self.facts.state == State::Queued && !last_in(self.barriers, self.facts).is_empty()
        {
            self.barriers.await_deregistrations(self.facts.instance_id);
            return false;
        }
        let Some(read) = self.await_group() else { return false };
        // Decided now, under the same lock as the other drains' choices. Later, two could each defer to the other.
        let last_in = last_in(self.barriers, self.facts);
        let group = read.map_err(|cause| request::cannot_surge(&cause)).and_then(|group| {
            Intent { surge: true, ..Intent::default() }.check_group(self.facts.instance_id, group.as_deref(), 0)?;
            let emptied = group.iter().flat_map(|group| &group.balancers).find(|name| last_in.contains(*name));
            emptied.map_or(Ok(()), |name| Err(request::cannot_surge(&request::last_target(name))))?;
            Ok(group.unwrap_or_default())
        });
        self.record.standby = Some(match group {
            Ok(group) => self.begin(&group),
            Err(cause) => Standby { since: self.facts.now, refused: Some(cause), ..Standby::default() },
        });
        self.record.surplus = None;
        (self.last.standby_spares, self.last.in_standby) = (last_in, None);
        true
    }

    pub fn finish(&mut self, task: &Task, outcome: &Outcome) {
        self.note_group(task, outcome);
        self.note_leaving(task, outcome);
        // An entry that may have worked stays on record, and runs into the replacement's timeout.
        match (task, outcome) {
            (Task::EnterStandby, Outcome::Done) => {
                self.last.in_standby = Some(self.facts.now);
                self.out
                    .report(Reason::Standby, "put the instance in Standby, so that its replacement launches".into());
            }
            (Task::EnterStandby, Outcome::Refused(cause)) => {
                self.record.standby.iter_mut().for_each(|standby| standby.refused = Some(request::cannot_surge(cause)));
            }
            (Task::Unprotect, Outcome::Done) => {
                self.record.standby.iter_mut().for_each(|standby| standby.protected = None);
                self.out.tasks.forget(|task| matches!(task, Task::Protect | Task::Unprotect));
            }
            _ => {}
        }
    }
}
