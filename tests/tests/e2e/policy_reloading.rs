//! Policies that change, break or misbehave under a running daemon.

use std::fs;
use std::os::unix::fs::symlink;

use ebbtide_tests::*;

use crate::steps::{held, pod_on};

/// A policy whose `plan` runs these instructions, and then sets the priority.
pub fn policy(instructions: &str, priority: u8) -> Vec<u8> {
    let reply = json!({"patch": {"priority": priority}}).to_string();
    let text = format!(
        r#"(module (import "ebbtide" "reply" (func $reply (param i32 i32))) (@custom "ebbtide-abi" "1")
            (memory (export "memory") 1) (data (i32.const 0) {reply:?})
            (func (export "ebbtide_plan") (param i32) {instructions} (call $reply (i32.const 0) (i32.const {}))))"#,
        reply.len()
    );
    wat::parse_str(text).unwrap()
}

/// Drains a new node, and returns its Drain's status.
async fn drained(stack: &Stack, name: &str) -> Value {
    let node = stack.node(name).await;
    stack.cluster.pod(Pod::new(&format!("{name}-web")).on(&node)).await;
    stack.aws.scale_in(&node.id);
    stack.aws.released(&node.id).await;
    stack.cluster.seen(&format!("{name}-web"), Change::Gone).await;
    stack.phase(&node.id, "Completed").await["status"].take()
}

