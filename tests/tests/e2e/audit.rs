//! `ebbtide audit`: each cause is planted and found, and a real drain then does what the audit said.

use ebbtide_tests::*;

use crate::steps::*;

const HOSTNAME: &str = "kubernetes.io/hostname";

pub async fn audit(stack: &Stack, flags: &[&str]) -> Value {
    stack.cli(&[&["audit", "--output", "json"], flags].concat()).await.ok().parse().unwrap()
}

#[track_caller]
pub fn workload<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["workloads"].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

/// Each workload as `NAME VERDICT CAUSE…`, in the report's order.
pub fn verdicts(report: &Value) -> Vec<String> {
    let line = |it: &Value| {
        let causes = it["causes"].as_array().unwrap().iter().map(|it| &it["cause"]);
        let words = [&it["name"], &it["verdict"]].into_iter().chain(causes);
        Vec::from_iter(words.map(|word| word.as_str().unwrap())).join(" ")
    };
    report["workloads"].as_array().unwrap().iter().map(line).collect()
}

/// Asserts that each of these workloads fell exactly as low as the report said.
#[track_caller]
fn assert_as_foretold(stack: &Stack, report: &Value, names: &[&str]) {
    for name in names {
        let told = workload(report, name);
        let fewest = stack.cluster.fewest_ready(name, told["ready"].as_u64().unwrap() as u32);
        assert_eq!(told["lowestReady"], fewest, "{told:#}");
    }
}

async fn set_cordon(stack: &Stack, node: &Node, cordoned: bool) {
    stack.cluster.patch(&format!("nodes/{}", node.name), json!({"spec": {"unschedulable": cordoned}})).await;
}

pub fn with_container(pod: Pod, fields: Value) -> Pod {
    let mut container = json!({"name": "main", "image": "app"});
    merge(&mut container, fields);
    pod.with(json!({"spec": {"containers": [container]}}))
}

