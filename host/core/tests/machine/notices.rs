//! What ends a notice.

use crate::rig::*;

const BACK: Option<&str> = Some("the instance is back");

fn stopping(kind: NoticeKind) -> Notice {
    Notice { fate: Fate::Stop, ..Notice::of(kind) }
}

fn ignored(rig: &mut Rig, kind: NoticeKind) {
    rig.notify(kind.clone());
    rig.entry(kind).ignored = true;
}

#[test]
fn each_way_in_which_a_drained_nodes_notice_ends() {
    let cancel: RigChange = |rig| rig.spec.cancel = true;
    let delete: RigChange = |rig| rig.spec.deleted = Some(rig.now);
    let uncordon: RigChange = |rig| rig.node().cordoned = false;
    let restart: RigChange = |rig| rig.instance.as_mut().unwrap().launched = rig.now;
    let reboot: RigChange = |rig| rig.node().boot_id = "second".into();
    let running: RigChange = |rig| ignored(rig, Running);
    let launch: RigChange = |rig| ignored(rig, LaunchHook);
    let in_service: RigChange = |rig| rig.lifecycle = Some("InService".into());
    let cases = [
        (Notice::of(Rebalance), cancel, Some("cancelled")),
        (Notice::of(Spot), cancel, Some("cancelled")),
        (Notice::of(TerminationHook), cancel, None),
        (stopping(TerminationHook), cancel, Some("cancelled")),
        (Notice::of(Spot), delete, Some("cancelled")),
        (Notice::of(Request), uncordon, Some("cancelled")),
        (Notice::of(Spot), uncordon, None),
        (maintenance(Fate::Stop, 3000), uncordon, None),
        (maintenance(Fate::Reboot, 3000), uncordon, Some("cancelled")),
        (Notice::of(Rebalance), |rig| rig.entry(Rebalance).withdrawn = true, Some("withdrawn")),
        (Notice::of(Spot), restart, BACK),
        (Notice::of(Request), restart, None),
        (maintenance(Fate::Reboot, 50), reboot, BACK),
        (maintenance(Fate::Reboot, 100), reboot, None),
        (Notice::of(Rebalance), reboot, BACK),
        (Notice::of(Request), reboot, None),
        (Notice::of(TerminationHook), reboot, None),
        (stopping(Spot), running, BACK),
        (Notice::of(Spot), running, None),
        (Notice::of(Rebalance), running, None),
        (maintenance(Fate::Stop, 1000), running, None),
        (stopping(Spot), launch, BACK),
        (Notice { fate: Fate::Unknown, ..Notice::of(TerminationHook) }, launch, BACK),
        (Notice::of(Rebalance), launch, None),
        (stopping(TerminationHook), in_service, BACK),
        (Notice::of(TerminationHook), in_service, None),
    ];
    for (index, (notice, change, over)) in cases.into_iter().enumerate() {
        let mut rig = Rig::of(notice.clone());
        change(rig.run_to(50));
        assert_eq!(rig.run_to(200).over(notice.kind), over, "case {index}");
        assert_eq!(rig.node().cordoned, over.is_none(), "case {index}");
    }
}

#[test]
fn a_reboot_counts_only_once_the_node_is_ready_and_if_it_was_drained_for_that_notice() {
    let mut rig = Rig::new(Rebalance);
    let node = rig.run_to(10).node();
    (node.boot_id, node.ready) = ("second".into(), false);
    assert_eq!(rig.run_to(20).over(Rebalance), None);
    rig.notify(HealthIssue);
    rig.reload(|plan| plan.cause = "rebalance".into());
    rig.node().ready = true;
    rig.run_to(20);
    assert_eq!((rig.over(Rebalance), rig.over(HealthIssue)), (BACK, None));
}

#[test]
fn a_start_that_was_announced_no_later_than_the_notice_is_no_return() {
    let mut rig = Rig::of(stopping(Spot)).with(|rig| ignored(rig, Running));
    rig.instance.as_mut().unwrap().launched = at(0);
    assert_eq!(rig.run_to(50).over(Spot), None);
}

#[test]
fn a_waiting_hook_outlasts_a_cancellation_and_a_deletion() {
    let mut rig = Rig::new(TerminationHook).blocked("web").with(|rig| rig.notify(Rebalance));
    rig.run_to(10);
    (rig.spec.cancel, rig.spec.deleted) = (true, Some(at(10)));
    rig.run_to(100);
    assert_eq!((rig.over(TerminationHook), rig.over(Rebalance), rig.phase()), (None, None, Phase::Draining));
}

