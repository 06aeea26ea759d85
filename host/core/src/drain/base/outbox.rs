//! How the parts of the machine reach the outside: calls, wake-ups, watches and reports. It holds no decision.

use ebbtide_sdk::Time;
use ebbtide_text::brief;

use super::tasks::{LASTING_FAILURES, Tasks};
use crate::effect::{Effect, Outcome, PodRef, Report, Task};
use crate::record::{Changes, Journal, Moment};
use crate::report::Reason;
use crate::view::Needs;

/// These keep a Drain far below the size that Kubernetes allows an object.
const MAX_SETBACKS: usize = 128;
pub const MAX_MESSAGE: usize = 600;

/// The result of a step.
#[derive(Debug, Default)]
pub struct Output {
    /// To be performed concurrently. Each is answered once through [`Machine::finish`].
    pub effects: Vec<(Task, Effect)>,
    /// For Events, logs and metrics.
    pub reports: Vec<Report>,
    pub needs: Needs,
    /// When to step again if nothing changes before.
    pub wake: Option<Time>,
    /// Whether AWS's deadline is near, so that its calls should overtake those of patient drains.
    pub urgent: bool,
    /// Whether the drain is held, so that evictions and deletions which have not been sent yet should not be.
    pub held: bool,
}

#[derive(Debug, Default)]
pub struct Outbox {
    pub now: Time,
    /// When the round had its first plan.
    pub round_began: Time,
    pub tasks: Tasks,
    /// The changes that the stored status is sure to name.
    pub recorded: Changes,
    /// The status is to be written without delay.
    pub is_hurried: bool,
    /// Something has been reported that the history should have, since the last account.
    pub has_news: bool,
    /// The status's own, for the length of a step.
    pub journal: Journal,
    pub output: Output,
}

impl Outbox {
    pub fn needs(&mut self) -> &mut Needs {
        &mut self.output.needs
    }

    pub fn await_time(&mut self, time: Time) -> bool {
        if time > self.now && time < Time::MAX {
            self.output.wake = Some(self.output.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    /// Awaits the moment when the task is neither under way nor backing off.
    pub fn await_task(&mut self, task: &Task) -> bool {
        let state = self.tasks.get(task);
        !state.under_way && self.await_time(state.not_before)
    }

    /// Awaits a stored status that names a change, so that the change may be made.
    pub fn await_record(&mut self, names_it: impl FnOnce(&Changes) -> bool) -> bool {
        self.await_write(names_it(&self.recorded))
    }

    /// Passes `is_stored` on, and has the status written at once if it is false.
    pub fn await_write(&mut self, is_stored: bool) -> bool {
        self.is_hurried |= !is_stored;
        is_stored
    }

    /// Has the status written at once.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// Has the machine step once more, because an earlier part has to see what this one did.
    pub fn step_again(&mut self) {
        self.output.wake = Some(self.now);
    }

    /// Starts an effect, unless its task is under way or backing off.
    pub fn start(&mut self, task: Task, effect: Effect) {
        if self.await_task(&task) {
            self.tasks.begin(task.clone());
            self.output.effects.push((task, effect));
        }
    }

    /// Reads a pod that may have been told to stop, and is true in the step in which it turns out not to have been.
    pub fn await_running(&mut self, pod: &PodRef) -> bool {
        let task = Task::ReadPod(pod.uid.clone());
        let read = self.tasks.get(&task);
        if !read.done && !read.refused {
            self.start(task, Effect::ReadPod(pod.clone()));
        }
        read.refused
    }

    /// Notes how an effect went. A call that keeps failing is a setback until it succeeds.
    pub fn end(&mut self, task: &Task, outcome: &Outcome) {
        self.tasks.end(task, outcome, self.now);
        let Some(subject) = task.subject() else { return };
        let error = match outcome {
            Outcome::Failed(_) if self.tasks.failures(task) < LASTING_FAILURES => return,
            Outcome::Refused(error) if !task.may_be_refused() => error,
            Outcome::Failed(error) => error,
            _ => return drop(self.clear_setback(subject)),
        };
        if self.set_back(subject, error) {
            self.report(Reason::Setback, format!("{subject}: {error}"));
        }
    }

    pub fn report(&mut self, reason: Reason, message: String) {
        self.report_on(None, reason, message);
    }

    /// Reports, unless this round has already reported for the same reason.
    pub fn report_once(&mut self, reason: Reason, message: String) {
        let (name, since) = (reason.to_string(), self.round_began);
        if !self.journal.of_round().any(|moment| moment.reason == name && moment.time >= since) {
            self.report(reason, message);
        }
    }

    pub fn report_on(&mut self, pod: Option<PodRef>, reason: Reason, message: String) {
        let message = brief(&message, MAX_MESSAGE);
        if pod.is_none() || reason.is_warning() {
            let (time, message) = (self.now, message.clone());
            self.journal.add(Moment { time, reason: reason.to_string(), message, ..Moment::default() });
        }
        self.has_news |= reason.is_notable() || reason == Reason::Restored;
        self.output.reports.push(Report { reason, message, pod });
    }

    /// Records what is going wrong. True if the subject had no setback before.
    pub fn set_back(&mut self, subject: &str, cause: &str) -> bool {
        let setbacks = &mut self.journal.setbacks;
        let fits = setbacks.len() < MAX_SETBACKS || setbacks.contains_key(subject);
        let new = fits && setbacks.insert(subject.to_owned(), brief(cause, MAX_MESSAGE)).is_none();
        if new {
            // The policies are asked about each new setback.
            self.step_again();
        }
        new
    }

    /// `subject` is a pod's `NAMESPACE/NAME`, or a word for a part of the drain.
    pub fn setback(&self, subject: &str) -> Option<&str> {
        self.journal.setbacks.get(subject).map(String::as_str)
    }

    pub fn clear_setback(&mut self, subject: &str) -> Option<String> {
        self.journal.setbacks.remove(subject)
    }
}
