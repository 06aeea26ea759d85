//! Watches that stay open and pass nothing on, and writes that take long.

use ebbtide::internals::{Api, Config, Lane, Nodes, connect};
use ebbtide_tests::*;

use crate::steps::*;

async fn reports_silence(daemon: &Daemon, collection: &str) {
    daemon.unready(&format!("/{collection}: the watch is silent")).await;
}

#[tokio::test]
async fn a_leader_whose_watches_are_silent_still_drains_a_node_whose_notice_another_replica_recorded() {
    let stack = Stack::start().await;
    let leader = stack.daemon().without("queue").config("aws.enabled = true").env("POD_NAME", "leader").start().await;
    leads(&stack, "leader").await;
    let _standby = stack.daemon().direct().start().await;

    stack.cluster.proxy.silence("watch *");
    let node = stack.node("spot").await;
    stack.cluster.pod(pod_on(&node).lingers()).await;
    stack.aws.spot_warning(&node.id);

    stack.cluster.seen("spot", Change::Deleting).await;
    for collection in ["drains", "nodes", "pods"] {
        reports_silence(&leader, collection).await;
    }
    stack.cluster.remove_pod("pods/spot").await;
    stack.phase(&node.id, "Completed").await;
    stack.cluster.proxy.heal();
    leader.ready().await;
}

#[tokio::test]
async fn an_eviction_that_no_watch_shows_does_not_cost_a_pair_its_other_pod() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let pod = |name| Pod::new(name).on(&node).controlled_by("example.com/v1", "Pair", "pair");
    stack.cluster.pods(["pair-0", "pair-1"].map(pod)).await;
    let daemon = stack.daemon().start().await;
    stack.cluster.proxy.silence("watch */pods");

    stack.aws.scale_in(&node.id);

    stack.cluster.seen("pair-0", Change::Gone).await;
    reports_silence(&daemon, "pods").await;
    stays(&stack, "pair-1").await;
    assert!(!daemon.log().contains("not terminating"));
}

#[tokio::test]
async fn budgets_and_attachments_are_probed_only_while_a_drain_needs_them() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.volume("data", &node).await;
    stack.cluster.pod(pod_on(&node).volume("data")).await;
    let daemon = stack.daemon().settings("notice.all.volume_timeout = '20m'").start().await;
    let proxy = &stack.cluster.proxy;
    let probes = |collection: &str| {
        let watches = proxy.requests(&format!("watch */{collection}"));
        watches.iter().filter(|watch| !watch.query.contains("timeoutSeconds=60")).count()
    };

    eventually("the quiet watch of Drains is probed", || async { probes("drains") >= 2 }).await;
    assert_eq!(["poddisruptionbudgets", "volumeattachments", "persistentvolumeclaims"].map(probes), [0; 3]);

    proxy.silence("watch */volumeattachments");
    proxy.silence("watch */poddisruptionbudgets");
    stack.aws.scale_in(&node.id);
    waits_for(&stack, &node, "default/data").await;
    for collection in ["poddisruptionbudgets", "volumeattachments"] {
        reports_silence(&daemon, collection).await;
        assert!(probes(collection) > 0, "the silence of {collection} was noticed only when its long watch ran out");
    }
    stack.cluster.delete("volumeattachments/data").await;
    stack.aws.released(&node.id).await;
}

#[tokio::test]
async fn a_refresh_reads_an_instances_node_whatever_the_cache_holds() {
    let stack = Stack::start().await;
    let [known, other] = nodes(&stack, ["known", "other"]).await;
    let proxy = &stack.cluster.proxy;
    let kubeconfig = stack.cluster.kubeconfig_for(&proxy.url(), stack.cluster.admin_token());
    let api = Api::new(connect(&Config { kubeconfig: Some(kubeconfig), ..Config::default() }).await.unwrap(), || true);
    // It is never followed, so it is as stale as behind a silent watch.
    let cache = Nodes::new(None, |_| {});
    let refresh = async |node: &Node| {
        let found = cache.refresh(&api, Lane::Background, &node.id).await;
        found.map(|found| found.map(|found| (found.name.clone(), found.cordoned)))
    };

    assert_eq!(refresh(&known).await.unwrap(), Some(("known".into(), false)));
    stack.cluster.patch("nodes/known", json!({"spec": {"unschedulable": true}})).await;
    assert_eq!(refresh(&known).await.unwrap(), Some(("known".into(), true)));
    assert_eq!(proxy.requests("list */nodes").len(), 1);

    stack.cluster.delete("nodes/known").await;
    stack.cluster.join(&Node::on("renamed", known.instance.clone())).await;
    assert_eq!(refresh(&known).await.unwrap(), Some(("renamed".into(), false)));

    stack.cluster.delete("nodes/other").await;
    let lists = proxy.requests("list */nodes").len();
    for answer in futures::future::join_all((0..20).map(|_| refresh(&other))).await {
        assert_eq!(answer.unwrap(), None);
    }
    assert_eq!(proxy.requests("list */nodes").len(), lists + 1);

    proxy.fail("list */nodes", Fault::status(500));
    assert!(refresh(&other).await.is_err());
}

#[tokio::test]
async fn evictions_that_wait_for_a_slow_webhook_succeed_and_hold_up_no_other_node() {
    let stack = Stack::start().await;
    let [slow, quick] = nodes(&stack, ["slow", "quick"]).await;
    // More than the lane for evictions is wide.
    let crowd = (0..40).map(|number| Pod::new(&format!("slow-{number}")).on(&slow));
    stack.cluster.pods(crowd.chain([pod_on(&quick)])).await;
    let _daemon = stack.daemon().start().await;
    let proxy = &stack.cluster.proxy;
    let webhook = proxy.fail("create */pods/slow-*/eviction", Fault::delay(secs(25)));

    stack.aws.scale_in(&slow.id);
    webhook.struck(40).await;
    stack.aws.scale_in(&quick.id);

    stack.cluster.seen("quick", Change::Deleting).await;
    assert!(proxy.requests("create */pods/slow-*/eviction").iter().all(|eviction| eviction.status.is_none()));
    stack.aws.released(&slow.id).await;
    assert_eq!(webhook.hits(), 40, "an eviction was given up and sent again");
}
