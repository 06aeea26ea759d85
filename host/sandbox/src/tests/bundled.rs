//! Nothing on a pod can spoil its node's plan: whatever the pods hold, the bundled module's answer passes the host's checks.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const EVERYTHING_ON: &[u8] = b"[notice.all]\nreplace_first = true\nmax_pod_grace = '1h'\n\
    [notice.rebalance]\naction = 'drain'\n";
/// The longest span there is, written at its longest.
const LONGEST: &str = "5124095576029h59m59s999ms";

static CHAINS: LazyLock<[Chain; 2]> =
    LazyLock::new(|| [load(&[]).unwrap(), load(&[("default.toml", EVERYTHING_ON)]).unwrap()]);

fn words(text: &'static str) -> impl Strategy<Value = String> {
    select(Vec::from_iter(text.split('|').map(String::from)))
}

/// Mostly keys that the policy reads, with values that it nearly understands.
fn metadata() -> impl Strategy<Value = Map> {
    let ours =
        words("wave|evict|grace|wait|one-at-a-time|replace-first|").prop_map(|name| format!("ebbtide.dev/{name}"));
    let others =
        words("karpenter.sh/do-not-disrupt|cluster-autoscaler.kubernetes.io/safe-to-evict|app.kubernetes.io/name");
    let key = prop_oneof![6 => ours, 2 => others, 1 => "ebbtide\\.dev/[a-z.-]{1,63}", 1 => "\\PC{0,40}"];
    let value = prop_oneof![
        4 => words("| |\n|true|false|first|last|ebbtide|0|-1|0s|30M|1e9|99999999999999999999h|a\0b"),
        1 => any::<i64>().prop_map(|number| (number >> (number & 63)).to_string()),
        1 => any::<u64>().prop_map(|millis| Duration::millis(millis).to_string()),
        2 => prop::collection::vec(any::<char>(), 0..256).prop_map(String::from_iter),
        1 => (any::<char>(), 0..256_usize).prop_map(|(letter, count)| letter.to_string().repeat(count)),
    ];
    prop::collection::btree_map(key, value, 0..8)
}

prop_compose! {
    fn pod()(
        key in "[a-z]{1,63}/[a-z0-9.-]{1,253}",
        (labels, annotations) in (metadata(), metadata()),
        kind in prop::option::of(words("Deployment|StatefulSet|DaemonSet|Job|Rollout|")),
        (priority, grace, [ready, finished, mirror, stopping]) in any::<(i32, u64, [bool; 4])>(),
    ) -> Pod {
        let controller = kind.map(|kind| Controller { kind, name: "owner".into() });
        let (grace, stops_by) = (Duration::millis(grace), stopping.then_some(Time::MAX));
        let (finished, mirror) = (finished && ready, mirror && stopping);
        Pod { labels, annotations, controller, priority, grace, ready, finished, mirror, stops_by, ..Pod::named(&key) }
    }
}

/// Every workload has come back to the node this often.
fn drain_of(kind: NoticeKind, pods: Vec<Pod>, returns: u32) -> Drain {
    let late_pods = pods.iter().filter_map(|pod| Some((pod.workload()?, returns))).collect();
    Drain { pods, late_pods, ..Drain::caused_by(kind) }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_pods_labels_or_annotations_make_it_fail(
        pods in prop::collection::vec(pod(), 0..8),
        kind in words("spot|termination-hook|request|maintenance|rebalance|stopping"),
        (chain, returns) in (0..2_usize, 0..4_u32),
    ) {
        let decision = CHAINS[chain].plan(&drain_of(kind.as_str().into(), pods, returns));
        prop_assert_eq!(decision.failure(), None);
    }
}

#[test]
fn a_thousand_pods_with_the_longest_names_and_every_annotation_still_get_a_plan() {
    let worst = |index: usize| {
        let annotations = [
            ("wave", i32::MIN.to_string()),
            ("grace", LONGEST.into()),
            ("wait", LONGEST.into()),
            ("one-at-a-time", "\"".repeat(32)),
            ("replace-first", "true".into()),
            ("unknown", "\u{1}".repeat(200)),
        ];
        let pod = Pod::named(&format!("{}/{index:0253}", "n".repeat(63))).with_controller("Deployment", "web");
        Pod { annotations: annotations.map(|(name, value)| (format!("ebbtide.dev/{name}"), value)).into(), ..pod }
    };

    let decision = CHAINS[1].plan(&drain_of(NoticeKind::Spot, (0..1_000).map(worst).collect(), 3));

    assert_eq!((decision.failure(), decision.answer.pods.len()), (None, 1_000));
    assert!(decision.answer.pods.values().all(|how| how.serial.is_some() && how.wait.to_string() == LONGEST));
}
