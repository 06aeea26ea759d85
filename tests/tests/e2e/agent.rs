//! `ebbtide agent`, with the rights that the chart gives it, against a stand-in for the metadata service.

use ebbtide::internals::AGENT_ANNOTATION;
use ebbtide_core::record::Entry;
use ebbtide_tests::*;

/// The chart's name for the agent's ServiceAccount, in a release called `ebbtide`.
const ACCOUNT: &str = "ebbtide-agent";

/// Installs the chart's role and admission policy for the agent, and waits until both are in force.
async fn install(stack: &Stack, node: &Node) {
    let chart = root().join("config/chart");
    let mut args = vec!["template", "ebbtide", chart.to_str().unwrap(), "--namespace", NAMESPACE];
    args.extend(["--set", "cluster=demo,agent.enabled=true"]);
    args.extend(["--show-only", "templates/agent.yaml", "--show-only", "templates/agent-policy.yaml"]);
    let manifest = stack.write("agent.yaml", stack.cluster.helm(&args).await.ok());
    stack.cluster.kubectl(&["apply", "-f", manifest.to_str().unwrap()]).await.ok();

    let unbound = stack.cluster.with_token(&stack.cluster.token(NAMESPACE, ACCOUNT, None).await);
    let (path, patch) = (format!("nodes/{}?dryRun=All", node.name), report_patch(json!("[]")));
    eventually("a token that is bound to no node is refused", || async {
        let (status, reply) = unbound.call("PATCH", &path, &patch).await;
        if status == 403 && reply.to_string().contains("its token is bound to") { Ok(()) } else { Err(reply) }
    })
    .await;
}

/// The token that the agent's pod on this node would have.
async fn token(stack: &Stack, node: &Node) -> String {
    let name = format!("agent-{}", node.name);
    let pod = Pod::new(&name).namespace(NAMESPACE).on(node).annotation("ebbtide.dev/evict", "false");
    stack.cluster.pod(pod.with(json!({"spec": {"serviceAccountName": ACCOUNT}}))).await;
    stack.cluster.token(NAMESPACE, ACCOUNT, Some(&name)).await
}

fn start(stack: &Stack, node: &Node, imds: &Imds, token: &str) -> Process {
    start_at(stack, node, &imds.url(), token)
}

pub fn start_at(stack: &Stack, node: &Node, endpoint: &str, token: &str) -> Process {
    let mut command = stack.command(binary());
    command.args(["agent", "--endpoint", endpoint, "--interval", "100ms"]).env("NODE_NAME", &node.name);
    command.env("KUBECONFIG", stack.cluster.kubeconfig_for(&stack.cluster.proxy.url(), token));
    Process::start("ebbtide-agent", command, stack.dir())
}

fn report_patch(report: Value) -> Value {
    json!({"metadata": {"annotations": {AGENT_ANNOTATION: report}}})
}

/// Waits until the Node's report holds these kinds, with `-` before a withdrawn one.
pub async fn reported(stack: &Stack, node: &Node, kinds: &[&str]) -> Vec<Entry> {
    eventually(&format!("the agent reports {kinds:?}"), || async {
        let object = stack.cluster.node(node).await;
        let text = object["metadata"]["annotations"][AGENT_ANNOTATION].as_str().unwrap_or("[]");
        let entries: Vec<Entry> = serde_json::from_str(text).unwrap();
        let word = |entry: &Entry| format!("{}{}", if entry.withdrawn { "-" } else { "" }, entry.notice.kind);
        if entries.iter().map(word).eq(kinds.iter().copied()) { Ok(entries) } else { Err(entries) }
    })
    .await
}

/// Waits until the agent has gone round a few more times.
async fn polled(imds: &Imds) {
    let before = imds.requests().len();
    eventually("the agent polls", || async { imds.requests().len() >= before + 16 }).await;
}

