use crate::rig::*;

const REPLACE: &str = "unlabel pod-template-hash";

fn replacing(kind: NoticeKind, replicas: u32) -> Rig {
    Rig::new(kind).replicas(replicas).relabelling().each_pod(|how| how.replace_first().paced = true)
}

fn withdrawing(kind: NoticeKind, replicas: u32) -> Rig {
    let rig = Rig::new(kind).replicas(replicas).elsewhere(2, true).relabelling();
    rig.each_pod(|how| _ = how.traffic_first(secs(20)))
}

fn with_claim(rig: Rig, claim: &str) -> Rig {
    let pod = rig.pods.values().next().unwrap().whole();
    rig.pod(Pod { claims: vec![claim.into()], ..pod })
}

#[test]
fn a_pod_that_would_be_missed_goes_after_its_successor_as_many_at_a_time_as_max_surge() {
    let cases = [
        (replacing(Request, 1), vec![0.0], vec![10.0]),
        (replacing(Request, 2), vec![0.0, 10.0], vec![10.0, 20.0]),
        (replacing(Request, 2).workload(|it| it.max_surge = 2), vec![0.0, 0.0], vec![10.0, 10.0]),
        (replacing(Request, 1).elsewhere(3, true).workload(|it| it.max_unavailable = 1), vec![], vec![0.0]),
        // Whatever its strategy allows, it keeps one pod.
        (replacing(Request, 1).workload(|it| it.max_unavailable = 1), vec![0.0], vec![10.0]),
        (replacing(Spot, 1).starting_in(5_000), vec![0.0], vec![80.0]),
        (with_claim(replacing(Request, 1), "shop-0-scratch"), vec![0.0], vec![10.0]),
        (
            with_claim(replacing(Request, 1), "files").with(|rig| rig.cluster.shared_claims = vec!["default/files"]),
            vec![0.0],
            vec![10.0],
        ),
    ];
    for (mut rig, relabelled, evicted) in cases {
        assert_eq!((rig.run_to(700).times(REPLACE), rig.times("evict")), (relabelled, evicted));
        assert_eq!((rig.times("relabel"), rig.stored.changes.relabelled.len()), (vec![], 0));
    }
}

#[test]
fn a_slow_read_of_the_services_does_not_cost_a_pod_its_successor() {
    let slow = |kind| replacing(kind, 1).with(|rig| rig.cluster.service_lookup = Lookup::Loading);
    let read_late = slow(Request).with(|rig| rig.on(at(45), |rig| rig.cluster.service_lookup = Lookup::Loaded(())));
    for (mut rig, relabelled, evicted) in
        [(read_late, vec![45.0], vec![55.0]), (slow(Request), vec![], vec![]), (slow(Spot), vec![], vec![80.0])]
    {
        assert_eq!((rig.run_to(700).times(REPLACE), rig.times("evict")), (relabelled, evicted));
    }
}

#[test]
fn a_pod_waits_for_its_claims_to_be_read() {
    let mut rig = with_claim(replacing(Request, 1), "data").with(|rig| rig.cluster.claim_lookup = Lookup::Loading);
    rig.cluster.shared_claims.push("default/data");
    assert!(rig.run_to(500).out.needs.surroundings);
    rig.cluster.claim_lookup = Lookup::Loaded(());
    assert_eq!((rig.run_to(700).times(REPLACE), rig.times("evict")), (vec![500.0], vec![510.0]));
}

#[test]
fn a_pod_is_not_relabelled_where_an_extra_one_or_a_lost_label_could_do_harm() {
    let single = || replacing(Request, 1);
    let cases = [
        single().workload(|it| it.max_surge = 0),
        with_claim(single(), "data"),
        single().service(&["app", TEMPLATE_HASH_LABEL], &[]),
        single().with(|rig| rig.cluster.network_policy_keys = [TEMPLATE_HASH_LABEL.into()].into()),
        single().with(|rig| {
            (rig.cluster.budgets, rig.cluster.budget_keys) = ([("shop-0".into(), 1)].into(), vec![TEMPLATE_HASH_LABEL])
        }),
        single().with(|rig| rig.cluster.service_lookup = Lookup::Denied),
    ];
    for mut rig in cases {
        assert_eq!((rig.run_to(100).times("unlabel"), rig.times("evict")), (vec![], vec![0.0]));
    }
}

#[test]
fn a_pod_that_its_budget_refuses_gets_a_successor() {
    let mut rig = replacing(Request, 1).elsewhere(1, true).blocked("shop-0").each_pod(|how| _ = how.replace_first());
    rig.on(at(10), |rig| rig.cluster.budgets = [("shop-0".into(), 1)].into());
    assert_eq!((rig.run_to(100).times(REPLACE), rig.finished()), (vec![0.0], Some(15.0)));
}

#[test]
fn a_pod_is_relabelled_only_once_that_is_on_record() {
    let mut rig = replacing(Request, 1).each_pod(|how| how.replace_first().wait = secs(10));
    rig.run_to(9).script("store", 3, None);
    assert!(rig.run_to(50).first(REPLACE) >= Some(13.0));
}

