//! Following a drain's hooks, and answering those that are ignored.

use crate::rig::*;

#[test]
fn only_a_hook_that_is_known_to_wait_for_us_is_answered_and_kept_alive_until_then() {
    let cases = [
        (HookState::Waiting, vec![5.0], Phase::Completed, false),
        (HookState::Checking, vec![], Phase::Releasing, true),
        (HookState::Foreign, vec![], Phase::Completed, false),
    ];
    for (state, answered, phase, kept) in cases {
        let mut rig = Rig::new(TerminationHook);
        rig.hook(TerminationHook).state = state;
        assert_eq!((rig.run_to(100).times("answer"), rig.phase()), (answered.clone(), phase));
        assert_eq!((rig.reported(Reason::HookAnswered), !rig.out.needs.hooks.is_empty()), (answered, kept));
    }
}

#[test]
fn a_drain_ends_half_a_minute_before_heartbeats_stop_helping() {
    let mut rig = Rig::new(TerminationHook).blocked("web");
    rig.hook(TerminationHook).expires = Some(at(300));
    assert_eq!(rig.run_to(1000).times("answer"), [270.0]);
}

#[test]
fn a_hook_that_is_lost_during_the_drain_ends_it_unless_another_still_waits() {
    for (another, finished) in [(false, Some(10.0)), (true, None)] {
        let mut rig = Rig::new(TerminationHook).blocked("web");
        if another {
            rig.record(Notice { key: "second".into(), ..Notice::of(TerminationHook) });
        }
        rig.run_to(10).hook(TerminationHook).state = HookState::Gone;
        assert_eq!((rig.run_to(100).finished(), rig.reported(Reason::HookLost)), (finished, vec![10.0]));
    }
}

#[test]
fn a_hook_that_is_gone_when_it_is_answered_is_not_reported_as_lost() {
    let mut rig = Rig::new(TerminationHook).answering("answer", refused());
    assert_eq!((rig.run_to(100).times("answer"), rig.phase()), (vec![5.0], Phase::Completed));
    assert_eq!(rig.stored.notices["termination-hook"].hook, Some(HookState::Gone));
    assert_eq!((rig.reported(Reason::HookLost), rig.reported(Reason::Setback)), (vec![], vec![]));
}

#[test]
fn an_answer_under_way_decides_how_the_hook_ended() {
    let mut rig = Rig::new(TerminationHook).slow("answer", 3);
    rig.on(at(6), |rig| rig.hook(TerminationHook).state = HookState::Gone);
    assert_eq!((rig.run_to(100).finished(), rig.reported(Reason::HookAnswered)), (Some(8.0), vec![8.0]));
}

#[test]
fn an_ignored_hook_is_let_go_at_once_unless_a_pause_holds_a_termination() {
    for (kind, paused, answered) in
        [(TerminationHook, false, 0.0), (TerminationHook, true, 40.0), (LaunchHook, true, 0.0)]
    {
        let mut rig = Rig::new(kind.clone()).with(|rig| rig.entry(kind).ignored = true);
        rig.cluster.brakes.pause = paused.then(|| Pause { until: Some(at(40)), ..pause() });
        assert_eq!(rig.run_to(100).times("answer continue"), [answered]);
        assert_eq!((rig.phase(), rig.message()), (Phase::Completed, "the notice was ignored and its hook released"));
        assert!(rig.order(&["plan", "mark", "evict"]).is_empty());
    }
}

#[test]
fn an_ignored_hook_waits_for_a_running_drain_but_not_for_a_scheduled_one_and_is_never_abandoned() {
    for (start_at, answered) in [(None, 60.0), (Some(at(500)), 10.0)] {
        let mut rig = Rig::new(Request).blocked("web").plan(move |plan| {
            (plan.start_at, plan.timeout, plan.hook_result_on_failure) = (start_at, secs(60), HookResult::Abandon);
        });
        rig.run_to(10).notify(TerminationHook);
        rig.entry(TerminationHook).ignored = true;
        assert_eq!(rig.run_to(100).times("answer continue"), [answered]);
    }
}

#[test]
fn an_ignored_hook_waits_for_the_plan_of_a_notice_that_came_with_it() {
    let mut rig = Rig::new(Request).policy(|drain, plan| {
        plan.start_at = drain.notices.iter().all(|notice| notice.kind == Request).then(|| at(500));
    });
    rig.run_to(10).script("plan", 3, None);
    [Spot, TerminationHook].into_iter().for_each(|kind| rig.notify(kind));
    rig.entry(TerminationHook).ignored = true;
    assert_eq!(rig.run_to(100).order(&["evict", "answer"])[0], "evict web");
}

#[test]
fn the_end_of_a_launch_does_not_answer_an_ignored_termination_hook_during_a_pause() {
    let mut rig = Rig::new(LaunchHook).with(|rig| rig.notify(TerminationHook));
    (rig.entry(TerminationHook).ignored, rig.cluster.brakes.pause) =
        (true, Some(Pause { until: Some(at(50)), ..pause() }));
    assert_eq!(rig.run_to(100).times("answer"), [0.0, 50.0]);
}
