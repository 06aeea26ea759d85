//! The table in `docs/reference/notices.md`, row by row.

use ebbtide_sdk::NoticeKind::*;
use ebbtide_sdk::testing::NOW;
use ebbtide_sdk::*;

use crate::{admit, drain_with, limits, plan};

fn drains_now(plan: &Plan) -> bool {
    let balancers = &plan.load_balancers;
    plan.start_at.is_none() && plan.marks.cordon && plan.evict && balancers.exclude && balancers.deregister
}

#[test]
fn a_reclaimed_instance_drains_now_and_may_pass_budgets_ten_seconds_before_a_pods_grace() {
    for kind in [Spot, CapacityReclaim] {
        let plan = plan("", &Drain::caused_by(kind.clone()));

        assert!(drains_now(&plan) && plan.bypass_budgets && plan.groups.is_empty(), "{plan:?}");
        assert_eq!((plan.haste, plan.margin), (Duration::minutes(2), Duration::seconds(10)));
        assert_eq!(plan.marks.labels["ebbtide.dev/leaving"], kind.as_str());
        assert_eq!(plan.expire[&plan.cause], NOW + Duration::minutes(17));
    }
}

#[test]
fn a_late_spot_warning_keeps_the_deadline_of_its_own_time() {
    let mut drain = Drain::caused_by(Spot);
    drain.now = NOW + Duration::seconds(90);

    let plan = plan("", &drain);

    assert_eq!(plan.reason, "spot: drain by 2026-03-10T14:07:00.000Z");
    assert!(drain.now + plan.timeout >= NOW + Duration::minutes(2), "{plan:?}");
}

#[test]
fn a_termination_hook_drains_for_half_an_hour_and_continues_however_that_ends() {
    let plan = plan("", &Drain::caused_by(TerminationHook));

    assert!(drains_now(&plan) && plan.bypass_budgets && plan.mark_early && plan.expire.is_empty(), "{plan:?}");
    assert_eq!((plan.timeout, plan.haste), (Duration::minutes(30), Duration::minutes(15)));
    assert_eq!((plan.hook_result, plan.hook_result_on_failure), (HookResult::Continue, HookResult::Continue));
}

#[test]
fn a_hook_without_a_node_waits_a_minute_for_it_unless_it_leaves_the_warm_pool() {
    let mut drain = Drain::caused_by(TerminationHook);
    drain.node = None;
    assert_eq!(plan("", &drain).await_node, Duration::minutes(1));

    drain.notices[0].hook.as_mut().unwrap().origin = Some("WarmPool".into());
    assert_eq!(plan("", &drain).await_node, Duration::ZERO);
}

#[test]
fn a_hook_that_auto_scaling_does_not_know_is_drained_as_spot_by_the_horizons_deadline() {
    let mut drain = drain_with(TerminationHook, |it| it.hook.as_mut().unwrap().state = HookState::Unrecognised);
    (drain.now, drain.horizon.deadline) = (NOW + Duration::seconds(30), Some(NOW + Duration::seconds(100)));

    let plan = plan("notice.spot.margin = '3s'", &drain);

    assert!(drains_now(&plan) && plan.bypass_budgets, "{plan:?}");
    assert_eq!((plan.timeout, plan.margin, plan.priority), (Duration::seconds(70), Duration::seconds(3), 100));
}

#[test]
fn advice_is_ignored_unless_its_own_table_asks_and_then_expires_and_passes_no_budget() {
    for (kind, lasts) in [(Rebalance, Duration::minutes(30)), (HealthIssue, Duration::hours(24))] {
        let (arrival, mut drain) = (Arrival::of(kind.clone()), Drain::caused_by(kind.clone()));
        drain.fleet_size = 40;
        assert_eq!(admit("", &arrival), (Owner::Ours, false));
        assert_eq!(admit("notice.all.action = 'drain'", &arrival), (Owner::Ours, false));

        for action in ["cordon", "drain"] {
            let text = format!("notice.{kind}.action = '{action}'");
            let plan = plan(&text, &drain);

            assert_eq!(admit(&text, &arrival), (Owner::Ours, true));
            assert!(plan.marks.cordon && !plan.bypass_budgets && plan.groups["share"].while_out_of_service);
            let balancers = &plan.load_balancers;
            assert_eq!([plan.evict, balancers.exclude, balancers.deregister], [action == "drain"; 3]);
            assert_eq!((plan.expire[&plan.cause], limits(&plan)), (NOW + lasts, vec![("share", 4)]));
        }
    }
}

#[test]
fn maintenance_drains_an_hour_ahead_one_node_at_a_time() {
    let mut drain = Drain::caused_by(Maintenance);
    let window = drain.deadline().unwrap();

    let ahead = plan("", &drain);
    drain.now = window - Duration::hours(1);
    let due = plan("", &drain);

    assert_eq!((ahead.start_at, ahead.replan_at, ahead.mark_early), (Some(drain.now), Some(drain.now), false));
    assert!(drains_now(&due) && due.bypass_budgets, "{due:?}");
    assert_eq!((due.haste, limits(&due)), (Duration::minutes(10), vec![("maintenance", 1)]));
}

