//! Which notices are in force, and what ends one.

use ebbtide_sdk::{Fate, HookState, Node, Notice, NoticeKind, Time};

use super::Reason;
use super::hooks::is_open;
use super::step::Step;
use crate::record::{Entry, NodeRef, NoticeStatus};

/// Why a notice is over, when somebody called it off.
pub const CANCELLED: &str = "cancelled";
pub const WITHDRAWN: &str = "withdrawn";

impl<'a> Step<'a> {
    /// The notices that are in force and acted on, by key.
    pub fn live(&self) -> impl Iterator<Item = (&'a String, &'a Notice)> {
        let in_force = |key: &str| self.machine.status.notices.get(key).is_none_or(|notice| notice.over.is_none());
        let entries = self.view.spec.notices.iter().filter(move |(key, entry)| !entry.ignored && in_force(key));
        entries.map(|(key, entry)| (key, &entry.notice))
    }

    pub fn hook_state(&self, key: &str) -> Option<&HookState> {
        self.machine.status.notices.get(key)?.hook.as_ref()
    }

    /// Whether AWS is taking the instance out of service, whatever we do.
    pub fn is_doomed(&self) -> bool {
        use NoticeKind::{Stopping, Terminated, TerminationHook};
        self.live().any(|(_, notice)| {
            notice.deadline.is_some() || [TerminationHook, Stopping, Terminated].contains(&notice.kind)
        })
    }

    /// Whether the instance is sure not to come back.
    pub fn is_ending(&self) -> bool {
        let certain = |notice: &Notice| notice.fate == Fate::Terminate && notice.kind != NoticeKind::Maintenance;
        let status = &self.machine.status;
        let by_us = status.plan.as_ref().and_then(|plan| plan.terminate.as_ref()).is_some_and(|how| !how.early);
        by_us && status.times.terminated.is_some() && status.failure.is_none()
            || self.live().any(|(_, notice)| certain(notice))
    }

    pub fn follow_notices(&mut self) {
        let spec = self.view.spec;
        self.machine.status.notices.retain(|key, _| spec.notices.contains_key(key));
        for (key, entry) in &spec.notices {
            if !self.machine.status.notices.contains_key(key) {
                self.take_up(key, entry);
            }
        }
        self.follow_hooks();
        for (key, entry) in &spec.notices {
            if self.machine.status.notices[key].over.is_none()
                && let Some(why) = self.why_over(key, entry)
            {
                if !entry.ignored && entry.notice.kind != NoticeKind::LaunchHook {
                    self.report(Reason::NoticeOver, format!("{} notice: {why}", entry.notice.kind));
                }
                self.machine.status.notices.entry(key.clone()).or_default().over = Some(why.into());
                self.machine.store_soon = true;
            }
        }
    }

    fn take_up(&mut self, key: &str, entry: &Entry) {
        let notice = &entry.notice;
        let hook = notice.hook.as_ref().map(|_| HookState::Checking);
        self.machine
            .status
            .notices
            .insert(key.into(), NoticeStatus { seen: self.now, hook, ..NoticeStatus::default() });
        self.distrust_inspection();
        if !entry.ignored {
            let deadline = notice.deadline.map(|deadline| format!(", deadline {deadline}")).unwrap_or_default();
            self.report(Reason::NoticeReceived, format!("{} notice from {}{deadline}", notice.kind, notice.source));
        }
    }

    fn why_over(&mut self, key: &str, entry: &Entry) -> Option<&'static str> {
        let notice = &entry.notice;
        if self.hook_state(key).is_some_and(is_open) {
            return None;
        }
        if self.has_returned(key, notice) {
            return Some("the instance is back");
        }
        let status = &self.machine.status;
        let expires = status.plan.as_ref().and_then(|plan| plan.expire.get(key).copied()).unwrap_or(Time::MAX);
        let launched = notice.kind == NoticeKind::LaunchHook && status.times.finished.is_some();
        if entry.withdrawn {
            Some(WITHDRAWN)
        } else if entry.ignored {
            Some("ignored")
        } else if launched {
            Some("answered")
        } else if self.is_called_off(key) {
            Some(CANCELLED)
        } else {
            (self.reached(expires) && self.is_up()).then_some("expired")
        }
    }

    /// An operator calls a drain off with `spec.cancel`, or by lifting our cordon once it has ended.
    fn is_called_off(&self, key: &str) -> bool {
        let status = &self.machine.status;
        let ended = status.times.finished.is_some_and(|finished| status.notices[key].seen <= finished);
        let lifted = status.marks.cordon && status.is("Cordoned") && self.node().is_some_and(|node| !node.cordoned);
        // Auto Scaling takes the instance once its hook is answered, so that drain has to be seen through.
        let bound = |(key, notice): (&String, &Notice)| {
            notice.kind == NoticeKind::TerminationHook
                && self.hook_state(key).is_some_and(|state| {
                    is_open(state) || *state == HookState::Answered && notice.fate == Fate::Terminate
                })
        };
        (self.view.spec.cancel || ended && lifted && status.times.restoring.is_none()) && !self.live().any(bound)
    }

    /// Whether the instance has been through what the notice announced, and is in service again.
    fn has_returned(&self, key: &str, notice: &Notice) -> bool {
        if matches!(notice.kind, NoticeKind::Request | NoticeKind::LaunchHook | NoticeKind::Running) {
            return false;
        }
        let status = &self.machine.status;
        let announces_return = |later: &Notice| match later.kind {
            NoticeKind::LaunchHook => notice.hook.is_some() || notice.fate == Fate::Stop,
            NoticeKind::Running => notice.fate == Fate::Stop && notice.kind != NoticeKind::Maintenance,
            _ => false,
        };
        let mut others = self.view.spec.notices.values().map(|entry| &entry.notice);
        // Somebody's own reboot ahead of a maintenance window does not do AWS's work for it.
        let due = status.times.started.is_some_and(|started| status.notices[key].seen <= started.max(self.ended()))
            && notice.deadline.is_none_or(|deadline| deadline <= self.now);
        let rebooted = |(pinned, node): (&NodeRef, &Node)| node.ready && pinned.boot_id != node.boot_id;
        self.launched() > notice.time
            || notice.fate != Fate::Terminate && others.any(|later| later.time > notice.time && announces_return(later))
            || due && notice.fate != Fate::Terminate && status.node.as_ref().zip(self.node()).is_some_and(rebooted)
            || notice.fate != Fate::Terminate
                && status.notices[key].hook_closed.is_some_and(|at| self.in_service_after(at))
    }

    fn ended(&self) -> Time {
        self.machine.status.times.finished.unwrap_or_default()
    }
}
