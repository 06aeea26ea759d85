//! What the catalogue does not show of relabelling: the rights for it, load balancers, and pods that are left behind.

use ebbtide_tests::*;

use crate::catalogue::install_foreign_kinds;
use crate::install::{await_admission_rules, install};
use crate::steps::*;

const HASH: &str = "pod-template-hash";
const NOTE: &str = "ebbtide.dev/relabelled";
const FROM: &str = "ebbtide.dev/relabelled-from";

async fn pods_of(stack: &Stack, app: &str) -> Vec<Value> {
    stack.cluster.list(&format!("pods?labelSelector=app={app}")).await
}

/// Waits until one pod of the app has been handed to its Deployment, and returns it.
async fn relabelled(stack: &Stack, app: &str) -> Value {
    eventually(&format!("{app} has a relabelled pod"), || async {
        pods_of(stack, app).await.into_iter().find(|pod| pod["metadata"]["ownerReferences"][0]["kind"] == "Deployment")
    })
    .await
}

/// Waits until the app has this many pods, each with its ReplicaSet and no note of ours.
async fn is_tidy(stack: &Stack, app: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{app} has {count} ordinary pods"), || async {
        let pods = pods_of(stack, app).await;
        let is_ordinary = |pod: &Value| {
            pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"
                && !pod["metadata"]["annotations"].to_string().contains("relabelled")
        };
        if pods.len() == count && pods.iter().all(is_ordinary) { Ok(pods) } else { Err(pods) }
    })
    .await
}

fn path(pod: &Value) -> String {
    format!("pods/{}", pod["metadata"]["name"].as_str().unwrap())
}

fn address(pod: &Value) -> String {
    pod["status"]["podIP"].as_str().unwrap().to_owned()
}

