//! The notices of a seed.

use ebbtide_sdk::{Duration, Fate, Map, NoticeKind};
use ebbtide_sim::scenario::{NodeSpec, NoticeSpec};

use super::{map, somewhere};
use crate::dice::Dice;

pub fn of(dice: &mut Dice, nodes: &[NodeSpec]) -> Vec<NoticeSpec> {
    let mut notice: Vec<NoticeSpec> = (0..dice.pick(&[1, 1, 2, 2, 2, 3, 4])).map(|_| notice(dice, nodes)).collect();
    // The same again, as when an operator tries once more.
    let again = |dice: &mut Dice| NoticeSpec {
        at: notice[0].at + dice.span(&[10, 600]),
        withdrawn_at: None,
        moved_at: None,
        ..notice[0].clone()
    };
    notice.extend(dice.maybe(20, again));
    notice.extend(dice.maybe(15, |dice| fleet_wide(dice, nodes.len())));
    // A hook that comes while the round before is being undone.
    let called_off = notice.iter().find_map(|it| it.withdrawn_at).filter(|_| dice.percent(60));
    notice.extend(called_off.map(|at| NoticeSpec {
        kind: NoticeKind::TerminationHook,
        at: at + dice.span(&[5]),
        ..NoticeSpec::default()
    }));
    notice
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

/// A notice for every node, under which drains take turns: a roll that nothing refuses, or a reboot.
fn fleet_wide(dice: &mut Dice, size: usize) -> NoticeSpec {
    if size > 1 && dice.percent(40) {
        let deadline = Some(Duration::minutes(10));
        return NoticeSpec { kind: NoticeKind::Maintenance, deadline, ..NoticeSpec::default() };
    }
    let how = dice.pick(&[("surge", "1"), ("surge", "1"), ("surge", "2"), ("decrement", "true")]);
    let options = ["terminate", "force", "delete-local-data"].map(|name| (name, "true"));
    let details = map(&[&options[..], &[how, ("max-failures", "1"), ("parallel", "1")]].concat());
    NoticeSpec { kind: NoticeKind::Request, details, ..NoticeSpec::default() }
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
        6 => details.extend([("terminate", "true"), ("decrement", "true")]),
        4 | 5 => details.extend([dice.pick(&[("max-failures", "1"), ("max-failures", "2"), ("by-zone", "true")])]),
        _ => {}
    }
    map(&details)
}
