//! Undoing a round, taking it up again, and opening the next.

use crate::rig::*;

const UNDOING: [&str; 2] = ["mark -cordon", "register"];

fn announcing(plan: &mut Plan) {
    plan.run("tell", "chat");
}

#[test]
fn a_cancelled_drain_takes_its_marks_off_before_it_registers_its_targets() {
    let mut rig = Rig::new(Request).blocked("web").target("front").slow("mark -cordon", 3);
    rig.run_to(20).spec.cancel = true;
    assert_eq!((rig.run_to(22).phase(), rig.message()), (Phase::Restoring, "cancelled"));
    assert_eq!(rig.run_to(30).order(&UNDOING), ["mark -cordon -exclude", "register front"]);
    assert_eq!(
        (rig.first("register"), rig.stored.phase, rig.stored.roster.pods_left),
        (Some(23.0), Phase::Cancelled, 0)
    );
    assert_eq!(["Restored", "Cordoned", "Drained"].map(|name| rig.stored.is(name)), [true, false, false]);
    assert_eq!(
        rig.said(Reason::Restored),
        ["undid our changes to the Node and registered the targets again: cancelled"]
    );
    assert!(rig.stored.journal.setbacks.is_empty() && rig.stored.deadline.is_none());
}

#[test]
fn a_finished_drain_stays_completed_unless_somebody_called_it_off() {
    let cases: [(_, RigChange, _); 4] = [
        (Rebalance, |rig| rig.spec.cancel = true, Phase::Cancelled),
        (Request, |rig| rig.entry(Request).withdrawn = true, Phase::Cancelled),
        (Rebalance, |rig| rig.entry(Rebalance).withdrawn = true, Phase::Completed),
        (Rebalance, |rig| rig.node().boot_id = "second".into(), Phase::Completed),
    ];
    for (kind, change, phase) in cases {
        let mut rig = Rig::new(kind);
        change(rig.run_to(10));
        assert_eq!((rig.run_to(20).phase(), rig.reported(Reason::Restored)), (phase, vec![10.0]));
    }
}

#[test]
fn a_drain_that_changed_nothing_reports_no_restoring() {
    let mut rig = Rig::new(Maintenance).plan(|plan| plan.start_at = Some(at(500)));
    rig.run_to(10).spec.cancel = true;
    assert_eq!((rig.run_to(20).reported(Reason::DrainCancelled), rig.reported(Reason::Restored)), (vec![10.0], vec![]));
}

#[test]
fn restoring_ends_after_five_minutes_if_elb_refuses_and_the_target_stays_on_record() {
    let mut rig = Rig::new(Request).target("front").answering("register", failed());
    rig.run_to(20).spec.cancel = true;
    assert_eq!((rig.run_to(400).reached(|times| times.restored), rig.stored.changes.targets.len()), (Some(320.0), 1));
    assert!(rig.stored.journal.setbacks.contains_key("register") && rig.spec.finalizer);
    rig.script("register", 0, None);
    assert!(rig.run_to(500).stored.changes.targets.is_empty());
}

#[test]
fn restoring_does_not_end_while_a_mark_is_left() {
    let mut rig = Rig::new(Request).target("front").answering("mark -cordon", failed());
    rig.run_to(20).spec.cancel = true;
    assert_eq!(rig.run_to(2000).phase(), Phase::Restoring);
}

#[test]
fn a_notice_after_undoing_opens_a_new_round_with_its_own_runs() {
    let mut rig = Rig::new(Rebalance).plan(announcing);
    rig.run_to(10).entry(Rebalance).withdrawn = true;
    rig.run_to(20).stored.unreadable.insert("later".into(), 1.into());
    rig.stored.unknown = serde_json::json!({"later": [1]});
    rig.crash();
    rig.notify(Request);
    assert_eq!((rig.run_to(30).times("run"), rig.stored.round, rig.started()), (vec![0.0, 20.0], 2, Some(20.0)));
    assert_eq!((rig.stored.journal.timeline[0].time, rig.stored.unreadable.len()), (at(0), 1));
    assert_eq!(
        (rig.stored.unknown["later"][0].as_u64(), rig.reported(Reason::DrainStarted)),
        (Some(1), vec![0.0, 20.0])
    );
}

#[test]
fn slow_undoing_keeps_the_next_notice_waiting_a_minute_at_most_and_passes_on_what_is_left() {
    for (kind, starts) in [(HealthIssue, 80.0), (Spot, 25.0), (TerminationHook, 25.0)] {
        let mut rig = Rig::new(Rebalance).target("front").answering("mark -cordon", failed());
        rig.run_to(20).entry(Rebalance).withdrawn = true;
        rig.run_to(25).notify(kind);
        assert_eq!((rig.run_to(100).started(), rig.stored.round), (Some(starts), 2));
        assert!(rig.stored.changes.marks.cordon && rig.stored.changes.targets.len() == 1);
    }
}

#[test]
fn a_further_notice_has_a_drained_node_looked_at_again_with_no_run_repeated() {
    let mut rig = Rig::new(Rebalance).plan(announcing);
    rig.run_to(10).put_pod(Pod::named("late"));
    rig.run_to(20).notify(TerminationHook);
    assert_eq!((rig.run_to(30).times("evict late"), rig.times("answer")), (vec![20.0], vec![25.0]));
    assert_eq!((rig.times("run"), rig.stored.round, rig.reported(Reason::DrainStarted)), (vec![0.0], 1, vec![0.0]));
}

#[test]
fn a_failed_drain_starts_afresh_for_a_further_notice() {
    let mut rig = Rig::new(Rebalance).blocked("web").plan(|plan| plan.timeout = secs(20));
    rig.run_to(30).cluster.budgets.clear();
    rig.notify(Spot);
    assert_eq!((rig.run_to(60).phase(), rig.finished()), (Phase::Completed, Some(35.0)));
}

