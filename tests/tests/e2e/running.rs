//! Running the daemon: mistakes in its set-up, a dry run, and what is left after many drains.

use ebbtide_tests::*;

use crate::steps::*;

#[tokio::test]
async fn a_wrong_queue_and_a_rule_that_covers_no_node_are_named_and_no_metadata_service_is_needed() {
    let stack = Stack::start().await;
    let tagged = stack.node(Node::on("tagged", Instance::new().tag("drain", "yes"))).await;
    let karpenter = Node::on("karpenter", Instance::new().tag("drain", "yes")).label("karpenter.sh/nodepool", "x");
    let others = [stack.node(karpenter).await, stack.node("untagged").await];
    stack.aws.put_hook(GROUP, Hook::terminate(HOOK).route(Route::Direct("later".into())));
    let metadata = Receiver::start();
    metadata.replies([Reply::hang()]);
    let launch = stack.daemon().config(&format!("[[queue]]\nurl = '{}'", stack.aws.queue_url("later")));
    let launch = launch.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url());
    let daemon = launch.env("AWS_EC2_METADATA_DISABLED", "false").settings("required_tag = 'drian'").spawn().await;

    assert!(daemon.unready("queue does not exist").await.contains("/later"));
    assert_eq!(daemon.get("/healthz").await.0, 200);
    daemon.logged("no node is covered").await;
    assert_eq!(daemon.metric("ebbtide_nodes").await, Some(3.0));
    assert_eq!(daemon.metric("ebbtide_covered_nodes").await, Some(0.0));

    stack.aws.add_queue("later");
    retune(&stack, &daemon, "required_tag = 'drain=yes'").await;

    daemon.ready().await;
    daemon.metric_reaches("ebbtide_covered_nodes", 1.0).await;
    others.iter().chain([&tagged]).for_each(|node| stack.aws.scale_in(&node.id));
    stack.aws.released(&tagged.id).await;
    daemon.metric_reaches(r#"ebbtide_notices_total{decision="another"}"#, 2.0).await;
    for node in &others {
        assert!(stack.aws.is_held(&node.id));
        assert_as_it_joined(&stack, node).await;
    }
    assert_eq!(metadata.requests().len(), 0);
}

#[tokio::test]
async fn a_dry_run_says_what_it_would_do_and_changes_nothing_anywhere() {
    let stack = Stack::start().await;
    let nodes = nodes(&stack, ["hooked", "polled", "spot", "requested", "dead"]).await;
    let [hooked, polled, spot, requested, dead] = &nodes;
    stack.node(Node::new("k3s").provider_id("k3s://k3s")).await;
    stack.cluster.pods(nodes.iter().map(pod_on)).await;
    balance(&stack, Balancer::target_group("web"), &nodes);
    let receiver = Receiver::start();
    let config = format!(
        "poll.interval = '1s'\nreaper.interval = '1s'\nallow.terminate = true\n\
         actions.tell = {{ type = 'webhook', url = '{}' }}",
        receiver.url()
    );
    let settings = "notice.spot.terminate_early = true\nrun.tell = { stage = 'received', action = 'tell' }";
    let daemon = stack.daemon().config(&config).settings(settings).arg("--dry-run").start().await;

    stack.aws.send_raw("junk");
    stack.aws.scale_in(&hooked.id);
    stack.aws.scale_in_silently(&polled.id);
    stack.aws.send_fixture("spot-terminate", &spot.id);
    stack.aws.rebalance(&requested.id);
    request(&stack, requested).await;
    stack.pull_plug(dead).await;

    for node in &nodes {
        let told =
            |line: &str| line.contains("dry run: would drain") && line.contains(&format!("default/{}", node.name));
        eventually(&format!("the drain of {} is logged", node.name), || async { daemon.log().lines().any(told) }).await;
    }
    eventually("every message has come round often", || async {
        stack.aws.messages(QUEUE).iter().filter(|message| message.receives >= 8).count() == 4
    })
    .await;
    daemon.terminate().await.ok();
    let (mut aws, kubernetes) = (stack.aws.writes(), stack.cluster.proxy.writes());
    aws.retain(|call| call.name != "sqs:ChangeMessageVisibilityBatch");
    assert!(aws.is_empty() && kubernetes.is_empty(), "{aws:#?}\n{kubernetes:#?}");
    assert_eq!(receiver.requests().len(), 0);
}

#[tokio::test]
async fn tasks_metric_series_and_drains_return_to_their_base_after_many_terminations() {
    const ROUNDS: usize = 4;
    const NODES: usize = 25;
    /// Connections are tasks too, and their number varies. Anything left behind by each drain is far more.
    const CONNECTIONS: f64 = 20.0;
    let stack = Stack::start().await;
    let daemon = stack.daemon().config("keep_drains = '1s'").start().await;
    daemon.metric_reaches("ebbtide_leader", 1.0).await;
    let (series, tasks) = (daemon.metrics().await.lines().count(), daemon.metric("ebbtide_tasks").await.unwrap());

    for round in 1..=ROUNDS {
        let nodes = stack.nodes(&format!("round-{round}"), NODES).await;
        stack.cluster.pods(nodes.iter().map(pod_on)).await;
        balance(&stack, Balancer::target_group("web"), &nodes);
        nodes.iter().for_each(|node| stack.aws.scale_in(&node.id));
        for node in &nodes {
            released_after(&stack, node, &node.name).await;
        }
        eventually("no Drain is left", || async { stack.drains().await.is_empty() }).await;
        println!("after {} terminations: {} MiB resident", round * NODES, daemon.memory("VmRSS") >> 20);
    }

    assert_eq!(stack.cluster.list("nodes").await.len(), 0);
    // This closes the connections that are kept for reuse.
    stack.aws.stop();
    stack.aws.restart();
    stack.cluster.proxy.stop();
    stack.cluster.proxy.restart();
    daemon.ready().await;
    let left = eventually("the tasks have ended", || async {
        let left = daemon.metric("ebbtide_tasks").await.unwrap();
        if left <= tasks + CONNECTIONS { Ok(left) } else { Err((tasks, left)) }
    });
    println!("tasks: {tasks} before, {} after; {series} lines of metrics", left.await);
    assert_eq!(daemon.metrics().await.lines().count(), series);
    for gauge in ["ebbtide_drains", "ebbtide_hooks_waiting"] {
        assert_eq!(daemon.metric(gauge).await, Some(0.0), "{gauge}");
    }
}
