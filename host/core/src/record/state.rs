//! Where a round stands. The stored times are read for that here, and nowhere else.

use ebbtide_sdk::{Duration, Plan, Roll, Time};

use super::evictions::{LONGEST_HOLD, USUAL_HOLD, is_foreign};
use super::marks::EXCLUDE_LABEL;
use super::status::{Phase, Status};

/// The state of a round. Unlike [`Phase`], which is stored and shown to people, it can gain a variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It waits for its first plan, or for a blocking action at `received`.
    Planning,
    /// It starts later.
    Scheduled,
    /// It waits for its turn.
    Queued,
    /// Traffic, pods and volumes are leaving the node.
    Draining,
    /// They have left, or time is up. The last actions run, and hooks are answered.
    Releasing,
    /// The node stays out of service until the instance goes or the last notice is over.
    Finished,
    /// Our changes are being undone.
    Restoring,
    /// The round is over. A new notice opens another.
    Restored,
}

impl State {
    pub fn of(status: &Status) -> Self {
        let times = &status.times;
        let latest_first = [
            (times.restored, Self::Restored),
            (times.restoring, Self::Restoring),
            (times.finished, Self::Finished),
            (times.drained, Self::Releasing),
            (times.started, Self::Draining),
            (times.queued, Self::Queued),
        ];
        let before_those = if status.phase == Phase::Scheduled { Self::Scheduled } else { Self::Planning };
        latest_first.into_iter().find_map(|(time, state)| time.and(Some(state))).unwrap_or(before_those)
    }

    /// Whether the round is neither being undone nor over.
    pub fn is_open(self) -> bool {
        !matches!(self, Self::Restoring | Self::Restored)
    }

    /// Whether the drain is still to start.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Planning | Self::Scheduled | Self::Queued)
    }

    pub fn is_finished(self) -> bool {
        self == Self::Finished
    }
}

/// Whether the plan takes pods or traffic off the node, or keeps them from it.
pub(crate) fn takes_out_of_service(plan: &Plan) -> bool {
    let (marks, balancers) = (&plan.marks, &plan.load_balancers);
    let empties = plan.evict || plan.terminate.is_some();
    empties || marks.cordon || !marks.taints.is_empty() || balancers.exclude || balancers.deregister
}

impl Status {
    /// Whether the drain has started and not finished. One that was called off midway counts until it is undone.
    pub(crate) fn is_running(&self) -> bool {
        self.times.started.is_some() && self.times.finished.is_none()
    }

    /// Whether it keeps the places that it has in its groups: it is running, or its workloads are not back yet.
    pub(crate) fn keeps_places(&self) -> bool {
        let recovering = |plan: &Plan| plan.await_recovery && self.open_workloads().next().is_some();
        self.is_running() || self.times.started.is_some() && self.plan.as_deref().is_some_and(recovering)
    }

    /// Whether all changes on record are to be undone: this round is over, or has made none and starts only later.
    pub(crate) fn has_only_leftovers(&self) -> bool {
        !State::of(self).is_open() || self.phase == Phase::Scheduled && self.conditions.is_empty()
    }

    /// Whether the plan only helps another tool's drain.
    pub fn is_foreign(&self) -> bool {
        is_foreign(&self.cause)
    }

    /// For how long the webhook holds one pod, unless its drainer has less patience.
    pub fn longest_hold(&self) -> Duration {
        let plan = self.plan.as_ref().filter(|_| self.is_foreign() && State::of(self).is_open());
        plan.map_or(USUAL_HOLD, |plan| (plan.timeout + self.extended).min(LONGEST_HOLD))
    }

    pub(crate) fn roll(&self) -> Option<&Roll> {
        self.plan.as_ref()?.roll.as_ref()
    }

    /// For a roll's drain that has finished: whether it failed with no pod moved, or pods of it have been stranded since
    /// this time.
    pub fn should_roll_back(&self, since: Time) -> bool {
        let stranded = self.overdue_workload().is_some_and(|(at, _)| *at >= since);
        self.roll().is_some_and(|roll| roll.max_failures > 0)
            && self.times.terminated.is_none()
            && (stranded || self.phase == Phase::Failed && !self.roster.moved)
    }

    /// Whether the node counts against the ceiling: from our first change until it is restored or gone. One that
    /// another tool drains does not.
    pub(crate) fn is_out_of_service(&self) -> bool {
        let (marks, times) = (&self.changes.marks, &self.times);
        let marked = marks.cordon || !marks.taints.is_empty() || marks.labels.contains_key(EXCLUDE_LABEL);
        let started = times.started.is_some() && self.plan.as_deref().is_some_and(takes_out_of_service);
        let is_ours = (marked || started || !self.changes.targets.is_empty()) && !self.is_foreign();
        is_ours && times.restored.is_none() && times.settled.is_none()
    }
}
