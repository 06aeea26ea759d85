//! Workloads, budgets and Services, as a drain sees them.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Map, Pod, Time};

use crate::record::parts_of_workload;

/// The answer about something that is watched.
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup<T> {
    Loaded(T),
    /// Its watch has just begun, or is out of sync.
    Loading,
    /// RBAC does not allow it.
    Denied,
}

impl<T> Lookup<T> {
    /// The same answer about something made from the thing.
    pub fn map<U>(self, make: impl FnOnce(T) -> U) -> Lookup<U> {
        match self {
            Self::Loaded(found) => Lookup::Loaded(make(found)),
            Self::Loading => Lookup::Loading,
            Self::Denied => Lookup::Denied,
        }
    }

    /// The thing, if it has been read.
    pub fn loaded(self) -> Option<T> {
        match self {
            Self::Loaded(found) => Some(found),
            Self::Loading | Self::Denied => None,
        }
    }
}

/// Where the facts about a workload come from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Origin {
    /// Its Deployment, ReplicaSet or StatefulSet.
    #[default]
    Controller,
    /// Its pods alone, since its controller is of another kind. Of the fields, only `wanted` and `members` are known.
    Pods,
    /// The same, since RBAC does not allow reading its controller.
    Denied,
}

/// The long-running pods of one controller.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub origin: Origin,
    /// Without its controller, how many pods it has that have not finished, terminating ones too.
    pub wanted: u32,
    /// How many pods a Deployment's rolling update takes at a time. It may be 0.
    pub max_unavailable: u32,
    /// How many extra pods it may run. Only a Deployment's rolling update allows any.
    pub max_surge: u32,
    /// `minReadySeconds`.
    pub min_ready: Duration,
    /// The labels of its pod template.
    pub labels: Map,
    /// The hard topology spreads in which a relabelled pod may still count.
    pub spreads: Vec<Spread>,
    /// The rule among its own pods by which one may keep its successor Pending, such as "anti-affinity".
    pub placement_rule: Option<String>,
    /// Why its pods are not being created, if that has been refused.
    pub creation_refusal: Option<String>,
    /// The number in the name of a StatefulSet's first pod.
    pub first_ordinal: u32,
    /// It has been scaled down, and its ReplicaSet has yet to remove the pods that are too many.
    pub is_shrinking: bool,
    /// Its pods on all nodes, by UID, without those that are terminating or finished.
    pub members: BTreeMap<String, Member>,
}

/// A topology spread that says `DoNotSchedule`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spread {
    /// A pod counts in it for as long as it has the labels of all these keys.
    pub keys: BTreeSet<String>,
    /// Whether there are enough pods for one too many to leave them skewed.
    pub can_skew: bool,
}

/// One pod of a workload.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub name: String,
    /// Empty until it is scheduled.
    pub node: String,
    pub created: Time,
    pub ready_since: Option<Time>,
    /// Since when it has run without being Ready.
    pub running_since: Option<Time>,
    pub ip: Option<String>,
    /// Why it is not Ready, to follow "its successor", as in "is Pending: it fits on no node".
    pub trouble: String,
    /// Its StatefulSet has been scaled down, and is to remove it. It never counts as available.
    pub is_spare: bool,
    /// The scheduler has found no node for it.
    pub unschedulable: bool,
    /// Some node would do, but for a topology spread.
    pub misfits_spread: bool,
    /// The same for the affinity or anti-affinity between pods.
    pub misfits_affinity: bool,
}

/// A PodDisruptionBudget that selects a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub name: String,
    /// How many disruptions it allows now.
    pub allowed: i32,
    /// It says `maxUnavailable: 0`.
    pub frozen: bool,
    /// The keys of the labels without which it would not select the pod.
    pub keys: BTreeSet<String>,
}

/// A Service that selects a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub selector: Map,
    /// Its node ports, if it has `externalTrafficPolicy: Local`.
    pub local_ports: Vec<u16>,
}

impl Workload {
    /// The pod's workload, as `NAMESPACE/KIND/NAME`, if it has one.
    pub fn key_of(pod: &Pod) -> Option<String> {
        pod.is_replicated().then(|| pod.workload())?
    }

    /// Whether its pods have state of their own, and so go one at a time. `pod` is one of them.
    pub fn is_stateful(pod: &Pod) -> bool {
        pod.controlled_by("StatefulSet") || !pod.controlled_by("Deployment") && !pod.claims.is_empty()
    }

    /// How many of `size` pods it may lack over all nodes, unless a budget or the plan says otherwise. It may be 0.
    pub(crate) fn may_lack(&self, pod: &Pod, size: u32) -> u32 {
        match self.origin {
            _ if Self::is_stateful(pod) => 1,
            Origin::Controller if pod.controlled_by("Deployment") => self.max_unavailable,
            _ => size / 4,
        }
    }

    /// From when on the pod counts as available.
    fn available_from(&self, member: &Member) -> Option<Time> {
        // Without a span, the kubelet's clock is left out of it.
        member
            .ready_since
            .filter(|_| !member.is_spare)
            .map(|since| if self.min_ready == Duration::ZERO { Time::default() } else { since + self.min_ready })
    }

    pub(crate) fn is_available(&self, member: &Member, now: Time) -> bool {
        self.available_from(member).is_some_and(|from| from <= now)
    }

    fn unavailable(&self, now: Time) -> impl Iterator<Item = &Member> {
        self.members.values().filter(move |member| !member.is_spare && !self.is_available(member, now))
    }

    /// How many pods that were created since then are not available.
    pub(crate) fn starting_since(&self, since: Time, now: Time) -> usize {
        self.unavailable(now).filter(|it| it.created >= since).count()
    }

    /// When the next pod that is Ready becomes available.
    pub(crate) fn next_available(&self, now: Time) -> Option<Time> {
        self.members.values().filter_map(|member| self.available_from(member)).filter(|from| *from > now).min()
    }

    /// Why it is short of pods: what is wrong with the newest that is not available.
    pub(crate) fn shortage(&self, now: Time) -> String {
        match self.unavailable(now).max_by_key(|member| member.created) {
            Some(newest) if newest.ready_since.is_none() => format!("its successor {}", newest.trouble),
            Some(_) => "its successor has not been Ready for minReadySeconds yet".into(),
            None => "it has no successor yet".into(),
        }
    }
}

/// `NAMESPACE/NAME` of a workload's key.
pub fn short_name(key: &str) -> String {
    let [namespace, _, name] = parts_of_workload(key);
    [namespace, name].join("/")
}
