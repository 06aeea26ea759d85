//! Keeping one hook alive.

use ebbtide_core::hook::Unanswered::{Failed, Forbidden};
use ebbtide_core::hook::{Call, Definition, Enrolment, Heartbeat, Ownership, Reply, Unanswered};

use crate::rig::*;

/// A heartbeat for the hook `drain`, and what AWS says to it.
struct Aws {
    heartbeat: Heartbeat,
    now: Time,
    /// `None` if the call hangs.
    hooks: Option<Result<Vec<Definition>, Unanswered>>,
    state: Result<Option<&'static str>, Unanswered>,
    beat: Result<bool, Unanswered>,
    power: InstanceState,
    calls: Vec<(f64, Call)>,
    ended: Option<f64>,
}

fn hook(name: &str, timeout: u32) -> Definition {
    let (heartbeat_timeout, global_timeout) = (secs(timeout), secs(100 * timeout));
    Definition { name: name.into(), terminating: true, heartbeat_timeout, global_timeout, ..Definition::default() }
}

fn enrolment(state: &str) -> Enrolment {
    Enrolment { instance_id: "i-0".into(), group: "workers".into(), state: state.into() }
}

impl Aws {
    fn new(age: u32, direct: bool, listed: Option<&str>) -> Self {
        let entry = Entry { direct, token: Some("token".into()), ..Notice::of(TerminationHook).into() };
        let ownership = Ownership { names: listed.map(|name| vec![name.into()]), ..Ownership::default() };
        Self {
            heartbeat: Heartbeat::new(entry, ownership, at(age)),
            now: at(age),
            hooks: Some(Ok(vec![hook("drain", 60)])),
            state: Ok(Some("Terminating:Wait")),
            beat: Ok(true),
            power: InstanceState::Running,
            calls: Vec::new(),
            ended: None,
        }
    }

    fn aged(age: u32) -> Self {
        Self::new(age, false, None)
    }

    fn run_to(&mut self, end: u32) -> &mut Self {
        for _ in 0..10_000 {
            let (calls, wake) = self.heartbeat.step(self.now);
            self.ended = self.ended.or(self.heartbeat.has_ended().then(|| seconds(self.now)));
            match wake.filter(|wake| *wake <= at(end)) {
                _ if !calls.is_empty() => calls.into_iter().for_each(|call| self.answer(call)),
                Some(wake) => self.now = wake,
                None => {
                    self.now = at(end);
                    return self;
                }
            }
        }
        panic!("a busy loop at {}", self.now);
    }

    fn answer(&mut self, call: Call) {
        self.calls.push((seconds(self.now), call));
        let reply = match call {
            Call::Describe => self.hooks.clone().map(Reply::Describe),
            Call::Enrolment => Some(Reply::Enrolment(self.state.map(|state| state.map(enrolment)))),
            Call::Beat => Some(Reply::Beat(self.beat)),
            Call::Instance => Some(Reply::Instance(Some(self.power.clone()))),
        };
        reply.into_iter().for_each(|reply| self.heartbeat.finish(reply, self.now));
    }

    fn times(&self, wanted: Call) -> Vec<f64> {
        self.calls.iter().filter(|(_, call)| *call == wanted).map(|(time, _)| *time).collect()
    }

    fn shown(&self) -> HookState {
        self.heartbeat.view().state
    }
}

#[test]
fn it_beats_three_times_in_each_timeout_counted_from_the_notice() {
    for (age, beats) in [(0, [20.0, 40.0, 60.0]), (30, [30.0, 50.0, 70.0])] {
        let mut aws = Aws::aged(age);
        assert_eq!(aws.run_to(70).times(Call::Beat), beats);
        assert_eq!(aws.heartbeat.view(), HookView { state: HookState::Waiting, expires: Some(at(6000)) });
        assert_eq!(aws.heartbeat.token(), Some("token"));
    }
}

#[test]
fn it_follows_a_changed_timeout_and_stays_ours_whatever_becomes_of_the_definition() {
    let cases = [
        (Ok(vec![hook("drain", 15), hook("new", 60)]), vec![20.0, 25.0, 30.0, 35.0, 40.0]),
        (Ok(vec![]), vec![20.0, 40.0]),
        (Err(Forbidden), vec![20.0, 40.0]),
    ];
    for (hooks, beats) in cases {
        let mut aws = Aws::aged(0);
        aws.run_to(1).hooks = Some(hooks);
        assert_eq!((aws.run_to(40).times(Call::Beat), aws.shown()), (beats, HookState::Waiting));
    }
}

