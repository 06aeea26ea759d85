//! One departure in virtual time: the scenario that stands for it, and what that does to each workload.

use std::cell::Cell;
use std::collections::BTreeMap;

use ebbtide_core::request::FORCE;
use ebbtide_sdk::{Duration, NoticeKind, Pod};

use super::Audit;
use super::findings::{Finding, SPOT_WARNING, Seen, asked};
use super::room::Stranded;
use super::snapshot::{Members, PlacedPod, Snapshot};
use crate::clock;
use crate::config::Ceiling;
use ebbtide_sim::scenario::{NamespaceSpec, NodeSpec, NoticeSpec, PodSpec, ServiceKind};
use ebbtide_sim::story::Kind;
use ebbtide_sim::world::Server;
use ebbtide_sim::{Scenario, Story, World};

/// How long a volume is taken to need to detach, which no object tells.
const DETACH: Duration = Duration::seconds(10);
/// How long a run goes on after its last drain, for the successors to start.
const AFTERMATH: Duration = Duration::seconds(45);
/// A drain that is still held by then will stay so, since nothing changes in a snapshot.
const LONGEST_RUN: Duration = Duration::hours(3);
/// A workload's pods on other nodes are alike, and nothing happens to them, so a few stand for all.
const MODELLED_ELSEWHERE: u32 = 2;
/// An eviction that is still refused after this long with no pod moving has no successor to wait for.
const STALLED: Duration = Duration::minutes(3);
/// Each pod that moves wakes every drain, so with more nodes than this, drains step only on a tick.
const MOST_UNTICKED: usize = 10;
/// That tick while a spot warning lasts, and afterwards, when seconds no longer count.
const TICKS: (Duration, Duration) = (Duration::seconds(1), Duration::seconds(10));
/// How often a run is asked whether it is over.
const LOOK_INTERVAL: Duration = Duration::millis(10);

/// Nodes that go at once, under one kind of notice.
pub struct Trial<'a> {
    pub nodes: &'a [usize],
    pub kind: &'a NoticeKind,
}

/// What a trial comes to.
#[derive(Default)]
pub struct Outcome {
    /// By workload.
    pub findings: BTreeMap<String, Finding>,
    /// The nodes that the policies do not act on.
    pub uncovered: Vec<String>,
    /// How a policy failed, if one did.
    pub failure: Option<String>,
}

/// The leaving nodes' pods by workload, and how many Ready pods each has on other nodes.
type Present<'s> = BTreeMap<&'s str, (Vec<usize>, u32)>;

/// Whether the pod keeps its workload up. One that has no Ready pod at all is judged as it would be when healthy.
fn serves(snapshot: &Snapshot, placed: &PlacedPod) -> bool {
    placed.pod.ready || snapshot.workloads[&placed.workload].ready == 0
}

fn by_workload<'s>(snapshot: &'s Snapshot, nodes: &[usize]) -> Present<'s> {
    let mut found = Present::new();
    for index in nodes.iter().flat_map(|node| &snapshot.nodes[*node].pods) {
        let placed = &snapshot.pods[*index];
        let Members { pods, ready, .. } = &snapshot.workloads[&placed.workload];
        let serving = if *ready == 0 { pods.len() } else { *ready };
        let (here, elsewhere) = found.entry(&placed.workload).or_insert((Vec::new(), serving as u32));
        here.push(*index);
        *elsewhere -= u32::from(serves(snapshot, placed));
    }
    found
}

/// These nodes as they are now, with a notice of this kind. Up to `most_elsewhere` of a workload's other pods are modelled.
pub fn scenario(
    snapshot: &Snapshot,
    nodes: &[usize],
    stranded: &BTreeMap<usize, Stranded>,
    kind: NoticeKind,
    most_elsewhere: u32,
) -> Scenario {
    scenario_of(snapshot, nodes, &by_workload(snapshot, nodes), stranded, kind, most_elsewhere)
}

