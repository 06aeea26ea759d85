//! One step of the machine: the order of its parts, and the verbs that they share.

use ebbtide_sdk::{Duration, Node, Plan, Time};

use super::{Effect, Fleet, Machine, Mark, Outcome, Output, PodRef, Reason, Report, Task, View};
use crate::record::{Condition, Moment, Phase, Status};
use ebbtide_text::brief;

/// The least and the most time between writes of mere progress.
const PROGRESS_INTERVAL: (Duration, Duration) = (Duration::seconds(2), Duration::seconds(30));
/// Within those, all drains together write it once in this many milliseconds: each write costs as much as an eviction.
const PROGRESS_SPACING: u64 = 150;
/// These three keep a Drain far below the size that Kubernetes allows an object.
const MAX_TIMELINE: usize = 64;
const MAX_SETBACKS: usize = 128;
const MAX_MESSAGE: usize = 600;
/// A call that fails once or twice is routine. After this many it is reported, and what waits on it goes ahead.
pub const LASTING_FAILURES: u32 = 3;

/// A write may land without our hearing of it. Until we do, only what both statuses name is sure to be on record.
fn allow_for(stored: &mut Status, sent: &Status) {
    let kept = Mark::all(&sent.marks);
    for mark in Mark::all(&stored.marks).into_iter().filter(|mark| !kept.contains(mark)) {
        mark.set(&mut stored.marks, false);
    }
    stored.targets.retain(|target| sent.targets.contains(target));
    stored.surges.retain(|name| sent.surges.contains(name));
    // This keeps it apart from the machine's own status, which is then written again.
    stored.revision = sent.revision;
}

pub struct Step<'a> {
    pub machine: &'a mut Machine,
    pub view: &'a View<'a>,
    pub fleet: &'a mut Fleet,
    pub now: Time,
    pub out: Output,
    /// The node is about to be cordoned, so other drains should not move pods yet.
    pub uncordoned: bool,
}

impl<'a> Step<'a> {
    pub fn run(machine: &'a mut Machine, view: &'a View<'a>, fleet: &'a mut Fleet) -> Output {
        let mut step = Self { machine, view, fleet, now: view.now, out: Output::default(), uncordoned: false };
        for (task, outcome) in std::mem::take(&mut step.machine.inbox) {
            step.absorb(task, outcome);
        }
        step.follow_node();
        step.follow_notices();
        if step.in_round()
            && step.has_current_plan()
            && let Some(plan) = step.machine.status.plan.clone()
        {
            step.carry_out(&plan);
        }
        step.answer_ignored_hooks();
        step.inspect();
        step.settle();
        step.state_needs();
        step.store();
        step.out
    }

    fn absorb(&mut self, task: Task, outcome: Outcome) {
        self.machine.tasks.end(&task, &outcome, self.now);
        self.note_setback(&task, &outcome);
        match (task, outcome) {
            (Task::Store, outcome) => match (self.machine.storing.take(), outcome) {
                (Some(status), Outcome::Done) => {
                    self.machine.status.revision = status.revision;
                    self.machine.stored = status;
                }
                _ => self.machine.store_soon = true,
            },
            (Task::Plan, Outcome::Planned(decision)) => self.adopt(*decision),
            (Task::Mark, Outcome::Done) => self.marked(),
            (task @ (Task::Evict(_) | Task::Delete(_)), outcome) => self.pod_answered(&task, outcome),
            (Task::ListPods, Outcome::Listed(uids)) => self.pods_listed(&uids),
            (task @ Task::Deregister(_), Outcome::Done) => self.deregistered(task),
            // A reply that comes in the next round must not strike out what that has deregistered since.
            (Task::Register(target), Outcome::Done) if self.has_only_leftovers() => {
                self.machine.status.targets.remove(&target);
            }
            (Task::Unsurge(deployment), Outcome::Done) => drop(self.machine.status.surges.remove(&deployment)),
            (Task::Surge(deployment), Outcome::Refused(_)) => self.surge_refused(deployment),
            (Task::Answer(key), outcome) => self.hook_answered(&key, outcome),
            (Task::Run(name), outcome) => self.run_answered(&name, outcome),
            (Task::Inspect, Outcome::Inspected { instance, lifecycle }) => self.inspected(instance, lifecycle),
            (Task::Terminate, outcome) => self.terminate_answered(outcome),
            (Task::DeleteNode, Outcome::Done) => self.report(Reason::NodeDeleted, "deleted the Node".into()),
            _ => {}
        }
    }

    /// Records a lasting failure of a step, and clears it again on success.
    fn note_setback(&mut self, task: &Task, outcome: &Outcome) {
        let subject = match task {
            Task::Mark => "mark",
            Task::ListPods => "list-pods",
            Task::Deregister(_) => "deregister",
            Task::Register(_) => "register",
            Task::Surge(_) | Task::Unsurge(_) => "scale-deployment",
            Task::Answer(_) => "answer-hook",
            Task::Inspect => "inspect",
            Task::Terminate => "terminate",
            Task::DeleteNode => "delete-node",
            Task::Store | Task::Plan | Task::Evict(_) | Task::Delete(_) | Task::Run(_) | Task::Forget => return,
        };
        let error = match outcome {
            Outcome::Failed(_) if self.failures(task) < LASTING_FAILURES => return,
            Outcome::Refused(error) if !matches!(task, Task::Answer(_)) => error,
            Outcome::Failed(error) => error,
            _ => return drop(self.machine.status.setbacks.remove(subject)),
        };
        if self.set_back(subject, error) {
            self.report(Reason::Setback, format!("{subject}: {error}"));
        }
    }

