//! Replicas that are killed, stopped, paused or drained, and the drains that go on regardless.

use std::time::Instant;

use ebbtide_tests::*;

use crate::steps::*;

async fn replica(stack: &Stack, name: &str) -> Daemon {
    stack.daemon().env("POD_NAME", name).start().await
}

fn is_written_by(drain: &Value, replica: &str) -> bool {
    drain["status"]["leader"].as_str().is_some_and(|term| term.starts_with(&format!("{replica}/")))
}

#[tokio::test]
async fn a_standby_carries_on_with_the_original_deadlines_after_sigkill_and_sigterm() {
    let stack = Stack::start().await;
    let nodes = nodes(&stack, ["hooked", "reclaimed"]).await;
    let pods = |name: &str| nodes.each_ref().map(|node| Pod::new(&format!("{}-{name}", node.name)).on(node).lingers());
    stack.cluster.pods(["one", "two", "three"].into_iter().flat_map(pods)).await;
    let one = replica(&stack, "one").await;
    leads(&stack, "one").await;
    let two = replica(&stack, "two").await;
    stack.aws.scale_in(&nodes[0].id);
    reclaim(&stack, &nodes[1]);
    let timers = |drain: &Value| [&drain["status"]["deadline"], &drain["status"]["times"]["started"]].map(time);
    let mut original = Vec::new();
    for node in &nodes {
        original.push(timers(&stack.drain_until(&node.id, |drain| drain["status"]["podsLeft"] == 3).await));
    }
    eventually("every pod is stopping", || async { stack.cluster.all(Change::Deleting).len() == 6 }).await;
    // A pod's going makes the new leader write the status.
    let carries_on = async |successor: &str, signal: &str, since: Instant| {
        leads(&stack, successor).await;
        println!("take-over after {signal}: {:.2?}", since.elapsed());
        for (node, original) in nodes.iter().zip(&original) {
            stack.cluster.remove_pod(&format!("pods/{}-{successor}", node.name)).await;
            assert_eq!(timers(&stack.drain_until(&node.id, |drain| is_written_by(drain, successor)).await), *original);
        }
    };

    one.kill();
    carries_on("two", "SIGKILL", Instant::now()).await;

    let _three = replica(&stack, "three").await;
    two.signal(Signal::SIGTERM);
    carries_on("three", "SIGTERM", Instant::now()).await;
    two.finished().await.ok();
    let freed = |request: &KubeRequest| request.body.contains(r#""holderIdentity":"""#);
    assert!(stack.cluster.proxy.requests("patch */leases/*").iter().any(freed));

    released_once_removed(&stack, &nodes[0], "hooked-one").await;
    stack.cluster.remove_pod("pods/reclaimed-one").await;
    stack.phase(&nodes[1].id, "Completed").await;
}

#[tokio::test]
async fn a_daemon_that_is_killed_at_each_stage_of_a_drain_finishes_them_all() {
    let stack = Stack::start().await;
    // The latest stage comes first, because a node that is not cordoned yet holds the others' evictions back.
    let stages = [
        "deleting",
        "finishing",
        "answering",
        "targets",
        "stopping",
        "evicting",
        "leaving",
        "marking",
        "planning",
        "new",
    ];
    let nodes = nodes(&stack, stages).await;
    let [deleting, finishing, answering, targets, stopping, evicting, leaving, marking, planning, new] = &nodes;
    let pod = |node: &Node| if node.id == stopping.id { pod_on(node).lingers() } else { pod_on(node) };
    stack.cluster.pods(nodes.iter().map(pod)).await;
    balance(&stack, Balancer::target_group("web"), &nodes);
    balance(&stack, Balancer::target_group("slow").delay(3_600), [targets]);
    let daemon = replica(&stack, "only").await;
    let (aws, proxy) = (&stack.aws, &stack.cluster.proxy);
    let status = |node: &Node| format!("patch */drains/{}/status", node.id);
    let hang_on = |text: &str| Fault::hang().containing(text);
    let run_into = async |node: &Node, gate: Injected| {
        aws.scale_in(&node.id);
        gate.struck(1).await;
    };

    run_into(deleting, proxy.fail("delete */nodes/deleting", Fault::hang())).await;
    run_into(finishing, proxy.fail(&status(finishing), hang_on("Completed"))).await;
    run_into(answering, aws.fail("autoscaling:CompleteLifecycleAction", hang_on(&answering.id))).await;
    aws.scale_in(&targets.id);
    waits_for(&stack, targets, "1 load balancer target").await;
    aws.scale_in(&stopping.id);
    stack.cluster.seen("stopping", Change::Deleting).await;
    run_into(evicting, proxy.fail("create */pods/evicting/eviction", Fault::hang())).await;
    run_into(leaving, aws.fail("elbv2:DeregisterTargets", hang_on(&leaving.id))).await;
    run_into(marking, proxy.fail("patch */nodes/marking", Fault::hang())).await;
    run_into(planning, proxy.fail(&status(planning), Fault::hang())).await;
    run_into(new, proxy.fail("create */drains", Fault::hang())).await;
    daemon.kill();
    proxy.heal();
    aws.heal();

    let _daemon = replica(&stack, "only").await;

    for node in nodes.iter().filter(|node| ![&targets.id, &stopping.id].contains(&&node.id)) {
        released_after(&stack, node, &node.name).await;
    }
    released_once_removed(&stack, stopping, "stopping").await;
    assert!(aws.is_held(&targets.id));
    aws.finish_draining("slow");
    for node in &nodes {
        let released = aws.released(&node.id).await;
        assert!(aws.drained_at(&node.id).is_some_and(|drained| drained <= released), "{}", node.name);
        stack.cluster.gone(&format!("nodes/{}", node.name)).await;
        stack.phase(&node.id, "Completed").await;
    }
    aws.queue_emptied().await;
}

#[tokio::test]
async fn a_follower_creates_a_drain_with_its_finalizer() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    // The leader reads no queue, and the proxy sees none of its calls.
    let _leader =
        stack.daemon().env("POD_NAME", "leader").without("queue").config("aws.enabled = true").direct().start().await;
    leads(&stack, "leader").await;
    let _follower = replica(&stack, "follower").await;

    stack.aws.scale_in(&node.id);

    let created = eventually("a Drain is created", || async { stack.cluster.proxy.requests("create */drains").pop() });
    let drain: Value = created.await.body.parse().unwrap();
    assert_eq!(drain["metadata"]["finalizers"], json!(["ebbtide.dev/undo"]));
}

