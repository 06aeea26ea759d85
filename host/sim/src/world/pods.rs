//! Pods, their controllers, budgets and volumes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ebbtide_sdk::{Controller, Duration, Map, Plan, Pod, Requests, TaintEffect, Time};

use super::workloads::Replicated;
use super::{Event, Server, World};
use crate::scenario::{PodSpec, Scenario, applies};
use crate::story::{Bar, Ending, Kind};
use ebbtide_core::drain::{Member, Outcome};

/// How long a lone ebbtide is away when its own pod goes.
const RESTART: Duration = Duration::seconds(10);
/// Stands for the name of any node that the scenario does not describe.
const ELSEWHERE: &str = "another node";

/// What the controllers know.
#[derive(Default)]
pub struct Workloads {
    /// For each pod, by UID: the index of its table.
    tables: HashMap<String, usize>,
    /// For each table, how many pods it has had.
    made: BTreeMap<usize, u32>,
    /// By budget: how many pods are not Ready that should be.
    unavailable: HashMap<(String, String), i32>,
    /// The successors that are not Ready yet, by UID.
    starting: BTreeSet<String>,
    /// The pods that have lost the label that their budget selects on, by UID.
    withdrawn: BTreeSet<String>,
}

pub(super) fn claim(pod: &Pod) -> Option<String> {
    Some(format!("{}/{}", pod.namespace, pod.claims.first()?))
}

impl Workloads {
    fn count(&mut self, spec: &PodSpec, change: i32) {
        *self.unavailable.entry(spec.budget_key()).or_default() += change;
    }

    /// Whether the pod's budget counts it as healthy.
    fn counts(&self, uid: &str) -> bool {
        !self.starting.contains(uid) && !self.withdrawn.contains(uid)
    }

    /// The name of the pod's budget, and how many disruptions it allows now.
    pub(super) fn budget(&self, scenario: &Scenario, uid: &str) -> Option<(String, i32)> {
        let spec = &scenario.pod[*self.tables.get(uid)?];
        let limit = i32::from(spec.budget?);
        let key = spec.budget_key();
        let unavailable = self.unavailable.get(&key).unwrap_or(&0);
        Some((key.1, if spec.two_budgets { 0 } else { (limit - unavailable).max(0) }))
    }
}

impl World {
    pub(super) fn place_pods(&mut self, servers: std::ops::Range<usize>) {
        for table in 0..self.scenario.pod.len() {
            let spec = self.scenario.pod[table].clone();
            for server in servers.clone() {
                if self.servers[server].node.as_ref().is_some_and(|node| applies(&spec.node, &node.name)) {
                    (0..spec.replicas).for_each(|_| drop(self.create_pod(table, Some(server), None)));
                }
            }
        }
    }

    pub(super) fn place_pods_elsewhere(&mut self) {
        for table in 0..self.scenario.pod.len() {
            let spec = self.scenario.pod[table].clone();
            (0..spec.elsewhere).for_each(|_| drop(self.create_pod(table, None, None)));
            for _ in 0..spec.not_ready_elsewhere {
                let uid = self.create_pod(table, None, None);
                self.change_member(&uid, |member| member.ready_since = None);
            }
        }
        self.replicated.values_mut().for_each(Replicated::forget_losses);
    }

    /// Scales the workloads down by their Ready pods on the other nodes.
    pub(super) fn drop_pods_elsewhere(&mut self) {
        for it in self.replicated.values_mut() {
            let workload = Arc::make_mut(&mut it.seen);
            let dropped =
                workload.members.extract_if(.., |_, member| member.node == ELSEWHERE && member.ready_since.is_some());
            workload.wanted = workload.wanted.saturating_sub(dropped.count() as u32);
        }
    }

