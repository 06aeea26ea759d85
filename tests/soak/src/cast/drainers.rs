//! Another tool's drain, laid over a seed.

use ebbtide_core::record::{DRAINER, Drainer};
use ebbtide_sdk::NoticeKind;
use ebbtide_sim::Scenario;
use ebbtide_sim::scenario::NoticeSpec;

use super::{map, somewhere};
use crate::dice::Dice;

/// One seed in this many has one.
const SHARE: u64 = 6;

/// It has dice of its own, so the rest of the seed is as it would be without.
pub fn perhaps(seed: u64, scenario: &mut Scenario) {
    let dice = &mut Dice::new(!seed);
    if seed % SHARE != SHARE - 1 {
        return;
    }
    // Half of them have a notice of ours too, which comes before, during or after.
    scenario.notice.truncate(dice.pick(&[0, 1]));
    scenario.relabel_pods |= dice.percent(60);
    let tool = dice.pick(&Drainer::ALL);
    let mut at = dice.span(&[0, 20, 200]);
    for _ in 0..dice.pick(&[1, 1, 2]) {
        scenario.notice.push(NoticeSpec {
            kind: NoticeKind::Eviction,
            node: somewhere(dice, &scenario.node),
            details: map(&[(DRAINER, &tool.to_string())]),
            withdrawn_at: dice.maybe(30, |dice| at + dice.span(&[3, 30, 200])),
            back_after: dice.maybe(50, |dice| dice.span(&[1, 100])),
            deadline: dice.maybe(if tool == Drainer::Karpenter { 30 } else { 0 }, |dice| dice.seconds(&[120, 400])),
            at,
            ..NoticeSpec::default()
        });
        at = at + dice.span(&[30, 400]);
    }
}
