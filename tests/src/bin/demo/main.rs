//! `make demo`: the real daemon drains two nodes of a local cluster and protects kubectl's drain of a third, with a live
//! timeline of what happens.

mod timeline;

use std::process::ExitCode;

use console::style;
use ebbtide_tests::*;
use tokio::signal::unix::{SignalKind, signal};

use self::timeline::Timeline;

/// The workloads: each one's name, its replicas, and how many of them its budget keeps available.
const APPS: [(&str, u32, u32); 2] = [("web", 4, 3), ("api", 2, 1)];
/// One more, which stays up only if its successor starts first.
const SINGLE: &str = "cart";

#[tokio::main]
async fn main() -> ExitCode {
    let [mut interrupt, mut terminate, mut hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]
            .map(|kind| signal(kind).expect("a signal handler"));
    // Dropping the show, at its end or before, stops every server and removes their files.
    let code = tokio::select! {
        biased;
        _ = interrupt.recv() => ExitCode::from(130),
        _ = terminate.recv() => ExitCode::from(143),
        _ = hangup.recv() => return ExitCode::from(129),
        () = show() => ExitCode::SUCCESS,
    };
    println!("\nThe cluster is stopped, and its files are removed.");
    code
}

fn heading(text: &str) {
    println!("\n{}", style(text).bold());
}

async fn show() {
    heading("Starting a real Kubernetes control plane and a stand-in for AWS, all on this machine");
    let stack = Stack::start().await;
    let (scaled_in, spot) = (stack.node("node-a").await, stack.node("node-b").await);
    for (app, replicas, available) in APPS {
        // Slow enough to watch, and for a budget to make a pod wait.
        stack.cluster.deployment(Pod::new(app).starts_after(secs(2)).stops_after(secs(1)), replicas).await;
        stack.cluster.budget(app, app, available).await;
        println!("  Deployment {app}: {replicas} replicas, of which its budget keeps {available} available");
    }
    stack.cluster.deployment(Pod::new(SINGLE).prefers(&scaled_in).starts_after(secs(3)), 1).await;
    println!("  Deployment {SINGLE}: a single replica with no budget, which takes 3 s to start");
    // These join last, so that the nodes that will leave have all the pods.
    let nodes = [scaled_in, spot, stack.node("node-c").await, stack.node("node-d").await];
    let front = nodes.iter().fold(Balancer::target_group("front").delay(3), |group, node| group.target(&node.id));
    stack.aws.add_balancer(front);

    let chat = Receiver::start();
    let body = r#"{"text": "{{ node.name }} is leaving ({{ notice.kind }}), with {{ pods | length }} pods to move"}"#;
    let config = format!("[actions.chat]\ntype = 'webhook'\nurl = '{}'\nbody = '{body}'", chat.url());
    let settings = "[run.tell-chat]\nstage = 'pre-drain'\naction = 'chat'";
    let _daemon = stack.daemon().webhook().config(&config).settings(settings).start().await;
    println!("  ebbtide is running, with its default policy and a webhook to a chat channel");
    show_nodes(&stack, &nodes).await;

    let mut timeline = Timeline::new(&stack, &chat);
    heading("Auto Scaling scales node-a in. Its lifecycle hook holds the instance until ebbtide answers");
    stack.aws.scale_in(&nodes[0].id);
    timeline.follow(&nodes[0]).await;
    stack.aws.released(&nodes[0].id).await;

    heading("EC2 takes the spot instance of node-b back, with two minutes' warning");
    stack.aws.spot_warning(&nodes[1].id);
    timeline.follow(&nodes[1]).await;

    let pods = stack.cluster.list(&format!("pods?labelSelector=app={SINGLE}")).await;
    let third = nodes[2..].iter().find(|node| pods.iter().any(|pod| pod["spec"]["nodeName"] == node.name));
    let third = third.expect("the single replica has moved");
    heading(&format!("An operator runs a plain `kubectl drain {}`, where {SINGLE} now is", third.name));
    let kubectl = Tool::Kubectl.drain(&stack, &third.name);
    timeline.follow(third).await;
    kubectl.succeeds().await;
    heading(&format!("What kubectl said of {SINGLE}, and its last line"));
    let log = kubectl.log();
    // Its refusals go to another stream than the rest, so the log does not have them in order.
    let refusals = log.lines().filter(|line| line.contains(SINGLE) && line.starts_with("error"));
    refusals.chain(log.lines().filter(|line| line.ends_with("drained"))).for_each(|line| println!("  {line}"));

    show_nodes(&stack, &nodes).await;
    for args in [&["status"][..], &["explain", "node-b"]] {
        heading(&format!("$ ebbtide {}", args.join(" ")));
        print!("{}", stack.cli(args).await.ok());
    }
    heading("All three nodes were drained");
    for (app, replicas, available) in APPS.into_iter().chain([(SINGLE, 1, 1)]) {
        let fewest = stack.cluster.fewest_ready(app, replicas);
        println!("  {app} never had fewer than {fewest} of its {replicas} pods ready");
        assert!(fewest >= available, "{app} fell short");
    }
}

async fn show_nodes(stack: &Stack, nodes: &[Node]) {
    heading("Nodes");
    for node in nodes {
        let state = match stack.cluster.find(&format!("nodes/{}", node.name)).await {
            None => "deleted",
            Some(object) if object["spec"]["unschedulable"] == true => "cordoned",
            Some(_) => "in service",
        };
        let pods = stack.cluster.pods_on(node).await;
        let pods: Vec<_> =
            pods.iter().filter_map(|pod| Some(timeline::short(pod["metadata"]["name"].as_str()?))).collect();
        println!("  {}  {}  {state:10}  {}", node.name, node.id, pods.join(" "));
    }
}
