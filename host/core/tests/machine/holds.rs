//! A policy's hold on a whole drain, or on one pod.

use crate::rig::*;

fn freeze(plan: &mut Plan) {
    plan.hold("a freeze");
}

#[test]
fn a_hold_stops_the_drain_and_its_clock_until_aws_is_about_to_act() {
    for (notice, starts) in
        [(Notice::of(Request), None), (maintenance(Fate::Stop, 500), Some(380.0)), (Notice::of(Spot), Some(0.0))]
    {
        assert_eq!(Rig::of(notice).plan(freeze).run_to(5000).first("evict"), starts);
    }
    let brief = |plan: &mut Plan| plan.timeout = secs(100);
    let mut rig = Rig::new(Request).blocked("web").plan(brief);
    rig.run_to(30).reload(move |plan| (brief(plan), freeze(plan)).0);
    rig.run_to(1030);
    assert_eq!((rig.message(), rig.condition("Held")), ("held by a policy: a freeze", Some("Policy")));
    rig.reload(brief);
    assert_eq!(rig.run_to(2000).finished(), Some(1100.0));
}

#[test]
fn a_held_pod_stays_while_the_others_go_and_its_policy_hears_when_they_have() {
    let last = |drain: &Drain, plan: &mut Plan| {
        if drain.pods().count() > 1 {
            how(plan, "web").hold = Some("it is the primary".into());
        }
    };
    let mut rig = Rig::new(Request).pod(Pod::named("other")).policy(last);
    assert!(rig.run_to(1).message().contains("it is the primary"), "{}", rig.message());
    assert_eq!((rig.run_to(100).times("evict other"), rig.times("evict web")), (vec![0.0], vec![5.0]));
}

#[test]
fn a_deadline_wins_over_a_held_pod() {
    let mut spot = Rig::new(Spot).plan(|plan| how(plan, "web").hold = Some("never".into()));
    assert!(spot.run_to(200).first("evict").is_some_and(|time| (30.0..90.0).contains(&time)));
    assert_eq!(spot.phase(), Phase::Completed);
}

#[test]
fn the_memory_is_stored_and_an_empty_value_forgets() {
    let mut rig = Rig::new(Request).blocked("web").plan(|plan| _ = plan.remember("a", "1").remember("b", "2"));
    rig.run_to(1).crash();
    rig.reload(|plan| _ = plan.remember("a", ""));
    assert_eq!(rig.run_to(2).briefing().recall("b"), Some("2"));
    assert_eq!(Vec::from_iter(rig.stored.memory.keys()), ["b"]);
}
