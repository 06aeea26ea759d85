//! The example policies that see the cluster, compiled and run as they stand.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use ebbtide_tests::*;

use crate::manual::Page;
use crate::steps::*;

const EXAMPLES: [&str; 4] = ["change-freeze", "checkpoint", "cloudnative-pg", "quorum"];
/// In base64, any more would not fit in the annotation that plain `kubectl apply` makes.
const TYPICAL_BYTES: usize = 190_000;

fn module(name: &str) -> Vec<u8> {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let (mut cargo, output, target) = (wasm_cargo(), root().join("target/policy-tests"), "wasm32-unknown-unknown");
        cargo.current_dir(root()).env("CARGO_TARGET_DIR", &output);
        cargo.args(["build", "--locked", "--profile", "policy", "--target", target]);
        let built = cargo.args(EXAMPLES.iter().flat_map(|name| ["--package", name])).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        output.join(target).join("policy")
    });
    fs::read(BUILT.join(format!("{}.wasm", name.replace('-', "_")))).unwrap()
}

fn source(name: &str) -> String {
    fs::read_to_string(root().join("policies").join(name).join("src/lib.rs")).unwrap()
}

async fn stack_with(name: &str) -> Stack {
    let module = module(name);
    let stack = Stack::start().await;
    stack.write_policy(&format!("{name}.wasm"), module);
    stack
}

/// Installs the chart with this `[allow]` table, and prepares a daemon that has the same, and only the chart's rights.
pub async fn allowed<'a>(stack: &'a Stack, allow: &str) -> Launch<'a> {
    let values = json!({
        "cluster": CLUSTER,
        "queueUrl": stack.aws.queue_url(QUEUE),
        "config": {"allow": toml::from_str::<Value>(allow).unwrap()},
    });
    let (chart, file) = (root().join("config/chart"), stack.write("values.json", values.to_string()));
    let (chart, file) = (chart.to_str().unwrap(), file.to_str().unwrap());
    stack.cluster.helm(&["install", "ebbtide", chart, "-n", NAMESPACE, "-f", file]).await.ok();
    stack.cluster.delete("ebbtide:deployments/ebbtide").await;
    let token = stack.cluster.token(NAMESPACE, "ebbtide", None).await;
    stack.daemon().config(&format!("[allow]\n{allow}")).token(&token)
}

