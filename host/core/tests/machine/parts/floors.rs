//! What a workload keeps, whatever its controller and whoever has made it short.

use crate::rig::*;

fn paced(replicas: u32, kind: &str, claims: &[&str]) -> Rig {
    Rig::new(TerminationHook).replicas(replicas).controlled_by(kind, claims).each_pod(|how| how.paced = true)
}

#[test]
fn each_kind_of_workload_may_lack_its_own_share() {
    let cases: [(_, &[&str], _); 8] = [
        ("Deployment", &[], 3),
        ("Deployment", &["files"], 3),
        ("StatefulSet", &[], 1),
        ("StrimziPodSet", &["data"], 1),
        ("ReplicaSet", &["data"], 1),
        ("ReplicaSet", &[], 2),
        ("CloneSet", &[], 2),
        ("Job", &[], 8),
    ];
    for (kind, claims, together) in cases {
        let mut rig = paced(8, kind, claims).workload(|it| it.max_unavailable = 3);
        assert_eq!(rig.run_to(9).times("evict").len(), together, "{kind} {claims:?}");
        assert_eq!((rig.run_to(200).times("evict").len(), rig.phase()), (8, Phase::Completed));
    }
}

#[test]
fn the_last_ready_pod_and_a_majority_are_kept_when_others_have_caused_the_shortage() {
    // The other pods that are Ready, and those that are not.
    let cases = [
        ("Deployment", 0, 0, true),
        ("Deployment", 0, 1, false),
        ("Deployment", 1, 3, true),
        ("StatefulSet", 0, 0, true),
        ("StatefulSet", 1, 0, true),
        ("StatefulSet", 1, 1, false),
        ("StatefulSet", 2, 1, false),
        ("StatefulSet", 3, 1, true),
        ("Cluster", 1, 1, false),
        ("Cluster", 2, 0, true),
    ];
    for (kind, ready, not_ready, goes) in cases {
        let mut rig = paced(1, kind, &["data"]).elsewhere(ready, true).elsewhere(not_ready, false);
        rig.on(at(50), |rig| {
            rig.cluster.change(|it| it.members.values_mut().for_each(|it| it.ready_since = Some(at(0))))
        });
        assert_eq!(rig.run_to(100).times("evict"), [if goes { 0.0 } else { 50.0 }], "{kind} {ready} {not_ready}");
    }
}

#[test]
fn a_workload_that_may_lack_several_has_no_majority_to_keep() {
    let rig = paced(1, "StatefulSet", &[]).elsewhere(1, true).elsewhere(1, false);
    assert_eq!(rig.each_pod(|how| _ = how.pace(2)).run_to(9).times("evict"), [0.0]);
}

#[test]
fn a_pod_that_has_its_place_stays_if_the_others_are_lost_while_it_prepares() {
    let mut rig = paced(1, "Deployment", &[]).elsewhere(1, true).slow("run", 20).policy(|drain, plan| {
        drain.pods().for_each(|pod| (plan.before(pod, "save"), ()).1);
        drain.pods().for_each(|pod| plan.pod(pod).paced = true);
    });
    rig.on(at(10), |rig| rig.cluster.change(|it| it.members.retain(|_, it| it.node == "node")));
    rig.on(at(40), |rig| rig.add_member("new", true));
    assert_eq!(rig.run_to(100).times("evict"), [40.0]);
}

#[test]
fn without_the_right_to_read_a_workload_it_is_paced_by_its_pods_and_that_is_said() {
    let mut rig = paced(3, "Deployment", &[]).workload(|it| (it.origin, it.max_unavailable) = (Origin::Denied, 3));
    assert_eq!(rig.run_to(100).times("evict"), [0.0, 10.0, 20.0]);
    assert!(matches!(rig.said(Reason::Setback)[..], [said] if said.contains("by their pods alone")));
}

#[test]
fn no_pod_goes_before_its_workload_has_been_read() {
    let mut rig = paced(3, "Deployment", &[]).with(|rig| rig.cluster.workload_lookup = Lookup::Loading);
    assert_eq!(rig.run_to(5).times("evict"), NEVER);
    rig.cluster.workload_lookup = Lookup::Loaded(());
    assert_eq!(rig.run_to(100).times("evict"), [5.0, 15.0, 25.0]);
}

#[test]
fn a_pod_counts_as_ours_after_the_wait_for_it_has_run_out_and_until_it_is_back() {
    let mut first = paced(1, "Deployment", &[]).elsewhere(3, true).starting_in(900);
    let mut next = Rig::default().beside(&first, "i-1").replicas(1).each_pod(|how| how.paced = true);
    first.run_to(700);
    assert!(first.said(Reason::Setback)[0].ends_with("no longer waiting for it"));
    next.now = at(700);
    next.notify(TerminationHook);
    run_together(&mut [&mut first, &mut next], 1_000);
    assert_eq!(next.times("evict"), [900.0]);
}

