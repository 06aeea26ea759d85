//! Drains that other tools run, behind the eviction webhook. The catalogue has them on workloads of every shape.

use ebbtide_tests::*;

use crate::steps::*;

/// A Deployment of one replica on the node, whose successor is Ready only when the test says so.
pub async fn single(stack: &Stack, name: &str, node: &Node) -> String {
    stack.cluster.deployment(Pod::new(name).prefers(node).never_ready(), 1).await;
    let pod = stack.cluster.seen(&format!("{name}-*"), Change::Bound).await.name;
    stack.cluster.set_pod_ready(&format!("pods/{pod}"), true).await;
    pod
}

/// Waits for that successor, and gives its path.
pub async fn successor(stack: &Stack, name: &str, old: &str) -> String {
    let find = || async { stack.cluster.names(Change::Bound).into_iter().find(|it| it.starts_with(name) && it != old) };
    format!("pods/{}", eventually("its successor has a node", find).await)
}

/// Asserts that the pod stays until its successor is Ready, and that the drain then ends with no gap.
pub async fn moves_after_its_successor(stack: &Stack, name: &str, old: &str, draining: &Draining) {
    let successor = successor(stack, name, old).await;
    stays(stack, old).await;
    stack.cluster.set_pod_ready(&successor, true).await;
    draining.succeeds().await;
    assert_eq!(stack.cluster.fewest_ready(name, 1), 1);
}

