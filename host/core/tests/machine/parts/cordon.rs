use crate::rig::*;

#[test]
fn pods_wait_for_their_own_nodes_cordon_until_it_fails_for_good_or_takes_thirty_seconds() {
    let cases = [
        (Rig::new(Request).slow("mark", 7), 7.0),
        (Rig::new(Request).slow("mark", 100), 30.0),
        (Rig::new(Request).answering("mark", failed()), 0.6),
        (Rig::new(Request).answering("store", failed()), 0.6),
        (Rig::new(Request).slow("mark", 7).plan(|plan| plan.marks.cordon = false), 0.0),
    ];
    for (mut rig, evicted) in cases {
        assert_eq!(rig.run_to(50).first("evict"), Some(evicted));
    }
}

#[test]
fn that_wait_is_not_used_up_by_a_pause_or_by_a_launch_that_came_first() {
    let mut paused = Rig::new(Request).answering("mark", Done);
    paused.run_to(1).cluster.brakes.pause = Some(Pause { until: Some(at(100)), ..pause() });
    let mut launched = Rig::new(LaunchHook).plan(|plan| plan.await_ready = plan.cause == "launch-hook");
    launched.node().ready = false;
    launched.run_to(100).notify(Spot);
    for mut rig in [paused, launched] {
        rig.script("mark", 3, None);
        assert_eq!(rig.run_to(150).first("evict"), Some(103.0));
    }
}

#[test]
fn pods_wait_for_the_start_to_be_on_record_even_on_a_cordoned_node() {
    let mut rig = Rig::new(Request).slow("store", 3).with(|rig| rig.node().cordoned = true);
    assert_eq!(rig.run_to(50).first("evict"), Some(3.0));
}

#[test]
fn pods_wait_for_the_cordons_of_other_leaving_nodes() {
    let other = || Rig::new(Request);
    let cases = [
        (Request, other().slow("mark", 7), 7.0),
        (Request, other().slow("plan", 9), 9.0),
        (Request, other().slow("mark", 100), 30.0),
        (Spot, other().slow("mark", 100), 3.0),
        (Request, other().answering("mark", failed()), 0.0),
        (Request, other().plan(|plan| plan.start_at = Some(at(500))), 0.0),
    ];
    for (kind, mut other, evicted) in cases {
        let mut rig = Rig::new(kind).beside(&other, "i-1");
        run_together(&mut [&mut rig, &mut other], 50);
        assert_eq!(rig.first("evict"), Some(evicted));
    }
}
