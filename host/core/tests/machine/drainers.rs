//! What the machine does for the pods that another tool asks for.

use ebbtide_core::eviction::Record;

use crate::rig::*;

/// The only replica of `shop`, whose successor starts first and takes this long.
fn single(tool: Drainer, starts_in: u32) -> Rig {
    let rig = Rig::default().replicas(1).relabelling().starting_in(starts_in).marked_by(tool);
    rig.each_pod(|how| (how.paced, how.replace_first) = (true, true))
}

#[test]
fn the_leader_says_when_a_hold_runs_out_also_by_the_count_of_refusals_or_in_a_drain_of_ours() {
    for (tool, is_ours, ends) in
        [(Drainer::Autoscaler, false, 100.0), (Drainer::Eks, false, 70.0), (Drainer::Autoscaler, true, 100.0)]
    {
        let mut rig = single(tool, 900);
        if is_ours {
            rig.notify(Request);
        }

        rig.insist(tool, "shop-0", true);

        assert_eq!(rig.reported(Reason::DeadlineMissed), [ends], "{tool}, {is_ours}");
    }
}

#[test]
fn a_later_wave_keeps_half_of_its_hold_for_its_successor() {
    let mut rig = single(Drainer::Autoscaler, 20).pod(Pod::named("slow")).blocked("slow").plan(|plan| {
        let how = how(plan, "shop-0").wave(LAST);
        (how.paced, how.replace_first) = (true, true);
    });

    for turn in 1..10 {
        _ = ["slow", "shop-0"].map(|name| rig.ask(Drainer::Autoscaler, name));
        rig.run_to(turn * 10);
        if rig.first("evict").is_some() {
            break;
        }
    }

    assert_eq!((rig.first("unlabel"), rig.first("evict shop-0")), (Some(50.0), Some(70.0)));
}

#[test]
fn the_last_pod_leaves_its_services_in_time_and_waits_for_no_drainer_that_has_gone() {
    for gives_back in [false, true] {
        let mut rig = single(Drainer::Autoscaler, 10).service(&["app"], &[]).target("front");
        rig = rig.each_pod(|how| (how.paced, how.replace_first, how.traffic_first) = (true, true, secs(20)));
        rig.drain_time = secs(300);
        if gives_back {
            rig.on(at(30), Rig::give_back);
        }

        for turn in 1..=if gives_back { 3 } else { 10 } {
            rig.ask(Drainer::Autoscaler, "shop-0");
            rig.run_to(turn * 10);
        }

        let leaves = if gives_back { 30.0 } else { 80.0 };
        assert_eq!(
            (rig.run_to(101).first("unlabel app,pod-template-hash"), rig.first("evict")),
            (Some(leaves), Some(leaves + 20.0))
        );
    }
}

#[test]
fn a_pod_is_cleared_and_not_evicted_and_one_that_nobody_asks_for_stays() {
    let mut rig = Rig::default().pod(Pod::named("other")).marked_by(CORDONING);

    assert_eq!(rig.insist(CORDONING, "web", true), 5.0);

    assert_eq!(rig.said(Reason::Cleared), ["default/web may now be evicted by kubectl"]);
    assert_eq!(rig.stored.roster.cleared.len(), 1);
    assert_eq!(rig.times("evict"), NEVER);
}

#[test]
fn a_pod_whose_budget_allows_nothing_is_not_cleared() {
    let mut rig = Rig::default().blocked("web").marked_by(CORDONING);
    rig.on(at(12), |rig| _ = rig.cluster.budgets.insert("web".into(), 1));

    assert_eq!(rig.insist(CORDONING, "web", true), 15.0);
}

#[test]
fn a_pod_that_is_let_go_is_held_no_longer_and_not_deleted_past_its_budget() {
    for (mut rig, name) in [(Rig::default().marked_by(CORDONING), "web"), (single(CORDONING, 900), "shop-0")] {
        rig = rig.blocked(name);
        rig.ask(CORDONING, name);
        let pod = Some(format!("default/{name}"));
        rig.run_to(5).spec.let_go.insert("1".into(), LetGo { round: 1, pod, ..LetGo::default() });

        let is_free = rig.run_to(10).ask(CORDONING, name).is_none() || rig.first("evict").is_some();

        assert_eq!((is_free, rig.first("delete")), (true, None), "{name}");
    }
}

