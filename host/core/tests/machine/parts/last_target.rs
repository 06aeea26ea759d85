use crate::rig::*;

fn planning(plan: &mut Plan) {
    (plan.load_balancers.last_target_timeout, plan.load_balancers.local_wait) = (secs(120), secs(15));
}

fn others(rig: &mut Rig, count: u32) {
    rig.membership.targets.iter_mut().filter(|it| it.balancer == "lone").for_each(|it| it.healthy_others = count);
}

/// The only healthy target of `lone`, and one of several in `busy`.
fn lone(kind: NoticeKind) -> Rig {
    Rig::new(kind).target("busy").target("lone").plan(planning).with(|rig| others(rig, 0))
}

#[test]
fn a_last_target_stays_in_that_balancer_only_and_unlabelled_until_another_is_healthy_within_a_bound() {
    let helped = lone(Request).with(|rig| rig.on(at(40), |rig| others(rig, 1)));
    let dead = lone(Request).with(|rig| rig.node().ready = false);
    let unhealthy = lone(Request).with(|rig| rig.membership.targets[1].healthy = false);
    for (mut rig, left) in [(helped, 40.0), (lone(Request), 125.0), (lone(Spot), 90.0), (dead, 0.0), (unhealthy, 0.0)] {
        assert_eq!((rig.run_to(200).times("deregister busy"), rig.times("deregister lone")), (vec![0.0], vec![left]));
        assert_eq!(rig.first("mark +exclude").or(rig.first("mark +cordon +exclude")), Some(left));
    }
    assert_eq!(lone(Request).run_to(50).message(), "waiting for another healthy target in lone");
}

#[test]
fn while_the_api_server_is_out_of_reach_it_takes_two_others_to_leave() {
    for (count, left) in [(0, 90.0), (1, 90.0), (2, 20.0)] {
        let mut rig = lone(Spot);
        rig.on(at(10), |rig| rig.node = Seen::Unknown);
        rig.on(at(20), move |rig| others(rig, count));
        assert_eq!(rig.run_to(100).first("deregister lone"), Some(left), "{count} others");
    }
}

#[test]
fn health_is_read_afresh_before_leaving_but_not_waited_for_long() {
    let mut rig = Rig::new(Request).target("lone").plan(planning).with(|rig| rig.scans_work = false);
    assert_eq!(rig.run_to(100).times("deregister"), [1.0]);

    let mut kept = lone(Request);
    assert_eq!(kept.run_to(31).out.needs.balancers.recheck_since, Some(at(30)));
}

#[test]
fn health_is_read_again_if_leaving_has_been_held_up() {
    let mut rig = Rig::new(Request).target("lone").plan(planning).slow("health-checks", 9);
    assert_eq!((rig.run_to(9).membership.rechecked, rig.times("deregister")), (Some(at(9)), vec![9.0]));
}

#[test]
fn a_node_that_has_stayed_for_long_still_waits_for_its_connections_to_drain() {
    let mut rig = lone(Request).with(|rig| rig.drain_time = secs(30)).plan(|plan| {
        planning(plan);
        plan.load_balancers.timeout = secs(60);
    });
    rig.run_to(130).crash();
    assert_eq!((rig.run_to(300).times("deregister lone"), rig.finished()), (vec![125.0], Some(155.0)));
}

#[test]
fn of_two_last_targets_that_leave_together_one_stays() {
    let mut first = Rig::new(Request).target("lone").plan(planning).slow("deregister", 50);
    let mut second = Rig::new(Request).beside(&first, "i-1").target("lone").plan(planning);
    run_together(&mut [&mut first, &mut second], 40);
    assert_eq!((first.times("deregister"), second.times("deregister")), (vec![0.0], vec![]));
}

#[test]
fn a_target_that_leaves_counts_only_against_its_own_zone() {
    for (zone, left) in [(Some("a"), vec![]), (Some("b"), vec![0.0]), (None, vec![])] {
        let in_zone = |rig: Rig, zone: Option<&str>| {
            rig.target("lone").plan(planning).with(|rig| rig.membership.targets[0].zone = zone.map(String::from))
        };
        let mut first = in_zone(Rig::new(Request), zone).slow("deregister", 50);
        let mut second = in_zone(Rig::new(Request).beside(&first, "i-1"), Some("a"));
        run_together(&mut [&mut first, &mut second], 40);
        assert_eq!((first.times("deregister"), second.times("deregister")), (vec![0.0], left), "{zone:?}");
    }
}

