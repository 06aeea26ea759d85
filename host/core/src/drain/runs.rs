//! Runs of actions: starting each once, and holding a stage for the blocking ones.

use ebbtide_sdk::{Duration, OnFailure, Plan, Run, Stage, Time};

use super::step::Step;
use super::{Effect, Outcome, Reason, RunOrder, Task};
use crate::record::RunStatus;

/// A policy that asks again and again cannot call its action more often than this.
const LEAST_PAUSE: Duration = Duration::seconds(1);
/// Bounds the Drain's size, should a policy keep inventing names.
const MAX_RUNS: usize = 64;

impl Step<'_> {
    /// Starts the stage's runs. Names a blocking one that holds the stage, which none does past `limit`.
    pub fn run_stage(&mut self, plan: &Plan, stage: &Stage, limit: Time) -> Option<String> {
        let mut holder = None;
        for (name, run) in plan.runs.iter().filter(|(_, run)| run.stage == *stage) {
            if self.drive_run(name, run) && run.blocking && !self.reached(limit) {
                holder.get_or_insert_with(|| format!("run {name}"));
            }
        }
        holder
    }

    /// Picks up the runs that an earlier leader began at stages that are past.
    pub fn resume_runs(&mut self, plan: &Plan) {
        for (name, run) in &plan.runs {
            if self.machine.status.runs.get(name).is_some_and(|begun| begun.outcome().is_none()) {
                self.drive_run(name, run);
            }
        }
    }

    /// True while the run is unfinished, or has failed and holds.
    fn drive_run(&mut self, name: &str, run: &Run) -> bool {
        let task = Task::Run(name.into());
        let runs = &self.machine.status.runs;
        let (begun, full) = (runs.get(name).cloned(), runs.len() >= MAX_RUNS);
        if self.machine.tasks.get(&task).under_way {
            return true;
        }
        let begun = match begun {
            None if full => return false,
            Some(begun) if begun.outcome().is_none() => begun,
            Some(begun) if run.repeat <= begun.repeat => {
                let Some(failed) = begun.outcome().filter(|result| !result.ok && run.blocking) else { return false };
                let status = &mut self.machine.status;
                if run.on_failure == OnFailure::Fail && status.times.finished.is_none() && status.failure.is_none() {
                    status.failure = Some(format!("run {name} failed: {}", failed.error));
                    // Another run may hold this step, and must not hold a drain that has failed.
                    self.out.wake = Some(self.now);
                }
                return run.on_failure == OnFailure::Hold && !self.reached(begun.started + run.timeout);
            }
            earlier => {
                let result = earlier.and_then(|earlier| earlier.result);
                let rested = result.as_ref().map(|result| result.finished + LEAST_PAUSE);
                if !self.reached(run.not_before.max(rested).unwrap_or_default()) {
                    return true;
                }
                let (action, stage) = (run.action.clone(), run.stage.clone());
                let begun = RunStatus { action, stage, repeat: run.repeat, started: self.now, handle: None, result };
                self.machine.status.runs.insert(name.into(), begun.clone());
                self.machine.store_soon = true;
                begun
            }
        };
        let (status, drain) = (&self.machine.status, self.describe());
        let cause = status.plan.as_ref().and_then(|plan| self.view.spec.notices.get(&plan.cause));
        let order = RunOrder {
            key: format!("{}/{name}/{}", status.round, begun.repeat),
            name: name.into(),
            run: Run { repeat: begun.repeat, ..run.clone() },
            until: begun.started + run.timeout,
            resume: begun.handle,
            drain,
            cause: cause.map(|entry| entry.notice.clone()),
            phase: status.phase,
            message: status.message.clone(),
        };
        self.start(task, Effect::Run(Box::new(order)));
        true
    }

    pub fn run_answered(&mut self, name: &str, outcome: Outcome) {
        let Some(begun) = self.machine.status.runs.get_mut(name) else { return };
        self.machine.store_soon = true;
        match outcome {
            Outcome::Handle(handle) => begun.handle = Some(handle),
            Outcome::Ran(mut result) => {
                (result.repeat, result.finished) = (begun.repeat, self.now);
                let same_as_before = begun.result.as_ref().is_some_and(|before| before.ok == result.ok);
                let (reason, how) = match result.ok {
                    true => (Reason::ActionSucceeded, "succeeded".into()),
                    false => (Reason::ActionFailed, format!("failed: {}", result.error)),
                };
                let message = format!("run {name} of action {} at {} {how}", begun.action, begun.stage);
                begun.result = Some(result);
                if !same_as_before {
                    self.report(reason, message);
                }
            }
            _ => {}
        }
    }
}
