//! A successor that cannot come, and one that takes no traffic yet.

use ebbtide_core::drain::{IpGroup, Spread};

use crate::rig::*;

const SUCCESSOR: &str = "after-";

/// A single replica, whose successor is never Ready.
fn single() -> Rig {
    let rig = Rig::new(Request).replicas(1).relabelling().starting_in(5_000);
    rig.each_pod(|how| how.replace_first().paced = true)
}

/// A second after the relabelling, this happens to the successor.
fn whose_successor(mut rig: Rig, change: fn(&mut Member)) -> Rig {
    rig.on(at(1), move |rig| {
        let new =
            |it: &mut Workload| it.members.values_mut().filter(|it| it.name.starts_with(SUCCESSOR)).for_each(change);
        rig.cluster.change(new);
    });
    rig
}

fn spread(key: &str, can_skew: bool) -> Vec<Spread> {
    vec![Spread { keys: [key.into()].into(), can_skew }]
}

/// Its pods have been there for long, and its ReplicaSet creates no more.
fn without_new_pods(rig: Rig, refusal: Option<&str>) -> Rig {
    rig.workload(|it| it.creation_refusal = refusal.map(String::from)).with(Rig::operator_is_down)
}

fn skipped(rig: &Rig) -> [String; 2] {
    let skipped = rig.stored.roster.pods.values().next().unwrap().skipped.clone();
    [skipped.replace_first, skipped.traffic_first].map(Option::unwrap_or_default)
}

#[test]
fn a_pod_that_may_be_in_its_successors_way_gets_its_labels_back_and_is_evicted() {
    let pending = |rig| {
        whose_successor(rig, |it| (it.unschedulable, it.misfits_spread, it.misfits_affinity) = (true, true, true))
    };
    let running = |rig| whose_successor(rig, |it| it.running_since = Some(at(1)));
    let cases = [
        (without_new_pods(single(), Some("exceeded quota")), 3.0, "exceeded quota"),
        (pending(single().workload(|it| it.placement_rule = Some("anti-affinity".into()))), 3.0, "anti-affinity"),
        (pending(single().workload(|it| it.spreads = spread("app", false))), 3.0, "topology spread"),
        (running(single().workload(|it| it.max_unavailable = 1)), 31.0, "may be waiting for this pod"),
    ];
    for (mut rig, given_up, cause) in cases {
        let calls = rig.run_to(100).order(&["unlabel", "relabel", "evict"]);
        assert_eq!(calls, ["unlabel pod-template-hash shop-0", "relabel shop-0", "evict shop-0"], "{cause}");
        assert_eq!(rig.times("evict"), [given_up]);
        assert!(skipped(&rig)[0].contains(cause), "{:?}", skipped(&rig));
    }
}

#[test]
fn any_other_successor_is_waited_for() {
    let cases = [
        // The controller is slow.
        without_new_pods(single(), None),
        // That refusal is another ReplicaSet's.
        single().workload(|it| it.creation_refusal = Some("exceeded quota".into())),
        whose_successor(single(), |it| it.unschedulable = true),
        single().workload(|it| it.placement_rule = Some("anti-affinity".into())),
        whose_successor(single(), |it| it.running_since = Some(at(1))),
        single().workload(|it| it.max_unavailable = 1),
        // No node has room, whatever the rules.
        whose_successor(single().workload(|it| it.spreads = spread("app", false)), |it| it.unschedulable = true),
        whose_successor(single().workload(|it| it.placement_rule = Some("anti-affinity".into())), |it| {
            it.unschedulable = true
        }),
        // Its budget allows no gap.
        whose_successor(single().blocked("shop-0").workload(|it| it.max_unavailable = 1), |it| {
            it.running_since = Some(at(1))
        }),
        // Its rolling update would not take this pod either.
        whose_successor(single().elsewhere(1, false).workload(|it| it.max_unavailable = 1), |it| {
            it.running_since = Some(at(1))
        }),
    ];
    for (row, mut rig) in cases.into_iter().enumerate() {
        assert_eq!(rig.run_to(500).order(&["unlabel", "relabel", "evict"]).len(), 1, "row {row}");
    }
}

#[test]
fn another_pods_successor_does_not_hide_a_refusal() {
    let mut rig = without_new_pods(single(), Some("exceeded quota")).workload(|it| it.wanted = 2);
    rig.on(at(1), |rig| rig.add_member("another", false));
    assert_eq!(rig.run_to(100).times("relabel"), [3.0]);
}

