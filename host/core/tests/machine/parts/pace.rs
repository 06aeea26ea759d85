use crate::rig::*;

const KEY: &str = "default/Deployment/shop";

fn paced(kind: NoticeKind, replicas: u32) -> Rig {
    Rig::new(kind).replicas(replicas).each_pod(|how| how.paced = true)
}

fn beside(first: &Rig, kind: NoticeKind, id: &str) -> Rig {
    Rig::new(kind).beside(first, id).replicas(1).each_pod(|how| how.paced = true)
}

#[test]
fn pods_go_as_many_at_a_time_as_their_strategy_allows_and_at_least_one() {
    let cases = [
        (paced(Request, 3), vec![0.0, 10.0, 20.0]),
        (paced(Request, 3).workload(|it| it.max_unavailable = 2), vec![0.0, 0.0, 10.0]),
        (paced(Request, 3).elsewhere(1, true).each_pod(|how| _ = how.pace(3)), vec![0.0; 3]),
        // Whatever it may lack, it keeps a Ready pod.
        (paced(Request, 3).each_pod(|how| _ = how.pace(3)), vec![0.0, 0.0, 10.0]),
        (paced(Request, 3).with(|rig| rig.cluster.shared.borrow_mut().workload = None), vec![0.0; 3]),
        (paced(Request, 3).each_pod(|_| {}), vec![0.0; 3]),
        (paced(Request, 2).workload(|it| it.min_ready = secs(7)).with(|rig| rig.now = at(7)), vec![7.0, 24.0]),
        // It was short already, which holds nothing up.
        (paced(Request, 2).elsewhere(3, false), vec![0.0, 10.0]),
        // A watch that lags must not make the first pod look as if it still served.
        (paced(Request, 2).with(|rig| rig.workload_lag = secs(8)), vec![0.0, 10.0]),
    ];
    for (mut rig, evictions) in cases {
        assert_eq!(rig.run_to(100).times("evict"), evictions);
    }
}

#[test]
fn a_pod_that_is_not_ready_takes_no_slot() {
    let mut rig =
        paced(Request, 2).pod(Pod { ready: false, ..Pod::named("shop-9").with_controller("Deployment", "shop") });
    assert_eq!(rig.run_to(100).times("evict"), [0.0, 0.0, 10.0]);
}

#[test]
fn a_pod_that_was_told_to_stop_before_the_drain_is_missing_too() {
    let mut rig = paced(Request, 2).elsewhere(2, true).workload(|it| it.members.retain(|_, it| it.name != "shop-0"));
    rig.on(at(70), |rig| rig.add_member("new", true));
    let first = rig.pods.values().next().unwrap().whole();
    rig.put_pod(Pod { ready: false, stops_by: Some(at(30)), ..first });
    assert_eq!(rig.run_to(1_000).times("evict"), [70.0]);
}

#[test]
fn a_blocked_drain_keeps_its_turn_until_the_pods_that_it_has_moved_are_back() {
    let planning = |plan: &mut Plan| {
        plan.limit("all", 1);
        plan.yield_after = Some(secs(30));
    };
    for refused in ["shop-1", "other"] {
        let first = Rig::new(Request).replicas(2).pod(Pod::named("other")).starting_in(60);
        let mut first = first.blocked(refused).plan(planning);
        let mut next = Rig::new(Request).beside(&first, "i-1").plan(planning);
        run_together(&mut [&mut first, &mut next], 200);
        assert_eq!(next.started(), Some(90.0), "{refused}");
    }
}

#[test]
fn a_refused_pod_leaves_its_slot_to_the_next() {
    let mut rig = paced(Request, 2).blocked("shop-0");
    assert_eq!(rig.run_to(100).first("evict shop-1"), Some(0.0));
}

#[test]
fn an_evicted_pod_that_the_watches_still_show_keeps_its_slot_unless_a_read_finds_it_running() {
    let unread = vec!["read-pod: no answer"];
    for (read, next, setbacks) in [(Done, None, vec![]), (failed(), None, unread), (refused(), Some(5.0), vec![])] {
        let mut rig = paced(Request, 2).answering("evict shop-0", Done).answering("read-pod", read);
        assert_eq!(rig.run_to(100).first("evict shop-1"), next);
        assert_eq!(rig.reported(Reason::EvictionBlocked), Vec::from_iter(next));
        assert_eq!(rig.said(Reason::Setback), setbacks);
    }
}

#[test]
fn so_does_one_whose_eviction_may_have_been_made_when_its_drain_is_called_off() {
    let lost_reply = || paced(Request, 1).answering("evict", failed());
    let cut_short = || paced(Request, 1).answering("evict", NotYet);
    let cleared = || {
        let rig = Rig::default().replicas(1).each_pod(|how| how.paced = true).marked_by(CORDONING);
        rig.with(|rig| drop(rig.ask(CORDONING, "shop-0")))
    };
    for (name, first) in [("lost reply", lost_reply as fn() -> Rig), ("cut short", cut_short), ("cleared", cleared)] {
        for (read, next_goes) in [(Done, false), (refused(), true)] {
            let mut first = first().answering("read-pod", read);
            let mut next = beside(&first, Request, "i-1");
            first.run_to(5).spec.cancel = true;

            run_together(&mut [&mut first, &mut next], 30);

            assert_eq!(next.first("evict").is_some(), next_goes, "{name}");
        }
    }
}

