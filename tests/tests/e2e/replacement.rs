//! Replacement first: a new Node, and an instance that is given up early.

use ebbtide_tests::*;

use crate::steps::*;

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
    stack.event("bare", "no termination hook of ebbtide's").await;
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
