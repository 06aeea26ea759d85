//! A pause, and the hold on a drain that has no good plan.

use crate::rig::*;

fn paused(rig: Rig, pause: Pause) -> Rig {
    rig.with(|rig| rig.cluster.brakes.pause = Some(pause))
}

#[test]
fn only_a_near_end_that_we_cannot_put_off_passes_a_pause() {
    let cases = [
        (Notice::of(Request), false, None),
        (Notice::of(Rebalance), false, None),
        (Notice::of(TerminationHook), false, None),
        (maintenance(Fate::Reboot, 500), false, Some(380.0)),
        (Notice::of(Spot), false, Some(0.0)),
        (Notice::of(CapacityReclaim), false, Some(0.0)),
        (Notice::of(Spot), true, None),
        (maintenance(Fate::Stop, 500), true, None),
    ];
    for (notice, all, starts) in cases {
        let mut rig = paused(Rig::of(notice.clone()), Pause { all, ..pause() });
        rig.run_to(1000);
        assert_eq!(rig.started(), starts, "{notice:?}, all: {all}");
        assert_eq!((rig.first("mark").is_some(), rig.first("evict")), (starts.is_some(), starts));
    }
}

#[test]
fn a_paused_hook_is_kept_alive_and_its_drain_starts_when_heartbeats_are_about_to_stop_helping() {
    let mut rig = paused(Rig::new(TerminationHook), pause());
    rig.hook(TerminationHook).expires = Some(at(1000));
    rig.run_to(100);
    assert_eq!(Vec::from_iter(&rig.out.needs.hooks), ["termination-hook"]);
    assert_eq!(rig.run_to(2000).started(), Some(850.0));
}

#[test]
fn a_stopped_instance_and_a_launch_pass_a_pause() {
    let mut stopped = paused(Rig::new(Rebalance), pause()).with(|rig| rig.power(InstanceState::Stopped));
    assert_eq!(stopped.run_to(10).started(), Some(0.0));
    assert_eq!(paused(Rig::new(LaunchHook), Pause { all: true, ..pause() }).run_to(10).times("answer"), [0.0]);
}

#[test]
fn a_held_drain_says_who_paused_and_why_once_and_starts_when_the_pause_runs_out() {
    for (reason, message) in [("", "paused by ana"), ("incident", "paused by ana: incident")] {
        let mut rig = paused(Rig::new(Request), Pause { reason: reason.into(), until: Some(at(77)), ..pause() });
        rig.run_to(76);
        assert_eq!((rig.stored.phase, rig.stored.message.as_str()), (Phase::Queued, message));
        assert_eq!((rig.condition("Held"), rig.out.held), (Some("Paused"), true));
        rig.run_to(100);
        assert_eq!((rig.started(), rig.condition("Held"), rig.out.held), (Some(77.0), None, false));
        assert_eq!((rig.said(Reason::DrainHeld), rig.reported(Reason::DrainResumed)), (vec![message], vec![77.0]));
    }
}

#[test]
fn a_pause_stops_a_running_drain_and_its_clock_across_a_crash() {
    let mut rig = Rig::new(Request).blocked("web").plan(|plan| plan.timeout = secs(100));
    rig.run_to(30).cluster.brakes.pause = Some(pause());
    let tries = rig.times("evict").len();
    rig.run_to(300).crash();
    assert_eq!((rig.run_to(530).phase(), rig.times("evict").len()), (Phase::Draining, tries));
    rig.cluster.brakes.pause = None;
    assert_eq!((rig.run_to(1000).finished(), rig.phase()), (Some(600.0), Phase::Failed));
}

#[test]
fn a_pause_holds_the_answer_to_a_hook_but_not_undoing() {
    let mut hooked = Rig::new(TerminationHook);
    hooked.run_to(1).cluster.brakes.pause = Some(Pause { until: Some(at(50)), ..pause() });
    assert_eq!(hooked.run_to(60).times("answer"), [50.0]);

    let mut rig = Rig::new(Request).blocked("web");
    rig.run_to(1).cluster.brakes.pause = Some(pause());
    rig.run_to(5).spec.cancel = true;
    assert_eq!((rig.run_to(6).phase(), rig.node().cordoned), (Phase::Cancelled, false));
    assert_eq!((rig.condition("Held"), rig.reported(Reason::DrainResumed)), (None, vec![]));
}

#[test]
fn a_finished_drain_is_not_shown_as_held() {
    let mut rig = Rig::new(Request);
    rig.run_to(10).cluster.brakes.pause = Some(pause());
    assert_eq!((rig.run_to(20).phase(), rig.condition("Held")), (Phase::Completed, None));
}

#[test]
fn without_a_good_plan_a_node_is_drained_only_once_aws_is_about_to_act() {
    let cases = [
        (Notice::of(Rebalance), None),
        (Notice::of(Request), None),
        (Notice::of(Maintenance), None),
        (maintenance(Fate::Reboot, 500), Some(380.0)),
        (maintenance(Fate::Terminate, 500), Some(380.0)),
        (Notice::of(TerminationHook), Some(750.0)),
        (Notice::of(Spot), Some(0.0)),
    ];
    for (notice, starts) in cases {
        let mut rig = Rig::of(notice.clone()).with(|rig| rig.failing_policy = Some(0));
        rig.hooks.values_mut().for_each(|hook| hook.expires = Some(at(900)));
        assert_eq!(rig.run_to(1000).started(), starts, "{notice:?}");
        assert_eq!(rig.condition("Held"), starts.is_none().then_some("NoPlan"));
    }
}