#[tokio::test]
async fn the_agent_writes_only_changes_through_restarts_and_faults() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    install(&stack, &node).await;
    let (imds, token) = (Imds::start(&node), token(&stack, &node).await);
    let patches = || stack.cluster.proxy.writes().len();
    let agent = start(&stack, &node, &imds, &token);
    polled(&imds).await;
    assert_eq!(patches(), 0);

    imds.maintenance(secs(86_400), "active");
    imds.set("autoscaling/target-lifecycle-state", "Warmed:Stopped");
    let first = reported(&stack, &node, &["termination-hook", "maintenance"]).await;
    assert!(first.iter().all(|entry| entry.notice.instance_id == node.id));
    let written = patches();

    agent.terminate().await.ok();
    let agent = start(&stack, &node, &imds, &token);
    polled(&imds).await;
    imds.set_disabled(true);
    agent.logged("switched off").await;
    imds.expire_tokens();
    imds.set_disabled(false);
    agent.logged("working again").await;
    polled(&imds).await;
    assert_eq!(patches(), written);

    stack.cluster.patch("nodes/a", report_patch(Value::Null)).await;
    assert_eq!(reported(&stack, &node, &["termination-hook", "maintenance"]).await, first);

    // A document that is too large holds up no other, and a failed patch is made again.
    imds.set("events/recommendations/rebalance", " ".repeat(64 * 1024 + 1));
    agent.logged("larger than").await;
    stack.cluster.proxy.fail("patch */nodes/a", Fault::status(500).times(2));
    imds.maintenance(secs(86_400), "canceled");
    imds.spot_warning(secs(120));
    reported(&stack, &node, &["termination-hook", "-maintenance", "spot"]).await;

    let largest = format!(r#"{{"noticeTime": "2026-03-10T14:05:00Z"}}{}"#, " ".repeat(64 * 1024));
    imds.set("events/recommendations/rebalance", &largest[..64 * 1024]);
    reported(&stack, &node, &["termination-hook", "-maintenance", "rebalance", "spot"]).await;
}

#[tokio::test]
async fn the_agent_may_change_only_the_report_on_its_own_node() {
    let stack = Stack::start().await;
    let own = stack.node(Node::new("own").with(json!({"metadata": {"annotations": {"team": "web"}}}))).await;
    stack.node("other").await;
    install(&stack, &own).await;
    let agent = stack.cluster.with_token(&token(&stack, &own).await);

    for report in [json!("[]"), Value::Null] {
        assert_eq!(agent.call("PATCH", "nodes/own", &report_patch(report)).await.0, 200);
    }
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "1"});
    for (node, patch, cause) in [
        ("other", report_patch(json!("[]")), "its token is bound to"),
        ("own", json!({"spec": {"unschedulable": true}}), "only the annotation"),
        ("own", json!({"metadata": {"labels": {"tier": "database"}}}), "only the annotation"),
        ("own", json!({"metadata": {"annotations": {"ebbtide.dev/drain": "terminate"}}}), "only the annotation"),
        ("own", json!({"metadata": {"annotations": {"team": "data"}}}), "only the annotation"),
        ("own", json!({"metadata": {"annotations": {"team": null}}}), "only the annotation"),
        ("own", json!({"metadata": {"finalizers": ["example.com/keep"]}}), "only the annotation"),
        ("own", json!({"metadata": {"ownerReferences": [owner]}}), "only the annotation"),
    ] {
        let (status, reply) = agent.call("PATCH", &format!("nodes/{node}"), &patch).await;
        assert!(status == 403 && reply.to_string().contains(cause), "{patch}: {reply}");
    }
    // Nobody else is held to it.
    stack.cluster.patch("nodes/own", json!({"spec": {"unschedulable": true}})).await;
}

#[tokio::test]
async fn with_agents_alone_nodes_are_drained_and_restored_without_any_call_to_aws() {
    let stack = Stack::start().await;
    let nodes = stack.nodes("node", 4).await;
    let [spot, scaled_in, rebooting, bystander] = &nodes[..] else { unreachable!() };
    install(&stack, spot).await;
    stack.cluster.pods(nodes.iter().map(|node| Pod::new(&format!("web-{}", node.name)).on(node))).await;
    let _daemon = stack.daemon().without("queue").without_ceiling().start().await;
    let mut agents = Vec::new();
    for node in [spot, scaled_in, rebooting] {
        let imds = Imds::start(node);
        agents.push((start(&stack, node, &imds, &token(&stack, node).await), imds));
    }

    agents[0].1.spot_warning(secs(120));
    agents[1].1.set("autoscaling/target-lifecycle-state", "Terminated");
    agents[2].1.maintenance(secs(1_800), "active");

    for (node, cause) in [(spot, "spot"), (scaled_in, "termination-hook"), (rebooting, "maintenance")] {
        assert_eq!(stack.phase(&node.id, "Completed").await["status"]["cause"], cause);
        stack.cluster.seen(&format!("web-{}", node.name), Change::Stopped).await;
    }
    agents[2].1.maintenance(secs(1_800), "completed");
    eventually("the node is schedulable again", || async { !stack.cluster.is_cordoned(rebooting).await }).await;

    // A report binds to the Node that it stands on, whichever instance it names.
    let liar = stack.node("liar").await;
    let mut report = reported(&stack, spot, &["spot"]).await;
    report[0].notice.instance_id = bystander.id.clone();
    stack.cluster.patch("nodes/liar", report_patch(json!(report).to_string().into())).await;
    stack.phase(&liar.id, "Completed").await;
    assert!(stack.drain(&bystander.id).await.is_none());
    assert_eq!(stack.aws.calls("*").len(), 0);
}
