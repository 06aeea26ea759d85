use crate::rig::*;

/// A request to a daemon that knows its load balancers.
fn request() -> Rig {
    Rig::new(Request).with(|rig| rig.membership.scanned = Some(at(0)))
}

fn surging(optional: bool) -> Rig {
    request().plan(move |plan| {
        (plan.limit("roll", 1).limit, plan.terminate) = (1, Some(Terminate::default()));
        plan.await_recovery = true;
        let roll = Roll { group: "roll".into(), max_failures: 1, surge: 1, ..Roll::default() };
        plan.roll = Some(Roll {
            surge_optional: optional,
            replacement_timeout: secs(100),
            room_timeout: Some(secs(30)),
            ..roll
        });
    })
}

fn joins(rig: &mut Rig, time: u32, name: &'static str) {
    rig.on(at(time), move |rig| rig.cluster.new_nodes.push(name.into()));
}

#[test]
fn pods_wait_for_the_replacement_and_the_termination_for_the_workloads() {
    let mut rig = surging(false).replicas(1).starting_in(25);
    joins(&mut rig, 40, "new");
    rig.run_to(20).crash();
    rig.run_to(200);
    assert_eq!(
        (rig.first("standby on"), rig.times("evict"), rig.times("terminate")),
        (Some(0.0), vec![40.0], vec![65.0])
    );
}

#[test]
fn without_a_replacement_no_pod_goes_and_the_instance_leaves_standby() {
    let mut rig = surging(true);
    assert_eq!(rig.run_to(200).order(&["standby", "evict", "terminate"]), ["standby on", "standby off"]);
    assert_eq!((rig.times("standby off"), &rig.stored.standby), (vec![100.0], &None));
    assert!(!rig.node().cordoned);
}

#[test]
fn a_refusal_fails_the_drain_unless_the_surge_is_optional() {
    for (optional, calls) in [(true, &["standby on", "evict web", "terminate"][..]), (false, &["standby on"])] {
        assert_eq!(
            surging(optional).answering("standby", refused()).run_to(200).order(&["standby", "evict", "terminate"]),
            calls
        );
    }
}

#[test]
fn no_more_than_the_surge_are_in_standby_and_each_needs_a_node_of_its_own() {
    let mut first = surging(false);
    let mut second = surging(false).beside(&first, "i-1");
    for rig in [&mut first, &mut second] {
        joins(rig, 40, "new");
        joins(rig, 90, "newer");
    }
    run_together(&mut [&mut first, &mut second], 200);
    assert_eq!((second.times("standby on"), second.times("evict")), (vec![45.0], vec![90.0]));
}

#[test]
fn a_cancellation_waits_for_the_entry_that_is_under_way_and_then_undoes_it() {
    let mut rig = surging(false).slow("standby on", 10);
    rig.run_to(3).spec.cancel = true;
    assert_eq!((rig.run_to(50).times("standby off"), rig.phase()), (vec![10.0], Phase::Cancelled));
}

#[test]
fn a_drain_that_is_queued_in_standby_does_not_keep_one_that_has_its_turn_from_surging() {
    let mut holder = request().blocked("web").plan(|plan| _ = plan.limit("quorum", 1));
    let mut queued = request().beside(&holder, "i-1").plan(|plan| {
        plan.limit("quorum", 1);
        plan.roll = Some(Roll { group: "roll".into(), surge: 1, ..Roll::default() });
    });
    run_together(&mut [&mut holder, &mut queued], 10);
    let mut started = surging(false).beside(&holder, "i-2");
    run_together(&mut [&mut holder, &mut queued, &mut started], 20);
    assert_eq!(
        (queued.phase(), queued.times("standby on"), started.times("standby on")),
        (Phase::Queued, vec![0.0], vec![10.0])
    );
}

#[test]
fn an_instance_that_cannot_leave_standby_is_named_with_the_cause() {
    let mut rig = surging(false).answering("standby off", refused());
    let said = rig.run_to(200).stored.timeline.iter().map(|moment| &moment.message);
    assert_eq!(said.filter(|it| it.starts_with("i-0 stays in Standby: not allowed")).count(), 1);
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
fn a_queued_drain_stays_out_of_standby_while_it_is_a_load_balancers_last_target() {
    let mut rigs =
        in_line::<3>(3).map(|rig| rig.target("front").with(|rig| rig.membership.targets[0].healthy_others = 2));
    run_together(&mut rigs.each_mut(), 100);
    assert_eq!(rigs.each_ref().map(|rig| rig.times("standby on").len()), [1, 1, 0]);
}

#[test]
fn the_host_is_told_which_load_balancers_standby_must_not_empty() {
    let mut rig =
        surging(true).target("lone").with(|rig| rig.membership.targets[0].healthy_others = 0).target("shared");
    let entries = rig.run_to(10).effects("standby on");
    assert!(matches!(entries[..], [Effect::EnterStandby { last_in }] if last_in.iter().eq(["lone"])), "{entries:?}");
}

#[test]
fn a_drain_that_yields_in_standby_lets_the_next_one_surge_but_not_the_whole_group() {
    for (second_is_blocked, surged) in [(false, [1, 1, 1]), (true, [1, 1, 0])] {
        let [first, second, third] = in_line(1);
        let mut rigs = [first.blocked("web"), second.blocked(if second_is_blocked { "web" } else { "other" }), third];
        for rig in &mut rigs {
            [(10, "new"), (60, "newer"), (90, "newest")].into_iter().for_each(|(time, name)| joins(rig, time, name));
        }
        run_together(&mut rigs.each_mut(), 300);
        assert_eq!(rigs.each_ref().map(|rig| rig.times("standby on").len()), surged);
        assert_eq!(rigs[1].first("evict"), Some(60.0));
    }
}

#[test]
fn standby_waits_for_the_first_scan_of_the_load_balancers_within_a_bound() {
    for (scanned, entered) in [(20, 20.0), (1000, 300.0)] {
        let mut rig = surging(false).with(|rig| (rig.membership.scanned, rig.scans_work) = (None, false));
        rig.on(at(scanned), |rig| rig.membership.scanned = Some(rig.now));
        assert_eq!(rig.run_to(310).first("standby on"), Some(entered));
    }
}

#[test]
fn of_two_last_targets_that_start_together_one_may_enter_standby() {
    let leader = Rig::default();
    let mut rigs = ["i-1", "i-2"].map(|id| {
        let roll = Roll { group: "roll".into(), surge: 2, replacement_timeout: secs(500), ..Roll::default() };
        request().beside(&leader, id).target("front").slow("store", 2).plan(move |plan| plan.roll = Some(roll.clone()))
    });
    run_together(&mut rigs.each_mut(), 30);
    let spared =
        |rig: &Rig| matches!(rig.effects("standby on")[..], [Effect::EnterStandby { last_in }] if !last_in.is_empty());
    assert_eq!(rigs.each_ref().map(spared), [false, true]);
}
