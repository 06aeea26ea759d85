use crate::rig::*;

#[test]
fn a_node_that_has_not_joined_is_waited_for_as_long_as_the_plan_says() {
    for (joins, evicted, answered) in [(20, Some(20.0), 25.0), (90, None, 40.0)] {
        let mut rig = Rig::new(TerminationHook).plan(|plan| plan.await_node = secs(40));
        let node = std::mem::replace(&mut rig.node, Seen::Absent);
        rig.on(at(joins), |rig| rig.node = node);
        assert_eq!(rig.run_to(10).message(), "waiting for the Node to join");
        assert_eq!((rig.run_to(80).first("evict"), rig.times("answer")), (evicted, vec![answered]));
    }
}

#[test]
fn a_node_that_has_been_deleted_is_not_waited_for_but_one_that_cannot_be_read_is() {
    for (node, answered) in [(Seen::Absent, Some(10.0)), (Seen::Unknown, None)] {
        let mut rig = Rig::new(TerminationHook).blocked("web").plan(|plan| plan.await_node = secs(40));
        rig.run_to(10).node = node;
        assert_eq!(rig.run_to(100).first("answer"), answered);
    }
}

#[test]
fn a_launch_lasts_until_the_node_is_ready_even_if_the_instance_is_stopped_meanwhile() {
    let mut rig =
        Rig::new(LaunchHook).plan(|plan| plan.await_ready = true).with(|rig| rig.power(InstanceState::Stopped));
    rig.node = Seen::Absent;
    rig.run_to(20).node = Seen::Present(Node::default());
    assert_eq!(rig.run_to(30).message(), "waiting for the Node to be Ready");
    rig.node().ready = true;
    assert_eq!((rig.run_to(50).times("answer"), rig.over(LaunchHook)), (vec![30.0], Some("answered")));
}
