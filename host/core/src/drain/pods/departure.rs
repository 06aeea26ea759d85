//! One pod that has to leave, and how far it has come.

use std::cell::OnceCell;

use ebbtide_sdk::{Duration, Plan, Pod, PodPlan, Stage, Time};

use super::blocker::{Blocked, Blocker, Step, Verdict};
use crate::drain::base::{CachedPod, Facts, Reason, Task, Tasks, Workload};
use crate::notice::LastMoments;
use crate::record::{Relabelled, Skipped};

/// How long before the end of its hold a pod's runs begin at the earliest. It is half of the shortest hold.
const RUNS_AHEAD: Duration = Duration::seconds(50);

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum PodState {
    #[default]
    Waiting,
    /// Its labels are being put back. It waits again after that.
    Restoring,
    /// It is taken from its ReplicaSet, and serves until its successor does.
    Replacing,
    /// It is taken out of its Services. From here on its turn has come, and the order no longer holds it.
    Unrouting,
    /// The runs ahead of its eviction have begun.
    Preparing,
    /// The webhook admits its eviction. It is judged on until that has come.
    Cleared,
    Evicting,
    /// It has been told to stop.
    Terminating,
    /// It will not be seen to stop, on a finalizer or a dead node, and is no longer waited for.
    Stuck,
}

#[derive(Debug, Default)]
pub struct Departure {
    pub pod: CachedPod,
    /// For the length of one judgement.
    whole: OnceCell<Box<Pod>>,
    pub workload: Option<String>,
    pub how: PodPlan,
    /// The names of the runs ahead of its eviction, and how long the blocking ones may take.
    pub runs: (Vec<String>, Duration),
    pub last: LastMoments,
    /// When the webhook stops holding it, if another tool wants it.
    pub hold_ends: Option<Time>,
    pub state: PodState,
    /// The latest end of its grace that has been seen.
    pub grace_ends: Time,
    /// What was last reported of a policy's hold on it.
    pub told_of_hold: Option<Reason>,
    /// The gates' last answer, if they hold it.
    pub blocked: Option<Blocked>,
    /// Since when it has waited for something that can be overdue, by the drain's clock.
    pub waiting_since: Option<Time>,
    /// Something about the pod itself has changed since then.
    pub has_changed: bool,
    /// Its runs have just been found to hold it no longer.
    pub is_prepared: bool,
    /// When this leader last heard that labels had come off it.
    pub relabelled_at: Option<Time>,
    /// It has had to go back into its Services, for a successor that was Ready and then was not.
    pub was_needed: bool,
    pub skipped: Skipped,
    /// A successor first has been tried, and is not tried again.
    pub skips_successor: bool,
    /// The same for traffic first.
    pub skips_traffic_first: bool,
}

impl Departure {
    /// Takes in the pod and its plan as they are now.
    pub fn update(&mut self, pod: &CachedPod, how: &PodPlan, plan: &Plan, facts: &Facts) {
        let runs = plan.runs.iter().filter(|(_, run)| run.stage == Stage::PreEvict && run.pod == Some(pod.key()));
        let longest = runs.clone().filter(|(_, run)| run.blocking).map(|(_, run)| run.timeout).max();
        self.runs = (runs.map(|(name, _)| name.clone()).collect(), longest.unwrap_or_default());
        (self.pod, self.workload, self.how, self.has_changed) = (pod.clone(), Workload::key_of(pod), how.clone(), true);
        self.forget_whole();
        self.last =
            if facts.is_pod_let_go(pod) { LastMoments::default() } else { facts.horizon.last_moments(self.grace()) };
        self.hold_ends = (facts.is_foreign() || facts.is_asked(&pod.uid)).then(|| facts.hold_ends(&pod.uid));
        let (last, ends) = (&mut self.last, self.hold_ends.unwrap_or(Time::MAX));
        (last.order, last.availability) = (last.order.min(ends), last.availability.min(ends));
        // Its budget is between it and its drainer, even once it is let go.
        if facts.is_foreign() {
            last.budget = Time::MAX;
        }
    }

    /// The pod with its labels and annotations, which several gates ask for.
    pub fn whole(&self) -> &Pod {
        self.whole.get_or_init(|| Box::new(self.pod.whole()))
    }

    pub fn forget_whole(&mut self) {
        self.whole.take();
    }

    pub fn grace(&self) -> Duration {
        self.how.grace.unwrap_or(self.pod.grace)
    }

    /// When it has to begin, to be gone by the end of its drain.
    pub fn latest_start(&self, facts: &Facts) -> Time {
        facts.horizon.latest_start(self.grace() + self.runs.1).min(self.hold_ends.unwrap_or(Time::MAX))
    }

    /// When its runs begin whatever holds the pod, since they need their time as well. That does not bring its turn.
    pub fn force_runs_at(&self, facts: &Facts) -> Time {
        let by_hold = self.hold_ends.filter(|ends| *ends != Time::MAX).map(|ends| ends - self.runs.1.min(RUNS_AHEAD));
        let by_end = facts.horizon.force_at(self.grace() + self.runs.1);
        if self.runs.0.is_empty() { Time::MAX } else { by_end.min(by_hold.unwrap_or(Time::MAX)) }
    }

    /// Its state follows from what is on record and under way. Only a new leader has a pod whose runs have begun wait for
    /// its turn again, since a deadline may have begun them.
    pub fn find_state(&mut self, labels: Option<&Relabelled>, is_cleared: bool, tasks: &Tasks) {
        let calls = [Task::Evict, Task::Delete].map(|task| tasks.get(&task(self.pod.uid.clone())));
        self.state = match labels {
            _ if self.pod.stops_by.is_some() || calls.iter().any(|call| call.done) => PodState::Terminating,
            _ if calls.iter().any(|call| call.under_way) => PodState::Evicting,
            Some(it) if it.is_restoring() || it.returning.is_some() => PodState::Restoring,
            _ if is_cleared => PodState::Cleared,
            _ if self.state >= PodState::Preparing && !self.runs.0.is_empty() => PodState::Preparing,
            Some(it) if it.withdrawn => PodState::Unrouting,
            Some(_) => PodState::Replacing,
            None => PodState::Waiting,
        };
    }

    pub fn has_begun(&self) -> bool {
        self.state >= PodState::Unrouting
    }

    /// The verdict of a gate that skips its step. It lets the pod on once the cause has been noted.
    pub fn skips(&self, step: Step, cause: String) -> Verdict {
        let is_noted = step.cause(&mut self.skipped.clone()).as_ref() == Some(&cause);
        Blocker::Skips(step, cause).unless(is_noted)
    }

    pub fn blocker(&self) -> Option<&Blocker> {
        self.blocked.as_ref().map(|it| &it.why)
    }

    /// Whether it waits for its turn among the node's pods.
    pub fn is_in_line(&self) -> bool {
        self.blocker().is_some_and(Blocker::is_in_line)
    }

    /// Whether the gates may answer differently now. Most pods wait in line or for their workload, and are left alone until
    /// that changes.
    pub fn is_stale(&self, now: Time, has_line_moved: bool, room: usize) -> bool {
        self.has_changed
            || self.blocked.as_ref().map_or(self.state < PodState::Evicting, |Blocked { why, until }| match why {
                _ if *until <= now => true,
                Blocker::Held(_) | Blocker::Workload { .. } => false,
                Blocker::Evictions => room > 0,
                why => !why.is_in_line() || has_line_moved,
            })
    }
}