async fn service(stack: &Stack, app: &str) {
    let spec = json!({"selector": {"app": app}, "ports": [{"port": 80}]});
    stack.cluster.create(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": app}, "spec": spec})).await;
}

/// Adds a budget, and waits until it allows this many disruptions.
async fn budget(stack: &Stack, name: &str, app: &str, min_available: u32, allowed: u32) {
    stack.cluster.budget(name, app, min_available).await;
    let allows = |budget: &Value| budget["status"]["disruptionsAllowed"] == allowed;
    stack.cluster.until(&format!("poddisruptionbudgets/{name}"), allows).await;
}

/// Waits until the scheduler has found no node for a pod of the app.
pub async fn is_unschedulable(stack: &Stack, app: &str) {
    eventually(&format!("a pod of {app} is unschedulable"), || async {
        let pods = stack.cluster.list(&format!("pods?labelSelector=app={app}")).await;
        pods.iter().any(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable")
    })
    .await;
}

async fn configmap(stack: &Stack, name: &str, data: Value) {
    let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": {"app.kubernetes.io/name": "ebbtide"}});
    stack.cluster.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await;
}

/// Leaves what a leader with the webhook would, and these lines of its config.
pub async fn install_by_config(stack: &Stack, config: &str) {
    configmap(stack, "ebbtide", json!({"ebbtide.toml": config})).await;
    let protection = json!({"relabelPods": !config.contains("relabel_pods = false"), "webhook": true});
    let annotations = json!({"ebbtide.dev/powers": json!({"terminate": false, "protection": protection}).to_string()});
    let metadata = json!({"name": "ebbtide", "namespace": NAMESPACE, "annotations": annotations});
    let spec = json!({"renewTime": "2099-01-01T00:00:00.000000Z"});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
    stack.cluster.create(lease).await;
}

#[tokio::test]
async fn each_cause_of_harm_is_found_and_a_real_drain_does_that_harm() {
    let stack = Stack::start().await;
    let (cluster, node) = (&stack.cluster, stack.node(Node::new("a").label("gpu", "yes")).await);
    cluster.volume("disk", &node).await;
    cluster.delete("volumeattachments/disk").await;
    let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["a"]}]});
    let reach = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}});
    cluster.patch("persistentvolumes/disk", reach).await;
    let slow = |pod: Pod| pod.starts_after(secs(1));
    tokio::join!(
        cluster.deployment(slow(Pod::new("single")), 1),
        cluster.deployment(slow(Pod::new("pair")), 2),
        cluster.stateful_set(Pod::new("local").volume("disk"), 1),
        cluster.pod(Pod::new("bare").on(&node)),
        cluster.job(Pod::new("chore")),
        cluster.deployment(Pod::new("picky").with(json!({"spec": {"nodeSelector": {"gpu": "yes"}}})), 1),
        cluster.deployment(with_container(Pod::new("huge"), json!({"resources": {"requests": {"cpu": "40"}}})), 1),
    );
    stack.node(Node::new("b").with(json!({"status": {"allocatable": {"cpu": "8"}}}))).await;
    let pre_stop = json!({"lifecycle": {"preStop": {"sleep": {"seconds": 20}}}});
    tokio::join!(
        cluster.deployment(slow(apart("abrupt")), 2),
        cluster.deployment(slow(with_container(apart("careful"), pre_stop)), 2),
        cluster.daemon_set(Pod::new("logs")),
        service(&stack, "abrupt"),
        service(&stack, "careful"),
    );
    stack.node(Node::new("c").with(json!({"status": {"allocatable": {"cpu": "8"}}}))).await;
    cluster.deployment(apart("everywhere"), 3).await;
    install_by_config(&stack, "allow.relabel_pods = false").await;

    let report = audit(&stack, &[]).await;

    let expected = [
        "huge down no-room single-replica",
        "picky down no-room single-replica",
        "single down single-replica",
        "chore down job-fails",
        "bare down no-controller",
        "local down local-volume single-replica",
        "abrupt degraded no-pre-stop",
        "everywhere degraded no-room",
        "pair degraded replicas-together",
        "careful safe",
    ];
    assert_eq!(verdicts(&report), expected);
    let single = workload(&report, "single");
    assert_eq!([&single["namespace"], &single["kind"], &single["nodes"][0]], ["default", "Deployment", "a"]);
    assert_says(&single["causes"][0]["fix"].to_string(), &["two or more replicas"]);
    let ends = ["single", "huge", "bare", "local"].map(|name| workload(&report, name)["secondsDown"].is_u64());
    assert_eq!(ends, [true, false, false, false]);

    let _daemon = stack.daemon().without_relabelling().start().await;
    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    let replicated = ["huge", "picky", "single", "local", "abrupt", "everywhere", "pair", "careful"];
    assert_as_foretold(&stack, &report, &replicated);
    for app in ["huge", "picky", "local", "everywhere"] {
        is_unschedulable(&stack, app).await;
    }
    for (app, replicas) in [("single", 1), ("pair", 2), ("abrupt", 2), ("careful", 2)] {
        cluster.until(&format!("deployments/{app}"), |it| it["status"]["readyReplicas"] == replicas).await;
    }
    assert!(cluster.find("pods/bare").await.is_none());
}

#[tokio::test]
async fn a_budget_that_allows_nothing_and_two_budgets_block_a_real_drain_and_a_slow_budget_does_not() {
    let stack = Stack::start().await;
    let (cluster, node) = (&stack.cluster, stack.node("a").await);
    let apps = ["strict", "doubled", "slow"];
    futures::future::join_all(apps.map(|app| cluster.deployment(Pod::new(app), 2))).await;
    stack.node("b").await;
    budget(&stack, "strict", "strict", 2, 0).await;
    for (name, app) in [("one", "doubled"), ("other", "doubled"), ("slow", "slow")] {
        budget(&stack, name, app, 1, 1).await;
    }

    let report = audit(&stack, &[]).await;

    let found = verdicts(&report);
    assert_says(&found[0], &["doubled blocked two-budgets"]);
    assert_says(&found[1], &["strict blocked budget-allows-nothing"]);
    assert_says(&found[2], &["slow degraded replicas-together"]);
    assert_says(&workload(&report, "doubled")["causes"][0]["detail"].to_string(), &["one and other"]);

    let _daemon = stack.daemon().without_relabelling().start().await;
    stack.aws.scale_in(&node.id);

    eventually("both pods of slow have left", || async {
        cluster.names(Change::Gone).iter().filter(|name| name.starts_with("slow-")).count() == 2
    })
    .await;
    assert_as_foretold(&stack, &report, &["slow"]);
    tokio::join!(stays(&stack, "strict-*"), stays(&stack, "doubled-*"));
    assert!(stack.aws.is_held(&node.id));
}

