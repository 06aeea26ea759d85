//! A roll's order, its zones, and when it halts.

use crate::rig::*;

/// One rig for each change, in a roll that lets `parallel` run at a time and halts at the first failure.
fn roll<const N: usize>(parallel: u32, changes: [fn(&mut Roll); N]) -> [Rig; N] {
    let (leader, mut number) = (Rig::default(), 0);
    changes.map(|change| {
        number += 1;
        Rig::new(Request).beside(&leader, &format!("i-{number}")).policy(move |drain, plan| {
            (plan.limit("roll", parallel).limit, plan.start_at, plan.timeout) = (parallel, Some(at(1)), secs(100));
            plan.await_recovery = true;
            drain.pods().for_each(|pod| plan.pod(pod).paced = true);
            let room_timeout = Some(secs(30));
            change(plan.roll.insert(Roll { group: "roll".into(), max_failures: 1, room_timeout, ..Roll::default() }));
        })
    })
}

fn run<const N: usize>(mut rigs: [Rig; N]) -> [Rig; N] {
    run_together(&mut rigs.each_mut(), 2000);
    rigs
}

#[test]
fn nodes_go_in_their_order_and_one_zone_ends_before_the_next_starts() {
    let ordered = roll(1, [|it| it.order = 3, |it| it.order = 1, |it| it.order = 2]);
    assert_eq!(run(ordered).each_ref().map(Rig::started), [11.0, 1.0, 6.0].map(Some));
    let zoned = roll(3, [|it| it.zone = "a".into(), |it| it.zone = "b".into(), |it| it.zone = "a".into()]);
    assert_eq!(run(zoned).each_ref().map(Rig::started), [1.0, 6.0, 1.0].map(Some));
}

#[test]
fn the_untouched_nodes_are_given_back_once_enough_have_failed() {
    let [first, second, third] = roll(1, [|_| {}, |it| it.max_failures = 2, |_| {}]);
    let [mut first, second, mut third] = run([first.blocked("web"), second, third]);
    assert_eq!((first.over(Request), second.phase()), (third.over(Request), Phase::Completed));
    assert_eq!(third.said(Reason::RollHalted), ["giving the node back, as the roll has failed at node"]);
    assert_eq!((third.first("evict"), first.node().cordoned, third.node().cordoned), (None, false, false));
}

#[test]
fn a_workload_that_does_not_come_back_halts_the_roll_and_sooner_if_it_has_no_room() {
    for (unschedulable, halted) in [(true, 31.0), (false, seconds(at(1) + Plan::default().workload_timeout))] {
        let [first, second] = roll(1, [|_| {}, |_| {}]);
        let mut first = first.replicas(1).starting_in(5000);
        first.on(at(2), move |rig| {
            rig.cluster.change(|it| it.members.values_mut().for_each(|it| it.unschedulable = unschedulable))
        });
        let [mut first, second] = run([first, second]);
        assert_eq!((second.reported(Reason::RollHalted), second.first("evict")), (vec![halted], None));
        assert!(!first.node().cordoned);
    }
}

#[test]
fn a_drill_has_a_spot_warnings_deadline_and_cannot_terminate_or_pass_a_pause() {
    let drill = || {
        let mut notice = Notice::of(Spot);
        notice.details.insert(DRILL.into(), "true".into());
        Rig::of(notice)
            .plan(|plan| (plan.terminate, plan.delete_node) = (Some(Terminate::default()), DeleteNode::AfterDrain))
    };
    let mut rig = drill();
    assert_eq!((rig.run_to(1).stored.deadline, rig.run_to(100).phase()), (Some(at(120)), Phase::Completed));
    assert_eq!(rig.order(&["evict", "terminate", "delete-node"]), ["evict web"]);
    assert_eq!(drill().with(|rig| rig.cluster.brakes.pause = Some(pause())).run_to(100).started(), None);
}

#[test]
fn a_roll_takes_no_member_of_a_stateful_set_that_is_already_missing_one() {
    for (kind, ready, evicts) in
        [("StatefulSet", true, true), ("StatefulSet", false, false), ("Deployment", false, true)]
    {
        let [rig] = roll(1, [|_| {}]);
        let mut rig = rig.replicas(1).elsewhere(1, true).elsewhere(1, ready);
        let pod = rig.pods.values().next().unwrap().whole();
        rig.put_pod(pod.with_controller(kind, "shop"));
        let [mut rig] = run([rig]);
        assert_eq!((rig.first("evict").is_some(), rig.node().cordoned), (evicts, evicts), "{kind}, {ready}");
    }
}
