use crate::rig::*;

fn terminating(kind: NoticeKind, early: bool) -> Rig {
    Rig::new(kind)
        .plan(move |plan| (plan.terminate, plan.timeout) = (Some(Terminate { early, decrement: false }), secs(60)))
}

#[test]
fn auto_scaling_is_asked_once_at_the_start_or_after_a_drain_that_succeeded() {
    let in_state = |early, state| terminating(Request, early).with(|rig| (rig.pods.clear(), rig.power(state)).1);
    let cases = [
        (terminating(Rebalance, true), Some(0.0)),
        (terminating(Request, false), Some(5.0)),
        (terminating(Request, false).blocked("web"), None),
        (terminating(TerminationHook, true), None),
        (in_state(false, InstanceState::ShuttingDown), None),
        (in_state(false, InstanceState::Terminated), None),
        (in_state(true, InstanceState::Stopped), None),
    ];
    for (index, (mut rig, asked)) in cases.into_iter().enumerate() {
        rig.run_to(100).crash();
        assert_eq!(rig.run_to(200).times("terminate"), Vec::from_iter(asked), "case {index}");
        assert_eq!(rig.reported(Reason::TerminationRequested), Vec::from_iter(asked));
    }
}

#[test]
fn a_call_that_comes_to_nothing_fails_the_drain_only_if_it_was_due_after_it() {
    let cases = [
        (false, refused(), 1, Phase::Failed),
        (false, failed(), 8, Phase::Failed),
        (true, refused(), 1, Phase::Completed),
    ];
    for (early, outcome, tries, phase) in cases {
        let mut rig = terminating(Request, early).answering("terminate", outcome);
        assert_eq!((rig.run_to(200).times("terminate").len(), rig.phase()), (tries, phase));
        assert_eq!(rig.message().starts_with("drained, but not terminated: "), !early);
    }
}

#[test]
fn only_a_call_after_the_drain_is_waited_for() {
    for (early, finished) in [(false, 25.0), (true, 5.0)] {
        assert_eq!(terminating(Request, early).slow("terminate", 20).run_to(100).finished(), Some(finished));
    }
}

#[test]
fn a_further_notice_has_the_call_repeated_if_it_failed_or_the_instance_has_outlived_it() {
    for (early, outcome, calls) in [(true, Done, 1), (true, refused(), 2), (false, Done, 2)] {
        let mut rig = terminating(Rebalance, early).answering("terminate", outcome);
        rig.run_to(20).notify(Request);
        assert_eq!(rig.run_to(100).times("terminate").len(), calls, "early: {early}");
    }
}

#[test]
fn the_node_of_an_instance_that_we_have_had_terminated_may_be_deleted_at_once() {
    for (outcome, deleted) in [(Done, Some(5.0)), (refused(), None)] {
        let mut rig = Rig::new(Request).answering("terminate", outcome);
        rig.reload(|plan| (plan.terminate, plan.delete_node) = (Some(Terminate::default()), DeleteNode::AfterDrain));
        assert_eq!(rig.run_to(100).first("delete-node"), deleted);
    }
}

#[test]
fn an_instance_that_auto_scaling_is_still_moving_is_terminated_once_it_can_be() {
    let mut rig = terminating(Request, false).answering("terminate", NotYet);
    assert_eq!((rig.run_to(29.5).phase(), rig.reported(Reason::TerminationRequested)), (Phase::Releasing, vec![]));
    rig.script("terminate", 0, None);
    assert_eq!((rig.run_to(100).finished(), rig.reported(Reason::TerminationRequested)), (Some(30.0), vec![30.0]));
}
