//! What a seed holds: its nodes, pods, budgets, notices and settings.

pub mod drainers;
mod notices;
mod plots;
mod settings;
mod twists;

use ebbtide_core::drain::Ceiling;
use ebbtide_core::record::EXCLUDE_LABEL;
use ebbtide_sdk::{Duration, Map};
use ebbtide_sim::Scenario;
use ebbtide_sim::scenario::{ActionSpec, BalancerSpec, FaultSpec, GroupSpec, NodeSpec, PodSpec, ServiceKind};

pub use self::settings::settings;
use self::twists::{bad_read, operators_word, pause, second_policy};
use super::dice::Dice;

/// The name of the table of the pod that the daemon runs in.
pub const OWN_POD: &str = "ebbtide";

fn map(pairs: &[(&str, &str)]) -> Map {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// Most fleets are small, since most mistakes show on one node and a seed should be cheap.
pub fn scenario(dice: &mut Dice) -> Scenario {
    let size = if dice.percent(1) { 5 + dice.below(8) } else { dice.pick(&[1, 1, 1, 1, 2, 2, 3]) };
    let node: Vec<NodeSpec> = (0..size).map(|index| node(dice, index)).collect();
    let mut pod: Vec<PodSpec> = (0..dice.below(5)).map(|index| pod(dice, index, &node)).collect();
    pod.extend(dice.maybe(8, |_| PodSpec {
        name: OWN_POD.into(),
        node: Some(node[0].name.clone()),
        labels: map(&[("app.kubernetes.io/name", "ebbtide")]),
        ..PodSpec::default()
    }));
    let balancer = (0..dice.pick(&[0, 1, 1, 2])).map(|index| BalancerSpec {
        name: format!("front-{index}"),
        delay: dice.seconds(&[0, 5, 30, 150]),
        other_targets: dice.pick(&[0, 2]),
        group_health_check: dice.percent(15),
        attached: dice.percent(50),
    });
    let balancer = balancer.collect();
    let action = ActionSpec { takes: dice.span(&[1, 10, 100]), fails: dice.percent(25), body: String::new() };
    let notice = notices::of(dice, &node);
    let rolls = notice.iter().any(|notice| notice.details.contains_key("max-failures"));
    // One slow cordon among several leaving nodes, which the others' pods have to wait for.
    let slow = |dice: &mut Dice| FaultSpec {
        call: "mark".into(),
        node: Some(node[dice.below(size)].name.clone()),
        lasts: Duration::minutes(5),
        takes: Some(dice.seconds(&[2, 8])),
        ..FaultSpec::default()
    };
    let mut scenario = Scenario {
        fault: Vec::from_iter(dice.maybe(if size > 1 { 40 } else { 0 }, slow)),
        notice,
        action: [("call".into(), action)].into(),
        relabel_pods: dice.percent(50),
        room_at: dice.maybe(if rolls { 45 } else { 12 }, |dice| dice.span(&[60, 400])).unwrap_or_default(),
        other_nodes: dice.pick(&[0, 10]),
        max_out_of_service: dice
            .maybe(40, |dice| dice.pick(&[Ceiling::Count(1), Ceiling::Count(1), Ceiling::Percent(70)])),
        event: Vec::from_iter(dice.maybe(20, pause)),
        settings: [("default".into(), settings(dice))].into(),
        node,
        pod,
        balancer,
        ..Scenario::default()
    };
    let (reads, words) = (dice.pick(&[0, 1, 1, 2]), dice.pick(&[0, 0, 0, 1, 1, 2]));
    let words = Vec::from_iter((0..words).map(|_| operators_word(dice, &scenario)));
    scenario.event.extend(words);
    if rolls || dice.percent(10) {
        scenario.group.insert(NodeSpec::default().group, group(dice, size as u32));
    }
    second_policy(dice, &mut scenario);
    let reads = Vec::from_iter((0..reads).map(|_| bad_read(dice, &scenario)));
    scenario.fault.extend(reads);
    plots::perhaps(dice, &mut scenario);
    scenario
}

fn node(dice: &mut Dice, index: usize) -> NodeSpec {
    // Somebody else's marks, under the very keys that ebbtide would use.
    let labels = [(EXCLUDE_LABEL, "true"), (EXCLUDE_LABEL, ""), ("team", "theirs")];
    NodeSpec {
        name: format!("node-{index}"),
        zone: dice.pick(&["us-east-1a", "us-east-1b"]).into(),
        labels: dice.maybe(12, |dice| map(&[dice.pick(&labels)])).unwrap_or_default(),
        cordoned: dice.percent(8),
        local_volume: dice.percent(15),
        joins_at: dice.maybe(5, |dice| dice.span(&[10, 120])),
        ready_at: dice.maybe(5, |dice| dice.span(&[10, 400])),
        ..NodeSpec::default()
    }
}

fn somewhere(dice: &mut Dice, nodes: &[NodeSpec]) -> Option<String> {
    dice.maybe(50, |dice| nodes[dice.below(nodes.len())].name.clone())
}

/// Stands for any kind of controller that the daemon cannot read.
const OPERATOR: &str = "PodSet";

fn pod(dice: &mut Dice, index: usize, nodes: &[NodeSpec]) -> PodSpec {
    let annotations = [
        ("ebbtide.dev/wave", "first"),
        ("ebbtide.dev/wave", "last"),
        ("ebbtide.dev/evict", "true"),
        ("ebbtide.dev/evict", "false"),
        ("ebbtide.dev/wait", "100s"),
        ("ebbtide.dev/one-at-a-time", "group"),
        ("ebbtide.dev/one-at-a-time", "group"),
        ("ebbtide.dev/grace", "300s"),
        ("ebbtide.dev/replace-first", "true"),
        ("karpenter.sh/do-not-disrupt", "true"),
    ];
    let kinds =
        ["Deployment", "Deployment", "Deployment", "StatefulSet", OPERATOR, "DaemonSet", "Job", "Static", "Pod"];
    let kind = dice.pick(&kinds);
    let budget = dice.maybe(35, |dice| dice.pick(&[0, 1, 1, 2]));
    PodSpec {
        name: format!("app{index}"),
        kind: kind.into(),
        node: somewhere(dice, nodes),
        replicas: dice.pick(&[1, 1, 1, 2, 3]),
        annotations: dice.maybe(40, |dice| map(&[dice.pick(&annotations)])).unwrap_or_default(),
        priority: if dice.percent(10) { 2_000_000_000 } else { 0 },
        grace: dice.seconds(&[1, 30, 30, 60, 200]),
        stops_in: dice.span(&[1, 10, 70]),
        starts_in: dice.span(&[2, 20, 150]),
        finishes_at: (kind == "Job").then(|| dice.span(&[10, 300])),
        budget,
        shared_volume: dice.percent(30),
        network_policy: dice.percent(10),
        detaches_in: dice.maybe(if kind == OPERATOR { 60 } else { 20 }, |dice| dice.span(&[10, 200])),
        stuck: dice.percent(5),
        tolerates: dice.percent(5),
        elsewhere: if matches!(kind, "Deployment" | "StatefulSet" | OPERATOR) { dice.pick(&[0, 0, 0, 2]) } else { 0 },
        no_room: dice.percent(4),
        max_surge: dice.maybe(15, |dice| dice.pick(&[0, 3])),
        frozen: budget.is_some() && dice.percent(10),
        pre_stop: dice.percent(60),
        service: dice.pick(&[ServiceKind::Cluster, ServiceKind::Cluster, ServiceKind::Local, ServiceKind::None]),
        ..PodSpec::default()
    }
}

fn group(dice: &mut Dice, size: u32) -> GroupSpec {
    GroupSpec {
        min_size: dice.pick(&[0, 0, size]),
        max_size: dice.pick(&[None, None, None, Some(size), Some(size + 1)]),
        launches_in: dice.span(&[2, 30]),
        joins_in: dice.span(&[10, 60, 150]),
        no_capacity: dice.percent(22),
        never_joins: dice.percent(15),
        standby_takes: dice.span(&[1, 30, 200]),
        standby_denied: dice.percent(14),
    }
}
