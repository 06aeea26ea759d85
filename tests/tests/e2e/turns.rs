//! Drains of several nodes: who is cordoned when, and whose turn it is.

use ebbtide_tests::*;

use crate::steps::*;

#[tokio::test]
async fn in_an_instance_refresh_every_node_is_cordoned_before_a_pod_moves_so_none_moves_twice() {
    const NODES: usize = 20;
    let stack = Stack::start().await;
    let old = stack.nodes("old", NODES).await;
    stack.cluster.deployment(Pod::new("web"), NODES as u32).await;
    stack.node("new").await;
    let _daemon = stack.daemon().start().await;
    // The cordons land over several seconds, long after the last notice is known.
    stack.cluster.proxy.fail("patch */nodes/old-19", Fault::delay(secs(4)).times(1));
    stack.cluster.proxy.fail("patch */nodes/*", Fault::delay(secs(1)).times(NODES));

    old.iter().for_each(|node| stack.aws.scale_in(&node.id));

    for node in &old {
        stack.aws.released(&node.id).await;
        stack.cluster.seen(&node.name, Change::Cordoned).await;
    }
    let bound = || stack.cluster.all(Change::Bound);
    eventually("every pod has moved", || async { bound().iter().filter(|it| it.node == "new").count() == NODES }).await;
    assert_eq!(bound().len(), 2 * NODES);
    let revisions = |change| stack.cluster.all(change).into_iter().map(|it| it.revision);
    assert!(revisions(Change::Cordoned).max() < revisions(Change::Deleting).min());
}

#[tokio::test]
async fn zones_and_groups_take_turns_by_priority_and_a_spot_warning_waits_for_none() {
    let stack = Stack::start().await;
    let place = async |name: &str, zone: &str, group: &str| {
        let node = stack.node(Node::on(name, Instance::new().zone(zone).group(group))).await;
        stack.cluster.pod(pod_on(&node).lingers()).await;
        node
    };
    let (first, apart) = (place("first", "a", "one").await, place("apart", "b", "two").await);
    let (same_zone, same_group) = (place("same-zone", "a", "three").await, place("same-group", "c", "two").await);
    let (hooked, spot) = (place("hooked", "a", GROUP).await, place("spot", "a", "one").await);
    let daemon = stack.daemon().settings("notice.all = { max_per_zone = 1, max_per_group = 1 }").start().await;
    daemon.metric_reaches("ebbtide_covered_nodes", 6.0).await;
    let finish = async |node: &Node| {
        stack.cluster.seen(&node.name, Change::Deleting).await;
        stack.cluster.remove_pod(&format!("pods/{}", node.name)).await;
        stack.phase(&node.id, "Completed").await;
    };

    for (node, phase) in [(&first, "Draining"), (&apart, "Draining"), (&same_zone, "Queued"), (&same_group, "Queued")] {
        request(&stack, node).await;
        stack.phase(&node.id, phase).await;
    }
    stack.aws.scale_in(&hooked.id);
    stack.phase(&hooked.id, "Queued").await;
    stack.cluster.seen("hooked", Change::Cordoned).await;

    stack.aws.spot_warning(&spot.id);
    finish(&spot).await;
    finish(&first).await;
    stack.cluster.seen("hooked", Change::Deleting).await;
    stays(&stack, "same-*").await;
    for node in [&hooked, &same_zone, &apart, &same_group] {
        finish(node).await;
    }
}

#[tokio::test]
async fn advice_takes_only_its_share_of_the_fleet_out_of_service_while_spot_and_hooks_pass_it() {
    let stack = Stack::start().await;
    let nodes = stack.nodes("node", 10).await;
    stack.cluster.pods(nodes.iter().map(pod_on)).await;
    let settings = "delete_node = 'never'\nnotice.rebalance = { action = 'drain', max_share = 20 }";
    let _daemon = stack.daemon().without_ceiling().settings(settings).start().await;

    for (number, node) in nodes[..6].iter().enumerate() {
        stack.aws.rebalance(&node.id);
        stack.phase(&node.id, if number < 2 { "Completed" } else { "Queued" }).await;
    }

    stack.aws.spot_warning(&nodes[4].id);
    stack.aws.scale_in(&nodes[5].id);
    stack.phase(&nodes[4].id, "Completed").await;
    released_after(&stack, &nodes[5], "node-5").await;
    assert_as_it_joined(&stack, &nodes[2]).await;

    // A node that is back in service makes room for one more.
    cancel(&stack, &nodes[0]).await;
    stack.phase(&nodes[2].id, "Completed").await;
    stays(&stack, "node-3").await;
    assert_as_it_joined(&stack, &nodes[3]).await;
}
