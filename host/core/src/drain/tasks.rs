//! Which effects are under way, and when one that failed may be tried again.

use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Time};

use super::{Outcome, Task};
use crate::backoff;

/// A call that fails once or twice is routine. After this many it is reported, and what waits on it goes ahead.
pub const LASTING_FAILURES: u32 = 3;
/// Short enough that several tries fit into a spot warning.
const LONGEST_PAUSE: Duration = Duration::seconds(10);
/// Between polls of something that is not ready yet.
const POLL_INTERVAL: Duration = Duration::seconds(1);

#[derive(Debug, Default)]
pub struct Tasks(BTreeMap<Task, Progress>);

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub under_way: bool,
    /// In a row.
    pub failures: u32,
    /// Whether the last attempt succeeded.
    pub done: bool,
    /// Whether it was understood and turned down.
    pub refused: bool,
    pub not_before: Time,
}

impl Tasks {
    pub fn get(&self, task: &Task) -> Progress {
        self.0.get(task).copied().unwrap_or_default()
    }

    pub fn failures(&self, task: &Task) -> u32 {
        self.get(task).failures
    }

    pub fn begin(&mut self, task: Task) {
        self.0.entry(task).or_default().under_way = true;
    }

    pub fn end(&mut self, task: &Task, outcome: &Outcome, now: Time) {
        let state = self.0.entry(task.clone()).or_default();
        *state = match outcome {
            Outcome::Handle(_) => return,
            Outcome::NotYet => Progress { not_before: now + POLL_INTERVAL, ..Progress::default() },
            Outcome::Failed(_) | Outcome::Refused(_) => {
                let pause = backoff::pause(state.failures, LONGEST_PAUSE);
                let refused = matches!(outcome, Outcome::Refused(_));
                Progress { failures: state.failures + 1, refused, not_before: now + pause, ..Progress::default() }
            }
            Outcome::Done
            | Outcome::Planned(_)
            | Outcome::Admitted(_)
            | Outcome::Listed(_)
            | Outcome::Ran(_)
            | Outcome::Group(_)
            | Outcome::LocalVolumes(_)
            | Outcome::Stranded(_)
            | Outcome::Inspected { .. } => Progress { done: true, ..Progress::default() },
        };
    }

    /// Moves the next attempt, earlier or later.
    pub fn schedule(&mut self, task: Task, at: Time) {
        self.0.entry(task).or_default().not_before = at;
    }

    pub fn any_under_way(&self, which: impl Fn(&Task) -> bool) -> bool {
        self.0.iter().any(|(task, state)| state.under_way && which(task))
    }

    pub fn any_run_under_way(&self) -> bool {
        self.any_under_way(|task| matches!(task, Task::Run(_)))
    }

    /// Forgets how these tasks went, unless they are under way.
    pub fn forget(&mut self, which: impl Fn(&Task) -> bool) {
        self.0.retain(|task, state| state.under_way || !which(task));
    }
}