#[test]
fn a_target_whose_health_is_unknown_may_be_the_last() {
    let mut rig = lone(Request);
    (rig.membership.targets[1].healthy, rig.membership.targets[1].health_unknown) = (false, true);
    assert_eq!(rig.run_to(200).times("deregister lone"), [125.0]);
}

#[test]
fn a_pod_that_takes_traffic_on_the_node_goes_once_the_deregistration_has_taken_effect() {
    let with_ports = |ports: &[u16]| {
        let rig = Rig::new(Request).replicas(1).target("busy").service(&["app"], ports).plan(planning);
        rig.with(|rig| (rig.drain_time, rig.membership.targets[0].port) = (secs(300), Some(80)))
    };
    let told = |local| {
        move |plan: &mut Plan| {
            planning(plan);
            how(plan, "shop-0").local_traffic = Some(local);
        }
    };
    let cases = [
        (with_ports(&[80]), 15.0),
        (with_ports(&[80]).with(|rig| rig.drain_time = secs(4)), 4.0),
        (
            with_ports(&[80])
                .answering("deregister", failed())
                .with(|rig| rig.on(at(70), |rig| rig.script("deregister", 0, None))),
            87.6,
        ),
        (with_ports(&[80]).plan(told(false)), 0.0),
        (with_ports(&[]).plan(told(true)), 15.0),
        (
            with_ports(&[])
                .with(|rig| rig.cluster.service_lookup = Lookup::Loading)
                .with(|rig| rig.on(at(90), |rig| rig.cluster.service_lookup = Lookup::Loaded(()))),
            90.0,
        ),
        (with_ports(&[443]), 0.0),
        (with_ports(&[]), 0.0),
    ];
    for (mut rig, evicted) in cases {
        assert_eq!(rig.run_to(100).times("evict"), [evicted]);
    }
}

#[test]
fn such_a_pod_waits_for_a_last_target_only_if_another_node_can_take_over() {
    let local = || lone(Request).replicas(1).service(&["app"], &[80]).with(|rig| rig.drain_time = secs(300));
    let replaced = || {
        local().relabelling().plan(|plan| {
            planning(plan);
            how(plan, "shop-0").replace_first();
        })
    };
    let helped = replaced().with(|rig| rig.on(at(40), |rig| others(rig, 1)));
    let alone = local().with(|rig| drop(rig.membership.targets.remove(0)));
    for (mut rig, evicted) in [(local(), 15.0), (alone, 0.0), (helped, 55.0), (replaced(), 145.0)] {
        assert_eq!(rig.run_to(200).times("evict"), [evicted]);
    }
}

#[test]
fn a_last_target_leaves_once_its_last_local_pod_has_stopped() {
    for (replicas, port, left) in [(1, Some(80), 5.0), (2, Some(80), 15.0), (1, Some(443), 125.0), (1, None, 125.0)] {
        let rig = Rig::new(Request).replicas(replicas).target("lone").service(&["app"], &[80]).plan(|plan| {
            planning(plan);
            plan.pods.entry("default/shop-1".into()).or_default().wait = secs(10);
        });
        let mut rig = rig.starting_in(500).with(|rig| (others(rig, 0), rig.membership.targets[0].port = port).1);
        assert_eq!(rig.run_to(200).times("deregister"), [left], "{replicas} on {port:?}");
    }
}

#[test]
fn the_scan_begins_again_when_the_label_goes_on_and_not_for_each_target_that_it_finds() {
    let mut rig = lone(Request).with(|rig| rig.drain_time = secs(100));
    rig.on(at(40), |rig| others(rig, 1));
    rig.on(at(50), |rig| rig.register("late"));
    assert_eq!(rig.run_to(30).out.needs.balancers.scan_since, Some(at(0)));
    assert_eq!(rig.run_to(60).times("deregister"), [0.0, 40.0, 50.0]);
    assert_eq!(rig.out.needs.balancers.scan_since, Some(at(40)));
}

#[test]
fn a_last_target_leaves_only_once_it_has_the_label_that_keeps_it_out() {
    let mut rig = lone(Request);
    rig.run_to(39).script("mark", 0.5, None);
    rig.on(at(40), |rig| others(rig, 1));
    assert_eq!(rig.run_to(100).times("deregister lone"), [40.5]);
}
