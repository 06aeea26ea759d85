//! What becomes of a Node after its drain: deleted, marked out of service, or put back.

use ebbtide_tests::*;
use jiff::Timestamp;

use crate::steps::*;

fn is_out_of_service(node: &Value) -> bool {
    let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
    taints.any(|taint| taint["key"] == "node.kubernetes.io/out-of-service" && taint["effect"] == "NoExecute")
}

#[tokio::test]
async fn a_node_is_deleted_when_the_settings_say_and_is_out_of_service_only_once_its_instance_is_down() {
    let stack = Stack::start().await;
    let [usual, early, requested, kept] = nodes(&stack, ["usual", "early", "requested", "kept"]).await;
    stack.aws.set_shutdown_time(secs(3_600));
    let daemon = stack.daemon().start().await;
    // Returns the Node once the daemon has twice seen the instance shutting down.
    let shutting_down = async |node: &Node| {
        stack.aws.scale_in(&node.id);
        stack.phase(&node.id, "Completed").await;
        let looks = || stack.aws.calls("ec2:*").iter().filter(|call| call.mentions(&node.id)).count();
        let before = looks();
        eventually("EC2 is asked again", || async { looks() >= before + 2 }).await;
        stack.cluster.node(node).await
    };

    shutting_down(&usual).await;
    stack.pull_plug(&usual).await;
    stack.cluster.gone("nodes/usual").await;

    retune(&stack, &daemon, "delete_node = 'after-drain'").await;
    request(&stack, &requested).await;
    stack.phase(&requested.id, "Completed").await;
    stack.aws.scale_in(&early.id);
    stack.cluster.gone("nodes/early").await;
    assert_eq!(stack.aws.instance(&early.id).state, "shutting-down");

    retune(&stack, &daemon, "delete_node = 'never'\nout_of_service = true").await;
    assert!(!is_out_of_service(&shutting_down(&kept).await));
    stack.pull_plug(&kept).await;
    stack.cluster.until("nodes/kept", is_out_of_service).await;
    stack.drain_until(&kept.id, |drain| drain["status"]["times"]["settled"].is_string()).await;
    assert_eq!(stack.cluster.names(Change::NodeDeleted), ["usual", "early"]);
}

#[tokio::test]
async fn our_marks_and_no_others_are_lifted_on_cancel_expiry_and_return() {
    let stack = Stack::start().await;
    let theirs = json!({"spec": {"unschedulable": true, "taints": [{"key": "theirs", "effect": "NoSchedule"}]}});
    let expiring = stack.node(Node::new("expiring").with(theirs)).await;
    let [advised, uncordoned, returning] = nodes(&stack, ["advised", "uncordoned", "returning"]).await;
    stack.cluster.pods([&expiring, &advised].map(pod_on)).await;
    balance(&stack, Balancer::target_group("web"), [&expiring, &advised, &uncordoned, &returning]);
    let settings = "out_of_service = true
        [notice.all]
        labels = { 'example.com/state' = 'leaving' }
        annotations = { 'example.com/why' = 'AWS' }
        taints = ['example.com/leaving=soon:PreferNoSchedule']
        [notice.health-issue]
        action = 'cordon'
        max_share = 100
        [notice.rebalance]
        action = 'drain'
        max_share = 100
        expire_after = '15s'";
    let _daemon = stack.daemon().without_ceiling().settings(settings).start().await;

    stack.aws.rebalance(&expiring.id);
    stack.aws.deregistered(&expiring.id).await;

    stack.aws.send_fixture("health-issue-instance", &advised.id);
    assert!(!has_condition(&stack.phase(&advised.id, "Completed").await, "Drained"));
    let node = stack.cluster.node(&advised).await;
    let taint = json!({"key": "example.com/leaving", "value": "soon", "effect": "PreferNoSchedule"});
    assert_eq!((&node["spec"]["unschedulable"], &node["spec"]["taints"]), (&json!(true), &json!([taint])));
    assert_eq!(node["metadata"]["labels"]["example.com/state"], "leaving");
    assert_eq!(node["metadata"]["annotations"]["example.com/why"], "AWS");
    cancel(&stack, &advised).await;
    restored(&stack, &advised).await;
    assert!(stack.cluster.when("advised", Change::Deleting).is_none());
    assert!(!stack.aws.writes().iter().any(|call| call.mentions(&advised.id)));

    request(&stack, &uncordoned).await;
    stack.phase(&uncordoned.id, "Completed").await;
    stack.cluster.patch("nodes/uncordoned", json!({"spec": {"unschedulable": null}})).await;
    stack.cluster.until("nodes/uncordoned", |node| node["metadata"]["annotations"].is_null()).await;
    restored(&stack, &uncordoned).await;

    stack.aws.set_state(&returning.id, "stopped");
    stack.aws.send_raw(fixture_at("state-stopped", &returning.id, Timestamp::now() - secs(60)));
    stack.cluster.until("nodes/returning", is_out_of_service).await;
    stack.aws.deregistered(&returning.id).await;
    stack.aws.state_change(&returning.id, "running");
    restored(&stack, &returning).await;

    restored(&stack, &expiring).await;
    stack.event("expiring", "rebalance notice: expired").await;
}

#[tokio::test]
async fn an_instance_that_is_not_running_is_registered_again_once_it_runs_and_never_once_it_has_gone() {
    let stack = Stack::start().await;
    let [stopped, gone] = nodes(&stack, ["stopped", "gone"]).await;
    balance(&stack, Balancer::target_group("web"), [&stopped, &gone]);
    balance(&stack, Balancer::classic("old"), [&stopped, &gone]);
    let _daemon = stack.daemon().settings("delete_node = 'never'").start().await;
    for (node, state) in [(&stopped, "stopped"), (&gone, "shutting-down")] {
        request(&stack, node).await;
        stack.phase(&node.id, "Completed").await;
        stack.aws.set_state(&node.id, state);
        cancel(&stack, node).await;
    }

    stack.phase(&gone.id, "Cancelled").await;
    let drain = stack.drain_until(&stopped.id, |drain| drain["status"]["setbacks"]["register"].is_string()).await;
    assert_eq!(drain["status"]["phase"], "Restoring");
    // Of its three tries only the first went to ELB, perhaps in a batch that was then split.
    assert!(stack.aws.calls("elbv2:RegisterTargets").iter().filter(|call| call.mentions(&stopped.id)).count() <= 2);
    stack.aws.set_state(&stopped.id, "running");

    stack.phase(&stopped.id, "Cancelled").await;
    assert_eq!((stack.aws.registrations(&stopped.id).len(), stack.aws.registrations(&gone.id).len()), (2, 0));
}
