mod leave;
mod replacement;

use crate::rig::*;

/// A request to a daemon that knows its load balancers.
fn request() -> Rig {
    Rig::new(Request).with(|rig| rig.membership.scanned = Some(at(0)))
}

fn surging() -> Rig {
    request().plan(move |plan| {
        (plan.limit("roll", 1).limit, plan.terminate) = (1, Some(Terminate::default()));
        plan.await_recovery = true;
        let roll = Roll { group: "roll".into(), max_failures: 1, surge: 1, ..Roll::default() };
        plan.roll =
            Some(Roll { surge_optional: true, replacement_timeout: secs(100), room_timeout: Some(secs(30)), ..roll });
    })
}

/// The group launches an instance ten seconds before, and its Node is then Ready.
fn joins(rig: &mut Rig, time: u32, name: &'static str) {
    rig.on(at(time - 10), move |rig| rig.group().launch(name));
    rig.on(at(time), move |rig| rig.group().join(name, true));
}

/// The group's desired capacity, and the instances that count towards it.
fn size(rig: &Rig) -> (u32, Vec<String>) {
    let group = &rig.group().described;
    let mut active = Vec::from_iter(group.active().cloned());
    active.sort();
    (group.desired, active)
}

fn limits(rig: Rig, min: u32, max: u32) -> Rig {
    rig.with(|rig| {
        let group = &mut rig.group().described;
        (group.min, group.max) = (min, max);
    })
}

/// Drains in one roll, of which one runs at a time.
fn in_line<const N: usize>(surge: u32) -> [Rig; N] {
    let leader = Rig::default();
    std::array::from_fn(|index| {
        request().beside(&leader, &format!("i-{index}")).plan(move |plan| {
            (plan.limit("roll", 1).limit, plan.yield_after) = (1, Some(secs(30)));
            plan.roll = Some(Roll { group: "roll".into(), surge, replacement_timeout: secs(500), ..Roll::default() });
        })
    })
}

#[test]
fn pods_wait_for_the_replacement_and_the_termination_for_the_workloads() {
    let mut rig = surging().replicas(1).starting_in(25);
    joins(&mut rig, 40, "new");
    rig.run_to(20).crash();
    rig.run_to(200);
    assert_eq!(
        (rig.first("standby on"), rig.times("evict"), rig.times("terminate")),
        (Some(0.0), vec![40.0], vec![65.0])
    );
}

#[test]
fn a_surge_that_is_refused_fails_the_drain_before_a_pod_moves_whatever_the_plan_says() {
    let mut rig = surging().answering("standby", refused());
    assert_eq!(rig.run_to(200).order(&["standby", "evict", "terminate"]), ["standby on"]);
    assert_eq!((rig.phase(), rig.node().cordoned), (Phase::Failed, false));
    assert_eq!(rig.message(), "cannot surge: not allowed; --surge 0 goes without a replacement");
}

#[test]
fn a_workload_that_cannot_be_read_fails_the_drain_and_is_not_taken_for_back() {
    for lookup in [Lookup::Loading, Lookup::Denied] {
        let mut rig = surging().replicas(1).with(|rig| rig.cluster.workload_lookup = lookup);
        joins(&mut rig, 40, "new");
        assert_eq!((rig.run_to(1500).times("evict").len(), rig.first("terminate")), (1, None));
        assert!(rig.said(Reason::DrainFailed)[0].contains("it cannot be read"));
    }
}

#[test]
fn no_more_than_the_surge_are_in_standby_and_each_needs_a_node_of_its_own() {
    let mut first = surging();
    let mut second = surging().beside(&first, "i-1");
    for rig in [&mut first, &mut second] {
        joins(rig, 40, "new");
        joins(rig, 90, "newer");
    }
    run_together(&mut [&mut first, &mut second], 200);
    assert_eq!((second.times("standby on"), second.times("evict")), (vec![45.0], vec![90.0]));
}

#[test]
fn a_drain_that_is_queued_in_standby_does_not_keep_one_that_has_its_turn_from_surging() {
    let mut holder = request().blocked("web").plan(|plan| _ = plan.limit("quorum", 1));
    let mut queued = request().beside(&holder, "i-1").plan(|plan| {
        plan.limit("quorum", 1);
        plan.roll = Some(Roll { group: "roll".into(), surge: 1, ..Roll::default() });
    });
    run_together(&mut [&mut holder, &mut queued], 10);
    let mut started = surging().beside(&holder, "i-2");
    run_together(&mut [&mut holder, &mut queued, &mut started], 20);
    assert_eq!(
        (queued.phase(), queued.times("standby on"), started.times("standby on")),
        (Phase::Queued, vec![0.0], vec![10.0])
    );
}

