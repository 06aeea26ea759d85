//! What a round has cost.

use crate::rig::*;

fn accounts(rig: &Rig) -> Vec<Account> {
    let account = |effect: &Effect| if let Effect::Account(it, _) = effect { (**it).clone() } else { unreachable!() };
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

fn reasons(account: &Account) -> Vec<&str> {
    account.timeline.iter().map(|moment| moment.reason.as_str()).collect()
}

#[test]
fn the_account_says_who_let_which_pod_go_past_what() {
    let mut rig = Rig::new(Request).blocked("web");
    let let_go = LetGo { by: "ana".into(), round: 1, pod: Some("default/web".into()), run: None };
    rig.run_to(10).spec.let_go.insert("1".into(), let_go);
    rig.run_to(100);
    let [account] = &accounts(&rig)[..] else { panic!() };
    let notable = Vec::from_iter(account.timeline.iter().filter(|it| it.is_notable()).map(|it| &it.message));
    assert_eq!(
        notable,
        ["ana let pod default/web go", "deleted default/web, as it is let go: its budget allows nothing"]
    );
}

#[test]
fn a_reply_that_comes_after_its_pod_has_gone_is_in_the_account_though_the_next_round_follows_at_once() {
    let mut rig = Rig::new(Request).blocked("web").slow("delete", 3).slow("account", 20);
    let let_go = LetGo { by: "ana".into(), round: 1, pod: Some("default/web".into()), run: None };
    rig.run_to(10).spec.let_go.insert("1".into(), let_go);
    rig.run_to(11).pods.retain(|_, pod| pod.name != "web");
    rig.run_to(15).entry(Request).withdrawn = true;
    rig.run_to(16).notify(Spot);
    rig.run_to(100);

    let last = accounts(&rig).into_iter().rfind(|it| it.round == 1).unwrap();
    let said = "deleted default/web, as it is let go: its budget allows nothing";
    assert!(last.timeline.iter().any(|it| it.message == said), "{:#?}", last.timeline);
}

#[test]
fn a_finished_drain_stays_so_in_its_account_when_it_is_undone_and_is_counted_once() {
    let mut rig = Rig::new(Request).replicas(1).starting_in(21);
    rig.run_to(100).entry(Request).withdrawn = true;
    rig.run_to(200);
    assert_eq!(rig.phase(), Phase::Cancelled);
    let told = Vec::from_iter(accounts(&rig).into_iter().map(|it| (it.phase, it.restored)));
    assert_eq!(told, [(Phase::Completed, None), (Phase::Completed, Some(at(100)))]);
    let Effect::Account(_, again) = rig.effects("account")[1] else { unreachable!() };
    assert_eq!(*again, Uncounted::default());
}

#[test]
fn a_round_that_is_drained_again_counts_its_first_outage_once() {
    let mut rig = Rig::new(Request).replicas(1).starting_in(21);
    rig.run_to(100).put_pod(Pod::named("late"));
    rig.notify(TerminationHook);
    rig.run_to(300);
    let counted = |it: &&Effect| if let Effect::Account(_, it) = it { (it.is_new, it.down) } else { unreachable!() };
    assert_eq!(Vec::from_iter(rig.effects("account").iter().map(counted)), [(true, secs(21)), (false, secs(0))]);
}

#[test]
fn each_round_has_its_own_timeline() {
    let mut rig = Rig::new(Request).blocked("web");
    rig.run_to(10).entry(Request).withdrawn = true;
    rig.run_to(20).cluster.budgets.clear();
    rig.notify(Spot);
    rig.run_to(100);
    let [first, second] = &accounts(&rig)[..] else { panic!() };
    assert!(reasons(first).contains(&"EvictionBlocked") && reasons(first).ends_with(&["Restored", "DrainCancelled"]));
    assert_eq!(reasons(second), ["NoticeReceived", "DrainStarted", "Cordoned", "Drained", "DrainCompleted"]);
}

#[test]
fn a_drain_that_was_only_ever_held_has_an_account() {
    let mut rig = Rig::new(Request).plan(|plan| _ = plan.hold("a freeze"));
    rig.run_to(10).entry(Request).withdrawn = true;
    assert!(reasons(&accounts(rig.run_to(20))[0]).contains(&"DrainHeld"));
}

#[test]
fn pods_by_the_hundred_push_nothing_else_out_of_the_timeline_and_are_all_counted() {
    let names = Vec::from_iter((0..100).map(|number| format!("pod-{number}")));
    let rig = names.iter().fold(Rig::new(Spot), |rig, name| rig.pod(Pod::named(name)).blocked(name));
    let mut rig = rig.plan(|plan| (plan.bypass_budgets, plan.haste) = (true, secs(120)));
    let account = accounts(rig.run_to(200)).remove(0);
    let count = |reason| account.timeline.iter().filter(|it| it.reason == reason).map(|it| 1 + it.more).sum::<u32>();
    assert_eq!(["NoticeReceived", "EvictionBlocked", "BudgetBypassed", "Drained"].map(count), [1, 100, 100, 1]);
    assert_eq!(account.timeline.len(), 64);
}

#[test]
fn a_job_is_a_cost_if_it_has_failed_or_cannot_be_read() {
    for (outcome, cost) in [
        (Done, None),
        (Outcome::JobFailed("BackoffLimitExceeded".into()), Some((Some("BackoffLimitExceeded"), Some(false)))),
        (refused(), Some((None, None))),
        (failed(), Some((None, None))),
    ] {
        let mut rig = Rig::new(Request).pod(Pod::named("report-x").with_controller("Job", "report"));
        rig.script("read-job", 1, Some(outcome));
        let [account] = &accounts(rig.run_to(100))[..] else { panic!() };
        assert_eq!(account.workloads.first().map(|it| (it.failed.as_deref(), it.back)), cost);
    }
}

#[test]
fn a_job_is_read_once_its_pod_has_gone_while_another_pod_holds_the_drain_up() {
    let mut rig = Rig::new(Request).blocked("web").pod(Pod::named("report-x").with_controller("Job", "report"));
    rig.script("read-job", 1, Some(Outcome::JobFailed("BackoffLimitExceeded".into())));
    assert_eq!((rig.run_to(100).phase(), rig.times("read-job")), (Phase::Draining, vec![5.0]));
    assert_eq!(rig.reported(Reason::JobFailed), [6.0]);
}

#[test]
fn a_job_is_read_again_when_its_retry_has_been_stopped_too() {
    let pod = |name| Pod::named(name).with_controller("Job", "report");
    let mut rig = Rig::new(Request).blocked("web").pod(pod("report-x"));
    rig.run_to(20).script("read-job", 1, Some(Outcome::JobFailed("BackoffLimitExceeded".into())));
    rig.put_pod(pod("report-y"));
    assert_eq!(rig.run_to(100).reported(Reason::JobFailed).len(), 1);
}

#[test]
fn what_another_tool_did_unseen_is_said_not_to_be_known() {
    for (tool, has_pods, is_said) in
        [(Drainer::Autoscaler, true, true), (CORDONING, false, true), (CORDONING, true, false)]
    {
        let mut rig = Rig::new(TerminationHook).marked_by(tool);
        rig.pods.retain(|_, _| has_pods);
        assert_eq!(reasons(&accounts(rig.run_to(100))[0]).contains(&"NotFollowed"), is_said, "{tool} {has_pods}");
    }
}

#[test]
fn a_pod_that_its_drainer_leaves_to_end_with_the_node_is_a_cost() {
    let mut rig = Rig::default().replicas(1).pod(Pod::named("other")).marked_by(Drainer::Karpenter);
    rig.ask(Drainer::Karpenter, "other");
    rig.spec.notices.values_mut().for_each(|entry| entry.notice.deadline = Some(at(120)));
    rig.run_to(3).insist(Drainer::Karpenter, "other", true);
    rig.stop(Pod::named("other").uid, None);
    rig.on(at(121), |rig| rig.stop(rig.pods.keys().next().unwrap().clone(), None));
    assert!(accounts(rig.run_to(400))[0].workloads.iter().any(|cost| cost.name == "shop" && cost.was_down()));
}

#[test]
fn an_outage_is_on_record_however_late_the_watches_show_the_eviction() {
    // A refused relabelling is undone beside the eviction. After 5 s, the pod is read.
    for (may_relabel, pods_lag) in [(true, 1.0), (false, 1.0), (true, 5.1), (false, 5.1)] {
        let rig = Rig::new(Request).replicas(1).starting_in(21).each_pod(|how| how.replace_first = true);
        let mut rig = rig.answering("unlabel", refused()).answering("evict", Done).answering("read-pod", Done);
        (rig.cluster.may_relabel, rig.stop_time, rig.workload_lag) = (may_relabel, secs(0), secs(2));
        rig.on(at(pods_lag), |rig| rig.stop(rig.pods.keys().next().unwrap().clone(), None));

        rig.run_to(100);

        let cost = accounts(&rig).pop().unwrap().workloads.remove(0);
        assert_eq!((cost.lowest_ready, cost.seconds_down), (Some(0), 19.0), "{may_relabel}, {pods_lag}");
    }
}

#[test]
fn a_gap_is_on_record_although_it_began_and_ended_between_two_looks_at_the_workload() {
    for (elsewhere, down) in [(0, 21.0), (2, 0.0)] {
        let mut rig = Rig::new(Request).replicas(1).elsewhere(elsewhere, true).starting_in(21).slow("evict", 2);
        rig.on(at(1), |rig| rig.cluster.workload_lookup = Lookup::Loading);
        rig.on(at(40), |rig| rig.cluster.workload_lookup = Lookup::Loaded(()));

        rig.run_to(100);

        let cost = accounts(&rig).pop().unwrap().workloads.remove(0);
        assert_eq!((cost.lowest_ready, cost.seconds_down), (Some(elsewhere), down));
    }
}

#[test]
fn a_successor_that_came_up_unseen_before_the_eviction_left_no_gap() {
    let mut rig = Rig::new(Spot).replicas(1).relabelling().starting_in(21).each_pod(|how| how.replace_first = true);
    rig.on(at(0), |rig| rig.script("unlabel", 2, None));
    rig.on(at(1), |rig| rig.cluster.workload_lookup = Lookup::Loading);
    rig.on(at(110), |rig| rig.cluster.workload_lookup = Lookup::Loaded(()));

    assert!(rig.run_to(200).first("evict") > Some(30.0));

    let cost = accounts(&rig).pop().unwrap().workloads.remove(0);
    assert_eq!((cost.lowest_ready, cost.seconds_down), (Some(1), 0.0));
}