    /// True if the subject had no setback before.
    pub fn set_back(&mut self, subject: &str, cause: &str) -> bool {
        let setbacks = &mut self.machine.status.setbacks;
        let fits = setbacks.len() < MAX_SETBACKS || setbacks.contains_key(subject);
        let new = fits && setbacks.insert(subject.to_owned(), brief(cause, MAX_MESSAGE)).is_none();
        // The policies are asked about it, and this step may be past that point.
        self.out.wake = new.then_some(self.now).or(self.out.wake);
        new
    }

    fn carry_out(&mut self, plan: &Plan) {
        if self.machine.status.times.finished.is_none() {
            self.advance(plan);
        }
        if self.machine.status.times.finished.is_some() {
            self.afterwards(plan);
        }
    }

    fn state_needs(&mut self) {
        let Machine { status, instance_id, .. } = &*self.machine;
        let draining = status.times.started.is_some() && status.times.finished.is_none();
        self.out.needs.pods |= draining && status.times.restoring.is_none();
        self.out.needs.hooks = super::open_hooks(self.view.spec, status).map(|(key, _)| key.clone()).collect();
        self.fleet.publish(instance_id, status, draining && !self.out.needs.hooks.is_empty());
        self.fleet.set_uncordoned(instance_id, self.uncordoned);
        self.out.urgent = self.is_pressed();
        self.out.needs.balancers = self.interest();
    }

    fn store(&mut self) {
        let machine = &mut *self.machine;
        let last_store = *machine.last_store.get_or_insert(self.now);
        if machine.status == machine.stored {
            machine.store_soon = false;
            return;
        }
        let interval = Duration::millis(PROGRESS_SPACING * self.fleet.draining() as u64);
        let due = last_store + interval.clamp(PROGRESS_INTERVAL.0, PROGRESS_INTERVAL.1);
        if (machine.store_soon || self.reached(due)) && self.may_start(&Task::Store) {
            let mut status = self.machine.status.clone();
            status.revision += 1;
            allow_for(&mut self.machine.stored, &status);
            self.machine.storing = Some(status.clone());
            self.machine.store_soon = false;
            self.machine.last_store = Some(self.now);
            self.start(Task::Store, Effect::Store(Box::new(status)));
        }
    }

    /// Whether the time has come. If not, the machine wakes when it does.
    pub fn reached(&mut self, time: Time) -> bool {
        if time > self.now && time < Time::MAX {
            self.out.wake = Some(self.out.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    /// Whether the task is neither under way nor backing off.
    pub fn may_start(&mut self, task: &Task) -> bool {
        let state = self.machine.tasks.get(task);
        !state.under_way && self.reached(state.not_before)
    }

    /// Starts an effect, if its task may start.
    pub fn start(&mut self, task: Task, effect: Effect) {
        if self.may_start(&task) {
            self.machine.tasks.begin(task.clone());
            self.out.effects.push((task, effect));
        }
    }

    pub fn failures(&self, task: &Task) -> u32 {
        self.machine.tasks.get(task).failures
    }

    /// Passes on whether the stored status names a change. If not, asks for a write at once.
    pub fn is_stored(&mut self, stored: bool) -> bool {
        self.machine.store_soon |= !stored;
        stored
    }

    pub fn node(&self) -> Option<&'a Node> {
        self.view.node.present()
    }

    pub fn report(&mut self, reason: Reason, message: String) {
        self.report_on(None, reason, message);
    }

    /// Reports, unless this round has already reported for the same reason.
    pub fn report_once(&mut self, reason: Reason, message: String) {
        let (status, name) = (&self.machine.status, reason.to_string());
        let since = status.times.planned.unwrap_or_default();
        if !status.timeline.iter().any(|moment| moment.reason == name && moment.time >= since) {
            self.report(reason, message);
        }
    }

    pub fn report_on(&mut self, pod: Option<PodRef>, reason: Reason, message: String) {
        let message = brief(&message, MAX_MESSAGE);
        let timeline = &mut self.machine.status.timeline;
        // Pods come by the hundred, and must not push the main events out.
        if pod.is_none() || reason.is_warning() && timeline.len() < MAX_TIMELINE / 2 {
            if timeline.len() >= MAX_TIMELINE {
                timeline.remove(MAX_TIMELINE / 2);
            }
            timeline.push(Moment { time: self.now, reason: reason.to_string(), message: message.clone() });
        }
        self.out.reports.push(Report { reason, message, pod });
    }

    pub fn set_phase(&mut self, phase: Phase, message: &str) {
        let status = &mut self.machine.status;
        // Releasing usually lasts milliseconds, and its write would only hold up the final one.
        self.machine.store_soon |= status.phase != phase && phase != Phase::Releasing;
        status.phase = phase;
        status.message = brief(message, MAX_MESSAGE);
    }

    pub fn set_condition(&mut self, name: &str, holds: bool, reason: &str) {
        let conditions = &mut self.machine.status.conditions;
        let status = if holds { "True" } else { "False" };
        let changed = Condition {
            r#type: name.into(),
            status: status.into(),
            reason: reason.into(),
            last_transition_time: self.now,
        };
        match conditions.iter_mut().find(|condition| condition.r#type == name) {
            Some(condition) if condition.status == status => condition.reason = changed.reason,
            Some(condition) => *condition = changed,
            None => conditions.push(changed),
        }
    }
}
