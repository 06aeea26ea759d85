use crate::rig::*;

fn three(kind: NoticeKind) -> Rig {
    Rig::new(kind).pod(Pod::named("a")).pod(Pod::named("b"))
}

fn evicted(rig: &mut Rig) -> [Option<f64>; 3] {
    rig.run_to(100);
    ["evict a", "evict b", "evict web"].map(|call| rig.first(call))
}

#[test]
fn which_pods_leave() {
    let daemon = || Pod::named("web").with_controller("DaemonSet", "logs");
    let cases: [(_, PlanChange, _); 7] = [
        (Pod::named("web"), |_| {}, true),
        (Pod::named("web"), |plan| how(plan, "web").stay = true, false),
        (Pod::named("web"), |plan| plan.evict = false, false),
        (daemon(), |_| {}, false),
        (daemon(), |plan| how(plan, "web").stay = false, true),
        (Pod { mirror: true, ..Pod::named("web") }, |_| {}, false),
        (Pod { finished: true, ..Pod::named("web") }, |_| {}, false),
    ];
    for (pod, planning, leaves) in cases {
        let mut rig = Rig::new(Request).pod(pod.clone()).plan(planning);
        assert_eq!(
            (rig.run_to(100).times("evict").len(), rig.phase()),
            (usize::from(leaves), Phase::Completed),
            "{pod:?}"
        );
        assert_eq!((rig.reported(Reason::Evicted).len(), rig.stored.roster.moved), (usize::from(leaves), leaves));
    }
}

#[test]
fn waves_groups_and_waits_order_the_evictions() {
    fn serial(plan: &mut Plan, groups: [&str; 3]) {
        ["a", "b", "web"].into_iter().zip(groups).for_each(|(pod, group)| how(plan, pod).serial = Some(group.into()));
    }
    let cases: [(PlanChange, _); 5] = [
        (|_| {}, [0.0, 0.0, 0.0]),
        (|plan| (how(plan, "a").wave, how(plan, "b").wave) = (LAST, FIRST), [10.0, 0.0, 5.0]),
        (|plan| serial(plan, ["x", "x", "x"]), [0.0, 5.0, 10.0]),
        (|plan| serial(plan, ["x", "y", "x"]), [0.0, 0.0, 5.0]),
        (|plan| (how(plan, "a").wait, how(plan, "b").wave) = (secs(33), LAST), [33.0, 38.0, 0.0]),
    ];
    for (planning, times) in cases {
        assert_eq!(evicted(&mut three(Request).plan(planning)), times.map(Some));
    }
}

#[test]
fn in_haste_each_pod_goes_when_its_own_grace_only_just_fits() {
    let mut rig = three(Spot).pod(Pod { grace: secs(70), ..Pod::named("a") }).plan(|plan| {
        how(plan, "a").wave(LAST).one_at_a_time();
        how(plan, "b").wave(LAST).one_at_a_time().grace(secs(68));
        how(plan, "web").let_finish(secs(1000));
    });
    assert_eq!(evicted(&mut rig), [40.0, 42.0, 80.0].map(Some));
    assert!(matches!(rig.effects("evict b")[..], [Effect::Evict { grace, .. }] if *grace == Some(secs(68))));
    assert!(matches!(rig.effects("evict a")[..], [Effect::Evict { grace: None, .. }]));
}

#[test]
fn haste_before_a_mere_timeout_begins_no_earlier_than_the_plan_allows() {
    for (haste, time) in [(0, None), (15, Some(85.0)), (90, Some(60.0))] {
        let mut rig = Rig::new(Request)
            .plan(move |plan| (plan.timeout, plan.haste, plan.evict_after) = (secs(100), secs(haste), secs(500)));
        assert_eq!(rig.run_to(200).first("evict"), time);
    }
}

#[test]
fn a_pod_in_haste_waits_two_seconds_for_the_cordon() {
    let mut rig = Rig::new(Spot).pod(Pod { grace: secs(600), ..Pod::named("web") }).slow("mark", 20);
    assert_eq!(rig.run_to(10).times("evict"), [2.0]);
}

#[test]
fn a_refused_pod_holds_an_imposed_wave_for_twenty_seconds_and_any_other_for_good() {
    let cases = [(NORMAL, Some(CRITICAL), Some(20.0)), (NORMAL, None, None), (FIRST, Some(CRITICAL), None)];
    for (blocked_wave, imposed_wave, time) in cases {
        let mut rig = Rig::new(Request).pod(Pod::named("dns")).blocked("web").plan(move |plan| {
            how(plan, "web").wave = blocked_wave;
            (how(plan, "dns").wave, how(plan, "dns").imposed_wave) = (CRITICAL, imposed_wave);
        });
        assert_eq!(rig.run_to(100).first("evict dns"), time);
    }
}

