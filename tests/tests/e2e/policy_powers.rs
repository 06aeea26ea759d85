//! What policies may read and do to single pods, the bounds on that, and the tools that show it.

use std::fs;

use ebbtide_tests::*;

use crate::policy_examples::{allowed, move_to_loopback, port};
use crate::steps::*;

/// A policy whose `plan` logs a line and gives this patch.
pub fn patching(patch: Value) -> Vec<u8> {
    let reply = json!({"patch": patch}).to_string();
    let text = format!(
        r#"(module (@custom "ebbtide-abi" "1")
            (import "ebbtide" "reply" (func $reply (param i32 i32))) (import "ebbtide" "log" (func $log (param i32 i32 i32)))
            (memory (export "memory") 1) (data (i32.const 0) "I was asked") (data (i32.const 16) {reply:?})
            (func (export "ebbtide_plan") (param i32)
                (call $log (i32.const 1) (i32.const 0) (i32.const 11)) (call $reply (i32.const 16) (i32.const {}))))"#,
        reply.len()
    );
    wat::parse_str(text).unwrap()
}

/// A node with one pod, under a policy that looks this up.
async fn looking_up(query: Value) -> (Stack, Node) {
    let stack = Stack::start().await;
    stack.write_policy("mine.wasm", patching(json!({"lookups": [query]})));
    let node = stack.node("a").await;
    stack.cluster.pod(pod_on(&node)).await;
    (stack, node)
}

#[tokio::test]
async fn a_rule_leaves_the_pods_of_a_labelled_namespace_until_last_and_calls_an_action_after_each() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.namespace("payments").await;
    stack.cluster.patch("namespaces/payments", json!({"metadata": {"labels": {"tier": "critical"}}})).await;
    stack.cluster.pods([Pod::new("ledger").namespace("payments").on(&node), Pod::new("web").on(&node).lingers()]).await;
    let receiver = Receiver::start();
    let rule = "[[rule]]
        namespace_labels = { tier = 'critical' }
        wave = 'last'
        run = { stage = 'post-evict', action = 'tell' }";
    let action = format!("actions.tell = {{ type = 'webhook', url = '{}' }}", receiver.url());
    let _daemon = allowed(&stack, "").await.config(&action).settings(rule).start().await;

    stack.aws.scale_in(&node.id);

    stack.cluster.seen("web", Change::Deleting).await;
    stays(&stack, "ledger").await;
    assert!(receiver.requests().is_empty());
    stack.cluster.remove_pod("pods/web").await;
    let released = released_after(&stack, &node, "ledger").await;
    let [told] = &receiver.requests()[..] else { panic!("{:?}", receiver.requests()) };
    assert_eq!(told.json()["pod"], json!({"namespace": "payments", "name": "ledger"}));
    assert!(stack.cluster.seen("ledger", Change::Stopped).await.at < told.at && told.at < released);
}

#[tokio::test]
async fn a_kind_that_the_config_does_not_list_is_not_read_and_holds_the_drain_until_aws_will_not_wait() {
    let (stack, node) = looking_up(json!({"kind": "serviceaccounts"})).await;
    let _daemon = stack.daemon().config("allow.read = ['configmaps']").start().await;

    request(&stack, &node).await;

    held(&stack, &node, "LookUp").await;
    waits_for(&stack, &node, "allow.read in the daemon's config does not list serviceaccounts").await;
    stays(&stack, "a").await;
    stack.aws.spot_warning(&node.id);
    stack.cluster.seen("a", Change::Gone).await;
    stack.phase(&node.id, "Completed").await;
    assert!(stack.cluster.proxy.requests("* */serviceaccounts").is_empty());
}

