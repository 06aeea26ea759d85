//! What a round has cost. Commands print this as JSON and the history keeps it, so fields may be added, never changed.

use ebbtide_sdk::{Duration, Notice, Time};

use super::evictions::{Drainer, USER};
use super::plain::stored;
use super::spec::Spec;
use super::status::{DrivenBy, Phase, Status};
use super::workloads::WorkloadStatus;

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
    }
}

impl Cost {
    fn of(key: &str, record: &WorkloadStatus, now: Time) -> Self {
        let mut parts = key.splitn(3, '/').map(String::from);
        let [namespace, kind, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let down = record.down + record.down_since.map_or(Duration::ZERO, |since| now - since);
        Self {
            namespace,
            kind,
            name,
            ready: record.baseline,
            lowest_ready: record.lowest_ready,
            seconds_down: down.as_millis() as f64 / 1_000.0,
            moved_to: record.moved_to.iter().cloned().collect(),
            back: record.lowest_ready.map(|_| !record.short),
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
        costs.sort_by(|a, b| b.seconds_down.total_cmp(&a.seconds_down));
        costs
    }
}

impl Account {
    pub fn of(instance_id: &str, spec: &Spec, status: &Status, now: Time) -> Self {
        let driven = status.driven_by.clone().unwrap_or_else(|| DrivenBy::current(status, now));
        let eviction = status.drainer_notice(spec);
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
            phase: status.phase,
            message: status.message.clone(),
            planned: status.times.planned,
            started: status.driven_by.as_ref().map(|driven| driven.since).or(status.times.started),
            finished: status.times.finished,
            workloads: status.costs(now),
        }
    }
}
