//! One departure in virtual time, and what it does to each workload.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

use ebbtide_core::record::{DRAINER, Drainer};
use ebbtide_core::request::FORCE;
use ebbtide_sdk::{Arrival, Duration, NoticeKind, Owner, Pod};
use ebbtide_sim::scenario::NoticeSpec;
use ebbtide_sim::story::Kind;
use ebbtide_sim::world::{Policies, Server};
use ebbtide_sim::{Scenario, Story, World};

use super::Audit;
use super::findings::{Exit, Finding, MovedPod, SPOT_WARNING, Seen, asked};
use super::room::{Pending, Stranded};
use super::scenario::{Cast, by_workload, serves};
use super::snapshot::PlacedPod;
use super::ways::{Leaving, Way, is_karpenters};
use crate::cluster::lease::Protection;
use crate::config::Ceiling;

/// How long Karpenter's new node is taken to need, where it could not be launched ahead.
const LAUNCH: Duration = Duration::minutes(1);
/// By then each drain has begun.
const BEGINNING: Duration = Duration::seconds(1);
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

pub struct Trial<'a> {
    pub leaving: Leaving,
    /// As it is if no node is added.
    pub stranded: &'a Stranded,
}

/// What a trial comes to.
#[derive(Default)]
pub struct Outcome {
    /// By workload.
    pub findings: BTreeMap<String, Finding>,
    /// How a policy failed, if one did.
    pub failure: Option<String>,
}

impl Trial<'_> {
    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        self.leaving.iter().map(|(node, _)| *node)
    }
}

/// A request that is refused would show nothing of what its drain does.
pub fn own_notice(kind: NoticeKind) -> NoticeSpec {
    let details = (kind == NoticeKind::Request).then(|| (FORCE.into(), "true".into())).into_iter().collect();
    NoticeSpec { kind, details, ..NoticeSpec::default() }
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
    let is_known = |server: &Server| !server.pods.values().any(is_slow);
    world.now >= world.scenario.start + BEGINNING
        && world.servers.iter().all(is_known)
        && remaining(world).all(is_stuck)
}

