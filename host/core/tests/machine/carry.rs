//! What outlasts a pod's leaving: the pod in the policies' input, and the limits and gates that it brought.

use crate::rig::*;

/// Planned only while a pod is in sight, as a first try at a policy would.
fn while_in_sight(planning: PlanChange) -> Rig {
    Rig::new(Request).replicas(1).policy(move |drain, plan| {
        plan.ask_again(drain.now + secs(1));
        plan.await_recovery = true;
        drain.pods().for_each(|_| planning(plan));
    })
}

#[test]
fn a_limit_lasts_until_the_successor_is_ready() {
    let alone: PlanChange = |plan| _ = plan.limit("quorum", 1);
    let mut first = while_in_sight(alone).starting_in(40);
    let mut second = Rig::new(Request).beside(&first, "i-1").plan(alone);
    run_together(&mut [&mut first, &mut second], 100);
    assert_eq!((first.finished(), second.started()), (Some(5.0), Some(40.0)));
}

#[test]
fn a_gate_after_the_pods_stands_until_other_policies_are_loaded() {
    let gate =
        || while_in_sight(|plan| _ = plan.run("check", "action").at(Stage::PostDrain).blocking()).slow("run", 20);
    assert_eq!(gate().run_to(100).finished(), Some(25.0));
    let mut rig = gate();
    rig.run_to(2).reload(|_| {});
    assert_eq!((rig.run_to(100).finished(), rig.first("run")), (Some(5.0), None));
}

#[test]
fn a_policy_that_follows_sees_the_pod_that_left_and_its_successor_after_a_failover_too() {
    let mut rig = Rig::new(Request).replicas(1).policy(|drain, plan| {
        plan.follow = true;
        if drain.left.iter().any(|pod| !pod.is_back()) {
            plan.hold("its successor is not Ready");
        }
    });
    rig.run_to(7).crash();
    let left = rig.run_to(8).briefing().left[0].clone();
    assert_eq!((left.label("app"), left.successor.as_ref().map(|it| &*it.node)), (Some("shop"), Some("new")));
    assert_eq!(rig.run_to(100).finished(), Some(10.0));
}

#[test]
fn a_policy_that_follows_hears_of_the_other_drains() {
    let mut first = Rig::new(Request).with(|rig| rig.stop_time = secs(20));
    let mut second = Rig::default().beside(&first, "i-1").policy(|drain, plan| {
        if let Some(other) = drain.others.iter().find(|other| other.phase == "Draining") {
            plan.hold(&other.instance_id);
        }
    });
    second.on(at(3), |rig| rig.notify(Request));
    run_together(&mut [&mut first, &mut second], 10);
    assert_eq!(second.message(), "held by a policy: i-0");
    run_together(&mut [&mut first, &mut second], 100);
    assert_eq!(second.started(), Some(20.0));
}

#[test]
fn a_limit_outlasts_a_reload() {
    let alone: PlanChange = |plan| _ = plan.limit("quorum", 1);
    let mut first = while_in_sight(alone).starting_in(40);
    let mut second = Rig::new(Request).beside(&first, "i-1").plan(alone);
    first.on(at(10), |rig| rig.reload(|plan| plan.await_recovery = true));
    run_together(&mut [&mut first, &mut second], 100);
    assert_eq!(second.started(), Some(40.0));
}