    /// Each pod of the nodes, and each that a workload has elsewhere: its table, its name, its node, and whether it is Ready.
    pub(super) fn all_pods(&self) -> impl Iterator<Item = (&PodSpec, &str, &str, bool)> {
        let spec = |uid: &String| &self.scenario.pod[self.table_of(uid)];
        let here = self.servers.iter().flat_map(move |it| {
            it.pods.iter().map(move |(uid, pod)| (spec(uid), pod.name.as_str(), it.story.name.as_str(), pod.ready))
        });
        let members = self.replicated.values().flat_map(|it| &it.seen.members).filter(|(_, it)| it.node == ELSEWHERE);
        here.chain(members.map(move |(uid, it)| (spec(uid), it.name.as_str(), ELSEWHERE, it.ready_since.is_some())))
    }

    pub(super) fn annotate(&mut self, server: usize, uid: &str, from: &Map, to: &Map) {
        let Some(pod) = self.servers[server].pods.get_mut(uid) else { return };
        for key in
            from.keys().chain(to.keys()).filter(|key| pod.annotations.get(*key) == from.get(*key)).collect::<Vec<_>>()
        {
            pod.annotations.remove(key);
            pod.annotations.extend(to.get(key).map(|value| (key.clone(), value.clone())));
        }
        self.pods_changed(server);
    }

    /// The index of the pod's table in the scenario.
    pub(super) fn table_of(&self, uid: &str) -> usize {
        self.workloads.tables[uid]
    }

    /// The scheduler binds one more pod of the scenario's table of this index to the server.
    pub fn bind_pod(&mut self, table: usize, server: usize) {
        self.create_pod(table, Some(server), None);
    }

    /// The pod fails its readiness probe from now on.
    pub fn fail_probe(&mut self, server: usize, uid: &str) {
        self.servers[server].pods.entry(uid.into()).and_modify(|pod| pod.ready = false);
        self.change_member(uid, |member| member.ready_since = None);
        self.pods_changed(server);
    }

    /// Gives the new pod's UID. One that follows another has yet to become Ready.
    fn create_pod(&mut self, table: usize, server: Option<usize>, follows: Option<&Pod>) -> String {
        let uid = format!("pod-{}", self.number());
        let spec = self.scenario.pod[table].clone();
        self.workloads.tables.insert(uid.clone(), table);
        let wait_for_room = (self.scenario.start + self.scenario.room_at) - self.now;
        let stranded = follows.is_some() && server.is_none() && spec.no_room;
        if follows.is_some() {
            self.workloads.starting.insert(uid.clone());
            let span = if server.is_some() { spec.starts_in } else { wait_for_room + spec.starts_in };
            if !stranded {
                self.after(span, Event::PodReady(server, uid.clone()));
            }
        }
        let is_ready = follows.is_none() && (spec.ready || server.is_none());
        if follows.is_none() && !is_ready {
            self.workloads.starting.insert(uid.clone());
            self.workloads.count(&spec, 1);
        }
        let name = match (follows, server) {
            (Some(earlier), _) if spec.has_namesakes() => earlier.name.clone(),
            (_, None) => format!("{}-elsewhere-{}", spec.name, self.serial),
            (_, Some(_)) => {
                let made = self.workloads.made.entry(table).and_modify(|made| *made += 1).or_default();
                let alone = spec.replicas == 1 && (spec.node.is_some() || self.servers.len() == 1);
                if follows.is_none() && alone && *made == 0 {
                    spec.name.clone()
                } else {
                    format!("{}-{made}", spec.name)
                }
            }
        };
        let unschedulable = stranded || server.is_none() && wait_for_room != Duration::ZERO;
        let member = Member {
            name: name.clone(),
            node: server.map_or(ELSEWHERE.into(), |server| self.servers[server].story.name.clone()),
            created: if follows.is_some() { self.now } else { Time::default() },
            ready_since: is_ready.then_some(self.now),
            trouble: if unschedulable { "is Pending: it fits on no node" } else { "is not Ready yet" }.into(),
            unschedulable: unschedulable && follows.is_some(),
            ..Member::default()
        };
        self.change_workload(table, |workload| {
            workload.wanted += u32::from(follows.is_none());
            workload.members.insert(uid.clone(), member);
        });
        let Some(server) = server else { return uid };
        let controlled = !matches!(spec.kind.as_str(), "Pod" | "Static");
        let pod = Pod {
            uid: uid.clone(),
            controller: controlled.then(|| Controller { kind: spec.kind.clone(), name: spec.owner().into() }),
            claims: match spec.claims.is_empty() {
                true => Vec::from_iter(spec.detaches_in.map(|_| format!("data-{name}"))),
                false => spec.claims,
            },
            host_port: spec.host_port,
            ip: Some(format!("10.0.{}.{}", self.serial / 256 % 256, self.serial % 256)),
            ready: is_ready,
            mirror: spec.kind == "Static",
            runs_to_completion: spec.runs_to_completion || spec.kind == "Job",
            priority: spec.priority,
            grace: spec.grace,
            pre_stop: spec.pre_stop,
            requests: Requests { cpu_millis: spec.cpu_millis, memory_mib: spec.memory_mib, devices: spec.devices },
            namespace: spec.namespace,
            labels: spec.labels,
            annotations: spec.annotations,
            name,
            ..Pod::default()
        };
        if let Some(at) = spec.finishes_at {
            self.at(self.scenario.start + at, Event::PodFinished(server, uid.clone()));
        }
        let it = &mut self.servers[server];
        let stays = pod.mirror || pod.controlled_by("DaemonSet");
        let bar = Bar { table: spec.name, stays, ..Bar::new(Kind::Pod, &pod.key(), None, Ending::Stayed) };
        it.bars.insert((Kind::Pod, uid.clone()), bar);
        it.attached.extend(claim(&pod));
        it.pods.insert(uid.clone(), pod);
        self.pods_changed(server);
        uid
    }

