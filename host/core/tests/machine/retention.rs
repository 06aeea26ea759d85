//! The finalizer, and the end of the Drain itself.

use crate::rig::*;

#[test]
fn the_finalizer_stays_until_nothing_is_left_to_undo_and_the_drain_an_hour_longer() {
    let cases: [(&str, RigChange, Option<f64>); 5] = [
        ("cancelled", |rig| rig.spec.cancel = true, Some(10.0)),
        ("deleted", |rig| rig.spec.deleted = Some(at(10)), Some(10.0)),
        ("terminated", |rig| rig.power(InstanceState::Terminated), Some(11.25)),
        ("stopped", |rig| rig.power(InstanceState::Stopped), None),
        ("still out of service", |_| {}, None),
    ];
    for (what, change, settled) in cases {
        let mut rig = Rig::new(Request);
        change(rig.run_to(10));
        assert_eq!(
            (rig.run_to(9000).times("finalizer on"), rig.first("finalizer off")),
            (vec![0.0], settled),
            "{what}"
        );
        assert_eq!(rig.first("forget"), settled.map(|settled| settled + 3600.0), "{what}");
    }
}

#[test]
fn a_node_that_is_gone_leaves_only_its_targets_to_undo() {
    for (target, aws, settles) in [(false, true, true), (true, true, false), (true, false, true)] {
        let mut rig = if target { Rig::new(Request).target("front") } else { Rig::new(Request) };
        rig.settings.aws = aws;
        rig.run_to(50).node = Seen::Absent;
        assert_eq!(rig.run_to(100).first("finalizer off"), settles.then_some(50.0));
    }
}

#[test]
fn it_is_kept_for_a_run_a_notice_for_later_a_doubt_and_a_node_that_is_still_to_be_deleted() {
    let farewell = |plan: &mut Plan| plan.run("bye", "chat").stage = Stage::Done;
    let cases = [
        (Rig::new(Request).plan(farewell).slow("run", 40), Some(45.0)),
        (Rig::of(maintenance(Fate::Reboot, 333)), Some(333.0)),
        (Rig::new(Spot), Some(10.0)),
        (Rig::new(Request).with(|rig| rig.on(at(9), |rig| rig.notify(Stopping))), Some(39.0)),
    ];
    for (mut rig, settled) in cases {
        rig.on(at(10), |rig| rig.node = Seen::Absent);
        let settled_at = rig.run_to(1000).first("finalizer off");
        assert!(settled_at >= settled && settled_at <= settled.map(|time| time + 2.0), "{settled_at:?}");
    }
    let mut rig = Rig::new(Spot).slow("delete-node", 70).with(|rig| rig.power(InstanceState::Terminated));
    assert_eq!(rig.run_to(1000).first("finalizer off"), rig.first("delete-node").map(|time| time + 70.0));
}

#[test]
fn the_finalizer_comes_off_only_once_the_undoing_is_on_record() {
    let mut rig = Rig::new(Request);
    rig.run_to(10).spec.cancel = true;
    rig.script("store", 4, None);
    rig.run_to(100);
    assert_eq!(rig.first("finalizer off"), rig.times("store").last().map(|time| time + 4.0));
}

#[test]
fn none_is_put_on_a_drain_that_is_being_deleted() {
    let mut rig = Rig::new(TerminationHook).with(|rig| rig.spec.deleted = Some(at(0)));
    assert_eq!((rig.run_to(100).times("answer"), rig.times("finalizer")), (vec![5.0], vec![]));
}