#[test]
fn a_new_leader_gives_up_when_the_old_one_would_have() {
    let mut rig = whose_successor(single().workload(|it| it.max_unavailable = 1), |it| it.running_since = Some(at(1)));
    rig.run_to(1).crash();
    rig.pod_watch_works = false;
    rig.on(at(20), |rig| rig.pod_watch_works = true);
    assert_eq!(rig.run_to(100).times("evict"), [31.0]);
}

#[test]
fn a_pod_whose_labels_may_not_be_put_back_is_evicted_all_the_same() {
    let mut rig = without_new_pods(single(), Some("exceeded quota")).answering("relabel", refused());
    assert_eq!(rig.run_to(100).times("evict"), [3.0]);
}

#[test]
fn a_hard_spread_must_not_count_the_old_pod() {
    let trio = |key| {
        let rig = Rig::new(Request).replicas(1).elsewhere(2, true).relabelling().service(&["app", "role"], &[]);
        rig.workload(|it| it.spreads = spread(key, true))
            .each_pod(|how| how.replace_first().traffic_first(secs(20)).paced = true)
    };
    let (mut by_role, mut by_zone) = (trio("role"), trio("zone"));
    assert_eq!(by_role.run_to(100).order(&["unlabel"]), ["unlabel role,pod-template-hash shop-0"]);
    assert_eq!((by_zone.run_to(100).times("unlabel"), by_zone.times("evict")), (vec![], vec![0.0]));
    assert!(skipped(&by_zone).iter().all(|cause| cause.contains("topology spread")));
}

fn withdrawing() -> Rig {
    let rig = Rig::new(Request).replicas(1).relabelling().service(&["app"], &[]);
    rig.each_pod(|how| how.replace_first().traffic_first(secs(20)).paced = true)
}

#[test]
fn a_refusal_to_take_the_traffic_away_leaves_the_successor() {
    let mut rig = withdrawing();
    rig.run_to(5).script("unlabel", 0, Some(refused()));
    assert_eq!((rig.run_to(100).times("relabel"), rig.times("evict")), (vec![], vec![10.0]));
    assert_eq!(skipped(&rig).map(|cause| cause.is_empty()), [true, false]);
}

#[test]
fn a_pod_that_could_keep_its_successor_pending_leaves_its_service_only_after_that_has_come() {
    let apart = |rig: Rig| rig.workload(|it| it.placement_rule = Some("anti-affinity".into()));
    let mut not_missed = apart(withdrawing().elsewhere(3, true).workload(|it| it.max_unavailable = 1));
    assert_eq!((not_missed.run_to(100).times("unlabel"), not_missed.times("evict")), (vec![], vec![0.0]));
    assert_eq!(apart(withdrawing()).run_to(100).times("unlabel"), [0.0, 10.0]);
}

#[test]
fn a_pod_leaves_its_budget_with_its_service_or_stays_in_both() {
    for (keys, labels) in [(vec!["app"], Some("app")), (vec!["zone"], Some("app,zone")), (vec![], None)] {
        let mut rig = withdrawing().elsewhere(2, true).each_pod(|how| _ = how.traffic_first(secs(20)));
        (rig.cluster.budgets, rig.cluster.budget_keys) = ([("shop-0".into(), 1)].into(), keys);
        let last = rig.run_to(100).order(&["unlabel"]).into_iter().find(|call| call.contains("app"));
        assert_eq!(last.map(String::from), labels.map(|labels| format!("unlabel {labels},pod-template-hash shop-0")));
    }
}

/// A single replica at the address `old`, whose successor is Ready after 10 s at `new`.
fn with_addresses() -> Rig {
    let rig = whose_successor(single().starting_in(10), |it| it.ip = Some("new".into()));
    let pod = rig.pods.values().next().unwrap().whole();
    rig.pod(Pod { ip: Some("old".into()), ..pod })
}

fn show_targets(rig: &mut Rig, groups: &[&[&str]]) {
    let group =
        |healthy: &&[&str]| IpGroup { name: "front".into(), healthy: healthy.iter().map(|it| (*it).into()).collect() };
    rig.membership.serving = [("old".into(), groups.iter().map(group).collect())].into();
}

#[test]
fn a_successor_counts_once_it_is_healthy_in_each_ip_target_group_of_the_old_pod() {
    let mut rig = with_addresses();
    assert_eq!(rig.run_to(2).out.needs.balancers.serving, ["old".to_owned()].into());
    assert_eq!(rig.run_to(12).waits_for("shop-0").unwrap().0, "Loading");
    show_targets(&mut rig, &[&["old", "new"], &["old"]]);
    assert_eq!(rig.run_to(40).waits_for("shop-0").unwrap().0, "Target");
    show_targets(&mut rig, &[&["old", "new"], &["old", "new"]]);
    assert_eq!(rig.run_to(100).times("evict"), [40.0]);

    let mut in_none = with_addresses().with(|rig| show_targets(rig, &[]));
    assert_eq!(in_none.run_to(100).times("evict"), [10.0]);
}

