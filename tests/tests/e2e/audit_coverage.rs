//! `ebbtide audit` covers every node in the ways that it leaves, and calls nothing safe that it has not judged.

use ebbtide_tests::*;

use crate::audit::{audit, install_by_config, is_unschedulable, verdicts, with_container, workload};
use crate::install::await_admission_rules;
use crate::steps::*;

const ZONE: &str = "topology.kubernetes.io/zone";
const ACCEPT: &str = "ebbtide.dev/audit-accept";

async fn create(stack: &Stack, kind: &str, metadata: Value, spec: Value) {
    let (version, kind) = kind.split_once(' ').unwrap();
    stack.cluster.create(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})).await;
}

fn only_on(pod: Pod, key: &str, value: &str) -> Pod {
    pod.with(json!({"spec": {"nodeSelector": {key: value}}}))
}

#[tokio::test]
async fn each_node_is_tried_in_its_own_ways_and_spot_only_where_it_may_be() {
    let stack = Stack::start().await;
    let karpenters =
        Node::new("k").label("karpenter.sh/nodepool", "general").label("karpenter.sh/capacity-type", "spot");
    let managed =
        Node::new("m").label("eks.amazonaws.com/nodegroup", "ng").label("eks.amazonaws.com/capacityType", "ON_DEMAND");
    let (karpenters, managed, plain) = (stack.node(karpenters).await, stack.node(managed).await, stack.node("p").await);
    stack.cluster.deployment(Pod::new("cart").prefers(&karpenters), 1).await;
    stack.cluster.deployment(Pod::new("patient").grace(300).prefers(&managed), 1).await;
    stack.cluster.stateful_set(Pod::new("db").grace(5).prefers(&plain), 1).await;
    stack.node("spare").await;
    let gate = ["audit", "-l", "karpenter.sh/nodepool=general", "--fail-on", "down"];

    let (without, failed) = (audit(&stack, &[]).await, stack.cli(&gate).await);
    install_by_config(&stack, "").await;
    let (with, mixed) = (audit(&stack, &[]).await, audit(&stack, &["k", "p"]).await);

    let ways = [0, 1, 2].map(|node| with["nodes"][node]["ways"].clone());
    assert_eq!(json!(ways), json!([["karpenter", "spot"], ["eks"], ["termination-hook", "spot", "kubectl"]]));
    assert_eq!(
        verdicts(&without),
        ["cart down single-replica", "patient down single-replica", "db down single-replica"]
    );
    assert_eq!(workload(&without, "cart")["withRelabelPods"], "safe");
    assert_says(&failed.stdout, &["Tried 1 node", "No daemon runs", "WITH EBBTIDE"]);
    failed.failed();
    assert_eq!(verdicts(&with), ["db down single-replica", "cart safe", "patient safe"]);
    stack.cli(&gate).await.ok();
    assert_eq!(workload(&mixed, "db")["secondsDown"], 15);
}

