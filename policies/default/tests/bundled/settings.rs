//! The keys of `default.toml`.

use ebbtide_policy_default::{Bundled, Settings};
use ebbtide_sdk::NoticeKind::*;
use ebbtide_sdk::testing::NOW;
use ebbtide_sdk::*;

use crate::{limits, plan};

/// A change to a plan.
type Change = fn(&mut Plan);

const SPAN: Duration = Duration::seconds(77);

#[test]
fn each_key_changes_its_own_part_of_the_plan_and_nothing_else() {
    let changes: &[(&str, Change)] = &[
        ("on_timeout = 'complete'", |plan| plan.on_timeout = OnTimeout::Complete),
        ("bypass_budgets = false", |plan| (plan.bypass_budgets, plan.haste) = (false, Duration::ZERO)),
        ("haste = '77s'", |plan| plan.haste = SPAN),
        ("margin = '77s'", |plan| plan.margin = SPAN),
        ("expire_after = '77s'", |plan| plan.expire = [(plan.cause.clone(), NOW + SPAN)].into()),
        ("join_wait = '77s'", |plan| plan.await_node = SPAN),
        ("settle = '77s'", |plan| plan.evict_after = SPAN),
        ("priority = 7", |plan| plan.priority = 7),
        ("queue_timeout = '77s'", |plan| plan.queue_timeout = SPAN),
        ("stop_slack = '77s'", |plan| plan.stop_slack = SPAN),
        ("volume_timeout = '77s'", |plan| plan.volume_timeout = SPAN),
        ("exclude = false", |plan| plan.load_balancers.exclude = false),
        ("deregister = false", |plan| plan.load_balancers.deregister = false),
        ("target_timeout = '77s'", |plan| plan.load_balancers.timeout = SPAN),
        ("wait_for_pod_addresses = true", |plan| plan.load_balancers.pod_addresses = true),
        ("terminate_early = true", |plan| plan.terminate.insert(Terminate::default()).early = true),
        ("hook_result = 'abandon'", |plan| plan.hook_result = HookResult::Abandon),
        ("hook_result_on_failure = 'abandon'", |plan| plan.hook_result_on_failure = HookResult::Abandon),
        ("labels.a = 'b'", |plan| plan.marks.labels.extend([("a".into(), "b".into())])),
        ("annotations.a = 'b'", |plan| plan.marks.annotations.extend([("a".into(), "b".into())])),
        ("taints = ['a=b:NoExecute']", |plan| {
            plan.marks.taints.insert("a".into(), Taint::new("b", TaintEffect::NoExecute));
        }),
        ("await_replacement = '77s'", |plan| {
            let wanted = plan.replacement.insert(Replacement::default());
            (wanted.since, wanted.group, wanted.timeout) = (NOW, Some("workers".into()), SPAN);
        }),
        ("drain_timeout = '10m'", |plan| {
            (plan.timeout, plan.haste) = (Duration::minutes(10), Duration::minutes(5));
            plan.because("termination-hook: drain for up to 10m");
        }),
    ];
    let drain = Drain::caused_by(TerminationHook);
    for (line, change) in changes {
        let mut wanted = plan("", &drain);
        assert_eq!(plan(&format!("[notice.spot]\n{line}"), &drain), wanted, "{line} is for another kind");
        change(&mut wanted);
        assert_eq!(plan(&format!("[notice.termination-hook]\n{line}"), &drain), wanted, "{line}");
        assert_eq!(plan(&format!("[notice.all]\n{line}"), &drain), wanted, "{line} for all");
    }
}

#[test]
fn a_kinds_own_table_outranks_the_one_for_all() {
    let text = "notice.all.priority = 1\nnotice.spot.priority = 2";

    assert_eq!([Spot, Request, LaunchHook].map(|kind| plan(text, &Drain::caused_by(kind)).priority), [2, 1, 0]);
}

#[test]
fn limits_become_groups_and_a_share_of_a_small_fleet_is_one_node() {
    let text = "[notice.all]\nmax_parallel = 4\nmax_per_zone = 2\nmax_per_group = 3\nmax_share = 10";

    let plan = plan(text, &Drain::caused_by(TerminationHook));

    assert_eq!(limits(&plan), [("group/workers", 3), ("share", 1), ("termination-hook", 4), ("zone/us-east-1a", 2)]);
}

