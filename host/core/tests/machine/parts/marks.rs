use crate::rig::*;

fn marking(plan: &mut Plan) {
    plan.load_balancers.exclude = false;
    plan.marks.labels.insert("label".into(), "ours".into());
    plan.marks.annotations.insert("note".into(), "ours".into());
    plan.marks.taints.insert("taint".into(), Taint::default());
}

#[test]
fn all_marks_go_on_in_one_patch_once_they_are_on_record_and_come_off_in_another() {
    let mut rig = Rig::new(Request).plan(marking).slow("store", 3);
    rig.run_to(20).spec.cancel = true;
    assert_eq!(
        rig.run_to(50).order(&["mark"]),
        ["mark +cordon +label +note +taint", "mark -cordon -label -note -taint"]
    );
    assert_eq!((rig.first("mark"), &rig.stored.changes.marks), (Some(3.0), &Marks::default()));
    assert_eq!(rig.said(Reason::Cordoned), ["cordoned"]);
}

#[test]
fn what_somebody_else_has_set_before_or_since_is_left_alone() {
    let mut rig = Rig::new(Request).plan(marking);
    rig.node().cordoned = true;
    rig.node().labels.insert("label".into(), "theirs".into());
    rig.run_to(20).node().annotations.insert("note".into(), "theirs".into());
    rig.node().taints.insert("taint".into(), Taint::new("theirs", TaintEffect::NoSchedule));
    rig.spec.cancel = true;
    assert_eq!((rig.run_to(50).phase(), rig.order(&["mark"])), (Phase::Cancelled, vec!["mark +note +taint"]));
    assert_eq!(rig.said(Reason::Cordoned), ["already cordoned by somebody else"]);
}

#[test]
fn a_new_value_goes_on_only_after_the_old_one_is_off() {
    let mut rig = Rig::new(Request).blocked("web").plan(marking);
    rig.run_to(10).reload(|plan| {
        marking(plan);
        plan.marks.labels.insert("label".into(), "new".into());
    });
    assert_eq!(rig.run_to(20).order(&["mark"])[1..], ["mark -label", "mark +label"]);
    assert!(rig.node().has_label("label", "new"));
}

#[test]
fn a_mark_that_keeps_being_removed_is_put_back_ten_times_a_second_at_most() {
    assert_eq!(Rig::new(Request).answering("mark", Done).run_to(0.3).times("mark"), [0.0, 0.1, 0.2, 0.3]);
}

#[test]
fn a_mark_whose_patch_seemed_to_fail_is_still_removed() {
    let mut rig = Rig::new(Request).answering("mark +cordon", failed());
    rig.run_to(1).spec.cancel = true;
    assert_eq!(rig.run_to(50).times("mark -cordon").len(), 1);
}

#[test]
fn marking_early_waits_for_neither_time_nor_turn_but_for_a_blocking_run_and_a_pause() {
    let early = |plan: &mut Plan| (plan.mark_early, plan.start_at) = (true, Some(at(500)));
    let gated = move |plan: &mut Plan| {
        early(plan);
        plan.run("gate", "job").at(Stage::Received).blocking();
    };
    let paused = |rig: &mut Rig| rig.cluster.brakes.pause = Some(Pause { until: Some(at(40)), ..pause() });
    let cases = [
        (Rig::new(Request).plan(early), 0.0),
        (Rig::new(Request).plan(gated).slow("run", 9), 9.0),
        (Rig::new(Request).plan(early).with(paused), 40.0),
    ];
    for (mut rig, cordoned) in cases {
        assert!(rig.run_to(cordoned).stored.is("Cordoned"));
        assert_eq!((rig.run_to(100).times("mark"), rig.phase()), (vec![cordoned], Phase::Scheduled));
    }
}

#[test]
fn the_out_of_service_taint_needs_the_plan_and_the_word_of_ec2_that_the_instance_is_off() {
    use InstanceState::*;
    for (planned, state, tainted) in
        [(true, Stopped, true), (true, Terminated, true), (true, Stopping, false), (false, Stopped, false)]
    {
        let mut rig = Rig::new(Request).with(|rig| rig.power(state.clone()));
        rig.reload(move |plan| (plan.out_of_service, plan.delete_node) = (planned, DeleteNode::Never));
        assert_eq!(rig.run_to(20).node().taints.contains_key(OUT_OF_SERVICE_TAINT), tainted, "{planned}, {state}");
    }
}

#[test]
fn a_new_leader_keeps_that_taint_until_ec2_says_that_the_instance_runs() {
    let mut rig =
        Rig::new(Request).plan(|plan| plan.out_of_service = true).with(|rig| rig.power(InstanceState::Stopped));
    rig.run_to(20).crash();
    rig.script("inspect", 9, None);
    rig.power(InstanceState::Running);
    assert_eq!(rig.run_to(50).times(&format!("mark -{OUT_OF_SERVICE_TAINT}")), [29.0]);
}

#[test]
fn a_drain_that_only_marks_ends_when_the_patch_has_landed_or_failed_three_times() {
    let marking = || Rig::new(Rebalance).plan(|plan| (plan.evict, plan.load_balancers.deregister) = (false, false));
    assert_eq!(marking().slow("mark", 7).run_to(50).finished(), Some(7.0));
    assert_eq!(marking().slow("store", 7).run_to(50).finished(), Some(7.0));
    assert_eq!(marking().answering("mark", failed()).run_to(50).finished(), Some(0.6));
}

#[test]
fn undoing_waits_for_a_node_that_cannot_be_read_and_not_for_one_that_is_gone() {
    for (node, phase) in [(Seen::Unknown, Phase::Restoring), (Seen::Absent, Phase::Cancelled)] {
        let mut rig = Rig::new(Request);
        rig.run_to(10).spec.cancel = true;
        rig.node = node;
        assert_eq!(rig.run_to(50).phase(), phase);
    }
}
