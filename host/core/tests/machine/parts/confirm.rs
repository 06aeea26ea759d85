use crate::rig::*;

#[test]
fn the_node_is_read_afresh_before_anything_that_cannot_be_undone() {
    let cases: [(_, PlanChange, _); 5] = [
        (TerminationHook, |_| {}, 8.0),
        (Request, |plan| plan.terminate = Some(Terminate::default()), 8.0),
        (Spot, |plan| plan.delete_node = DeleteNode::AfterDrain, 8.0),
        (Request, |_| {}, 5.0),
        (TerminationHook, |plan| plan.evict = false, 0.0),
    ];
    for (kind, planning, finished) in cases {
        assert_eq!(Rig::new(kind).plan(planning).slow("read-node", 3).run_to(100).finished(), Some(finished));
    }
}

#[test]
fn the_pods_are_listed_too_unless_their_watch_has_just_shown_the_last_one_go() {
    for (drain_time, lists) in [(6.9, vec![]), (7.0, vec![7.0])] {
        let mut rig = Rig::new(TerminationHook).target("front").with(|rig| rig.drain_time = secs(drain_time));
        assert_eq!((rig.run_to(100).times("list-pods"), rig.times("answer")), (lists, vec![drain_time]));
    }
}

#[test]
fn a_pod_that_the_watch_has_not_shown_holds_the_hook() {
    let mut rig = Rig::new(TerminationHook).target("front").with(|rig| rig.unwatched.push("uid-of-late".into()));
    rig.on(at(30), |rig| rig.put_pod(Pod::named("late")));
    assert_eq!((rig.run_to(100).times("evict late"), rig.times("answer")), (vec![30.0], vec![35.0]));
}

#[test]
fn a_read_that_fails_confirms_nothing() {
    for call in ["read-node", "list-pods"] {
        let mut rig = Rig::new(TerminationHook).target("front").answering(call, failed());
        assert_eq!(rig.run_to(100).times("answer"), NEVER, "{call}");
        rig.script(call, 0, None);
        assert_eq!(rig.run_to(120).phase(), Phase::Completed);
    }
}

#[test]
fn a_read_that_began_before_the_last_wait_is_made_again() {
    let mut rig = Rig::new(TerminationHook).slow("read-node", 10);
    rig.on(at(6), |rig| rig.put_pod(Pod::named("late")));
    assert_eq!((rig.run_to(100).times("read-node"), rig.times("answer")), (vec![5.0, 15.0], vec![25.0]));
}
