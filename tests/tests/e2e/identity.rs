//! Which Node and which pods are an instance's own, also where no providerID says so.

use ebbtide_tests::*;

use crate::steps::*;

fn k3s(name: &str, instance: Instance) -> Node {
    Node::on(name, instance).provider_id(&format!("k3s://{name}"))
}

#[tokio::test]
async fn only_the_instances_own_node_and_pods_are_touched_whatever_their_names() {
    let stack = Stack::start().await;
    let [plain, old, vanishing] = nodes(&stack, ["worker-7", "ip-10-0-0-9.corp.example", "vanishing"]).await;
    let named_alike = stack.node(&*plain.id).await;
    let longer_id = Node::on("longer", Instance::new().cluster("other"));
    let longer_id = stack.node(longer_id.provider_id(&format!("aws:///us-east-1a/{}0", plain.id))).await;
    stack.cluster.pods([Pod::new("db-0").on(&plain), pod_on(&named_alike), pod_on(&longer_id)]).await;
    stack.cluster.pod(pod_on(&vanishing).lingers()).await;
    let _daemon = stack.daemon().start().await;
    let proxy = &stack.cluster.proxy;

    // The pod is made anew elsewhere while its eviction is on its way.
    let eviction = proxy.fail("create */pods/db-0/eviction", Fault::hang());
    stack.aws.scale_in(&plain.id);
    eviction.struck(1).await;
    stack.cluster.remove_pod("pods/db-0").await;
    stack.cluster.pod(Pod::new("db-0").on(&named_alike)).await;
    eviction.clear();
    stack.aws.released(&plain.id).await;
    stack.cluster.gone("nodes/worker-7").await;

    // A new instance takes over address and name while the old Node's deletion is on its way.
    let deletion = proxy.fail(&format!("delete */nodes/{}", old.name), Fault::hang());
    stack.aws.scale_in(&old.id);
    deletion.struck(1).await;
    stack.cluster.delete(&format!("nodes/{}", old.name)).await;
    let heir = stack.node(Node::on(&old.name, Instance::new().ip(&old.ip))).await;
    stack.cluster.pod(Pod::new("heir").on(&heir)).await;
    deletion.clear();
    for late in ["spot-terminate", "state-terminated"] {
        stack.aws.send_fixture(late, &old.id);
    }
    stack.drain_until(&old.id, |drain| drain["status"]["notices"].as_object().is_some_and(|it| it.len() == 3)).await;

    stack.aws.scale_in(&vanishing.id);
    stack.cluster.seen("vanishing", Change::Deleting).await;
    stack.cluster.delete("nodes/vanishing").await;
    stack.aws.released(&vanishing.id).await;

    for node in [&plain, &old, &vanishing] {
        stack.phase(&node.id, "Completed").await;
    }
    stays(&stack, "heir").await;
    for node in [&named_alike, &longer_id, &heir] {
        assert_as_it_joined(&stack, node).await;
    }
    for (node, count) in [(&named_alike, 2), (&longer_id, 1)] {
        let pods = stack.cluster.pods_on(node).await;
        assert_eq!(pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count(), count);
    }
}

#[tokio::test]
async fn without_a_provider_id_a_node_is_found_by_label_or_address_for_notices_and_reaping() {
    let stack = Stack::start().await;
    let instance = Instance::new();
    let labelled = stack.node(k3s("labelled", instance.clone()).label("example.com/id", &instance.id)).await;
    let (noticed, reaped) = (k3s("noticed", Instance::new()), k3s("reaped", Instance::new()));
    let foreign = k3s("foreign", Instance::new().cluster("other"));
    for node in [&foreign, &noticed, &reaped] {
        stack.node(node.clone()).await;
    }
    stack.cluster.pods([&labelled, &noticed].map(pod_on)).await;
    let launch = stack.daemon().config("instance_id_label = 'example.com/id'\nreaper.interval = '1s'");
    let daemon = launch.clone().start().await;

    for node in [&labelled, &noticed] {
        stack.aws.scale_in(&node.id);
        released_after(&stack, node, &node.name).await;
        stack.cluster.gone(&format!("nodes/{}", node.name)).await;
    }

    // A terminated instance has no address, so the next daemon has only the remembered id to go by.
    let remembers = |node: &Value| node["metadata"]["annotations"]["ebbtide.dev/instance-id"] == reaped.id;
    stack.cluster.until("nodes/reaped", remembers).await;
    daemon.terminate().await.ok();
    stack.pull_plug(&foreign).await;
    stack.pull_plug(&reaped).await;
    let _daemon = launch.start().await;
    stack.cluster.gone("nodes/reaped").await;
    assert_as_it_joined(&stack, &foreign).await;
}

#[tokio::test]
async fn the_reaper_needs_proof_spares_ready_nodes_and_is_capped() {
    let stack = Stack::start().await;
    let [forgotten, ready, stopped, unwell] = nodes(&stack, ["a-forgotten", "ready", "stopped", "unwell"]).await;
    let dead = stack.nodes("dead", 3).await;
    for node in dead.iter().chain([&forgotten, &stopped, &unwell]) {
        stack.cluster.kill_node(node).await;
    }
    dead.iter().chain([&ready]).for_each(|node| stack.aws.set_state(&node.id, "terminated"));
    stack.aws.set_state(&stopped.id, "stopped");
    stack.aws.forget_instance(&forgotten.id);

    let one_pass = stack.daemon().config("reaper = { interval = '1h', max_per_pass = 2 }").start().await;

    let deleted = || stack.cluster.names(Change::NodeDeleted);
    eventually("two Nodes are deleted", || async { deleted().len() >= 2 }).await;
    throughout(A_WHILE, "one pass removes two", || async { stack.drains().await.len() == 2 }).await;
    assert!(deleted().iter().all(|name| name.starts_with("dead-")), "{:?}", deleted());
    one_pass.terminate().await.ok();

    let denial = stack.aws.fail("ec2:*", Fault::error(403, "UnauthorizedOperation"));
    let daemon = stack.daemon().config("reaper.interval = '1s'").start().await;
    let passes = || daemon.log().lines().filter(|line| line.contains("reaper") && line.contains(&unwell.id)).count();
    eventually("four passes have failed", || async { passes() >= 4 }).await;
    assert_eq!(stack.drains().await.len(), 2);
    denial.clear();

    for node in dead.iter().chain([&forgotten]) {
        stack.cluster.gone(&format!("nodes/{}", node.name)).await;
    }
    for node in [&ready, &stopped, &unwell] {
        assert_as_it_joined(&stack, node).await;
    }
}
