//! The ceiling on nodes out of service.

use serde_json::json;

use crate::rig::*;

/// Advice for this many nodes of a cluster of this size.
fn flood(count: usize, size: u32, ceiling: Option<Ceiling>, planning: PlanChange) -> Vec<Rig> {
    let first = Rig::default();
    let one = |index| {
        let rig = Rig::new(Rebalance).beside(&first, &format!("i-{index}")).plan(planning);
        rig.with(|rig| (rig.cluster.size, rig.cluster.brakes.ceiling) = (size, ceiling))
    };
    (0..count).map(one).collect()
}

fn cordoned_at(rigs: &mut [Rig], seconds: u32) -> Vec<usize> {
    run_together(&mut Vec::from_iter(rigs.iter_mut()), seconds);
    (0..rigs.len()).filter(|index| rigs[*index].node().cordoned).collect()
}

#[test]
fn the_limit_is_the_configs_or_else_a_fifth_and_no_policy_lifts_it() {
    let share: PlanChange = |plan| plan.limit("share", 5).while_out_of_service = true;
    let cases: [(u32, _, PlanChange, usize); 9] = [
        (3, None, |_| {}, 1),
        (14, None, |_| {}, 2),
        (15, None, |_| {}, 3),
        (10, Some(Ceiling::Percent(45)), |_| {}, 4),
        (10, Some(Ceiling::Percent(1)), |_| {}, 1),
        (10, Some(Ceiling::Count(6)), |_| {}, 6),
        (10, None, share, 2),
        (10, Some(Ceiling::Count(1)), share, 1),
        (10, None, |plan| plan.limit("share", 5).while_out_of_service = false, 2),
    ];
    for (size, ceiling, planning, out) in cases {
        assert_eq!(cordoned_at(&mut flood(8, size, ceiling, planning), 100).len(), out, "{size} nodes, {ceiling:?}");
    }
}

#[test]
fn a_plan_that_starts_harmless_and_then_widens_is_held_like_any_other() {
    let harmless: PlanChange = |plan| {
        (plan.evict, plan.marks, plan.load_balancers.exclude, plan.load_balancers.deregister) = Default::default();
    };
    for widened in [(|_| {}) as PlanChange, |plan| plan.evict = false] {
        let mut rigs = flood(8, 10, None, harmless);
        assert_eq!(cordoned_at(&mut rigs, 10), [0; 0]);
        assert!(rigs.iter().all(|rig| rig.started().is_some()));
        rigs.iter_mut().for_each(|rig| rig.reload(widened));
        assert_eq!(cordoned_at(&mut rigs, 100).len(), 2);
    }
}

#[test]
fn only_a_sure_end_and_a_request_pass_it() {
    let cases = [
        (Notice::of(Spot), Some(10.0)),
        (Notice::of(TerminationHook), Some(10.0)),
        (Notice::of(Request), Some(10.0)),
        (maintenance(Fate::Stop, 500), Some(380.0)),
        (maintenance(Fate::Terminate, 500), Some(380.0)),
        (maintenance(Fate::Reboot, 500), None),
        (Notice::of(HealthIssue), None),
    ];
    for (notice, starts) in cases {
        let mut out = flood(1, 5, None, |_| {}).remove(0);
        let mut rig = Rig::of(notice.clone()).beside(out.run_to(10), "i-1").with(|rig| rig.cluster.size = 5);
        run_together(&mut [&mut out, &mut rig], 1000);
        assert_eq!(rig.started(), starts, "{notice:?}");
    }
}

#[test]
fn any_way_of_taking_a_node_out_counts_and_a_mere_label_does_not() {
    let cases: [(PlanChange, bool); 6] = [
        (|plan| plan.evict = true, true),
        (|plan| plan.marks.cordon = true, true),
        (|plan| drop(plan.marks.taints.insert("leaving".into(), Taint::default())), true),
        (|plan| plan.load_balancers.exclude = true, true),
        (|plan| plan.load_balancers.deregister = true, true),
        (|plan| drop(plan.marks.labels.insert("advised".into(), "true".into())), false),
    ];
    for (index, (planning, counts)) in cases.into_iter().enumerate() {
        let planning = move |plan: &mut Plan| {
            (plan.evict, plan.marks.cordon) = (false, false);
            (plan.load_balancers.exclude, plan.load_balancers.deregister) = (false, false);
            planning(plan);
        };
        let one = || Rig::new(Rebalance).target("front").plan(planning).with(|rig| rig.cluster.size = 5);
        let mut first = one();
        let mut second = one().beside(&first, "i-1");
        run_together(&mut [&mut first, &mut second], 100);
        assert_eq!((first.started(), second.started().is_none()), (Some(0.0), counts), "case {index}");
    }
}

#[test]
fn a_held_drain_says_so_and_room_goes_by_priority_once_a_node_is_restored_or_gone() {
    let mut rigs = flood(4, 5, None, |_| {});
    rigs[3].reload(|plan| plan.priority = 1);
    assert_eq!(cordoned_at(&mut rigs, 10), [0]);
    assert_eq!(rigs[1].message(), "held by the ceiling of 1 on nodes out of service");
    assert_eq!((rigs[1].condition("Held"), rigs[1].phase()), (Some("Ceiling"), Phase::Queued));
    assert_eq!((rigs[2].out.needs.surroundings, rigs[3].out.needs.surroundings), (false, true));

    rigs[0].on(at(20), |rig| rig.spec.cancel = true);
    assert_eq!((cordoned_at(&mut rigs, 30), rigs[3].started()), (vec![3], Some(20.0)));
    rigs[3].on(at(40), |rig| rig.node = Seen::Absent);
    run_together(&mut Vec::from_iter(&mut rigs), 50);
    assert_eq!((rigs[1].started(), rigs[2].started()), (Some(40.0), None));
}

#[test]
fn a_cluster_that_grows_makes_room_for_the_whole_line() {
    let mut rigs = flood(4, 5, None, |_| {});
    cordoned_at(&mut rigs, 10);
    rigs.iter_mut().for_each(|rig| rig.cluster.size = 15);
    assert_eq!(cordoned_at(&mut rigs, 11), [0, 1, 2]);
}

#[test]
fn marking_early_and_a_new_leader_stay_under_it() {
    let mut rigs = flood(3, 5, None, |plan| (plan.mark_early, plan.start_at) = (true, Some(at(500))));
    assert_eq!(cordoned_at(&mut rigs, 10), [0]);
    let leader = Rig::default().with(|rig| rig.now = at(10));
    let take_over = |rig: Rig| {
        let id = rig.id.clone();
        rig.with(Rig::crash).beside(&leader, &id)
    };
    let mut rigs = Vec::from_iter(rigs.into_iter().rev().map(take_over));
    assert_eq!(cordoned_at(&mut rigs, 1000), [2]);
}

#[test]
fn it_is_written_as_a_share_or_a_count() {
    let cases = [
        (json!("20%"), Some("20%")),
        (json!(" 100 % "), Some("100%")),
        (json!(3), Some("3")),
        (json!(10.0), Some("10")),
        (json!("1"), Some("1")),
        (json!("101%"), None),
        (json!("0%"), None),
        (json!(0), None),
        (json!(-1), None),
        (json!(1.5), None),
        (json!(true), None),
    ];
    for (written, read) in cases {
        assert_eq!(Ceiling::try_from(written.clone()).ok().map(String::from).as_deref(), read, "{written}");
    }
}