#[test]
fn a_plan_cannot_take_the_node_from_its_drainer() {
    let mut rig = Rig::default().marked_by(Drainer::Karpenter).plan(|plan| {
        plan.limit("all", 1);
        (plan.start_at, plan.bypass_budgets, plan.delete_node) = (Some(at(900)), true, DeleteNode::AfterDrain);
    });

    assert_eq!(rig.insist(Drainer::Karpenter, "web", true), 5.0);

    let plan = rig.stored.plan.clone().unwrap();
    assert_eq!((plan.groups.len(), plan.bypass_budgets, &plan.delete_node), (0, false, &DeleteNode::Never));
    assert!(!rig.node().cordoned);
}

#[test]
fn siblings_on_two_nodes_are_cleared_one_at_a_time() {
    let paced = |rig: Rig| rig.replicas(1).marked_by(CORDONING).each_pod(|how| how.paced = true);
    let mut first = paced(Rig::default());
    let mut second = paced(Rig::default().beside(&first, "i-1"));
    first.ask(CORDONING, "shop-0");
    second.ask(CORDONING, "shop-1");

    run_together(&mut [&mut first, &mut second], 5);

    let admitted = [first.ask(CORDONING, "shop-0"), second.ask(CORDONING, "shop-1")].map(|it| it.is_none());
    assert_eq!(admitted, [true, false]);
}

#[test]
fn a_relabelled_pod_is_evicted_by_us_and_only_karpenter_is_told_of_it() {
    for tool in [CORDONING, Drainer::Karpenter] {
        let mut rig = single(tool, 20);

        rig.ask(tool, "shop-0");
        rig.run_to(30);

        let relabelled = rig.first("unlabel").unwrap();
        assert_eq!(rig.times("evict shop-0"), [relabelled + 20.0], "{tool}");
        let is_told = matches!(rig.effects("unlabel")[..], [Effect::RemoveLabels { keep_karpenter_off: Some(_), .. }]);
        assert_eq!(is_told, tool == Drainer::Karpenter);
    }
}

#[test]
fn karpenter_gets_no_successor_first_for_a_workload_that_it_moves_again_and_again() {
    let leader = Rig::default();
    let replaced = Vec::from_iter((0..6).map(|number| {
        let mut rig = single(Drainer::Karpenter, 1);
        let shared = rig.cluster.shared.clone();
        rig = rig.beside(&leader, &format!("i-{number}")).with(|rig| rig.cluster.shared = shared);
        rig.now = at(number * 60);
        rig.ask(Drainer::Karpenter, "shop-0");
        rig.run_to(number * 60 + 30).crash();
        rig.first("unlabel").is_some()
    }));

    assert_eq!(replaced, [true, true, true, true, true, false]);
}

#[test]
fn the_last_pod_stays_until_the_targets_have_drained_also_in_a_drain_of_ours() {
    for rig in [Rig::default(), Rig::new(Request)] {
        let mut rig = rig.target("front").marked_by(Drainer::Karpenter);

        rig.ask(Drainer::Karpenter, "web");
        rig.run_to(20);

        let goes = rig.reported(Reason::Cleared).first().copied().or(rig.first("evict web"));
        assert_eq!(goes, rig.first("deregister front").map(|at| at + 12.0));
    }
}

#[test]
fn a_move_is_undone_once_its_drainer_has_gone_unless_it_can_be_finished() {
    // Silence ends the ask at 45 s. Karpenter's does not.
    for (tool, gives_back, is_blocked, starts_in, ending) in [
        (CORDONING, true, false, 100, "relabel"),
        (CORDONING, false, false, 100, "relabel"),
        (CORDONING, false, false, 30, "evict"),
        (CORDONING, false, true, 30, "relabel"),
        (Drainer::Karpenter, false, false, 100, "evict"),
        (Drainer::Karpenter, true, false, 100, "relabel"),
    ] {
        let mut rig = single(tool, starts_in);
        rig.cluster.budgets.extend(is_blocked.then(|| ("shop-0".into(), 0)));
        if gives_back {
            rig.on(at(10), Rig::give_back);
        }

        rig.ask(tool, "shop-0");
        rig.run_to(200);

        let row = format!("{tool}, {gives_back}, {is_blocked}, {starts_in}");
        assert_eq!(rig.order(&["evict", "relabel"]).last().and_then(|it| it.split(' ').next()), Some(ending), "{row}");
        assert_eq!(rig.phase(), if ending == "evict" { Phase::Completed } else { Phase::Cancelled }, "{row}");
    }
}

