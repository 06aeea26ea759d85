//! What a seed holds: its nodes, pods, budgets, notices and settings.

use ebbtide_core::drain::{Ceiling, EXCLUDE_LABEL};
use ebbtide_sdk::{Duration, Fate, Map, NoticeKind};
use ebbtide_sim::Scenario;
use ebbtide_sim::scenario::{
    ActionSpec, BalancerSpec, EventSpec, FaultSpec, GroupSpec, NodeSpec, NoticeSpec, PodSpec, Read, ServiceKind,
};

use super::dice::Dice;
use super::theirs::{self, Holds, Theirs};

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
    let mut notice: Vec<NoticeSpec> = (0..dice.pick(&[1, 1, 2, 2, 2, 3, 4])).map(|_| notice(dice, &node)).collect();
    // The same again, as when an operator tries once more.
    let again = |dice: &mut Dice| NoticeSpec {
        at: notice[0].at + dice.span(&[10, 600]),
        withdrawn_at: None,
        moved_at: None,
        ..notice[0].clone()
    };
    notice.extend(dice.maybe(20, again));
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
        room_at: dice.maybe(15, |dice| dice.span(&[60, 400])).unwrap_or_default(),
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
    let (reads, words) = (dice.pick(&[0, 0, 1, 1, 2]), dice.pick(&[0, 0, 0, 1, 1, 2]));
    scenario.fault.extend((0..reads).map(|_| bad_read(dice)));
    let words = Vec::from_iter((0..words).map(|_| operators_word(dice, &scenario)));
    scenario.event.extend(words);
    if scenario.notice.iter().any(|notice| notice.details.contains_key("max-failures")) || dice.percent(10) {
        scenario.group.insert(NodeSpec::default().group, group(dice, size as u32));
    }
    second_policy(dice, &mut scenario);
    scenario
}

fn bad_read(dice: &mut Dice) -> FaultSpec {
    let read = dice.pick(&Read::ALL);
    let (at, lasts) = (dice.span(&[0, 0, 30, 200]), dice.span(&[5, 60, 200, 700]));
    FaultSpec { read: Some(read), denied: read.can_be_denied() && dice.percent(35), at, lasts, ..FaultSpec::default() }
}

/// `let-go` or `extend`, soon after a notice, since either means nothing without a drain.
fn operators_word(dice: &mut Dice, scenario: &Scenario) -> EventSpec {
    let at = dice.pick(&scenario.notice).at + dice.span(&[5, 60, 200]);
    let word = EventSpec { kind: "let-go".into(), at, ..EventSpec::default() };
    match dice.below(4) {
        0 | 1 if !scenario.pod.is_empty() => EventSpec { pod: Some(dice.pick(&scenario.pod).name), ..word },
        2 => EventSpec { run: Some("run-0".into()), ..word },
        _ => EventSpec { kind: "extend".into(), lasts: dice.seconds(&[20, 200]), ..word },
    }
}

fn second_policy(dice: &mut Dice, scenario: &mut Scenario) {
    let holds = dice.maybe(20, |dice| dice.pick(&[Holds::Pods, Holds::Pods, Holds::Drain]));
    if holds.is_some() {
        let from = dice.maybe(30, |dice| dice.span(&[30, 200])).unwrap_or_default();
        scenario.object.push(theirs::freeze(from, from + Duration::seconds(1) + dice.span(&[30, 200, 700])));
    }
    let (calls, traps) = (dice.percent(12), dice.maybe(12, |dice| dice.pick(&[50, 100])).unwrap_or(0));
    let guards = if calls || holds == Some(Holds::Pods) { "app0".into() } else { String::new() };
    let traps_on_answer = holds.is_some() && dice.percent(25);
    Theirs { guards, calls, traps, traps_on_answer, holds }.put(scenario);
}

fn pause(dice: &mut Dice) -> EventSpec {
    let (at, lasts) = (dice.span(&[0, 2, 30, 200]), dice.span(&[10, 100, 600]));
    EventSpec { kind: "pause".into(), at, lasts, all: dice.percent(30), ..EventSpec::default() }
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
    let kinds = ["Deployment", "Deployment", "Deployment", "StatefulSet", "DaemonSet", "Job", "Static", "Pod"];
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
        detaches_in: dice.maybe(20, |dice| dice.span(&[10, 200])),
        stuck: dice.percent(5),
        tolerates: dice.percent(5),
        elsewhere: if matches!(kind, "Deployment" | "StatefulSet") { dice.pick(&[0, 0, 0, 2]) } else { 0 },
        max_surge: dice.maybe(15, |dice| dice.pick(&[0, 3])),
        frozen: budget.is_some() && dice.percent(10),
        pre_stop: dice.percent(60),
        service: dice.pick(&[ServiceKind::Cluster, ServiceKind::Cluster, ServiceKind::Local, ServiceKind::None]),
        ..PodSpec::default()
    }
}

