//! A played Karpenter behind the eviction webhook: what it buys, and its deadlines.

use ebbtide_tests::*;
use jiff::Timestamp;

use crate::catalogue::install_kind;
use crate::drainers::{single, successor};
use crate::install::{await_admission_rules, install};
use crate::steps::*;

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

fn karpenters(name: &str) -> Node {
    Node::new(name).label("karpenter.sh/nodepool", "default")
}

/// Under the chart's rights and admission policy.
async fn daemon(stack: &Stack) -> Daemon {
    let (config, token) =
        install(stack, json!({"replicas": 0, "config": {"eviction_webhook": {"url": stack.webhook_url()}}})).await;
    await_admission_rules(stack).await;
    stack.daemon().without("policy").config(&config).token(&token).webhook().start().await
}

/// How many nodes it buys to drain one with two single replicas, and the fewest Ready pods that either then has.
async fn drift(stack: &Stack, node: &str, template: impl Fn(&str) -> Pod) -> (usize, u32) {
    let apps = ["cart", "shop"].map(|app| format!("{app}{node}"));
    let old = stack.node(karpenters(node)).await;
    for app in &apps {
        stack.cluster.deployment(template(app).prefers(&old).starts_after(secs(2)), 1).await;
    }
    let drain = async {
        Tool::Karpenter.drain(stack, node).succeeds().await;
        for app in &apps {
            stack.cluster.until(&format!("deployments/{app}"), |it| it["status"]["readyReplicas"] == 1).await;
        }
    };
    let ((), bought) = stack.provisioning(drain).await;
    (bought, apps.iter().map(|app| stack.cluster.fewest_ready(app, 1)).min().unwrap())
}

#[tokio::test]
async fn it_buys_no_more_nodes_than_without_ebbtide() {
    let plain = async { drift(&Stack::start().await, "a", Pod::new).await };
    let helped = async {
        let stack = Stack::start().await;
        let _daemon = daemon(&stack).await;
        drift(&stack, "a", Pod::new).await
    };
    assert_eq!(tokio::join!(plain, helped), ((2, 0), (2, 1)));
}

#[tokio::test]
async fn a_pod_is_not_held_for_a_successor_where_karpenter_cannot_be_told_of_that() {
    let stack = Stack::start().await;
    let _daemon = daemon(&stack).await;
    let with_its_own = |app: &str| Pod::new(app).annotation(DO_NOT_DISRUPT, "1ms");
    assert_eq!(drift(&stack, "a", with_its_own).await, (2, 0));
    assert_says(&stack.cli(&["explain", "a"]).await.ok(), &["it has a karpenter.sh/do-not-disrupt of its own"]);

    let labels = json!({"app.kubernetes.io/name": "karpenter", "app.kubernetes.io/version": "1.8.2"});
    stack.cluster.deployment(Pod::new("karpenter"), 0).await;
    stack.cluster.patch("deployments/karpenter", json!({"metadata": {"labels": labels}})).await;
    let old = stack.node(karpenters("b")).await;
    single(&stack, "late", &old).await;
    Tool::Karpenter.drain(&stack, "b").succeeds().await;
    assert_says(&stack.cli(&["explain", "b"]).await.ok(), &["Karpenter 1.8.2 would buy a node for it as well"]);
}

#[tokio::test]
async fn a_move_is_finished_though_karpenter_asks_no_more_and_undone_whole_if_its_taint_goes() {
    let stack = Stack::start().await;
    let [silent, spared] = [stack.node(karpenters("silent")).await, stack.node(karpenters("spared")).await];
    let [first, second] = [single(&stack, "cart", &silent).await, single(&stack, "shop", &spared).await];
    stack.node("new").await;
    let _daemon = daemon(&stack).await;

    let drains = ["silent", "spared"].map(|node| Tool::Karpenter.drain(&stack, node));
    let held = stack
        .cluster
        .until(&format!("pods/{second}"), |pod| pod["metadata"]["annotations"][DO_NOT_DISRUPT].is_string())
        .await;
    let span: jiff::SignedDuration = held["metadata"]["annotations"][DO_NOT_DISRUPT].as_str().unwrap().parse().unwrap();
    assert!(time(&held["status"]["startTime"]) + span < Timestamp::now() + secs(602), "it lasts for {span}");
    let successor = successor(&stack, "cart", &first).await;
    drop(drains);

    Tool::Karpenter.give_back(&stack.cluster, "spared").await;
    stack.phase(&spared.id, "Cancelled").await;
    let annotations = stack.cluster.get(&format!("pods/{second}")).await["metadata"]["annotations"].to_string();
    assert!(!annotations.contains("disrupt") && !annotations.contains("ebbtide"), "{annotations}");

    stack.cluster.set_pod_ready(&successor, true).await;
    stack.cluster.seen(&first, Change::Deleting).await;
}

#[tokio::test]
async fn a_hold_ends_before_the_node_claims_deadline_and_before_a_spot_interruption() {
    let stack = Stack::start().await;
    install_kind(&stack, "karpenter.sh v1 NodeClaim nodeclaims", "Cluster").await;
    let deadline = (Timestamp::now() + secs(3_600)).strftime("%FT%TZ").to_string();
    let metadata = json!({"name": "claim", "annotations": {"karpenter.sh/nodeclaim-termination-timestamp": deadline}});
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata});
    let (_, claim) = stack.cluster.call("POST", "/apis/karpenter.sh/v1/nodeclaims", &claim).await;
    let owner =
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": "claim", "uid": claim["metadata"]["uid"]});
    let old = karpenters("old").label("karpenter.sh/capacity-type", "spot");
    let old = stack.node(old.with(json!({"metadata": {"ownerReferences": [owner]}}))).await;
    single(&stack, "cart", &old).await;
    let _daemon = daemon(&stack).await;

    let karpenter = Tool::Karpenter.drain(&stack, "old");
    let known = |drain: &Value| Some(time(drain["spec"]["notices"].get("eviction-karpenter-1")?.get("deadline")?));
    stack.drain_until(&old.id, |drain| known(drain) == deadline.parse().ok()).await;

    let about = json!({"kind": "NodeClaim", "name": "claim", "uid": claim["metadata"]["uid"]});
    let first = Timestamp::now() - secs(75);
    let mut event =
        json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "warning"}, "reason": "SpotInterrupted"});
    merge(&mut event, json!({"involvedObject": about, "firstTimestamp": first.strftime("%FT%TZ").to_string()}));
    stack.cluster.create(event).await;
    karpenter.succeeds().await;
    let drain = stack.drain(&old.id).await.unwrap();
    assert_eq!(known(&drain).map(Timestamp::as_second), Some(first.as_second() + 120));
    assert!(!karpenter.log().contains("deleting"), "{}", karpenter.log());
}

#[tokio::test]
async fn our_spot_warning_starts_no_drain_of_its_node_but_joins_one_that_it_runs() {
    let stack = Stack::start().await;
    let [idle, old] = [stack.node(karpenters("idle")).await, stack.node(karpenters("old")).await];
    single(&stack, "cart", &old).await;
    let daemon = stack.daemon().webhook().start().await;
    let _karpenter = Tool::Karpenter.drain(&stack, "old");
    stack.phase(&old.id, "Draining").await;

    stack.aws.spot_warning(&idle.id);
    stack.aws.spot_warning(&old.id);
    stack.drain_until(&old.id, |drain| drain["status"]["cause"] == "spot").await;
    daemon.metric_reaches(r#"ebbtide_notices_total{kind="spot",decision="another"}"#, 1.0).await;
    assert_eq!(stack.drain(&idle.id).await, None);
}
