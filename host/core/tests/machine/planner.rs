//! When the policies are asked, and what stands when they fail.

use crate::rig::*;

fn idle() -> Rig {
    Rig::new(Request).plan(|plan| plan.evict_after = secs(500))
}

#[test]
fn the_policies_are_asked_again_for_news_and_for_nothing_else() {
    let cases: [(&str, RigChange, bool); 9] = [
        ("a notice", |rig| rig.notify(Rebalance), true),
        ("a reload", |rig| rig.reload(|plan| plan.evict_after = secs(400)), true),
        ("a new pod", |rig| rig.put_pod(Pod::named("db")), true),
        ("an annotation", |rig| rig.put_pod(Pod::named("web").with_annotation("a", "b")), true),
        ("another Node", |rig| rig.node().uid = "second".into(), true),
        ("a new leader", Rig::crash, true),
        ("an unreadable Node", |rig| rig.node = Seen::Unknown, false),
        ("a pod that is not Ready", |rig| rig.put_pod(Pod { ready: false, ..Pod::named("web") }), false),
        (
            "an annotation of a pod that is stopping",
            |rig| rig.put_pod(Pod { stops_by: Some(at(90)), ..Pod::named("web").with_annotation("a", "b") }),
            false,
        ),
    ];
    for (what, change, asks) in cases {
        let mut rig = idle();
        change(rig.run_to(10));
        assert_eq!(rig.run_to(50).times("plan"), if asks { vec![0.0, 10.0] } else { vec![0.0] }, "{what}");
    }
}

#[test]
fn a_setback_and_a_result_are_news_but_a_hook_that_turns_out_to_wait_is_not() {
    let mut blocked = Rig::new(Request).blocked("web").plan(|plan| plan.evict_after = secs(3));
    assert_eq!(blocked.run_to(50).times("plan"), [0.0, 3.0]);
    assert_eq!(blocked.briefing().setbacks["default/web"], "its budget allows nothing");

    let mut running = Rig::new(Request).slow("run", 2).plan(|plan| plan.run("tell", "chat").retries = 0);
    assert_eq!(running.run_to(50).times("plan"), [0.0, 2.0]);
    assert!(running.briefing().results["tell"].ok);

    let mut hooked = Rig::new(TerminationHook).with(|rig| rig.hooks.clear());
    hooked.run_to(1).hooks.insert("termination-hook".into(), HookView { state: HookState::Waiting, expires: None });
    assert_eq!(hooked.run_to(50).times("plan"), [0.0]);
}

#[test]
fn they_are_asked_at_the_times_that_they_name_but_at_most_once_a_second() {
    let mut named = Rig::new(Request).plan(|plan| (plan.replan_at, plan.start_at) = (Some(at(7)), Some(at(9))));
    assert_eq!(named.run_to(50).times("plan"), [0.0, 7.0, 9.0]);
    let mut eager = idle().policy(|drain, plan| plan.replan_at = Some(drain.now + Duration::millis(1)));
    assert_eq!(eager.run_to(3).times("plan"), [0.0, 1.0, 2.0, 3.0]);
}

#[test]
fn the_cordon_waits_two_seconds_at_most_for_the_pods_to_be_listed() {
    let mut rig = Rig::new(Spot).with(|rig| rig.pod_watch_works = false);
    assert_eq!((rig.run_to(10).first("mark"), rig.message()), (Some(2.0), "waiting to list the node's pods"));
}

#[test]
fn no_pod_moves_on_a_plan_that_a_reload_has_overtaken() {
    let mut rig = Rig::new(Request).plan(|plan| plan.evict_after = secs(12));
    rig.run_to(10).reload(|plan| how(plan, "web").stay = true);
    rig.script("plan", 5, None);
    assert_eq!((rig.run_to(50).times("evict"), rig.finished()), (vec![], Some(15.0)));
}

#[test]
fn with_a_policy_failing_the_last_good_plan_stands() {
    for failing in [0, 1] {
        let mut rig = Rig::new(Maintenance).plan(|plan| plan.start_at = Some(at(500)));
        rig.run_to(10).reload(|_| {});
        rig.failing_policy = Some(failing);
        assert_eq!((rig.run_to(1000).started(), rig.reported(Reason::PolicyFailed)), (Some(500.0), vec![10.0]));
        rig.reload(|_| {});
        rig.failing_policy = None;
        assert!(rig.run_to(1001).status().journal.setbacks.is_empty());
    }
}