#[test]
fn a_cancel_stands_for_as_long_as_the_drainer_keeps_asking() {
    let mut rig = Rig::default().blocked("web").marked_by(CORDONING);
    rig.ask(CORDONING, "web");
    rig.run_to(5).spec.cancel = true;

    let refusals = (2..800).filter(|turn| rig.run_to(turn * 5).ask(CORDONING, "web").is_some()).count();

    assert_eq!((refusals, rig.first("forget")), (0, None), "also past `keep_drains`");
    assert!(rig.run_to(4_100).ask(CORDONING, "web").is_some(), "a later drain is protected again");
    assert_eq!(rig.first("forget"), Some(4_040.0));
}

#[test]
fn a_drain_has_not_failed_if_its_drainer_ends_the_empty_node_before_a_volume_has_detached() {
    let mut rig = Rig::default().replicas(1).controlled_by("StatefulSet", &["data"]).marked_by(Drainer::Karpenter);
    rig.cluster.attached = Some(["default/data".into()].into());
    rig.insist(Drainer::Karpenter, "shop-0", true);
    rig.pods.clear();
    assert_eq!(rig.run_to(10).phase(), Phase::Draining);

    rig.power(InstanceState::ShuttingDown);

    assert_eq!(rig.run_to(100).phase(), Phase::Completed, "{}", rig.message());
}

#[test]
fn a_node_that_ends_with_a_pod_that_nobody_asked_for_is_not_called_drained() {
    let mut rig = Rig::default().pod(Pod::named("other")).marked_by(Drainer::Karpenter);
    rig.insist(Drainer::Karpenter, "web", true);
    rig.pods.retain(|_, pod| pod.name == "other");

    rig.run_to(10).power(InstanceState::ShuttingDown);

    assert_eq!((rig.run_to(100).phase(), rig.condition("Drained")), (Phase::Completed, Some("LeftByDrainer")));
    assert_eq!(
        rig.said(Reason::DeadlineMissed),
        ["the node ends with pods on it that the draining tool has not asked for"]
    );
    assert_eq!(rig.reported(Reason::Drained), NEVER);
}

#[test]
fn a_cleared_pod_keeps_its_place_in_the_pace_when_another_turns_ready() {
    let paced = |rig: Rig| rig.replicas(1).marked_by(CORDONING).each_pod(|how| how.paced = true);
    let mut first = paced(Rig::default());
    let mut second = paced(Rig::default().beside(&first, "i-1")).elsewhere(1, true).elsewhere(1, false);
    first.ask(CORDONING, "shop-0");
    second.ask(CORDONING, "shop-1");
    second.on(at(3), |rig| rig.add_member("other-4", true));

    run_together(&mut [&mut first, &mut second], 5);

    assert_eq!([&first, &second].map(|rig| rig.stored.roster.cleared.len()), [1, 0]);
}

#[test]
fn a_pod_that_was_cleared_waits_as_our_own_plan_says_once_that_takes_over() {
    let mut rig = Rig::default().replicas(1).marked_by(CORDONING);
    rig.ask(CORDONING, "shop-0");
    assert_eq!(rig.run_to(5).stored.roster.cleared.len(), 1);

    rig.reload(|plan| how(plan, "shop-0").wait = secs(60));
    rig.notify(Request);

    assert_eq!(rig.run_to(100).times("evict"), [60.0]);
}

#[test]
fn a_pod_that_is_left_to_its_drainer_is_evicted_by_us_at_its_last_moment() {
    let mut rig = Rig::new(Spot).blocked("web").marked_by(CORDONING);

    for until in [30, 60, 120] {
        rig.ask(CORDONING, "web");
        rig.run_to(until);
    }

    assert_eq!(rig.first("evict web"), Some(80.0));
}

#[test]
fn a_cordon_that_another_tool_makes_before_ours_is_sent_is_never_lifted() {
    for is_cancelled_first in [false, true] {
        let mut rig = Rig::new(Request).blocked("web").slow("store", 4);
        rig.on(at(if is_cancelled_first { 3 } else { 1 }), |rig| rig.node().cordoned = true);
        rig.on(at(if is_cancelled_first { 2 } else { 20 }), |rig| rig.spec.cancel = true);

        rig.run_to(60);

        assert_eq!((rig.phase(), rig.node().cordoned), (Phase::Cancelled, true), "{is_cancelled_first}");
    }
}

