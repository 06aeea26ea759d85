//! What policies are shown.

use crate::rig::*;

fn shown(pods: impl IntoIterator<Item = Pod>) -> Drain {
    let mut rig = Rig::new(Request).slow("plan", 10).with(|rig| rig.pods.clear());
    pods.into_iter().for_each(|pod| rig.put_pod(pod));
    rig.run_to(0).briefing().clone()
}

#[test]
fn they_see_the_notices_oldest_first_with_the_pods_their_budgets_and_the_cluster() {
    let mut rig = Rig::new(TerminationHook).blocked("web").target("front");
    rig.cluster.attached = Some(["default/data".into()].into());
    rig.run_to(3).notify(Rebalance);
    let drain = rig.run_to(3).briefing();
    assert_eq!(Vec::from_iter(drain.notices.iter().map(|it| it.key.as_str())), ["termination-hook", "rebalance"]);
    assert!(drain.notices.iter().all(|notice| notice.instance_id == "i-0"));
    assert_eq!(drain.notices[0].hook.as_ref().unwrap().state, HookState::Waiting);
    assert_eq!((drain.pods[0].budgets[0].as_str(), drain.budgets["default/web-budget"]), ("web-budget", 0));
    assert_eq!((drain.volumes.len(), drain.targets.len(), drain.fleet_size), (1, 1, 50));
    assert_eq!((drain.now, drain.started), (at(3), Some(at(0))));
}

#[test]
fn of_over_a_thousand_pods_those_that_have_finished_are_left_out_first() {
    let pods = (0..1001).map(|index| Pod { finished: index == 0, ..Pod::named(&format!("pod-{index}")) });
    let drain = shown(pods);
    assert_eq!((drain.pods.len(), drain.pods().any(|pod| pod.finished)), (1000, false));
}

#[test]
fn too_much_metadata_is_cut_to_equal_shares_with_our_own_entries_first() {
    let sized = |bytes: usize| {
        let hoarder = Pod::named("a").with_annotation("ebbtide.dev/x", &"x".repeat(1 << 19));
        let hoarder = hoarder.with_annotation("large", &"x".repeat(bytes)).with_annotation("small", "x");
        let hoarder = hoarder.with_annotation("medium", &"x".repeat(1 << 19));
        let drain = shown([hoarder, Pod::named("b").with_label("tier", "front")]);
        assert!(drain.pods[1].has_label("tier", "front"));
        Vec::from_iter(drain.pods[0].annotations.keys().cloned())
    };
    // Five entries cost 128 bytes each, and their keys and short values 39.
    let fits = (3 << 20) - 5 * 128 - 39;
    assert_eq!(sized(fits), ["ebbtide.dev/x", "large", "medium", "small"]);
    assert_eq!(sized(fits + 1), ["ebbtide.dev/x", "small"]);
}

#[test]
fn a_pod_comes_back_whole_whatever_its_annotations_hold() {
    let pod = Pod::named("shop/web").with_label("tier", "front").with_annotation("note", "\"a\"\0\n\\ü");

    assert_eq!(CachedPod::from(pod.clone()).whole(), pod);
}