#[tokio::test]
async fn a_grace_longer_than_a_spot_warning_is_found_and_a_real_warning_ends_before_it() {
    let stack = Stack::start().await;
    let (cluster, [node, _]) = (&stack.cluster, nodes(&stack, ["a", "b"]).await);
    cluster.deployment(apart("patient").grace(300).stops_after(secs(300)), 2).await;
    cluster.deployment(apart("brisk").grace(100), 2).await;
    stack.node("c").await;

    let report = audit(&stack, &[]).await;

    assert_eq!(verdicts(&report), ["patient degraded long-grace", "brisk safe"]);
    assert_eq!(workload(&report, "patient")["notice"], "spot");

    let _daemon = stack.daemon().without_relabelling().start().await;
    stack.aws.late_spot_warning(&node.id, secs(15));

    cluster.seen("brisk-*", Change::Stopped).await;
    cluster.seen("patient-*", Change::Deleting).await;
    stack.drain_until(&node.id, |drain| drain["status"]["times"]["finished"].is_string()).await;
    assert!(cluster.when("patient-*", Change::Stopped).is_none());
    assert_as_foretold(&stack, &report, &["patient", "brisk"]);
}

#[tokio::test]
async fn what_relabelling_is_said_to_save_it_saves() {
    let stack = Stack::start().await;
    let (cluster, node) = (&stack.cluster, stack.node("a").await);
    let (apps, pod) = (["plain", "budgeted", "recreated"], |app| Pod::new(app).starts_after(secs(1)));
    futures::future::join_all(apps.map(|app| cluster.deployment(pod(app), 1))).await;
    cluster.stateful_set(pod("db"), 1).await;
    budget(&stack, "budgeted", "budgeted", 1, 0).await;
    let recreate = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}});
    cluster.patch("deployments/recreated", recreate).await;
    stack.node("b").await;
    tokio::join!(cluster.deployment(apart("abrupt"), 2), service(&stack, "abrupt"));
    stack.node("c").await;
    let all = ["plain", "budgeted", "recreated", "db", "abrupt"];

    let (without, table) = (audit(&stack, &[]).await, stack.cli(&["audit"]).await.ok());
    install_by_config(&stack, "").await;
    let with = audit(&stack, &[]).await;

    assert_eq!(all.map(|app| &workload(&without, app)["verdict"]), ["down", "blocked", "down", "down", "degraded"]);
    assert_eq!(all.map(|app| &workload(&without, app)["withRelabelPods"]), ["safe", "safe", "down", "down", "safe"]);
    assert_eq!(all.map(|app| &workload(&with, app)["verdict"]), ["safe", "safe", "down", "down", "safe"]);
    assert_says(&table, &["1 blocked, 3 down, 1 degraded, 0 safe", "ebbtide would make 3 workloads safe"]);

    let _daemon = stack.daemon().settings("notice.all.traffic_first = '1s'").start().await;
    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    assert_as_foretold(&stack, &with, &all[..4]);
    assert!(!cluster.proxy.requests("patch */pods/abrupt-*").is_empty(), "it was evicted while in its Service");
}

#[tokio::test]
async fn a_replica_that_is_not_ready_keeps_nothing_up() {
    let stack = Stack::start().await;
    let (cluster, node) = (&stack.cluster, stack.node("a").await);
    cluster.deployment(Pod::new("ailing").starts_after(secs(1)), 2).await;
    stack.node("b").await;
    let pod = format!("pods/{}/status", cluster.pods_on(&node).await[0]["metadata"]["name"].as_str().unwrap());
    cluster.patch(&pod, json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})).await;

    let report = audit(&stack, &[]).await;

    assert_eq!(verdicts(&report), ["ailing down single-replica"]);
}

