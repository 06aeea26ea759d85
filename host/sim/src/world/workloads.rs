//! Workloads: how many pods each has, and what relabelling one does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ebbtide_core::drain::{Member, Needs, Origin, Outcome, Service, Workload};
use ebbtide_sdk::{Duration, Pod, Time};

use super::World;
use crate::scenario::{PodSpec, Read, ServiceKind};
use crate::story::{Kind, WorkloadStory};

/// The label by which a workload, and its Service, select its pods.
pub(super) const SELECTOR_LABEL: &str = "app";
/// Kubernetes' default for a rolling update's `maxUnavailable` and `maxSurge`, as a fraction.
const USUAL_SHARE: u32 = 4;

/// One workload.
#[derive(Default)]
pub struct Replicated {
    /// As a watch of its controller and its pods would show it.
    pub seen: Arc<Workload>,
    /// As its pods alone would, if the daemon may have to go by those.
    pub(super) by_pods: Option<Arc<Workload>>,
    /// How many of its pods are terminating.
    stopping: u32,
    /// The labels that have been taken off its pods, by UID. Its controller has let go of those pods.
    pub relabelled: BTreeMap<String, BTreeSet<String>>,
    /// The fewest Ready pods that it has had, once it has lost one.
    lowest_ready: Option<u32>,
    down: Duration,
    down_since: Option<Time>,
}

impl Replicated {
    /// How many of its pods take requests.
    pub fn serving(&self) -> u32 {
        self.seen.members.iter().filter(|(uid, member)| member.ready_since.is_some() && !self.is_withdrawn(uid)).count()
            as u32
    }

    /// What it lacks from the start is no cost of the run.
    pub(super) fn forget_losses(&mut self) {
        (self.lowest_ready, self.down, self.down_since) = (None, Duration::ZERO, None);
    }

    /// Whether the pod is out of its Service.
    pub fn is_withdrawn(&self, uid: &str) -> bool {
        self.relabelled.get(uid).is_some_and(|keys| keys.contains(SELECTOR_LABEL))
    }
}

/// What is watched for each server's drain.
#[derive(Default)]
pub(super) struct Watches {
    pub needs: BTreeMap<usize, Needs>,
    by_workload: HashMap<String, BTreeSet<usize>>,
}

impl Watches {
    /// Replaces the server's watches. True if one of its workloads is new.
    pub fn set(&mut self, server: usize, needs: &Needs) -> bool {
        let (keys, old) = (&needs.workloads, self.needs.insert(server, needs.clone()).unwrap_or_default().workloads);
        for key in old.difference(keys) {
            self.by_workload.entry(key.clone()).or_default().remove(&server);
        }
        for key in keys.difference(&old) {
            self.by_workload.entry(key.clone()).or_default().insert(server);
        }
        !keys.is_subset(&old)
    }

    pub fn watchers(&self, key: &str) -> impl Iterator<Item = usize> {
        self.by_workload.get(key).into_iter().flatten().copied()
    }
}

impl PodSpec {
    /// `NAMESPACE/KIND/NAME` of its workload, if that is of a kind that replaces its pods elsewhere.
    pub fn workload(&self) -> Option<String> {
        let is_replicated =
            !self.runs_to_completion && !matches!(self.kind.as_str(), "DaemonSet" | "Job" | "Static" | "Pod");
        is_replicated.then(|| format!("{}/{}/{}", self.namespace, self.kind, self.owner()))
    }

    /// Whether its controller is of a kind that the daemon cannot read.
    pub fn has_operator(&self) -> bool {
        self.workload().is_some() && !matches!(self.kind.as_str(), "Deployment" | "ReplicaSet" | "StatefulSet")
    }

    /// Whether its pods go one at a time, and need a majority.
    pub fn is_stateful(&self) -> bool {
        self.kind == "StatefulSet" || self.kind != "Deployment" && self.detaches_in.is_some()
    }

    /// Whether a successor has its predecessor's name, and so comes only once that has gone.
    pub(super) fn has_namesakes(&self) -> bool {
        self.kind == "StatefulSet" || self.has_operator() && self.is_stateful()
    }

    pub(super) fn services(&self) -> Vec<Service> {
        let selector = [(SELECTOR_LABEL.into(), self.owner().into())].into();
        match self.service {
            ServiceKind::None => Vec::new(),
            ServiceKind::Cluster => vec![Service { selector, local_ports: Vec::new() }],
            ServiceKind::Local => vec![Service { selector, local_ports: vec![super::aws::PORT] }],
        }
    }
}

impl World {
    /// Changes the workload of the scenario's table of this index, if it has one.
    pub(super) fn change_workload(&mut self, table: usize, change: impl FnOnce(&mut Workload)) {
        let spec = &self.scenario.pod[table];
        let Some(key) = spec.workload() else { return };
        let it = self.replicated.entry(key.clone()).or_default();
        let before = it.serving();
        let workload = Arc::make_mut(&mut it.seen);
        change(workload);
        let usual = if spec.is_stateful() { 1 } else { workload.wanted / USUAL_SHARE };
        workload.max_unavailable = spec.max_unavailable.filter(|_| spec.kind == "Deployment").unwrap_or(usual);
        let surge = spec.max_surge.unwrap_or(workload.wanted.div_ceil(USUAL_SHARE));
        workload.max_surge = if spec.kind == "Deployment" { surge } else { 0 };
        workload.labels = [(SELECTOR_LABEL.into(), spec.owner().into())].into();
        it.relabelled.retain(|uid, _| workload.members.contains_key(uid));
        let may_be_denied = self.scenario.fault.iter().any(|it| it.denied && it.read == Some(Read::Workloads));
        let origin = if spec.has_operator() { Some(Origin::Pods) } else { may_be_denied.then_some(Origin::Denied) };
        let (members, wanted) = (&workload.members, workload.members.len() as u32 + it.stopping);
        it.by_pods =
            origin.map(|origin| Workload { origin, wanted, members: members.clone(), ..Workload::default() }.into());
        self.workload_changed(&key, before);
    }