#[test]
fn a_pod_that_cannot_be_relabelled_goes_without() {
    assert_eq!(replacing(Request, 1).answering("unlabel", refused()).run_to(100).times("evict"), [0.0]);
    let mut failing = replacing(Request, 1).answering("unlabel", failed());
    assert_eq!((failing.run_to(700).times("unlabel").len(), failing.phase()), (20, Phase::Completed));
}

#[test]
fn half_a_minute_of_failing_calls_does_not_cost_a_pod_its_successor() {
    let mut rig = replacing(Request, 1).answering("unlabel", failed());
    assert_eq!((rig.run_to(30).times("evict"), rig.times("relabel")), (vec![], vec![]));
}

#[test]
fn the_labels_go_back_whenever_the_pod_is_no_longer_to_leave_also_under_a_new_leader() {
    let changes: [RigChange; 4] = [
        |rig| rig.spec.cancel = true,
        |rig| rig.cluster.brakes.pause = Some(pause()),
        |rig| rig.reload(|plan| how(plan, "shop-0").stay = true),
        |rig| {
            rig.crash();
            rig.spec.cancel = true;
        },
    ];
    for change in changes {
        let mut rig = replacing(Request, 1);
        change(rig.run_to(4));
        assert_eq!((rig.run_to(100).times("relabel"), rig.times("evict")), (vec![4.0], vec![]));
        assert!(rig.stored.changes.relabelled.is_empty());
    }
}

#[test]
fn a_round_is_not_undone_before_its_pod_is_adopted_nor_that_tried_before_the_relabelling_has_landed() {
    let mut rig = replacing(Request, 1).slow("unlabel", 6).answering("relabel", NotYet);
    rig.on(at(2), |rig| rig.spec.cancel = true);
    rig.on(at(7.5), |rig| rig.script("relabel", 0, None));
    assert_eq!(
        (rig.run_to(100).times("relabel"), rig.reached(|times| times.restored)),
        (vec![6.0, 7.0, 8.0], Some(8.0))
    );
}

#[test]
fn a_pod_is_not_evicted_while_its_labels_are_being_put_back() {
    let mut rig = withdrawing(Request, 1).service(&["app"], &[]).slow("relabel", 10);
    rig.on(at(5), |rig| rig.cluster.brakes.pause = Some(Pause { until: Some(at(6)), ..pause() }));
    // With that, nothing else would hold it.
    rig.on(at(6), |rig| rig.cluster.services.clear());
    assert_eq!((rig.run_to(100).times("relabel"), rig.times("evict")), (vec![5.0], vec![15.0]));
}

#[test]
fn a_new_leader_finishes_a_replacement() {
    let mut rig = replacing(Request, 1);
    rig.run_to(4).crash();
    assert_eq!((rig.run_to(100).times("evict"), rig.times("relabel")), (vec![10.0], vec![]));
}

#[test]
fn a_new_leader_that_is_slow_to_see_the_pods_keeps_their_successors() {
    let mut rig = replacing(Request, 1);
    rig.run_to(2).crash();
    rig.pod_watch_works = false;
    rig.on(at(7), |rig| rig.pod_watch_works = true);
    assert_eq!((rig.run_to(100).times("evict"), rig.times("relabel")), (vec![10.0], vec![]));
}

#[test]
fn traffic_leaves_first_by_the_label_that_matters_least() {
    let single = || withdrawing(Request, 1);
    let cases = [
        (single().service(&["app"], &[]), Some("app")),
        (single().service(&["app", "role"], &[]), Some("app")),
        (single().service(&["role"], &[]).service(&["role", "zone"], &[]).service(&["app"], &[]), Some("role,app")),
        (
            single().service(&["app", "role"], &[]).with(|rig| rig.cluster.network_policy_keys = ["app".into()].into()),
            Some("role"),
        ),
        (single().service(&["app"], &[]).with(|rig| rig.cluster.network_policy_keys = ["app".into()].into()), None),
        (single().service(&["app"], &[]).workload(|it| it.max_surge = 0), None),
        (single().service(&["app"], &[]).workload(|it| it.members.retain(|uid, _| !uid.starts_with("other"))), None),
        (single().service(&["app"], &[]).with(|rig| rig.cluster.may_relabel = false), None),
        (single().service(&["app"], &[]).service(&["app", "primary"], &[]), None),
        (single(), None),
    ];
    for (mut rig, labels) in cases {
        let withdrawal = labels
            .into_iter()
            .flat_map(|labels| ["dry-run shop-0".into(), format!("unlabel {labels},pod-template-hash shop-0")]);
        let expected: Vec<String> = withdrawal.chain(["evict shop-0".into()]).collect();
        assert_eq!(rig.run_to(100).order(&["dry-run", "unlabel", "evict"]), expected);
        assert_eq!(rig.times("evict"), [if labels.is_some() { 20.0 } else { 0.0 }]);
    }
}

#[test]
fn a_pod_that_its_budget_refuses_stays_in_its_service() {
    let mut rig = withdrawing(Request, 1).service(&["app"], &[]).blocked("shop-0");
    rig.on(at(43), |rig| rig.cluster.budgets = [("shop-0".into(), 1)].into());
    assert_eq!((rig.run_to(100).times("unlabel"), rig.times("evict")), (vec![43.0], vec![63.0]));
}