#[tokio::test]
async fn with_no_aws_kubectl_moves_a_single_replica_of_a_kind_node_without_a_gap_and_the_record_names_it() {
    let stack = Stack::start().await;
    let [old, new] = ["old", "new"].map(|name| Node::new(name).provider_id(&format!("kind://docker/kind/{name}")));
    stack.cluster.join(&old).await;
    stack.cluster.join(&new).await;
    let pod = single(&stack, "cart", &old).await;
    let launch = stack.daemon().without("queue").without("policy").webhook();
    let daemon = launch.clone().start().await;
    let doctor = stack.cli(&["doctor", "--config", launch.config_file().to_str().unwrap()]).await.ok();
    assert_says(&doctor, &["other tools' drains are protected", "covered: 2 of 2", "0 to look at"]);

    let kubectl = Tool::Kubectl.drain(&stack, "old");
    kubectl.refused(&format!("ebbtide holds default/{pod} for up to")).await;
    kubectl.refused("default/cart: its successor").await;
    assert_says(&stack.cli(&["status"]).await.ok(), &["eviction (kubectl)", "1 Workload"]);
    moves_after_its_successor(&stack, "cart", &pod, &kubectl).await;

    daemon.metric_reaches(r#"ebbtide_drainer_drains_total{drainer="kubectl"}"#, 1.0).await;
    daemon.metric_reaches(r#"ebbtide_evictions_total{drainer="kubectl",answer="held"}"#, 2.0).await;
    assert_says(
        &stack.cli(&["explain", "old"]).await.ok(),
        &["Completed", "kubectl  as the user admin", "at least 1 of 1"],
    );
    assert_says(&stack.cli(&["history"]).await.ok(), &["eviction (kubectl)", "stayed up"]);
    assert!(stack.aws.calls("*").is_empty());

    Tool::Kubectl.give_back(&stack.cluster, "old").await;
    stack.cluster.until("drains", |drains| has_condition(&drains["items"][0], "Restored")).await;
    assert_as_it_joined(&stack, &old).await;
}

#[tokio::test]
async fn report_mode_admits_at_once_changes_nothing_and_records_the_cost() {
    let stack = Stack::start().await;
    let [old, _new] = nodes(&stack, ["old", "new"]).await;
    balance(&stack, Balancer::target_group("front"), [&old]);
    let pod = single(&stack, "cart", &old).await;
    let daemon = stack.daemon().webhook().config("eviction_webhook.mode = 'report'").start().await;

    let kubectl = Tool::Kubectl.drain(&stack, "old");
    kubectl.succeeds().await;
    stack.drain_until(&old.id, |drain| drain["status"]["workloads"].to_string().contains("downSince")).await;
    stack.cluster.set_pod_ready(&successor(&stack, "cart", &pod).await, true).await;

    daemon.metric_reaches(r#"ebbtide_drainer_down_seconds_total{drainer="kubectl"}"#, 0.001).await;
    assert_says(&stack.cli(&["history"]).await.ok(), &["eviction (kubectl)", "default/cart", "down for"]);
    assert_says(&stack.cli(&["explain", "old"]).await.ok(), &["the webhook only reports"]);
    assert!(!kubectl.log().contains("error"), "{}", kubectl.log());
    let requests = stack.cluster.proxy.requests("*");
    let writes =
        requests.iter().filter(|it| it.verb == "patch" && (it.path.contains("/pods/") || it.path.contains("/nodes/")));
    assert_eq!(Vec::from_iter(writes.map(|it| &it.path)), [""; 0]);
    assert!(stack.aws.writes().is_empty());

    let protecting = stack.daemon().without("queue").without("policy").webhook().config_file();
    let doctor = stack.cli(&["doctor", "--config", protecting.to_str().unwrap()]).await.ok();
    assert_says(&doctor, &["other tools' drains are only recorded"]);
}

#[tokio::test]
async fn the_last_pod_keeps_the_node_until_its_targets_have_drained_and_an_uncordon_registers_them_again() {
    let stack = Stack::start().await;
    let [old] = nodes(&stack, ["old"]).await;
    balance(&stack, Balancer::target_group("front").delay(12), [&old]);
    stack.cluster.pods(["first", "second"].map(|name| Pod::new(name).on(&old))).await;
    let _daemon = stack.daemon().webhook().start().await;

    let kubectl = Tool::Kubectl.drain(&stack, "old");
    kubectl.refused("it is the last pod").await;
    kubectl.succeeds().await;
    assert_eq!(stack.aws.registrations(&old.id), []);
    let deregistered = stack.aws.called("elbv2:DeregisterTargets", &old.id).await.at;
    assert!(stack.cluster.all(Change::Deleting)[1].at >= deregistered + secs(12));

    stack.phase(&old.id, "Completed").await;
    Tool::Kubectl.give_back(&stack.cluster, "old").await;
    restored(&stack, &old).await;
}

#[tokio::test]
async fn after_ctrl_c_nothing_is_left_behind_though_the_node_stays_cordoned() {
    let stack = Stack::start().await;
    let [old, _new] = nodes(&stack, ["old", "new"]).await;
    balance(&stack, Balancer::target_group("front"), [&old]);
    let pod = single(&stack, "cart", &old).await;
    let before = stack.cluster.get(&format!("pods/{pod}")).await["metadata"].take();
    let _daemon = stack.daemon().webhook().start().await;

    let kubectl = Tool::Kubectl.drain(&stack, "old");
    let successor = successor(&stack, "cart", &pod).await;
    stack.aws.called("elbv2:DeregisterTargets", &old.id).await;
    drop(kubectl);

    assert_eq!(stack.phase(&old.id, "Cancelled").await["status"]["message"], "the draining tool has stopped asking");
    stack.cluster.gone(&successor).await;
    let after = &stack.cluster.get(&format!("pods/{pod}")).await["metadata"];
    for part in ["labels", "annotations", "ownerReferences", "deletionTimestamp"] {
        assert_eq!(after[part], before[part], "{part}");
    }
    assert!(stack.cluster.is_cordoned(&old).await);
    assert_eq!(stack.cluster.node(&old).await["metadata"]["labels"], old.object()["metadata"]["labels"]);
    assert_eq!(stack.aws.registrations(&old.id).len(), 1);
}

#[tokio::test]
async fn a_stateful_set_is_paced_over_our_drain_and_anothers_and_no_namesake_is_evicted() {
    let stack = Stack::start().await;
    let [ours, theirs] = nodes(&stack, ["ours", "theirs"]).await;
    stack.cluster.stateful_set(apart("db").starts_after(secs(3)), 2).await;
    nodes(&stack, ["spare-1", "spare-2"]).await;
    let _daemon = stack.daemon().webhook().start().await;

    let drains = [Tool::Kubectl.drain(&stack, "theirs"), Tool::Kubectl.drain(&stack, "ours")];
    stack.drain_until(&ours.id, |drain| drain["status"]["cause"] == "eviction").await;
    stack.aws.scale_in(&ours.id);
    for drain in &drains {
        drain.succeeds().await;
    }
    stack.aws.released(&ours.id).await;

    assert_eq!(stack.cluster.fewest_ready("db", 2), 1);
    let mut evicted = Vec::from_iter(stack.cluster.all(Change::Deleting).into_iter().map(|it| it.node));
    evicted.sort();
    assert_eq!(evicted, ["ours", "theirs"]);
    let joined = stack.phase(&ours.id, "Completed").await;
    assert_eq!((&joined["status"]["round"], &joined["status"]["cause"]), (&json!(1), &json!("termination-hook")));
    assert_says(&stack.cli(&["explain", "ours"]).await.ok(), &["Drained by", "kubectl"]);
    stack.phase(&theirs.id, "Completed").await;
}

#[tokio::test]
async fn our_own_drain_keeps_its_gates_when_a_colleague_runs_kubectl() {
    let stack = Stack::start().await;
    let [old, _new] = nodes(&stack, ["old", "new"]).await;
    let pod = single(&stack, "cart", &old).await;
    let _daemon = stack.daemon().webhook().start().await;
    request(&stack, &old).await;
    successor(&stack, "cart", &pod).await;

    let kubectl = Tool::Kubectl.drain(&stack, "old");
    kubectl.refused("default/cart: its successor").await;
    moves_after_its_successor(&stack, "cart", &pod, &kubectl).await;
    assert_eq!(stack.phase(&old.id, "Completed").await["status"]["cause"], "request");
}

#[tokio::test]
async fn a_pre_evict_action_holds_another_tools_eviction_and_a_pause_admits_it() {
    let stack = Stack::start().await;
    let [old] = nodes(&stack, ["old"]).await;
    stack.cluster.pod(Pod::new("trainer").on(&old)).await;
    let nobody = Port::free();
    let config = format!("[actions.checkpoint]\ntype = 'webhook'\nurl = '{}'", nobody.url());
    let rule = "[[rule]]\nrun = { stage = 'pre-evict', action = 'checkpoint', on_failure = 'hold', timeout = '10m' }";
    let launch = stack.daemon().without("queue").webhook().config(&config).settings(rule);
    let _daemon = launch.clone().start().await;

    let karpenter = Tool::Karpenter.drain(&stack, "old");
    karpenter.refused("run checkpoint/pre-evict/default/trainer is under way").await;
    stack.cli(&["pause"]).await.ok();
    karpenter.succeeds().await;
    let doctor = stack.cli(&["doctor", "--config", launch.config_file().to_str().unwrap()]).await.ok();
    assert_says(&doctor, &["ebbtide is paused, so every eviction is admitted"]);
}

#[tokio::test]
async fn extend_and_let_go_say_what_they_cannot_do_in_another_tools_drain() {
    let stack = Stack::start().await;
    let [old, _new] = nodes(&stack, ["old", "new"]).await;
    let pod = single(&stack, "cart", &old).await;
    let _daemon = stack.daemon().webhook().start().await;
    let karpenter = Tool::Karpenter.drain(&stack, "old");
    karpenter.refused("its successor").await;
    stack.drain_until(&old.id, |drain| drain["status"]["deadline"].is_string()).await;

    assert_says(&stack.cli(&["extend", "old", "5h"]).await.ok(), &["evictions can be held only until"]);
    assert_says(&stack.cli(&["let-go", "old", "--pod", &pod]).await.ok(), &["its budget may still refuse"]);
    karpenter.succeeds().await;
}

#[tokio::test]
async fn a_hold_ends_at_its_limit_with_no_word_from_the_leader() {
    let stack = Stack::start().await;
    let [old, _new] = nodes(&stack, ["old", "new"]).await;
    let pod = single(&stack, "cart", &old).await;
    let _daemon = stack.daemon().webhook().settings("notice.eviction.drain_timeout = '20s'").start().await;

    let kubectl = Tool::Kubectl.drain(&stack, "old");
    kubectl.refused("its successor").await;
    for calls in ["create */eviction", "patch */drains/*", "delete */pods/*"] {
        stack.cluster.proxy.fail(calls, Fault::hang());
    }
    kubectl.succeeds().await;
    stack.cluster.seen(&pod, Change::Deleting).await;
}

#[tokio::test]
async fn a_policy_that_was_compiled_before_there_were_evictions_holds_one() {
    let stack = Stack::start().await;
    let [old] = nodes(&stack, ["old"]).await;
    let database = Pod::new("database").label("tier", "database").on(&old);
    stack.cluster.pods([database, Pod::new("web").on(&old).lingers()]).await;
    let module = std::fs::read(root().join("tests/fixtures/policies/databases-last.wasm.gz")).unwrap();
    stack.write_policy("databases-last.wasm.gz", module);
    let _daemon = stack.daemon().webhook().start().await;

    let kubectl = Tool::Kubectl.drain(&stack, "old");
    stack.cluster.seen("web", Change::Deleting).await;
    kubectl.refused("an earlier wave is still leaving").await;
    stays(&stack, "database").await;
    stack.cluster.remove_pod("pods/web").await;
    kubectl.succeeds().await;
}
