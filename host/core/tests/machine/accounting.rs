//! What a round has cost.

use crate::rig::*;

fn accounts(rig: &Rig) -> Vec<Account> {
    let account = |effect: &Effect| if let Effect::Account(it) = effect { (**it).clone() } else { unreachable!() };
    rig.effects("account").into_iter().map(account).collect()
}

#[test]
fn the_account_is_given_once_when_the_workloads_are_back() {
    for (elsewhere, down) in [(0, 21.0), (2, 0.0)] {
        let mut rig = Rig::new(Spot).replicas(1).elsewhere(elsewhere, true).starting_in(21);
        rig.run_to(50).crash();
        assert_eq!(rig.run_to(100).times("account"), [21.0]);
        let cost = accounts(&rig)[0].workloads[0].clone();
        assert_eq!((cost.ready, cost.lowest_ready), (Some(elsewhere + 1), Some(elsewhere)));
        assert_eq!((cost.seconds_down, cost.moved_to, cost.back), (down, vec!["new".into()], Some(true)));
    }
}

#[test]
fn the_notice_of_the_termination_does_not_rewrite_what_drove_the_drain() {
    let mut rig = Rig::new(Spot).policy(|drain, plan| plan.reason = drain.notices.last().unwrap().key.clone());
    rig.run_to(50).power(InstanceState::Terminated);
    rig.notify(Terminated);
    rig.run_to(100);
    let account = Account::of("i-0", &rig.spec, rig.status(), rig.now);
    assert_eq!((&*account.cause, &*account.reason, account.started), ("spot", "spot", Some(at(0))));
}

#[test]
fn done_waits_half_a_minute_for_the_workloads_to_tell_their_cost() {
    for (start_up, told, back) in [(20, 20.0, true), (200, 35.0, false)] {
        let mut rig =
            Rig::new(Spot).replicas(1).starting_in(start_up).plan(|plan| _ = plan.run("tell", "chat").at(Stage::Done));
        assert_eq!(rig.run_to(100).times("run"), [told]);
        let Effect::Run(order) = rig.effects("run")[0] else { unreachable!() };
        assert_eq!((order.workloads[0].back, order.workloads[0].seconds_down), (Some(back), told));
    }
}

#[test]
fn a_gate_that_says_no_is_not_said_to_have_succeeded() {
    let mut rig = Rig::new(Request).policy(|drain, plan| {
        let run = plan.run("gate", "ask").at(Stage::PreDrain).blocking();
        if let Some(last) = drain.results.get("gate") {
            run.repeat = last.repeat;
            if last.repeat < 2 {
                run.again(last, secs(10));
            }
        }
    });
    rig.run_to(100);
    assert_eq!((rig.reported(Reason::ActionRepeated), rig.reported(Reason::ActionSucceeded)), (vec![0.0], vec![20.0]));
}

#[test]
fn a_workload_was_down_only_if_it_had_ready_pods_and_then_none() {
    let cost = |(ready, lowest_ready)| ebbtide_core::record::Cost { ready, lowest_ready, ..Default::default() };
    let counts = [(Some(1), Some(0)), (Some(2), Some(1)), (Some(0), Some(0)), (Some(1), None)];
    assert_eq!(counts.map(|it| cost(it).was_down()), [true, false, false, false]);
}