/// Gives a pod the address of this machine's loopback.
pub async fn move_to_loopback(stack: &Stack, pod: &str) {
    let status = json!({"status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}});
    stack.cluster.patch(&format!("pods/{pod}/status"), status).await;
}

pub fn port(receiver: &Receiver) -> String {
    receiver.url().rsplit(':').next().unwrap().into()
}

#[test]
fn each_is_short_and_small_and_its_scenario_holds_only_with_it() {
    for name in EXAMPLES {
        let (dir, module) = (tempfile::tempdir().unwrap(), module(name));
        assert!(source(name).lines().count() < 80, "{name} is too long");
        assert!(module.len() < TYPICAL_BYTES, "{name} is {} bytes", module.len());
        fs::write(dir.path().join(format!("{name}.wasm")), module).unwrap();
        let mut simulate = command(binary());
        simulate.arg("simulate").arg(root().join("policies").join(name).join("scenario.toml"));

        let without = simulate.output().unwrap();
        let with = simulate.arg("--policies").arg(dir.path()).output().unwrap();

        assert!(String::from_utf8_lossy(&without.stdout).contains("FAILED  expect."), "{name}: {without:?}");
        assert!(with.status.success(), "{name}: {with:?}");
    }
}

#[test]
fn the_manuals_quorum_policy_is_the_example() {
    assert!(source("quorum").contains(Page::read("docs/guides/policy.md").block("rust", "struct Quorum;")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quorum_loses_one_member_at_a_time_within_a_node_across_nodes_and_through_a_failover_and_a_reload() {
    let stack = stack_with("quorum").await;
    let [a, b, spare] = nodes(&stack, ["a", "b", "spare"]).await;
    // A StatefulSet for each broker, so that no pacing keeps them apart. The test says when a pod is Ready.
    let brokers = [("kafka-x", &a), ("kafka-y", &a), ("kafka-z", &b)];
    let set_ready = async |pod: &str, node: &Node| {
        let runs_there = |it: &Value| it["spec"]["nodeName"] == node.name && it["status"]["phase"] == "Running";
        stack.cluster.until(&format!("pods/{pod}"), runs_there).await;
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        stack.cluster.patch(&format!("pods/{pod}/status"), ready).await;
    };
    for (name, node) in brokers {
        let broker = Pod::new(name).label("app.kubernetes.io/name", "kafka").prefers(node).never_ready();
        stack.cluster.stateful_set(broker, 1).await;
        set_ready(&format!("{name}-0"), node).await;
    }
    // Every successor is to land on the spare node.
    stack.cluster.patch("nodes/b", json!({"spec": {"unschedulable": true}})).await;
    let replica = |name| stack.daemon().env("POD_NAME", name).start();
    let one = replica("one").await;
    let only_gone = async |count: usize| {
        let gone = || stack.cluster.names(Change::Deleting);
        eventually("a broker leaves", || async { gone().len() >= count }).await;
        throughout(A_WHILE, "no other broker leaves", || async { (gone().len() == count).then_some(()).ok_or(gone()) })
            .await;
        gone().remove(count - 1)
    };

    request(&stack, &a).await;
    stack.phase(&a.id, "Draining").await;
    request(&stack, &b).await;

    waits_for(&stack, &b, "for a turn in kafka").await;
    let first = only_gone(1).await;
    waits_for(&stack, &a, &format!("held: {first} is not Ready yet")).await;
    set_ready(&first, &spare).await;

    let second = only_gone(2).await;
    stack.phase(&a.id, "Completed").await;
    one.terminate().await;
    let two = replica("two").await;
    leads(&stack, "two").await;
    retune(&stack, &two, "notice.all.priority = 7").await;
    stack.drain_until(&a.id, |drain| drain["status"]["plan"]["priority"] == 7).await;
    let drain = stack.drain_until(&b.id, |drain| drain["status"]["plan"]["priority"] == 7).await;
    assert_eq!(drain["status"]["phase"], "Queued");
    assert_eq!(stack.drain(&a.id).await.unwrap()["status"]["plan"]["groups"]["kafka"]["limit"], 1);
    only_gone(2).await;
    set_ready(&second, &spare).await;

    assert_eq!(only_gone(3).await, "kafka-z-0");
    stack.phase(&b.id, "Completed").await;
    assert_eq!(stack.cluster.fewest_ready("kafka", 3), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_waits_for_the_switch_over_and_a_new_leader_remembers_that_it_goes_last() {
    const CLUSTERS: &str = "/apis/postgresql.cnpg.io/v1/namespaces/default/clusters";
    let stack = stack_with("cloudnative-pg").await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "clusters.postgresql.cnpg.io"},
        "spec": {
            "group": "postgresql.cnpg.io", "scope": "Namespaced", "names": {"plural": "clusters", "kind": "Cluster"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    stack.cluster.create(crd).await;
    let cluster = json!({
        "apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": {"name": "pg"},
        "spec": {"instances": 3}, "status": {"currentPrimary": "pg-1", "targetPrimary": "pg-1"},
    });
    eventually("the Cluster is created", || async { stack.cluster.call("POST", CLUSTERS, &cluster).await.0 == 201 })
        .await;
    let node = stack.node("a").await;
    let instance = |name| Pod::new(name).on(&node).label("cnpg.io/cluster", "pg");
    stack.cluster.pods([instance("pg-1"), instance("pg-3")]).await;
    let launch = allowed(&stack, "read = ['clusters.postgresql.cnpg.io']").await;
    let one = launch.clone().env("POD_NAME", "one").start().await;
    let operate = async |status: Value| stack.cluster.patch(&format!("{CLUSTERS}/pg"), json!({"status": status})).await;

    stack.aws.scale_in(&node.id);

    stack.cluster.seen("pg-3", Change::Gone).await;
    waits_for(&stack, &node, "held: pg has not switched over").await;
    operate(json!({"targetPrimary": "pg-2"})).await;
    stays(&stack, "pg-1").await;

    stack.cluster.pod(Pod::new("client").on(&node).lingers()).await;
    stack.cluster.seen("client", Change::Deleting).await;
    one.terminate().await;
    operate(json!({"currentPrimary": "pg-2"})).await;
    let _two = launch.env("POD_NAME", "two").start().await;
    let is_released = |drain: &Value| drain["status"]["plan"]["pods"]["default/pg-1"]["hold"].is_null();
    let drain = stack.drain_until(&node.id, is_released).await;
    assert_eq!(drain["status"]["memory"], json!({"default/pg-1": "primary"}));
    stays(&stack, "pg-1").await;

    stack.cluster.remove_pod("pods/client").await;
    released_after(&stack, &node, "pg-1").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trainer_is_evicted_after_its_checkpoint_and_its_neighbours_do_not_wait() {
    let stack = stack_with("checkpoint").await;
    let node = stack.node("a").await;
    let trainer = Pod::new("trainer").on(&node).label("app.kubernetes.io/component", "trainer");
    stack.cluster.pods([trainer, Pod::new("web").on(&node)]).await;
    move_to_loopback(&stack, "trainer").await;
    let endpoint = Receiver::start();
    // The first request is open until its leader goes, and the next leader sends it again.
    endpoint.replies([Reply::hang(), Reply::status(200).body("step 4200")]);
    let source = source("checkpoint");
    let config = source.split("//! ```").nth(1).unwrap().trim_start_matches("toml").replace("//! ", "");
    let launch = stack.daemon().config(&config.replace("8080", &port(&endpoint)));
    let one = launch.clone().start().await;

    reclaim(&stack, &node);

    stack.cluster.seen("web", Change::Gone).await;
    let asked = endpoint.received(1).await.remove(0);
    assert_eq!((asked.method.as_str(), asked.target.as_str()), ("POST", "/checkpoint"));
    let event = asked.json();
    assert_eq!(event["pod"], json!({"namespace": "default", "name": "trainer"}));
    assert_eq!((&event["stage"], &event["notice"]), (&json!("pre-evict"), &json!({"kind": "capacity-reclaim"})));
    assert!(event.get("pods").is_none() && event.get("instance").is_none(), "{event}");
    waits_for(&stack, &node, "run checkpoint/pre-evict/default/trainer is under way").await;
    stays(&stack, "trainer").await;

    one.terminate().await;
    let _two = launch.start().await;
    let drain = stack.phase(&node.id, "Completed").await;
    assert_eq!(drain["status"]["runs"]["checkpoint/pre-evict/default/trainer"]["result"]["body"], "step 4200");
    let [_, again] = &endpoint.requests()[..] else { panic!("{:?}", endpoint.requests()) };
    assert_eq!(again.header("idempotency-key"), asked.header("idempotency-key"));
    assert!(again.at < stack.cluster.seen("trainer", Change::Deleting).await.at);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_freeze_stops_a_roll_midway_and_lets_a_spot_warning_through() {
    let stack = stack_with("change-freeze").await;
    let [a, b, spot] = nodes(&stack, ["a", "b", "spot"]).await;
    for node in [&a, &b] {
        let last = Pod::new(&format!("{}-last", node.name)).on(node).annotation("ebbtide.dev/wave", "last");
        stack.cluster.pods([pod_on(node).lingers(), last]).await;
    }
    stack.cluster.pod(pod_on(&spot)).await;
    let _daemon = allowed(&stack, "read = ['configmaps']").await.start().await;
    let roll = stack.spawn_cli(&["drain", "--force", "a", "b"]);
    let first = stack.cluster.seen("*", Change::Deleting).await.name;
    let second = if first == "a" { "b" } else { "a" };

    let metadata = json!({"name": "change-freeze", "namespace": NAMESPACE});
    let freeze = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"reason": "a sale"}});
    stack.cluster.create(freeze).await;

    for node in [&a, &b] {
        let drain = held(&stack, node, "Policy").await;
        assert_eq!(drain["status"]["message"], "held by a policy: change freeze: a sale");
    }
    stack.cluster.remove_pod(&format!("pods/{first}")).await;
    stack.aws.spot_warning(&spot.id);
    stack.phase(&spot.id, "Completed").await;
    stays(&stack, "*-last").await;
    assert_eq!(stack.cluster.names(Change::Deleting), [first.as_str(), "spot"]);

    stack.cluster.delete("ebbtide:configmaps/change-freeze").await;
    stack.cluster.seen(second, Change::Deleting).await;
    stack.cluster.remove_pod(&format!("pods/{second}")).await;
    roll.finished().await.ok();
    assert!(stack.cluster.list("pods").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_audit_answers_a_policys_look_ups_and_names_its_hold() {
    let stack = stack_with("change-freeze").await;
    stack.node("a").await;
    stack.cluster.deployment(Pod::new("web"), 1).await;
    stack.node("b").await;
    let dir = stack.policy_dir();
    let audit = async || stack.cli(&["audit", "--policies", dir.to_str().unwrap(), "--output", "json"]).await.ok();
    let web = |report: String| report.parse::<Value>().unwrap()["workloads"][0].take();
    assert_eq!(web(audit().await)["verdict"], "down");

    let metadata = json!({"name": "change-freeze", "namespace": NAMESPACE});
    let freeze = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"reason": "a sale"}});
    stack.cluster.create(freeze).await;

    let held = web(audit().await);
    assert_eq!([&held["verdict"], &held["causes"][0]["cause"]], ["blocked", "held-by-policy"]);
    assert_says(&held["causes"][0]["detail"].to_string(), &["change freeze: a sale"]);
}
