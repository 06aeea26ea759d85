//! Objects that are ordinary but large.

use ebbtide_tests::*;

use crate::steps::*;

#[tokio::test]
async fn the_annotations_of_a_nodes_pods_are_never_in_memory_together() {
    const PODS: u64 = 250;
    const ANNOTATION_BYTES: u64 = 200_000;
    let stack = Stack::start().await;
    let [small, large] = nodes(&stack, ["small", "large"]).await;
    stack.cluster.pod(pod_on(&small)).await;
    // Pods that stay, so that the test is spent on reading them and not on evicting them.
    let owner =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true}]);
    let state = "x".repeat(ANNOTATION_BYTES as usize);
    let pod = |number| Pod::new(&format!("large-{number}")).on(&large).annotation("example.com/state", &state);
    for number in 0..PODS {
        stack.cluster.create(pod(number).with(json!({"metadata": {"ownerReferences": owner}})).object()).await;
    }
    let daemon = stack.daemon().start().await;
    stack.aws.scale_in(&small.id);
    stack.aws.released(&small.id).await;
    let before = daemon.memory("VmHWM");

    stack.aws.scale_in(&large.id);
    stack.aws.released(&large.id).await;

    let grown = daemon.memory("VmHWM") - before;
    println!("the peak resident size grew by {} KB", grown / 1_000);
    assert!(grown < PODS * ANNOTATION_BYTES / 4, "{grown} bytes");
}
