//! New settings and annotations reach the drains that are already under way.

use ebbtide_tests::*;

use crate::steps::*;

#[tokio::test]
async fn a_running_drain_follows_new_settings_and_a_pods_new_annotation() {
    let stack = Stack::start().await;
    let node = stack.node("db").await;
    guarded_pod(&stack, &node).await;
    let daemon = stack.daemon().start().await;
    stack.aws.scale_in(&node.id);
    let before = stack.drain_until(&node.id, |drain| drain["status"]["bypassAt"]["default/db"].is_string()).await;

    retune(&stack, &daemon, "notice.termination-hook = { bypass_budgets = false, drain_timeout = '50m' }").await;

    let after = stack.drain_until(&node.id, |drain| drain["status"]["bypassAt"].is_null()).await;
    assert_eq!(time(&after["status"]["deadline"]), time(&before["status"]["deadline"]) + secs(1_200));

    stack.cluster.patch("pods/db", json!({"metadata": {"annotations": {"ebbtide.dev/evict": "false"}}})).await;

    stack.aws.released(&node.id).await;
    assert!(stack.cluster.when("db", Change::Deleting).is_none());
}

#[tokio::test]
async fn ignoring_a_kind_of_notice_calls_off_the_drains_that_have_moved_no_pod() {
    let stack = Stack::start().await;
    let [moving, queued, scheduled] = nodes(&stack, ["moving", "queued", "scheduled"]).await;
    stack.cluster.pods([pod_on(&moving).lingers(), pod_on(&queued), pod_on(&scheduled)]).await;
    let daemon = stack.daemon().without_ceiling().start().await;
    for (node, starts_in, phase) in
        [(&moving, 1_800, "Draining"), (&queued, 1_800, "Queued"), (&scheduled, 86_400, "Scheduled")]
    {
        stack.aws.maintenance(&node.id, secs(starts_in), secs(7_200));
        stack.phase(&node.id, phase).await;
    }
    stack.cluster.seen("moving", Change::Deleting).await;

    retune(&stack, &daemon, "notice.maintenance.action = 'ignore'").await;

    for node in [&queued, &scheduled] {
        stack.phase(&node.id, "Cancelled").await;
        assert_as_it_joined(&stack, node).await;
    }
    stack.cluster.remove_pod("pods/moving").await;
    stack.phase(&moving.id, "Completed").await;
    assert_eq!(stack.cluster.names(Change::Deleting).iter().filter(|name| *name != "moving").count(), 0);
}
