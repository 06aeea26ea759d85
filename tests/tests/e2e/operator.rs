//! `ebbtide drain`, `cancel`, `status` and `explain`, and the annotation behind them.

use ebbtide_tests::*;

const REQUEST: &str = "ebbtide.dev/drain";

#[track_caller]
fn assert_says(output: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(output.contains(phrase), "no `{phrase}` in:\n{output}");
    }
}

async fn request_of(stack: &Stack, node: &Node) -> Value {
    stack.cluster.node(node).await["metadata"]["annotations"][REQUEST].clone()
}

#[tokio::test]
async fn a_node_group_is_cordoned_whole_drained_in_turn_and_put_back() {
    let stack = Stack::start().await;
    let a = stack.node(Node::new("a").label("eks.amazonaws.com/nodegroup", "old")).await;
    let b = stack.node(Node::new("b").label("alpha.eksctl.io/nodegroup-name", "old")).await;
    let other = stack.node("other").await;
    stack.cluster.pods([&a, &b].map(|node| Pod::new(&format!("on-{}", node.name)).on(node).stops_after(secs(1)))).await;
    stack.aws.add_balancer(Balancer::target_group("front").target(&a.id).target(&other.id));
    let _daemon = stack.daemon().start().await;
    assert_eq!(stack.cli(&["status"]).await.ok(), "No drains.\n");
    let watch = stack.spawn_cli(&["status", "--watch", "-o", "json"]);
    let rehearsal = stack.cli(&["drain", "--nodegroup", "old", "--dry-run"]).await.ok();
    assert!(rehearsal.contains("\na     1") && !rehearsal.contains("other"), "{rehearsal}");
    assert_eq!(request_of(&stack, &a).await, Value::Null);
    stack.cluster.proxy.fail("patch */nodes/b", Fault::delay(secs(2)).times(1));

    let output = stack.cli(&["drain", "--nodegroup", "old"]).await.ok();

    assert_says(&output, &["a  DrainCompleted", "b  DrainCompleted", "2 of 2 drained"]);
    stack.cluster.seen("on-a", Change::Gone).await;
    stack.cluster.seen("on-b", Change::Gone).await;
    let revisions = |change| stack.cluster.all(change).iter().map(|it| it.revision).collect::<Vec<_>>();
    let (cordons, evictions) = (revisions(Change::Cordoned), revisions(Change::Deleting));
    assert!(cordons.len() == 2 && cordons[1] < evictions[0], "a pod moved before the last cordon");
    assert!(revisions(Change::Gone)[0] < evictions[1], "two nodes drained at once");
    assert_eq!(stack.aws.registrations(&a.id), []);
    assert_says(&stack.cli(&["status"]).await.ok(), &["PODS LEFT", &format!("a     {}  request  Completed", a.id)]);
    let listed: Value = stack.cli(&["status", "-o", "json"]).await.ok().parse().unwrap();
    assert_eq!(
        [&listed[1]["node"], &listed[1]["instanceId"], &listed[1]["drained"]],
        [&json!("b"), &json!(b.id), &json!(true)]
    );
    assert!(watch.logged("Completed").await.parse::<Value>().unwrap()["podsLeft"] == 0);

    let output = stack.cli(&["cancel", "a", &b.id, "other"]).await.ok();

    assert_says(&output, &["a: restored", "b: restored", "other: nothing to undo"]);
    assert!(!stack.cluster.is_cordoned(&a).await && !stack.cluster.is_cordoned(&b).await);
    assert_eq!(stack.aws.registrations(&a.id).len(), 1);
    assert_says(&stack.cli(&["drain", "a"]).await.ok(), &["1 of 1 drained"]);
    assert!(stack.cluster.is_cordoned(&a).await);
}

#[tokio::test]
async fn a_blocked_drain_names_the_pod_and_its_budget_and_can_be_tried_again() {
    let stack = Stack::start().await;
    let node = stack.node(Node::new("a").label("pool", "x")).await;
    stack.cluster.pod(Pod::new("db").on(&node)).await;
    stack.cluster.budget("keep-db", "db", 1).await;
    let _daemon = stack.daemon().start().await;

    let failure = stack.cli(&["drain", "-l", "pool=x", "--timeout", "5s"]).await;

    assert_says(&failure.stderr, &["error: a: Failed", "default/db", "keep-db"]);
    assert_says(&failure.failed(), &["0 of 1 drained"]);

    let again = stack.spawn_cli(&["drain", "a"]);
    again.logged("default/db").await;
    let explained = eventually("explain names the budget", || async {
        let text = stack.cli(&["explain", "a"]).await.ok();
        if text.contains("Blocked by") { Ok(text) } else { Err(text) }
    })
    .await;
    let phrases = [
        "Draining, ",
        " left\n",
        "default/db",
        "keep-db",
        "request from operator",
        "Planned by\n  default",
        "DrainStarted",
    ];
    assert_says(&explained, &phrases);
    stack.cluster.delete("poddisruptionbudgets/keep-db").await;
    assert_says(&again.finished().await.ok(), &["1 of 1 drained"]);
}