#[tokio::test]
async fn secrets_can_be_neither_allowed_nor_looked_up() {
    let (stack, node) = looking_up(json!({"kind": "secrets", "fields": ["data"]})).await;
    let refused = stack.daemon().config("allow.read = ['secrets']").spawn().await.finished().await.failed();
    assert_says(&refused, &["allow.read", "`secrets` can never be read"]);
    let chart = root().join("config/chart");
    let values = ["--set", "cluster=a,config.poll.interval=1m,config.allow.read={secrets}"];
    let rendered = stack.cluster.helm(&[&["template", chart.to_str().unwrap()], &values[..]].concat()).await;
    assert_says(&rendered.failed(), &["allow.read"]);
    let _daemon = stack.daemon().start().await;

    request(&stack, &node).await;

    held(&stack, &node, "NoPlan").await;
    stack.event("a", "the kind `secrets` can never be read").await;
    assert!(stack.cluster.proxy.requests("* */secrets").is_empty());
}

#[tokio::test]
async fn an_answer_past_either_bound_holds_the_drain_until_it_fits() {
    let query = json!({"kind": "configmaps", "labels": {"wanted": "yes"}, "fields": ["data.text"]});
    let (stack, node) = looking_up(query).await;
    let create = async |name: String, text: String| {
        let metadata = json!({"name": name, "labels": {"wanted": "yes"}});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}});
        stack.cluster.create(object).await
    };
    create("large".into(), "x".repeat(64 << 10)).await;
    let _daemon = stack.daemon().config("allow.read = ['configmaps']").start().await;

    request(&stack, &node).await;

    waits_for(&stack, &node, "a policy cannot read configmaps: its answer is over 64 KiB").await;
    for number in 0..201 {
        create(format!("small-{number}"), String::new()).await;
    }
    stack.cluster.delete("configmaps/large").await;
    waits_for(&stack, &node, "over 200 objects fit it").await;
    stays(&stack, "a").await;
    stack.cluster.delete("configmaps/small-0").await;
    stack.phase(&node.id, "Completed").await;
}

#[tokio::test]
async fn a_pods_annotations_are_as_the_config_allows_and_are_undone_on_cancellation() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let before = stack.cluster.pod(Pod::new("db").on(&node).annotation("example.com/role", "leader")).await;
    stack.cluster.pod(Pod::new("web").on(&node)).await;
    let pods = json!({
        "default/db": {"hold": "not yet", "annotations": {"example.com/role": "leaving", "example.com/new": "1"}},
        "default/web": {"hold": "not yet", "annotations": {"example.com/unlisted": "1"}},
    });
    stack.write_policy("mine.wasm", patching(json!({"pods": pods})));
    let _daemon = allowed(&stack, "annotate_pods = ['example.com/role', 'example.com/new']").await.start().await;
    let daemons_api = stack.cluster.with_token(&stack.cluster.token(NAMESPACE, "ebbtide", None).await);
    let unlisted = json!({"metadata": {"annotations": {"example.com/unlisted": "1"}}});
    eventually("the chart's admission policy is in force", || async {
        let (_, reply) = daemons_api.call("PATCH", "pods/web?dryRun=All", &unlisted).await;
        reply.to_string().contains("the annotations that its config allows")
    })
    .await;

    request(&stack, &node).await;

    let db = stack.cluster.until("pods/db", |pod| pod["metadata"]["annotations"]["example.com/new"] == "1").await;
    assert_eq!(db["metadata"]["annotations"]["example.com/role"], "leaving");
    stack.event("a", "allow.annotate_pods in the config does not list example.com/unlisted").await;
    cancel(&stack, &node).await;
    stack.drain_until(&node.id, |drain| has_condition(drain, "Restored")).await;
    assert_eq!(stack.cluster.get("pods/db").await["metadata"]["annotations"], before["metadata"]["annotations"]);
    assert!(stack.cluster.proxy.requests("patch */pods/web").is_empty());
    assert!(stack.cluster.names(Change::Deleting).is_empty());
}

