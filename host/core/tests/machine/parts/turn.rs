use crate::rig::*;

/// When each of these drains starts. All come at once but for the first, and each takes 5 s.
fn starts(drains: &[(NoticeKind, PlanChange)]) -> Vec<Option<f64>> {
    let leader = Rig::default();
    let one = |(index, (kind, planning)): (usize, &(NoticeKind, PlanChange))| {
        Rig::new(kind.clone()).plan(*planning).beside(&leader, &format!("i-{index}"))
    };
    let mut rigs = Vec::from_iter(drains.iter().enumerate().map(one));
    run_together(&mut Vec::from_iter(&mut rigs), 500);
    rigs.iter().map(Rig::started).collect()
}

fn alone(plan: &mut Plan) {
    plan.limit("a", 1);
}

#[test]
fn a_scheduled_drain_touches_nothing_until_its_time_or_until_haste() {
    for (notice, start) in [(Notice::of(Request), 700.0), (maintenance(Fate::Reboot, 500), 380.0)] {
        let mut rig = Rig::of(notice).plan(|plan| plan.start_at = Some(at(700)));
        assert_eq!((rig.run_to(100).phase(), rig.message()), (Phase::Scheduled, &*format!("starts at {}", at(700))));
        assert_eq!((rig.run_to(1000).first("mark"), rig.reported(Reason::DrainScheduled)), (Some(start), vec![0.0]));
    }
}

#[test]
fn a_group_lets_as_many_run_as_its_limit_by_priority_and_then_by_age() {
    let two: PlanChange = |plan| plan.limit("a", 2).limit = 2;
    assert_eq!(starts(&[(Request, two), (Request, two), (Request, two)]), [0.0, 0.0, 5.0].map(Some));
    let urgent = |plan: &mut Plan| (alone(plan), plan.priority = 1).1;
    let later = |plan: &mut Plan| (alone(plan), plan.start_at = Some(at(1))).1;
    let drains: [(_, PlanChange); 4] = [(Request, alone), (Request, later), (Request, alone), (Request, urgent)];
    assert_eq!(starts(&drains), [0.0, 15.0, 10.0, 5.0].map(Some));
}

#[test]
fn a_drain_that_one_group_holds_up_does_not_hold_up_those_behind_it() {
    let both = |plan: &mut Plan| (alone(plan), plan.limit("b", 1).limit = 1).1;
    let other = |plan: &mut Plan| plan.limit("b", 1).limit = 1;
    assert_eq!(starts(&[(Request, alone), (Request, both), (Request, other)]), [0.0, 5.0, 0.0].map(Some));
}

#[test]
fn a_place_can_be_kept_while_out_of_service_but_not_against_a_deadline() {
    let keeps: PlanChange = |plan| plan.limit("a", 1).while_out_of_service = true;
    let impatient = |plan: &mut Plan| (alone(plan), plan.queue_timeout = secs(77)).1;
    let drains: [(_, PlanChange); 4] = [(Request, keeps), (Request, alone), (Request, impatient), (Spot, alone)];
    assert_eq!(starts(&drains), [Some(0.0), None, None, Some(0.0)]);
}

#[test]
fn a_place_is_freed_by_undoing_also_if_elb_refuses_the_targets() {
    for (outcome, freed) in [(None, 50.0), (Some(failed()), 50.6)] {
        let keeps = |plan: &mut Plan| plan.limit("a", 1).while_out_of_service = true;
        let mut first = Rig::new(Request).target("front").plan(keeps).with(|rig| rig.script("register", 0, outcome));
        let mut second = Rig::new(Request).plan(keeps).beside(&first, "i-1");
        first.on(at(50), |rig| rig.spec.cancel = true);
        run_together(&mut [&mut first, &mut second], 40);
        assert_eq!((second.phase(), second.message()), (Phase::Queued, "waiting for a turn in a, held by node"));
        run_together(&mut [&mut first, &mut second], 100);
        assert_eq!(second.started(), Some(freed));
    }
}

#[test]
fn a_queued_drain_that_is_paused_loses_its_place_and_its_queue_timeout() {
    let mut first = Rig::new(Request).blocked("web").plan(alone);
    let mut second =
        Rig::new(Request).beside(&first, "i-1").plan(|plan| (alone(plan), plan.queue_timeout = secs(50)).1);
    second.on(at(10), |rig| rig.cluster.brakes.pause = Some(Pause { until: Some(at(100)), ..pause() }));
    run_together(&mut [&mut first, &mut second], 200);
    assert_eq!((second.started(), second.finished(), second.phase()), (None, Some(150.0), Phase::Failed));
}

#[test]
fn the_status_gives_the_deadline_before_and_during_the_drain() {
    let mut rig = Rig::of(maintenance(Fate::Reboot, 9000)).blocked("web").plan(|plan| plan.start_at = Some(at(100)));
    assert_eq!(rig.run_to(50).stored.deadline, Some(at(9000)));
    assert_eq!(rig.run_to(150).stored.deadline, Some(at(1900)));
    assert_eq!(Rig::new(Request).plan(|plan| plan.start_at = Some(at(100))).run_to(50).stored.deadline, None);
}

#[test]
fn a_wait_for_a_turn_that_is_too_long_fails_a_request_and_is_a_setback_under_a_hook() {
    for (kind, phase, started) in [(Request, Phase::Failed, None), (TerminationHook, Phase::Completed, Some(305.0))] {
        let mut first = Rig::new(Request).slow("evict", 300).plan(alone);
        let mut second =
            Rig::new(kind).beside(&first, "i-1").plan(|plan| (alone(plan), plan.queue_timeout = secs(50)).1);
        run_together(&mut [&mut first, &mut second], 400);
        assert_eq!((second.phase(), second.started(), second.reported(Reason::Setback)), (phase, started, vec![50.0]));
        assert_eq!(second.said(Reason::Setback), ["it has waited 50s for a turn in a, held by node"]);
        assert_eq!(second.status().journal.setbacks.is_empty(), started.is_some());
    }
}

#[test]
fn a_long_line_for_a_turn_fails_nobody_while_it_moves() {
    let impatient: PlanChange = |plan| (alone(plan), plan.queue_timeout = secs(7)).1;
    assert_eq!(starts(&[(); 4].map(|()| (Request, impatient))), [0.0, 5.0, 10.0, 15.0].map(Some));
}
