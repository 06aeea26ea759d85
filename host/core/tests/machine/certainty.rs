//! What takes a pod past its budget, and when.

use crate::rig::*;

fn bypassing(notice: Notice) -> Rig {
    Rig::of(notice)
        .blocked("web")
        .plan(|plan| (plan.bypass_budgets, plan.timeout, plan.haste) = (true, secs(600), secs(60)))
}

#[test]
fn a_pod_is_deleted_when_its_grace_and_the_margin_only_just_fit() {
    let cases = [(Notice::of(Spot), 80.0), (maintenance(Fate::Reboot, 300), 260.0), (Notice::of(Request), 560.0)];
    for (notice, deleted) in cases {
        let mut rig = bypassing(notice.clone());
        assert_eq!(rig.run_to(10).stored.roster.bypass_at, [("default/web".into(), at(deleted))].into(), "{notice:?}");
        assert_eq!(rig.run_to(1000).times("delete"), [deleted]);
        assert!(matches!(rig.effects("delete")[..], [Effect::Delete { grace: None, .. }]));
    }
}

#[test]
fn a_deadline_that_had_long_passed_when_the_notice_came_bypasses_nothing() {
    for (late, deleted) in [(60, Some(160.0)), (61, None)] {
        let mut rig = bypassing(maintenance(Fate::Stop, 100)).with(|rig| rig.now = at(100 + late));
        assert_eq!(rig.run_to(2000).first("delete"), deleted, "{late} s late");
        assert!(rig.first("evict").is_some());
    }
}

#[test]
fn a_lapsed_cause_bypasses_if_another_notice_makes_the_end_sure() {
    let mut rig = Rig::of(maintenance(Fate::Stop, 0)).blocked("web").with(|rig| rig.now = at(100));
    rig.reload(|plan| (plan.cause, plan.bypass_budgets) = ("maintenance".into(), true));
    rig.notify(Spot);
    assert_eq!(rig.run_to(300).times("delete"), [180.0]);
}

#[test]
fn nothing_is_deleted_on_a_machine_that_is_down() {
    let mut rig = bypassing(Notice::of(Spot)).with(|rig| rig.power(InstanceState::Stopped));
    assert_eq!(rig.run_to(200).times("delete"), NEVER);
}

#[test]
fn a_fresh_hook_that_auto_scaling_does_not_know_is_taken_for_a_spot_warning() {
    let mut rig = bypassing(Notice::of(TerminationHook));
    rig.hook(TerminationHook).state = HookState::Unrecognised;
    rig.cluster.brakes.pause = Some(pause());
    assert_eq!((rig.run_to(200).times("delete"), rig.times("answer")), (vec![80.0], vec![]));
}

#[test]
fn a_longer_haste_makes_a_retirement_near_sooner_but_by_ten_minutes_at_most() {
    for (haste, start) in [(300, 700.0), (3_600, 400.0)] {
        let mut rig = Rig::of(maintenance(Fate::Stop, 1000)).plan(move |plan| plan.haste = secs(haste));
        rig.cluster.brakes.pause = Some(pause());
        assert_eq!(rig.run_to(1000).started(), Some(start));
    }
}

#[test]
fn a_drain_is_urgent_within_four_minutes_of_a_deadline() {
    for (opens, urgent) in [(240, true), (241, false)] {
        assert_eq!(Rig::of(maintenance(Fate::Reboot, opens)).run_to(0).out.urgent, urgent);
    }
}