#[test]
fn it_stands_only_while_the_policies_are_shown_nothing_that_it_was_made_without() {
    let cases: [(&str, RigChange, bool); 6] = [
        ("a reload", |rig| rig.reload(|_| {}), true),
        ("a new pod", |rig| rig.put_pod(Pod::named("db")), false),
        ("a label", |rig| rig.put_pod(Pod::named("web").with_label("role", "primary")), false),
        ("a run's result", |rig| _ = rig.run_to(25), false),
        ("a pod that is no longer Ready", |rig| rig.put_pod(Pod { ready: false, ..Pod::named("web") }), false),
        ("a new leader", Rig::crash, false),
    ];
    for (what, change, stands) in cases {
        let mut rig =
            Rig::new(Request).slow("run", if what == "a run's result" { 20 } else { 9000 }).plan(move |plan| {
                (plan.evict_after, plan.follow) = (secs(100), what.contains("Ready"));
                plan.run("ask", "storage");
            });
        rig.run_to(10).failing_policy = Some(1);
        change(&mut rig);
        assert_eq!(rig.run_to(1000).first("evict").is_some(), stands, "{what}");
        assert_eq!(rig.condition("Held"), (!stands).then_some("NoPlan"), "{what}");
    }
}

#[test]
fn a_failing_policy_never_grants_a_bypass_and_a_sound_one_can_still_take_it_away() {
    // Whether the plan bypasses before the reload, whether it would after, and which policy fails then.
    let cases = [(false, true, 1, false), (true, false, 1, false), (true, true, 1, true), (true, false, 0, true)];
    for (before, after, failing, deletes) in cases {
        let mut rig = Rig::new(Spot).blocked("web").plan(move |plan| plan.bypass_budgets = before);
        rig.run_to(10).reload(move |plan| plan.bypass_budgets = after);
        rig.failing_policy = Some(failing);
        assert_eq!(rig.run_to(200).first("delete").is_some(), deletes, "{before}, {after}, {failing}");
    }
    let mut never_good = Rig::new(Spot).blocked("web").plan(|plan| plan.bypass_budgets = true);
    never_good.failing_policy = Some(1);
    assert_eq!((never_good.run_to(200).first("evict"), never_good.first("delete")), (Some(0.0), None));
}

#[test]
fn a_new_notice_overtakes_the_standing_plan() {
    for failing in [0, 1] {
        let mut rig = Rig::new(Maintenance).plan(|plan| {
            plan.start_at = (plan.cause == "maintenance").then(|| at(5000));
        });
        rig.run_to(10).notify(Spot);
        rig.failing_policy = Some(failing);
        assert_eq!(
            (rig.run_to(20).started(), rig.stored.cause.as_str(), rig.stored.provisional),
            (Some(10.0), "spot", true)
        );
    }
}

#[test]
fn policies_that_have_given_no_good_plan_are_asked_every_thirty_seconds() {
    let mut rig = Rig::new(Rebalance).with(|rig| rig.failing_policy = Some(0));
    rig.on(at(40), |rig| rig.failing_policy = None);
    assert_eq!((rig.run_to(200).times("plan"), rig.started()), (vec![0.0, 30.0, 60.0], Some(60.0)));
    assert_eq!(rig.said(Reason::PolicyFailed), ["policy default failed: it panicked"]);
}

#[test]
fn an_arriving_node_is_not_drained_whatever_the_policies_say() {
    let mut rig = Rig::new(LaunchHook).target("front").plan(|plan| plan.terminate = Some(Terminate::default()));
    assert_eq!(
        rig.run_to(50).order(&["mark", "evict", "deregister", "terminate", "answer"]),
        ["answer continue launch-hook"]
    );
}

#[test]
fn a_pod_is_told_of_each_warning_once() {
    let warn = |text: &'static str| {
        move |plan: &mut Plan| (how(plan, "web").warning, plan.evict_after) = (text.into(), secs(99))
    };
    let mut rig = Rig::new(Request).pod(Pod::named("db")).plan(warn("no such wave"));
    rig.run_to(1).reload(warn("no such wave"));
    rig.run_to(2).reload(warn("no such grace"));
    assert_eq!(
        rig.run_to(3).said(Reason::AnnotationIgnored),
        ["default/web: no such wave", "default/web: no such grace"]
    );
}