impl Audit<'_> {
    /// The trial as things are. `progress` hears of the nodes' pods, a few at a time.
    pub(super) fn try_out(&self, trial: &Trial, progress: &dyn Fn(usize)) -> Outcome {
        self.try_some(trial, |_| true, self.protection, progress)
    }

    /// The same with all that a default install does, for the sake of these workloads.
    pub(super) fn try_protected(
        &self,
        trial: &Trial,
        wanted: &BTreeMap<&str, &Finding>,
        progress: &dyn Fn(usize),
    ) -> Outcome {
        if wanted.is_empty() {
            progress(self.snapshot.pods_on(trial.nodes()));
            return Outcome::default();
        }
        // The other workloads matter only to one that has to wait for them.
        let waits = wanted.values().any(|finding| !finding.goes_first);
        self.try_some(trial, |key| waits || wanted.contains_key(key), Some(Protection::FULL), progress)
    }

    /// Who drains the node. Where that is not ebbtide, and no other tool is known to, it is taken to be a plain drain.
    fn exit(&self, node: usize, way: Way, protection: Option<Protection>) -> Exit {
        let node = &self.snapshot.nodes[node].node;
        let is_ours = |kind: NoticeKind| {
            let arrival = Arrival { node: Some(node.clone()), cluster: self.cluster.into(), ..Arrival::of(kind) };
            let admission = protection.map(|_| self.policies.admit(&arrival).answer);
            admission.is_some_and(|it| it.owner == Owner::Ours && it.act)
        };
        if way == Way::Request || way.drainer().is_none() && is_ours(way.notice()) {
            return Exit { way, drainer: None, is_protected: true };
        }
        let tool = way.drainer().or(is_karpenters(node).then_some(Drainer::Karpenter));
        let is_protected = tool.is_some() && protection.is_some_and(|it| it.webhook) && is_ours(NoticeKind::Eviction);
        Exit { way, drainer: tool.or(Some(Drainer::Kubectl)), is_protected }
    }

    fn notice(&self, node: usize, Exit { way, drainer, is_protected }: Exit) -> NoticeSpec {
        let node = Some(self.snapshot.nodes[node].node.name.clone());
        let Some(drainer) = drainer else { return NoticeSpec { node, ..own_notice(way.notice()) } };
        NoticeSpec {
            node,
            kind: NoticeKind::Eviction,
            details: [(DRAINER.into(), drainer.to_string())].into(),
            deadline: (way == Way::Spot).then_some(SPOT_WARNING),
            unheld: !is_protected,
            ..NoticeSpec::default()
        }
    }

    fn try_some(
        &self,
        trial: &Trial,
        takes_part: impl Fn(&str) -> bool,
        protection: Option<Protection>,
        progress: &dyn Fn(usize),
    ) -> Outcome {
        let (snapshot, nodes) = (self.snapshot, &Vec::from_iter(trial.nodes()));
        let exits =
            HashMap::from_iter(trial.leaving.iter().map(|(node, way)| (*node, self.exit(*node, *way, protection))));
        let mut workloads = by_workload(snapshot, nodes);
        // The model takes every pod to be Ready. One that is not matters only if its budget may hold the drain up.
        let matters = |it: &PlacedPod| serves(snapshot, it) || it.budget.is_some_and(|budget| budget.allowed == 0);
        workloads.values_mut().for_each(|(here, _)| here.retain(|index| matters(&snapshot.pods[*index])));
        workloads.retain(|key, (here, _)| !here.is_empty() && takes_part(key));
        let gets_a_node = |pod: &usize| {
            let is_replaced = self.replaced || is_karpenters(&snapshot.nodes[snapshot.pods[*pod].node].node);
            is_replaced && trial.stranded.get(pod) == Some(&Pending::NoRoom)
        };
        // A node like its own takes the pod, though perhaps only once its predecessor has gone.
        let has_rule = |pod: &usize| {
            snapshot.workloads[&snapshot.pods[*pod].workload].controller.iter().any(|it| it.placement_rule.is_some())
        };
        let on_new_node = |pod| has_rule(pod).then_some(Pending::Predecessor);
        let stranded = trial
            .stranded
            .iter()
            .filter_map(|(pod, why)| Some((*pod, if gets_a_node(pod) { on_new_node(pod)? } else { *why })));
        let stranded = &Stranded::from_iter(stranded);
        let cast = Cast { snapshot, nodes, workloads: &workloads, stranded, most_elsewhere: MODELLED_ELSEWHERE };
        let mut scenario = cast.scenario(nodes.iter().map(|node| self.notice(*node, exits[node])).collect());
        for (table, pod) in scenario.pod.iter_mut().zip(workloads.values().flat_map(|(here, _)| here)) {
            if gets_a_node(pod) && exits[&snapshot.pods[*pod].node].way == Way::Spot {
                table.starts_in = table.starts_in + LAUNCH;
            }
        }
        (scenario.cluster, scenario.max_out_of_service) = (self.cluster.into(), Some(Ceiling::Percent(100)));
        scenario.relabel_pods = protection.is_some_and(|it| it.relabel_pods);
        let untold = Cell::new(snapshot.pods_on(trial.nodes()));
        let progress = |pods: usize| progress(untold.replace(untold.get().saturating_sub(pods)).min(pods));
        let story = self.play(scenario, &progress);
        progress(usize::MAX);
        let mut policies = story.nodes.iter().flat_map(|node| &node.policies);
        let failure = policies.find_map(|it| Some(format!("policy {} fails: {}", it.name, it.error.as_ref()?)));
        Outcome { findings: self.judge(&story, &exits, &cast, failure.as_deref()), failure }
    }

    /// `progress` hears of the pods that are asked to go.
    fn play(&self, scenario: Scenario, progress: &dyn Fn(usize)) -> Story {
        let (start, is_ticked) = (scenario.start, scenario.node.len() > MOST_UNTICKED);
        let mut world = World::new(scenario, Box::new(self.policies.clone()));
        let (mut until, mut next_look) = (start + LONGEST_RUN, start);
        let (mut left, mut last_move) = (remaining(&world).count(), start);
        while let Some(event) = world.advance().filter(|_| world.now <= until) {
            let tick = if world.now - start < SPOT_WARNING { TICKS.0 } else { TICKS.1 };
            world.tick = is_ticked.then_some(tick);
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
        exits: &HashMap<usize, Exit>,
        cast @ Cast { workloads, stranded, .. }: &Cast,
        failure: Option<&str>,
    ) -> BTreeMap<String, Finding> {
        // A successor that has its predecessor's name is never on a leaving node.
        let bars = story.nodes.iter().flat_map(|it| &it.bars).filter(|it| it.kind == Kind::Pod);
        let bars = BTreeMap::from_iter(bars.map(|it| (it.name.as_str(), it)));
        let first_asked = bars.values().filter_map(|bar| asked(bar)).min();
        let stories: BTreeMap<&str, _> = story.workloads.iter().map(|it| (it.name.as_str(), it)).collect();
        let judged = workloads.iter().filter_map(|(key, (here, elsewhere))| {
            let pods = here.iter().filter(|index| self.snapshot.pods[**index].moves()).filter_map(|index| {
                let placed = &self.snapshot.pods[*index];
                let (bar, pending) = (*bars.get(placed.pod.key().as_str())?, stranded.get(index).copied());
                Some(MovedPod { placed, bar, exit: exits[&placed.node], pending })
            });
            let modelled =
                stories.get(key).map(|it| (it.lowest_ready + elsewhere - cast.modelled_elsewhere(key), it.down));
            let seen = Seen {
                snapshot: self.snapshot,
                members: &self.snapshot.workloads[*key],
                exits,
                start: story.start,
                first_asked,
                pods: pods.collect(),
                elsewhere: *elsewhere,
                modelled,
                failure,
            };
            Some((key.to_string(), Finding::of(&seen)?))
        });
        judged.collect()
    }
}