#[test]
fn a_queued_drain_stays_out_of_standby_while_it_is_a_load_balancers_last_target() {
    let mut rigs =
        in_line::<3>(3).map(|rig| rig.target("front").with(|rig| rig.membership.targets[0].healthy_others = 2));
    run_together(&mut rigs.each_mut(), 100);
    // After a minute it is clear that Standby has taken neither of the others out of this load balancer.
    assert_eq!(rigs.each_ref().map(|rig| rig.first("standby on")), [0.0, 0.0, 60.0].map(Some));
    assert_eq!(rigs[2].membership.rechecked, Some(at(60)), "it goes by health that it has read again");
}

#[test]
fn standby_is_refused_if_it_would_empty_a_load_balancer_of_the_group() {
    for (attached, enters) in [("lone", false), ("shared", true)] {
        let mut rig =
            surging().target("lone").with(|rig| rig.membership.targets[0].healthy_others = 0).target("shared");
        rig.group().described.balancers.push(attached.into());
        assert_eq!((rig.run_to(10).first("standby on").is_some(), rig.first("evict")), (enters, None));
        assert_eq!(rig.message().contains("would leave lone without a healthy target"), !enters);
    }
}

#[test]
fn so_it_is_if_the_instance_becomes_the_last_target_before_the_call_can_be_made() {
    for (attached, enters) in [("front", false), ("another", true)] {
        let mut rig = surging().target("front").slow("store", 10);
        rig.group().described.balancers.push(attached.into());
        rig.on(at(5), |rig| rig.membership.targets[0].healthy_others = 0);
        assert_eq!((rig.run_to(40).first("standby on").is_some(), rig.first("evict")), (enters, None));
        assert_eq!(rig.said(Reason::DrainFailed).iter().any(|it| it.contains("would leave front without")), !enters);
    }
}

#[test]
fn health_is_read_again_if_the_call_comes_long_after_the_decision() {
    let mut rig = surging().target("front").slow("store", 10);
    let entered = rig.run_to(40).first("standby on").unwrap();
    assert!(entered >= 10.0 && rig.membership.rechecked == Some(at(entered)), "{:?}", rig.membership.rechecked);
}

#[test]
fn a_group_that_is_slow_to_read_does_not_keep_the_health_too_old_for_a_surge() {
    let mut rig = surging().target("front").slow("read-group", 5).with(|rig| rig.scans_work = false);
    // The check of the request, a second for the health, the decision's read, and a second for the health again.
    assert_eq!(rig.run_to(60).times("standby on"), [12.0]);
}

#[test]
fn a_surge_waits_for_an_instance_that_is_being_put_in_service() {
    let mut rig = surging();
    rig.on(at(0), |rig| rig.group().set_state("i-0", "Pending"));
    rig.on(at(5), |rig| rig.group().set_state("i-0", "InService"));
    assert_eq!(rig.run_to(20).times("standby on"), [6.0]);
}

#[test]
fn a_drain_that_yields_in_standby_lets_the_next_one_surge_but_not_the_whole_group() {
    for (second_is_blocked, surged) in [(false, [1, 1, 1]), (true, [1, 1, 0])] {
        let [first, second, third] = in_line(1);
        let mut rigs = [first.blocked("web"), second.blocked(if second_is_blocked { "web" } else { "other" }), third];
        for rig in &mut rigs {
            [(11, "new"), (60, "newer"), (90, "newest")].into_iter().for_each(|(time, name)| joins(rig, time, name));
        }
        run_together(&mut rigs.each_mut(), 300);
        assert_eq!(rigs.each_ref().map(|rig| rig.times("standby on").len()), surged);
        assert_eq!(rigs[1].first("evict"), Some(60.0));
    }
}

#[test]
fn standby_waits_for_the_first_scan_of_the_load_balancers() {
    for (scanned, entered) in [(20, Some(20.0)), (9000, None)] {
        let mut rig = surging().with(|rig| (rig.membership.scanned, rig.scans_work) = (None, false));
        rig.on(at(scanned), |rig| rig.membership.scanned = Some(rig.now));
        assert_eq!(rig.run_to(5000).first("standby on"), entered);
    }
}

#[test]
fn of_two_last_targets_that_start_together_one_may_enter_standby() {
    let leader = Rig::default();
    let mut rigs = ["i-1", "i-2"].map(|id| {
        let roll = Roll { group: "roll".into(), surge: 2, replacement_timeout: secs(500), ..Roll::default() };
        request().beside(&leader, id).target("front").slow("store", 2).plan(move |plan| plan.roll = Some(roll.clone()))
    });
    leader.group().described.balancers.push("front".into());
    run_together(&mut rigs.each_mut(), 30);
    assert_eq!(rigs.each_ref().map(|rig| rig.times("standby on").len()), [1, 0]);
}