#[test]
fn a_pod_is_missed_if_only_its_workloads_watch_shows_that_a_lost_call_has_stopped_it() {
    let mut rig = paced(Request, 1).with(|rig| rig.script("evict", 10, Some(failed())));
    rig.on(at(5), |rig| (rig.spec.cancel, rig.pod_watch_works) = (true, false));
    rig.on(at(8), |rig| rig.cluster.change(|it| it.members.clear()));
    assert_eq!(rig.run_to(20).status().workloads[KEY].last_left, Some(at(10)));
}

#[test]
fn a_read_from_before_a_pods_eviction_says_nothing_of_that() {
    let mut rig = paced(Request, 2).answering("evict shop-0", NotYet);
    rig.script("read-pod", 2, Some(refused()));
    rig.on(at(0.5), |rig| {
        rig.script("evict shop-0", 0, Some(Done));
        rig.script("read-pod", 0, Some(Done));
    });
    assert_eq!(rig.run_to(100).order(&["evict", "read-pod"]), ["evict shop-0", "read-pod", "evict shop-0", "read-pod"]);
}

#[test]
fn the_pace_counts_over_all_nodes_and_the_one_with_least_time_goes_first() {
    let mut first = paced(Request, 1);
    let (patient, spot) = (beside(&first, Request, "i-1"), beside(&first, Spot, "i-2"));
    let [mut patient, mut spot] = [patient, spot].map(|rig| rig.each_pod(|how| how.let_finish(secs(2)).paced = true));
    run_together(&mut [&mut first, &mut patient, &mut spot], 100);
    assert_eq!([first, spot, patient].map(|rig| rig.times("evict")), [[0.0], [10.0], [20.0]]);
}

#[test]
fn a_drain_that_has_ended_still_counts_against_one_that_starts_later() {
    let mut first = paced(Request, 1).starting_in(30);
    let mut second = beside(&first, Request, "i-1").policy(|_, plan| {
        (plan.start_at, how(plan, "shop-1").paced) = (Some(at(8)), true);
    });
    run_together(&mut [&mut first, &mut second], 100);
    assert_eq!((first.finished(), second.times("evict")), (Some(5.0), vec![30.0]));
}

#[test]
fn a_workloads_old_shortage_holds_no_later_drain_up() {
    let mut first = paced(Request, 1).elsewhere(1, false);
    let mut second = beside(&first, Request, "i-1").policy(|_, plan| {
        (plan.start_at, how(plan, "shop-2").paced) = (Some(at(100)), true);
    });
    run_together(&mut [&mut first, &mut second], 1_000);
    assert_eq!((second.times("evict"), first.reported(Reason::Setback)), (vec![100.0], vec![]));
}

#[test]
fn a_turn_ends_at_recovery_within_a_bound() {
    for (await_recovery, starts_in, next) in [(true, 30, 30.0), (true, 5_000, 600.0), (false, 30, 5.0)] {
        let planning = move |plan: &mut Plan| {
            plan.limit("all", 1);
            plan.await_recovery = await_recovery;
        };
        let mut first = Rig::new(Request).replicas(1).starting_in(starts_in).plan(planning);
        let mut second = Rig::new(Request).beside(&first, "i-1").plan(planning);
        run_together(&mut [&mut first, &mut second], 1_000);
        assert_eq!(second.started(), Some(next));
    }
}

#[test]
fn the_record_says_how_low_the_workload_fell_for_how_long_and_where_it_went() {
    let keep_turn = |plan: &mut Plan| (plan.limit("all", 1).limit, plan.await_recovery) = (1, true);
    let record = |mut rig: Rig| rig.run_to(100).stored.workloads[KEY].clone();
    let (single, pair) = (record(paced(Request, 1).plan(keep_turn)), record(paced(Request, 2)));
    assert_eq!((single.lowest_ready, single.down, single.closed), (Some(0), secs(10), Some(at(10))));
    assert_eq!((pair.baseline, pair.lowest_ready, pair.down), (Some(2), Some(1), Duration::ZERO));
    assert!(pair.moved_to.contains("new"));
}

