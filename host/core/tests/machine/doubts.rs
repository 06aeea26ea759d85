//! Notices that have to be borne out before they are acted on.

use crate::rig::*;

const CONTRADICTED: Option<&str> = Some("EC2 says that the instance is running");

fn late(kind: NoticeKind, by: u32) -> Rig {
    Rig::new(kind).with(|rig| rig.now = at(by))
}

#[test]
fn a_notice_is_doubted_if_it_says_that_the_instance_is_down_or_is_so_old_that_it_should_be() {
    let cases = [
        (Stopping, 0, true),
        (Terminated, 0, true),
        (Spot, 180, false),
        (Spot, 181, true),
        (CapacityReclaim, 181, true),
        (TerminationHook, 1, false),
        (TerminationHook, 600, true),
        (Rebalance, 600, false),
        (Request, 600, false),
    ];
    for (kind, age, doubted) in cases {
        let mut rig = late(kind.clone(), age).with(|rig| rig.hooks.clear());
        assert_eq!(rig.run_to(age + 10).first("mark").is_none(), doubted, "{kind} after {age} s");
    }
}

#[test]
fn a_claim_that_ec2_contradicts_for_thirty_seconds_is_dropped_with_nothing_done() {
    for ready in [true, false] {
        let mut rig = Rig::new(Stopping).with(|rig| rig.node().ready = ready);
        assert_eq!(rig.run_to(29).message(), "waiting for AWS to confirm the notice");
        assert_eq!((rig.run_to(30).phase(), rig.over(Stopping)), (Phase::Cancelled, CONTRADICTED));
        assert_eq!((Some(rig.message()), rig.order(&["plan", "mark", "evict"])), (CONTRADICTED, vec![]));
    }
}

#[test]
fn a_claim_is_believed_as_soon_as_ec2_agrees() {
    let mut rig = Rig::new(Stopping);
    rig.on(at(9), |rig| rig.power(InstanceState::Stopping));
    assert_eq!(rig.run_to(20).started(), Some(10.0));
}

#[test]
fn with_ec2_out_of_reach_the_kubelets_silence_decides() {
    let cases: [(RigChange, _); 4] = [
        (|rig| rig.node().ready = false, Some(0.0)),
        (|rig| rig.node = Seen::Absent, Some(0.0)),
        (|rig| rig.node = Seen::Unknown, None),
        (|_| {}, None),
    ];
    for (index, (change, starts)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new(Terminated).answering("inspect", failed()).with(change);
        assert_eq!(rig.run_to(899).started(), starts, "case {index}");
        assert_eq!(rig.run_to(900).over(Terminated), starts.is_none().then_some("expired"));
    }
}

#[test]
fn ec2_is_given_two_seconds_to_speak_for_a_node_that_is_not_ready() {
    let silent = || Rig::new(Stopping).with(|rig| rig.node().ready = false);
    assert_eq!(silent().slow("inspect", 100).run_to(10).started(), Some(2.0));
    assert_eq!(silent().slow("inspect", 1).with(|rig| rig.instance = None).run_to(10).started(), Some(1.0));
    assert_eq!(silent().with(|rig| rig.settings.aws = false).run_to(10).started(), Some(0.0));
}

#[test]
fn an_old_hook_needs_the_word_of_auto_scaling() {
    let cases = [
        (HookState::Waiting, "Terminating:Wait", Some(600.0), None),
        (HookState::Foreign, "Terminating:Wait", Some(600.0), None),
        (HookState::Foreign, "InService", None, CONTRADICTED),
        (HookState::Gone, "Standby", None, CONTRADICTED),
        (HookState::Checking, "Terminating:Wait", None, None),
    ];
    for (state, lifecycle, starts, over) in cases {
        let mut rig = late(TerminationHook, 600).with(|rig| rig.lifecycle = Some(lifecycle.into()));
        rig.hook(TerminationHook).state = state.clone();
        assert_eq!((rig.run_to(700).started(), rig.over(TerminationHook)), (starts, over), "{state}, {lifecycle}");
    }
}

#[test]
fn policies_do_not_see_a_doubted_notice_beside_another() {
    let mut rig = Rig::new(Request).with(|rig| rig.notify(Stopping));
    assert!(!rig.run_to(10).briefing().has(Stopping));
}
