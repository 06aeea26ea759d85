//! What the adapters do to pods and say of volumes, against the real API server.

use ebbtide::internals::{Api, ClusterView, Config, Lane, connect, delete_pod, evict_pod};
use ebbtide_core::drain::PodRef;
use ebbtide_tests::*;

use crate::steps::*;

async fn api(stack: &Stack) -> Api {
    let kubeconfig = stack.cluster.kubeconfig_for(&stack.cluster.proxy.url(), stack.cluster.admin_token());
    Api::new(connect(&Config { kubeconfig: Some(kubeconfig), ..Config::default() }).await.unwrap(), || true)
}

async fn lingering_pod(stack: &Stack, node: &Node, name: &str) -> PodRef {
    let uid = stack.cluster.pod(Pod::new(name).on(node).lingers()).await["metadata"]["uid"].as_str().unwrap().into();
    PodRef { namespace: "default".into(), name: name.into(), uid }
}

#[tokio::test]
async fn a_deleted_pod_is_marked_as_disrupted_where_that_works_and_deleted_either_way() {
    let stack = Stack::start().await;
    let (node, api, lane) = (stack.node("a").await, api(&stack).await, Lane::Pods { urgent: true });
    stack.cluster.proxy.fail("patch */pods/forbidden/status", Fault::status(403));
    stack.cluster.proxy.fail("patch */pods/hanging/status", Fault::hang());

    for (name, marked) in [("allowed", true), ("forbidden", false), ("hanging", false)] {
        delete_pod(&api, lane, &lingering_pod(&stack, &node, name).await, None).await.unwrap();

        let pod = stack.cluster.get(&format!("pods/{name}")).await;
        assert!(pod["metadata"]["deletionTimestamp"].is_string(), "{name}");
        assert_eq!(has_condition(&pod, "DisruptionTarget"), marked, "{name}");
        assert!(pod["status"]["conditions"].to_string().contains("Ready"), "{name} lost its other conditions");
    }
}

#[tokio::test]
async fn a_conflict_counts_as_success_only_if_the_name_has_passed_to_another_pod_which_is_left_alone() {
    let stack = Stack::start().await;
    let (node, api, lane) = (stack.node("a").await, api(&stack).await, Lane::Pods { urgent: true });
    let current = lingering_pod(&stack, &node, "db").await;
    let earlier = PodRef { uid: "00000000-0000-0000-0000-000000000000".into(), ..current.clone() };

    evict_pod(&api, lane, &earlier, None).await.unwrap();
    delete_pod(&api, lane, &earlier, None).await.unwrap();
    stack.cluster.proxy.fail("create */eviction", Fault::error_saying(409, "Conflict", "the budget UID-1 has changed"));
    assert_eq!(evict_pod(&api, lane, &current, None).await.unwrap_err().code, 409);

    let pod = stack.cluster.get("pods/db").await;
    assert!(pod["metadata"]["deletionTimestamp"].is_null() && !has_condition(&pod, "DisruptionTarget"), "{pod}");
}

#[tokio::test]
async fn an_attachment_goes_by_its_claim_or_else_by_its_volume() {
    let stack = Stack::start().await;
    let [node, other] = nodes(&stack, ["a", "other"]).await;
    stack.cluster.volume("data", &node).await;
    stack.cluster.volume("elsewhere", &other).await;
    let spec = json!({"attacher": "ebs.csi.aws.com", "nodeName": "a", "source": {"persistentVolumeName": "pv-7"}});
    let (api_version, metadata) = ("storage.k8s.io/v1", json!({"name": "unclaimed"}));
    stack
        .cluster
        .create(json!({"apiVersion": api_version, "kind": "VolumeAttachment", "metadata": metadata, "spec": spec}))
        .await;
    let (api, view) = (api(&stack).await, ClusterView::default());
    let shows = async |wanted: &[&str]| {
        let attached = || view.attached("a").filter(|found| found.iter().eq(wanted)).ok_or(view.attached("a"));
        eventually(&format!("{wanted:?} are attached"), || async { attached() }).await;
    };
    assert_eq!(view.attached("a"), None);

    let checks = async {
        shows(&["default/data", "pv-7"]).await;
        stack.cluster.delete("volumeattachments/data").await;
        shows(&["pv-7"]).await;
    };
    tokio::select! {
        () = checks => {}
        () = view.follow(&api) => unreachable!(),
    }
}