#[test]
fn a_blocked_drain_gives_its_turn_away_and_neither_evicts_nor_loses_time_until_it_has_it_back() {
    let planning = |plan: &mut Plan| {
        plan.limit("all", 1);
        plan.yield_after = Some(secs(30));
    };
    let mut blocked = Rig::new(Request).blocked("web").plan(planning);
    let mut next = Rig::new(Request).beside(&blocked, "i-1").plan(planning).with(|rig| rig.stop_time = secs(20));
    blocked.on(at(35), |rig| rig.cluster.budgets.clear());
    run_together(&mut [&mut blocked, &mut next], 100);

    assert_eq!((next.started(), blocked.reported(Reason::TurnYielded)), (Some(30.0), vec![30.0]));
    assert_eq!(blocked.times("evict").into_iter().find(|time| *time > 30.0), Some(50.0));
    assert_eq!((blocked.phase(), blocked.stored.extended), (Phase::Completed, secs(20)));
}

#[test]
fn a_blocked_drain_keeps_its_place_among_the_nodes_that_are_out_of_service() {
    let planning = |plan: &mut Plan| {
        plan.limit("share", 1).while_out_of_service = true;
        plan.yield_after = Some(secs(30));
    };
    let mut blocked = Rig::new(Request).blocked("web").plan(planning);
    let mut next = Rig::new(Request).beside(&blocked, "i-1").plan(planning);
    run_together(&mut [&mut blocked, &mut next], 200);
    assert_eq!((next.started(), blocked.reported(Reason::TurnYielded)), (None, vec![]));
}

#[test]
fn a_pod_that_has_stopped_is_waited_for_until_the_kubelet_has_deleted_it() {
    let mut rig = Rig::new(Request);
    rig.on(at(1), |rig| rig.put_pod(Pod { finished: true, stops_by: Some(at(30)), ..Pod::named("web") }));
    assert_eq!(rig.run_to(100).finished(), Some(5.0));
}

#[test]
fn a_pod_whose_eviction_lands_after_a_cancellation_is_missing_for_the_next_drain() {
    let mut first = paced(Request, 1).starting_in(60).slow("evict", 2);
    let mut next = Rig::new(Request).beside(&first, "i-1").replicas(1).starting_in(60).policy(|drain, plan| {
        plan.start_at = Some(at(10));
        drain.pods().for_each(|pod| plan.pod(pod).paced = true);
    });
    first.on(at(1), |rig| rig.spec.cancel = true);
    run_together(&mut [&mut first, &mut next], 200);
    assert_eq!(next.times("evict"), [62.0]);
}

#[test]
fn a_new_leader_counts_a_starting_successor_as_missing_even_if_the_recorded_baseline_is_too_low() {
    let mut rig = paced(Request, 3).starting_in(60);
    rig.run_to(10).stored.workloads.values_mut().for_each(|record| record.baseline = Some(2));
    rig.crash();
    assert_eq!(rig.run_to(100).times("evict"), [0.0, 60.0]);
}

#[test]
fn the_pace_holds_at_whichever_moment_of_a_step_the_workload_comes_in() {
    for reads in 0..12 {
        let mut rig = paced(Request, 2).with(|rig| rig.cluster.late_reads.set(reads));
        (1..20).for_each(|tenth| rig.on(at(f64::from(tenth) / 10.0), |_| {}));
        assert_eq!(rig.run_to(9).times("evict").len(), 1, "after {reads} reads");
    }
}

#[test]
fn a_drain_whose_pods_wait_in_line_is_not_woken_by_the_evictions_of_another() {
    let steps_beside = |pods: u32| {
        let mut first = paced(Spot, pods).relabelling();
        let mut second = beside(&first, Spot, "i-second").each_pod(|how| how.wait = secs(30));
        first = first.plan(|plan| plan.evict_after = secs(5));
        // Without the workload, its watch wakes nobody either.
        first.cluster.shared.borrow_mut().workload = None;
        run_together(&mut [&mut first, &mut second], 4);
        let before = second.steps;
        run_together(&mut [&mut first, &mut second], 20);
        assert_eq!(
            (first.times("evict").len(), second.waits_for(&format!("shop-{pods}")).unwrap().0),
            (pods as usize, "Finishing")
        );
        second.steps - before
    };
    assert_eq!(steps_beside(3), steps_beside(0));
}

#[test]
fn a_pod_is_judged_again_when_a_later_one_of_its_workload_goes_in_the_same_step() {
    let mut rig = paced(Request, 2).relabelling().slow("evict", 50).plan(|plan| {
        (plan.evict_after, how(plan, "shop-0").paced) = (secs(5), true);
    });
    let first = rig.pods.values().find(|pod| pod.name == "shop-0").unwrap().whole();
    rig.put_pod(Pod { ip: Some("old".into()), ..first });
    rig = rig.workload(|it| it.members.values_mut().for_each(|member| member.ready_since = Some(at(0))));
    rig.on(at(4), |rig| rig.script("store", 50, None));

    // It counted on `shop-1`, and so waited for that one's target groups.
    assert_eq!(rig.run_to(10).first("evict shop-1"), Some(5.0));
    assert_eq!(rig.waits_for("shop-0").unwrap().0, "Workload");
}