#[tokio::test]
async fn a_pod_action_calls_no_pod_on_the_hosts_network_and_none_that_the_config_does_not_name() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let named = |name| Pod::new(name).on(&node).label("callable", "yes");
    let on_host = named("on-host").with(json!({"spec": {"hostNetwork": true}}));
    stack.cluster.pods([named("named"), on_host, Pod::new("unnamed").on(&node)]).await;
    for pod in ["named", "on-host", "unnamed"] {
        move_to_loopback(&stack, pod).await;
    }
    let endpoint = Receiver::start();
    let action = format!(
        "actions.flush = {{ type = 'pod', port = {}, path = '/flush', pod_labels = {{ callable = 'yes' }} }}",
        port(&endpoint)
    );
    let rule = "[[rule]]\nrun = { stage = 'pre-evict', action = 'flush', retries = 0 }";
    let _daemon = stack.daemon().config(&action).settings(rule).start().await;

    request(&stack, &node).await;

    let drain = stack.phase(&node.id, "Completed").await;
    let result = |pod: &str| drain["status"]["runs"][format!("flush/pre-evict/default/{pod}")]["result"].to_string();
    assert_says(&result("on-host"), &["a pod on the host's network is never called"]);
    assert_says(&result("unnamed"), &["is not among the action's namespaces and pod_labels"]);
    let called = Vec::from_iter(endpoint.requests().iter().map(|request| request.json()["pod"]["name"].take()));
    assert_eq!(called, ["named"]);
}

#[tokio::test]
async fn a_shadow_reads_its_look_ups_and_reports_a_difference_once_and_replay_sums_up_by_drain() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(Pod::new("web-0").on(&node).lingers()).await;
    stack.write_policy("default.shadow.toml", "[[rule]]\nwave = 'last'\nlabels = { app = 'web-0' }");
    stack.write_policy("mine.shadow.wasm", patching(json!({"lookups": [{"kind": "configmaps"}]})));
    let config = "policy.decision_log = 'decisions.jsonl'\nallow.read = ['configmaps']";
    let daemon = stack.daemon().config(config).start().await;

    request(&stack, &node).await;

    // Each pod that lands calls for a plan. The shadows have seen a plan by the time that the next is in the log.
    for name in ["web-1", "web-2", "web-3"] {
        stack.phase(&node.id, "Draining").await;
        stack.cluster.pod(Pod::new(name).on(&node).lingers()).await;
        let log = || fs::read_to_string(stack.dir().join("decisions.jsonl")).unwrap_or_default();
        eventually("the plan is logged", || async { log().contains(name) }).await;
    }
    let differences = r#"ebbtide_policy_shadow_differences_total{policy="default",call="plan"}"#;
    assert_eq!(daemon.metric(differences).await, Some(1.0));
    assert!(!stack.cluster.proxy.requests("list /api/v1/configmaps").is_empty());
    assert!(!daemon.log().contains("a shadow policy failed"));
    daemon.terminate().await;

    stack.write_policy("default.toml", "[[rule]]\nwave = 'last'");
    let replayed = stack.cli(&["policy", "replay", "decisions.jsonl", "--policies", "policies"]).await.ok();
    let summary = format!("1 of 1 drains would change\n  a ({}): wave of 4 pods; in ", node.id);
    assert!(replayed.starts_with(&summary), "{replayed}");
    assert_says(&replayed, &["pods.default/web-3.wave: unset -> 100"]);
}

#[test]
fn simulate_shows_a_policys_log_line_once() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("policies")).unwrap();
    fs::write(dir.path().join("policies/mine.wasm"), patching(json!({"follow": true}))).unwrap();
    fs::write(dir.path().join("it.toml"), "notice = [{kind = 'request'}]\npod = [{name = 'web', replicas = 3}]")
        .unwrap();

    let mut simulate = command(binary());
    let output = simulate.current_dir(dir.path()).args(["simulate", "it.toml", "--policies", "policies"]).output();

    let timeline = String::from_utf8(output.unwrap().stdout).unwrap();
    assert_eq!(timeline.matches("mine: I was asked").count(), 1, "{timeline}");
}
