//! What every part of the machine can see and do during one step.
//!
//! A method named `await_…` says whether something has happened, and if not, has the machine woken when it does.

use std::collections::BTreeMap;

use ebbtide_sdk::{Node, Notice, Time};
use ebbtide_text::brief;

use super::brakes::Hold;
use super::instance::{InstanceWatch, Power};
use super::planner::Planner;
use super::readmission::Readmissions;
use super::steps::{Role, Shared};
use super::tasks::Tasks;
use super::wait::Wait;
use super::writer::Writer;
use super::{CachedPod, Effect, Fleet, Output, PodRef, Reason, Report, State, Task, View};
use crate::record::{Condition, ConditionType, Moment, NoticeStatus, Phase, Status, Subject};

/// These three keep a Drain far below the size that Kubernetes allows an object.
const MAX_TIMELINE: usize = 64;
const MAX_SETBACKS: usize = 128;
const MAX_MESSAGE: usize = 600;

pub struct Context<'a> {
    pub now: Time,
    pub instance_id: &'a str,
    pub view: &'a View<'a>,
    pub status: &'a mut Status,
    pub fleet: &'a mut Fleet,
    pub writer: &'a mut Writer,
    pub tasks: &'a mut Tasks,
    pub planner: &'a mut Planner,
    pub readmissions: &'a mut Readmissions,
    pub instance: &'a mut InstanceWatch,
    pub shared: &'a mut Shared,
    /// What stops the drain wherever it stands, if anything does.
    pub hold: Option<Hold>,
    /// What the earlier steps of the current list wait for.
    pub waits: Vec<(Role, Wait)>,
    /// The node is about to be cordoned, so other drains should not move pods yet.
    pub cordon_pending: bool,
    pub out: Output,
}

impl<'a> Context<'a> {
    pub fn state(&self) -> State {
        State::of(self.status)
    }

    pub fn node(&self) -> Option<&'a Node> {
        self.view.node.present()
    }

    /// The pods, but only while the Node is there: under its name, a later Node's would show.
    pub fn pods(&self) -> Option<&'a BTreeMap<String, CachedPod>> {
        self.node().and(self.view.pods)
    }

    /// The notices that are in force, believed and acted on, by key.
    pub fn notices(&self) -> impl Iterator<Item = (&'a String, &'a Notice)> {
        let stands = |seen: &NoticeStatus| seen.over.is_none() && !seen.doubted && !seen.ignored;
        let in_force = move |key: &str| self.status.notices.get(key).is_none_or(stands);
        let entries = self.view.spec.notices.iter().filter(move |(key, entry)| !entry.ignored && in_force(key));
        entries.map(|(key, entry)| (key, &entry.notice))
    }

    pub fn power(&self) -> Power {
        self.instance.power(self.view.node)
    }

    /// The first wait so far by a step in one of these roles.
    pub fn first_wait(&self, roles: &[Role]) -> Option<&Wait> {
        self.waits.iter().find(|(role, _)| roles.contains(role)).map(|(_, wait)| wait)
    }

    /// When the drain started, or now if it has not.
    pub fn started(&self) -> Time {
        self.status.times.started.unwrap_or(self.now)
    }

    /// The same for the round, in which a further notice can have the node drained again.
    pub fn first_started(&self) -> Time {
        self.status.driven_by.as_ref().map_or(self.started(), |driven| driven.since)
    }

    pub fn await_time(&mut self, time: Time) -> bool {
        if time > self.now && time < Time::MAX {
            self.out.wake = Some(self.out.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    /// Awaits the moment when the task is neither under way nor backing off.
    pub fn await_task(&mut self, task: &Task) -> bool {
        let state = self.tasks.get(task);
        !state.under_way && self.await_time(state.not_before)
    }

    /// Awaits a stored status that names a change, so that the change may be made.
    pub fn await_record(&mut self, names_it: impl FnOnce(&Status) -> bool) -> bool {
        let recorded = names_it(self.writer.stored());
        if !recorded {
            self.writer.hurry();
        }
        recorded
    }

    /// Has the machine step once more, because an earlier part has to see what this one did.
    pub fn step_again(&mut self) {
        self.out.wake = Some(self.now);
    }

    /// Starts an effect, unless its task is under way or backing off.
    pub fn start(&mut self, task: Task, effect: Effect) {
        if self.await_task(&task) {
            self.tasks.begin(task.clone());
            self.out.effects.push((task, effect));
        }
    }

    pub fn report(&mut self, reason: Reason, message: String) {
        self.report_on(None, reason, message);
    }

    /// Reports, unless this round has already reported for the same reason.
    pub fn report_once(&mut self, reason: Reason, message: String) {
        let (name, since) = (reason.to_string(), self.status.times.planned.unwrap_or_default());
        if !self.status.timeline.iter().any(|moment| moment.reason == name && moment.time >= since) {
            self.report(reason, message);
        }
    }

    pub fn report_on(&mut self, pod: Option<PodRef>, reason: Reason, message: String) {
        let message = brief(&message, MAX_MESSAGE);
        let timeline = &mut self.status.timeline;
        // Pods come by the hundred, and must not push the main events out.
        if pod.is_none() || reason.is_warning() && timeline.len() < MAX_TIMELINE / 2 {
            if timeline.len() >= MAX_TIMELINE {
                timeline.remove(MAX_TIMELINE / 2);
            }
            timeline.push(Moment { time: self.now, reason: reason.to_string(), message: message.clone() });
        }
        self.out.reports.push(Report { reason, message, pod });
    }

    /// Records what is going wrong. True if the subject had no setback before.
    pub fn set_back(&mut self, subject: Subject, cause: &str) -> bool {
        let setbacks = &mut self.status.setbacks;
        let fits = setbacks.len() < MAX_SETBACKS || setbacks.contains_key(subject.key());
        let new = fits && setbacks.insert(subject.key().to_owned(), brief(cause, MAX_MESSAGE)).is_none();
        if new {
            // The policies are asked about each new setback.
            self.step_again();
        }
        new
    }

    pub fn set_phase(&mut self, phase: Phase, message: &str) {
        // Releasing usually lasts milliseconds, and its write would only hold up the final one.
        if self.status.phase != phase && phase != Phase::Releasing {
            self.writer.hurry();
        }
        self.status.phase = phase;
        self.status.message = brief(message, MAX_MESSAGE);
    }

    pub fn set_condition(&mut self, kind: ConditionType, holds: bool, reason: &str) {
        let status = if holds { "True" } else { "False" };
        let changed = Condition {
            r#type: kind.as_str().into(),
            status: status.into(),
            reason: reason.into(),
            last_transition_time: self.now,
        };
        match self.status.conditions.iter_mut().find(|condition| condition.r#type == changed.r#type) {
            Some(condition) if condition.status == status => condition.reason = changed.reason,
            Some(condition) => *condition = changed,
            None => self.status.conditions.push(changed),
        }
    }
}
