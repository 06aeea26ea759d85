//! Nothing on a pod can spoil its node's plan.

use proptest::prelude::*;

use super::*;

const ANNOTATIONS: &[&str] = &[
    "ebbtide.dev/wave",
    "ebbtide.dev/evict",
    "ebbtide.dev/grace",
    "ebbtide.dev/wait",
    "ebbtide.dev/one-at-a-time",
    "ebbtide.dev/replace-first",
    "ebbtide.dev/",
    "karpenter.sh/do-not-disrupt",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
];
const VALUES: &[&str] =
    &["", " ", "true", "false", "first", "last", "0s", "90s", "500000000y", "-2147483648", "99999999999", "\u{9b}2J"];

/// The daemon shows policies no annotation of over 1 KiB.
fn value() -> impl Strategy<Value = String> {
    let long = any::<char>().prop_map(|c| c.to_string().repeat(1_024 / c.len_utf8()));
    prop_oneof![4 => prop::sample::select(VALUES).prop_map(String::from), 1 => any::<String>(), 1 => long]
}

fn pod() -> impl Strategy<Value = Pod> {
    let key =
        prop_oneof![4 => prop::sample::select(ANNOTATIONS).prop_map(String::from), 1 => "ebbtide.dev/[a-z]{1,63}"];
    let annotations = prop::collection::btree_map(key, value(), 0..6);
    let labels = prop::collection::btree_map("app.kubernetes.io/name|[a-z]{1,63}", "ebbtide|[a-z]{0,63}", 0..3);
    let owner = prop::option::of(prop::sample::select(&["Deployment", "StatefulSet", "DaemonSet", "Job", "Odd"][..]));
    (annotations, labels, owner, any::<(i32, u32, bool)>()).prop_map(
        |(annotations, labels, owner, (priority, grace, mirror))| {
            let mut pod = owner.into_iter().fold(Pod::named("shop/web"), |pod, kind| pod.with_controller(kind, "web"));
            (pod.annotations, pod.labels, pod.priority, pod.mirror) = (annotations, labels, priority, mirror);
            pod.grace = Duration::seconds(grace.into());
            pod
        },
    )
}

#[test]
fn the_bundled_policys_plan_passes_the_hosts_checks_for_any_pods() {
    let chain = load(&[]).unwrap();
    let kinds = [NoticeKind::Spot, NoticeKind::TerminationHook, NoticeKind::Maintenance, NoticeKind::Request];
    // Now and then a node is full of copies, with the longest names that Kubernetes allows.
    let count = prop_oneof![30 => 1..8_usize, 1 => Just(737)];
    let cases = (prop::sample::select(kinds.to_vec()), prop::collection::vec(pod(), 1..8), count);
    let config = ProptestConfig { cases: 200, failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |((kind, pods, count) in cases)| {
        let drain = pods.iter().cycle().take(count).enumerate().fold(Drain::caused_by(kind), |drain, (number, pod)| {
            let mut pod = pod.clone();
            (pod.namespace, pod.name) = ("n".repeat(63), format!("{number:0>253}"));
            drain.with_pod(pod)
        });
        let decision = chain.plan(&drain);
        prop_assert_eq!(decision.failure(), None);
    });
}