#[test]
fn a_deleted_drain_stays_until_its_workload_is_back_or_overdue() {
    for (starts_in, released) in [(100, 100.0), (5_000, 600.0)] {
        let mut rig = Rig::new(Request).replicas(1).starting_in(starts_in);
        rig.on(at(20), |rig| rig.spec.deleted = Some(rig.now));
        assert_eq!(rig.run_to(700).times("finalizer off"), [released]);
    }
}

#[test]
fn a_node_with_more_pods_than_a_plan_takes_goes_in_batches_and_none_goes_unpaced() {
    let pod = |number: u32| Pod {
        ready: true,
        ..Pod::named(&format!("{number:04}")).with_controller("Deployment", &number.to_string())
    };
    // Every workload is read as this one, which has lost its other pod.
    let mut rig = (0..1_010).map(pod).fold(paced(0, "Deployment", &[]).elsewhere(2, false), Rig::pod);
    assert_eq!(rig.run_to(50).times("evict"), NEVER);
    rig.cluster.change(|it| it.members.values_mut().for_each(|it| it.ready_since = Some(at(0))));
    let times = rig.run_to(100).times("evict");
    assert_eq!((times.len(), times[999], times[1_000], rig.phase()), (1_010, 50.0, 55.0, Phase::Completed));
    assert_eq!((rig.stored.workloads.len(), rig.stored.roster.pods.len()), (1_000, 1_000));
}

#[test]
fn a_workload_that_has_come_back_late_is_owed_nothing() {
    // The successor is late, and Ready at 900 s. Hours later somebody else breaks one of five pods.
    let mut first = paced(1, "Deployment", &[]).elsewhere(3, true).starting_in(900);
    let mut next = Rig::default().beside(&first, "i-1").replicas(1).each_pod(|how| how.paced = true);
    first.run_to(10_000);
    first.cluster.change(|it| it.members.get_mut("other-2").unwrap().ready_since = None);
    next.now = at(10_000);
    next.notify(Request);
    run_together(&mut [&mut first, &mut next], 11_000);
    assert_eq!((next.times("evict"), next.message()), (vec![10_000.0], "drained"));
}

#[test]
fn long_names_make_the_batches_smaller_so_that_the_drain_can_be_stored() {
    let pod = |number: u32| {
        let owner = format!("{number:0240}");
        Pod { ready: true, namespace: "n".repeat(63), ..Pod::named(&owner).with_controller("Deployment", &owner) }
    };
    let mut rig = (0..737).map(pod).fold(paced(0, "Deployment", &[]).elsewhere(2, false), Rig::pod);
    let size = serde_json::to_vec(rig.run_to(5).status()).unwrap().len();
    assert_eq!((rig.status().roster.pods.len(), rig.status().roster.pods_left), (414, 737));
    assert!(size < 1 << 20, "{size}");
}

#[test]
fn a_pod_that_turns_ready_while_it_is_being_evicted_stands_in_for_no_other_unless_the_eviction_is_refused() {
    for (is_refused, goes) in [(false, 15.0), (true, 5.0)] {
        let mut rig = paced(2, "Deployment", &[]).slow("evict shop-1", 5);
        if is_refused {
            rig.script("evict shop-1", 5, Some(refused()));
        }
        let starting = rig.pods.values().find(|pod| pod.name == "shop-1").unwrap().whole();
        let uid = starting.uid.clone();
        rig.cluster.change(|it| it.members.get_mut(&uid).unwrap().ready_since = None);
        rig.put_pod(Pod { ready: false, ..starting });
        rig.run_to(2).cluster.change(|it| it.members.get_mut(&uid).unwrap().ready_since = Some(at(2)));
        assert_eq!(rig.run_to(100).first("evict shop-0"), Some(goes), "{is_refused}");
    }
}

#[test]
fn a_pod_whose_eviction_fails_after_a_cancellation_counts_again_for_other_drains() {
    let mut first = Rig::new(Request).replicas(1).each_pod(|how| how.paced = true);
    first.script("evict", 5, Some(failed()));
    let pod = first.pods.values().next().unwrap().whole();
    let uid = pod.uid.clone();
    first.cluster.change(|it| it.members.get_mut(&uid).unwrap().ready_since = None);
    first.put_pod(Pod { ready: false, ..pod });
    let mut second = Rig::new(Request).beside(&first, "i-1").replicas(1).each_pod(|how| how.paced = true);
    first.on(at(2), move |rig| {
        rig.cluster.change(|it| it.members.get_mut(&uid).unwrap().ready_since = Some(at(2)));
        (rig.spec.cancel, rig.pod_watch_works) = (true, false);
    });
    run_together(&mut [&mut first, &mut second], 100);
    assert_eq!(second.times("evict"), [5.0]);
}
