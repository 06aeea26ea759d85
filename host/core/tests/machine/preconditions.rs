//! Whether a call to AWS is worth making.

use ebbtide_core::hook::{Definition, Enrolment, Ownership};
use ebbtide_core::preconditions;

use crate::rig::*;

fn word<T>(verdict: Result<T, Outcome>) -> &'static str {
    match verdict {
        Ok(_) => "call",
        Err(Done) => "done",
        Err(Outcome::Refused(_)) => "refused",
        Err(_) => "later",
    }
}

#[test]
fn only_a_running_instance_is_registered_and_one_that_is_gone_need_not_be() {
    use InstanceState::*;
    let states = [Some(Running), Some(Stopped), Some(Pending), Some(ShuttingDown), Some(Terminated), None];
    let verdicts = states.map(|state| word(preconditions::register(state.as_ref())));
    assert_eq!(verdicts, ["call", "later", "later", "done", "done", "done"]);
}

#[test]
fn only_a_member_of_a_group_that_is_not_on_its_way_out_is_terminated() {
    let states = [Some("InService"), Some("Terminating:Retained"), Some("Terminating:Wait"), Some("Terminated"), None];
    let enrolment = |state: &str| Enrolment { instance_id: "i-0".into(), group: "workers".into(), state: state.into() };
    let verdicts = states.map(|state| word(preconditions::terminate(state.map(enrolment).as_ref())));
    assert_eq!(verdicts, ["call", "call", "done", "done", "refused"]);
}

#[test]
fn an_early_termination_needs_a_termination_hook_of_ours() {
    let ownership = Ownership { names: Some(vec!["ours".into()]), ..Ownership::default() };
    let cases = [
        (true, "ours", true, "call"),
        (true, "ours", false, "refused"),
        (true, "theirs", true, "refused"),
        (false, "theirs", true, "call"),
    ];
    for (early, name, terminating, verdict) in cases {
        let hooks = [Definition { name: name.into(), terminating, ..Definition::default() }];
        let how = Terminate { early, ..Terminate::default() };
        assert_eq!(word(preconditions::terminate_with_hooks(&how, &hooks, &ownership)), verdict);
    }
}
