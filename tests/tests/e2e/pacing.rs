//! With no setting at all, a drain disturbs a workload no more than its rolling update would.

use ebbtide_tests::*;

use crate::steps::*;

#[tokio::test]
async fn a_pair_keeps_a_pod_and_a_stateful_set_its_quorum_under_three_hooks_with_no_room_at_first() {
    let stack = Stack::start().await;
    let first = stack.node("a").await;
    stack.cluster.deployment(Pod::new("pair").starts_after(secs(1)), 2).await;
    let [second, third] = nodes(&stack, ["b", "c"]).await;
    let apart = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    stack
        .cluster
        .stateful_set(Pod::new("db").starts_after(secs(1)).with(json!({"spec": {"affinity": affinity}})), 3)
        .await;
    let launch = stack.daemon().env("POD_NAME", "only");
    let daemon = launch.clone().start().await;
    let leaving = [&first, &second, &third];
    for node in leaving {
        stack.cluster.patch(&format!("nodes/{}", node.name), json!({"spec": {"unschedulable": true}})).await;
    }

    leaving.iter().for_each(|node| stack.aws.scale_in(&node.id));

    waits_for(&stack, &first, "default/pair: its successor is Pending: no node has room").await;
    daemon.kill();
    let _daemon = launch.start().await;
    nodes(&stack, ["d", "e", "f"]).await;
    for node in leaving {
        stack.aws.released(&node.id).await;
    }
    assert_eq!((stack.cluster.fewest_ready("pair", 2), stack.cluster.fewest_ready("db", 3)), (1, 2));
    let is_back = |drain: &Value| drain["status"]["workloads"]["default/Deployment/pair"]["closed"].is_string();
    stack.drain_until(&first.id, is_back).await;
}

#[tokio::test]
async fn without_the_right_to_read_workloads_pods_go_as_before_and_an_event_says_so() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.deployment(Pod::new("pair"), 2).await;
    let _denied = stack.cluster.proxy.fail("* */deployments", Fault::status(403));
    let _daemon = stack.daemon().start().await;

    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    stack.event("a", "their pods are not paced").await;
    assert_eq!(stack.cluster.fewest_ready("pair", 2), 0);
}

#[tokio::test]
async fn a_turn_lasts_until_the_workload_is_back_and_a_blocked_drain_gives_it_away() {
    let stack = Stack::start().await;
    let (moving, settings) = (stack.node("moving").await, "notice.request = { max_parallel = 1, yield_after = '1s' }");
    stack.cluster.deployment(Pod::new("cart"), 1).await;
    let [primary, replica] = nodes(&stack, ["primary", "replica"]).await;
    guarded_pod(&stack, &primary).await;
    stack.cluster.pod(pod_on(&replica)).await;
    for name in ["primary", "replica"] {
        stack.cluster.patch(&format!("nodes/{name}"), json!({"spec": {"unschedulable": true}})).await;
    }
    let _daemon = stack.daemon().settings(settings).start().await;

    request(&stack, &moving).await;
    stack.phase(&moving.id, "Completed").await;
    for node in [&primary, &replica] {
        request(&stack, node).await;
        stack.phase(&node.id, "Queued").await;
    }
    stays(&stack, "replica").await;
    stack.node("spare").await;

    // As CloudNativePG does, the operator switches over only once the replica has moved.
    stack.phase(&replica.id, "Completed").await;
    stack.event("primary", "letting the next drain go first").await;
    stack.cluster.delete("poddisruptionbudgets/primary").await;
    stack.phase(&primary.id, "Completed").await;
}

#[tokio::test]
async fn a_last_target_stays_in_that_balancer_alone_and_its_local_pod_goes_after_it_has_left() {
    let stack = Stack::start().await;
    let [node, next] = nodes(&stack, ["a", "b"]).await;
    stack.cluster.deployment(Pod::new("edge").prefers(&node), 1).await;
    let port = json!({"port": 80, "nodePort": 30_080});
    let spec =
        json!({"type": "NodePort", "externalTrafficPolicy": "Local", "selector": {"app": "edge"}, "ports": [port]});
    stack
        .cluster
        .create(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "edge"}, "spec": spec}))
        .await;
    balance(&stack, Balancer::target_group("busy").delay(1), [&node]);
    stack
        .aws
        .add_balancer(Balancer::target_group("edge").delay(4).target_on(&node.id, 30_080).target_on(&next.id, 30_080));
    let launch = stack.daemon().config("allow.relabel_pods = true");
    let _daemon = launch.settings("notice.all = { local_traffic_wait = '2s', traffic_first = '0s' }").start().await;
    stack.aws.called("elbv2:DescribeTargetHealth", "/edge/").await;
    // Only a fresh read shows this.
    stack.aws.set_healthy("edge", &next.id, false);

    stack.aws.scale_in(&node.id);

    waits_for(&stack, &node, "load balancers may still send to it").await;
    stack.aws.called("elbv2:DeregisterTargets", "/busy/").await;
    stays(&stack, "edge-*").await;
    assert_eq!(stack.aws.registrations(&node.id), [("edge".into(), 30_080)]);
    assert!(stack.cluster.when("a", Change::Excluded).is_none());
    stack.aws.set_healthy("edge", &next.id, true);
    stack.aws.released(&node.id).await;
    let deregistered = stack.aws.called("elbv2:DeregisterTargets", "/edge/").await;
    assert!(deregistered.at + secs(2) <= stack.cluster.seen("edge-*", Change::Deleting).await.at);
}
