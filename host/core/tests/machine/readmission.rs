//! Putting a notice to policies that were loaded after it came.

use crate::rig::*;

fn reload_as(rig: &mut Rig, owner: Owner, act: bool) -> &mut Rig {
    rig.admission = Admission { owner, act, ..Admission::default() };
    rig.reload(|_| {});
    rig
}

#[test]
fn a_drain_that_has_moved_no_pod_is_called_off_only_by_a_clear_no() {
    let cases = [
        (Owner::Ours, false, None, Phase::Cancelled),
        (Owner::Another, false, None, Phase::Cancelled),
        (Owner::Ours, true, None, Phase::Draining),
        (Owner::CannotTell, false, None, Phase::Draining),
        (Owner::Ours, false, Some(1), Phase::Draining),
    ];
    for (owner, act, failing, phase) in cases {
        let mut rig = Rig::new(Rebalance).blocked("web");
        reload_as(rig.run_to(10), owner.clone(), act).failing_policy = failing;
        assert_eq!((rig.run_to(100).phase(), rig.times("admit")), (phase, vec![10.0]), "{owner}, {act}, {failing:?}");
        assert_eq!(rig.node().cordoned, phase == Phase::Draining);
        assert_eq!(rig.message() == "ignored", phase == Phase::Cancelled);
    }
}

#[test]
fn it_is_not_asked_once_something_has_been_done_that_cannot_be_undone() {
    let terminating = |plan: &mut Plan| plan.terminate = Some(Terminate { early: true, ..Terminate::default() });
    let cases = [
        ("a pod has moved", Rig::new(Rebalance).pod(Pod::named("db")).blocked("db")),
        ("an eviction is under way", Rig::new(Rebalance).slow("evict", 50)),
        ("the hook is answered", Rig::new(TerminationHook).with(|rig| rig.pods.clear())),
        ("termination is asked for", Rig::new(Rebalance).blocked("web").plan(terminating)),
        ("no policy admitted it", Rig::new(Request).blocked("web").with(|rig| rig.entry(Request).admitted_by.clear())),
    ];
    for (why, mut rig) in cases {
        reload_as(rig.run_to(10), Owner::Ours, false).run_to(100);
        assert_eq!((rig.times("admit"), rig.node().cordoned), (vec![], true), "{why}");
    }
}

#[test]
fn no_pod_moves_while_the_answer_is_awaited() {
    let mut rig = Rig::new(Rebalance).slow("admit", 7).plan(|plan| plan.evict_after = secs(500));
    assert_eq!(reload_as(rig.run_to(10), Owner::Ours, true).run_to(30).times("evict"), [17.0]);
}

#[test]
fn a_hook_is_released_if_its_notice_is_now_ignored_but_not_if_it_is_disowned() {
    for (owner, answered) in [(Owner::Ours, Some(10.0)), (Owner::Another, None)] {
        let mut rig = Rig::new(TerminationHook).blocked("web");
        assert_eq!(reload_as(rig.run_to(10), owner, false).run_to(100).first("answer continue"), answered);
    }
}

#[test]
fn a_no_that_comes_while_another_hook_is_being_answered_is_not_lost() {
    let mut rig = Rig::new(Rebalance).slow("admit", 2).slow("answer", 5);
    rig.cluster.brakes.pause = Some(pause());
    reload_as(rig.run_to(10), Owner::Ours, false).run_to(11).notify(LaunchHook);
    rig.entry(LaunchHook).ignored = true;
    rig.run_to(100);
    assert_eq!(rig.phase(), Phase::Cancelled);
}

#[test]
fn policies_that_cannot_tell_without_the_node_are_asked_again_once_it_can_be_read() {
    let mut rig = Rig::new(Rebalance).blocked("web");
    let node = std::mem::replace(&mut rig.run_to(10).node, Seen::Unknown);
    reload_as(&mut rig, Owner::CannotTell, false).on(at(30), |rig| {
        (rig.node, rig.admission) = (node, Admission { owner: Owner::Ours, act: false, ..Admission::default() });
    });
    assert_eq!((rig.run_to(100).times("admit").len(), rig.phase()), (2, Phase::Cancelled));
}

#[test]
fn pods_of_other_nodes_still_wait_for_its_cordon_while_the_answer_is_awaited() {
    let mut other = Rig::new(Rebalance).slow("mark", 7).slow("admit", 3);
    other.admission = Admission { owner: Owner::Ours, act: true, ..Admission::default() };
    other.on(at(2), |rig| rig.reload(|_| {}));
    let mut rig = Rig::new(Request).beside(&other, "i-1");
    run_together(&mut [&mut rig, &mut other], 50);
    assert_eq!((other.times("admit"), rig.first("evict")), (vec![2.0], Some(7.0)));
}