/// Makes a change, and waits for the daemon to count a reload with this outcome.
async fn reloads(daemon: &Daemon, outcome: &str, change: impl Future<Output: Sized>) {
    let series = format!(r#"ebbtide_policy_reloads_total{{outcome="{outcome}"}}"#);
    let before = daemon.metric(&series).await.unwrap();
    change.await;
    daemon.metric_reaches(&series, before + 1.0).await;
}

async fn reported(stack: &Stack, text: &str) {
    eventually(&format!("an Event says `{text}`"), || async {
        stack.cluster.list("*:events").await.iter().any(|event| event["message"].as_str().unwrap_or("").contains(text))
    })
    .await;
}

/// Updates the policy directory as the kubelet updates a mounted ConfigMap.
fn project(stack: &Stack, version: &str, module: &[u8]) {
    let dir = stack.policy_dir();
    fs::create_dir(dir.join(version)).unwrap();
    fs::write(dir.join(version).join("mine.wasm"), module).unwrap();
    symlink(version, dir.join("..data_tmp")).unwrap();
    fs::rename(dir.join("..data_tmp"), dir.join("..data")).unwrap();
    if !dir.join("mine.wasm").exists() {
        symlink("..data/mine.wasm", dir.join("mine.wasm")).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_directory_is_followed_and_a_broken_set_changes_nothing() {
    let stack = Stack::start().await;
    project(&stack, "..1", &policy("", 1));
    let daemon = stack.daemon().start().await;
    assert_eq!(drained(&stack, "a").await["plan"]["priority"], 1);

    reloads(&daemon, "ok", async { project(&stack, "..2", &policy("", 2)) }).await;
    assert_eq!(drained(&stack, "b").await["plan"]["priority"], 2);

    let broken = r#"ebbtide_policy_load_error{file="default.toml",cause="settings"}"#;
    reloads(&daemon, "error", async { stack.write_policy("default.toml", "\ndelete_nod = 'never'") }).await;
    reloads(&daemon, "error", async { project(&stack, "..3", &policy("", 3)) }).await;
    let cause = "default.toml:2: delete_nod: unknown key `delete_nod`; did you mean `delete_node`?";
    daemon.logged(cause).await;
    reported(&stack, cause).await;
    assert_eq!(daemon.metric(broken).await, Some(1.0));
    assert_eq!(drained(&stack, "c").await["plan"]["priority"], 2, "the sound half of the set is not taken either");

    reloads(&daemon, "ok", async { stack.write_policy("default.toml", "delete_node = 'never'") }).await;
    assert_eq!(daemon.metric(broken).await, Some(0.0));
    let plan = drained(&stack, "d").await["plan"].take();
    assert_eq!((&plan["priority"], &plan["deleteNode"]), (&json!(3), &json!("never")));

    reloads(&daemon, "error", async { fs::rename(stack.policy_dir(), stack.dir().join("away")).unwrap() }).await;
    reloads(&daemon, "ok", async { fs::create_dir(stack.policy_dir()).unwrap() }).await;
    assert_eq!(drained(&stack, "e").await["policies"].as_array().unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_set_at_start_up_and_a_looping_policy_hold_a_hook_and_not_a_spot_warning() {
    let stack = Stack::start().await;
    stack.write_policy("mine.wasm", "not a module");
    let daemon = stack.daemon().spawn().await;

    daemon.unready("policies: mine.wasm: is not a WASM module").await;
    reported(&stack, "mine.wasm: is not a WASM module").await;
    assert_eq!(daemon.metric(r#"ebbtide_policy_load_error{file="mine.wasm",cause="module"}"#).await, Some(1.0));
    let hooked = stack.node("hooked").await;
    stack.cluster.pod(pod_on(&hooked)).await;
    stack.aws.scale_in(&hooked.id);
    held(&stack, &hooked, "NoPlan").await;
    let warned = async |name| {
        let node = stack.node(name).await;
        stack.cluster.pod(pod_on(&node)).await;
        stack.aws.spot_warning(&node.id);
        stack.phase(&node.id, "Completed").await["status"].take()
    };
    assert_eq!(warned("a").await["plan"]["bypassBudgets"], false);

    reloads(&daemon, "ok", async { stack.write_policy("mine.wasm", policy("(loop (br 0))", 1)) }).await;
    let status = warned("b").await;
    assert_eq!(status["plan"]["bypassBudgets"], false);
    reported(&stack, "ran out of fuel; does it loop?").await;
    daemon.metric_reaches(r#"ebbtide_policy_failures_total{policy="mine",call="plan"}"#, 1.0).await;
    assert!(stack.cluster.when("hooked", Change::Deleting).is_none());

    stack.write_policy("mine.wasm", policy("", 1));
    stack.aws.released(&hooked.id).await;
    stack.cluster.seen("hooked", Change::Gone).await;
}

/// Waits until the Lease holds the last good set, and that has this text.
async fn saved(stack: &Stack, text: &str) {
    eventually("the set is saved", || async {
        let leases = stack.cluster.list("ebbtide:leases").await;
        let mut saved = leases.iter().map(|lease| &lease["metadata"]["annotations"]["ebbtide.dev/last-good-policies"]);
        saved.any(|manifest| manifest.as_str().is_some_and(|manifest| manifest.contains(text)))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_typo_and_a_restart_the_last_good_set_drains_and_the_daemon_is_not_ready() {
    let stack = Stack::start().await;
    // As under a role that lacks the optional rule.
    stack.cluster.proxy.fail("* */configmaps/*", Fault::status(403));
    stack.write_policy("mine.wasm", policy("", 7));
    let first = stack.daemon().settings("delete_node = 'never'").start().await;
    saved(&stack, "delete_node").await;
    reloads(&first, "error", async { stack.write_policy("default.toml", "delete_nod = 'never'") }).await;
    assert_eq!(first.get("/readyz").await.0, 200, "a running replica stays in service");
    first.terminate().await;

    let second = stack.daemon().spawn().await;

    assert!(second.unready("default.toml:1: delete_nod").await.contains("the last good set stays"));
    let node = stack.node("a").await;
    stack.cluster.pod(Pod::new("web").on(&node)).await;
    stack.aws.spot_warning(&node.id);
    let plan = stack.phase(&node.id, "Completed").await["status"]["plan"].take();
    assert_eq!(json!([plan["priority"], plan["deleteNode"], plan["bypassBudgets"]]), json!([7, "never", true]));
    second.metric_reaches("ebbtide_covered_nodes", 1.0).await;
    stack.write_policy("default.toml", "");
    second.ready().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_module_that_was_overwritten_is_restored_once_the_api_server_answers() {
    let stack = Stack::start().await;
    // For the role that is shipped.
    let manifests = root().join("config/manifests.yaml");
    stack.cluster.kubectl(&["apply", "--server-side", "-f", manifests.to_str().unwrap()]).await.ok();
    stack.cluster.delete("ebbtide:deployments/ebbtide").await;
    let launch = stack.daemon().token(&stack.cluster.token(NAMESPACE, "ebbtide", None).await);
    stack.write_policy("mine.wasm", policy("", 7));
    let first = launch.clone().start().await;
    saved(&stack, "mine.wasm").await;
    first.terminate().await;
    stack.write_policy("mine.wasm", "not a module");
    let outage = stack.cluster.proxy.fail("get */configmaps/*", Fault::status(500));

    let second = launch.spawn().await;

    second.unready("only notices that cannot wait").await;
    outage.clear();
    second.unready("the last good set stays").await;
    assert_eq!(drained(&stack, "a").await["plan"]["priority"], 7);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_that_loops_round_log_is_set_aside_and_thirty_spot_nodes_are_cordoned() {
    let stack = Stack::start().await;
    let looping = r#"(module (import "ebbtide" "log" (func $log (param i32 i32 i32))) (@custom "ebbtide-abi" "1")
        (memory (export "memory") 1)
        (func (export "ebbtide_admit") (export "ebbtide_plan") (param i32)
            (loop (call $log (i32.const 0) (i32.const 0) (i32.const 8)) (br 0))))"#;
    stack.write_policy("mine.wasm", wat::parse_str(looping).unwrap());
    let daemon = stack.daemon().config("policy.decision_log = 'decisions.jsonl'").start().await;
    let nodes = stack.nodes("n", 30).await;

    nodes.iter().for_each(|node| drop(stack.aws.spot_warning(&node.id)));

    let mut errors = Vec::new();
    for node in &nodes {
        stack.cluster.seen(&node.name, Change::Cordoned).await;
        let status = stack.phase(&node.id, "Completed").await["status"].take();
        assert_eq!(status["plan"]["bypassBudgets"], false, "it still counts as failing");
        errors.push(status["policies"][1]["error"].as_str().unwrap().to_owned());
    }
    assert!(errors.iter().any(|error| error.contains("is set aside")), "{errors:?}");
    assert!(errors.iter().all(|error| error.contains("out of fuel")), "{errors:?}");

    let log = || fs::read_to_string(stack.dir().join("decisions.jsonl")).unwrap();
    eventually("the log has caught up", || async { log().contains("setAside") }).await;
    daemon.terminate().await;
    let without: String = log().split_inclusive('\n').filter(|line| line.contains(r#""setAside":["mine"]"#)).collect();
    stack.write("without.jsonl", without);
    let replay = ["policy", "replay", "without.jsonl", "--policies", "policies", "--exit-code"];
    assert!(stack.cli(&replay).await.ok().starts_with("0 of "));
    stack.write_policy("mine.wasm", policy("", 77));
    assert!(stack.cli(&replay).await.failed().contains("would change"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_queue_is_read_while_the_first_set_compiles() {
    let stack = Stack::start().await;
    // Minutes of work for the compiler, which the test does not wait for. A custom section makes each module differ.
    let slow = policy(&format!("(call $reply (i32.const 0) (i32.const 0))) {} (func", "(func)".repeat(19_000)), 1);
    for number in 0..60 {
        stack.write_policy(&format!("p{number}.wasm"), [&slow[..], &[0, 2, 0, number]].concat());
    }

    let daemon = stack.daemon().spawn().await;

    stack.aws.called("sqs:ReceiveMessage", QUEUE).await;
    daemon.unready("policies: not loaded yet").await;
}

#[test]
fn replay_refuses_an_endless_line() {
    let output = command(binary()).args(["policy", "replay", "/dev/zero"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("/dev/zero:1: is over 16 MiB"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_configmap_that_cannot_be_read_at_first_is_loaded_later_and_followed_across_broken_watches() {
    let stack = Stack::start().await;
    let settings = |priority: u8| json!({"data": {"default.toml": format!("notice.all.priority = {priority}")}});
    let mut configmap =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "p", "namespace": NAMESPACE}});
    merge(&mut configmap, settings(1));
    stack.cluster.create(configmap).await;
    let outage = stack.cluster.proxy.fail("* */configmaps", Fault::status(503));
    let daemon = stack.daemon().without("policy").config("policy.configmap = 'ebbtide/p'").spawn().await;
    daemon.logged("ConfigMap ebbtide/p: cannot be read").await;

    reloads(&daemon, "ok", async { outage.clear() }).await;
    assert_eq!(drained(&stack, "a").await["plan"]["priority"], 1);

    stack.cluster.proxy.expire_watches();
    reloads(&daemon, "ok", stack.cluster.patch("ebbtide:configmaps/p", settings(2))).await;
    assert_eq!(drained(&stack, "b").await["plan"]["priority"], 2);

    reloads(&daemon, "ok", stack.cluster.delete("ebbtide:configmaps/p")).await;
    assert_ne!(drained(&stack, "c").await["plan"]["priority"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shadow_is_only_reported_and_the_decision_log_replays() {
    let stack = Stack::start().await;
    stack.write_policy("mine.shadow.wasm", policy("", 77));
    let daemon = stack.daemon().config("policy.decision_log = 'decisions.jsonl'").start().await;
    let node = stack.node("a").await;
    let container = json!({"name": "app", "image": "app", "env": [{"name": "PASSWORD", "value": "hunter2"}]});
    stack.cluster.pod(Pod::new("web").on(&node).with(json!({"spec": {"containers": [container]}}))).await;

    stack.aws.scale_in(&node.id);

    assert_ne!(stack.phase(&node.id, "Completed").await["status"]["plan"]["priority"], 77);
    assert!(daemon.logged("a shadow policy would differ").await.contains("-> 77"));
    daemon.metric_reaches(r#"ebbtide_policy_shadow_differences_total{policy="mine",call="plan"}"#, 1.0).await;
    daemon.terminate().await;

    let log = fs::read_to_string(stack.dir().join("decisions.jsonl")).unwrap();
    assert!(log.contains(r#""call":"admit""#) && log.contains(r#""name":"web""#) && !log.contains("hunter2"), "{log}");
    let replay = ["policy", "replay", "decisions.jsonl", "--policies", "policies", "--exit-code"];
    assert!(stack.cli(&replay).await.ok().starts_with("0 of "));
    fs::rename(stack.policy_dir().join("mine.shadow.wasm"), stack.policy_dir().join("mine.wasm")).unwrap();
    let changes = stack.cli(&replay).await.failed();
    assert!(changes.contains(&format!("plan for {}", node.id)) && changes.contains("-> 77"), "{changes}");
}
