//! When each pod leaves: waves, annotations, and deadlines that override both.

use std::time::Instant;

use ebbtide_tests::*;

use crate::steps::*;

#[tokio::test]
async fn pods_leave_in_waves_and_as_their_annotations_ask() {
    let stack = Stack::start().await;
    let [waves, patient] = nodes(&stack, ["waves", "patient"]).await;
    let annotated = |pod: Pod, key: &str, value: &str| pod.annotation(&format!("ebbtide.dev/{key}"), value);
    let on_waves = |name: &str| Pod::new(name).on(&waves).stops_after(millis(300));
    let pods = [
        annotated(on_waves("early"), "wave", "first"),
        annotated(on_waves("brief"), "grace", "7s"),
        on_waves("capped").grace(900),
        annotated(on_waves("db-0"), "one-at-a-time", "db"),
        annotated(on_waves("db-1"), "one-at-a-time", "db"),
        annotated(on_waves("numbered"), "wave", "5"),
        on_waves("dns").critical(),
        annotated(on_waves("kept"), "evict", "false"),
        on_waves("static").annotation("kubernetes.io/config.mirror", "x"),
        Pod::new("job-karpenter").on(&patient).annotation("karpenter.sh/do-not-disrupt", "true"),
        Pod::new("job-autoscaler").on(&patient).annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        annotated(Pod::new("job-waiting").on(&patient), "wait", "20m"),
        annotated(Pod::new("bounded").on(&patient), "wait", "3s"),
    ];
    stack.cluster.pods(pods).await;
    stack.cluster.daemon_set(on_waves("network")).await;
    stack.cluster.daemon_set(annotated(on_waves("logs"), "evict", "true")).await;
    let _daemon = stack.daemon().settings("delete_node = 'never'\nnotice.all.max_pod_grace = '1m'").start().await;

    let sent = Instant::now();
    [&waves, &patient].iter().for_each(|node| stack.aws.scale_in(&node.id));

    released_after(&stack, &waves, "logs-*").await;
    let order = [["early", "brief"], ["early", "db-0"], ["db-0", "db-1"], ["db-1", "numbered"], ["numbered", "dns"]];
    for [earlier, later] in order.into_iter().chain([["dns", "logs-*"]]) {
        let gone = stack.cluster.seen(earlier, Change::Gone).await;
        assert!(gone.revision < stack.cluster.seen(later, Change::Deleting).await.revision, "{earlier}, {later}");
    }
    let grace = |pod| stack.cluster.when(pod, Change::Deleting).map(|deleting| deleting.grace.unwrap());
    assert_eq!(["brief", "capped", "dns"].map(grace), [7, 60, 30].map(Some));
    assert_eq!(["kept", "static", "network-*"].map(grace), [None; 3]);

    assert!(stack.cluster.seen("bounded", Change::Deleting).await.at >= sent + secs(3));
    stays(&stack, "job-*").await;
    // A pod that lands in the middle of a drain goes too.
    stack.cluster.create(Pod::new("late").on(&patient).object()).await;
    stack.cluster.gone("pods/late").await;
    for job in ["karpenter", "autoscaler", "waiting"] {
        assert!(stack.aws.is_held(&patient.id));
        stack.cluster.finish_pod(&format!("pods/job-{job}"), 0).await;
    }
    stack.aws.released(&patient.id).await;
    assert_eq!(grace("job-*"), None);
}

#[tokio::test]
async fn near_a_deadline_budgets_and_waves_give_way_just_early_enough_for_each_pods_grace() {
    const GRACE: u64 = 10;
    const MARGIN: u64 = 30;
    const LEFT: u64 = GRACE + MARGIN + 10;
    let stack = Stack::start().await;
    let [spot, hooked, advised] = nodes(&stack, ["spot", "hooked", "advised"]).await;
    let guarded = |node: &Node| pod_on(node).label("app", "guarded").grace(GRACE).stops_after(secs(GRACE / 2));
    stack.cluster.pods([&spot, &hooked, &advised].map(guarded)).await;
    let hurried = |name: &str| Pod::new(name).on(&spot).grace(GRACE);
    stack
        .cluster
        .pods([hurried("dns").critical(), hurried("job").annotation("karpenter.sh/do-not-disrupt", "true")])
        .await;
    stack.cluster.budget("keep-all", "guarded", 3).await;
    let settings = format!(
        "notice.all.margin = '{MARGIN}s'\n\
         notice.termination-hook = {{ drain_timeout = '{LEFT}s', haste = '2m' }}\n\
         notice.rebalance = {{ action = 'drain', drain_timeout = '5s' }}"
    );
    let daemon = stack.daemon().without_ceiling().settings(&settings).start().await;

    let sent = Instant::now();
    stack.aws.late_spot_warning(&spot.id, secs(LEFT));
    stack.aws.scale_in(&hooked.id);
    stack.aws.rebalance(&advised.id);

    for pod in ["spot", "hooked", "dns", "job"] {
        let deleting = stack.cluster.seen(pod, Change::Deleting).await;
        // Events carry whole seconds.
        assert!(deleting.at + secs(GRACE + MARGIN + 1) >= sent + secs(LEFT), "{pod} went while there was time");
        assert_eq!(deleting.grace, Some(GRACE));
    }
    for node in [&spot, &hooked] {
        assert!(has_condition(&stack.phase(&node.id, "Completed").await, "Drained"));
        let calls = stack.cluster.proxy.requests(&format!("* */pods/{}*", node.name));
        assert_eq!((calls[0].verb, calls[0].status), ("create", Some(429)), "an eviction is tried first");
        stack.event(&node.name, "BudgetBypassed").await;
    }
    released_after(&stack, &hooked, "hooked").await;

    let drain = stack.phase(&advised.id, "Failed").await;
    assert!(drain["status"]["message"].as_str().unwrap().contains("default/advised"), "{drain}");
    assert!(stack.cluster.when("advised", Change::Deleting).is_none());
    assert_eq!(daemon.metric("ebbtide_budgets_bypassed_total").await, Some(2.0));
}