#[tokio::test]
async fn a_leader_that_was_paused_past_its_lease_does_no_harm() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(Pod::new("web").on(&node)).await;
    balance(&stack, Balancer::target_group("web"), [&node]);
    let old = replica(&stack, "old").await;
    leads(&stack, "old").await;
    // Whatever the proxy sees is then the old leader's doing.
    let _new = stack.daemon().env("POD_NAME", "new").direct().start().await;
    let refusal = stack.cluster.proxy.fail("create */eviction", Fault::status(500));
    reclaim(&stack, &node);
    stack.aws.deregistered(&node.id).await;
    refusal.struck(refusal.hits().max(4) + 1).await;

    // It sleeps with another try at the eviction due, and the drain is undone behind its back.
    old.signal(Signal::SIGSTOP);
    cancel(&stack, &node).await;
    restored(&stack, &node).await;
    refusal.clear();
    let (woken, undone) = (Instant::now(), stack.phase(&node.id, "Cancelled").await);
    old.signal(Signal::SIGCONT);

    old.logged("standing by").await;
    stays(&stack, "web").await;
    restored(&stack, &node).await;
    assert_eq!(stack.leader().await.as_deref(), Some("new"));
    assert_eq!(
        stack.drain(&node.id).await.unwrap()["status"]["times"]["restored"],
        undone["status"]["times"]["restored"]
    );
    let mut late = stack.cluster.proxy.writes();
    late.retain(|write| {
        write.at > woken && write.status.is_some_and(|it| it < 300) && !write.path.ends_with("/events")
    });
    assert!(late.is_empty(), "{late:#?}");
}

#[tokio::test]
async fn on_its_own_node_a_leader_hands_over_and_goes_last_and_a_lone_replica_answers_every_hook() {
    let stack = Stack::start().await;
    let [a, b, other] = nodes(&stack, ["a", "b", "other"]).await;
    let own = |name: &str, node| Pod::new(name).on(node).label("app.kubernetes.io/name", "ebbtide");
    stack.cluster.pods([own("on-a", &a), pod_on(&a).lingers().critical(), own("on-b", &b), pod_on(&b)]).await;
    stack.cluster.pod(pod_on(&other).lingers()).await;
    stack.aws.set_shutdown_time(secs(3_600));
    let first = replica(&stack, "on-a").await;
    leads(&stack, "on-a").await;
    let _second = replica(&stack, "on-b").await;

    stack.aws.scale_in(&a.id);

    leads(&stack, "on-b").await;
    stack.cluster.seen("a", Change::Deleting).await;
    stays(&stack, "on-a").await;
    stack.cluster.remove_pod("pods/a").await;
    released_after(&stack, &a, "on-a").await;
    first.kill();

    stack.aws.scale_in(&other.id);
    stack.cluster.seen("other", Change::Deleting).await;
    stack.aws.scale_in(&b.id);

    waits_for(&stack, &b, "the other drains' hooks").await;
    released_once_removed(&stack, &other, "other").await;
    let released = released_after(&stack, &b, "b").await;
    assert!(released < stack.cluster.seen("on-b", Change::Deleting).await.at);
    stack.phase(&b.id, "Completed").await;
}
