//! Small workloads of every shape, on Kubernetes' real controllers, and with the daemon under the chart's rights. Each is
//! drained by a plain `kubectl drain`, and by ebbtide or a tool that ebbtide helps, which must never do worse. The
//! audit has to foretell both, and the record to tell afterwards what happened.
//! To add one, add a line to `table`.
//!
//! `CATALOGUE=lock,pruned` runs only those entries.

mod entry;
mod table;
mod truth;
mod twin;
mod witness;

use ebbtide_tests::*;
use futures::future::join_all;
use futures::{StreamExt, stream};

use self::entry::ZONE;
use self::twin::{Drainer, Meddling, Twin};
use crate::install::{await_admission_rules, install};
use crate::steps::{leads, retune};

/// How many drains start at once. A hundred kubectls that do so stall the API server until the webhook fails open.
const STARTING: usize = 4;

/// The webhook admits the plain drain's evictions at once.
fn settings(traffic_first: &str) -> String {
    format!("node_selector.side = 'ebbtide'\nnotice.all.traffic_first = '{traffic_first}'")
}

async fn create(stack: &Stack, objects: Vec<Value>) {
    let file = stack.write("objects.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    stack.cluster.kubectl(&["create", "--validate=false", "-f", file.to_str().unwrap()]).await.ok();
}

pub async fn install_foreign_kinds(stack: &Stack) {
    for kind in table::FOREIGN_KINDS {
        install_kind(stack, kind, "Namespaced").await;
    }
}

/// `kind` is `GROUP VERSION KIND PLURAL`.
pub async fn install_kind(stack: &Stack, kind: &str, scope: &str) {
    let [group, version, kind, plural] = Vec::from_iter(kind.split(' '))[..] else { panic!("{kind}") };
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    let (api_version, metadata) = ("apiextensions.k8s.io/v1", json!({"name": format!("{plural}.{group}")}));
    let crd =
        json!({"apiVersion": api_version, "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    stack.cluster.create(crd).await;
    stack.cluster.until(&format!("/apis/{group}/{version}"), |it| it.to_string().contains(plural)).await;
}

/// What ebbtide has done worse than kubectl, or than its entry says.
async fn judge(stack: &Stack, [plain, ours]: &[Twin<'_>; 2], meddling: Meddling, relabels: bool) -> Vec<String> {
    let entry = ours.entry;
    let [plainly, fewest] = [plain, ours].map(|twin| twin.witness.lock().fewest_endpoints);
    let mut faults = Vec::from_iter(ours.witness.lock().faults.clone());
    let mut require = |holds: bool, fault: String| faults.extend((!holds).then_some(fault));
    require(fewest > 0 || plainly == 0, "it had no endpoint, which under kubectl it always had".into());
    // Kubernetes itself breaks a spread in a rollout, and one that is called off may be anywhere.
    if entry.ends_in_three_zones && matches!(meddling, Meddling::None | Meddling::Eviction | Meddling::KilledLeader) {
        // After any eviction, a busy scheduler may go on counting the old pod for a moment, and pick another zone.
        let is_our_doing = ours.witness.lock().has_crowded_spread;
        require(ours.zones() >= plain.zones() || !is_our_doing, format!("it ends in {} zones", ours.zones()));
    }
    if meddling == Meddling::None {
        require(fewest >= plainly, format!("it fell to {fewest} endpoints, and under kubectl to {plainly}"));
    }
    if meddling == Meddling::None && relabels {
        require(fewest == entry.keeps, format!("it fell to {fewest} endpoints, not {}", entry.keeps));
        let has_left = ours.witness.lock().has_left_service;
        require(has_left || !entry.leaves_service_first, "it did not leave its Service first".into());
        if let Some(words) = entry.says {
            let explained = stack.cli(&["explain", &ours.name]).await.ok();
            require(explained.contains(words), format!("no `{words}` in:\n{explained}"));
        }
    }
    faults.into_iter().map(|fault| format!("{}: {fault}", entry.name)).collect()
}

async fn run(drainer: Drainer, meddling: Meddling) {
    run_with(drainer, meddling, true).await;
}

async fn run_with(drainer: Drainer, meddling: Meddling, relabels: bool) {
    let stack = &Stack::on(Cluster::with_all_controllers().await).await;
    let mut config = json!({"policy": {"dir": stack.policy_dir()}, "eviction_webhook": {"url": stack.webhook_url()}});
    config["allow"]["relabel_pods"] = relabels.into();
    let (config, token) = install(stack, json!({"config": config})).await;
    install_foreign_kinds(stack).await;
    let (mut entries, only) = (table::entries(), std::env::var("CATALOGUE"));
    entries.retain(|entry| only.as_ref().map_or(true, |only| only.split(',').any(|name| name == entry.name)));
    let pairs = entries.iter().map(|entry| [Drainer::Kubectl, drainer].map(|by| Twin::new(stack, entry, by, relabels)));
    let pairs = Vec::from_iter(pairs);
    let twins = || pairs.iter().flatten();

    let cordoned = |name: &str| Node::new(name).label(ZONE, name).with(json!({"spec": {"unschedulable": true}}));
    let tainted = cordoned("tainted").with(json!({"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}}));
    let nodes = ["a", "b", "c"].map(cordoned).into_iter().chain([tainted]).chain(twins().map(|it| it.node.clone()));
    let nodes = join_all(nodes.map(|node| stack.node(node))).await;
    // A quota whose controller first counts just as a pod is made misses that pod for minutes.
    let comes_first = |object: &Value| matches!(text(object, "/kind"), "Namespace" | "ResourceQuota");
    let (first, rest) = twins().flat_map(Twin::objects).partition(comes_first);
    create(stack, first).await;
    eventually("the quotas have been counted", || async {
        stack.cluster.list("*:resourcequotas").await.iter().all(|quota| quota["status"]["used"].is_object())
    })
    .await;
    create(stack, rest).await;
    await_admission_rules(stack).await;

    let drain = async {
        join_all(twins().map(Twin::place)).await;
        // Those that leave stay cordoned; otherwise a busy scheduler could miss the cordon, and put a successor back.
        for node in &nodes[..4] {
            stack.cluster.patch(&format!("nodes/{}", node.name), json!({"spec": {"unschedulable": null}})).await;
        }
        let launch = stack.daemon().config(&config).webhook().without_ceiling().token(&token).direct();
        // Until the meddling is over, a pod that has left its Service stays so. cluster-autoscaler leaves less time for that.
        let launch =
            launch.settings(&settings(if drainer == Drainer::Helped(Tool::Autoscaler) { "10s" } else { "2m" }));
        // The replica that the API server calls is not the one that is killed, since the webhook would fail open meanwhile.
        let port = Port::free();
        let leader = launch.clone().config(&format!("eviction_webhook.listen = '127.0.0.1:{}'", port.number));
        let leader = leader.env("POD_NAME", "leader");
        let (mut daemon, _other) = match (drainer, meddling) {
            (Drainer::Helped(_), Meddling::KilledLeader) => {
                let daemon = leader.clone().spawn().await;
                leads(stack, "leader").await;
                (daemon, Some(launch.start().await))
            }
            _ => (leader.clone().webhook().start().await, None),
        };
        let mut audits = Vec::new();
        if meddling == Meddling::None {
            let summary = "the Lease says that the webhook is reached";
            let lease =
                || async { stack.cluster.find(&format!("{NAMESPACE}:leases/ebbtide")).await.unwrap_or_default() };
            eventually(summary, || async { lease().await.to_string().contains(r#"webhook\":true"#) }).await;
            audits = join_all(
                [("kubectl", Drainer::Kubectl), ("ebbtide", drainer)].map(|(side, by)| truth::audit(stack, side, by)),
            )
            .await;
        }
        // The plain drains come first, since ebbtide holds the others' pods only for so long.
        let in_order = [0, 1].into_iter().flat_map(|side| pairs.iter().map(move |pair| &pair[side]));
        stream::iter(in_order).for_each_concurrent(STARTING, Twin::start_drain).await;
        join_all(twins().map(Twin::has_begun)).await;
        join_all(twins().map(|twin| twin.meddle(meddling))).await;
        if meddling == Meddling::KilledLeader {
            daemon.kill();
            daemon = leader.spawn().await;
            daemon.ready().await;
        }
        retune(stack, &daemon, &settings("1s")).await;
        join_all(twins().map(|twin| twin.finish(meddling))).await;

        let mut faults = join_all(pairs.iter().map(|pair| judge(stack, pair, meddling, relabels))).await;
        if meddling == Meddling::None {
            let rounds: Value = stack.cli(&["history", "-o", "json"]).await.ok().parse().unwrap();
            for (pair @ [_, ours], faults) in pairs.iter().zip(&mut faults) {
                faults.extend(audits.iter().zip(pair).flat_map(|(audit, twin)| truth::of_audit(audit, twin)));
                let round = rounds.as_array().unwrap().iter().find(|round| round["node"] == ours.name);
                faults.extend(truth::of_record(round.unwrap_or(&Value::Null), ours));
            }
        }
        for (pair, _) in pairs.iter().zip(&faults).filter(|(_, faults)| !faults.is_empty()) {
            pair.iter().for_each(|twin| eprintln!("{}", twin.story(&daemon.log())));
        }
        faults.concat()
    };
    let see = |_: &Value, update: &Update| {
        let twin = twins().find(|twin| update.object["metadata"]["namespace"] == twin.name);
        twin.inspect(|twin| twin.witness.lock().see(twin.entry, update));
    };
    tokio::select! {
        faults = drain => assert!(faults.is_empty(), "{}", faults.join("\n")),
        () = stack.cluster.follow("*:pods?", see) => unreachable!(),
        _ = join_all(twins().map(Twin::play)) => unreachable!(),
    }
}

#[tokio::test]
async fn ebbtide_never_does_worse_than_kubectl() {
    run(Drainer::Ebbtide, Meddling::None).await;
}

#[tokio::test]
async fn nor_without_relabelling() {
    run_with(Drainer::Ebbtide, Meddling::None, false).await;
}

#[tokio::test]
async fn nor_when_the_drain_is_cancelled() {
    run(Drainer::Ebbtide, Meddling::Cancel).await;
}

#[tokio::test]
async fn nor_when_the_workload_is_scaled() {
    run(Drainer::Ebbtide, Meddling::Scale).await;
}

#[tokio::test]
async fn nor_when_the_workload_is_rolled_out() {
    run(Drainer::Ebbtide, Meddling::Rollout).await;
}

#[tokio::test]
async fn nor_when_another_tool_evicts_a_pod() {
    run(Drainer::Ebbtide, Meddling::Eviction).await;
}

#[tokio::test]
async fn nor_when_the_leader_is_killed() {
    run(Drainer::Ebbtide, Meddling::KilledLeader).await;
}

#[tokio::test]
async fn kubectl_does_no_worse_with_ebbtides_help() {
    run(Drainer::Helped(Tool::Kubectl), Meddling::None).await;
}

#[tokio::test]
async fn nor_does_cluster_autoscaler() {
    run(Drainer::Helped(Tool::Autoscaler), Meddling::None).await;
}

#[tokio::test]
async fn nor_does_karpenter() {
    run(Drainer::Helped(Tool::Karpenter), Meddling::None).await;
}

#[tokio::test]
async fn nor_cluster_autoscaler_when_it_gives_up() {
    run(Drainer::Helped(Tool::Autoscaler), Meddling::Cancel).await;
}

#[tokio::test]
async fn nor_kubectl_when_the_workload_is_scaled() {
    run(Drainer::Helped(Tool::Kubectl), Meddling::Scale).await;
}

#[tokio::test]
async fn nor_kubectl_when_the_workload_is_rolled_out() {
    run(Drainer::Helped(Tool::Kubectl), Meddling::Rollout).await;
}

#[tokio::test]
async fn nor_karpenter_when_the_leader_is_killed() {
    run(Drainer::Helped(Tool::Karpenter), Meddling::KilledLeader).await;
}
