//! Kubernetes or AWS fails under a running daemon, which says so and recovers by itself.

use std::time::Instant;

use ebbtide_tests::*;

use crate::steps::*;

async fn is_alive_but_unready(daemon: &Daemon, cause: &str) {
    daemon.unready(cause).await;
    assert_eq!(daemon.get("/healthz").await.0, 200);
}

#[tokio::test]
async fn without_the_api_server_hooks_live_messages_wait_and_doomed_instances_are_deregistered() {
    let stack = Stack::start().await;
    let nodes = nodes(&stack, ["before", "during", "reclaimed", "advised"]).await;
    let [before, during, reclaimed, advised] = &nodes;
    stack.cluster.pods([pod_on(before).lingers(), pod_on(during), pod_on(reclaimed)]).await;
    balance(&stack, Balancer::target_group("web"), &nodes);
    stack.aws.put_hook(GROUP, Hook::terminate(HOOK).heartbeat(30));
    let daemon = stack.daemon().without_ceiling().settings("notice.rebalance.action = 'drain'").start().await;
    stack.aws.scale_in(&before.id);
    stack.aws.deregistered(&before.id).await;
    stack.cluster.seen("before", Change::Deleting).await;
    stack.aws.queue_emptied().await;

    stack.cluster.stop_api();
    let stopped = Instant::now();
    stack.aws.scale_in(&during.id);
    reclaim(&stack, reclaimed);
    stack.aws.rebalance(&advised.id);

    is_alive_but_unready(&daemon, "Kubernetes API").await;
    stack.aws.deregistered(&during.id).await;
    stack.aws.deregistered(&reclaimed.id).await;
    for node in [before, during] {
        let outlived = || async { stack.aws.action(&node.id, HOOK).heartbeats.last() > Some(&(stopped + secs(25))) };
        eventually("heartbeats go on after the Lease has run out", outlived).await;
    }
    assert_eq!(stack.aws.messages(QUEUE).len(), 3);
    // It may stay in service, and there would be no record to register it again from.
    assert_eq!(stack.aws.registrations(&advised.id).len(), 1);

    stack.cluster.restart_api().await;

    daemon.ready().await;
    released_after(&stack, during, "during").await;
    released_once_removed(&stack, before, "before").await;
    for node in &nodes {
        stack.phase(&node.id, "Completed").await;
    }
    stack.aws.queue_emptied().await;
}

#[tokio::test]
async fn pods_are_drained_while_aws_is_down_throttles_or_refuses_our_credentials() {
    let stack = Stack::start().await;
    let nodes = nodes(&stack, ["down", "requested", "throttled", "expired"]).await;
    let [down, requested, throttled, expired] = &nodes;
    let first = Pod::new("first").on(down).lingers().annotation("ebbtide.dev/wave", "first");
    stack.cluster.pods(nodes.iter().map(pod_on).chain([first])).await;
    balance(&stack, Balancer::target_group("web"), &nodes);
    let daemon = stack.daemon().start().await;
    stack.aws.scale_in(&down.id);
    stack.cluster.seen("first", Change::Deleting).await;

    stack.aws.stop();
    stack.cluster.remove_pod("pods/first").await;
    request(&stack, requested).await;
    stack.cluster.seen("down", Change::Stopped).await;
    stack.cluster.seen("requested", Change::Stopped).await;
    is_alive_but_unready(&daemon, "Unreachable").await;
    stack.aws.restart();
    stack.aws.released(&down.id).await;
    stack.phase(&requested.id, "Completed").await;
    assert_eq!(stack.aws.registrations(&requested.id), []);

    let faults = ["autoscaling:*", "ec2:*", "elbv2:*"].map(|calls| stack.aws.fail(calls, Fault::throttle()));
    stack.aws.scale_in(&throttled.id);
    stack.cluster.seen("throttled", Change::Stopped).await;
    for fault in faults {
        fault.struck(1).await;
    }
    let degraded = || async { matches!(daemon.get("/readyz").await, (200, body) if body.contains("degraded, EC2")) };
    eventually("/readyz passes, and names EC2", degraded).await;
    stack.aws.heal();
    let released = stack.aws.released(&throttled.id).await;
    assert!(stack.aws.drained_at(&throttled.id).is_some_and(|drained| drained <= released));

    stack.aws.fail("*", Fault::expired());
    // Ends the long poll that began with good credentials.
    stack.aws.send_raw("{}");
    is_alive_but_unready(&daemon, "ExpiredToken").await;
    stack.aws.scale_in(&expired.id);
    stack.aws.heal();
    daemon.ready().await;
    released_after(&stack, expired, "expired").await;
}

