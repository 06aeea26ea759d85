//! One departure in virtual time: the scenario that stands for it, and what that does to each workload.

use std::collections::{BTreeMap, HashSet};

use ebbtide_sdk::{Duration, NoticeKind, Time};

use super::Audit;
use super::findings::{Finding, Seen};
use super::room::Stranded;
use super::snapshot::{Snapshot, Tenant};
use crate::clock;
use crate::config::Ceiling;
use crate::simulate::scenario::{NamespaceSpec, NodeSpec, NoticeSpec, PodSpec, ServiceKind};
use crate::simulate::story::Kind;
use crate::simulate::{Scenario, Story, World};

/// How long a volume is taken to need to detach, which no object tells.
const DETACH: Duration = Duration::seconds(10);
/// How long a run goes on after its last drain, for the successors to start.
const AFTERMATH: Duration = Duration::seconds(45);
/// A drain that is still held by then will stay so, since nothing changes in a snapshot.
const LONGEST_RUN: Duration = Duration::hours(3);
/// A workload's pods on other nodes are alike, and nothing happens to them, so a few stand for all.
const MODELLED_ELSEWHERE: u32 = 2;

/// What a departure comes to.
#[derive(Default)]
pub struct Outcome {
    /// By workload: the worst over the notices, and the worst if pods could be relabelled.
    pub findings: BTreeMap<String, (Finding, super::Verdict)>,
    /// The nodes that the policies do not act on.
    pub uncovered: Vec<String>,
    /// How a policy failed, if one did.
    pub failure: Option<String>,
}

