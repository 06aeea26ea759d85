//! `allow.relabel_pods`: a successor comes first, traffic leaves first, and no orphan or spare pod remains.

use ebbtide_tests::*;

use crate::install::install;
use crate::steps::*;

const HASH: &str = "pod-template-hash";

async fn pods_of(stack: &Stack, app: &str) -> Vec<Value> {
    stack.cluster.list(&format!("pods?labelSelector=app={app}")).await
}

/// Waits until one pod of the app has been let go by its ReplicaSet, and returns it.
async fn orphan(stack: &Stack, app: &str) -> Value {
    eventually(&format!("{app} has an orphan"), || async {
        pods_of(stack, app).await.into_iter().find(|pod| pod["metadata"]["ownerReferences"].is_null())
    })
    .await
}

/// Waits until the app has this many pods, each with a controller and no note of ours.
async fn is_tidy(stack: &Stack, app: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{app} has {count} ordinary pods"), || async {
        let pods = pods_of(stack, app).await;
        let is_ordinary = |pod: &Value| {
            pod["metadata"]["ownerReferences"].is_array()
                && !pod["metadata"]["annotations"].to_string().contains("relabelled")
        };
        if pods.len() == count && pods.iter().all(is_ordinary) { Ok(pods) } else { Err(pods) }
    })
    .await
}

fn service(name: &str, selector: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": selector, "ports": [{"port": 80}]}})
}

#[tokio::test]
async fn under_the_charts_rights_a_single_replica_moves_without_a_gap_and_nothing_else_of_a_pod_can_be_changed() {
    let stack = Stack::start().await;
    let (config, token) = install(&stack, json!({"config": {"allow": {"relabel_pods": true}}})).await;
    let [node, _spare] = nodes(&stack, ["a", "spare"]).await;
    let apps = ["plain", "budgeted", "recreated"];
    for app in apps {
        stack.cluster.deployment(Pod::new(app).prefers(&node).starts_after(secs(2)), 1).await;
    }
    stack.cluster.budget("budgeted", "budgeted", 1).await;
    stack
        .cluster
        .patch("deployments/recreated", json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}))
        .await;
    let pod = format!("pods/{}?dryRun=All", pods_of(&stack, "plain").await[0]["metadata"]["name"].as_str().unwrap());
    for patch in [
        json!({"spec": {"activeDeadlineSeconds": 1}}),
        json!({"metadata": {"labels": {"role": "admin"}}}),
        json!({"metadata": {"labels": {"app": null}}}),
        json!({"metadata": {"annotations": {"ebbtide.dev/relabelled": "role=admin"}}}),
        json!({"metadata": {"annotations": {"other": "note"}}}),
        json!({"metadata": {"ownerReferences": null}}),
    ] {
        eventually(&format!("{patch} is refused"), || async {
            let (status, reply) = stack.cluster.with_token(&token).call("PATCH", &pod, &patch).await;
            if status == 403 && reply.to_string().contains("ebbtide may") { Ok(()) } else { Err(reply) }
        })
        .await;
    }
    let _daemon = stack.daemon().without("policy").config(&config).token(&token).start().await;

    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    assert_eq!(apps.map(|app| stack.cluster.fewest_ready(app, 1)), [1, 1, 0]);
    for app in apps {
        is_tidy(&stack, app, 1).await;
    }
    assert_eq!(stack.cluster.get("deployments/plain").await["metadata"]["generation"], 1);
}

#[tokio::test]
async fn a_cancellation_leaves_no_orphan_or_spare_though_the_leader_dies_and_deployments_are_rolled_or_deleted() {
    let stack = Stack::start().await;
    let (config, token) = install(&stack, json!({"config": {"allow": {"relabel_pods": true}}})).await;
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
        [orphan(&stack, "kept").await, orphan(&stack, "rolled").await, orphan(&stack, "deleted").await];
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
async fn a_pod_without_pre_stop_leaves_its_service_first_unless_a_network_policy_goes_by_that_label() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let sleeps = json!({"containers": [{"name": "main", "image": "app", "lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}}}]});
    for pod in [Pod::new("abrupt"), Pod::new("guarded"), Pod::new("polite").with(json!({"spec": sleeps}))] {
        let made = stack.cluster.deployment(pod, 1).await;
        let app = made["metadata"]["name"].as_str().unwrap();
        stack.cluster.create(service(app, json!({"app": app}))).await;
    }
    let spec = json!({"podSelector": {"matchLabels": {"app": "guarded"}}});
    let policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "guarded"}, "spec": spec});
    stack.cluster.create(policy).await;
    let abrupt = format!("pods/{}", pods_of(&stack, "abrupt").await[0]["metadata"]["name"].as_str().unwrap());
    stack.node("spare").await;
    let daemon =
        stack.daemon().config("allow.relabel_pods = true").settings("notice.all.traffic_first = '10m'").start().await;

    stack.aws.scale_in(&node.id);

    let out = stack.cluster.until(&abrupt, |pod| pod["metadata"]["labels"]["app"].is_null()).await;
    assert!(out["metadata"]["labels"][HASH].is_null() && out["metadata"]["deletionTimestamp"].is_null());
    assert!(has_condition(&pods_of(&stack, "abrupt").await[0], "Ready"));
    for others in ["guarded-*", "polite-*"] {
        stack.cluster.seen(others, Change::Stopped).await;
    }
    waits_for(&stack, &node, "it is leaving its Services first").await;
    retune(&stack, &daemon, "notice.all.traffic_first = '1s'").await;
    released_after(&stack, &node, "abrupt-*").await;
    is_tidy(&stack, "abrupt", 1).await;
}