#[test]
fn target_groups_are_not_read_for_a_pod_that_counts_on_no_new_one() {
    let mut rig = with_addresses().each_pod(|how| _ = how.hold("not yet"));
    assert!(rig.run_to(5).out.needs.balancers.serving.is_empty());
}

#[test]
fn a_successor_is_not_taken_for_the_return_of_a_pod_that_was_missing_before() {
    let mut rig = single().starting_in(10).elsewhere(1, false);
    assert_eq!(rig.run_to(100).times("evict"), [10.0]);
}

#[test]
fn no_pod_counts_on_another_while_their_controller_is_scaling_down() {
    let spared = |rig: Rig| rig.elsewhere(3, true).workload(|it| (it.max_unavailable, it.is_shrinking) = (1, true));
    let with_budget = Rig::new(Request).replicas(1).relabelling().each_pod(|how| _ = how.replace_first());
    let paced = Rig::new(Request).replicas(1).each_pod(|how| how.paced = true);
    for mut rig in [with_budget, paced].map(spared) {
        assert!(rig.run_to(7).waits_for("shop-0").unwrap().1.contains("it is being scaled down"));
        rig.cluster.change(|it| it.is_shrinking = false);
        assert_eq!(rig.run_to(100).times("evict"), [7.0]);
    }
}

#[test]
fn a_stateful_sets_spare_pod_may_go_and_is_not_counted_on() {
    let trio = |spare: &'static str| {
        let rig = Rig::new(Request).replicas(1).elsewhere(3, true).controlled_by("StatefulSet", &[]);
        rig.each_pod(|how| how.paced = true).workload(|it| {
            it.wanted = 3;
            it.members.get_mut("other-2").unwrap().ready_since = None;
            it.members.iter_mut().for_each(|(uid, it)| it.is_spare = it.name == spare || uid == spare);
        })
    };
    assert_eq!(trio("shop-0").run_to(100).times("evict"), [0.0]);
    assert!(trio("other-3").run_to(100).times("evict").is_empty());
}

#[test]
fn a_pod_that_heals_before_the_successor_is_made_is_not_taken_for_it() {
    let mut rig = single().starting_in(10).elsewhere(1, false).slow("unlabel", 5);
    rig.run_to(2).cluster.change(|it| it.members.get_mut("other-2").unwrap().ready_since = Some(at(2)));
    assert_eq!(rig.run_to(100).times("evict"), [15.0]);
}

fn set_successor_ready(rig: &mut Rig, is_ready: bool) {
    let (new, now) = (|it: &&mut Member| it.name.starts_with(SUCCESSOR), rig.now);
    let set =
        |it: &mut Member| (it.ready_since, it.running_since) = (is_ready.then_some(now), (!is_ready).then_some(at(1)));
    rig.cluster.change(|it| it.members.values_mut().filter(new).for_each(set));
}

#[test]
fn a_pod_goes_back_into_its_service_when_its_successor_fails_and_leaves_again_once_that_is_steady() {
    // A successor that has been Ready waits for no lock.
    for mut rig in [withdrawing(), withdrawing().workload(|it| it.max_unavailable = 1)] {
        set_successor_ready(rig.run_to(15), false);
        set_successor_ready(rig.run_to(50), true);
        assert_eq!((rig.run_to(100).times("rejoin"), rig.times("unlabel")), (vec![15.0], vec![0.0, 10.0, 70.0]));
        assert_eq!((rig.times("relabel"), rig.times("evict")), (vec![], vec![90.0]));
    }
}

#[test]
fn nothing_is_said_of_the_labels_of_a_pod_that_the_call_found_gone() {
    for (call, words) in [("unlabel", "took "), ("rejoin", "put ")] {
        for (outcome, is_said) in [(Outcome::Done, true), (Outcome::Gone, false)] {
            let mut rig = withdrawing().answering(call, outcome);
            set_successor_ready(rig.run_to(15), false);

            let said = rig.run_to(20).said(Reason::Relabelled);
            assert_eq!(said.iter().any(|it| it.starts_with(words)), is_said, "{said:?}");
            assert_eq!(rig.times(call).len(), 1);
        }
    }
}

#[test]
fn a_successor_that_keeps_failing_fails_a_request_in_time() {
    for (ready_for, withdrawals) in [(10, 1..2), (30, 2..20)] {
        let mut rig = withdrawing();
        for fails in (15..700).step_by(40) {
            set_successor_ready(rig.run_to(fails), false);
            set_successor_ready(rig.run_to(fails + 40 - ready_for), true);
        }
        assert_eq!((rig.stored.phase, rig.times("evict")), (Phase::Failed, vec![]));
        assert!(withdrawals.contains(&(rig.times("unlabel").len() - 1)));
    }
}

