//! What a round has cost. Commands print this as JSON and the history keeps it, so fields may be added, never changed.

use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, Notice, Time};

use super::evictions::{Drainer, USER};
use super::journal::Moment;
use super::plain::stored;
use super::pods::PodStatus;
use super::spec::{Author, Spec};
use super::status::{DrivenBy, Phase, Status};
use super::workloads::WorkloadStatus;
use crate::report::Reason;

impl DrivenBy {
    /// The plan that is in force.
    pub(crate) fn current(status: &Status, since: Time) -> Self {
        let (notice, reason) = status.plan.as_ref().map(|it| (it.cause.clone(), it.reason.clone())).unwrap_or_default();
        let authors = status.policies.iter().filter(|author| author.changed);
        let policies = authors.map(|author| format!("{}@{}", author.name, author.digest)).collect();
        Self { since, notice, cause: status.cause.clone(), reason, policies }
    }
}

stored! {
    /// One round of one drain.
    pub struct Account {
        pub instance_id: String,
        pub node: Option<String>,
        pub round: u32,
        pub cause: String,
        pub reason: String,
        pub policies: Vec<String>,
        /// How the drain ended, also if it has been undone since.
        pub phase: Phase,
        pub message: String,
        /// When the round had its first plan. With the instance, this tells it from every other.
        pub planned: Option<Time>,
        pub started: Option<Time>,
        pub finished: Option<Time>,
        /// Those that were down longest come first.
        pub workloads: Vec<Cost>,
        ..
        /// The `roll` option of its request, by which `ebbtide drain` resumes a roll.
        pub roll: Option<String>,
        /// The other tool that drained the node, and the user that it ran as.
        pub drainer: Option<String>,
        pub user: Option<String>,
        /// When the node was put back in service.
        pub restored: Option<Time>,
        /// The policies that made its last plan.
        pub planned_by: Vec<Author>,
        pub timeline: Vec<Moment>,
    }

    /// What a round has cost one workload. A count is `None` if the workload could not be watched.
    pub struct Cost {
        pub namespace: String,
        pub kind: String,
        pub name: String,
        /// How many pods it has when it is whole.
        pub ready: Option<u32>,
        pub lowest_ready: Option<u32>,
        pub seconds_down: f64,
        /// The nodes that its pods went to.
        pub moved_to: Vec<String>,
        /// Whether it is whole again.
        pub back: Option<bool>,
        ..
        /// Why a Job has failed, now that it has lost a pod.
        pub failed: Option<String>,
    }
}

/// What the metrics have yet to count of a round. Its account is given again whenever there is more to tell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Uncounted {
    /// The round itself.
    pub is_new: bool,
    /// The workloads that no earlier account had.
    pub workloads: Vec<Cost>,
    pub down: Duration,
}

impl WorkloadStatus {
    fn down_until(&self, now: Time) -> Duration {
        self.down + self.down_since.map_or(Duration::ZERO, |since| now - since)
    }
}

impl Cost {
    fn named(key: &str) -> Self {
        let [namespace, kind, name] = super::workloads::parts_of_workload(key).map(String::from);
        Self { namespace, kind, name, ..Self::default() }
    }

    fn of(key: &str, record: &WorkloadStatus, now: Time) -> Self {
        let down = record.down_until(now);
        Self {
            ready: record.baseline,
            lowest_ready: record.lowest_ready,
            seconds_down: down.as_millis() as f64 / 1_000.0,
            moved_to: record.moved_to.iter().cloned().collect(),
            back: record.lowest_ready.map(|_| !record.short),
            ..Self::named(key)
        }
    }

    /// Whether it had Ready pods, and then none.
    pub fn was_down(&self) -> bool {
        self.lowest_ready == Some(0) && self.ready > Some(0)
    }
}

