//! Waves, and the annotations that change them.

use ebbtide_sdk::*;

use crate::plan;

fn how_in(text: &str, drain: Drain, pod: Pod) -> PodPlan {
    let key = pod.key();
    plan(text, &drain.with_pod(pod)).pods[&key].clone()
}

fn how(text: &str, pod: Pod) -> PodPlan {
    how_in(text, Drain::caused_by(NoticeKind::TerminationHook), pod)
}

/// `None` if it stays.
fn wave(pod: Pod) -> Option<i32> {
    Some(how("", pod)).filter(|how| !how.stay).map(|how| how.wave)
}

fn web() -> Pod {
    Pod::named("web-1").with_controller("Deployment", "web")
}

fn daemon() -> Pod {
    Pod::named("logs-1").with_controller("DaemonSet", "logs")
}

fn critical() -> Pod {
    let mut pod = web();
    pod.priority = 2_000_000_000;
    pod
}

#[test]
fn ordinary_pods_go_first_then_critical_ones_then_daemons_that_opt_in_and_ebbtide_last() {
    let shipper = daemon().with_annotation("ebbtide.dev/evict", "true");
    let own = critical().with_label("app.kubernetes.io/name", "ebbtide");
    let mut mirror = Pod::named("kube-proxy");
    mirror.mirror = true;

    assert_eq!([web(), critical(), shipper, own].map(wave), [NORMAL, CRITICAL, DAEMONS, EBBTIDE].map(Some));
    assert_eq!([daemon(), mirror].map(wave), [None, None]);
}

#[test]
fn annotations_move_a_pod_between_waves_or_keep_it() {
    let with = |pod: Pod, value: &str| wave(pod.with_annotation("ebbtide.dev/wave", value));
    assert_eq!(["first", "last", " -7", "soon"].map(|value| with(web(), value)), [FIRST, LAST, -7, NORMAL].map(Some));
    assert_eq!((with(critical(), "last"), with(daemon(), "5")), (Some(CRITICAL), Some(5)));
    assert_eq!(with(web().with_annotation("ebbtide.dev/evict", "false"), "first"), None);
}

#[test]
fn a_pods_own_annotation_outranks_the_settings_for_grace_and_replacement() {
    let grace = |text: &str, pod: Pod| how(&format!("[notice.all]\n{text}"), pod).grace.map(Duration::as_seconds);
    assert_eq!(grace("", web()), None);
    assert_eq!(grace("pod_grace = '90s'", web()), Some(90));
    assert_eq!(grace("pod_grace = '90s'\nmax_pod_grace = '1m'", web()), Some(60));
    assert_eq!(grace("max_pod_grace = '1m'", web()), None);
    assert_eq!(grace("max_pod_grace = '1m'", web().with_annotation("ebbtide.dev/grace", "2m")), Some(120));

    let pods = [web(), web().with_annotation("ebbtide.dev/replace-first", "false"), Pod::named("bare")];
    let mut drain = Drain::caused_by(NoticeKind::TerminationHook);
    drain.may_relabel = true;
    let replaced = pods.map(|pod| how_in("notice.all.replace_first = true", drain.clone(), pod).replace_first);
    assert_eq!(replaced, [true, false, false]);
}

#[test]
fn a_pod_may_ask_to_finish_or_to_take_turns() {
    assert_eq!(how("", web().with_annotation("ebbtide.dev/wait", "10m")).wait, Duration::minutes(10));
    assert_eq!(how("", web().with_annotation("ebbtide.dev/one-at-a-time", "db")).serial.as_deref(), Some("db"));
    let others = [("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];
    for (key, value) in others {
        let pod = web().with_annotation(key, value);
        // Haste ends the wait under a hook. A request has none, so the pod needs time left to go.
        assert_eq!(how("", pod.clone()).wait, Duration::minutes(30));
        assert_eq!(how_in("", Drain::caused_by(NoticeKind::Request), pod).wait, Duration::minutes(15));
    }
}

#[test]
fn a_workload_that_keeps_landing_on_the_node_is_left_there() {
    let stays = |pod: Pod, returns: u32| {
        let mut drain = Drain::caused_by(NoticeKind::Request);
        drain.late_pods.insert(pod.workload().unwrap(), returns);
        how_in("", drain, pod).stay
    };
    let mut stopping = web();
    stopping.stops_by = Some(testing::NOW);

    assert_eq!([stays(web(), 2), stays(web(), 3), stays(stopping, 3)], [false, true, false]);
    assert!(stays(daemon().with_annotation("ebbtide.dev/evict", "true"), 1));
}

#[test]
fn each_other_tools_wish_not_to_be_disrupted_can_be_switched_off_by_itself() {
    let wishes = [("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];
    let cases = [
        ("notice.all.respect_do_not_disrupt = false", [false, true]),
        ("notice.all.respect_safe_to_evict = false", [true, false]),
        ("notice.spot.respect_safe_to_evict = false", [true, true]),
        (
            "notice.all.respect_safe_to_evict = false\nnotice.termination-hook.respect_safe_to_evict = true",
            [true, true],
        ),
    ];
    for (text, waits) in cases {
        assert_eq!(
            wishes.map(|(key, value)| how(text, web().with_annotation(key, value)).wait > Duration::ZERO),
            waits,
            "{text}"
        );
    }
}

#[test]
fn an_annotation_that_is_not_understood_changes_nothing_but_for_a_warning() {
    let bad = [
        ("one-at-a-time", ""),
        ("one-at-a-time", "a\nb"),
        ("wave", "2147483648"),
        ("evict", "yes"),
        ("grace", "-1s"),
        ("wait", "10"),
        ("replace-first", "1"),
        ("wafe", "last"),
    ];
    for (name, value) in bad {
        let sound = critical().with_annotation("ebbtide.dev/wait", "1m");
        let sound = if name == "wait" { critical() } else { sound };
        let warning = format!("ebbtide.dev/{name}=\"{value}\" is not understood, and is ignored");
        let found = how("", sound.clone().with_annotation(&format!("ebbtide.dev/{name}"), value));
        assert_eq!(found.warning, warning);
        let mut expected = how("", sound);
        expected.warning = warning;
        assert_eq!(found, expected);
    }
}

#[test]
fn long_group_names_stay_apart() {
    let group = |name: String| how("", web().with_annotation("ebbtide.dev/one-at-a-time", &name)).serial.unwrap();
    let [one, same, other] = ["a", "a", "b"].map(|end| group("x".repeat(1_000) + end));
    assert!(one == same && one != other && one.len() <= 32);
}
