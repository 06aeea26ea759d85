//! Replacement first: a second pod, a new Node, and an instance that is given up early.

use std::collections::BTreeSet;

use ebbtide_tests::*;

use crate::steps::*;

/// Waits until a Deployment is as it was made, and asserts that it has had a serving pod ever since its first.
async fn is_back_without_a_gap(stack: &Stack, made: &Value) {
    let name = made["metadata"]["name"].as_str().unwrap();
    let same = |now: &Value| {
        (&now["spec"], &now["metadata"]["annotations"]) == (&made["spec"], &made["metadata"]["annotations"])
            && [&now["status"]["replicas"], &now["status"]["availableReplicas"]] == [1, 1]
            && now["status"]["observedGeneration"] == now["metadata"]["generation"]
    };
    stack.cluster.until(&format!("deployments/{name}"), same).await;
    let (mut serving, mut most) = (BTreeSet::new(), 0);
    for happening in stack.cluster.history().iter().filter(|it| it.name.starts_with(&format!("{name}-"))) {
        match happening.change {
            Change::Ready => drop(serving.insert(happening.uid.clone())),
            Change::Deleting if serving.remove(&happening.uid) => assert!(!serving.is_empty(), "{happening:?}"),
            _ => {}
        }
        most = most.max(serving.len());
    }
    assert!(most >= 1, "{name} has no history");
}

#[tokio::test]
async fn a_single_replica_always_has_a_ready_pod_and_its_deployment_is_left_as_it_was_after_a_crash_too() {
    let stack = Stack::start().await;
    let [calm, crashing, cancelled, _spare] = nodes(&stack, ["calm", "crashing", "cancelled", "spare"]).await;
    let launch = stack.daemon().env("POD_NAME", "only").config("allow.scale_deployments = true");
    let launch = launch.settings("notice.all.replace_first = true");
    let daemon = launch.clone().start().await;
    let deploy = async |name: &str, node: &Node| {
        let made = stack.cluster.deployment(Pod::new(name).prefers(node).starts_after(secs(2)), 1).await;
        assert_eq!(stack.cluster.seen(&format!("{name}-*"), Change::Bound).await.node, node.name);
        made
    };
    let (api, db) = tokio::join!(deploy("api", &crashing), deploy("db", &cancelled));

    // It dies with both Deployments scaled up, and one of the drains is called off before it is back.
    let evictions = stack.cluster.proxy.fail("create */eviction", Fault::status(500));
    stack.cluster.patch("nodes/calm", json!({"spec": {"unschedulable": true}})).await;
    stack.aws.scale_in(&crashing.id);
    reclaim(&stack, &cancelled);
    for name in ["api", "db"] {
        stack.cluster.until(&format!("deployments/{name}"), |it| it["spec"]["replicas"] == 2).await;
    }
    daemon.kill();
    evictions.clear();
    cancel(&stack, &cancelled).await;
    let _daemon = launch.start().await;

    released_after(&stack, &crashing, "api-*").await;
    stack.phase(&cancelled.id, "Cancelled").await;
    is_back_without_a_gap(&stack, &api).await;
    is_back_without_a_gap(&stack, &db).await;

    stack.cluster.patch("nodes/calm", json!({"spec": {"unschedulable": null}})).await;
    let web = deploy("web", &calm).await;
    stack.aws.scale_in(&calm.id);
    released_after(&stack, &calm, "web-*").await;
    is_back_without_a_gap(&stack, &web).await;
}

#[tokio::test]
async fn scaling_skips_recreate_gives_up_once_reverted_and_leaves_no_claim_to_replicas() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    for name in ["recreated", "reverted", "applied"] {
        stack.cluster.deployment(Pod::new(name), 1).await;
    }
    let recreate = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}});
    let generation = stack.cluster.patch("deployments/recreated", recreate).await["metadata"]["generation"].take();
    let launch = stack.daemon().config("allow.scale_deployments = true");
    let _daemon = launch.settings("notice.all.replace_first = true").start().await;

    stack.aws.scale_in(&node.id);

    stack.cluster.seen("recreated-*", Change::Deleting).await;
    assert_eq!(stack.cluster.get("deployments/recreated").await["metadata"]["generation"], generation);
    stack.cluster.until("deployments/reverted", |it| it["status"]["replicas"] == 2).await;
    stack.cluster.patch("deployments/reverted", json!({"spec": {"replicas": 1}})).await;
    stack.event("a", "another controller has scaled default/reverted back").await;
    stack.node("spare").await;
    stack.aws.released(&node.id).await;
    for name in ["reverted", "applied"] {
        let is_disowned = |it: &Value| it["spec"]["replicas"] == 1 && !it["metadata"].to_string().contains("\"ebbtide");
        stack.cluster.until(&format!("deployments/{name}"), is_disowned).await;
    }
}

#[tokio::test]
async fn evictions_wait_for_a_new_node_and_an_early_termination_joins_the_same_drain() {
    let stack = Stack::start().await;
    let spot = stack.node("spot").await;
    let in_group = |name: &str, group: &str| Node::on(name, Instance::new().group(group));
    let (advised, unhooked) =
        (stack.node(in_group("advised", "pool")).await, stack.node(in_group("bare", "bare")).await);
    stack.cluster.pods([pod_on(&spot).lingers(), pod_on(&advised), pod_on(&unhooked).lingers()]).await;
    let settings = "notice.spot.terminate_early = true\n\
                    notice.rebalance = { action = 'drain', await_replacement = '20m' }";
    let _daemon = stack.daemon().without_ceiling().config("allow.terminate = true").settings(settings).start().await;
    let terminations = "autoscaling:TerminateInstanceInAutoScalingGroup";

    [&spot, &unhooked].iter().for_each(|node| drop(stack.aws.spot_warning(&node.id)));

    let call = stack.aws.called(terminations, &spot.id).await;
    assert_eq!(call.params["ShouldDecrementDesiredCapacity"], "false");
    stack.event("spot", "termination-hook notice").await;
    released_once_removed(&stack, &spot, "spot").await;
    let status = stack.phase(&spot.id, "Completed").await["status"].take();
    assert_eq!((&status["round"], &status["cause"]), (&json!(1), &json!("spot")));
    // With no hook to hold it, the instance would go with its pods on it.
    stack.event("bare", "no termination hook of ours").await;
    assert!(!stack.aws.calls(terminations).iter().any(|call| call.mentions(&unhooked.id)));

    stack.aws.rebalance(&advised.id);
    waits_for(&stack, &advised, "a replacement node").await;
    stack.node("other-group").await;
    let new = stack.node(in_group("new", "pool").not_ready()).await;
    stays(&stack, "advised").await;
    stack.cluster.set_ready(&new, true).await;
    assert_eq!(stack.phase(&advised.id, "Completed").await["status"]["replacement"], "new");
    stack.cluster.seen("advised", Change::Stopped).await;
}