#[tokio::test]
async fn an_operators_long_running_pods_are_a_workload() {
    let stack = Stack::start().await;
    let [node, _] = nodes(&stack, ["a", "b"]).await;
    let broker = |name| Pod::new(name).on(&node).controlled_by("core.strimzi.io/v1beta2", "StrimziPodSet", "kafka");
    let step = Pod::new("step").on(&node).controlled_by("argoproj.io/v1alpha1", "Workflow", "report");
    let step = step.with(json!({"spec": {"restartPolicy": "Never"}}));
    stack.cluster.pods([broker("kafka-0"), broker("kafka-1"), step]).await;

    let report = audit(&stack, &[]).await;

    assert_eq!(verdicts(&report), ["kafka down replicas-together", "report unknown not-judged"]);
    assert_eq!(workload(&report, "kafka")["withRelabelPods"], "degraded");
}

#[tokio::test]
async fn the_nodes_of_a_zone_a_group_or_a_selector_go_at_once() {
    let stack = Stack::start().await;
    let node = |name, zone, group| Node::new(name).zone(zone).label("eks.amazonaws.com/nodegroup", group);
    let first = stack.node(node("a", "us-east-1a", "old")).await;
    let second = stack.node(node("b", "us-east-1a", "new")).await;
    let pod = |app| apart(app).starts_after(secs(1));
    stack.cluster.deployment(pod("zonal"), 2).await;
    stack.node(node("c", "us-east-1b", "old")).await;
    set_cordon(&stack, &second, true).await;
    stack.cluster.deployment(pod("grouped"), 2).await;
    set_cordon(&stack, &second, false).await;
    stack.node(node("d", "us-east-1b", "new")).await;
    install_by_config(&stack, "allow.relabel_pods = false").await;

    let zone = audit(&stack, &["--zone", "us-east-1a"]).await;

    assert_eq!(verdicts(&audit(&stack, &[]).await), ["grouped safe", "zonal safe"]);
    assert_eq!(verdicts(&zone), ["zonal degraded replicas-together", "grouped safe"]);
    for flags in [["--nodegroup", "old"], ["--selector", "kubernetes.io/hostname in (a, c)"]] {
        assert_eq!(verdicts(&audit(&stack, &flags).await), ["grouped degraded replicas-together", "zonal safe"]);
    }
    let everything = audit(&stack, &["--selector", "kubernetes.io/os"]).await;
    assert_eq!(verdicts(&everything)[0], "grouped down no-room replicas-together");
    assert_says(&stack.cli(&["audit", "--zone", "mars"]).await.failed(), &["there are: us-east-1a, us-east-1b"]);

    let _daemon = stack.daemon().without_relabelling().start().await;
    for node in [&first, &second] {
        set_cordon(&stack, node, true).await;
    }
    [&first, &second].iter().for_each(|node| stack.aws.scale_in(&node.id));

    for node in [&first, &second] {
        stack.aws.released(&node.id).await;
    }
    assert_as_foretold(&stack, &zone, &["zonal", "grouped"]);
}

#[tokio::test]
async fn it_runs_the_clusters_policies_unless_given_others() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.deployment(Pod::new("pair").starts_after(secs(1)), 2).await;
    stack.node("b").await;
    let (unpaced, dir) = ("notice.all.pace = false", stack.policy_dir());
    install_by_config(&stack, "policy.configmap = 'ebbtide/ours'\nallow.relabel_pods = false").await;
    let (bundled, flags) = (audit(&stack, &[]).await, ["--policies", dir.to_str().unwrap()]);

    configmap(&stack, "ours", json!({"default.toml": unpaced})).await;
    let (own, beside) = (audit(&stack, &[]).await, audit(&stack, &flags).await);
    stack.write_policy("default.toml", "");
    let given = audit(&stack, &flags).await;

    let found = [&bundled, &own, &beside, &given].map(|it| &workload(it, "pair")["verdict"]);
    assert_eq!(found, ["degraded", "down", "down", "degraded"]);
    assert_says(&beside["warnings"].to_string(), &["that of ebbtide/ours is used"]);
    stack.write_policy("default.toml", "no_such_key = 1");
    assert_says(&stack.cli(&[&["audit"], &flags[..]].concat()).await.failed(), &["do not load", "no_such_key"]);

    let _daemon = stack.daemon().without_relabelling().settings(unpaced).start().await;
    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    assert_as_foretold(&stack, &own, &["pair"]);
}

