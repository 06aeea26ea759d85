//! A request destroys nothing that cannot come back, unless it says so.

use ebbtide_tests::*;

use crate::rolling::{BOOT, TERMINATE, drain};
use crate::steps::*;

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Waits until the daemon has refused the node's request and has taken the annotation off, and gives its message.
pub async fn refused(stack: &Stack, node: &Node) -> String {
    let drain = stack.drain_until(&node.id, |drain| has_condition(drain, "Restored")).await;
    let path = format!("nodes/{}", node.name);
    stack.cluster.until(&path, |node| node["metadata"]["annotations"]["ebbtide.dev/drain"].is_null()).await;
    assert_as_it_joined(stack, node).await;
    assert_eq!((&drain["status"]["phase"], timeline(&drain, "Cordoned")), (&json!("Failed"), vec![]));
    drain["status"]["message"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_pod_with_no_controller_is_deleted_only_with_force() {
    let stack = Stack::start().await;
    let [node, empty] = nodes(&stack, ["a", "empty"]).await;
    stack.cluster.pod(Pod::new("debug").on(&node)).await;
    let _daemon = stack.daemon().start().await;

    for flags in ["a empty", "a empty --dry-run", "a --as spot"] {
        assert_says(
            &drain(&stack, flags).await.failed(),
            &["a: no controller would start default/debug again; --force"],
        );
    }
    assert_as_it_joined(&stack, &empty).await;
    request_with(&stack, &node, "true").await;
    assert_says(&refused(&stack, &node).await, &["refused: no controller would start default/debug"]);
    stack.event("a", "DrainFailed: refused").await;
    assert!(stack.cluster.when("debug", Change::Deleting).is_none());

    assert_says(&drain(&stack, "a --force").await.ok(), &["1 of 1 drained"]);
    stack.cluster.seen("debug", Change::Gone).await;
}

#[tokio::test]
async fn an_instance_with_a_local_volume_is_terminated_only_with_delete_local_data() {
    let stack = Stack::start().await;
    let workers = nodes(&stack, ["w0", "w1", "w2"]).await;
    for node in &workers {
        let name = format!("data-{}", node.name);
        stack.cluster.volume_at(&name, HOSTNAME, &node.name).await;
        // The third broker is down, and its data is on the node all the same.
        if node.name != "w2" {
            // The StatefulSet does not exist, so that the roll waits for no successor.
            stack.cluster.pod(pod_on(node).volume(&name).controlled_by("apps/v1", "StatefulSet", "kafka")).await;
        }
    }
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;

    for flags in ["w0 w1 w2 --terminate", "w0 w1 w2 --terminate --dry-run"] {
        let refusal = stack.replacing(BOOT, drain(&stack, flags)).await.failed();
        assert_says(&refusal, &["w0: terminating it would destroy the local volume data-w0", "data-w1", "data-w2"]);
    }
    request_with(&stack, &workers[2], "terminate").await;
    assert_says(&refused(&stack, &workers[2]).await, &["data-w2 (of default/data-w2); --delete-local-data"]);
    assert_eq!((stack.cluster.names(Change::Deleting), stack.aws.calls(TERMINATE).len()), (vec![], 0));

    let output = stack.replacing(BOOT, drain(&stack, "w0 w1 --terminate --delete-local-data")).await.ok();
    assert_says(&output, &["2 of 2 drained and terminated."]);
    request_with(&stack, &workers[2], "terminate,delete-local-data").await;
    stack.aws.called(TERMINATE, &workers[2].id).await;
}

#[tokio::test]
async fn an_ephemeral_volume_is_no_local_data_even_once_its_pod_has_gone_unless_it_is_retained() {
    let stack = Stack::start().await;
    let [wiped, retained, _] = nodes(&stack, ["wiped", "retained", "spare"]).await;
    for (node, policy) in [(&wiped, "Delete"), (&retained, "Retain")] {
        let (name, claim) = (&node.name, format!("persistentvolumeclaims/{}", node.name));
        stack.cluster.volume_at(name, HOSTNAME, name).await;
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1", "controller": true});
        stack
            .cluster
            .patch(&claim, json!({"metadata": {"ownerReferences": [owner], "finalizers": ["test.example/keep"]}}))
            .await;
        let uid = stack.cluster.until(&claim, |_| true).await["metadata"]["uid"].take();
        let spec = json!({"persistentVolumeReclaimPolicy": policy, "claimRef": {"uid": uid}});
        stack.cluster.patch(&format!("persistentvolumes/{name}"), json!({"spec": spec})).await;
    }
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;

    assert_says(&drain(&stack, "retained --terminate --surge 0").await.failed(), &["the local volume retained"]);
    drain(&stack, "wiped --terminate --surge 0").await.ok();
    stack.aws.called(TERMINATE, &wiped.id).await;
}

#[tokio::test]
async fn a_daemon_that_may_not_list_the_volumes_terminates_nothing() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let _forbidden = stack.cluster.proxy.fail("* */persistentvolumes", Fault::status(403));
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;

    let refusal = drain(&stack, "a --terminate --decrement").await.failed();

    assert_says(&refusal, &["a: refused: cannot tell whether it holds a local volume"]);
    assert!(!stack.cluster.is_cordoned(&node).await && stack.aws.calls(TERMINATE).is_empty());
}

#[tokio::test]
async fn a_drain_whose_plan_does_not_terminate_is_not_called_terminated() {
    let stack = Stack::start().await;
    stack.node("a").await;
    stack.write_policy("mine.wasm", crate::policy_powers::patching(json!({"terminate": null})));
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;

    assert_says(&drain(&stack, "a --terminate --decrement").await.failed(), &["drained, but not terminated"]);
}
