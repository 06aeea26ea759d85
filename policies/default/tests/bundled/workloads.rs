use ebbtide_sdk::NoticeKind::*;

use super::*;

fn pod(kind: &str) -> Pod {
    Pod::named("shop/web").with_controller(kind, "web")
}

fn how(text: &str, kind: NoticeKind, may_relabel: bool, pod: Pod) -> PodPlan {
    let mut drain = Drain::caused_by(kind).with_pod(pod);
    (drain.may_relabel, drain.frozen_budgets) = (may_relabel, vec!["shop/frozen".into()]);
    plan(text, &drain).pods.remove("shop/web").unwrap()
}

fn budgeted(name: &str) -> Pod {
    let mut pod = pod("Deployment");
    pod.budgets = vec![name.into()];
    pod
}

fn running_to_completion(kind: &str) -> Pod {
    let mut pod = pod(kind);
    pod.runs_to_completion = true;
    pod
}

#[test]
fn a_replicated_pod_without_a_budget_is_paced_unless_something_says_otherwise() {
    let cases = [
        ("", pod("Deployment"), true),
        ("", pod("ReplicaSet"), true),
        ("", pod("StatefulSet"), true),
        ("", pod("StrimziPodSet"), true),
        ("", pod("Job"), false),
        ("", running_to_completion("Workflow"), false),
        ("", Pod::named("shop/web"), false),
        ("", budgeted("web"), false),
        ("notice.all.pace = false", pod("Deployment"), false),
        ("", pod("Deployment").with_annotation("ebbtide.dev/pace", "false"), false),
        ("", budgeted("web").with_annotation("ebbtide.dev/max-unavailable", "2"), true),
    ];
    for (text, pod, paced) in cases {
        assert_eq!(how(text, Spot, false, pod.clone()).paced, paced, "{text} {pod:?}");
    }
}

#[test]
fn the_switch_has_pods_replaced_first_but_a_frozen_one_only_if_its_instance_is_sure_to_end() {
    let cases = [
        ("", Request, false, pod("Deployment"), false),
        ("notice.all.replace_first = true", Request, false, pod("Deployment"), false),
        ("", Request, true, pod("Deployment"), true),
        ("notice.all.replace_first = false", Request, true, pod("Deployment"), false),
        ("", Request, true, pod("StatefulSet"), false),
        ("", Request, true, budgeted("web"), true),
        ("", Request, true, budgeted("frozen"), false),
        ("notice.all.replace_first = true", Request, true, budgeted("frozen"), false),
        ("", TerminationHook, true, budgeted("frozen"), true),
    ];
    for (text, kind, may_relabel, pod, replaced) in cases {
        assert_eq!(how(text, kind, may_relabel, pod.clone()).replace_first, replaced, "{text} {pod:?}");
    }
}

#[test]
fn the_horizon_says_whether_an_instance_is_sure_to_end_whatever_its_notice_says() {
    for (kind, certainty, replaced) in [
        (Request, Certainty::Ends, true),
        (Maintenance, Certainty::Interrupted, false),
        // As for a drill.
        (Spot, Certainty::Stays, false),
    ] {
        let mut drain = Drain::caused_by(kind.clone()).with_pod(budgeted("frozen"));
        (drain.may_relabel, drain.frozen_budgets) = (true, vec!["shop/frozen".into()]);
        drain.horizon.certainty = certainty;

        assert_eq!(plan("", &drain).pods["shop/web"].replace_first, replaced, "{kind}");
    }
}

#[test]
fn traffic_goes_first_where_there_is_no_pre_stop_hook_or_the_pod_asks() {
    let mut polite = pod("Deployment");
    polite.pre_stop = true;
    let asking = polite.clone().with_annotation("ebbtide.dev/traffic-first", "7s");
    for (may_relabel, pod, seconds) in
        [(true, pod("Deployment"), 20), (false, pod("Deployment"), 0), (true, polite, 0), (true, asking, 7)]
    {
        assert_eq!(how("", Spot, may_relabel, pod).traffic_first, Duration::seconds(seconds));
    }
}

#[test]
fn last_targets_local_traffic_and_turns_are_cared_for_until_that_is_switched_off() {
    let cared_for = |text: &str| {
        let Plan { load_balancers: balancers, await_recovery, yield_after, .. } =
            plan(text, &Drain::caused_by(Request));
        let spans = [balancers.last_target_timeout, balancers.local_wait].map(|span| span != Duration::ZERO);
        [spans[0], spans[1], await_recovery, yield_after.is_some()]
    };
    let off = "[notice.all]\nlast_target_timeout = '0s'\nlocal_traffic_wait = '0s'\nawait_recovery = false\nyield_after = '0s'";

    assert_eq!((cared_for(""), cared_for(off)), ([true; 4], [false; 4]));
}
