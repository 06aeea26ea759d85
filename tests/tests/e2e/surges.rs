//! A roll's replacements: pods wait until one can take them, and a halt leaves the group at the size that it had.

use ebbtide_tests::*;

use crate::rolling::{BOOT, TERMINATE, back_in_service, brokers, drain};
use crate::steps::*;

const ZONE: &str = "topology.kubernetes.io/zone";
const KEPT: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

async fn rolling_daemon(stack: &Stack, settings: &str) -> Daemon {
    stack.daemon().config("allow.terminate = true").settings(settings).start().await
}

/// Waits for an open place in the group, and launches into it.
async fn launch(stack: &Stack, change: impl Fn(Instance) -> Instance) -> Instance {
    eventually("the group has an open place", || async { stack.aws.fill_vacancy_with(&change) }).await
}

fn assert_size(stack: &Stack, size: usize) {
    assert_eq!((stack.aws.desired_capacity(), stack.aws.members().len()), (size, size));
}

#[tokio::test]
async fn an_instance_that_is_still_entering_standby_is_called_terminated_only_once_it_is() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.aws.set_up_group(GroupSetup { slow_standby: true, ..GroupSetup::default() });
    let _daemon = rolling_daemon(&stack, "").await;
    let slow = async {
        let drained = stack.drain_until(&node.id, |drain| has_condition(drain, "Drained")).await;
        assert_eq!(timeline(&drained, "TerminationRequested"), [""; 0]);
        waits_for(&stack, &node, "for Auto Scaling to terminate").await;
        stack.aws.finish_standby(&node.id);
    };

    let (output, ()) = stack.replacing(BOOT, async { tokio::join!(drain(&stack, "a --terminate"), slow) }).await;

    assert_says(&output.ok(), &["1 of 1 drained and terminated."]);
    assert!(stack.aws.instance(&node.id).lifecycle.starts_with("Terminat"));
}

#[tokio::test]
async fn a_pod_waits_until_its_replacement_has_lost_its_start_up_taint() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.deployment(Pod::new("web"), 1).await;
    let _daemon = rolling_daemon(&stack, "").await;
    let starts = async {
        let taint = json!({"spec": {"taints": [{"key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule"}]}});
        stack.cluster.join(&Node::on("new", launch(&stack, |it| it).await).with(taint)).await;
        let is_over = |drain: &Value| drain["status"]["moved"] == true;
        let waits = |drain: &Value| drain["status"]["message"].to_string().contains("new has the taint node.cilium.io");
        stack.drain_until(&node.id, |drain| waits(drain) || is_over(drain)).await;
        stays(&stack, "web*").await;
        stack.cluster.patch("nodes/new", json!({"spec": {"taints": null}})).await;
    };

    let (output, ()) = tokio::join!(drain(&stack, "a --terminate"), starts);

    assert_says(&output.ok(), &["1 of 1 drained and terminated."]);
}

#[tokio::test]
async fn a_replacement_in_another_zone_than_a_pods_volume_is_taken_away_again() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.volume_at("data", ZONE, &node.zone).await;
    stack.cluster.stateful_set(Pod::new("db").volume("data"), 1).await;
    let _daemon = rolling_daemon(&stack, "notice.request.room_timeout = '3s'").await;
    let elsewhere = async {
        let instance = launch(&stack, |it| it.zone(&format!("{REGION}b"))).await;
        stack.cluster.join(&Node::on("new", instance)).await;
    };

    let (output, ()) = tokio::join!(drain(&stack, "a --terminate"), elsewhere);

    assert_says(&output.failed(), &["default/db-0 has nowhere to go after 3s", "can reach its volume"]);
    assert_eq!((stack.cluster.names(Change::Deleting), stack.aws.members()), (vec![], vec![node.id.clone()]));
    back_in_service(&stack, &[node]).await;
    assert_size(&stack, 1);
}

