//! What has not been read, or has failed, never counts as none, done or safe.

use ebbtide_tests::*;

use crate::steps::*;

/// A policy that returns early until its look-up is answered, as the docs teach, and traps on the answer.
fn trapping_on_its_answer() -> Vec<u8> {
    let reply = json!({"patch": {"lookups": [{"kind": "configmaps", "namespace": "default"}]}}).to_string();
    let found = i64::from_le_bytes(*b"\"found\":");
    let text = format!(
        r#"(module (@custom "ebbtide-abi" "1")
            (import "ebbtide" "request" (func $request (param i32))) (import "ebbtide" "reply" (func $reply (param i32 i32)))
            (memory (export "memory") 4) (data (i32.const 0) {reply:?})
            (func (export "ebbtide_plan") (param $left i32)
                (call $request (i32.const 1024))
                (loop $scan
                    (if (i64.eq (i64.load offset=1023 (local.get $left)) (i64.const {found})) (then unreachable))
                    (br_if $scan (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
                (call $reply (i32.const 0) (i32.const {}))))"#,
        reply.len()
    );
    wat::parse_str(text).unwrap()
}

#[tokio::test]
async fn a_policy_that_fails_on_the_answer_to_its_look_up_holds_a_request_and_a_hook() {
    let stack = Stack::start().await;
    let [asked, hooked] = nodes(&stack, ["asked", "hooked"]).await;
    let broker = |node: &Node| pod_on(node).controlled_by("example.com/v1", "Broker", &node.name);
    stack.cluster.pods([&asked, &hooked].map(broker)).await;
    stack.write_policy("guard.wasm", trapping_on_its_answer());
    let daemon = stack.daemon().config("allow.read = ['configmaps']").start().await;

    request_with(&stack, &asked, "true").await;
    stack.aws.scale_in(&hooked.id);

    // The policies are asked again after 30 s, and have to be shown the answer then too.
    daemon.metric_reaches(r#"ebbtide_policy_failures_total{policy="guard",call="plan"}"#, 4.0).await;
    stays(&stack, "*").await;
    for node in [&asked, &hooked] {
        held(&stack, node, "NoPlan").await;
    }
    let explained = stack.cli(&["explain", "asked"]).await.ok();
    assert!(explained.lines().any(|line| line.contains("guard") && line.contains("failed: ")), "{explained}");
    stack.write_policy("guard.wasm", crate::policy_reloading::policy("", 1));
    stack.aws.released(&hooked.id).await;
    stack.phase(&asked.id, "Completed").await;
}

#[tokio::test]
async fn a_pre_drain_webhook_after_a_pause_is_told_of_the_nodes_pods() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(pod_on(&node)).await;
    let receiver = Receiver::start();
    let action = format!("actions.tell = {{ type = 'webhook', url = '{}' }}", receiver.url());
    let run = "[run.tell]\nstage = 'pre-drain'\naction = 'tell'";
    let daemon = stack.daemon().config(&action).settings(run).start().await;
    stack.cli(&["pause"]).await.ok();
    daemon.metric_reaches("ebbtide_paused", 1.0).await;
    stack.aws.scale_in(&node.id);
    held(&stack, &node, "Paused").await;

    stack.cli(&["resume"]).await.ok();

    let event = receiver.received(1).await[0].json();
    assert_eq!(json!([event["pods"], event["podsKnown"]]), json!([[{"namespace": "default", "name": "a"}], true]));
}

#[tokio::test]
async fn no_pod_goes_before_the_budgets_have_been_read() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(pod_on(&node)).await;
    let unread = stack.cluster.proxy.fail("* */poddisruptionbudgets", Fault::status(503));
    let _daemon = stack.daemon().spawn().await;

    stack.aws.scale_in(&node.id);

    stack.cluster.until("nodes/a", |node| node["spec"]["unschedulable"] == true).await;
    stays(&stack, "a").await;
    waits_for(&stack, &node, "to read PodDisruptionBudgets").await;
    unread.clear();
    released_after(&stack, &node, "a").await;
}

#[tokio::test]
async fn in_haste_an_eviction_that_fails_without_a_refusal_is_tried_again() {
    let stack = Stack::start().await;
    let [throttled, expired] = nodes(&stack, ["throttled", "expired"]).await;
    stack.cluster.pods([&throttled, &expired].map(|node| pod_on(node).grace(200))).await;
    let proxy = &stack.cluster.proxy;
    let _throttle = proxy.fail("create */throttled/eviction", Fault::throttle().times(2));
    let _token = proxy.fail("create */expired/eviction", Fault::status(401).times(2));
    let _daemon = stack.daemon().start().await;

    for node in [&throttled, &expired] {
        stack.aws.spot_warning(&node.id);
        stack.phase(&node.id, "Completed").await;
        assert_eq!(proxy.requests(&format!("create */{}/eviction", node.name)).len(), 3);
    }
    assert!(proxy.requests("delete */pods/*").is_empty());
}

#[tokio::test]
async fn neither_fargate_nodes_nor_a_policy_lift_the_ceiling() {
    let stack = Stack::start().await;
    let workers = nodes(&stack, ["a", "b"]).await;
    for number in 0..8 {
        let provider = format!("aws:///{REGION}a/f00/fargate-ip-10-0-0-{number}");
        stack.cluster.join(&Node::new(&format!("fargate-{number}")).provider_id(&provider)).await;
    }
    let daemon = stack.daemon().start().await;

    stack.aws.maintenance(&workers[0].id, secs(3_300), secs(7_200));
    stack.phase(&workers[0].id, "Completed").await;
    stack.aws.maintenance(&workers[1].id, secs(3_300), secs(7_200));

    let settled = |drain: &Value| has_condition(drain, "Held") || has_condition(drain, "Cordoned");
    assert_says(&stack.drain_until(&workers[1].id, settled).await["status"]["message"].to_string(), &["ceiling of 1"]);
    retune(&stack, &daemon, "notice.maintenance.max_share = 100").await;
    stack.drain_until(&workers[1].id, |drain| drain["status"]["plan"]["groups"]["share"].is_object()).await;
    throughout(A_WHILE, "b stays in service", || async { !stack.cluster.is_cordoned(&workers[1]).await }).await;
}

#[tokio::test]
async fn a_rule_that_goes_by_namespaces_holds_the_pods_while_those_cannot_be_read() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(pod_on(&node)).await;
    let forbidden = stack.cluster.proxy.fail("* /api/v1/namespaces", Fault::status(403));
    let rule = "[[rule]]\nnamespace_labels = { tier = 'critical' }\nwave = 'last'";
    let _daemon = stack.daemon().settings(rule).start().await;

    stack.aws.scale_in(&node.id);

    stack.cluster.until("nodes/a", |node| node["spec"]["unschedulable"] == true).await;
    stays(&stack, "a").await;
    waits_for(&stack, &node, "its namespace has not been read").await;
    forbidden.clear();
    released_after(&stack, &node, "a").await;
}