fn service(app: &str) -> Value {
    let spec = json!({"selector": {"app": app}, "ports": [{"port": 80}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": app}, "spec": spec})
}

/// One pod of `web` behind a Service. Returns its node `a`, the pod, and the empty node `spare`.
async fn single_replica(stack: &Stack) -> (Node, Value, Node) {
    let node = stack.node("a").await;
    stack.cluster.deployment(Pod::new("web"), 1).await;
    stack.cluster.create(service("web")).await;
    (node, pods_of(stack, "web").await.remove(0), stack.node("spare").await)
}

#[tokio::test]
async fn the_chart_lets_the_daemon_hand_a_pod_to_its_deployment_and_back_and_change_nothing_else() {
    let stack = Stack::start().await;
    let (_, token) = install(&stack, json!({})).await;
    await_admission_rules(&stack).await;
    stack.node("a").await;
    let [own, other] =
        [stack.cluster.deployment(Pod::new("web"), 1).await, stack.cluster.deployment(Pod::new("api"), 1).await];
    let pod = pods_of(&stack, "web").await.remove(0);
    let (set, hash) = (&pod["metadata"]["ownerReferences"][0], pod["metadata"]["labels"][HASH].as_str().unwrap());
    let other_set = &pods_of(&stack, "api").await[0]["metadata"]["ownerReferences"][0];
    let owner = |it: &Value, controller: bool| {
        let (name, uid) = (&it["metadata"]["name"], &it["metadata"]["uid"]);
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": uid, "controller": controller})
    };
    let swap = |owners: Value| {
        let annotations = json!({NOTE: format!("{HASH}={hash}"), FROM: set["name"]});
        json!({"labels": {HASH: null}, "annotations": annotations, "ownerReferences": owners})
    };
    let undo = |owners: Value| json!({"labels": {HASH: hash}, "annotations": {FROM: null}, "ownerReferences": owners});
    let daemon = stack.cluster.with_token(&token);
    let tries = async |patch: Value, is_allowed: bool| {
        let (status, reply) = daemon.call("PATCH", &path(&pod), &patch).await;
        let is_refused = status == 403 && reply.to_string().contains("ebbtide may");
        assert!(if is_allowed { status == 200 } else { is_refused }, "{patch} gave {reply}");
    };

    tries(json!({"spec": {"activeDeadlineSeconds": 1}}), false).await;
    for (metadata, is_allowed) in [
        (json!({"labels": {"role": "admin"}}), false),
        (json!({"labels": {"app": null}}), false),
        (json!({"annotations": {NOTE: "role=admin"}}), false),
        (json!({"annotations": {FROM: other_set["name"]}}), false),
        (json!({"annotations": {"other": "note"}}), false),
        (json!({"ownerReferences": null}), false),
        (json!({"ownerReferences": [other_set]}), false),
        (json!({"ownerReferences": [owner(&own, true)], "annotations": {FROM: set["name"]}}), false),
        (swap(Value::Null), false),
        (swap(json!([owner(&other, true)])), false),
        (swap(json!([owner(&own, true), owner(&other, false)])), false),
        (swap(json!([owner(&own, true)])), true),
        (json!({"annotations": {FROM: other_set["name"]}}), false),
        (json!({"ownerReferences": [owner(&other, true)]}), false),
        (undo(Value::Null), false),
        (undo(json!([other_set])), false),
        (undo(json!([set])), true),
    ] {
        tries(json!({"metadata": metadata}), is_allowed).await;
    }
}

#[tokio::test]
async fn the_chart_relabels_unless_told_not_to_or_it_could_not_confine_that() {
    let cluster = Cluster::start().await;
    let chart = root().join("config/chart");
    for (flags, relabels, is_confined) in [
        ("--kube-version=1.30.1-eks-1", true, true),
        ("--kube-version=1.34.0 --set=config.allow.relabel_pods=false", false, false),
        ("--kube-version=1.34.0 --set=rbac.admissionPolicy=false", false, false),
        ("--kube-version=1.29.9-eks-1", false, false),
        ("--kube-version=1.29.9 --set=config.allow.relabel_pods=true", true, false),
        ("--api-versions=admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration", false, false),
        ("--validate", true, true),
    ] {
        let args = ["template", chart.to_str().unwrap(), "--set=cluster=prod"].into_iter().chain(flags.split(' '));
        let text = cluster.helm(&Vec::from_iter(args)).await.ok();
        assert_says(&text, &[&format!("relabel_pods = {relabels}")]);
        let found =
            ["resources: [pods], verbs: [patch]", "kind: ValidatingAdmissionPolicy"].map(|it| text.contains(it));
        assert_eq!(found, [relabels, is_confined], "{flags}");
    }
}

#[tokio::test]
async fn a_cancellation_leaves_no_orphan_or_spare_though_the_leader_dies_and_deployments_are_rolled_or_deleted() {
    let stack = Stack::start().await;
    let (config, token) = install(&stack, json!({})).await;
    let node = stack.node("a").await;
    let apps = ["kept", "rolled", "deleted"];
    for app in apps {
        stack.cluster.deployment(Pod::new(app), 1).await;
    }
    let launch = stack.daemon().without("policy").config(&config).token(&token).env("POD_NAME", "only");
    let daemon = launch.clone().start().await;

    // With no other node, the successors stay Pending.
    request(&stack, &node).await;
    let [kept, rolled, _] =
        [relabelled(&stack, "kept").await, relabelled(&stack, "rolled").await, relabelled(&stack, "deleted").await];
    daemon.kill();
    stack.cluster.delete("deployments/deleted").await;
    stack
        .cluster
        .patch("deployments/rolled", json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}))
        .await;
    stack.cluster.delete(&format!("drains/{}", node.id)).await;
    stack.cluster.patch("nodes/a", json!({"metadata": {"annotations": {"ebbtide.dev/drain": null}}})).await;
    let _daemon = launch.start().await;

    stack.cluster.gone(&format!("drains/{}", node.id)).await;
    assert_eq!(is_tidy(&stack, "kept", 1).await[0]["metadata"]["uid"], kept["metadata"]["uid"]);
    assert_ne!(is_tidy(&stack, "rolled", 1).await[0]["metadata"]["uid"], rolled["metadata"]["uid"]);
    is_tidy(&stack, "deleted", 0).await;
}

#[tokio::test]
async fn kubectl_can_drain_a_node_that_has_a_relabelled_pod() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.deployment(Pod::new("web"), 1).await;
    let _daemon = stack.daemon().start().await;
    request(&stack, &node).await;
    relabelled(&stack, "web").await;

    stack.cluster.kubectl(&["drain", "a"]).await.ok();

    stack.phase(&node.id, "Completed").await;
    is_tidy(&stack, "web", 1).await;
}

#[tokio::test]
async fn a_budget_stops_counting_a_pod_that_has_left_its_service_after_its_successor_came() {
    let stack = Stack::start().await;
    let (node, ..) = single_replica(&stack).await;
    stack.cluster.budget("web", "web", 1).await;
    let _daemon = stack.daemon().settings("notice.all.traffic_first = '10m'").start().await;

    request(&stack, &node).await;

    waits_for(&stack, &node, "it is leaving its Services first").await;
    stack.cluster.until("poddisruptionbudgets/web", |budget| budget["status"]["currentHealthy"] == 1).await;
    assert_eq!(stack.cluster.evict(&path(&is_tidy(&stack, "web", 1).await[0])).await, 429);
}