#[test]
fn a_sure_end_that_comes_after_a_deletion_is_still_drained_for() {
    for (kind, after, over) in [(Spot, 1, Some("cancelled")), (Spot, 2, None), (Rebalance, 2, Some("cancelled"))] {
        let mut rig = Rig::new(kind.clone()).with(|rig| (rig.spec.deleted, rig.now) = (Some(at(0)), at(after)));
        assert_eq!(rig.run_to(10).over(kind), over);
    }
}

#[test]
fn lifting_the_cordon_calls_a_drain_off_only_once_it_has_finished_whoever_set_the_cordon() {
    let foreign = Rig::new(Request).with(|rig| rig.node().cordoned = true);
    for (mut rig, over) in [(Rig::new(Request).blocked("web"), None), (foreign, Some("cancelled"))] {
        rig.run_to(10).node().cordoned = false;
        assert_eq!(rig.run_to(20).over(Request), over);
        assert_eq!(rig.node().cordoned, over.is_none());
    }
}

#[test]
fn a_notice_expires_by_its_plan_only_while_the_instance_is_up() {
    for (ready_at, restored) in [(0, 300.0), (444, 444.0)] {
        let mut rig = Rig::new(Rebalance).plan(|plan| plan.expire = [("rebalance".into(), at(300))].into());
        rig.node().ready = false;
        rig.on(at(ready_at), |rig| rig.node().ready = true);
        assert_eq!(rig.run_to(1000).reported(Reason::NoticeOver), [restored]);
        assert_eq!(rig.said(Reason::NoticeOver), ["rebalance notice: expired"]);
    }
}

#[test]
fn the_host_has_limits_of_its_own_for_a_hook_that_came_to_nothing_and_for_a_notice_with_no_plan() {
    for (lifecycle, over) in [("InService", vec![900.0]), ("Terminating:Wait", vec![])] {
        let mut rig = Rig::new(TerminationHook).with(|rig| rig.lifecycle = Some(lifecycle.into()));
        rig.hook(TerminationHook).state = HookState::Foreign;
        assert_eq!(rig.run_to(2000).reported(Reason::NoticeOver), over);
    }
    let mut rig = Rig::new(Rebalance).with(|rig| rig.failing_policy = Some(0));
    rig.run_to(1).now = at(86_300);
    assert_eq!(rig.run_to(86_500).reported(Reason::NoticeOver), [86_400.0]);
}

#[test]
fn a_notice_is_announced_once_unless_it_is_ignored_and_is_forgotten_with_its_entry() {
    let mut rig = Rig::new(Spot).with(|rig| ignored(rig, Rebalance));
    rig.run_to(10).crash();
    assert_eq!(rig.run_to(20).said(Reason::NoticeReceived), [format!("spot notice from queue, deadline {}", at(120))]);
    assert_eq!((rig.over(Rebalance), rig.reported(Reason::NoticeOver)), (Some("ignored"), vec![]));
    rig.spec.notices.remove("rebalance");
    assert_eq!(Vec::from_iter(rig.run_to(30).stored.notices.keys()), ["spot"]);
}

#[test]
fn a_notice_that_came_after_the_drains_deletion_is_called_off_once_the_instance_has_stopped() {
    let mut rig = Rig::new(Request).blocked("other").slow("mark", 5);
    rig.run_to(1).spec.deleted = Some(at(1));
    rig.run_to(3).record(Notice { time: at(3), fate: Fate::Stop, ..Notice::of(Spot) });
    assert_eq!(rig.run_to(100).over(Spot), None);
    rig.power(InstanceState::Stopped);
    assert_eq!(rig.run_to(300).over(Spot), Some("cancelled"));
}

#[test]
fn a_cancel_that_a_hook_has_held_up_takes_effect_as_soon_as_that_is_answered() {
    let mut rig = Rig::new(Request).slow("store", 3);
    rig.notify(TerminationHook);
    rig.entry(TerminationHook).notice.fate = Fate::Stop;
    rig.on(at(1), |rig| rig.spec.cancel = true);
    let answered = rig.run_to(100).first("answer continue");
    assert_eq!((answered.is_some(), rig.reported(Reason::NoticeOver)), (true, Vec::from_iter(answered).repeat(2)));
}
