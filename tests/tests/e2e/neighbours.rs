//! Other tools act on the node too: autoscalers, controllers, admission webhooks and Auto Scaling's health checks.

use ebbtide_tests::*;

use crate::steps::*;

const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

#[tokio::test]
async fn what_others_have_done_to_a_node_is_neither_missed_nor_waited_for_in_vain() {
    let stack = Stack::start().await;
    let [emptied, spot, dead, asked] = nodes(&stack, ["emptied", "spot", "dead", "asked"]).await;
    stack.cluster.volume("data", &emptied).await;
    stack.cluster.pod(pod_on(&dead).grace(1_800)).await;
    stack.cluster.kill_node(&dead).await;
    balance(&stack, Balancer::target_group("front"), [&spot]);
    let _daemon = stack.daemon().settings("delete_node = 'never'\nnotice.all.stop_slack = '1s'").start().await;

    stack.aws.scale_in(&emptied.id);
    waits_for(&stack, &emptied, "the volume of default/data to detach").await;
    stack.cluster.delete("volumeattachments/data").await;
    stack.aws.released(&emptied.id).await;

    stack.aws.scale_in(&dead.id);
    stack.aws.released(&dead.id).await;
    stack.event("dead", "kubelet does not answer").await;

    reclaim(&stack, &spot);
    stack.phase(&spot.id, "Completed").await;
    stack.cluster.pod(Pod::new("landed").on(&spot)).await;
    stack.cluster.patch("nodes/spot", json!({"spec": {"unschedulable": null}})).await;
    stack.cluster.seen("landed", Change::Deleting).await;
    let leaving = stack.cluster.node(&spot).await;
    assert!(leaving["spec"]["unschedulable"] == true && stack.aws.calls("elbv2:RegisterTargets").is_empty());
    assert_eq!(leaving["metadata"]["annotations"][NO_SCALE_DOWN], Value::Null);

    stack.cli(&["drain", "--force", "asked"]).await.ok();
    assert_eq!(stack.cluster.node(&asked).await["metadata"]["annotations"][NO_SCALE_DOWN], "true");
    stack.cli(&["cancel", "asked"]).await.ok();
    assert_as_it_joined(&stack, &asked).await;
}

#[tokio::test]
async fn a_refused_pod_holds_back_the_waves_that_we_impose_only_for_a_while_and_the_users_for_good() {
    let stack = Stack::start().await;
    let [storage, ordered] = nodes(&stack, ["storage", "ordered"]).await;
    for node in [&storage, &ordered] {
        guarded_pod(&stack, node).await;
    }
    let last = Pod::new("last").on(&ordered).annotation("ebbtide.dev/wave", "last");
    stack.cluster.pods([Pod::new("critical").on(&storage).critical(), last]).await;
    let _daemon = stack.daemon().start().await;

    request(&stack, &ordered).await;
    stack.event("ordered", "EvictionBlocked").await;
    request(&stack, &storage).await;

    stack.cluster.seen("critical", Change::Deleting).await;
    stack.cluster.delete("poddisruptionbudgets/storage").await;
    stack.phase(&storage.id, "Completed").await;
    assert!(stack.cluster.when("last", Change::Deleting).is_none());
}

#[tokio::test]
async fn an_eviction_that_is_accepted_but_has_no_effect_is_tried_again() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(pod_on(&node)).await;
    let _daemon = stack.daemon().start().await;
    stack.cluster.proxy.fail("create */eviction", Fault::status(201).times(1));

    stack.aws.scale_in(&node.id);

    stack.event("a", "accepted the eviction, but the pod is not terminating").await;
    released_after(&stack, &node, "a").await;
}

#[tokio::test]
async fn a_drain_that_may_be_undone_spares_the_balancers_whose_loss_could_not_be() {
    let stack = Stack::start().await;
    let control = stack.node(Node::new("control").label("node-role.kubernetes.io/control-plane", "")).await;
    let checked = stack.node(Node::on("checked", Instance::new().group("checked"))).await;
    let unasked = stack.node(Node::on("unasked", Instance::new().group("unasked"))).await;
    stack.aws.add_balancer(Balancer::target_group("api").target(&control.id));
    balance(&stack, Balancer::target_group("health").checks_health_for("checked"), [&checked]);
    balance(&stack, Balancer::classic("old").checks_health_for("checked"), [&checked]);
    balance(&stack, Balancer::target_group("front"), [&control, &checked, &unasked]);
    let _daemon = stack.daemon().start().await;
    let balancers = |node: &Node| {
        let names = stack.aws.registrations(&node.id).into_iter().map(|(name, _)| name);
        Vec::from_iter(names)
    };

    stack.aws.maintenance(&control.id, secs(1_800), secs(7_200));
    stack.phase(&control.id, "Completed").await;
    stack.cli(&["drain", "checked"]).await.ok();

    assert_eq!((balancers(&control), balancers(&checked)), (vec!["api".into()], vec!["health".into(), "old".into()]));
    assert!(stack.cluster.when("control", Change::Excluded).is_none());

    for node in [&control, &checked] {
        stack.aws.spot_warning(&node.id);
        stack.aws.deregistered(&node.id).await;
    }

    // As under a role from before that right was asked for.
    let denied = stack.aws.fail("autoscaling:DescribeAutoScalingGroups", Fault::error(403, "AccessDenied"));
    stack.cli(&["drain", "unasked"]).await.ok();
    assert!(denied.hits() > 0 && balancers(&unasked).is_empty());
}
