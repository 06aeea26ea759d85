//! What the webhook answers another tool's eviction, with no leader at work.

use std::collections::BTreeMap;

use ebbtide_core::eviction::{self, Record};

use crate::rig::*;

#[test]
fn a_drainer_is_known_by_its_mark_and_its_user() {
    let marked = |tool| Rig::default().marked_by(tool).node().clone();
    let account = "system:serviceaccount:kube-system:kured";
    for (node, user, expected) in [
        (marked(Drainer::Karpenter), account, Some(Drainer::Karpenter)),
        (Node { cordoned: true, ..marked(Drainer::Autoscaler) }, account, Some(Drainer::Autoscaler)),
        (marked(CORDONING), "eks:node-manager", Some(Drainer::Eks)),
        (marked(CORDONING), "ana", Some(Drainer::Kubectl)),
        (marked(CORDONING), account, Some(Drainer::Other)),
        (Node { unreachable: true, ..marked(CORDONING) }, "ana", None),
        (Node::default(), account, None),
    ] {
        assert_eq!(eviction::drainer(&node, user), expected, "{user} on {node:?}");
    }
}

#[test]
fn with_no_leader_each_hold_ends_within_its_drainers_limit() {
    use Drainer::*;
    for (tool, ends) in [(Kubectl, 600.0), (Other, 600.0), (Karpenter, 600.0), (Autoscaler, 100.0), (Eks, 75.0)] {
        assert_eq!(Rig::default().insist(tool, "web", false), ends, "{tool}");
    }
}

#[test]
fn a_spot_warning_ends_a_hold_in_time_for_the_pods_grace() {
    for (grace, ends) in [(10, 100.0), (30, 80.0), (300, 80.0)] {
        assert_eq!(Rig::new(Spot).replicas(1).grace(grace).insist(CORDONING, "shop-0", false), ends, "{grace}");
    }
}

#[test]
fn a_drainer_that_gives_up_early_and_comes_back_gets_the_pod_in_the_end() {
    let mut rig = Rig::default();

    let admitted = (0..100).find(|turn| {
        rig.now = at(turn * 60);
        rig.ask(CORDONING, "web").is_none()
    });

    // Each of its tries counts as 45 s of holding.
    assert_eq!(admitted, Some(14));
}

#[test]
fn an_attempt_that_was_broken_off_leaves_the_next_most_of_its_hold() {
    let mut rig = Rig::default();
    for turn in 0..110 {
        rig.now = at(turn * 5);
        rig.ask(CORDONING, "web");
    }
    rig.now = at(1_000);

    assert_eq!(rig.insist(CORDONING, "web", false), 1_480.0);
}

#[test]
fn a_node_claims_deadline_ends_a_hold_before_karpenter_would_delete_the_pod() {
    let mut rig = Rig::default().replicas(1).grace(300);
    rig.ask(Drainer::Karpenter, "shop-0");
    rig.spec
        .notices
        .values_mut()
        .for_each(|it| _ = it.notice.details.insert(CLAIM_DEADLINE.into(), at(480).to_string()));

    assert_eq!(rig.insist(Drainer::Karpenter, "shop-0", false), 170.0);
}

#[test]
fn a_try_is_written_only_if_the_leader_has_to_hear_of_it() {
    let mut rig = Rig::default();
    rig.ask(CORDONING, "web");
    let (uid, first) = rig.spec.evictions.first_key_value().unwrap();
    for (other, last, is_written) in [(false, 0, false), (false, 9, false), (false, 10, true), (true, 0, true)] {
        let asks =
            BTreeMap::from([(if other { "other" } else { uid }.into(), Ask { last: at(last), ..first.clone() })]);

        let patch = Record { spec: &rig.spec, status: &rig.stored }.patch(&asks, at(last));

        assert_eq!(patch.is_some(), is_written, "{other} at {last}");
    }
}

#[test]
fn the_refusals_of_eks_add_up_over_a_time_in_which_no_try_is_heard() {
    let mut rig = Rig::default();

    let refusals = [0, 300].into_iter().flat_map(|start| (0..10).map(move |turn| start + turn * 10)).filter(|second| {
        rig.now = at(*second);
        rig.ask(Drainer::Eks, "web").is_some()
    });

    assert_eq!(refusals.count(), 15);
}

#[test]
fn the_earlier_refusals_of_eks_say_nothing_of_how_fast_it_tries_now() {
    let mut rig = Rig::default();
    for second in (0..10).map(|turn| turn * 10).chain([300, 330]) {
        rig.now = at(second);
        rig.ask(Drainer::Eks, "web");
    }

    let ask = rig.spec.evictions.values().next().unwrap();
    let ends = ask.hold_ends(&rig.spec.notices[&ask.notice].notice, secs(600), secs(30));

    // Three refusals are left.
    assert_eq!(ends, at(420));
}

#[test]
fn a_later_update_by_eks_has_all_its_refusals() {
    let mut rig = Rig::default().marked_by(Drainer::Eks);
    rig.insist(Drainer::Eks, "web", false);
    rig.run_to(1_000);

    assert_eq!(rig.insist(Drainer::Eks, "web", false), 1_075.0);
}