#[test]
fn a_cordon_that_becomes_a_drain_gets_a_round_of_its_own() {
    let mut rig = Rig::new(Rebalance).plan(|plan| plan.evict = plan.cause == "spot");
    rig.run_to(10).notify(Spot);
    assert_eq!((rig.run_to(20).times("evict"), rig.stored.round, rig.times("mark -cordon")), (vec![10.0], 2, vec![]));
}

#[test]
fn a_reload_turns_a_cordon_into_a_drain_in_a_round_of_its_own() {
    let mut rig = Rig::new(Rebalance).plan(|plan| plan.evict = false);
    assert_eq!(rig.run_to(10).phase(), Phase::Completed);
    rig.reload(|_| {});
    assert_eq!(
        (rig.run_to(30).times("evict"), rig.phase(), rig.times("mark -cordon")),
        (vec![10.0], Phase::Completed, vec![])
    );
    assert_eq!(rig.stored.round, 2);
}

#[test]
fn the_node_goes_back_into_service_if_only_a_notice_for_later_is_left() {
    for (start, restored) in [(5000, true), (0, false)] {
        let planning = move |plan: &mut Plan| plan.start_at = (plan.cause == "maintenance").then(|| at(start));
        let mut rig = Rig::new(Maintenance).blocked("web").plan(planning).with(|rig| rig.notify(Request));
        rig.run_to(10).entry(Request).withdrawn = true;
        assert_eq!(rig.run_to(20).first("mark -cordon"), restored.then_some(10.0));
        assert_eq!(rig.phase(), if restored { Phase::Scheduled } else { Phase::Draining });
    }
}

#[test]
fn a_drain_that_is_put_off_by_a_quarter_of_an_hour_is_undone_unless_a_pod_has_moved_and_the_deadline_has_not() {
    // By how much, whether a pod has moved, whether AWS has moved the deadline, and whether the node is marked early.
    let cases = [
        (900, false, false, false, true),
        (899, false, false, false, false),
        (900, true, false, false, false),
        (900, true, true, false, true),
        (900, false, false, true, false),
    ];
    for (by, moved, rescheduled, early, undone) in cases {
        let mut rig = Rig::of(maintenance(Fate::Reboot, 2000)).blocked(if moved { "other" } else { "web" });
        rig.run_to(2).reload(move |plan| (plan.start_at, plan.mark_early) = (Some(at(2 + by)), early));
        rig.entry(Maintenance).notice.deadline = Some(at(if rescheduled { 9000 } else { 2000 }));
        assert_eq!(!rig.run_to(20).node().cordoned, undone, "{by}, {moved}, {rescheduled}, {early}");
        assert_eq!(rig.phase() == Phase::Scheduled, undone);
    }
}

#[test]
fn a_node_that_is_sure_to_end_is_cordoned_and_emptied_again_if_something_uncordons_it() {
    let mut rig = Rig::new(Spot).target("front");
    rig.run_to(20).node().cordoned = false;
    rig.put_pod(Pod::named("late"));
    assert_eq!((rig.run_to(40).times("mark +cordon"), rig.times("evict late")), (vec![0.0, 20.0], vec![20.0]));
    assert!(rig.order(&UNDOING).is_empty());
}

#[test]
fn a_pod_that_lands_while_the_release_waits_is_moved_before_the_hook_is_answered() {
    let waiting = |plan: &mut Plan| plan.run("last", "job").at(Stage::PreRelease).blocking = true;
    let mut rig = Rig::new(TerminationHook).plan(waiting).slow("run", 20);
    assert_eq!(rig.run_to(23).phase(), Phase::Releasing);
    let deadline = rig.status().deadline;
    rig.node().cordoned = false;
    rig.put_pod(Pod::named("late"));
    assert_eq!((rig.run_to(24).times("evict late"), rig.status().deadline), (vec![23.0], deadline));
    assert_eq!((rig.run_to(100).times("answer"), rig.times("run")), (vec![28.0], vec![5.0]));
}

#[test]
fn a_node_that_is_uncordoned_after_its_timeout_and_stays_empty_is_terminated() {
    let mut rig = Rig::new(Request).slow("run", 50).plan(|plan| {
        plan.run("last", "job").at(Stage::PreRelease).blocking = true;
        (plan.timeout, plan.terminate) = (secs(20), Some(Terminate::default()));
    });
    rig.run_to(30).node().cordoned = false;
    assert_eq!((rig.run_to(100).times("terminate"), rig.phase()), (vec![55.0], Phase::Completed));
}

#[test]
fn a_drain_that_is_put_off_is_undone_also_if_its_cordon_has_just_been_lifted() {
    let mut rig = Rig::of(maintenance(Fate::Terminate, 2000)).target("front");
    assert_eq!(rig.run_to(100).phase(), Phase::Completed);
    rig.crash();
    rig.node().cordoned = false;
    rig.entry(Maintenance).notice.deadline = Some(at(9000));
    rig.reload(|plan| plan.start_at = Some(at(8000)));
    assert_eq!((rig.run_to(120).phase(), &rig.stored.changes), (Phase::Scheduled, &Changes::default()));
}

#[test]
fn a_node_that_registers_anew_after_its_drain_is_drained_again_if_it_is_to_end() {
    let mut rig = Rig::new(Spot);
    rig.on(at(30), |rig| {
        (rig.node().uid, rig.node().created, rig.node().cordoned) = ("anew".into(), at(30), false);
        rig.put_pod(Pod::named("late"));
    });
    assert_eq!(rig.run_to(100).times("evict late"), [30.0]);
}