impl Status {
    /// The notice of the other tool that has drained the node in this round, if one has.
    pub fn drainer_notice<'s>(&self, spec: &'s Spec) -> Option<&'s Notice> {
        spec.notices.get(self.drainer.as_ref()?).map(|entry| &entry.notice)
    }

    /// What this round has cost so far.
    pub fn costs(&self, now: Time) -> Vec<Cost> {
        let mut costs = Vec::from_iter(self.workloads.iter().map(|(key, record)| Cost::of(key, record, now)));
        costs.extend(self.interrupted_jobs().iter().filter_map(|key| match self.jobs.get(key) {
            Some(cause) if cause.is_empty() => None,
            Some(cause) => Some(Cost { failed: Some(cause.clone()), back: Some(false), ..Cost::named(key) }),
            None => self.times.finished.map(|_| Cost::named(key)),
        }));
        costs.sort_by(|a, b| b.seconds_down.total_cmp(&a.seconds_down));
        costs
    }

    /// The Jobs whose pods have been stopped in this round, as `NAMESPACE/Job/NAME`.
    pub(crate) fn interrupted_jobs(&self) -> BTreeSet<String> {
        self.jobs_with(|pod| pod.stopped).into_iter().chain(self.jobs.keys().cloned()).collect()
    }

    /// The Jobs that have such a pod on record.
    pub(crate) fn jobs_with(&self, is_such: impl Fn(&PodStatus) -> bool) -> BTreeSet<String> {
        let pods = self.roster.pods.values().filter(|pod| is_such(pod));
        let owned = pods.filter_map(|pod| Some((pod, pod.controller.as_ref().filter(|it| it.kind == "Job")?)));
        owned.map(|(pod, job)| format!("{}/Job/{}", pod.namespace, job.name)).collect()
    }

    /// Whether the round belongs in the history: it has begun to drain, is part of a roll, or has met trouble.
    pub fn has_account(&self) -> bool {
        let has_trouble = || self.times.planned.is_some() && self.journal.of_round().any(Moment::is_notable);
        self.driven_by.is_some() || self.roll().is_some() || has_trouble()
    }

    /// Notes that the metrics count all that they have not yet, and gives that.
    pub(crate) fn count(&mut self, now: Time) -> Uncounted {
        let mut news = Uncounted { is_new: !std::mem::replace(&mut self.counted, true), ..Uncounted::default() };
        for (key, record) in &mut self.workloads {
            let (down, before) = (record.down_until(now), record.counted);
            news.down = news.down + (down - before.unwrap_or_default());
            news.workloads.extend(before.is_none().then(|| Cost::of(key, record, now)));
            record.counted = Some(down);
        }
        news
    }

    /// The phase and the message with which the drain ended. To undo it afterwards changes nothing of what it did.
    fn ending(&self) -> (Phase, String) {
        let had_ended = self.times.finished.is_some_and(|finished| Some(finished) < self.times.restoring);
        match &self.failure {
            _ if !had_ended || !matches!(self.phase, Phase::Restoring | Phase::Cancelled) => {
                (self.phase, self.message.clone())
            }
            Some(failure) => (Phase::Failed, failure.clone()),
            None => (Phase::Completed, format!("done, and undone since: {}", self.message)),
        }
    }
}

impl Moment {
    /// Whether its reason is one of [`Reason::NOTABLE`].
    pub fn is_notable(&self) -> bool {
        Reason::NOTABLE.iter().any(|reason| reason.to_string() == self.reason)
    }
}

impl Account {
    pub fn of(instance_id: &str, spec: &Spec, status: &Status, now: Time) -> Self {
        let driven = status.driven_by.clone().unwrap_or_else(|| DrivenBy::current(status, now));
        let (eviction, (phase, message)) = (status.drainer_notice(spec), status.ending());
        Self {
            drainer: eviction.map(|notice| Drainer::of(notice).to_string()),
            user: eviction.and_then(|notice| notice.detail(USER)).map(String::from),
            instance_id: instance_id.into(),
            node: status.node.as_ref().map(|node| node.name.clone()),
            round: status.round,
            roll: spec.notices.get(&driven.notice).and_then(|entry| entry.notice.detail("roll")).map(String::from),
            cause: driven.cause,
            reason: driven.reason,
            policies: driven.policies,
            phase,
            message,
            planned: status.times.planned,
            started: status.driven_by.as_ref().map(|driven| driven.since).or(status.times.started),
            finished: status.times.finished,
            workloads: status.costs(now),
            restored: status.times.restored,
            planned_by: status.policies.clone(),
            timeline: status.journal.of_round().cloned().collect(),
        }
    }
}