#[tokio::test]
async fn broken_watches_429s_and_a_rejected_token_are_outlived_and_never_read_as_drained() {
    let stack = Stack::start().await;
    let [unread, throttled] = nodes(&stack, ["unread", "throttled"]).await;
    stack.cluster.pods([pod_on(&unread).lingers(), pod_on(&throttled)]).await;
    let daemon = stack.daemon().start().await;
    let proxy = &stack.cluster.proxy;
    stack.aws.scale_in(&unread.id);
    stack.cluster.seen("unread", Change::Deleting).await;

    let reads = proxy.fail("list */pods", Fault::status(500));
    let broken = || async {
        proxy.expire_watches();
        reads.hits() > 0
    };
    eventually("the watch of the pods has ended", broken).await;
    waits_for(&stack, &unread, "to list").await;
    stack.cluster.remove_pod("pods/unread").await;
    reads.struck(reads.hits() + 2).await;
    assert!(stack.aws.is_held(&unread.id));
    reads.clear();
    stack.aws.released(&unread.id).await;

    // The node joins while the daemon cannot see it.
    proxy.fail("*", Fault::status(401));
    proxy.expire_watches();
    is_alive_but_unready(&daemon, "Unauthorized").await;
    let unseen = stack.node(Node::on("unseen", Instance::new().untag("kubernetes.io/*"))).await;
    stack.cluster.pod(pod_on(&unseen)).await;
    proxy.heal();
    daemon.ready().await;
    stack.aws.scale_in(&unseen.id);
    released_after(&stack, &unseen, "unseen").await;

    let calls = ["create */drains", "patch */nodes/*", "create */eviction"];
    let faults = calls.map(|calls| proxy.fail(calls, Fault::throttle().times(2)));
    stack.aws.scale_in(&throttled.id);
    released_after(&stack, &throttled, "throttled").await;
    assert_eq!(faults.map(|fault| fault.hits()), [2; 3]);
    let tries = proxy.requests("create */pods/throttled/eviction");
    assert!(tries[1].at >= tries[0].at + secs(1), "Retry-After was not heeded");
    daemon.metric_reaches(r#"ebbtide_throttles_total{api="kubernetes"}"#, 6.0).await;
}

#[tokio::test]
async fn a_standby_takes_a_failed_look_at_the_lease_for_an_outage_only_once_the_lease_may_have_run_out() {
    let stack = Stack::start().await;
    let _leader = stack.daemon().env("POD_NAME", "leader").direct().start().await;
    leads(&stack, "leader").await;
    let standby = stack.daemon().start().await;
    let looks = || stack.cluster.proxy.requests("get */leases/*");

    stack.cluster.proxy.fail("get */leases/*", Fault::status(500).times(1)).struck(1).await;
    let failed = looks().len();
    eventually("it looks again", || async { looks().len() > failed }).await;
    assert!(!standby.log().contains("cannot reach the Lease"));

    stack.cluster.proxy.fail("get */leases/*", Fault::status(500));
    is_alive_but_unready(&standby, "Lease").await;
}

#[tokio::test]
async fn a_required_tag_is_waited_for_while_ec2_throttles_unless_the_deadline_is_near() {
    let stack = Stack::start().await;
    let [untagged, spot] = nodes(&stack, ["untagged", "spot"]).await;
    let tagged = stack.node(Node::on("tagged", Instance::new().tag("drain", "yes"))).await;
    stack.aws.fail("ec2:*", Fault::throttle());
    let daemon = stack.daemon().without_ceiling().settings("required_tag = 'drain'").start().await;

    for node in [&untagged, &tagged] {
        stack.aws.maintenance(&node.id, secs(55 * 60), secs(3_600));
    }
    daemon.metric_reaches(r#"ebbtide_notices_total{kind="maintenance"}"#, 2.0).await;
    stack.aws.spot_warning(&spot.id);

    stack.cluster.seen("spot", Change::Cordoned).await;
    assert_eq!(stack.drains().await.len(), 1);
    stack.aws.heal();
    stack.cluster.seen("tagged", Change::Cordoned).await;
    stack.aws.queue_emptied().await;
    assert_eq!(stack.drain(&untagged.id).await, None);
}