#[tokio::test]
async fn a_pod_stays_until_its_successor_is_a_healthy_ip_target_unless_elb_cannot_be_read() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.deployment(Pod::new("web"), 1).await;
    let old = pods_of(&stack, "web").await.remove(0);
    stack.aws.add_balancer(Balancer::ip_target_group("front").target(&address(&old)));
    let second = stack.node("b").await;
    let _daemon = stack.daemon().without_ceiling().start().await;

    request(&stack, &node).await;

    waits_for(&stack, &node, "is not a healthy target of front yet").await;
    let new = address(&stack.cluster.pods_on(&second).await[0]);
    let group = Balancer::ip_target_group("front").target(&address(&old));
    stack.aws.add_balancer(group.unhealthy_target(&new));
    stays(&stack, "web-*").await;
    stack.aws.set_healthy("front", &new, true);
    stack.phase(&node.id, "Completed").await;

    stack.node("c").await;
    let _denied = stack.aws.fail("elbv2:DescribeTargetHealth", Fault::status(403));
    request(&stack, &second).await;
    eventually("the second pod goes too", || async { stack.cluster.all(Change::Deleting).len() == 2 }).await;
    assert_eq!(stack.cluster.fewest_ready("web", 1), 1);
}

#[tokio::test]
async fn a_cancel_keeps_the_successor_until_the_pod_that_left_its_service_is_a_healthy_ip_target_again() {
    let stack = Stack::start().await;
    let (config, token) = install(&stack, json!({"config": {"policy": {"dir": stack.policy_dir()}}})).await;
    await_admission_rules(&stack).await;
    let (node, old, spare) = single_replica(&stack).await;
    let launch = stack.daemon().config(&config).token(&token).env("POD_NAME", "only");
    let _daemon = launch.settings("notice.all.traffic_first = '10m'").start().await;
    request(&stack, &node).await;
    waits_for(&stack, &node, "it is leaving its Services first").await;
    let new = address(&stack.cluster.pods_on(&spare).await[0]);
    stack.aws.add_balancer(Balancer::ip_target_group("front").target(&new).unhealthy_target(&address(&old)));

    eventually("cancel says what it waits for", || async {
        let said = stack.cli(&["cancel", "a", "--timeout=1s"]).await.failed();
        said.contains("back in its Services, and not a healthy target of front").then_some(()).ok_or(said)
    })
    .await;

    assert_eq!(stack.cluster.get(&path(&old)).await["metadata"]["labels"]["app"], "web");
    assert!(stack.cluster.all(Change::Deleting).is_empty());
    stack.aws.set_healthy("front", &address(&old), true);
    // Both serve now. Of two pods that have been Ready for about as long, a ReplicaSet may remove either.
    is_tidy(&stack, "web", 1).await;
    stack.phase(&node.id, "Cancelled").await;
}

#[tokio::test]
async fn a_pod_that_has_left_its_service_goes_back_into_it_when_its_successor_is_lost() {
    let stack = Stack::start().await;
    let (node, old, spare) = single_replica(&stack).await;
    let daemon = stack.daemon().settings("notice.all.traffic_first = '10m'").start().await;
    request(&stack, &node).await;
    waits_for(&stack, &node, "it is leaving its Services first").await;

    stack.cluster.patch("nodes/spare", json!({"spec": {"unschedulable": true}})).await;
    stack.cluster.delete(&path(&stack.cluster.pods_on(&spare).await[0])).await;

    stack.cluster.until(&path(&old), |pod| pod["metadata"]["labels"]["app"] == "web").await;
    retune(&stack, &daemon, "notice.all.traffic_first = '1s'").await;
    waits_for(&stack, &node, "its successor is Pending").await;
    stack.node("another").await;
    stack.phase(&node.id, "Completed").await;
    is_tidy(&stack, "web", 1).await;
}

#[tokio::test]
async fn a_pod_that_goes_unseen_after_leaving_its_service_is_not_said_to_be_back_in_it() {
    let stack = Stack::start().await;
    let (node, old, _) = single_replica(&stack).await;
    let daemon = stack.daemon().settings("notice.all.traffic_first = '10m'").start().await;
    request(&stack, &node).await;
    waits_for(&stack, &node, "it is leaving its Services first").await;
    stack.event(old["metadata"]["name"].as_str().unwrap(), "out of its Services").await;
    stack.cluster.proxy.silence("watch */pods");
    stack.cluster.delete(&path(&old)).await;
    stack.cluster.gone(&path(&old)).await;

    cancel(&stack, &node).await;

    stack.phase(&node.id, "Cancelled").await;
    let log = daemon.log();
    assert!(log.contains("out of its Services") && !log.contains("back into its Services"), "{log}");
}

