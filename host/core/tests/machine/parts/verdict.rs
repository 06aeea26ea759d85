use crate::rig::*;

#[test]
fn how_a_drain_ends_when_time_is_up() {
    use OnTimeout::*;
    // What is left, and the phase, the reason of `Drained`, and whether a deadline is reported as missed.
    let cases = [
        (Request, "pod", Fail, Phase::Failed, "TimedOut", true),
        (Request, "pod", Complete, Phase::Completed, "TimedOut", false),
        (Spot, "pod", Fail, Phase::Failed, "TimedOut", true),
        (Request, "target", Fail, Phase::Failed, "TimedOut", false),
        (Spot, "target", Fail, Phase::Completed, "Drained", false),
        (TerminationHook, "target", Fail, Phase::Completed, "Drained", false),
    ];
    for (kind, left, on_timeout, phase, reason, missed) in cases {
        let rig =
            if left == "pod" { Rig::new(kind.clone()).blocked("web") } else { Rig::new(kind.clone()).target("front") };
        let mut rig = rig.plan(move |plan| (plan.timeout, plan.on_timeout) = (secs(10), on_timeout.clone()));
        assert_eq!((rig.run_to(100).finished(), rig.phase()), (Some(10.0), phase), "{kind}, {left}");
        assert_eq!(
            (rig.condition("Drained"), rig.reported(Reason::DeadlineMissed).len()),
            (Some(reason), usize::from(missed))
        );
        assert_eq!(rig.reported(Reason::Drained).len(), usize::from(reason == "Drained"));
    }
}

#[test]
fn the_failure_names_what_was_left() {
    let mut rig = Rig::new(Request).blocked("web").plan(|plan| plan.timeout = secs(10));
    let message = "time ran out while waiting for pod default/web (its budget allows nothing)";
    assert_eq!(rig.run_to(100).said(Reason::DrainFailed), [message]);
}

#[test]
fn a_last_try_that_is_under_way_is_waited_for_fifteen_seconds_at_most() {
    for (call, takes, finished) in [("evict", 14, 14.0), ("evict", 100, 25.0), ("mark", 100, 25.0)] {
        let mut rig =
            Rig::new(Request).slow(call, takes).plan(|plan| (plan.timeout, plan.haste) = (secs(10), secs(10)));
        assert_eq!(rig.run_to(50).finished(), Some(finished), "{call}");
    }
}

#[test]
fn later_waits_count_from_when_the_node_was_last_emptied() {
    let mut rig = Rig::new(Request).plan(|plan| plan.volume_timeout = secs(20)).with(|rig| rig.cluster.attached = None);
    rig.on(at(10), |rig| rig.put_pod(Pod::named("late")));
    assert_eq!(rig.run_to(100).finished(), Some(35.0));
}
