//! Asking EC2 about the instance, and telling which Node is its own.

use crate::rig::*;

#[test]
fn ec2_is_asked_more_often_the_more_it_matters() {
    let scheduled = Rig::new(Maintenance).plan(|plan| plan.start_at = Some(at(9000)));
    let cases = [
        (scheduled, 600, vec![0.0, 300.0, 600.0]),
        (Rig::new(Request).blocked("web"), 30, vec![0.0, 15.0, 30.0]),
        (Rig::new(Stopping), 4, vec![0.0, 2.0, 4.0]),
        (Rig::new(Request), 12, vec![0.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.25]),
        (Rig::new(Request).with(|rig| rig.settings.aws = false), 100, vec![]),
        (Rig::new(Request).with(|rig| rig.power(InstanceState::Terminated)), 100, vec![0.0]),
        (Rig::new(Request).with(|rig| rig.spec.cancel = true), 100, vec![]),
    ];
    for (mut rig, until, looks) in cases {
        assert_eq!(rig.run_to(until).times("inspect"), looks);
    }
    let looks = Rig::new(Request).run_to(1000).times("inspect");
    assert_eq!((looks[looks.len() - 1] - looks[looks.len() - 2]).round(), 60.0);
}

#[test]
fn a_change_of_the_node_or_a_new_notice_has_it_asked_at_once() {
    let changes: [RigChange; 3] =
        [|rig| rig.node().ready = false, |rig| rig.node().boot_id = "second".into(), |rig| rig.notify(Rebalance)];
    for change in changes {
        let mut rig = Rig::new(Request).blocked("web");
        change(rig.run_to(7));
        assert_eq!(rig.run_to(8).times("inspect"), [0.0, 7.0]);
    }
}

#[test]
fn an_answer_to_a_question_from_before_the_change_is_dropped() {
    let mut rig = Rig::new(Request).blocked("web").slow("inspect", 4).with(|rig| rig.power(InstanceState::Stopped));
    rig.on(at(2), |rig| rig.notify(Rebalance));
    assert_eq!(rig.run_to(20).finished(), Some(8.0));
}

#[test]
fn a_drain_ends_when_the_instance_is_down() {
    use InstanceState::*;
    for (state, ends) in [(Pending, None), (Stopping, Some(15.0)), (Stopped, Some(15.0)), (ShuttingDown, Some(15.0))] {
        let mut rig = Rig::new(Request).blocked("web");
        rig.run_to(1).power(state);
        assert_eq!(rig.run_to(100).finished(), ends);
    }
}

#[test]
fn an_instance_that_ec2_does_not_know_is_gone_only_after_three_looks_and_if_its_node_is_silent() {
    for (ready, deleted) in [(false, Some(20.0)), (true, None)] {
        let mut rig = Rig::new(Request).blocked("web").with(|rig| (rig.instance, rig.node().ready) = (None, ready));
        assert_eq!(rig.run_to(100).first("delete-node"), deleted);
    }
}

#[test]
fn three_quick_looks_that_find_nothing_are_not_enough() {
    let mut rig = Rig::new(Request).with(|rig| rig.node().ready = false);
    rig.run_to(5).instance = None;
    assert!(rig.run_to(100).first("delete-node").is_some_and(|deleted| (16.0..20.0).contains(&deleted)));
}

#[test]
fn marks_on_record_go_with_a_node_that_has_registered_anew() {
    let mut rig = Rig::new(Request).blocked("web");
    *rig.run_to(10).node() = Node { uid: "second".into(), cordoned: true, ready: true, ..Node::default() };
    assert_eq!(rig.run_to(20).stored.node.as_ref().unwrap().uid, "second");
    rig.spec.cancel = true;
    assert_eq!((rig.run_to(30).phase(), rig.node().cordoned), (Phase::Cancelled, true));
}