#[test]
fn a_reboot_is_over_with_its_window_and_a_retirement_two_weeks_after_its_date() {
    let window = Notice::of(Maintenance).deadline.unwrap();
    let lasts = |text: &str, fate: Fate, end: Option<Duration>| {
        let drain = drain_with(Maintenance, |it| (it.fate, it.window_end) = (fate, end.map(|end| window + end)));
        plan(text, &drain).expire["maintenance"] - window
    };

    assert_eq!(lasts("", Fate::Reboot, Some(Duration::hours(3))), Duration::hours(3));
    assert_eq!(lasts("", Fate::Reboot, None), Duration::hours(2));
    assert_eq!(lasts("", Fate::Stop, Some(Duration::hours(3))), Duration::hours(14 * 24));
    assert_eq!(lasts("notice.maintenance.expire_after = '5h'", Fate::Stop, None), Duration::hours(5));
}

#[test]
fn an_instance_that_is_going_down_waits_for_nothing_whatever_else_was_said_of_it() {
    for kind in [Stopping, Terminated] {
        let alone = Drain::caused_by(kind.clone());
        assert_eq!(plan("", &alone).on_timeout, OnTimeout::Complete);

        for drain in [alone, Drain::caused_by(TerminationHook).with_notice(Notice::of(kind))] {
            let plan = plan("notice.all.max_per_zone = 1", &drain);

            assert!(drains_now(&plan) && !plan.bypass_budgets && plan.groups.is_empty(), "{plan:?}");
            assert_eq!((plan.timeout, plan.await_node), (Duration::ZERO, Duration::ZERO));
        }
    }
}

#[test]
fn a_request_drains_for_half_an_hour_and_fails_sooner_than_pass_a_budget() {
    let plan = plan("", &Drain::caused_by(Request));

    assert!(drains_now(&plan) && !plan.bypass_budgets && plan.terminate.is_none() && plan.expire.is_empty());
    assert_eq!((plan.timeout, plan.haste, plan.on_timeout), (Duration::minutes(30), Duration::ZERO, OnTimeout::Fail));
}

#[test]
fn a_requests_options_are_followed() {
    let options =
        [("timeout", "5m"), ("batch", "b"), ("parallel", "3"), ("terminate", ""), ("decrement", ""), ("hold", "")];
    let drain = drain_with(Request, |it| it.details = options.map(|(key, value)| (key.into(), value.into())).into());

    let plan = plan("", &drain);

    assert_eq!((plan.timeout, limits(&plan)), (Duration::minutes(5), vec![("batch/b", 3)]));
    assert_eq!((plan.start_at, plan.mark_early), (Some(NOW + Duration::minutes(2)), true));
    assert_eq!(plan.terminate.map(|how| (how.early, how.decrement)), Some((false, true)));
}

#[test]
fn a_request_that_shrinks_its_group_looks_for_room_first() {
    for (options, looks) in [(&["terminate", "decrement"][..], true), (&["terminate"], false)] {
        let drain =
            drain_with(Request, |it| it.details = options.iter().map(|key| ((*key).into(), String::new())).collect());
        assert_eq!(plan("", &drain).roll.is_some_and(|roll| roll.room_timeout.is_some()), looks, "{options:?}");
    }
}

#[test]
fn a_launch_continues_once_the_node_is_ready_and_is_never_drained() {
    let launch = plan("notice.all.taints = ['a:NoSchedule']", &Drain::caused_by(LaunchHook));
    let warming = drain_with(LaunchHook, |it| it.hook.as_mut().unwrap().destination = Some("WarmPool".into()));

    assert!(launch.await_ready && !launch.evict && !launch.load_balancers.exclude && !launch.load_balancers.deregister);
    assert_eq!(launch.marks, Marks::default());
    assert_eq!((launch.hook_result, launch.hook_result_on_failure), (HookResult::Continue, HookResult::Abandon));
    assert!(!plan("", &warming).await_ready);
}

#[test]
fn the_gravest_notice_that_is_due_leads_and_of_two_requests_the_later() {
    let lead = |kinds: [NoticeKind; 2]| {
        let [first, second] = kinds;
        plan("", &Drain::caused_by(first).with_notice(Notice::of(second))).cause
    };
    assert_eq!(lead([TerminationHook, Spot]), "spot");
    assert_eq!(lead([Request, TerminationHook]), "termination-hook");
    assert_eq!(lead([Maintenance, Request]), "request");

    let mut later = Notice::of(Request);
    (later.key, later.time) = ("later".into(), NOW + Duration::seconds(1));
    assert_eq!(plan("", &Drain::caused_by(Request).with_notice(later)).cause, "later");
}

#[test]
fn a_hook_that_joins_a_running_drain_gets_its_own_half_hour() {
    let mut drain = Drain::caused_by(TerminationHook);
    drain.started = Some(NOW - Duration::minutes(25));

    assert_eq!(plan("", &drain).timeout, Duration::minutes(55));
}

#[test]
fn no_more_nodes_of_a_roll_drain_at_once_than_may_surge() {
    for (surge, expected) in [("auto", (4, 4)), ("2", (2, 2)), ("8", (4, 8)), ("0", (4, 0))] {
        let mut drain = Drain::caused_by(NoticeKind::Request);
        drain.notices[0].details.extend([("parallel", "4"), ("surge", surge)].map(|(k, v)| (k.into(), v.into())));
        let plan = plan("", &drain);
        assert_eq!((plan.groups["batch/request"].limit, plan.roll.unwrap().surge), expected, "{surge}");
    }
}
