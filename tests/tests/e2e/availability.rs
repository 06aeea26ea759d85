//! A pod that its workload cannot spare stays, whoever caused the shortage. Only a deadline makes it go.

use std::time::Instant;

use ebbtide_tests::*;

use crate::steps::*;

const IMPATIENT: &str = "notice.all.workload_timeout = '2s'";

/// Waits until the node has a pod, and sets whether its pods are Ready.
async fn set_ready_on(stack: &Stack, node: &Node, ready: bool) {
    let any = || async { Some(stack.cluster.pods_on(node).await).filter(|pods| !pods.is_empty()) };
    for pod in eventually(&format!("{} has a pod", node.name), any).await {
        stack.cluster.set_pod_ready(&format!("pods/{}", pod["metadata"]["name"].as_str().unwrap()), ready).await;
    }
}

/// A node with both Ready pods of a Deployment, and a spare one, where successors are not Ready until the test says so.
async fn stuck_pair(stack: &Stack, app: &str, grace: u64) -> (Node, Node) {
    let node = stack.node(Node::new(&format!("old-{app}")).label("pool", app)).await;
    let pod = Pod::new(app).grace(grace).never_ready().with(json!({"spec": {"nodeSelector": {"pool": app}}}));
    stack.cluster.deployment(pod, 2).await;
    eventually("both pods are scheduled", || async { stack.cluster.pods_on(&node).await.len() == 2 }).await;
    set_ready_on(stack, &node, true).await;
    (node, stack.node(Node::new(&format!("spare-{app}")).label("pool", app)).await)
}

/// Waits until a pod of the node waits for its workload, and returns the message.
async fn waits_for_its_workload(stack: &Stack, node: &Node) -> String {
    let message = |drain: &Value| {
        let mut waits = drain["status"]["pods"].as_object()?.values().map(|pod| &pod["waitsFor"]);
        waits.find(|it| it["reason"] == "Workload")?["message"].as_str().map(String::from)
    };
    let drain = stack.drain_until(&node.id, |it| message(it).is_some() || has_condition(it, "Drained")).await;
    message(&drain).unwrap_or_else(|| panic!("no pod of {} waited for its workload", node.name))
}

async fn is_warned_of(stack: &Stack, node: &Node, workload: &str) {
    let setback = stack.event(&node.name, "Setback").await;
    assert_eq!(setback["type"], "Warning");
    assert_says(&setback["message"].to_string(), &[workload]);
}

#[tokio::test]
async fn a_successor_that_is_never_ready_fails_a_request_and_keeps_a_hook_waiting() {
    let stack = Stack::start().await;
    let ((asked, _), (hooked, spare)) = tokio::join!(stuck_pair(&stack, "web", 30), stuck_pair(&stack, "cart", 30));
    let _daemon = stack.daemon().without_relabelling().settings(IMPATIENT).start().await;

    let outcome = stack.cli(&["drain", &asked.name]).await;

    assert_eq!((outcome.code, stack.cluster.fewest_ready("web", 2)), (Some(1), 1), "{}", outcome.stdout);
    assert_says(&outcome.stderr, &["Failed", "default/web"]);
    is_warned_of(&stack, &asked, "default/web").await;

    stack.aws.scale_in(&hooked.id);

    is_warned_of(&stack, &hooked, "default/cart").await;
    let is_kept = || async { stack.cluster.fewest_ready("cart", 2) == 1 && stack.aws.is_held(&hooked.id) };
    throughout(A_WHILE, "the last Ready pod stays, and the hook waits", is_kept).await;
    set_ready_on(&stack, &spare, true).await;
    stack.aws.released(&hooked.id).await;
    assert_eq!(["web", "cart"].map(|app| stack.cluster.fewest_ready(app, 2)), [1, 1]);
}

#[tokio::test]
async fn a_request_fails_rather_than_take_the_quorum_of_a_stateful_set_that_is_short_already() {
    let stack = Stack::start().await;
    let [node, ailing, _] = nodes(&stack, ["a", "b", "c"]).await;
    stack.cluster.stateful_set(apart("db"), 3).await;
    stack.node("spare").await;
    set_ready_on(&stack, &ailing, false).await;
    let _daemon = stack.daemon().settings(IMPATIENT).start().await;

    let outcome = stack.cli(&["drain", &node.name]).await;

    assert_eq!((outcome.code, stack.cluster.names(Change::Deleting)), (Some(1), vec![]), "{}", outcome.stdout);
    assert_says(&outcome.stderr, &["Failed", "default/db"]);
    is_warned_of(&stack, &node, "default/db").await;
}

#[tokio::test]
async fn the_last_ready_pod_waits_for_one_that_is_starting_and_status_and_explain_say_so() {
    let stack = Stack::start().await;
    let [node, other] = nodes(&stack, ["a", "b"]).await;
    stack.cluster.deployment(apart("web").never_ready(), 2).await;
    set_ready_on(&stack, &node, true).await;
    let _daemon = stack.daemon().start().await;

    stack.aws.scale_in(&node.id);

    let message = waits_for_its_workload(&stack, &node).await;
    let pod = format!("default/{}", stack.cluster.pods_on(&node).await[0]["metadata"]["name"].as_str().unwrap());
    let explained = stack.cli(&["explain", "a"]).await.ok();
    let row = explained.lines().skip_while(|line| *line != "Pods").find(|line| line.contains(&pod));
    assert_says(row.unwrap_or(&explained), &[&format!("waits (Workload): {message}")]);
    assert_says(&stack.cli(&["status"]).await.ok(), &["WAITING", "1 Workload"]);
    let listed: Value = stack.cli(&["status", "--output", "json"]).await.ok().parse().unwrap();
    assert_eq!(listed[0]["waiting"], json!({"Workload": 1}));
    assert!(stack.cluster.names(Change::Deleting).is_empty());

    set_ready_on(&stack, &other, true).await;

    stack.aws.released(&node.id).await;
}

#[tokio::test]
async fn a_grace_longer_than_a_spot_warning_yields_to_a_successor_down_to_thirty_seconds() {
    let stack = Stack::start().await;
    let ((lucky, spare), (late, _)) = tokio::join!(stuck_pair(&stack, "web", 300), stuck_pair(&stack, "cart", 300));
    let _daemon = stack.daemon().start().await;

    let deadline = Instant::now() + secs(48);
    stack.aws.late_spot_warning(&late.id, secs(48));
    stack.aws.spot_warning(&lucky.id);

    waits_for_its_workload(&stack, &lucky).await;
    set_ready_on(&stack, &spare, true).await;
    stack.phase(&lucky.id, "Completed").await;
    assert_eq!(stack.cluster.fewest_ready("web", 2), 1);
    let second = || async { stack.cluster.all(Change::Deleting).into_iter().filter(|it| it.node == late.name).nth(1) };
    let left = deadline - eventually("the last pod of cart goes", second).await.at;
    // 30 s and the margin of 10 s. A warning carries only whole seconds.
    assert!((secs(30)..secs(42)).contains(&left), "it went {left:?} before the deadline");
}
