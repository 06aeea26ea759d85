//! `ebbtide drain`, `cancel`, `status` and `explain`, and the annotation behind them.

use ebbtide_tests::*;

use crate::steps::assert_says;

const REQUEST: &str = "ebbtide.dev/drain";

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
    assert!(stack.cli(&["status"]).await.ok().starts_with("No drains.\n"));
    let watch = stack.spawn_cli(&["status", "--watch", "-o", "json"]);
    let rehearsal = stack.cli(&["drain", "--force", "--nodegroup", "old", "--dry-run"]).await.ok();
    assert!(rehearsal.contains("\na     1") && !rehearsal.contains("other"), "{rehearsal}");
    assert_eq!(request_of(&stack, &a).await, Value::Null);
    stack.cluster.proxy.fail("patch */nodes/b", Fault::delay(secs(2)).times(1));

    let output = stack.cli(&["drain", "--force", "--nodegroup", "old"]).await.ok();

    assert_says(&output, &["a  DrainCompleted", "b  DrainCompleted", "2 of 2 drained"]);
    assert!(!output.contains("starts at"), "{output}");
    stack.cluster.seen("on-a", Change::Gone).await;
    stack.cluster.seen("on-b", Change::Gone).await;
    let revisions = |change| stack.cluster.all(change).iter().map(|it| it.revision).collect::<Vec<_>>();
    let (cordons, evictions) = (revisions(Change::Cordoned), revisions(Change::Deleting));
    assert!(cordons.len() == 2 && cordons[1] < evictions[0], "a pod moved before the last cordon");
    assert!(revisions(Change::Gone)[0] < evictions[1], "two nodes drained at once");
    assert_eq!(stack.aws.registrations(&a.id), []);
    let table = stack.cli(&["status", "--all"]).await.ok();
    assert_says(&table, &["PODS LEFT", &format!("a     {}  request  Completed", a.id)]);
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
    assert_says(&stack.cli(&["drain", "--force", "a"]).await.ok(), &["1 of 1 drained"]);
    assert!(stack.cluster.is_cordoned(&a).await);
}

#[tokio::test]
async fn a_blocked_drain_names_the_pod_and_its_budget_and_can_be_tried_again() {
    let stack = Stack::start().await;
    let node = stack.node(Node::new("a").label("pool", "x")).await;
    stack.cluster.pod(Pod::new("db").on(&node)).await;
    stack.cluster.budget("keep-db", "db", 1).await;
    let _daemon = stack.daemon().start().await;

    let failure = stack.cli(&["drain", "--force", "-l", "pool=x", "--timeout", "5s"]).await;

    assert_says(&failure.stderr, &["error: a: Failed", "default/db", "keep-db"]);
    assert_says(&failure.failed(), &["0 of 1 drained"]);

    let again = stack.spawn_cli(&["drain", "--force", "a"]);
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
        .without_ceiling()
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

    stack.cli(&["drain", "--force", &both.name]).await.ok();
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

    stack.cli(&["drain", "--force", "--asg", "old", "--terminate", "--decrement"]).await.ok();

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
        (&["drain", "worker-2"], "there is no node worker-2\n"),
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

#[tokio::test]
async fn a_drain_that_cannot_be_read_is_named_and_skipped() {
    let stack = Stack::start().await;
    let (good, bad, deep) = (stack.node("good").await, stack.node("bad").await, stack.node("deep").await);
    let daemon = stack.daemon().start().await;
    stack.cli(&["drain", "good"]).await.ok();
    let create = async |node: &Node, details: Value| {
        let spec =
            json!({"notices": {"mine": {"kind": "request", "time": "2026-01-01T00:00:00Z", "details": details}}});
        let drain =
            json!({"apiVersion": "ebbtide.dev/v1", "kind": "Drain", "metadata": {"name": node.id}, "spec": spec});
        let (status, reply) = stack.cluster.call("POST", "drains", &drain).await;
        assert_eq!(status, 201, "{reply}");
    };
    create(&bad, json!({"terminate": true})).await;
    let named = format!("the Drain {} cannot be read", bad.id);

    for (args, expected) in [(["explain", "good"], "Completed"), (["cancel", "good"], "good: restored")] {
        let output = stack.cli(&args).await;
        assert_says(&output.stderr, &[&named, "spec.notices.mine"]);
        assert_says(&output.ok(), &[expected]);
    }
    for args in [["explain", &bad.id], ["cancel", "bad"], ["drain", "bad"]] {
        let failure = stack.cli(&args).await.failed();
        assert!(failure.lines().any(|line| line.starts_with("error") && line.contains(&named)), "{failure}");
    }

    drop(daemon);
    create(&deep, (0..200).fold(json!(1), |inner, _| json!({"a": inner}))).await;
    let status = stack.cli(&["status", "-o", "json"]).await;
    assert_says(&status.stderr, &[&bad.id, &deep.id]);
    let listed: Vec<Value> = serde_json::from_str(&status.ok()).unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|drain| &drain["instanceId"])), [&json!(good.id)]);

    let path = format!("drains/{}/status", good.id);
    stack.cluster.patch(&path, json!({"status": {"marks": 7}})).await;
    assert_says(&stack.cli(&["cancel", "good"]).await.failed(), &[&good.id, "status.marks"]);
    // As a daemon leaves it.
    stack.cluster.patch(&path, json!({"status": {"marks": null, "unreadable": {"marks": 7}}})).await;
    assert_says(&stack.cli(&["explain", "good"]).await.ok(), &["Cancelled"]);
}

