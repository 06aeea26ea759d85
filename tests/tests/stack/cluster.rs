use ebbtide_tests::*;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::api::{WatchEvent, WatchParams};

#[tokio::test]
async fn real_controllers_move_pods_within_their_budget() {
    let stack = Stack::start().await;
    let (cluster, a, b) = (&stack.cluster, stack.node("a").await, stack.node("b").await);
    cluster.deployment(Pod::new("web").prefers(&a), 1).await;
    cluster.budget("web", "web", 1).await;
    let web = format!("pods/{}", cluster.pods_on(&a).await[0]["metadata"]["name"].as_str().unwrap());
    assert_eq!(cluster.evict(&web).await, 429);

    cluster.kubectl(&["cordon", "a"]).await.ok();
    cluster.patch("deployments/web", json!({"spec": {"replicas": 2}})).await;
    eventually("the budget allows an eviction", || async { cluster.evict(&web).await == 201 }).await;
    cluster.gone(&web).await;
    eventually("both replicas are on b", || async { cluster.pods_on(&b).await.len() == 2 }).await;
    assert!(
        cluster.seen("a", Change::Cordoned).await.revision < cluster.seen("web-*", Change::Deleting).await.revision
    );

    assert_eq!(cluster.daemon_set(Pod::new("logs")).await["status"]["numberReady"], 2);
    cluster.volume("data", &b).await;
    cluster.stateful_set(Pod::new("db").volume("data"), 1).await;
    assert_eq!(cluster.seen("db-0", Change::Ready).await.node, "b");
    cluster.job(Pod::new("good").exits(millis(0), 0)).await;
    cluster.until("jobs/good", |job| has_condition(job, "Complete")).await;
    cluster.job(Pod::new("bad")).await;
    cluster.finish_pod(&format!("pods/{}", cluster.seen("bad-*", Change::Ready).await.name), 3).await;
    cluster.until("jobs/bad", |job| has_condition(job, "Failed")).await;
}

#[tokio::test]
async fn pods_stop_in_their_own_time_unless_the_node_is_dead_and_across_a_restart() {
    let stack = Stack::start().await;
    let (cluster, live, dead) = (&stack.cluster, stack.node("live").await, stack.node("dead").await);
    let slow = Pod::new("slow").on(&live).stops_after(secs(1));
    let deaf = Pod::new("deaf").on(&live).stops_after(secs(3600)).grace(1);
    cluster.pods([slow, deaf, Pod::new("kept").on(&live).stuck(), Pod::new("stranded").on(&dead)]).await;
    cluster.kill_node(&dead).await;

    cluster.stop_api();
    assert_eq!(cluster.call("GET", "nodes", &Value::Null).await.0, 0);
    cluster.restart_api().await;
    for pod in ["pods/stranded", "pods/slow", "pods/deaf", "pods/kept"] {
        assert_eq!(cluster.evict(pod).await, 201);
    }

    let asked = cluster.seen("slow", Change::Deleting).await;
    assert_eq!(asked.grace, Some(30));
    assert!(cluster.seen("slow", Change::Stopped).await.at >= asked.at + secs(1));
    cluster.seen("deaf", Change::Killed).await;
    cluster.seen("deaf", Change::Gone).await;
    let kept = cluster.until("pods/kept", |pod| pod["metadata"]["deletionGracePeriodSeconds"] == 0).await;
    assert_eq!(kept["status"]["phase"], "Failed");
    assert!(cluster.find("pods/stranded").await.is_some());
    cluster.set_ready(&dead, true).await;
    cluster.gone("pods/stranded").await;
}

#[tokio::test]
async fn the_proxy_passes_on_the_callers_identity_and_injects_faults() {
    let stack = Stack::start().await;
    let (cluster, proxy, node) = (&stack.cluster, &stack.cluster.proxy, stack.node("a").await);
    let nodes_as = async |token: &str| {
        let file = kube::config::Kubeconfig::read_from(cluster.kubeconfig_for(&proxy.url(), token)).unwrap();
        let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        kube::Api::<core::Node>::all(config.try_into().unwrap())
    };
    let code = |error| if let kube::Error::Api(status) = error { status.code } else { 0 };

    cluster.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "agent"}})).await;
    cluster.pod(Pod::new("agent").on(&node).with(json!({"spec": {"serviceAccountName": "agent"}}))).await;
    let token = cluster.token("default", "agent", Some("agent")).await;
    assert_eq!(code(nodes_as(&token).await.get("a").await.unwrap_err()), 403);
    let whoami = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let (_, review) = cluster.with_token(&token).call("POST", whoami, &json!({})).await;
    assert_eq!(review["status"]["userInfo"]["extra"]["authentication.kubernetes.io/node-name"], json!(["a"]));

    let nodes = nodes_as(cluster.admin_token()).await;
    proxy.fail("get */nodes/a", Fault::status(500).times(1));
    assert_eq!(code(nodes.get("a").await.unwrap_err()), 500);
    proxy.fail("patch */nodes/*", Fault::lose_reply());
    assert_eq!(code(nodes.cordon("a").await.unwrap_err()), 0);
    assert!(cluster.is_cordoned(&node).await);
    assert_eq!(proxy.writes()[0].path, "/api/v1/nodes/a");

    let mut watch = Box::pin(nodes.watch(&WatchParams::default(), "0").await.unwrap());
    let first = watch.try_next().await;
    assert!(matches!(first, Ok(Some(WatchEvent::Added(_)))), "{first:?}");
    proxy.expire_watches();
    let rest: Vec<_> = watch.try_collect().await.unwrap();
    assert!(matches!(rest.last(), Some(WatchEvent::Error(status)) if status.code == 410));

    proxy.stop();
    assert_eq!(code(nodes.get("a").await.unwrap_err()), 0);
    proxy.restart();
    nodes.get("a").await.unwrap();
}
