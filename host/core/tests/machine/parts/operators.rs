//! Workloads that are known by their pods alone, and pods that change hands.

use crate::rig::*;

fn paced(notice: NoticeKind, replicas: u32, kind: &str, claims: &[&str]) -> Rig {
    Rig::new(notice).replicas(replicas).controlled_by(kind, claims).each_pod(|how| how.paced = true)
}

fn pod(rig: &Rig, name: &str) -> Pod {
    rig.pods.values().find(|it| it.name == name).unwrap().whole()
}

#[test]
fn an_operators_pod_is_missed_while_it_has_no_successor_also_by_a_new_leader() {
    for crashes in [false, true] {
        let mut rig = paced(TerminationHook, 2, "StrimziPodSet", &["data"]).elsewhere(3, true);
        rig.operator_is_down();
        rig.on(at(90), |rig| rig.add_member("new", true));
        if crashes {
            rig.run_to(20).crash();
        }
        assert_eq!(rig.run_to(130).times("evict"), [0.0, 90.0]);
        let cost = &rig.status().costs(rig.now)[0];
        assert_eq!(
            (cost.kind.as_str(), cost.ready, cost.lowest_ready, cost.back),
            ("StrimziPodSet", Some(5), Some(4), Some(false))
        );
    }
}

#[test]
fn an_operator_that_scales_down_while_it_is_whole_is_believed_after_a_minute() {
    let mut rig = paced(TerminationHook, 1, "Cluster", &["data"])
        .elsewhere(4, true)
        .each_pod(|how| (how.paced, how.wait) = (true, secs(30)));
    rig.on(at(10), |rig| {
        rig.cluster.change(|it| it.members.retain(|uid, _| !["other-4", "other-5"].contains(&&**uid)))
    });
    assert_eq!(rig.run_to(100).times("evict"), [70.0]);
}

#[test]
fn a_policy_sees_an_operators_pod_come_back_but_not_in_another_nodes_successor() {
    let mut rig =
        paced(TerminationHook, 1, "Cluster", &["data"]).elsewhere(1, true).with(|rig| rig.add_member("new-2", true));
    rig = rig.plan(|plan| (plan.follow, plan.evict_after) = (true, secs(1))).with(|rig| rig.stop_time = secs(90));
    rig.cluster.change(|it| it.members.retain(|_, it| it.name != "shop-0"));
    rig.cluster.change(|it| {
        drop(it.members.insert(Pod::named("shop-0").uid, Member { ready_since: Some(at(0)), ..Member::default() }))
    });
    // Its operator makes no pod until 40 s.
    rig.on(at(1.5), |rig| rig.cluster.change(|it| it.members.retain(|_, it| it.ready_since.is_some())));
    rig.on(at(40), |rig| rig.add_member("shop-0", true));
    assert!(!rig.run_to(39).briefing().left[0].is_back());
    assert!(rig.run_to(41).briefing().left[0].is_back());
}

#[test]
fn a_pod_can_lose_its_controller_in_mid_drain() {
    let mut rig = paced(Request, 3, "StatefulSet", &[]).starting_in(60);
    rig.on(at(10), |rig| rig.put_pod(Pod { controller: None, ..pod(rig, "shop-2") }));
    assert_eq!(rig.run_to(300).phase(), Phase::Completed);
}

#[test]
fn a_member_that_was_evicted_unready_still_counts_towards_the_quorum() {
    // Three members: shop-0 is not Ready, shop-1 is, and so is one elsewhere.
    let mut rig = paced(Request, 2, "StrimziPodSet", &["data"]).elsewhere(1, true);
    let sick = Pod { ready: false, ..pod(&rig, "shop-0") };
    rig.cluster.change(|it| drop(it.members.remove(&sick.uid)));
    rig.cluster.change(|it| drop(it.members.insert("sick".into(), Member::default())));
    rig.put_pod(sick);
    // It has gone at 5 s, and its operator makes it anew a second later.
    rig.on(at(5), |rig| rig.cluster.change(|it| drop(it.members.remove("sick"))));
    rig.on(at(6), |rig| rig.add_member("again", false));
    assert_eq!(rig.run_to(100).first("evict shop-1"), None);
}

#[test]
fn so_does_one_that_its_operator_is_restarting() {
    let mut rig = paced(Request, 1, "StrimziPodSet", &["data"]).elsewhere(1, true).elsewhere(1, false);
    rig.on(at(30), |rig| rig.cluster.change(|it| it.members.retain(|_, it| it.ready_since.is_some())));
    rig.on(at(30.2), |rig| rig.add_member("again", false));
    assert_eq!(rig.run_to(100).times("evict"), NEVER);
}

#[test]
fn an_operator_may_scale_down_while_a_successor_starts() {
    let mut rig = paced(Request, 2, "CloneSet", &[]).elsewhere(3, true);
    rig.on(at(3), |rig| rig.cluster.change(|it| drop(it.members.remove("other-5"))));
    rig.run_to(700);
    assert_eq!((rig.phase(), rig.message()), (Phase::Completed, "drained"));
}
