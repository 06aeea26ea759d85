//! What a seed has beside its notices: reads that go wrong, an operator's words, and a second policy.

use ebbtide_sdk::Duration;
use ebbtide_sim::Scenario;
use ebbtide_sim::scenario::{EventSpec, FaultSpec, Read};

use crate::dice::Dice;
use crate::theirs::{self, Holds, Theirs};

/// Mostly one that the scenario's drains will make.
pub fn bad_read(dice: &mut Dice, scenario: &Scenario) -> FaultSpec {
    let mut reads = vec![
        Read::Workloads,
        Read::Workloads,
        Read::Services,
        Read::Services,
        Read::Namespaces,
        Read::Budgets,
        Read::Volumes,
    ];
    if scenario.relabel_pods {
        reads.extend([Read::NetworkPolicies, Read::NetworkPolicies, Read::NetworkPolicies, Read::Claims]);
    }
    if !scenario.object.is_empty() {
        reads.extend([Read::LookUps; 4]);
    }
    let read = dice.pick(&reads);
    let (at, lasts) = (dice.span(&[0, 0, 30, 200]), dice.span(&[5, 60, 200, 700]));
    FaultSpec { read: Some(read), denied: read.can_be_denied() && dice.percent(45), at, lasts, ..FaultSpec::default() }
}

/// `let-go` or `extend`, soon after a notice, since either means nothing without a drain.
pub fn operators_word(dice: &mut Dice, scenario: &Scenario) -> EventSpec {
    let at = dice.pick(&scenario.notice).at + dice.span(&[5, 60, 200]);
    let word = EventSpec { kind: "let-go".into(), at, ..EventSpec::default() };
    match dice.below(4) {
        0 | 1 if !scenario.pod.is_empty() => EventSpec { pod: Some(dice.pick(&scenario.pod).name), ..word },
        2 => EventSpec { run: Some("run-0".into()), ..word },
        _ => EventSpec { kind: "extend".into(), lasts: dice.seconds(&[20, 200]), ..word },
    }
}

pub fn second_policy(dice: &mut Dice, scenario: &mut Scenario) {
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

pub fn pause(dice: &mut Dice) -> EventSpec {
    let (at, lasts) = (dice.span(&[0, 2, 30, 200]), dice.span(&[10, 100, 600]));
    EventSpec { kind: "pause".into(), at, lasts, all: dice.percent(30), ..EventSpec::default() }
}
