//! What is done while nothing can be recorded.

use ebbtide_core::notice::outage;

use crate::rig::*;

#[test]
fn only_a_notice_that_stands_and_is_believed_is_worth_a_plan() {
    let spot = || Entry::from(Notice::of(Spot));
    let entries =
        [spot(), Entry { ignored: true, ..spot() }, Entry { withdrawn: true, ..spot() }, Notice::of(Terminated).into()];
    assert_eq!(entries.map(|entry| outage::needs_plan(&entry, at(0))), [true, false, false, false]);
}

#[test]
fn a_drain_is_under_way_from_its_start_to_its_end() {
    let mut rig = Rig::new(Spot).plan(|plan| plan.start_at = None).slow("plan", 1);
    let causes = [0, 2, 10].map(|time| {
        rig.run_to(time);
        outage::under_way(&rig.spec, &rig.stored).map(|(notice, _)| notice.kind.clone())
    });
    assert_eq!(causes, [None, Some(Spot), None]);
}

#[test]
fn only_an_instance_that_will_not_come_back_leaves_its_balancers_and_a_pause_holds_what_it_can() {
    let cases = [
        (Notice::of(Spot), None, true),
        (Notice::of(TerminationHook), None, true),
        (Notice { fate: Fate::Stop, ..Notice::of(Spot) }, None, false),
        (maintenance(Fate::Terminate, 10), None, false),
        (Notice::of(Spot), Some(pause()), true),
        (Notice::of(Spot), Some(Pause { all: true, ..pause() }), false),
        (Notice::of(TerminationHook), Some(pause()), false),
        (Notice::of(TerminationHook), Some(Pause { until: Some(at(6)), ..pause() }), false),
        (Notice::of(TerminationHook), Some(Pause { until: Some(at(5)), ..pause() }), true),
    ];
    for (notice, pause, leaves) in cases {
        assert_eq!(
            outage::may_deregister(&notice, &Plan::default(), pause.as_ref(), at(5)),
            leaves,
            "{notice:?}, {pause:?}"
        );
    }
}

#[test]
fn what_the_plan_puts_first_stays_first_until_twenty_seconds_before_the_deadline() {
    let cases: [(PlanChange, _); 8] = [
        (|plan| plan.load_balancers.after_pods = true, [false, true]),
        (|plan| plan.limit("zone", 1).limit = 1, [false, true]),
        (|plan| plan.run("gate", "job").at(Stage::Received).blocking = true, [false, true]),
        (|plan| plan.run("gate", "job").at(Stage::PreDrain).blocking = true, [false, true]),
        (|plan| plan.run("gate", "job").at(Stage::PreDrain).blocking = false, [true, true]),
        (|plan| plan.run("gate", "job").at(Stage::PostDrain).blocking = true, [true, true]),
        (|plan| plan.start_at = Some(at(100)), [false, true]),
        (|plan| plan.load_balancers.deregister = false, [false, false]),
    ];
    for (index, (planning, leaves)) in cases.into_iter().enumerate() {
        let mut plan = Plan::default();
        planning(&mut plan);
        assert_eq!(
            [99, 100].map(|now| outage::may_deregister(&Notice::of(Spot), &plan, None, at(now))),
            leaves,
            "case {index}"
        );
    }
}

#[test]
fn a_last_healthy_target_stays_until_twenty_seconds_before_the_deadline_if_the_plan_says_so() {
    let stays = |healthy, healthy_others, timeout: u32, now: u32| {
        let mut plan = Plan::default();
        plan.load_balancers.last_target_timeout = secs(timeout);
        outage::stays_in(&Target { healthy, healthy_others, ..Target::default() }, &Notice::of(Spot), &plan, at(now))
    };
    assert!(stays(true, 0, 60, 99));
    assert_eq!(
        [stays(false, 0, 60, 0), stays(true, 1, 60, 0), stays(true, 0, 0, 0), stays(true, 0, 60, 100)],
        [false; 4]
    );
}

/// The seconds of a minute in which a healthy target may leave, by a read of this age.
fn turns(greater_ids: u32, read_age: Option<u32>, notice: &Notice) -> Vec<u32> {
    let mut plan = Plan::default();
    plan.load_balancers.last_target_timeout = secs(60);
    let target = Target { healthy: true, healthy_others: 5, ..Target::default() };
    let has_turn = |second: &u32| {
        let reading = outage::Reading { began: read_age.map(|age| at(*second) - secs(age)), greater_ids };
        outage::has_turn(&target, reading, notice, &plan, at(*second))
    };
    (60..120).filter(has_turn).collect()
}

#[test]
fn the_two_healthy_targets_with_the_greatest_ids_take_turns_that_lie_well_apart() {
    let [greatest, second, third] = [0, 1, 2].map(|ids| turns(ids, Some(0), &Notice::of(TerminationHook)));
    let nearest = greatest.iter().flat_map(|one| second.iter().map(|other| one.abs_diff(*other))).min();
    assert_eq!((nearest, third.len()), (Some(9), 60));
}

#[test]
fn a_turn_takes_a_fresh_read_until_twenty_seconds_before_the_deadline() {
    let hook = Notice::of(TerminationHook);
    assert_eq!([Some(3), Some(4), None].map(|age| turns(2, age, &hook).len()), [60, 0, 0]);
    assert_eq!(turns(0, None, &Notice::of(Spot)), Vec::from_iter(100..120));
}
