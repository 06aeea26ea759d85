//! A bad annotation, a broken policy or a damaged record never makes a drain earlier, wider or rougher.

use ebbtide_tests::*;

use crate::policy_reloading::policy;
use crate::steps::*;

const FORTNIGHT: std::time::Duration = secs(14 * 86_400);

#[tokio::test]
async fn a_bad_annotation_is_ignored_and_without_a_good_plan_only_a_node_that_aws_is_about_to_take_is_drained() {
    let stack = Stack::start().await;
    let [annotated, unplanned, spot] = nodes(&stack, ["annotated", "unplanned", "spot"]).await;
    let odd = Pod::new("odd").on(&annotated).annotation("ebbtide.dev/one-at-a-time", "");
    stack.cluster.pods([odd, pod_on(&unplanned), pod_on(&spot)]).await;
    let daemon = stack.daemon().start().await;

    stack.aws.maintenance(&annotated.id, FORTNIGHT, secs(7_200));
    stack.phase(&annotated.id, "Scheduled").await;
    stack.event("odd", "AnnotationIgnored: default/odd: ebbtide.dev/one-at-a-time").await;

    stack.write_policy("mine.wasm", policy("unreachable", 1));
    stack.event("annotated", "PolicyFailed").await;
    stack.aws.maintenance(&unplanned.id, secs(1_800), secs(7_200));
    stack.aws.spot_warning(&spot.id);

    held(&stack, &unplanned, "NoPlan").await;
    stack.phase(&spot.id, "Completed").await;
    assert_eq!(daemon.metric(r#"ebbtide_drains_held{reason="NoPlan"}"#).await, Some(1.0));
    for node in [&annotated, &unplanned] {
        assert_as_it_joined(&stack, node).await;
    }

    cancel(&stack, &spot).await;
    stack.write_policy("mine.wasm", policy("", 1));
    stack.phase(&unplanned.id, "Completed").await;
    assert!(stack.cluster.when("odd", Change::Deleting).is_none());
}

#[tokio::test]
async fn a_status_with_unknown_words_and_fields_keeps_them_and_is_still_undone() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    balance(&stack, Balancer::target_group("front"), [&node]);
    let daemon = stack.daemon().start().await;
    stack.cli(&["drain", "a"]).await.ok();
    daemon.terminate().await;
    let later = json!({"status": {"phase": "Hibernating", "ofALaterRelease": {"kept": true}}});
    stack.cluster.patch(&format!("drains/{}/status", node.id), later).await;
    let _daemon = stack.daemon().start().await;

    cancel(&stack, &node).await;

    let drain = stack.phase(&node.id, "Cancelled").await;
    assert!(!stack.cluster.is_cordoned(&node).await && stack.aws.registrations(&node.id).len() == 1);
    assert_eq!(drain["status"]["ofALaterRelease"], json!({"kept": true}));
    assert_eq!(drain["status"]["unreadable"]["phase"], "Hibernating");
}

#[tokio::test]
async fn a_part_of_a_drain_that_is_nested_too_deeply_costs_only_that_part() {
    let stack = Stack::start().await;
    let [drained, annotated, other] = nodes(&stack, ["drained", "annotated", "other"]).await;
    let deep = (0..200).fold(json!(["innermost"]), |inner, _| json!({"a": inner}));
    let daemon = stack.daemon().start().await;
    stack.cli(&["drain", "drained", "annotated"]).await.ok();
    daemon.terminate().await;
    stack.cluster.patch(&format!("drains/{}/status", drained.id), json!({"status": {"failure": deep}})).await;
    stack.cluster.patch(&format!("drains/{}", annotated.id), json!({"spec": {"ofALaterRelease": deep}})).await;
    let _daemon = stack.daemon().start().await;

    stack.aws.scale_in(&other.id);
    cancel(&stack, &drained).await;
    stack.cli(&["cancel", "annotated"]).await.ok();

    stack.aws.released(&other.id).await;
    assert!(!stack.cluster.is_cordoned(&annotated).await);
    let kept = stack.phase(&drained.id, "Cancelled").await["status"]["unreadable"]["failure"].take();
    assert!(kept.to_string().contains("innermost"), "{kept}");
    assert!(!stack.cluster.is_cordoned(&drained).await);
}

#[tokio::test]
async fn deleting_a_drain_undoes_it_or_waits_for_its_hook_and_uninstalling_is_not_held_up() {
    let stack = Stack::start().await;
    let [advised, hooked, left] = nodes(&stack, ["advised", "hooked", "left"]).await;
    stack.cluster.pods([&advised, &hooked, &left].map(|node| pod_on(node).lingers())).await;
    balance(&stack, Balancer::target_group("front"), [&advised]);
    let daemon = stack.daemon().settings("notice.rebalance.action = 'drain'").start().await;
    stack.aws.rebalance(&advised.id);
    stack.aws.deregistered(&advised.id).await;
    stack.aws.scale_in(&hooked.id);
    request(&stack, &left).await;
    let path = |node: &Node| format!("drains/{}", node.id);
    for node in [&advised, &hooked, &left] {
        stack.cluster.seen(&node.name, Change::Deleting).await;
        stack.drain_until(&node.id, |drain| drain["metadata"]["finalizers"] == json!(["ebbtide.dev/undo"])).await;
    }

    stack.cluster.delete(&path(&advised)).await;
    stack.cluster.delete(&path(&hooked)).await;

    stack.cluster.gone(&path(&advised)).await;
    assert_as_it_joined(&stack, &advised).await;
    assert_eq!(stack.aws.registrations(&advised.id).len(), 1);
    assert!(stack.cluster.is_cordoned(&hooked).await);
    released_once_removed(&stack, &hooked, "hooked").await;
    stack.cluster.gone(&path(&hooked)).await;

    daemon.terminate().await;
    stack.cluster.kubectl(&["delete", "crd", "drains.ebbtide.dev", "--timeout=100s"]).await.ok();
}

#[tokio::test]
async fn a_node_annotation_too_large_to_cache_is_set_once_and_removed() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    balance(&stack, Balancer::target_group("front"), [&node]);
    let text = "x".repeat(2_048);
    let _daemon = stack.daemon().settings(&format!("notice.all.annotations.note = '{text}'")).start().await;

    stack.cli(&["drain", "a"]).await.ok();

    assert_eq!(stack.cluster.node(&node).await["metadata"]["annotations"]["note"], text);
    let patches =
        || stack.cluster.proxy.requests("patch */nodes/a").iter().filter(|it| it.body.contains(&text)).count();
    throughout(A_WHILE, "it is set once", || async { if patches() == 1 { Ok(()) } else { Err(patches()) } }).await;
    stack.cli(&["cancel", "a"]).await.ok();
    restored(&stack, &node).await;
}
