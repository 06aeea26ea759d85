//! With no setting at all, a drain disturbs a workload no more than its rolling update would.

use ebbtide_tests::*;

use crate::steps::*;

#[tokio::test]
async fn a_pair_keeps_both_pods_and_a_stateful_set_its_quorum_under_three_hooks_with_no_room_at_first() {
    let stack = Stack::start().await;
    let first = stack.node("a").await;
    stack.cluster.deployment(Pod::new("pair").starts_after(secs(1)), 2).await;
    let [second, third] = nodes(&stack, ["b", "c"]).await;
    stack.cluster.stateful_set(apart("db").starts_after(secs(1)), 3).await;
    let launch = stack.daemon().env("POD_NAME", "only");
    let daemon = launch.clone().start().await;
    let leaving = [&first, &second, &third];
    for node in leaving {
        stack.cluster.patch(&format!("nodes/{}", node.name), json!({"spec": {"unschedulable": true}})).await;
    }

    leaving.iter().for_each(|node| stack.aws.scale_in(&node.id));

    waits_for(&stack, &first, "default/pair: its successor is Pending: it fits on no node").await;
    daemon.kill();
    let _daemon = launch.start().await;
    nodes(&stack, ["d", "e", "f"]).await;
    for node in leaving {
        stack.aws.released(&node.id).await;
    }
    assert_eq!((stack.cluster.fewest_ready("pair", 2), stack.cluster.fewest_ready("db", 3)), (2, 2));
    let is_back = |drain: &Value| drain["status"]["workloads"]["default/Deployment/pair"]["closed"].is_string();
    stack.drain_until(&first.id, is_back).await;
}

#[tokio::test]
async fn an_operators_pods_go_one_at_a_time_under_three_hooks_and_are_on_record() {
    let stack = Stack::start().await;
    let (cluster, leaving, spare) = (&stack.cluster, stack.nodes("old", 3).await, stack.node("spare").await);
    // Kruise's kind only has the name of a built-in one.
    let sets = [("core.strimzi.io/v1beta2", "StrimziPodSet", "kafka"), ("apps.kruise.io/v1beta1", "StatefulSet", "db")];
    let member = |(group, kind, set), number| Pod::new(&format!("{set}-{number}")).controlled_by(group, kind, set);
    let members = Vec::from_iter(sets.iter().flat_map(|set| (0..3).map(|number| (*set, number))));
    cluster.pods(members.iter().map(|&(set, number)| member(set, number).on(&leaving[number]))).await;
    let _daemon = stack.daemon().start().await;

    leaving.iter().for_each(|node| stack.aws.scale_in(&node.id));

    let operate = members.iter().map(async |&(set, number)| {
        cluster.seen(&format!("{}-{number}", set.2), Change::Gone).await;
        cluster.pod(member(set, number).on(&spare).starts_after(secs(1))).await;
    });
    futures::future::join_all(operate).await;
    assert_eq!((cluster.fewest_ready("kafka", 3), cluster.fewest_ready("db", 3)), (2, 2));
    eventually("the history has each broker's move", || async {
        let history = stack.cli(&["history", "--workload", "default/kafka", "--output", "json"]).await.ok();
        let rounds: Vec<Value> = serde_json::from_str(&history).unwrap();
        let moves = rounds.iter().map(|round| &round["workloads"][0]).map(|it| json!([it["kind"], it["movedTo"]]));
        moves.eq(vec![json!(["StrimziPodSet", ["spare"]]); 3]).then_some(()).ok_or(history)
    })
    .await;
}

#[tokio::test]
async fn each_of_hundreds_of_pairs_on_one_node_keeps_a_pod_and_all_share_one_watch() {
    const PAIRS: usize = 350;
    let stack = Stack::start().await;
    let (cluster, node) = (&stack.cluster, stack.node("a").await);
    let pod = |number: usize| {
        let pair = format!("pair{}", number / 2);
        Pod::new(&format!("{pair}-{number}")).on(&node).controlled_by("example.com/v1", "Pair", &pair)
    };
    cluster.pods((0..2 * PAIRS).map(pod)).await;
    let _daemon = stack.daemon().start().await;

    stack.aws.scale_in(&node.id);

    eventually("a pod of each pair has gone", || async { cluster.all(Change::Gone).len() >= PAIRS }).await;
    let none_is_down = || async { (0..PAIRS).all(|pair| cluster.fewest_ready(&format!("pair{pair}"), 2) == 1) };
    throughout(A_WHILE, "each pair keeps a pod", none_is_down).await;
    assert_eq!(cluster.proxy.requests("list */namespaces/default/pods").len(), 1);
}

#[tokio::test]
async fn without_the_right_to_read_a_workload_it_is_paced_by_its_pods_and_an_event_says_so() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.deployment(Pod::new("pair").starts_after(secs(1)), 2).await;
    stack.node("spare").await;
    let _denied = stack.cluster.proxy.fail("* */deployments", Fault::status(403));
    let _daemon = stack.daemon().start().await;

    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    assert_eq!(stack.cluster.fewest_ready("pair", 2), 1);
    stack.event("a", "pods alone").await;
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
    let _daemon = stack.daemon().without_relabelling().settings(settings).start().await;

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
    let _daemon =
        stack.daemon().settings("notice.all = { local_traffic_wait = '2s', traffic_first = '0s' }").start().await;
    stack.aws.called("elbv2:DescribeTargetHealth", "/edge/").await;
    // Only a fresh read shows this.
    stack.aws.set_healthy("edge", &next.id, false);

    stack.aws.scale_in(&node.id);

    waits_for(&stack, &node, "load balancers have no other node to send to").await;
    stack.aws.called("elbv2:DeregisterTargets", "/busy/").await;
    stays(&stack, "edge-*").await;
    assert_eq!(stack.aws.registrations(&node.id), [("edge".into(), 30_080)]);
    assert!(stack.cluster.when("a", Change::Excluded).is_none());
    stack.aws.set_healthy("edge", &next.id, true);
    stack.aws.released(&node.id).await;
    let deregistered = stack.aws.called("elbv2:DeregisterTargets", "/edge/").await;
    assert!(deregistered.at + secs(2) <= stack.cluster.seen("edge-*", Change::Deleting).await.at);
}
