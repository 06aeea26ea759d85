//! Each kind of notice, from its source to what the default policy does about it.

use ebbtide_tests::*;
use jiff::Timestamp;

use crate::steps::*;

const LAUNCH: &str = "node-ready";

async fn is_leaving_for(stack: &Stack, node: &Node, kind: &str) {
    let labelled = |node: &Value| node["metadata"]["labels"]["ebbtide.dev/leaving"] == kind;
    stack.cluster.until(&format!("nodes/{}", node.name), labelled).await;
}

#[tokio::test]
async fn advice_is_only_reported_warnings_drain_by_their_deadline_and_a_stop_waits_for_nothing() {
    let stack = Stack::start().await;
    let nodes = nodes(&stack, ["advised", "reclaimed", "disguised", "stopping", "terminated"]).await;
    let [advised, reclaimed, disguised, stopping, terminated] = &nodes;
    stack.cluster.pods(nodes.iter().map(|node| pod_on(node).lingers())).await;
    balance(&stack, Balancer::target_group("web"), &nodes);
    let daemon = stack.daemon().start().await;

    stack.aws.rebalance(&advised.id);
    stack.aws.send_fixture("health-issue-instance", &advised.id);
    let mut elsewhere = fixture("spot-terminate", &advised.id);
    elsewhere["region"] = json!("eu-west-1");
    stack.aws.send_raw(elsewhere);
    stack.aws.send_raw(fixture_at("spot-stop", &advised.id, advised.launched - secs(600)));
    stack.event("advised", "rebalance notice ignored").await;
    stack.event("advised", "health-issue notice ignored").await;
    stack.aws.queue_emptied().await;
    assert_eq!(stack.drain(&advised.id).await, None);
    assert_eq!(daemon.metric(r#"ebbtide_notices_total{decision="stale"}"#).await, Some(1.0));

    let deadline = reclaim(&stack, reclaimed);
    let drain = waits_for(&stack, reclaimed, "default/reclaimed").await;
    assert_eq!(time(&drain["status"]["deadline"]), deadline);
    is_leaving_for(&stack, reclaimed, "capacity-reclaim").await;

    // What an EventBridge input transformer makes of a spot warning.
    stack.aws.send_raw(json!({
        "LifecycleHookName": HOOK, "AutoScalingGroupName": GROUP, "EC2InstanceId": disguised.id,
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING", "LifecycleActionToken": "spot",
    }));
    let latest = Timestamp::now() + secs(121);
    is_leaving_for(&stack, disguised, "spot").await;
    stack.drain_until(&disguised.id, |drain| time(&drain["status"]["deadline"]) <= latest).await;
    for node in [reclaimed, disguised] {
        stack.cluster.seen(&node.name, Change::Deleting).await;
        stack.cluster.remove_pod(&format!("pods/{}", node.name)).await;
    }

    stack.aws.state_change(&stopping.id, "stopping");
    stack.aws.state_change(&terminated.id, "terminated");
    for node in &nodes[1..] {
        stack.phase(&node.id, "Completed").await;
        stack.aws.deregistered(&node.id).await;
    }
    stack.cluster.seen("stopping", Change::Deleting).await;
    stack.cluster.gone("nodes/terminated").await;
    assert!(stack.cluster.is_cordoned(stopping).await);
    assert_as_it_joined(&stack, advised).await;
}

#[tokio::test]
async fn maintenance_waits_for_its_time_across_a_restart_goes_one_node_at_a_time_and_is_undone() {
    let stack = Stack::start().await;
    let nodes = nodes(&stack, ["soon", "next", "rebooted", "distant"]).await;
    let [soon, next, rebooted, distant] = &nodes;
    stack.cluster.pods([pod_on(soon).lingers(), pod_on(next), pod_on(rebooted), pod_on(distant)]).await;
    balance(&stack, Balancer::target_group("web"), &nodes);
    let launch = stack.daemon().without_ceiling().env("POD_NAME", "only");
    let daemon = launch.clone().start().await;

    let announcement = stack.aws.maintenance(&soon.id, secs(3_600 + 10), secs(7_200));
    let later = stack.aws.maintenance(&distant.id, secs(86_400), secs(7_200));
    stack.phase(&distant.id, "Scheduled").await;
    stack.aws.queue_emptied().await;
    daemon.kill();
    let _daemon = launch.start().await;

    let drain = stack.phase(&soon.id, "Draining").await;
    let window = time(&drain["spec"]["notices"].as_object().unwrap().values().next().unwrap()["deadline"]);
    assert!(time(&drain["status"]["times"]["started"]) >= window - secs(3_600));
    stack.aws.deregistered(&soon.id).await;
    stack.aws.maintenance(&next.id, secs(1_800), secs(7_200));
    stack.phase(&next.id, "Queued").await;
    assert_as_it_joined(&stack, next).await;

    stack.aws.close_maintenance(&announcement);
    restored(&stack, soon).await;
    stack.phase(&soon.id, "Cancelled").await;
    stack.phase(&next.id, "Completed").await;

    // Its window is open, and AWS reboots it.
    stack.aws.maintenance(&rebooted.id, secs(0), secs(7_200));
    stack.cluster.seen("rebooted", Change::Cordoned).await;
    stack.aws.deregistered(&rebooted.id).await;
    stack.drain_until(&rebooted.id, |drain| drain["status"]["times"]["finished"].is_string()).await;
    stack.cluster.patch("nodes/rebooted/status", json!({"status": {"nodeInfo": {"bootID": "second"}}})).await;
    restored(&stack, rebooted).await;

    stack.aws.close_maintenance(&later);
    stack.phase(&distant.id, "Cancelled").await;
    assert!(stack.cluster.when("distant", Change::Cordoned).is_none());
}

#[tokio::test]
async fn a_launch_waits_for_ready_and_a_node_comes_back_from_the_warm_pool_unmarked() {
    let stack = Stack::start().await;
    let pooled = stack.node("pooled").await;
    stack.cluster.pod(pod_on(&pooled)).await;
    balance(&stack, Balancer::target_group("web"), [&pooled]);
    stack.aws.put_hook(GROUP, Hook::launch(LAUNCH));
    let _daemon = stack.daemon().config(&format!("hooks = ['{HOOK}', '{LAUNCH}']")).start().await;
    let continues_once_ready = async |node: &Node| {
        waits_for(&stack, node, "the Node to be Ready").await;
        assert_eq!(stack.aws.action(&node.id, LAUNCH).ending, None);
        stack.cluster.set_ready(node, true).await;
        assert_eq!(stack.aws.hook_ended(&node.id, LAUNCH).await.ending, Some(Ending::Continue));
    };

    let new = Node::new("new").not_ready();
    stack.aws.launch(&new);
    waits_for(&stack, &new, "the Node to join").await;
    stack.cluster.join(&new).await;
    continues_once_ready(&new).await;
    stack.phase(&new.id, "Completed").await;
    assert_as_it_joined(&stack, &new).await;

    stack.aws.to_warm_pool(&pooled.id);
    released_after(&stack, &pooled, "pooled").await;
    stack.cluster.kill_node(&pooled).await;
    stack.phase(&pooled.id, "Completed").await;
    assert!(stack.cluster.is_cordoned(&pooled).await && stack.aws.registrations(&pooled.id).is_empty());

    stack.aws.from_warm_pool(&pooled.id);
    continues_once_ready(&pooled).await;
    restored(&stack, &pooled).await;

    // It can leave again.
    stack.cluster.pod(Pod::new("second").on(&pooled)).await;
    stack.aws.scale_in(&pooled.id);
    released_after(&stack, &pooled, "second").await;
}

#[tokio::test]
async fn polling_finds_our_hooks_without_a_queue_and_behind_one() {
    let stack = Stack::start().await;
    let nodes = nodes(&stack, ["alone", "pooled", "lost", "both"]).await;
    let [alone, pooled, lost, both] = &nodes;
    stack.cluster.pods([pod_on(alone), pod_on(pooled), pod_on(lost), pod_on(both).lingers()]).await;
    let foreign = stack.aws.add_instance(Instance::new().cluster("other"));
    let launch = stack.daemon().config("poll.interval = '1s'");
    let daemon = launch.clone().without("queue").start().await;

    stack.aws.scale_in_silently(&foreign.id);
    stack.aws.scale_in(&alone.id);
    stack.aws.to_warm_pool(&pooled.id);
    released_after(&stack, alone, "alone").await;
    released_after(&stack, pooled, "pooled").await;
    stack.cluster.gone("nodes/alone").await;
    stack.phase(&pooled.id, "Completed").await;
    assert_eq!(stack.aws.calls("sqs:*").len(), 0);
    daemon.terminate().await.ok();

    // The first two hooks' messages are still on the queue, and start nothing.
    let _daemon = launch.start().await;
    stack.aws.scale_in_silently(&lost.id);
    stack.aws.scale_in(&both.id);
    released_after(&stack, lost, "lost").await;
    released_once_removed(&stack, both, "both").await;
    stack.aws.queue_emptied().await;
    let is_gone = |notice: &Value| notice["hook"] == "gone";
    let late_hook = |drain: &Value| drain["status"]["notices"].as_object().is_some_and(|it| it.values().any(is_gone));
    stack.drain_until(&pooled.id, late_hook).await;
    for node in &nodes {
        assert_eq!(stack.phase(&node.id, "Completed").await["status"]["round"], 1);
    }
    is_leaving_for(&stack, pooled, "termination-hook").await;
    assert!(stack.aws.is_held(&foreign.id) && stack.aws.action(&foreign.id, HOOK).heartbeats.is_empty());
}
