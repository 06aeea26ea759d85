use crate::rig::*;

#[test]
fn the_hook_gets_the_plans_answer_for_how_the_drain_went() {
    use HookResult::*;
    let cases = [
        ("other", Continue, Abandon, "answer continue", Phase::Completed),
        ("other", Abandon, Continue, "answer abandon", Phase::Completed),
        ("web", Continue, Abandon, "answer abandon", Phase::Failed),
        ("web", Abandon, Continue, "answer continue", Phase::Failed),
    ];
    for (blocked, usual, on_failure, answer, phase) in cases {
        let mut rig = Rig::new(TerminationHook).blocked(blocked).plan(move |plan| {
            (plan.hook_result, plan.hook_result_on_failure, plan.timeout) =
                (usual.clone(), on_failure.clone(), secs(20));
        });
        assert_eq!((rig.run_to(100).times(answer).len(), rig.times("answer").len(), rig.phase()), (1, 1, phase));
    }
}

#[test]
fn an_answer_that_keeps_failing_is_tried_until_two_hours_after_the_timeout() {
    let mut rig = Rig::new(TerminationHook).answering("answer", failed()).plan(|plan| plan.timeout = secs(100));
    assert_eq!((rig.run_to(100).phase(), rig.message()), (Phase::Releasing, "answering the hook"));
    rig.now = at(7200);
    assert_eq!(rig.run_to(7400).finished(), Some(7300.0));
}

#[test]
fn the_last_message_says_whether_the_node_was_drained() {
    for (evict, message) in [(true, "drained"), (false, "only advice")] {
        let mut rig = Rig::new(Rebalance).plan(move |plan| plan.because("only advice").evict = evict);
        assert_eq!(rig.run_to(100).said(Reason::DrainCompleted), [message]);
        assert_eq!((rig.stored.message.as_str(), rig.stored.is("Drained")), (message, evict));
    }
}