#[tokio::test]
async fn a_spread_a_job_and_a_primary_are_not_safe_and_a_real_drain_shows_why() {
    let stack = Stack::start().await;
    let (cluster, node) = (&stack.cluster, stack.node(Node::new("a").zone("z1")).await);
    let job = |name: &'static str, spec: Value| async move {
        let mut spec = spec;
        spec["template"] = Pod::new(name).with(json!({"spec": {"restartPolicy": "Never"}})).object();
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
        cluster.create(job).await;
        cluster.seen(&format!("{name}-*"), Change::Ready).await;
    };
    cluster.start_controllers();
    let ignores = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    job("once", json!({"backoffLimit": 0})).await;
    job("tolerant", json!({"backoffLimit": 0, "podFailurePolicy": ignores})).await;
    stack.node(Node::new("b").zone("z2")).await;
    let selector = json!({"matchLabels": {"app": "spread"}});
    let spread =
        json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    cluster.deployment(Pod::new("spread").with(json!({"spec": {"topologySpreadConstraints": [spread]}})), 2).await;
    let pre_stop = json!({"lifecycle": {"preStop": {"sleep": {"seconds": 1}}}});
    cluster.stateful_set(with_container(apart("db"), pre_stop), 2).await;
    let here = cluster.pods_on(&node).await;
    let primary =
        here.iter().find(|pod| pod["metadata"]["labels"]["app"] == "db").unwrap()["metadata"]["name"].as_str();
    cluster.patch(&format!("pods/{}", primary.unwrap()), json!({"metadata": {"labels": {"role": "primary"}}})).await;
    create(
        &stack,
        "v1 Service",
        json!({"name": "db-rw"}),
        json!({"selector": {"role": "primary"}, "clusterIP": "None"}),
    )
    .await;
    stack.node(Node::new("c").zone("z2")).await;

    let report = audit(&stack, &["a"]).await;

    assert_eq!(
        verdicts(&report),
        ["once down job-fails", "db down sole-endpoint", "spread degraded no-room", "tolerant safe"]
    );

    let daemon = stack.daemon().without_relabelling().settings("notice.all.workload_timeout = '3s'").start().await;
    stack.aws.scale_in(&node.id);

    is_unschedulable(&stack, "spread").await;
    stack.drain_until(&node.id, |drain| drain["status"]["accounted"] == true).await;
    assert!(cluster.list("pods?labelSelector=role=primary").await.is_empty());
    let history = stack.cli(&["history"]).await.ok();
    assert_says(&history, &["default/once", "failed: BackoffLimitExceeded"]);
    assert!(!history.contains("tolerant"), "{history}");
    assert_eq!(daemon.metric(r#"ebbtide_workloads_total{outcome="failed"}"#).await, Some(1.0));
}

#[tokio::test]
async fn room_is_what_the_scheduler_would_find() {
    let stack = Stack::start().await;
    let node = |name, storage| {
        Node::new(name)
            .with(json!({"status": {"allocatable": {"cpu": storage, "ephemeral-storage": format!("{storage}Gi")}}}))
    };
    let (cluster, leaving) = (&stack.cluster, stack.node(node("a", "64")).await);
    let (port, app) = (json!({"ports": [{"containerPort": 80, "hostPort": 8080}]}), |name| Pod::new(name));
    let term = |app| json!([{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}]);
    let affinity = |kind: &str, app| json!({"spec": {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": term(app)}}}});
    let pods = [
        app("pod-level").with(json!({"spec": {"resources": {"requests": {"cpu": "9"}}}})),
        app("overhead").with(json!({"spec": {"overhead": {"cpu": "9"}}})),
        with_container(app("storage"), json!({"resources": {"requests": {"ephemeral-storage": "9Gi"}}})),
        with_container(app("port"), port.clone()),
        app("shuns").with(affinity("podAntiAffinity", "squatter")),
        app("shunned"),
        app("fits").with(json!({"spec": {"volumes": [{"name": "cache", "emptyDir": {}}]}})),
    ];
    futures::future::join_all(pods.map(|pod| cluster.deployment(pod, 1))).await;
    let other = stack.node(node("b", "8")).await;
    cluster.pod(with_container(app("squatter").on(&other), port).with(affinity("podAntiAffinity", "shunned"))).await;

    let report = audit(&stack, &["a"]).await;

    let stranded = ["overhead", "pod-level", "port", "shunned", "shuns", "storage"];
    assert_eq!(verdicts(&report)[1..], stranded.map(|app| format!("{app} down no-room single-replica")));
    assert_eq!(verdicts(&report)[0], "fits down single-replica local-data");
    assert_says(&stack.cli(&["audit", "a"]).await.ok(), &["emptyDir cache"]);

    cluster.kubectl(&["drain", &leaving.name, "--delete-emptydir-data"]).await.ok();

    futures::future::join_all(stranded.map(|app| is_unschedulable(&stack, app))).await;
    cluster.until("deployments/fits", |it| it["status"]["readyReplicas"] == 1).await;
}

#[tokio::test]
async fn an_operators_budget_gets_no_advice_to_loosen_it_and_an_annotation_accepts_a_finding() {
    let stack = Stack::start().await;
    let (cluster, [a, b]) = (&stack.cluster, nodes(&stack, ["a", "b"]).await);
    let instance = |name, node| {
        Pod::new(name).on(node).label("cnpg.io/cluster", "pg").controlled_by("postgresql.cnpg.io/v1", "Cluster", "pg")
    };
    cluster.pods([instance("pg-1", &a).label("role", "primary"), instance("pg-2", &b)]).await;
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"role": "primary"}}});
    create(&stack, "policy/v1 PodDisruptionBudget", json!({"name": "pg-primary"}), budget).await;
    cluster.deployment(only_on(Pod::new("cart"), "kubernetes.io/hostname", "a"), 1).await;
    let gate = async || stack.cli(&["audit", "--fail-on", "down"]).await;
    let accept = async |object: &str, causes: &str| {
        cluster.patch(object, json!({"metadata": {"annotations": {ACCEPT: causes}}})).await;
    };

    let table = gate().await;

    assert_eq!(verdicts(&audit(&stack, &[]).await), ["cart down no-room single-replica", "pg unknown operator-budget"]);
    assert!(!table.stdout.contains("maxUnavailable"), "{}", table.stdout);
    assert_says(&table.failed(), &["2 workloads"]);
    accept("pods/pg-1", "operator-budget").await;
    accept("deployments/cart", "single-replica, no-rom").await;
    assert_says(&gate().await.failed(), &["1 workload", "names no cause `no-rom`; did you mean no-room?"]);
    accept("deployments/cart", "single-replica,no-room").await;
    assert_says(&gate().await.ok(), &["down", "no-room (accepted)"]);
}