#[tokio::test]
async fn cancel_calls_off_what_can_be_and_says_why_not_otherwise() {
    let stack = Stack::start().await;
    let [annotated, advised, hooked, both] = &stack.nodes("n", 4).await[..] else { unreachable!() };
    stack.cluster.pod(Pod::new("slow").on(hooked).lingers()).await;
    let _daemon = stack
        .daemon()
        .settings("[notice.rebalance]\naction = 'cordon'\nmax_share = 100\nmax_parallel = 9")
        .start()
        .await;
    let annotate = async |node: &Node, value: Value| {
        stack
            .cluster
            .patch(&format!("nodes/{}", node.name), json!({"metadata": {"annotations": {REQUEST: value}}}))
            .await
    };

    annotate(annotated, json!("true")).await;
    stack.phase(&annotated.id, "Completed").await;
    annotate(annotated, Value::Null).await;
    stack.cluster.seen(&annotated.name, Change::Uncordoned).await;

    for node in [advised, both] {
        stack.aws.rebalance(&node.id);
        stack.drain_until(&node.id, |drain| has_condition(drain, "Cordoned")).await;
    }
    stack.cli(&["cancel", &advised.name]).await.ok();
    assert!(!stack.cluster.is_cordoned(advised).await);

    stack.cli(&["drain", &both.name]).await.ok();
    assert_says(&stack.cli(&["cancel", &both.name]).await.failed(), &["request is withdrawn", "rebalance", "--all"]);
    stack.cli(&["cancel", "--all", &both.name]).await.ok();
    assert!(!stack.cluster.is_cordoned(both).await);

    stack.aws.scale_in(&hooked.id);
    stack.cluster.seen("slow", Change::Deleting).await;
    assert_says(&stack.cli(&["cancel", "--all", &hooked.name]).await.failed(), &["waits on the hook node-drain"]);
    assert!(stack.cluster.is_cordoned(hooked).await);
}

#[tokio::test]
async fn an_auto_scaling_group_is_drained_and_terminated() {
    let stack = Stack::start().await;
    let old = stack.node(Node::on("old", Instance::new().group("old"))).await;
    let other = stack.node("other").await;
    stack.cluster.pod(Pod::new("web").on(&old)).await;
    let _daemon = stack.daemon().config("allow.terminate = true").start().await;

    stack.cli(&["drain", "--asg", "old", "--terminate", "--decrement"]).await.ok();

    let call = stack.aws.called("autoscaling:TerminateInstanceInAutoScalingGroup", &old.id).await;
    assert_eq!(call.params["ShouldDecrementDesiredCapacity"], "true");
    assert!(stack.cluster.seen("web", Change::Stopped).await.at < call.at);
    assert!(!stack.cluster.is_cordoned(&other).await);
}

#[tokio::test]
async fn a_request_that_cannot_be_carried_out_says_why_and_leaves_nothing_behind() {
    let stack = Stack::start().await;
    let node = stack.node("worker-1").await;
    assert_says(&stack.cli(&["status"]).await.failed(), &["ebbtide is not installed"]);
    stack.install_crd().await;
    for (args, complaint) in [
        (&["drain", "worker-1", "wroker-1"][..], "there is no node wroker-1; did you mean worker-1?"),
        (&["drain", "--selector", ""], "would select every node"),
        (&["drain", "--selector", "a=b"], "no node matches a=b"),
        (&["drain", "--asg", "none"], "there is no Auto Scaling group none"),
        (&["drain", "worker-1", "--parallel", "0"], "--parallel"),
        (&["drain", "worker-1", "--pickup-timeout", "1s"], "no daemon took the request up within 1s"),
        (&["cancel", "--nodegroup", "none"], "no node is labelled"),
        (&["explain", "worker-1"], "there is no drain of worker-1"),
    ] {
        assert_says(&stack.cli(args).await.failed(), &[complaint]);
        assert_eq!(request_of(&stack, &node).await, Value::Null);
    }
}