    /// The scheduler takes turns among the nodes that are open, the other nodes counting as one.
    pub(super) fn succeed(&mut self, server: usize, pod: &Pod) {
        let table = self.workloads.tables[&pod.uid];
        let spec = &self.scenario.pod[table];
        let is_open = |it: &Server| {
            let closed = |effect: &TaintEffect| *effect != TaintEffect::PreferNoSchedule;
            let node = it.node.as_ref();
            node.is_some_and(|node| node.ready && !node.cordoned && !node.taints.values().any(|it| closed(&it.effect)))
        };
        let alive = self.servers[server].node.as_ref().is_some_and(|node| node.ready);
        let open: Vec<usize> = (0..self.servers.len()).filter(|other| is_open(&self.servers[*other])).collect();
        let place = match spec.kind.as_str() {
            "Pod" | "Static" => return,
            "DaemonSet" => alive.then_some(server),
            _ if spec.tolerates && alive => Some(server),
            _ if spec.no_room || self.now < self.scenario.start + self.scenario.room_at => None,
            _ => open.get(self.workloads.tables.len() % (open.len() + 1)).copied(),
        };
        self.create_pod(table, place, Some(pod));
    }

    /// Why the pod's eviction would be refused, if it would.
    pub(super) fn refusal(&mut self, server: usize, uid: &str) -> Option<Outcome> {
        let (name, _) = self.workloads.budget(&self.scenario, uid).filter(|(_, allowed)| *allowed == 0)?;
        let it = &mut self.servers[server];
        it.pods.get(uid).filter(|pod| pod.stops_by.is_none() && !pod.finished && self.workloads.counts(uid))?;
        it.bar(Kind::Pod, uid)?.refused.get_or_insert(self.now);
        Some(Outcome::Refused(format!("the PodDisruptionBudget {name} allows no disruption")))
    }

    /// The pod leaves its budget, or comes back to it.
    pub(super) fn set_withdrawn(&mut self, uid: &str, is_withdrawn: bool) {
        let (counted, withdrawn) = (self.workloads.counts(uid), &mut self.workloads.withdrawn);
        _ = if is_withdrawn { withdrawn.insert(uid.into()) } else { withdrawn.remove(uid) };
        let change = i32::from(counted) - i32::from(self.workloads.counts(uid));
        self.workloads.count(&self.scenario.pod[self.table_of(uid)], change);
        self.surroundings_changed();
    }