#[test]
fn ahead_and_what_becomes_of_the_node_can_be_set() {
    let drain = Drain::caused_by(Maintenance);

    let set = plan("delete_node = 'never'\nout_of_service = true\nnotice.maintenance.ahead = '3h'", &drain);

    assert_eq!(set.start_at, drain.deadline().map(|window| window - Duration::hours(3)));
    assert_eq!((set.delete_node, set.out_of_service), (DeleteNode::Never, true));
    let usual = plan("", &drain);
    assert_eq!((usual.delete_node, usual.out_of_service), (DeleteNode::AfterTermination, false));
}

#[test]
fn a_request_is_never_terminated_by_a_setting() {
    assert_eq!(plan("notice.all.terminate_early = true", &Drain::caused_by(Request)).terminate, None);
}

#[test]
fn runs_are_planned_for_the_kinds_and_nodes_that_they_name() {
    let text = "
        run.always = { stage = 'done', action = 'tell' }
        run.launch = { stage = 'received', action = 'tell', notices = ['launch-hook'] }
        [run.gpu]
        stage = 'post-drain'\naction = 'flush'\nnode_selector.gpu = 'yes'
        blocking = true\ntimeout = '77s'\nretries = 9\non_failure = 'hold'\nparams.a = 'b'";
    let names = |drain: Drain| Vec::from_iter(plan(text, &drain).runs.into_keys());
    assert_eq!(names(Drain::caused_by(Spot)), ["always"]);
    assert_eq!(names(Drain::caused_by(LaunchHook)), ["launch"]);

    let mut wanted = Plan::default();
    let run = wanted.run("gpu", "flush").at(Stage::PostDrain).blocking().timeout(SPAN).on_failure(OnFailure::Hold);
    run.param("a", "b").retries = 9;
    assert_eq!(plan(text, &Drain::caused_by(Spot).with_node_label("gpu", "yes")).runs["gpu"], *run);
}

#[test]
fn a_wrong_value_is_refused_under_its_key() {
    let setup: Setup = toml::from_str("actions = ['mute']").unwrap();
    for (text, complaint) in [
        ("delete_node = 'soon'", "delete_node: unknown variant `soon`"),
        ("notice.spot.on_timeout = 'x'", "notice.spot.on_timeout: unknown variant"),
        ("notice.all.hook_result = 'x'", "notice.all.hook_result: unknown variant"),
        ("notice.request.max_parallel = 0", "notice.request.max_parallel: must be 1 or more"),
        ("notice.rebalance.max_share = 101", "notice.rebalance.max_share: is a percentage"),
        ("notice.spot.taints = ['a=b']", "`a=b` is not KEY[=VALUE]:EFFECT"),
        ("notice.spot.taints = ['a:Never']", "unknown variant `Never`"),
        ("notice.spot.timeout = '1m'", "unknown field `timeout`"),
        ("run.r = { stage = 'x', action = 'mute' }", "run.r.stage: unknown variant"),
        ("run.r = { stage = 'done', action = 'mutte' }", "run.r.action: unknown variant `mutte`"),
        ("run.r = { stage = 'done', action = 'mute', notices = ['x'] }", "run.r.notices: unknown variant"),
    ] {
        let settings = toml::from_str::<Settings>(text).map_err(|error| error.message().to_owned());
        let error = settings.and_then(|settings| Bundled::validate(&settings, &setup)).unwrap_err();
        assert!(error.contains(complaint), "{text}: {error}");
    }
}

#[test]
fn the_autoscaler_is_kept_off_a_node_that_may_come_back_unless_the_settings_say_otherwise() {
    let kept_off = |text: &str, drain: &Drain| {
        plan(text, drain).marks.annotations.contains_key("cluster-autoscaler.kubernetes.io/scale-down-disabled")
    };
    let terminating =
        crate::drain_with(NoticeKind::Request, |notice| notice.details = [("terminate".into(), "true".into())].into());
    let [request, maintenance, spot, hook] =
        [NoticeKind::Request, NoticeKind::Maintenance, NoticeKind::Spot, NoticeKind::TerminationHook]
            .map(Drain::caused_by);

    assert_eq!(
        [&request, &maintenance, &terminating, &spot, &hook].map(|it| kept_off("", it)),
        [true, true, false, false, false]
    );
    assert!(!kept_off("notice.request.keep_autoscaler_off = false", &request));
    assert!(kept_off("notice.all.keep_autoscaler_off = true", &spot));
}
