//! Which effects are under way, and when one that failed may be tried again.

use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Time};

use crate::backoff;
use crate::effect::{Outcome, Task};

/// A call that fails once or twice is routine. After this many it is reported, and what waits on it goes ahead.
pub const LASTING_FAILURES: u32 = 3;
/// How often a call may fail before a request that needs it does: for about half a minute.
pub const TRIES: u32 = 8;
/// Short enough that several tries fit into a spot warning.
const LONGEST_PAUSE: Duration = Duration::seconds(10);
/// Between polls of something that is not ready yet.
const POLL_INTERVAL: Duration = Duration::seconds(1);
/// The subject of the setback for targets that ELB does not take back.
pub const REGISTER: &str = "register";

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

    pub fn is_under_way(&self, task: &Task) -> bool {
        self.get(task).under_way
    }

    pub fn is_done(&self, task: &Task) -> bool {
        self.get(task).done
    }

    /// Why the task has come to nothing for good: it was refused, or has failed too often.
    pub fn final_error<'o>(&self, task: &Task, outcome: &'o Outcome) -> Option<&'o String> {
        match outcome {
            Outcome::Refused(cause) => Some(cause),
            Outcome::Failed(cause) if self.failures(task) >= TRIES => Some(cause),
            _ => None,
        }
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
            _ => Progress { done: true, ..Progress::default() },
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

    pub fn remove(&mut self, task: &Task) {
        self.0.remove(task);
    }

    /// That a pod was running says nothing of a later step, since it may be evicted in between.
    pub fn forget_running_pods(&mut self) {
        self.0.retain(|task, state| !(state.refused && matches!(task, Task::ReadPod(_))));
    }

    /// Forgets how these tasks went, unless they are under way.
    pub fn forget(&mut self, which: impl Fn(&Task) -> bool) {
        self.0.retain(|task, state| state.under_way || !which(task));
    }
}

impl Task {
    /// Whether it asks for a pod's eviction, if only as a dry run.
    pub fn is_eviction(&self) -> bool {
        matches!(self, Self::Evict(_) | Self::DryRunEviction(_))
    }

    /// The subject of the setback that its lasting failure is, unless the part that asks for it has more to say.
    pub(crate) fn subject(&self) -> Option<&'static str> {
        Some(match self {
            Self::Mark => "mark",
            Self::ListPods => "list-pods",
            Self::ReadNode => "read-node",
            Self::ReadPod(_) => "read-pod",
            Self::HealthChecks => "health-checks",
            Self::Deregister(_) => "deregister",
            Self::Register(_) => REGISTER,
            Self::Replace(_) | Self::Withdraw(_) | Self::RestoreTraffic(_) | Self::RestoreLabels(_) => "relabel",
            Self::Annotate(_) | Self::Unannotate(_) => "annotate",
            Self::EnterStandby | Self::ExitStandby | Self::LeaveGroup => "standby",
            Self::CheckGroup | Self::ReadGroup => "read-group",
            Self::Shrink | Self::Protect | Self::Unprotect | Self::DrainSurplus => "replacement",
            Self::ListLocalVolumes => "local-volumes",
            Self::FindRoom => "find-room",
            Self::Answer(_) => "answer-hook",
            Self::Inspect => "inspect",
            Self::Terminate => "terminate",
            Self::DeleteNode => "delete-node",
            Self::Store | Self::Plan | Self::Admit(_) | Self::Finalizer | Self::Forget => return None,
            Self::Account(_) | Self::LastAccount(_) => return None,
            Self::Evict(_) | Self::DryRunEviction(_) | Self::Delete(_) | Self::Run(_) | Self::ReadJob(_) => {
                return None;
            }
        })
    }

    /// Whether its refusal is no setback: it is told in other words, or is none of ours to mend.
    pub(super) fn may_be_refused(&self) -> bool {
        use Task::*;
        matches!(
            self,
            Answer(_)
                | HealthChecks
                | EnterStandby
                | CheckGroup
                | ListLocalVolumes
                | LeaveGroup
                | ReadPod(_)
                | Replace(_)
                | Withdraw(_)
        )
    }
}
