//! Steps and checks that the tests of drains share.

use std::time::{Duration, Instant};

use ebbtide_tests::*;
use jiff::Timestamp;

/// Long enough for a daemon that is about to do something to have done it.
pub const A_WHILE: Duration = secs(2);

/// Adds nodes of these names.
pub async fn nodes<const N: usize>(stack: &Stack, names: [&str; N]) -> [Node; N] {
    let nodes = futures::future::join_all(names.map(|name| stack.node(name))).await;
    nodes.try_into().expect("a node for each name")
}

/// A pod on the node, of the node's name.
pub fn pod_on(node: &Node) -> Pod {
    Pod::new(&node.name).on(node)
}

/// A pod that never runs beside another of its app.
pub fn apart(app: &str) -> Pod {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    Pod::new(app).with(json!({"spec": {"affinity": affinity}}))
}

/// Adds a balancer with these nodes and a healthy instance that stays, so that none of them is its last.
pub fn balance<'a>(stack: &Stack, balancer: Balancer, nodes: impl IntoIterator<Item = &'a Node>) {
    let stays = stack.aws.add_instance(Instance::new());
    stack.aws.add_balancer(nodes.into_iter().fold(balancer.target(&stays.id), |it, node| it.target(&node.id)));
}

/// Changes `default.toml`, and waits until the daemon has loaded it.
pub async fn retune(stack: &Stack, daemon: &Daemon, settings: &str) {
    let reloads = r#"ebbtide_policy_reloads_total{outcome="ok"}"#;
    let before = daemon.metric(reloads).await.unwrap_or_default();
    stack.write_policy("default.toml", settings);
    daemon.metric_reaches(reloads, before + 1.0).await;
}

/// Asks for a drain by annotating the Node. It has `force`, since most tests' pods have no controller.
pub async fn request(stack: &Stack, node: &Node) {
    request_with(stack, node, "force").await;
}

/// The same with these options.
pub async fn request_with(stack: &Stack, node: &Node, options: &str) {
    let patch = json!({"metadata": {"annotations": {"ebbtide.dev/drain": options}}});
    stack.cluster.patch(&format!("nodes/{}", node.name), patch).await;
}

/// Sets `spec.cancel` on the node's Drain.
pub async fn cancel(stack: &Stack, node: &Node) {
    stack.cluster.patch(&format!("drains/{}", node.id), json!({"spec": {"cancel": true}})).await;
}

/// Sends a notice with a hard deadline that is too far off for a busy machine to miss, and returns that.
pub fn reclaim(stack: &Stack, node: &Node) -> Timestamp {
    let mut warning = fixture("capacity-reservation-interruption", &node.id);
    let deadline = time(&warning["time"]) + secs(1_200);
    warning["detail"]["instance-termination-time"] = json!(deadline.to_string());
    stack.aws.send_raw(warning);
    deadline
}

/// A time in a Drain or a message.
#[track_caller]
pub fn time(value: &Value) -> Timestamp {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("{value} is no time"))
}

/// Waits until the Drain's message holds this text, and returns the Drain.
pub async fn waits_for(stack: &Stack, node: &Node, what: &str) -> Value {
    let says = |drain: &Value| drain["status"]["message"].as_str().is_some_and(|message| message.contains(what));
    stack.drain_until(&node.id, says).await
}

/// Waits until this replica holds the Lease.
pub async fn leads(stack: &Stack, name: &str) {
    eventually(&format!("{name} leads"), || async { stack.leader().await.as_deref() == Some(name) }).await;
}

/// Waits for the node's release, and asserts that this pod had stopped by then.
pub async fn released_after(stack: &Stack, node: &Node, pod: &str) -> Instant {
    let released = stack.aws.released(&node.id).await;
    let stopped = stack.cluster.when(pod, Change::Stopped);
    assert!(stopped.is_some_and(|it| it.at < released), "{} was released before {pod} had stopped", node.name);
    released
}

/// Asserts that the hook still waits, lets a lingering pod go, and waits for the release.
pub async fn released_once_removed(stack: &Stack, node: &Node, pod: &str) {
    stack.cluster.seen(pod, Change::Deleting).await;
    assert!(stack.aws.is_held(&node.id), "{} was let go while {pod} was stopping", node.name);
    stack.cluster.remove_pod(&format!("pods/{pod}")).await;
    stack.aws.released(&node.id).await;
}

/// Asserts that no pod whose name fits `pattern` is asked to go, now or in a while.
pub async fn stays(stack: &Stack, pattern: &str) {
    let untouched = || async { stack.cluster.when(pattern, Change::Deleting).map_or(Ok(()), Err) };
    throughout(A_WHILE, &format!("{pattern} stays"), untouched).await;
}

/// Asserts that the Node has the spec, labels and annotations that it joined with.
pub async fn assert_as_it_joined(stack: &Stack, node: &Node) {
    let (now, joined) = (stack.cluster.node(node).await, node.object());
    for part in ["/spec", "/metadata/labels", "/metadata/annotations"] {
        assert_eq!(now.pointer(part), joined.pointer(part), "{part} of {}", node.name);
    }
}

/// Waits until a drain is undone, and asserts that the node is as it joined and back in its one balancer.
pub async fn restored(stack: &Stack, node: &Node) {
    stack.drain_until(&node.id, |drain| has_condition(drain, "Restored")).await;
    assert_as_it_joined(stack, node).await;
    assert_eq!(stack.aws.registrations(&node.id).len(), 1, "the targets of {}", node.name);
}

/// Asserts that a command's output holds each of these phrases.
#[track_caller]
pub fn assert_says(output: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(output.contains(phrase), "no `{phrase}` in:\n{output}");
    }
}

/// Waits until a brake holds the node's drain: `Paused`, `NoPlan` or `Ceiling`.
pub async fn held(stack: &Stack, node: &Node, reason: &str) -> Value {
    let is_it = |condition: &Value| condition["type"] == "Held" && condition["reason"] == reason;
    let conditions = |drain: &Value| drain["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(is_it));
    stack.drain_until(&node.id, conditions).await
}

/// Adds a pod of the node's name, with a budget of that name that never lets it go.
pub async fn guarded_pod(stack: &Stack, node: &Node) {
    stack.cluster.pod(pod_on(node).grace(1)).await;
    stack.cluster.budget(&node.name, &node.name, 1).await;
}

/// The messages of the Drain's timeline that have this reason.
pub fn timeline(drain: &Value, reason: &str) -> Vec<String> {
    let moments = drain["status"]["timeline"].as_array().into_iter().flatten();
    moments.filter(|it| it["reason"] == reason).filter_map(|it| it["message"].as_str().map(String::from)).collect()
}