fn scenario_of(
    snapshot: &Snapshot,
    nodes: &[usize],
    workloads: &Present,
    stranded: &BTreeMap<usize, Stranded>,
    kind: NoticeKind,
    most_elsewhere: u32,
) -> Scenario {
    let mut pods = Vec::new();
    for (here, elsewhere) in workloads.values() {
        let first = pods.len();
        pods.extend(here.iter().map(|index| describe(snapshot, &snapshot.pods[*index], stranded.contains_key(index))));
        if pods[first].workload().is_some() {
            pods[first].elsewhere = most_elsewhere.min(*elsewhere).try_into().unwrap_or(u16::MAX);
        }
    }
    let node = |index: &usize| {
        let (node, usual) = (snapshot.nodes[*index].node.clone(), NodeSpec::default());
        let zone = node.zone().map_or_else(|| usual.zone.clone(), String::from);
        NodeSpec {
            name: node.name,
            zone,
            labels: node.labels,
            annotations: node.annotations,
            cordoned: node.cordoned,
            ..usual
        }
    };
    let namespaces = pods.iter().filter_map(|pod| snapshot.namespaces.get_key_value(&pod.namespace));
    // A request that is refused would show nothing of what its drain does.
    let details = (kind == NoticeKind::Request).then(|| (FORCE.into(), "true".into())).into_iter().collect();
    Scenario {
        start: clock::now(),
        other_nodes: (snapshot.nodes.len() - nodes.len()) as u32,
        node: nodes.iter().map(node).collect(),
        notice: vec![NoticeSpec { kind, details, ..NoticeSpec::default() }],
        namespace: namespaces.map(|(name, labels)| (name.clone(), NamespaceSpec { labels: labels.clone() })).collect(),
        pod: pods,
        ..Scenario::default()
    }
}

fn describe(snapshot: &Snapshot, placed: &PlacedPod, no_room: bool) -> PodSpec {
    let (pod, strategy) = (placed.pod.clone(), snapshot.workloads[&placed.workload].strategy);
    let (kind, owner) = match pod.controller {
        _ if pod.mirror => ("Static".into(), None),
        Some(controller) => (controller.kind, Some(controller.name)),
        None => ("Pod".into(), None),
    };
    PodSpec {
        name: pod.name,
        namespace: pod.namespace,
        node: Some(snapshot.nodes[placed.node].node.name.clone()),
        kind,
        owner,
        labels: pod.labels,
        annotations: pod.annotations,
        priority: pod.priority,
        grace: pod.grace,
        stops_in: pod.grace,
        pre_stop: pod.pre_stop,
        runs_to_completion: pod.runs_to_completion,
        cpu_millis: pod.requests.cpu_millis,
        memory_mib: pod.requests.memory_mib,
        budget: placed.budget.map(|(allowed, _)| allowed.try_into().unwrap_or(u16::MAX)),
        budget_name: placed.budget.map(|_| pod.budgets.join("+")),
        frozen: placed.budget.is_some_and(|(_, frozen)| frozen),
        two_budgets: pod.budgets.len() > 1,
        detaches_in: placed.exclusive_volume.then_some(DETACH),
        max_unavailable: strategy.map(|(unavailable, _)| unavailable),
        max_surge: strategy.map(|(_, surge)| surge),
        service: placed
            .service
            .map_or(ServiceKind::None, |local| if local { ServiceKind::Local } else { ServiceKind::Cluster }),
        no_room,
        ..PodSpec::default()
    }
}

/// The pods that have yet to be asked to go, each with its node and UID.
fn remaining(world: &World) -> impl Iterator<Item = (&Server, &String)> {
    let is_left = |pod: &Pod| pod.stops_by.is_none() && !pod.mirror && !pod.controlled_by("DaemonSet");
    world
        .servers
        .iter()
        .flat_map(move |it| it.pods.iter().filter(move |(_, pod)| is_left(pod)).map(move |(uid, _)| (it, uid)))
}

/// Whether the daemon can change no verdict any more, when no pod has been asked to go for `idle`.
fn is_decided(world: &World, idle: Duration) -> bool {
    let is_stuck = |(server, uid): (&Server, &String)| {
        idle >= STALLED && server.bars.get(&(Kind::Pod, uid.clone())).is_some_and(|bar| bar.refused.is_some())
    };
    // The daemon may let the instance go before such a pod has stopped.
    let is_slow = |pod: &Pod| pod.stops_by.is_some() && pod.grace >= SPOT_WARNING;
    let is_known = |server: &Server| server.story.phase.is_some() && !server.pods.values().any(is_slow);
    world.servers.iter().all(is_known) && remaining(world).all(is_stuck)
}

