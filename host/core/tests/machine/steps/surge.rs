use crate::rig::*;

fn single(kind: NoticeKind) -> Rig {
    let rig = Rig::new(kind).pod(Pod::named("web").with_controller("Deployment", "web"));
    rig.plan(|plan| how(plan, "web").replace_first = true)
}

#[test]
fn a_pod_goes_once_its_successor_is_available_and_the_deployment_is_scaled_back() {
    let mut rig = single(Request).answering("surge", NotYet);
    rig.on(at(2.5), |rig| rig.script("surge", 0, None));
    assert_eq!(rig.run_to(50).times("surge default/web"), [0.0, 1.0, 2.0, 3.0]);
    assert_eq!((rig.times("evict"), rig.times("unsurge"), rig.stored.surges.len()), (vec![3.0], vec![3.0], 0));
}

#[test]
fn a_deployment_is_scaled_only_once_that_is_on_record() {
    let mut rig = single(Request);
    rig.reload(|plan| how(plan, "web").replace_first().wait = secs(10));
    rig.run_to(9).script("store", 3, None);
    assert_eq!(rig.run_to(50).first("surge"), Some(13.0));
}

#[test]
fn a_pod_does_not_wait_for_a_successor_that_cannot_be_had() {
    let stateful = single(Request).pod(Pod::named("web").with_controller("StatefulSet", "web"));
    let cases = [
        (single(Request).answering("surge", refused()), 0.0, 0),
        (stateful, 0.0, 0),
        (single(Spot).answering("surge", NotYet), 80.0, 1),
    ];
    for (mut rig, evicted, scaled_back) in cases {
        assert_eq!((rig.run_to(200).times("evict"), rig.times("unsurge").len()), (vec![evicted], scaled_back));
    }
}

#[test]
fn it_is_scaled_back_when_the_drain_is_cancelled_or_fails() {
    for (cancel, scaled_back) in [(10, 10.0), (90, 30.0)] {
        let mut rig = single(Request).answering("surge", NotYet);
        rig.reload(|plan| (how(plan, "web").replace_first, plan.timeout) = (true, secs(30)));
        rig.on(at(cancel), |rig| rig.spec.cancel = true);
        assert_eq!((rig.run_to(50).times("unsurge"), rig.times("evict")), (vec![scaled_back], vec![]));
    }
}

#[test]
fn scaling_back_waits_for_a_scaling_up_that_is_under_way() {
    let mut rig = single(Request).slow("surge", 40);
    rig.reload(|plan| (how(plan, "web").replace_first, plan.timeout) = (true, secs(30)));
    assert_eq!(rig.run_to(100).times("unsurge"), [40.0]);
}