#[test]
fn a_drain_of_ours_waits_for_its_turn_or_the_ceiling_for_half_of_a_drainers_hold_at_most() {
    let turn: PlanChange = |plan| _ = plan.limit("all", 1);
    for (planning, ceiling, tries, started) in
        [(turn, 9, 12, Some(50.0)), (|_| {}, 1, 12, Some(50.0)), (turn, 9, 1, None)]
    {
        let advised = |rig: Rig| {
            let rig = rig.plan(planning).blocked("web");
            rig.with(|rig| (rig.cluster.brakes.ceiling, _) = (Some(Ceiling::Count(ceiling)), rig.notify(Rebalance)))
        };
        let mut first = advised(Rig::default());
        let mut second = advised(Rig::default().beside(&first, "i-1")).marked_by(Drainer::Autoscaler);

        for turn in 1..=12 {
            (turn <= tries).then(|| second.ask(Drainer::Autoscaler, "web"));
            run_together(&mut [&mut first, &mut second], turn * 5);
        }

        assert_eq!((first.started(), second.started()), (Some(0.0), started), "{ceiling}, {tries}");
    }
}

#[test]
fn what_a_drainer_costs_once_it_is_no_longer_held_is_on_record() {
    let paused: fn(&mut Rig) = |rig| {
        rig.cluster.brakes.pause = Some(Pause { until: Some(at(20)), ..pause() });
    };
    for (name, release) in [("pause", paused), ("cancel", |rig| rig.spec.cancel = true), ("uncordon", Rig::give_back)] {
        let mut rig = single(CORDONING, 60);
        rig.ask(CORDONING, "shop-0");
        rig.on(at(10), release);
        rig.on(at(15), |rig| rig.stop(rig.pods.keys().next().unwrap().clone(), None));

        rig.run_to(200);

        let [.., Effect::Account(account, _)] = rig.effects("account")[..] else { panic!("{name}") };
        let cost = &account.workloads[0];
        assert_eq!((cost.lowest_ready, cost.back), (Some(0), Some(true)), "{name}");
        assert!(cost.seconds_down >= 45.0, "{name}: {cost:?}");
    }
}

#[test]
fn the_time_left_is_known_while_karpenter_is_silent() {
    let mut rig = single(Drainer::Karpenter, 900);

    rig.ask(Drainer::Karpenter, "shop-0");

    assert_eq!(rig.run_to(100).status().deadline, Some(at(1_800)));
}

#[test]
fn a_drainer_that_is_only_reported_starts_no_drain_of_ours() {
    let advised = |rig: Rig| {
        let rig = rig.blocked("web");
        rig.with(|rig| (rig.cluster.brakes.ceiling, _) = (Some(Ceiling::Count(1)), rig.notify(Rebalance)))
    };
    let mut first = advised(Rig::default());
    let mut second = advised(Rig::default().beside(&first, "i-1")).marked_by(Drainer::Autoscaler);
    let record = Record { spec: &second.spec, status: &second.stored };
    second.record(record.notice(&second.id, Drainer::Autoscaler, "ana", true, second.now).notice);

    for turn in 1..=20 {
        assert_eq!(second.ask(Drainer::Autoscaler, "web"), None);
        run_together(&mut [&mut first, &mut second], turn * 5);
    }

    assert_eq!((first.started(), second.started()), (Some(0.0), None));
}

#[test]
fn a_blocked_drain_gives_its_turn_away_however_long_a_drainer_has_been_asking() {
    let planning = |plan: &mut Plan| {
        plan.limit("all", 1);
        plan.yield_after = Some(secs(30));
    };
    let mut blocked = Rig::new(Request).blocked("web").plan(planning).marked_by(Drainer::Autoscaler);
    let mut next = Rig::default().beside(&blocked, "i-1").plan(planning);
    next.on(at(60), |rig| rig.notify(Request));

    for turn in 1..=20 {
        blocked.ask(Drainer::Autoscaler, "web");
        run_together(&mut [&mut blocked, &mut next], turn * 5);
    }

    assert!(next.started().is_some_and(|at| at <= 65.0), "{:?}", next.started());
}

#[test]
fn each_pod_that_a_drainer_takes_after_an_uncordon_is_waited_for() {
    let rig = Rig::default().replicas(2).starting_in(20).marked_by(CORDONING);
    let mut rig = rig.each_pod(|how| (how.paced, how.wait) = (true, secs(60)));
    for name in ["shop-0", "shop-1"] {
        rig.ask(CORDONING, name);
    }
    rig.on(at(5), Rig::give_back);
    for (second, uid) in [10, 35].into_iter().zip(Vec::from_iter(rig.pods.keys().cloned())) {
        rig.on(at(second), move |rig| rig.stop(uid, None));
    }

    rig.run_to(200);

    assert_eq!(rig.stored.workloads["default/Deployment/shop"].closed, Some(at(55)));
}