#[test]
fn whose_it_is_when_the_definition_does_not_say() {
    use HookState::*;
    // The definitions, whether the message came straight to our queue, and the config's list; then the state at once
    // and after a while, and whether it is kept alive.
    let cases = [
        (Some(Ok(vec![hook("drain", 60), hook("other", 60)])), true, None, Foreign, Foreign, false),
        (Some(Ok(vec![])), false, None, Unrecognised, Unrecognised, false),
        (Some(Ok(vec![])), true, None, Waiting, Waiting, true),
        (Some(Ok(vec![])), false, Some("drain"), Waiting, Waiting, true),
        (Some(Err(Forbidden)), false, None, Checking, Checking, false),
        (Some(Err(Forbidden)), true, None, Waiting, Waiting, true),
        (Some(Err(Failed)), false, None, Checking, Checking, true),
        (Some(Err(Failed)), true, None, Checking, Waiting, true),
        (Some(Err(Failed)), false, Some("drain"), Waiting, Waiting, true),
        (Some(Err(Failed)), true, Some("other"), Foreign, Foreign, false),
        (None, false, None, Checking, Checking, true),
        (None, true, None, Checking, Waiting, true),
        (None, false, Some("other"), Checking, Foreign, false),
    ];
    for (index, (hooks, direct, listed, first, later, kept)) in cases.into_iter().enumerate() {
        let mut aws = Aws { hooks, ..Aws::new(0, direct, listed) };
        assert_eq!((aws.run_to(2).shown(), aws.run_to(15).shown()), (first, later), "case {index}");
        assert_eq!(aws.times(Call::Beat), Vec::from_iter(kept.then_some(10.0)), "case {index}");
    }
}

#[test]
fn a_hook_that_may_be_anothers_is_kept_alive_for_an_hour_while_its_definition_is_asked_for() {
    let mut aws = Aws { hooks: Some(Err(Failed)), ..Aws::aged(3) };
    assert_eq!(aws.run_to(14).times(Call::Describe), [3.0, 3.2, 3.6, 4.4, 6.0, 9.2, 13.2]);
    assert_eq!(aws.run_to(4000).times(Call::Beat).last(), Some(&3600.0));
}

#[test]
fn a_denial_has_to_last_before_it_ends_the_hook() {
    use HookState::*;
    let cases = [
        (0, Ok(Some("InService")), InstanceState::Running, 3.0, Unrecognised),
        (0, Ok(None), InstanceState::Running, 3.0, Unrecognised),
        (116, Ok(None), InstanceState::Running, 119.0, Unrecognised),
        (117, Ok(None), InstanceState::Running, 120.0, Gone),
        (0, Ok(None), InstanceState::Stopped, 3.0, Gone),
        (0, Ok(Some("Terminating:Proceed")), InstanceState::Running, 3.0, Gone),
        (0, Ok(Some("Terminating:Retained")), InstanceState::Running, 3.0, Gone),
        (0, Ok(Some("Terminated")), InstanceState::Running, 3.0, Gone),
        (0, Ok(Some("Terminating:Wait")), InstanceState::Running, 41.0, Gone),
        (0, Err(Failed), InstanceState::Running, 21.0, Gone),
    ];
    for (age, state, power, ended, shown) in cases {
        let mut aws = Aws { state, power, beat: Ok(false), ..Aws::aged(age) };
        assert_eq!((aws.run_to(200).ended, aws.shown()), (Some(ended), shown), "{state:?} after {age} s");
    }
}

#[test]
fn a_confirmed_hook_is_gone_at_the_first_denial_that_its_group_bears_out() {
    let mut aws = Aws::aged(0);
    aws.run_to(1);
    (aws.beat, aws.state) = (Ok(false), Ok(Some("InService")));
    assert_eq!((aws.run_to(100).ended, aws.shown()), (Some(20.0), HookState::Gone));
    aws.heartbeat.finish(Reply::Beat(Ok(true)), at(100));
    assert_eq!(aws.shown(), HookState::Gone);
}

#[test]
fn a_token_that_is_denied_while_the_instance_waits_is_dropped() {
    let mut aws = Aws { beat: Ok(false), ..Aws::aged(0) };
    aws.run_to(20).beat = Ok(true);
    assert_eq!((aws.run_to(100).shown(), aws.heartbeat.token()), (HookState::Waiting, None));
}

#[test]
fn with_auto_scaling_out_of_reach_only_a_fresh_hook_is_taken_to_wait() {
    for (age, shown) in [(119, HookState::Waiting), (120, HookState::Checking)] {
        let mut aws = Aws { state: Err(Failed), beat: Err(Failed), ..Aws::aged(age) };
        assert_eq!((aws.run_to(age + 7).times(Call::Beat).len(), aws.shown()), (7, shown));
    }
}

#[test]
fn a_denied_answer_is_tried_again_for_twenty_seconds_while_the_instance_waits() {
    let (mut aws, waiting) = (Aws::aged(0), Ok(Some(enrolment("Terminating:Wait"))));
    let refused = [0, 19, 20].map(|now| matches!(aws.heartbeat.answer_denied(&waiting, at(now)), Outcome::Refused(_)));
    assert_eq!(refused, [false, false, true]);
    assert!(matches!(Aws::aged(0).heartbeat.answer_denied(&Ok(None), at(0)), Outcome::Refused(_)));
}