    /// A controller deletes a pod that it has too many of.
    pub(super) fn scale_away(&mut self, uid: &str) {
        let table = self.table_of(uid);
        let was_ready = !self.workloads.starting.remove(uid);
        self.workloads.count(&self.scenario.pod[table], i32::from(was_ready));
        self.change_workload(table, |workload| drop(workload.members.remove(uid)));
        if let Some(server) = self.servers.iter().position(|it| it.pods.contains_key(uid)) {
            self.servers[server].pods.remove(uid);
            self.servers[server].bars.remove(&(Kind::Pod, uid.to_owned()));
            self.pods_changed(server);
        }
        self.surroundings_changed();
    }

    /// An eviction, or with `forced` a deletion.
    pub(super) fn stop_pod(&mut self, server: usize, uid: &str, grace: Option<Duration>, forced: bool) -> Outcome {
        if let Some(refusal) = (!forced).then(|| self.refusal(server, uid)).flatten() {
            return refusal;
        }
        let alive = self.servers[server].node.as_ref().is_some_and(|node| node.ready);
        let it = &mut self.servers[server];
        let Some(pod) = it.pods.get_mut(uid).filter(|pod| pod.stops_by.is_none()) else { return Outcome::Done };
        let Some(bar) = it.bars.get_mut(&(Kind::Pod, uid.to_owned())) else { return Outcome::Done };
        let counts = !pod.finished && self.workloads.counts(uid);
        if bar.end.is_none() {
            (bar.start, bar.outcome) = (Some(self.now), if forced { Ending::Deleted } else { Ending::Evicted });
        }
        let (spec, grace) = (self.scenario.pod[self.workloads.tables[uid]].clone(), grace.unwrap_or(pod.grace));
        (pod.stops_by, pod.ready) = (Some(self.now + grace), false);
        let pod = pod.clone();
        // If a successor is evicted before it is Ready, the budget still counts the original as missing.
        self.workloads.starting.remove(uid);
        self.workloads.count(&spec, i32::from(counts));
        if alive && !spec.stuck {
            self.after(spec.stops_in.min(grace), Event::PodGone(server, uid.into()));
        }
        let has_successor = self.is_orphan(uid);
        self.count_stopping(self.table_of(uid), 1);
        self.change_workload(self.table_of(uid), |workload| drop(workload.members.remove(uid)));
        if !pod.finished && !waits_for_the_old_pod(&spec) && !has_successor {
            self.succeed(server, &pod);
        }
        self.pods_changed(server);
        self.surroundings_changed();
        self.lose(uid);
        Outcome::Done
    }

    fn lose(&mut self, uid: &str) {
        if self.settings.own_pod.take_if(|own| own == uid).is_some() {
            self.after(Duration::ZERO, Event::Crash(RESTART));
        }
    }

    pub(super) fn remove_pod(&mut self, server: usize, uid: &str) {
        let Some(pod) = self.servers[server].pods.remove(uid) else { return };
        let spec = self.scenario.pod[self.workloads.tables[uid]].clone();
        self.end_bar(server, Kind::Pod, uid);
        self.count_stopping(self.table_of(uid), -i32::from(pod.stops_by.is_some()));
        if let Some((claim, span)) = claim(&pod).zip(spec.detaches_in) {
            let bar = Bar::new(Kind::Volume, &claim, Some(self.now), Ending::Detached);
            self.servers[server].bars.insert((Kind::Volume, claim.clone()), bar);
            self.after(span, Event::Detach(server, claim));
        }
        if !pod.finished && waits_for_the_old_pod(&spec) {
            self.succeed(server, &pod);
        }
        self.pods_changed(server);
        self.surroundings_changed();
    }

    pub(super) fn finish_pod(&mut self, server: usize, uid: &str) {
        let it = &mut self.servers[server];
        let Some(bar) = it.bars.get_mut(&(Kind::Pod, uid.to_owned())).filter(|bar| bar.end.is_none()) else { return };
        let Some(pod) = it.pods.get_mut(uid).filter(|pod| pod.stops_by.is_none()) else { return };
        (pod.finished, pod.ready, bar.end, bar.outcome) = (true, false, Some(self.now), Ending::Finished);
        if let Some((claim, span)) = claim(pod).zip(self.scenario.pod[self.workloads.tables[uid]].detaches_in) {
            self.after(span, Event::Detach(server, claim));
        }
        let counted = !self.is_orphan(uid);
        self.change_workload(self.table_of(uid), |workload| {
            workload.wanted = workload.wanted.saturating_sub(counted.into());
            workload.members.remove(uid);
        });
        self.pods_changed(server);
    }