#[tokio::test]
async fn pods_that_would_not_all_fit_or_would_meet_a_sibling_do_not_move() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let large =
        json!({"spec": {"containers": [{"name": "main", "image": "app", "resources": {"requests": {"cpu": "24"}}}]}});
    stack.cluster.deployment(Pod::new("large").with(large.clone()), 2).await;
    let spare = stack.node("spare").await;
    stack.cluster.pod(Pod::new("tenant").with(large).on(&spare)).await;
    let _daemon = rolling_daemon(&stack, "notice.request.room_timeout = '1s'").await;

    assert_says(&drain(&stack, "a --max-failures 1").await.failed(), &["no node that it fits has room"]);

    stack.cluster.remove_pod("pods/tenant").await;
    back_in_service(&stack, &[node]).await;
    let apart = json!({"labelSelector": {"matchLabels": {"app": "pair"}}, "topologyKey": "kubernetes.io/hostname"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    stack.cluster.deployment(Pod::new("pair").with(json!({"spec": {"affinity": affinity}})), 2).await;
    assert_says(&drain(&stack, "a --max-failures 1").await.failed(), &["default/pair-", "may not run beside"]);
    assert!(stack.cluster.when("large*", Change::Deleting).or(stack.cluster.when("pair*", Change::Deleting)).is_none());
}

#[tokio::test]
async fn replacements_that_never_join_leave_the_group_at_its_size_however_often_the_roll_is_run() {
    let stack = Stack::start().await;
    let workers = brokers(&stack).await;
    let _daemon = rolling_daemon(&stack, "notice.request.replacement_timeout = '5s'").await;

    for (min, max) in [(3, 9), (0, 3)] {
        stack.aws.set_up_group(GroupSetup { min, max, ..GroupSetup::default() });
        let launches = async { [launch(&stack, |it| it).await, launch(&stack, |it| it).await] };
        let (output, _) = tokio::join!(drain(&stack, "w0 w1 w2 --terminate --surge 2"), launches);
        assert_says(&output.failed(), &["no replacement became Ready"]);
        back_in_service(&stack, &workers).await;
        assert_size(&stack, 3);
    }
    assert!(stack.cluster.names(Change::Deleting).is_empty());
}

#[tokio::test]
async fn an_idle_replacement_is_kept_from_the_autoscaler_until_it_is_used_and_may_come_from_a_warm_pool() {
    let stack = Stack::start().await;
    let [first, _second] = nodes(&stack, ["w0", "w1"]).await;
    stack.cluster.pod(pod_on(&first).lingers()).await;
    // Their Nodes are older than the request.
    let pooled = ["new-0", "new-1"].map(|name| Node::new(name).not_ready());
    for node in &pooled {
        stack.cluster.join(node).await;
    }
    let _daemon = rolling_daemon(&stack, "").await;
    let watch = async {
        for node in &pooled {
            launch(&stack, |_| node.instance.clone()).await;
            stack.cluster.set_ready(node, true).await;
        }
        for name in ["nodes/new-0", "nodes/new-1"] {
            stack.cluster.until(name, |node| node["metadata"]["annotations"][KEPT] == "true").await;
        }
        stack.cluster.seen("w0", Change::Deleting).await;
        stack.cluster.remove_pod("pods/w0").await;
    };

    let (output, ()) = tokio::join!(drain(&stack, "w0 w1 --terminate --surge 2 --force"), watch);

    assert_says(&output.ok(), &["2 of 2 drained and terminated."]);
    for name in ["nodes/new-0", "nodes/new-1"] {
        stack.cluster.until(name, |node| node["metadata"]["annotations"][KEPT].is_null()).await;
    }
}

#[tokio::test]
async fn an_instance_that_is_reclaimed_in_standby_is_removed_from_its_group() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let _daemon = rolling_daemon(&stack, "").await;
    request_with(&stack, &node, "terminate,surge=1").await;
    stack.event("a", "put the instance in Standby").await;
    let replacement = launch(&stack, |it| it).await;

    stack.pull_plug(&node).await;

    stack.aws.called(TERMINATE, &node.id).await;
    stack.drain_until(&node.id, |drain| drain["status"]["times"]["settled"].is_string()).await;
    assert_eq!((stack.aws.members(), stack.aws.desired_capacity()), (vec![replacement.id], 1));
}
