use crate::rig::*;

/// A roll of one node with two replicas, for the first of which no node has room.
fn crowded(change: PlanChange) -> Rig {
    let rig = Rig::new(Request).replicas(2).plan(move |plan| {
        plan.roll = Some(Roll { max_failures: 1, room_timeout: Some(secs(30)), ..Roll::default() });
        change(plan);
    });
    rig.with(|rig| rig.stranded.push("shop-0"))
}

#[test]
fn no_pod_moves_until_some_node_can_take_each() {
    let mut rig = crowded(|_| {});
    assert_eq!(rig.run_to(23).message(), "waiting for a node that can take default/shop-0: no room");
    rig.stranded.clear();
    assert_eq!(rig.run_to(100).times("evict"), [24.0, 24.0]);
}

#[test]
fn without_room_or_an_answer_the_node_fails_and_is_given_back_with_its_pods() {
    let cases = [
        (crowded(|_| {}), "default/shop-0 has nowhere to go after 30s: no room"),
        (
            crowded(|_| {}).answering("find-room", failed()),
            "cannot tell whether the pods have somewhere to go: no answer",
        ),
    ];
    for (mut rig, message) in cases {
        assert_eq!((rig.run_to(100).finished(), rig.first("evict"), rig.message()), (Some(30.0), None, message));
        assert!(!rig.node().cordoned);
    }
}

#[test]
fn an_answer_is_not_trusted_for_long() {
    let mut rig = crowded(|plan| how(plan, "shop-0").wait = secs(25)).with(|rig| rig.stranded.clear());
    rig.run_to(1).script("find-room", 500, None);
    assert_eq!((rig.run_to(400).times("evict"), rig.message()), (vec![0.0], "waiting to find room for the pods"));
}

#[test]
fn room_is_not_looked_for_outside_a_roll_or_where_only_the_termination_brings_it() {
    let cases: [PlanChange; 4] = [
        |plan| plan.roll = None,
        |plan| plan.roll.as_mut().unwrap().room_timeout = Some(Duration::ZERO),
        |plan| plan.terminate = Some(Terminate::default()),
        |plan| how(plan, "shop-0").stay = true,
    ];
    for (index, change) in cases.into_iter().enumerate() {
        assert_eq!(crowded(change).run_to(100).first("evict"), Some(0.0), "case {index}");
    }
}

#[test]
fn a_pause_does_not_use_up_the_time() {
    let mut rig = crowded(|_| {});
    rig.run_to(10).cluster.brakes.pause = Some(Pause { until: Some(at(110)), ..pause() });
    assert_eq!(rig.run_to(200).finished(), Some(130.0));
}
