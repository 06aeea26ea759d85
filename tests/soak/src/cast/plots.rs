//! Situations that need so many things at once that chance alone seldom brings them about. Each is laid over a seed.

use ebbtide_sdk::{Duration, Fate, NoticeKind};
use ebbtide_sim::Scenario;
use ebbtide_sim::scenario::{BalancerSpec, EventSpec, GroupSpec, NodeSpec, NoticeSpec, PodSpec};

use super::{OPERATOR, group, map};
use crate::dice::Dice;
use crate::theirs::Theirs;

pub fn perhaps(dice: &mut Dice, scenario: &mut Scenario) {
    match dice.below(100) {
        0..4 => blocked_roll(dice, scenario),
        4 => run_outlasts_its_round(dice, scenario),
        5 => policy_fails_under_a_deadline(scenario),
        6 => drain_of_a_stopped_instance_is_deleted(scenario),
        7..9 => quorum_is_short(dice, scenario),
        _ => {}
    }
}

/// The first node's only pod is one that its budget never lets go.
fn block_first_node(scenario: &mut Scenario) {
    let node = Some(scenario.node[0].name.clone());
    scenario.pod.truncate(1);
    scenario.pod.retain(|pod| pod.node.is_some() && pod.node != node);
    scenario.pod.push(PodSpec { name: "blocked".into(), node, budget: Some(0), frozen: true, ..PodSpec::default() });
}

/// Its first drain gives its turn away, and then halts the roll with a replacement that is Ready.
fn blocked_roll(dice: &mut Dice, scenario: &mut Scenario) {
    block_first_node(scenario);
    let options = ["terminate", "delete-local-data"].map(|name| (name, "true"));
    let details = map(&[&options[..], &[("surge", dice.pick(&["1", "2"])), ("max-failures", "1")]].concat());
    scenario.notice = vec![NoticeSpec { kind: NoticeKind::Request, details, ..NoticeSpec::default() }];
    let group = GroupSpec { no_capacity: false, standby_denied: false, ..group(dice, scenario.node.len() as u32) };
    scenario.group.insert(NodeSpec::default().group, group);
}

fn run_outlasts_its_round(dice: &mut Dice, scenario: &mut Scenario) {
    let (details, withdrawn_at) = (map(&[("force", "true")]), Duration::seconds(2) + dice.span(&[3]));
    scenario.notice = vec![
        NoticeSpec { kind: NoticeKind::Request, details, withdrawn_at: Some(withdrawn_at), ..NoticeSpec::default() },
        NoticeSpec { kind: NoticeKind::TerminationHook, at: withdrawn_at + dice.span(&[3]), ..NoticeSpec::default() },
    ];
    scenario.action.values_mut().for_each(|action| action.takes = Duration::seconds(25));
    let run = toml::toml! { run-0 = { action = "call", stage = "received" } };
    scenario.settings.entry("default".into()).or_default().insert("run".into(), run.into());
}

fn policy_fails_under_a_deadline(scenario: &mut Scenario) {
    block_first_node(scenario);
    scenario.notice = vec![NoticeSpec { kind: NoticeKind::Spot, ..NoticeSpec::default() }];
    Theirs { traps: 100, ..Theirs::of(scenario) }.put(scenario);
}

fn drain_of_a_stopped_instance_is_deleted(scenario: &mut Scenario) {
    let (fate, deadline, back_after) = (Some(Fate::Stop), Some(Duration::minutes(3)), Some(Duration::minutes(20)));
    scenario.notice =
        vec![NoticeSpec { kind: NoticeKind::Maintenance, fate, deadline, back_after, ..NoticeSpec::default() }];
    scenario.balancer = vec![BalancerSpec { name: "front-0".into(), ..BalancerSpec::default() }];
    scenario.event = vec![EventSpec { kind: "delete-drain".into(), at: Duration::minutes(5), ..EventSpec::default() }];
}

/// Another member is lost for good, and then the first node's is asked for.
fn quorum_is_short(dice: &mut Dice, scenario: &mut Scenario) {
    scenario.node = ["node-0", "node-1"].map(|name| NodeSpec { name: name.into(), ..NodeSpec::default() }).into();
    let (kind, elsewhere) = (dice.pick(&["StatefulSet", OPERATOR]).into(), dice.pick(&[1, 3]));
    let detaches_in = Some(Duration::seconds(5));
    scenario.pod =
        vec![PodSpec { name: "db".into(), kind, elsewhere, detaches_in, no_room: true, ..PodSpec::default() }];
    scenario.event =
        vec![EventSpec { kind: "delete-node".into(), node: Some("node-1".into()), ..EventSpec::default() }];
    let (node, at) = (Some("node-0".into()), Duration::seconds(5));
    scenario.notice = vec![NoticeSpec { kind: NoticeKind::Request, node, at, ..NoticeSpec::default() }];
    scenario.group.clear();
}
