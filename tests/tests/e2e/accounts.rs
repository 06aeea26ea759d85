//! What a drain has cost: in `explain`, the metrics, the log, an action's event, and the history.

use ebbtide_tests::*;

use crate::install::install;
use crate::steps::*;

async fn json_of(stack: &Stack, args: &[&str]) -> Value {
    serde_json::from_str(&stack.cli(&[args, &["--output", "json"]].concat()).await.ok()).unwrap()
}

#[track_caller]
fn assert_cart_was_down(workloads: &Value) {
    let cart = &workloads[0];
    let facts = json!([cart["name"], cart["ready"], cart["lowestReady"], cart["movedTo"], cart["back"]]);
    assert_eq!(facts, json!(["cart", 1, 0, ["spare"], true]), "{workloads}");
    assert!(cart["secondsDown"].as_f64() > Some(0.0), "{cart}");
}

#[tokio::test]
async fn an_outage_is_told_everywhere_and_outlives_the_termination_and_the_drain() {
    let (stack, receiver) = (Stack::start().await, Receiver::start());
    let node = stack.node("a").await;
    stack.cluster.deployment(Pod::new("cart").starts_after(secs(2)), 1).await;
    stack.node("spare").await;
    let values = json!({
        "config": {"actions": {"tell": {"type": "webhook", "url": receiver.url()}}},
        "settings": {"run": {"tell": {"stage": "done", "action": "tell"}}},
    });
    let (config, token) = install(&stack, values).await;
    let daemon = stack.daemon().without("policy").config(&config).without_relabelling().token(&token).start().await;

    stack.aws.spot_warning(&node.id);

    assert_cart_was_down(&receiver.received(1).await[0].json()["workloads"]);
    assert_says(&daemon.logged("what the drain cost").await, &["cart"]);
    daemon.metric_reaches(r#"ebbtide_workloads_total{outcome="down"}"#, 1.0).await;
    assert!(daemon.metric("ebbtide_workload_down_seconds_total").await > Some(0.0));

    stack.aws.announce_state_changes();
    stack.pull_plug(&node).await;
    stack.cluster.gone("nodes/a").await;
    let told = stack.cli(&["explain", &node.id]).await.ok();
    assert_says(&told, &["default/Deployment/cart", "down for", "new pods on spare", "spot"]);
    assert!(!told.contains("ebbtide cancel"), "{told}");
    let explained = json_of(&stack, &["explain", &node.id]).await;
    assert_eq!(explained["cause"], "spot");
    assert_cart_was_down(&explained["workloads"]);

    stack.drain_until(&node.id, |drain| drain["status"]["accounted"] == true).await;
    stack.cluster.delete(&format!("drains/{}", node.id)).await;
    stack.cluster.gone(&format!("drains/{}", node.id)).await;
    daemon.kill();
    let rounds = json_of(&stack, &["history", "--workload", "default/cart"]).await;
    assert_eq!(json!([rounds[0]["node"], rounds[0]["cause"], rounds[1]]), json!(["a", "spot", null]));
    assert_cart_was_down(&rounds[0]["workloads"]);
    assert_says(&stack.cli(&["history", "--since", "2d"]).await.ok(), &["spot", "default/cart", "down for"]);
    assert_says(&stack.cli(&["explain", "a"]).await.ok(), &["from the history", "default/Deployment/cart", "down for"]);
    assert_eq!(json_of(&stack, &["history", "--workload", "default/other"]).await, json!([]));
    assert_says(&stack.cli(&["history", "--workload", "cart"]).await.failed(), &["NAMESPACE/NAME"]);
    assert!(stack.cluster.proxy.requests("*").iter().all(|request| request.status != Some(403)));
}

#[tokio::test]
async fn a_daemon_that_may_not_keep_a_history_drains_and_logs_the_cost_all_the_same() {
    let stack = Stack::start().await;
    let [node, _spare] = nodes(&stack, ["a", "spare"]).await;
    stack.cluster.deployment(Pod::new("cart").prefers(&node), 1).await;
    let _denied = stack.cluster.proxy.fail("* */configmaps", Fault::status(403));
    let daemon = stack.daemon().without_relabelling().start().await;

    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    daemon.logged("what the drain cost").await;
    stack.drain_until(&node.id, |drain| drain["status"]["accounted"] == true).await;
    assert_says(&stack.cli(&["history"]).await.ok(), &["default/cart"]);
}

#[tokio::test]
async fn every_command_that_talks_to_a_cluster_takes_a_context_and_a_kubeconfig() {
    let stack = Stack::start().await;
    let config = stack.daemon().config_file();
    let config = config.to_str().unwrap();
    let commands = [
        "audit".into(),
        "history".into(),
        "status".into(),
        "explain a".into(),
        "drain a".into(),
        "cancel a".into(),
        "pause".into(),
        "resume".into(),
        "simulate --node a --notice spot".into(),
        format!("doctor --config {config}"),
        format!("run --config {config}"),
    ];
    for line in commands {
        for (flag, value) in [("--context", "elsewhere"), ("--kubeconfig", "nowhere.yaml")] {
            let output = stack.cli(&Vec::from_iter(line.split(' ').chain([flag, value]))).await;
            assert_eq!(output.code, Some(1), "{line} {flag}: {}", output.stderr);
            assert_says(&(output.stdout + &output.stderr), &[value]);
        }
    }
}