impl Audit<'_> {
    /// The trial as things are. `progress` hears of the nodes' pods, a few at a time.
    pub(super) fn try_out(&self, trial: &Trial, progress: &dyn Fn(usize)) -> Outcome {
        self.try_some(trial, |_| true, self.relabel_pods, progress)
    }

    /// The same as if pods could be relabelled, for the sake of these workloads.
    pub(super) fn try_relabelling(
        &self,
        trial: &Trial,
        wanted: &BTreeMap<&str, &Finding>,
        progress: &dyn Fn(usize),
    ) -> Outcome {
        if wanted.is_empty() {
            progress(self.snapshot.pods_on(trial.nodes));
            return Outcome::default();
        }
        // The other workloads matter only to one that has to wait for them.
        let waits = wanted.values().any(|finding| !finding.goes_first);
        self.try_some(trial, |key| waits || wanted.contains_key(key), true, progress)
    }

    fn try_some(
        &self,
        &Trial { nodes, kind }: &Trial,
        takes_part: impl Fn(&str) -> bool,
        relabel_pods: bool,
        progress: &dyn Fn(usize),
    ) -> Outcome {
        let (stranded, mut workloads) = (self.room.stranded(nodes), by_workload(self.snapshot, nodes));
        // The model takes every pod to be Ready. One that is not matters only if its budget may hold the drain up.
        let matters = |it: &PlacedPod| serves(self.snapshot, it) || it.budget.is_some_and(|(allowed, _)| allowed == 0);
        workloads.values_mut().for_each(|(here, _)| here.retain(|index| matters(&self.snapshot.pods[*index])));
        workloads.retain(|key, (here, _)| !here.is_empty() && takes_part(key));
        let mut scenario = scenario_of(self.snapshot, nodes, &workloads, &stranded, kind.clone(), MODELLED_ELSEWHERE);
        (scenario.relabel_pods, scenario.max_out_of_service) = (relabel_pods, Some(Ceiling::Percent(100)));
        let untold = Cell::new(self.snapshot.pods_on(nodes));
        let progress = |pods: usize| progress(untold.replace(untold.get().saturating_sub(pods)).min(pods));
        let story = self.play(&scenario, &progress);
        progress(usize::MAX);
        let findings = self.judge(&story, kind, &workloads, &stranded);
        let mut policies = story.nodes.iter().flat_map(|node| &node.policies);
        let failure = policies.find_map(|it| Some(format!("policy {} fails: {}", it.name, it.error.as_ref()?)));
        let uncovered = story.nodes.into_iter().filter(|it| it.phase.is_none()).map(|it| it.name).collect();
        Outcome { findings, uncovered, failure }
    }

    /// `progress` hears of the pods that are asked to go.
    fn play(&self, scenario: &Scenario, progress: &dyn Fn(usize)) -> Story {
        let mut world = World::new(scenario, Box::new(self.policies.clone()));
        let (mut until, mut next_look) = (scenario.start + LONGEST_RUN, scenario.start);
        let (mut left, mut last_move) = (remaining(&world).count(), scenario.start);
        while let Some(event) = world.advance().filter(|_| world.now <= until) {
            let tick = if world.now - scenario.start < SPOT_WARNING { TICKS.0 } else { TICKS.1 };
            world.tick = (scenario.node.len() > MOST_UNTICKED).then_some(tick);
            world.handle(event);
            if world.now < next_look || world.leader.is_none() {
                continue;
            }
            next_look = world.now + LOOK_INTERVAL;
            let before = std::mem::replace(&mut left, remaining(&world).count());
            progress(before.saturating_sub(left));
            if left != before {
                last_move = world.now;
            }
            if is_decided(&world, world.now - last_move) {
                // Its steps are nearly all of the work. Pods stop and successors start without it.
                world.leader = None;
                until = until.min(world.now + SPOT_WARNING + AFTERMATH);
            } else if world.servers.iter().all(|it| it.status().is_some_and(|status| status.phase.is_final())) {
                until = until.min(world.now + AFTERMATH);
            }
        }
        world.now = world.now.min(until);
        world.story()
    }

    fn judge(
        &self,
        story: &Story,
        kind: &NoticeKind,
        workloads: &Present,
        stranded: &BTreeMap<usize, Stranded>,
    ) -> BTreeMap<String, Finding> {
        let covered = story.nodes.iter().filter(|node| node.phase.is_some());
        // A successor that has its predecessor's name is never on a leaving node.
        let bars: BTreeMap<&str, _> = covered
            .flat_map(|it| &it.bars)
            .filter(|it| it.kind == Kind::Pod)
            .map(|it| (it.name.as_str(), it))
            .collect();
        let first_asked = bars.values().filter_map(|bar| asked(bar)).min();
        let stories: BTreeMap<&str, _> = story.workloads.iter().map(|it| (it.name.as_str(), it)).collect();
        let judged = workloads.iter().filter_map(|(key, (here, elsewhere))| {
            let pods = here.iter().filter(|index| self.snapshot.pods[**index].moves()).filter_map(|index| {
                let placed = &self.snapshot.pods[*index];
                Some((placed, *bars.get(placed.pod.key().as_str())?, stranded.get(index).copied()))
            });
            let modelled =
                stories.get(key).map(|it| (it.lowest_ready + elsewhere.saturating_sub(MODELLED_ELSEWHERE), it.down));
            let strategy = self.snapshot.workloads[*key].strategy;
            let seen = Seen {
                notice: kind,
                start: story.start,
                first_asked,
                pods: pods.collect(),
                elsewhere: *elsewhere,
                modelled,
                strategy,
            };
            Some((key.to_string(), Finding::of(&seen)?))
        });
        judged.collect()
    }
}