#[test]
fn a_pod_that_is_refused_after_leaving_its_service_gets_its_traffic_back() {
    let mut rig = withdrawing(Request, 1).service(&["app"], &[]).answering("evict", refused());
    assert_eq!((rig.run_to(200).times("unlabel"), rig.times("relabel")), (vec![0.0], vec![20.0]));
}

#[test]
fn the_pods_of_a_budget_leave_their_service_one_at_a_time_unless_time_is_too_short_for_that() {
    let budgeted = |kind, count| {
        withdrawing(kind, count).service(&["app"], &[]).with(|rig| {
            rig.cluster.budgets = rig.pods.values().map(|pod| (pod.name.clone(), 9)).collect();
            rig.cluster.one_budget = true;
        })
    };
    assert_eq!(budgeted(Request, 3).run_to(100).times("evict"), [20.0, 40.0, 60.0]);
    assert_eq!((budgeted(Spot, 4).run_to(200).times("evict")), [20.0, 40.0, 60.0, 80.0]);
    assert_eq!(budgeted(Spot, 7).run_to(200).first("evict"), Some(0.0));
}

/// Two pods of one budget, which allows any eviction.
fn sharing_a_budget() -> Rig {
    withdrawing(Request, 2).service(&["app"], &[]).with(|rig| {
        rig.cluster.budgets = rig.pods.values().map(|pod| (pod.name.clone(), 9)).collect();
        rig.cluster.one_budget = true;
    })
}

#[test]
fn a_pod_that_skips_that_waits_while_its_budget_still_counts_one_that_has_left_its_service() {
    let mut rig = sharing_a_budget().plan(|plan| {
        how(plan, "shop-0").traffic_first(secs(20));
        how(plan, "shop-1").let_finish(secs(5));
    });
    assert_eq!((rig.run_to(100).times("unlabel"), rig.times("evict")), (vec![0.0], vec![20.0, 20.0]));
}

#[test]
fn a_pod_that_is_on_record_for_its_successor_leaves_its_service_only_once_that_is_on_record_too() {
    let rig = replacing(Request, 1).service(&["app"], &[]);
    let mut rig = rig.each_pod(|how| _ = how.replace_first().traffic_first(secs(20)));
    rig.run_to(5).script("store", 3, None);
    assert_eq!(rig.run_to(100).times("unlabel"), [0.0, 16.0], "a write is under way when the record is made");
}

#[test]
fn a_dry_run_that_could_not_be_used_at_once_is_made_again() {
    let mut rig = sharing_a_budget().each_pod(|how| _ = how.traffic_first(secs(20)).one_at_a_time_in("db"));
    assert_eq!((rig.run_to(100).times("dry-run shop-1"), rig.times("unlabel")), (vec![0.0, 25.0], vec![0.0, 25.0]));
}

#[test]
fn a_pod_whose_eviction_is_under_way_and_may_be_refused_still_counts_against_max_surge() {
    let mut rig = replacing(Request, 3).elsewhere(3, true).each_pod(|how| _ = how.replace_first()).slow("evict", 1);
    rig.cluster.budgets = rig.pods.values().map(|pod| (pod.name.clone(), 0)).collect();
    assert_eq!(rig.run_to(100).times(REPLACE).len(), 1);
}

#[test]
fn a_cancel_leaves_the_successor_of_a_pod_whose_eviction_is_under_way() {
    for outcome in [None, Some(refused())] {
        let mut rig = replacing(Request, 1).with(|rig| rig.script("evict", 5, outcome));
        rig.on(at(12), |rig| rig.spec.cancel = true);
        assert!(rig.run_to(14).times("relabel").is_empty());
        assert_eq!((rig.run_to(100).phase(), rig.stored.changes.relabelled.len()), (Phase::Cancelled, 0));
    }
}

#[test]
fn a_pod_whose_runs_have_begun_still_waits_for_a_successor_that_a_later_plan_asks_for() {
    let calls = |plan: &mut Plan| _ = plan.before(&Pod::named("shop-0"), "save");
    let mut rig = Rig::new(Request).replicas(1).relabelling().slow("run", 5).plan(calls);
    rig.run_to(2).reload(move |plan| (calls(plan), how(plan, "shop-0").replace_first = true).1);
    assert_eq!((rig.run_to(100).times(REPLACE), rig.times("evict")), (vec![2.0], vec![12.0]));
}

#[test]
fn a_pod_that_has_left_its_services_does_not_make_up_for_an_old_shortage() {
    let rig = replacing(Request, 2).elsewhere(1, false).service(&["app"], &[]);
    let mut rig = rig.each_pod(|how| how.replace_first().traffic_first(secs(20)).paced = true);
    rig.on(at(15), |rig| rig.cluster.change(|_| {}));

    rig.run_to(1_000);

    assert_eq!((rig.phase(), rig.reported(Reason::Setback)), (Phase::Completed, vec![]));
}
