use crate::rig::*;

fn registered(kind: NoticeKind) -> Rig {
    Rig::new(kind).target("front")
}

#[test]
fn the_plan_chooses_the_label_the_deregistration_and_their_time() {
    let cases: [(fn(&mut LoadBalancers), _, _, _); 5] = [
        (|_| {}, true, Some(0.0), 12.0),
        (|balancers| balancers.exclude = false, false, Some(0.0), 12.0),
        (|balancers| balancers.deregister = false, true, None, 5.0),
        (|balancers| balancers.after_pods = true, true, Some(5.0), 17.0),
        (|balancers| balancers.timeout = secs(8), true, Some(0.0), 8.0),
    ];
    for (planning, labelled, deregistered, answered) in cases {
        let mut rig = registered(TerminationHook).plan(move |plan| planning(&mut plan.load_balancers));
        assert_eq!((rig.run_to(100).first("deregister"), rig.times("answer")), (deregistered, vec![answered]));
        assert_eq!(rig.node().labels.contains_key(EXCLUDE_LABEL), labelled);
    }
}

#[test]
fn the_label_goes_first_but_is_waited_for_two_seconds_at_most() {
    for (patch, deregistered) in [(1, 1.0), (10, 2.0)] {
        assert_eq!(registered(Spot).slow("mark", patch).run_to(20).times("deregister"), [deregistered]);
    }
}

#[test]
fn a_node_that_waits_for_its_pods_still_leaves_twenty_seconds_before_aws_acts() {
    for (kind, deregistered) in [(Spot, Some(100.0)), (Request, None)] {
        let rig = registered(kind).blocked("web");
        let mut rig =
            rig.plan(|plan| (plan.load_balancers.after_pods, plan.margin, plan.timeout) = (true, secs(0), secs(150)));
        assert_eq!(rig.run_to(200).first("deregister"), deregistered);
    }
}

#[test]
fn only_an_instance_that_will_not_come_back_is_deregistered_without_a_record() {
    let stopping = Notice { fate: Fate::Stop, ..Notice::of(Spot) };
    for (notice, leaves) in [(Notice::of(Spot), true), (stopping, false), (maintenance(Fate::Terminate, 100), false)] {
        let mut rig = Rig::of(notice).target("front").answering("store", failed());
        assert_eq!(rig.run_to(60).first("deregister").is_some(), leaves);
    }
    let mut slow = registered(Spot).slow("store", 4).plan(|plan| plan.load_balancers.exclude = false);
    assert!(slow.run_to(60).first("deregister") >= Some(4.0));
}

#[test]
fn a_target_that_comes_back_is_deregistered_again_but_at_most_once_a_second() {
    let mut rig = registered(TerminationHook);
    rig.on(at(0.5), |rig| rig.register("front"));
    rig.on(at(50), |rig| rig.register("front"));
    assert_eq!(
        (rig.run_to(100).times("deregister"), rig.reported(Reason::Deregistering)),
        (vec![0.0, 1.0, 50.0], vec![0.0])
    );
}

#[test]
fn the_hook_waits_for_a_scan_since_the_label_and_a_last_look_since_the_targets_left() {
    let mut rig = registered(TerminationHook).with(|rig| rig.scans_work = false);
    assert_eq!(rig.run_to(10).message(), "waiting for 1 load balancer targets to drain");
    assert_eq!(Vec::from_iter(&rig.out.needs.balancers.leaving), ["front"]);
    assert_eq!(rig.run_to(20).message(), "waiting for a fresh scan of the load balancers");
    rig.membership.scanned = Some(at(0));
    rig.run_to(30).membership.rechecked = Some(at(19));
    rig.run_to(40).membership.rechecked = Some(at(20));
    assert_eq!(rig.run_to(50).times("answer"), [40.0]);
}

#[test]
fn a_scan_that_never_comes_is_waited_for_as_long_as_a_target_would_be() {
    let mut rig = Rig::new(TerminationHook).plan(|plan| plan.load_balancers.timeout = secs(33));
    rig.scans_work = false;
    assert_eq!((rig.run_to(100).times("answer"), rig.out.needs.balancers.scan_since), (vec![33.0], Some(at(0))));
}

#[test]
fn a_target_that_is_registered_during_pre_release_holds_the_hook() {
    let rig = Rig::new(TerminationHook).slow("run", 5);
    let mut rig = rig.plan(|plan| plan.run("last", "job").at(Stage::PreRelease).blocking = true);
    rig.on(at(8), |rig| rig.register("front"));
    assert_eq!(rig.run_to(100).times("answer"), [20.0]);
}

#[test]
fn pod_addresses_are_waited_for_if_the_plan_says_so() {
    for (waits, leaves, answered) in [(false, 20, 5.0), (true, 20, 20.0), (true, 90, 45.0)] {
        let rig = Rig::new(TerminationHook).pod(Pod { ip: Some("10.0.0.1".into()), ..Pod::named("web") });
        let mut rig =
            rig.plan(move |plan| (plan.load_balancers.pod_addresses, plan.load_balancers.timeout) = (waits, secs(40)));
        rig.on(at(10), |rig| rig.membership.addresses = Some(["10.0.0.1".into()].into()));
        rig.on(at(leaves), |rig| rig.membership.addresses = Some([].into()));
        assert_eq!(rig.run_to(1).out.needs.balancers.addresses.len(), usize::from(waits));
        assert_eq!(rig.run_to(100).times("answer"), [answered]);
    }
}

#[test]
fn a_deregistration_under_way_ends_before_it_is_undone() {
    let mut rig = registered(Request).slow("deregister", 7);
    rig.run_to(1).spec.cancel = true;
    assert_eq!(rig.run_to(100).times("register"), [7.0]);
}

#[test]
fn tries_to_register_a_stopped_instance_thin_out_start_again_when_it_is_ready_and_end() {
    let stopped = || {
        let mut rig = registered(Request).answering("register", failed());
        rig.run_to(20).spec.cancel = true;
        rig.node().ready = false;
        rig.run_to(10_000);
        rig
    };
    let mut back = stopped();
    assert!((3..20).contains(&back.times("register").into_iter().filter(|time| *time > 320.0).count()));
    back.node().ready = true;
    assert_eq!(back.run_to(10_000).times("register").last(), Some(&10_000.0));
    assert!(back.run_to(10_100).times("register").into_iter().filter(|time| *time > 10_000.0).count() > 5);

    let mut forgotten = stopped();
    assert_eq!(forgotten.run_to(2_000_000).reported(Reason::Setback).last(), Some(&(320.0 + 14.0 * 86_400.0)));
    let mut deleted = stopped().with(|rig| rig.spec.deleted = Some(rig.now));
    assert_eq!(deleted.run_to(10_001).times("finalizer off"), [10_000.0]);
}