#[tokio::test]
async fn it_only_reads_the_cluster_that_it_is_pointed_at_and_fails_on_request() {
    let stack = Stack::start().await;
    let (proxy, node) = (&stack.cluster.proxy, stack.node("a").await);
    stack.cluster.pod(Pod::new("bare").on(&node)).await;
    let proxied = stack.cluster.kubeconfig_for(&proxy.url(), stack.cluster.admin_token());
    let mut config: Value = std::fs::read_to_string(proxied).unwrap().parse().unwrap();
    config["current-context"] = "missing".into();
    let file = stack.write("other-kubeconfig", config.to_string());
    let run = async |flags: &[&str]| {
        stack.cli(&[&["audit", "--kubeconfig", file.to_str().unwrap(), "--context", "local"], flags].concat()).await
    };

    let table = run(&[]).await.ok();

    assert_says(&table, &["VERDICT", "default/bare", "no-controller", "Run it under a Deployment", "Tried 1 node"]);
    assert!(!proxy.requests("* */pods").is_empty() && proxy.writes().is_empty() && stack.aws.calls("*").is_empty());
    assert!(proxy.requests("* *ebbtide.dev*").is_empty());
    stack.cli(&["audit", "--kubeconfig", file.to_str().unwrap()]).await.failed();
    for (verdict, code) in [("degraded", 1), ("down", 1), ("blocked", 0)] {
        let output = run(&["--fail-on", verdict]).await;
        assert_eq!((output.code, &output.stdout), (Some(code), &table), "{verdict}");
    }

    let _denied = ["configmaps", "persistentvolumes"].map(|it| proxy.fail(&format!("* */{it}"), Fault::status(403)));
    let limited = run(&[]).await;
    assert_says(&limited.stderr, &["the defaults are assumed", "listing PersistentVolumes"]);
    assert_eq!(limited.ok(), table);
    let _denied = proxy.fail("* */pods", Fault::status(403));
    assert_says(&run(&[]).await.failed(), &["cannot list pods"]);
}

#[tokio::test]
async fn a_name_stays_text_on_the_page_and_in_the_terminal() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    // The API server does not check the names in an owner reference.
    let name = "<b>\"bold\"</b>\u{1b}[1m\u{9b}\u{202e}\u{2066}";
    let owner = json!({"apiVersion": "v1", "kind": "<i>", "name": name, "uid": "1", "controller": true});
    stack.cluster.pod(Pod::new("odd").on(&node).with(json!({"metadata": {"ownerReferences": [owner]}}))).await;

    let (page, table) = (stack.cli(&["audit", "-o", "html"]).await.ok(), stack.cli(&["audit"]).await.ok());

    assert_says(&page, &["&lt;b&gt;&quot;bold&quot;", "&lt;i&gt;", &node.zone]);
    for markup in ["<b>\"bold", "<i>", "<script", "src=", "://"] {
        assert!(!page.contains(markup), "{markup} in {page}");
    }
    assert_says(&table, &["<b>\"bold\"</b>"]);
    for output in [page, table] {
        assert_eq!(output.matches(['\u{1b}', '\u{9b}', '\u{202e}', '\u{2066}']).next(), None, "{output}");
    }
    assert_eq!(workload(&audit(&stack, &[]).await, name)["kind"], "<i>");
}

#[tokio::test]
async fn simulate_sees_that_both_replicas_are_on_the_node_and_whether_there_is_room() {
    let stack = Stack::start().await;
    stack.node("a").await;
    stack.cluster.deployment(Pod::new("pair"), 2).await;
    let lowest = async || {
        let output = stack.cli(&["simulate", "--node", "a", "--notice", "spot", "--json"]).await;
        let story: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(story["workloads"][0]["wanted"], 2, "{story:#}");
        story["workloads"][0]["lowestReady"].clone()
    };

    assert_eq!(lowest().await, 0);
    stack.node("b").await;
    assert_eq!(lowest().await, 2);
}