    pub(super) fn pod_ready(&mut self, server: Option<usize>, uid: &str) {
        if !self.workloads.starting.remove(uid) {
            return;
        }
        self.workloads.count(&self.scenario.pod[self.workloads.tables[uid]], -1);
        let now = self.now;
        self.change_member(uid, |member| (member.ready_since, member.unschedulable) = (Some(now), false));
        if let Some(server) = server {
            self.servers[server].pods.entry(uid.into()).and_modify(|pod| pod.ready = !pod.finished);
            self.pods_changed(server);
        }
        self.surroundings_changed();
    }

    pub(super) fn detach(&mut self, server: usize, name: &str) {
        self.end_bar(server, Kind::Volume, name);
        let it = &mut self.servers[server];
        if !it.pods.values().any(|pod| !pod.finished && claim(pod).as_deref() == Some(name)) {
            it.attached.remove(name);
            self.surroundings_changed();
        }
    }

    /// The instance goes down. Its pods' objects stay, as no kubelet says that they have ended.
    pub(super) fn kill_pods(&mut self, server: usize) {
        let it = &mut self.servers[server];
        for (uid, pod) in &it.pods {
            let Some(bar) = it.bars.get_mut(&(Kind::Pod, uid.clone())).filter(|bar| bar.end.is_none()) else {
                continue;
            };
            let stopped = pod.stops_by.is_some_and(|stops_by| stops_by <= self.now);
            bar.end = Some(self.now);
            if !bar.stays && !stopped {
                bar.outcome = Ending::Killed;
            }
        }
        for uid in it.pods.keys().cloned().collect::<Vec<_>>() {
            self.change_member(&uid, |member| member.ready_since = None);
            self.lose(&uid);
        }
    }

    /// The kubelet is back, and clears away the pods that were deleted meanwhile.
    pub(super) fn restart_pods(&mut self, server: usize) {
        for (uid, pod) in self.servers[server].pods.clone() {
            if pod.stops_by.is_some() && !self.scenario.pod[self.workloads.tables[&uid]].stuck {
                self.remove_pod(server, &uid);
            } else if pod.ready {
                let now = self.now;
                self.change_member(&uid, |member| member.ready_since = Some(now));
            }
        }
    }

    /// The pods of a deleted Node are garbage.
    pub(super) fn collect_pods(&mut self, server: usize) {
        self.kill_pods(server);
        for uid in self.servers[server].pods.keys().cloned().collect::<Vec<_>>() {
            self.stop_pod(server, &uid, None, true);
            self.remove_pod(server, &uid);
        }
    }

    /// Notes beside each pod what the plan says of it.
    pub(super) fn note_plan(&mut self, server: usize, plan: &Plan) {
        let it = &mut self.servers[server];
        for (uid, pod) in it.pods.iter().filter(|(_, pod)| pod.stops_by.is_none()) {
            if let Some((bar, how)) = it.bars.get_mut(&(Kind::Pod, uid.clone())).zip(plan.pods.get(&pod.key())) {
                let wave = (how.wave != 0 && !how.stay).then(|| format!("wave {}", how.wave));
                let reason = Some(how.reason.clone()).filter(|reason| !reason.is_empty());
                bar.stays = how.stay;
                let hold = how.hold.clone().or(plan.hold.clone().filter(|_| !how.stay));
                (bar.is_held, bar.held) = (hold.is_some(), hold.or(bar.held.take()));
                let held = bar.held.as_ref().map(|why| format!("was held: {why}"));
                bar.reason = wave.into_iter().chain(reason).chain(held).collect::<Vec<_>>().join(": ");
            }
        }
    }
}

fn waits_for_the_old_pod(spec: &PodSpec) -> bool {
    spec.has_namesakes() || spec.kind == "DaemonSet"
}