#[test]
fn a_refused_eviction_is_tried_again_the_moment_that_its_budget_allows() {
    let mut rig = Rig::new(Request).blocked("web");
    assert!(rig.run_to(15).out.needs.surroundings);
    rig.cluster.budgets.insert("web".into(), 1);
    assert_eq!((rig.run_to(100).finished(), rig.reported(Reason::EvictionBlocked)), (Some(20.0), vec![0.0]));
    assert!(rig.stored.journal.setbacks.is_empty());
}

#[test]
fn a_pod_is_deleted_with_its_planned_grace_only_after_a_refusal_and_only_if_the_plan_bypasses_budgets() {
    for (blocked, bypass, deleted) in [("web", true, 1), ("web", false, 0), ("other", true, 0)] {
        let mut rig = Rig::new(Spot).blocked(blocked).plan(move |plan| {
            (plan.bypass_budgets, plan.evict_after, how(plan, "web").grace) = (bypass, secs(500), Some(secs(20)));
        });
        assert_eq!((rig.run_to(200).first("evict"), rig.times("delete").len()), (Some(90.0), deleted));
        assert!(
            rig.effects("delete")
                .iter()
                .all(|it| matches!(it, Effect::Delete { grace, .. } if *grace == Some(secs(20))))
        );
        assert_eq!(rig.reported(Reason::BudgetBypassed).len(), deleted);
    }
}

#[test]
fn an_eviction_that_was_accepted_and_came_to_nothing_counts_as_refused() {
    let mut rig = Rig::new(Spot).answering("evict", Done).plan(|plan| plan.bypass_budgets = true);
    assert_eq!(rig.run_to(200).times("evict")[..2], [0.0, 5.2]);
    assert_eq!((rig.reported(Reason::EvictionBlocked), rig.reported(Reason::Evicted)), (vec![5.0], vec![0.0]));
    assert!(rig.first("delete").is_some_and(|time| (80.0..=85.0).contains(&time)));
}

#[test]
fn a_pod_that_will_not_be_seen_to_stop_is_given_up() {
    for (unreachable, finished) in [(false, 60.0), (true, 30.0)] {
        let mut rig = Rig::new(Request).with(|rig| (rig.stop_time, rig.node().unreachable) = (secs(1000), unreachable));
        assert_eq!((rig.run_to(100).finished(), rig.reported(Reason::PodStuck)), (Some(finished), vec![finished]));
    }
}

#[test]
fn an_empty_node_counts_only_once_a_list_after_the_cordon_agrees_with_the_watch() {
    let mut rig = Rig::new(Request)
        .slow("mark", 3)
        .with(|rig| (rig.pods, rig.unwatched) = ([].into(), vec!["uid-of-late".into()]));
    rig.on(at(5.5), |rig| rig.put_pod(Pod::named("late")));
    assert_eq!((rig.run_to(100).times("list-pods"), rig.finished()), (vec![3.0, 4.0, 5.0], Some(10.5)));
}

#[test]
fn an_empty_node_whose_cordon_fails_is_given_twenty_seconds() {
    assert_eq!(Rig::new(Request).answering("mark", failed()).run_to(100).finished(), Some(20.0));
}

#[test]
fn pods_that_land_in_spite_of_the_cordon_are_counted_by_workload_and_planned_for_first() {
    let mut rig = Rig::new(Request).pod(Pod::named("db")).blocked("db");
    for (time, name) in [(10, "late-1"), (20, "late-2")] {
        rig.on(at(time), move |rig| rig.put_pod(Pod::named(name).with_controller("Deployment", "late")));
    }
    rig.on(at(19), |rig| rig.script("plan", 3, None));
    assert_eq!((rig.run_to(30).first("evict late-1"), rig.first("evict late-2")), (Some(10.0), Some(23.0)));
    assert_eq!(rig.briefing().late_pods, [("default/Deployment/late".into(), 2)].into());
}

#[test]
fn a_drain_has_eight_hundred_evictions_under_way_at_most() {
    let mut rig = Rig::new(Request).slow("evict", 100);
    (0..810).for_each(|index| rig.put_pod(Pod::named(&format!("pod-{index}"))));
    assert_eq!((rig.run_to(1).times("evict").len(), rig.status().roster.pods_left), (800, 811));
}

#[test]
fn the_message_names_three_pods_with_the_hindered_ones_first() {
    let mut rig = three(Request).pod(Pod::named("c")).pod(Pod::named("d")).blocked("web");
    let message = "waiting for pods default/web (its budget allows nothing), default/a, default/b and 2 more";
    assert_eq!(rig.run_to(1).message(), message);
}

#[test]
fn in_haste_only_a_refusal_leads_to_a_deletion() {
    for (outcome, deletes) in [(refused(), true), (failed(), false)] {
        let mut rig = Rig::new(Spot).answering("evict", outcome).plan(|plan| plan.bypass_budgets = true);
        assert_eq!(rig.run_to(100).first("delete").is_some(), deletes);
        assert_eq!(rig.times("evict").last() > Some(&90.0), !deletes);
    }
}