fn notice(dice: &mut Dice, nodes: &[NodeSpec]) -> NoticeSpec {
    use NoticeKind::*;
    let common = [Spot, TerminationHook, TerminationHook, Request, Request, Maintenance, Rebalance];
    let rare = [CapacityReclaim, LaunchHook, LaunchHook, HealthIssue, Stopping, Terminated];
    let mut spec = NoticeSpec {
        kind: if dice.percent(80) { dice.pick(&common) } else { dice.pick(&rare) },
        node: somewhere(dice, nodes),
        at: dice.span(&[0, 1, 20, 120, 600]),
        late: dice.maybe(20, |dice| dice.span(&[2, 40, 150])).unwrap_or_default(),
        back_after: dice.maybe(70, |dice| dice.span(&[5, 300])),
        heartbeat_timeout: dice.seconds(&[30, 60, 300]),
        ..NoticeSpec::default()
    };
    match spec.kind {
        Stopping | Terminated => spec.mistaken = dice.percent(50),
        Spot => spec.fate = dice.maybe(20, |_| Fate::Stop),
        TerminationHook if dice.percent(10) => spec.disguised = true,
        TerminationHook => (spec.fate, spec.foreign) = (dice.maybe(20, |_| Fate::Stop), dice.percent(10)),
        Maintenance => {
            let warning = dice.seconds(&[100, 600, 1_200]);
            (spec.deadline, spec.fate) = (Some(warning), Some(dice.pick(&[Fate::Reboot, Fate::Stop, Fate::Terminate])));
            spec.moved_at = dice.maybe(25, |dice| spec.at + dice.up_to(warning));
            spec.moved_by = dice.seconds(&[60, 7_200]);
        }
        Request => spec.details = request(dice),
        _ => {}
    }
    // Longer than undoing waits for a stopped instance.
    if spec.fate == Some(Fate::Stop) && dice.percent(25) {
        spec.back_after = Some(Duration::minutes(9));
    }
    if matches!(spec.kind, Request | Maintenance) {
        spec.withdrawn_at = dice.maybe(25, |dice| spec.at + dice.span(&[1, 30, 900]));
    }
    spec
}

fn request(dice: &mut Dice) -> Map {
    let options = [("terminate", "true"), ("terminate", "true"), ("timeout", "3m"), ("parallel", "1")];
    let mut details = vec![dice.pick(&options), dice.pick(&[("id", "1"), ("id", "2"), ("hold", "true")])];
    details.extend(dice.maybe(60, |_| ("force", "true")));
    details.extend(dice.maybe(50, |_| ("delete-local-data", "true")));
    match dice.below(10) {
        // As `ebbtide drain --terminate` asks.
        0..3 => {
            let (surge, failures) = (dice.pick(&["auto", "auto", "1", "2"]), dice.pick(&["1", "1", "2"]));
            details.extend([("terminate", "true"), ("surge", surge), ("max-failures", failures)]);
        }
        3 => details.extend([("terminate", "true"), ("decrement", "true"), ("max-failures", "1")]),
        4 | 5 => details.extend([dice.pick(&[("max-failures", "1"), ("max-failures", "2"), ("by-zone", "true")])]),
        _ => {}
    }
    map(&details)
}

fn group(dice: &mut Dice, size: u32) -> GroupSpec {
    GroupSpec {
        min_size: dice.pick(&[0, 0, size]),
        max_size: dice.pick(&[None, None, None, Some(size), Some(size + 1)]),
        launches_in: dice.span(&[2, 30]),
        joins_in: dice.span(&[10, 60, 150]),
        no_capacity: dice.percent(12),
        never_joins: dice.percent(15),
        standby_takes: dice.span(&[1, 30, 200]),
        standby_denied: dice.percent(6),
    }
}

/// `default.toml`. Its spans are shorter than the defaults, since an idle hour costs as much as a drain.
pub fn settings(dice: &mut Dice) -> toml::Table {
    let mut text = String::new();
    let mut table = |dice: &mut Dice, head: &str, chance: u32, lines: &[&str]| {
        text.extend([head, "\n"]);
        for choices in lines {
            let choices: Vec<&str> = choices.split('|').collect();
            text.extend(dice.maybe(chance, |dice| [dice.pick(&choices), "\n"]).into_iter().flatten());
        }
    };
    table(dice, "", 20, &["delete_node = 'after-drain'|delete_node = 'never'", "out_of_service = true"]);
    let all = [
        "max_per_zone = 1",
        "settle = '5s'|settle = '100s'",
        "labels = { team = 'ours' }",
        "taints = ['leaving:NoSchedule']",
        "replace_first = true",
        "await_replacement = '40s'|await_replacement = '150s'",
        "wait_for_pod_addresses = true",
    ];
    table(dice, "[notice.all]", 12, &all);
    table(dice, "[notice.spot]\nexpire_after = '4m'", 20, &["terminate_early = true"]);
    let hook = ["action = 'ignore'", "max_parallel = 1", "hook_result_on_failure = 'abandon'"];
    table(dice, "[notice.termination-hook]\ndrain_timeout = '5m'", 12, &hook);
    table(dice, "[notice.launch-hook]\ndrain_timeout = '5m'", 12, &["action = 'ignore'"]);
    table(
        dice,
        "[notice.request]\ndrain_timeout = '4m'",
        15,
        &["on_timeout = 'complete'", "replacement_timeout = '100s'"],
    );
    table(dice, "[notice.maintenance]\nahead = '12m'\nexpire_after = '5m'", 0, &[]);
    for advice in ["rebalance", "health-issue"] {
        let head = format!("[notice.{advice}]\ndrain_timeout = '3m'\nexpire_after = '6m'");
        table(dice, &head, 80, &["action = 'cordon'|action = 'drain'"]);
    }
    for run in 0..dice.pick(&[0, 0, 1, 2]) {
        let stage = dice.pick(&["received", "pre-drain", "post-drain", "pre-release", "done", "failed"]);
        let head = format!("[run.run-{run}]\naction = 'call'\nstage = '{stage}'");
        table(dice, &head, 60, &["blocking = true", "on_failure = 'hold'|on_failure = 'fail'"]);
    }
    text.parse().expect("the settings are TOML")
}