    /// One more pod of the table of this index is terminating, or one fewer.
    pub(super) fn count_stopping(&mut self, table: usize, change: i32) {
        let Some(it) = self.scenario.pod[table].workload().and_then(|key| self.replicated.get_mut(&key)) else {
            return;
        };
        it.stopping = it.stopping.saturating_add_signed(change);
        if it.by_pods.is_some() {
            self.change_workload(table, |_| {});
        }
    }

    fn workload_changed(&mut self, key: &str, before: u32) {
        let Some(it) = self.replicated.get_mut(key) else { return };
        let serving = it.serving();
        if serving < before {
            it.lowest_ready = Some(it.lowest_ready.map_or(serving, |lowest| lowest.min(serving)));
        }
        match it.down_since {
            None if serving == 0 && before > 0 && it.seen.wanted > 0 => it.down_since = Some(self.now),
            Some(since) if serving > 0 => (it.down, it.down_since) = (it.down + (self.now - since), None),
            _ => {}
        }
        self.watched.watchers(key).collect::<Vec<_>>().into_iter().for_each(|server| self.wake(server));
    }

    pub(super) fn change_member(&mut self, uid: &str, change: impl FnOnce(&mut Member)) {
        self.change_workload(self.table_of(uid), |workload| {
            if let Some(member) = workload.members.get_mut(uid) {
                change(member);
            }
        });
    }

    /// Whether the pod's controller has let go of it, and started its successor already.
    pub(super) fn is_orphan(&self, uid: &str) -> bool {
        let key = self.scenario.pod[self.table_of(uid)].workload();
        key.and_then(|key| self.replicated.get(&key)).is_some_and(|it| it.relabelled.contains_key(uid))
    }

    /// The running pod of this UID, and its workload's key.
    fn relabellable(&self, server: usize, uid: &str) -> Option<(Pod, String)> {
        let pod = self.servers[server].pods.get(uid).filter(|pod| pod.stops_by.is_none())?;
        Some((pod.clone(), Workload::key_of(pod)?))
    }

    pub(super) fn remove_labels(&mut self, server: usize, uid: &str, keys: Vec<String>) -> Outcome {
        let Some((pod, key)) = self.relabellable(server, uid) else { return Outcome::Gone };
        let (was_orphan, withdraws) = (self.is_orphan(uid), keys.iter().any(|key| key == SELECTOR_LABEL));
        let spec = &self.scenario.pod[self.table_of(uid)];
        if let Some(cause) = if withdraws { &spec.no_traffic_first } else { &spec.no_successor_first } {
            return Outcome::Refused(cause.clone());
        }
        self.servers[server].bar(Kind::Pod, uid).into_iter().for_each(|bar| bar.relabelled = true);
        if withdraws {
            self.servers[server].bar(Kind::Pod, uid).into_iter().for_each(|bar| bar.withdrawn = true);
            self.set_withdrawn(uid, true);
        }
        let it = self.replicated.entry(key.clone()).or_default();
        let before = it.serving();
        it.relabelled.entry(uid.into()).or_default().extend(keys);
        self.workload_changed(&key, before);
        if !was_orphan {
            self.succeed(server, &pod);
        }
        Outcome::Done
    }

    pub(super) fn restore_traffic(&mut self, server: usize, uid: &str) -> Outcome {
        let Some((_, key)) = self.relabellable(server, uid) else { return Outcome::Gone };
        self.set_withdrawn(uid, false);
        let it = self.replicated.entry(key.clone()).or_default();
        let before = it.serving();
        it.relabelled.get_mut(uid).map(|keys| keys.remove(SELECTOR_LABEL));
        self.workload_changed(&key, before);
        Outcome::Done
    }

    /// Its ReplicaSet has the pod again, and deletes the one too many: one that is not Ready, or else the newest.
    pub(super) fn restore_labels(&mut self, server: usize, uid: &str) -> Outcome {
        let Some((_, key)) = self.relabellable(server, uid).filter(|_| self.is_orphan(uid)) else {
            return Outcome::Done;
        };
        self.set_withdrawn(uid, false);
        let it = self.replicated.entry(key.clone()).or_default();
        let before = it.serving();
        it.relabelled.remove(uid);
        let owned = || it.seen.members.iter().filter(|(uid, _)| !it.relabelled.contains_key(*uid));
        let spare = owned().max_by_key(|(_, member)| (member.ready_since.is_none(), member.created));
        let spare = spare.filter(|_| owned().count() as u32 > it.seen.wanted).map(|(uid, _)| uid.clone());
        self.workload_changed(&key, before);
        spare.into_iter().for_each(|uid| self.scale_away(&uid));
        Outcome::NotYet
    }

    pub(super) fn workload_stories(&self) -> Vec<WorkloadStory> {
        let mut tables: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (key, spec) in self.scenario.pod.iter().filter_map(|spec| Some((spec.workload()?, spec))) {
            tables.entry(key).or_default().push(spec.name.clone());
        }
        let story = |(key, it): (&String, &Replicated)| WorkloadStory {
            name: key.clone(),
            wanted: it.seen.wanted,
            lowest_ready: it.lowest_ready.unwrap_or(it.serving()).min(it.seen.wanted),
            down: it.down + it.down_since.map_or(Duration::ZERO, |since| self.now - since),
            tables: tables.remove(key).unwrap_or_default(),
        };
        self.replicated.iter().map(story).collect()
    }
}