/// The leaving nodes' pods by workload, and how many Ready pods each has on other nodes.
fn by_workload<'s>(snapshot: &'s Snapshot, nodes: &[usize]) -> BTreeMap<&'s str, (Vec<usize>, u32)> {
    let leaving: HashSet<usize> = nodes.iter().copied().collect();
    let mut found: BTreeMap<&str, (Vec<usize>, u32)> = BTreeMap::new();
    for index in nodes.iter().flat_map(|node| &snapshot.nodes[*node].pods) {
        let key = snapshot.pods[*index].workload.as_str();
        let count_elsewhere = || {
            let members = || snapshot.workloads[key].pods.iter().map(|index| &snapshot.pods[*index]);
            // One that has no Ready pod at all is judged as it would be when healthy.
            let has_ready = members().any(|it| it.pod.ready);
            members().filter(|it| !leaving.contains(&it.node) && (it.pod.ready || !has_ready)).count() as u32
        };
        found.entry(key).or_insert_with(|| (Vec::new(), count_elsewhere())).0.push(*index);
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
    let mut pods = Vec::new();
    for (here, elsewhere) in by_workload(snapshot, nodes).into_values() {
        let first = pods.len();
        pods.extend(here.iter().map(|index| describe(snapshot, &snapshot.pods[*index], stranded.contains_key(index))));
        if pods[first].workload().is_some() {
            pods[first].elsewhere = elsewhere.min(most_elsewhere).try_into().unwrap_or(u16::MAX);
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
    Scenario {
        start: clock::now(),
        other_nodes: (snapshot.nodes.len() - nodes.len()) as u32,
        node: nodes.iter().map(node).collect(),
        notice: vec![NoticeSpec { kind, ..NoticeSpec::default() }],
        namespace: namespaces.map(|(name, labels)| (name.clone(), NamespaceSpec { labels: labels.clone() })).collect(),
        pod: pods,
        ..Scenario::default()
    }
}

fn describe(snapshot: &Snapshot, tenant: &Tenant, no_room: bool) -> PodSpec {
    let (pod, strategy) = (tenant.pod.clone(), snapshot.workloads[&tenant.workload].strategy);
    let (kind, owner) = match pod.controller {
        _ if pod.mirror => ("Static".into(), None),
        Some(controller) => (controller.kind, Some(controller.name)),
        None => ("Pod".into(), None),
    };
    PodSpec {
        name: pod.name,
        namespace: pod.namespace,
        node: Some(snapshot.nodes[tenant.node].node.name.clone()),
        kind,
        owner,
        labels: pod.labels,
        annotations: pod.annotations,
        priority: pod.priority,
        grace: pod.grace,
        stops_in: pod.grace,
        pre_stop: pod.pre_stop,
        cpu_millis: pod.requests.cpu_millis,
        memory_mib: pod.requests.memory_mib,
        budget: tenant.budget.map(|(allowed, _)| allowed.try_into().unwrap_or(u16::MAX)),
        budget_name: tenant.budget.map(|_| pod.budgets.join("+")),
        frozen: tenant.budget.is_some_and(|(_, frozen)| frozen),
        two_budgets: pod.budgets.len() > 1,
        detaches_in: tenant.exclusive_volume.then_some(DETACH),
        max_unavailable: strategy.map(|(unavailable, _)| unavailable),
        max_surge: strategy.map(|(_, surge)| surge),
        service: tenant
            .service
            .map_or(ServiceKind::None, |local| if local { ServiceKind::Local } else { ServiceKind::Cluster }),
        no_room,
        ..PodSpec::default()
    }
}

impl Audit<'_> {
    pub(super) fn try_out(&self, nodes: &[usize]) -> Outcome {
        let (stranded, workloads) = (self.room.stranded(nodes), by_workload(self.snapshot, nodes));
        let mut outcome = Outcome::default();
        for kind in &self.notices {
            let mut scenario = scenario(self.snapshot, nodes, &stranded, kind.clone(), MODELLED_ELSEWHERE);
            (scenario.relabel_pods, scenario.max_out_of_service) = (self.relabel_pods, Some(Ceiling::Percent(100)));
            let story = self.play(&scenario);
            outcome.uncovered.extend(story.nodes.iter().filter(|it| it.phase.is_none()).map(|it| it.name.clone()));
            let mut failures = story
                .nodes
                .iter()
                .flat_map(|node| &node.policies)
                .filter_map(|it| Some((&it.name, it.error.as_ref()?)));
            outcome.failure =
                outcome.failure.or(failures.next().map(|(name, error)| format!("policy {name} fails: {error}")));
            let found = self.judge(&story, kind, &workloads, &stranded);
            scenario.relabel_pods = true;
            let worth_trying = !self.relabel_pods && found.values().any(Finding::may_yield_to_relabelling);
            let relabelled = worth_trying.then(|| self.judge(&self.play(&scenario), kind, &workloads, &stranded));
            for (key, finding) in found {
                let other = relabelled.as_ref().and_then(|all| all.get(key)).map_or(finding.verdict, |it| it.verdict);
                let other = other.min(finding.verdict);
                match outcome.findings.get_mut(key) {
                    Some((worst, with)) => (_, *with) = (worst.absorb(finding), other.max(*with)),
                    None => drop(outcome.findings.insert(key.into(), (finding, other))),
                }
            }
        }
        outcome
    }

    fn play(&self, scenario: &Scenario) -> Story {
        let mut world = World::new(scenario, Box::new(self.policies.clone()));
        let (mut until, mut looked) = (scenario.start + LONGEST_RUN, Time::default());
        while let Some(event) = world.advance().filter(|_| world.now <= until) {
            world.handle(event);
            let is_over = || world.servers.iter().all(|it| it.status().is_some_and(|status| status.phase.is_final()));
            if std::mem::replace(&mut looked, world.now) != world.now && is_over() {
                until = until.min(world.now + AFTERMATH);
            }
        }
        world.now = world.now.min(until);
        world.story()
    }

    fn judge<'s>(
        &self,
        story: &Story,
        kind: &NoticeKind,
        workloads: &BTreeMap<&'s str, (Vec<usize>, u32)>,
        stranded: &BTreeMap<usize, Stranded>,
    ) -> BTreeMap<&'s str, Finding> {
        let covered = story.nodes.iter().filter(|node| node.phase.is_some());
        // A successor that has its predecessor's name is never on a leaving node.
        let bars: BTreeMap<&str, _> = covered
            .flat_map(|it| &it.bars)
            .filter(|it| it.kind == Kind::Pod)
            .map(|it| (it.name.as_str(), it))
            .collect();
        let stories: BTreeMap<&str, _> = story.workloads.iter().map(|it| (it.name.as_str(), it)).collect();
        let judged = workloads.iter().filter_map(|(key, (here, elsewhere))| {
            let pods = here.iter().filter(|index| self.snapshot.pods[**index].moves()).filter_map(|index| {
                let tenant = &self.snapshot.pods[*index];
                Some((tenant, *bars.get(tenant.pod.key().as_str())?, stranded.get(index).copied()))
            });
            let modelled =
                stories.get(key).map(|it| (it.lowest_ready + elsewhere.saturating_sub(MODELLED_ELSEWHERE), it.down));
            let strategy = self.snapshot.workloads[*key].strategy;
            let seen = Seen {
                notice: kind,
                start: story.start,
                pods: pods.collect(),
                elsewhere: *elsewhere,
                modelled,
                strategy,
            };
            Some((*key, Finding::of(&seen)?))
        });
        judged.collect()
    }
}