#[tokio::test]
async fn what_may_not_be_read_or_tried_is_said_on_the_row_and_is_not_safe() {
    let stack = Stack::start().await;
    let (proxy, [node, _]) = (&stack.cluster.proxy, nodes(&stack, ["a", "b"]).await);
    stack.cluster.deployment(Pod::new("cart").prefers(&node), 1).await;
    install_by_config(&stack, "").await;
    let kubeconfig = stack.cluster.kubeconfig_for(&proxy.url(), stack.cluster.admin_token());
    let run = async |kubeconfig: &std::path::Path| {
        stack.cli(&["audit", "--kubeconfig", kubeconfig.to_str().unwrap(), "--fail-on", "down"]).await
    };
    assert_says(&run(&kubeconfig).await.ok(), &["1 safe"]);

    for (resource, words) in [("networkpolicies", "network policies"), ("resourcequotas", "ResourceQuotas")] {
        let denied = proxy.fail(&format!("* */{resource}"), Fault::status(403));
        let output = run(&kubeconfig).await;
        assert_says(&output.stdout, &["1 unknown", &format!("not-judged (RBAC does not allow listing {words})")]);
        output.failed();
        denied.clear();
    }
    let denied = proxy.fail("* */leases*", Fault::status(403));
    assert_says(&run(&kubeconfig).await.failed(), &["it is not known whether a daemon runs"]);
    denied.clear();

    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]});
    create(&stack, "admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy", json!({"name": "rules"}), policy).await;
    await_admission_rules(&stack).await;
    let before = stack.cluster.pods_on(&node).await;
    assert_says(&run(&kubeconfig).await.ok(), &["1 safe"]);
    assert_eq!(stack.cluster.pods_on(&node).await, before);
    for line in [
        "create serviceaccount reader",
        "create clusterrole reader --verb=get,list --resource=*.*",
        "create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:reader",
    ] {
        stack.cluster.kubectl(&Vec::from_iter(line.split(' '))).await.ok();
    }
    let reader = stack.cluster.kubeconfig_for(&proxy.url(), &stack.cluster.token("default", "reader", None).await);
    eventually("the reader's audit is not sure", || async {
        let output = run(&reader).await;
        output.stdout.contains("an admission rule may refuse its relabelling").then_some(()).ok_or(output)
    })
    .await;

    stack.cluster.delete(&format!("{NAMESPACE}:leases/ebbtide")).await;
    assert_says(&run(&kubeconfig).await.failed(), &["installed, but no daemon has led"]);
}

#[tokio::test]
async fn a_daemon_does_not_make_safe_what_cannot_move_or_loses_a_role_or_a_majority() {
    let stack = Stack::on(Cluster::with_all_controllers().await).await;
    let cluster = &stack.cluster;
    stack.node(Node::new("a").label("karpenter.sh/nodepool", "general")).await;
    let lasting = |pod| with_container(pod, json!({"lifecycle": {"preStop": {"sleep": {"seconds": 1}}}}));
    tokio::join!(
        cluster.deployment(Pod::new("bound").with(json!({"spec": {"nodeName": "a"}})), 1),
        cluster.deployment(only_on(Pod::new("picky"), "kubernetes.io/hostname", "a"), 1),
        cluster.deployment(
            Pod::new("sticky")
                .with(json!({"spec": {"tolerations": [{"key": "karpenter.sh/disrupted", "operator": "Exists"}]}})),
            1
        ),
    );
    // With two nodes, each pair has a pod on the one that leaves.
    stack.node("b").await;
    let priced = json!({"resources": {"limits": {"memory": "1Gi"}}});
    tokio::join!(
        cluster.deployment(with_container(apart("costly"), priced), 2),
        cluster.stateful_set(lasting(apart("pg")), 2),
        cluster.stateful_set(lasting(apart("kafka")), 2),
    );
    stack.node("c").await;
    cluster.stateful_set(apart("zk"), 3).await;
    let pod_of = async |app: &str, node: &str| {
        let pods = cluster.list(&format!("pods?labelSelector=app={app}&fieldSelector=spec.nodeName={node}")).await;
        pods[0]["metadata"]["name"].as_str().unwrap().to_owned()
    };
    let primary = pod_of("pg", "a").await;
    for (name, pod) in
        ["pg-0", "pg-1", "kafka-0", "kafka-1"].map(|pod| (pod, pod)).into_iter().chain([("rw", &*primary)])
    {
        let spec = json!({"selector": {"statefulset.kubernetes.io/pod-name": pod}, "clusterIP": "None"});
        create(&stack, "v1 Service", json!({"name": name}), spec).await;
    }
    create(&stack, "v1 ResourceQuota", json!({"name": "lowered"}), json!({"hard": {"limits.memory": "1Gi"}})).await;
    cluster.until("resourcequotas/lowered", |it| it["status"]["used"]["limits.memory"] == "2Gi").await;
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    cluster.patch(&format!("pods/{}/status", pod_of("zk", "c").await), not_ready).await;
    install_by_config(&stack, "").await;

    let report = audit(&stack, &["a", "--under", "karpenter"]).await;

    let found = verdicts(&report).join("\n");
    let expected = [
        "bound down no-room",
        "picky down no-room",
        "pg down sole-endpoint",
        "costly degraded no-room",
        "zk degraded replicas-not-ready",
        "sticky unknown not-judged",
        "kafka safe",
    ];
    assert_says(&found, &expected);
}