/// The pod of `with_addresses`, out of its Service since 10 s, and no longer a target.
fn withdrawn() -> Rig {
    let rig = with_addresses().service(&["app"], &[]).with(|rig| show_targets(rig, &[]));
    let rig = rig.workload(|it| it.members.values_mut().for_each(|it| it.ip = Some("old".into())));
    let mut rig = rig.each_pod(|how| how.replace_first().traffic_first(secs(20)).paced = true);
    show_beside_the_successor(rig.run_to(15), &[]);
    rig
}

fn show_beside_the_successor(rig: &mut Rig, healthy: &[&str]) {
    let healthy = ["new"].iter().chain(healthy).map(|it| (*it).into()).collect();
    rig.membership.serving.insert("new".into(), vec![IpGroup { name: "front".into(), healthy }]);
}

#[test]
fn a_pod_returns_to_its_replica_set_only_once_it_is_a_healthy_ip_target_again() {
    let changes: [RigChange; 3] = [
        |rig| rig.spec.cancel = true,
        |rig| rig.cluster.brakes.pause = Some(pause()),
        |rig| {
            rig.spec.cancel = true;
            rig.run_to(20).crash();
        },
    ];
    for change in changes {
        let mut rig = withdrawn().with(change);
        assert_eq!(rig.run_to(100).waits_for("shop-0").unwrap().0, "Returning");
        assert!(rig.stored.journal.setbacks.is_empty());
        assert_eq!((rig.run_to(2_000).first("rejoin"), rig.times("relabel")), (Some(15.0), vec![]));
        assert!(rig.stored.journal.setbacks["relabel"].contains("not a healthy target of front"));
        assert!(rig.out.needs.balancers.serving.contains("new"));
        show_beside_the_successor(&mut rig, &["old"]);
        assert_eq!((rig.run_to(2_100).times("relabel"), rig.times("evict")), (vec![2_000.0], vec![]));
    }
}

#[test]
fn no_other_drain_counts_on_it_meanwhile_also_under_a_new_leader() {
    let mut first = withdrawn().with(|rig| rig.spec.cancel = true);
    first.run_to(1_000).crash();
    first.run_to(1_001);
    let second = Rig::new(Request).beside(&first, "i-1").replicas(1).relabelling();
    let mut second = second.starting_in(10).each_pod(|how| how.replace_first().paced = true);
    run_together(&mut [&mut first, &mut second], 1_100);
    assert_eq!((second.times("unlabel"), second.times("evict")), (vec![1_001.0], vec![1_011.0]));
}

#[test]
fn it_goes_back_into_its_service_only_once_that_is_on_record() {
    let mut rig = withdrawn().slow("store", 5).with(|rig| rig.spec.cancel = true);
    assert_eq!(rig.run_to(100).times("rejoin"), [20.0]);
}

#[test]
fn it_returns_at_once_if_no_ready_pod_would_be_removed_for_it_or_its_labels_are_refused() {
    let scaled_up = withdrawn().workload(|it| it.wanted = 2);
    for mut rig in [scaled_up, withdrawn().answering("rejoin", refused())] {
        rig.spec.cancel = true;
        assert_eq!(rig.run_to(100).times("relabel"), [15.0]);
    }
}

#[test]
fn that_wait_does_not_hold_up_the_next_notice() {
    let mut rig = withdrawn().with(|rig| rig.spec.cancel = true);
    rig.run_to(100).spec.cancel = false;
    rig.notify(Spot);
    assert_eq!((rig.run_to(200).times("relabel"), rig.times("evict")), (vec![], vec![120.0]));
}

#[test]
fn a_pause_that_ends_before_then_costs_no_second_successor() {
    let mut rig = withdrawn();
    rig.cluster.brakes.pause = Some(Pause { until: Some(at(25)), ..pause() });
    assert_eq!((rig.run_to(100).times("rejoin"), rig.times("relabel")), (vec![15.0], vec![]));
    assert_eq!((rig.times("unlabel"), rig.times("evict")), (vec![0.0, 10.0, 25.0], vec![45.0]));
}

#[test]
fn a_pod_that_heals_while_a_replaced_one_is_being_evicted_counts() {
    let mut rig = single().starting_in(10).elsewhere(1, false).slow("evict", 9);
    rig.run_to(12).cluster.change(|it| it.members.get_mut("other-2").unwrap().ready_since = Some(at(12)));
    assert_eq!(rig.run_to(18).stored.workloads.values().next().unwrap().baseline, Some(2));
}