#[tokio::test]
async fn a_node_that_is_no_instance_is_refused_with_the_reason_and_the_others_are_drained() {
    let stack = Stack::start().await;
    let fargate = Node::new("fargate").provider_id("aws:///us-east-1a/f00/fargate-ip-10-0-0-1.ec2.internal");
    let hybrid = Node::new("hybrid").provider_id("eks-hybrid:///us-east-1/prod/mi-0123456789abcdef0");
    stack.cluster.join(&fargate).await;
    stack.cluster.join(&hybrid).await;
    stack.node("a").await;
    let _daemon = stack.daemon().start().await;

    let failure = stack.cli(&["drain", "fargate", "hybrid", "a", "--pickup-timeout", "1h"]).await.failed();

    assert_says(&failure, &["fargate: it is a Fargate node", "hybrid: it is a hybrid node", "1 of 3 drained"]);
    assert_eq!([request_of(&stack, &fargate).await, request_of(&stack, &hybrid).await], [Value::Null, Value::Null]);
}

#[tokio::test]
async fn every_command_that_talks_to_a_cluster_takes_a_kubeconfig_and_a_context() {
    let stack = Stack::start().await;
    stack.install_crd().await;
    let context = |name: &str| json!({"name": name, "context": {"cluster": "proxy", "user": name}});
    let user = |name: &str, token: &str| json!({"name": name, "user": {"token": token}});
    let file = json!({
        "current-context": "stranger",
        "clusters": [{"name": "proxy", "cluster": {"server": stack.cluster.proxy.url()}}],
        "users": [user("stranger", "wrong"), user("admin", stack.cluster.admin_token())],
        "contexts": [context("stranger"), context("admin")],
    });
    let (file, config) = (stack.write("two-contexts", file.to_string()), stack.daemon().config_file());
    let (file, config) = (file.to_str().unwrap(), config.to_str().unwrap());

    assert_says(&stack.cli(&["status", "--kubeconfig", file]).await.failed(), &["Unauthorized"]);
    assert_eq!(stack.cli(&["status", "--kubeconfig", file, "--context", "admin"]).await.ok(), "No drains.\n");

    let (queue, metadata) = (stack.aws.queue_url(QUEUE), stack.aws.url());
    let listen = stack.daemon().config("server.listen = '127.0.0.1:0'").config_file();
    for args in [
        &["drain", "a"][..],
        &["cancel", "a"],
        &["pause"],
        &["resume"],
        &["extend", "a", "1m"],
        &["let-go", "a", "--pod", "b"],
        &["status"],
        &["explain", "a"],
        &["simulate", "--node", "a", "--notice", "spot"],
        &["doctor", "--config", config],
        &["run", "--config", listen.to_str().unwrap()],
        &["serve", "--region", REGION, "--queue-name", QUEUE, "--queue-url", &queue, "--listen", "127.0.0.1:0"],
        &["agent", "--node", "a", "--endpoint", &metadata],
    ] {
        let failure = stack.cli(&[args, &["--kubeconfig", file, "--context", "prod"]].concat()).await.failed();
        assert_says(&failure, &["no context prod; it has: stranger, admin"]);
    }
}