#[tokio::test]
async fn a_cancel_leaves_the_successor_of_a_pod_whose_eviction_is_under_way() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.deployment(Pod::new("web"), 1).await;
    let spare = stack.node("spare").await;
    let late = stack.cluster.proxy.fail("* */eviction", Fault::hang());
    let _daemon = stack.daemon().start().await;
    request(&stack, &node).await;
    eventually("the eviction is on its way", || async { !stack.cluster.proxy.requests("* */eviction").is_empty() })
        .await;
    let successor = stack.cluster.pods_on(&spare).await.remove(0);

    stack.cluster.patch("nodes/a", json!({"metadata": {"annotations": {"ebbtide.dev/drain": null}}})).await;
    stack.cluster.until("nodes/a", |node| node["spec"]["unschedulable"] != true).await;
    late.clear();

    stack.phase(&node.id, "Cancelled").await;
    assert_eq!(is_tidy(&stack, "web", 1).await[0]["metadata"]["uid"], successor["metadata"]["uid"]);
}

#[tokio::test]
async fn a_pod_that_no_drain_knows_is_restored_by_any_leader_that_may_and_named_by_doctor() {
    let stack = Stack::start().await;
    let (config, token) = install(&stack, json!({})).await;
    let node = stack.node("a").await;
    for app in ["web", "older"] {
        stack.cluster.deployment(Pod::new(app), 1).await;
    }
    let launch = |config: &str| stack.daemon().without("policy").config(config).token(&token).env("POD_NAME", "only");
    let daemon = launch(&config).start().await;
    request(&stack, &node).await;
    let pods = [relabelled(&stack, "web").await, relabelled(&stack, "older").await];
    daemon.kill();
    // As release 0.2.0 left one that was out of its Service.
    let note = format!("app=older,{}", pods[1]["metadata"]["annotations"][NOTE].as_str().unwrap());
    let older = json!({"ownerReferences": null, "labels": {"app": null}, "annotations": {NOTE: note}});
    stack.cluster.patch(&path(&pods[1]), json!({"metadata": older})).await;
    stack.cluster.patch("nodes/a", json!({"metadata": {"annotations": {"ebbtide.dev/drain": null}}})).await;
    stack.cluster.patch(&format!("drains/{}", node.id), json!({"metadata": {"finalizers": null}})).await;
    stack.cluster.delete(&format!("drains/{}", node.id)).await;

    let (off, _) = install(&stack, json!({"config": {"allow": {"relabel_pods": false}}})).await;
    let daemon = launch(&off).start().await;
    let name = pods[0]["metadata"]["name"].as_str().unwrap();
    stack.event(name, "cannot be restored").await;
    let report = stack.cli(&["doctor", "--config", launch(&off).config_file().to_str().unwrap()]).await.failed();
    assert_says(&report, &["the daemon may not patch pods to restore them", name]);
    daemon.kill();

    install(&stack, json!({})).await;
    let daemon = launch(&off).start().await;
    let older = stack.cluster.until(&path(&pods[1]), |pod| pod["metadata"]["labels"]["app"] == "older").await;
    assert!(older["metadata"]["labels"][HASH].is_null(), "it went back to its ReplicaSet at once");
    // A new term does not wait for the next round.
    daemon.kill();
    let _daemon = launch(&off).start().await;
    for (app, pod) in ["web", "older"].into_iter().zip(pods) {
        assert_eq!(is_tidy(&stack, app, 1).await[0]["metadata"]["uid"], pod["metadata"]["uid"]);
    }
}

#[tokio::test]
async fn a_role_without_the_rights_drains_plainly_and_says_so() {
    let stack = Stack::start().await;
    let (_, token) = install(&stack, json!({"config": {"allow": {"relabel_pods": false}}})).await;
    let (node, ..) = single_replica(&stack).await;
    let launch = stack.daemon().token(&token);
    let daemon = launch.clone().start().await;

    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    is_tidy(&stack, "web", 1).await;
    daemon.logged("RBAC does not let ebbtide patch pods").await;
    stack.event(&stack.cluster.names(Change::Deleting)[0], "goes without a successor first: RBAC").await;
    let report = stack.cli(&["doctor", "--config", launch.config_file().to_str().unwrap()]).await.stdout;
    let line = report.lines().find(|line| line.contains("patch pods")).unwrap_or(&report);
    assert_says(line, &["warn", "evicted with no successor first"]);
}

#[tokio::test]
async fn no_label_comes_off_while_an_installed_kind_of_policy_cannot_be_read() {
    for (status, cause) in [(403, "RBAC does not let ebbtide read"), (500, "cannot be read")] {
        let stack = Stack::start().await;
        install_foreign_kinds(&stack).await;
        let node = stack.node("a").await;
        stack.cluster.deployment(Pod::new("web"), 1).await;
        let _fault = stack.cluster.proxy.fail("* */ciliumnetworkpolicies", Fault::status(status));
        let _daemon = stack.daemon().start().await;

        request(&stack, &node).await;

        let pod = stack.cluster.seen("web-*", Change::Deleting).await;
        stack.event(&pod.name, &format!("ciliumnetworkpolicies.cilium.io, which {cause}")).await;
        assert!(stack.cluster.proxy.requests("patch */pods/*").is_empty());
    }
}
