//! The daemon takes a node out of its load balancers, and holds the hook until they have drained.

use std::time::Instant;

use ebbtide_tests::*;

const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Adds a balancer with these nodes and a healthy instance that stays, so that none of them is its last.
fn add(stack: &Stack, balancer: Balancer, nodes: &[&Node]) {
    let stays = stack.aws.add_instance(Instance::new());
    let ids = nodes.iter().map(|node| &node.id).chain([&stays.id]);
    stack.aws.add_balancer(ids.fold(balancer, |balancer, id| balancer.target(id)));
}

/// Waits until the daemon's first scan has asked about this target group.
async fn indexed(stack: &Stack, group: &str) {
    stack.aws.called("elbv2:DescribeTargetHealth", &format!("/{group}/")).await;
}

async fn waits_for(stack: &Stack, node: &Node, what: &str) {
    let says = |drain: &Value| drain["status"]["message"].as_str().is_some_and(|message| message.contains(what));
    stack.drain_until(&node.id, says).await;
}

/// Waits for the release, and asserts that every target had drained by then.
async fn released_after_draining(stack: &Stack, node: &Node) -> Instant {
    let released = stack.aws.released(&node.id).await;
    let drained = stack.aws.drained_at(&node.id).unwrap_or_else(|| panic!("{} is still registered", node.name));
    assert!(drained <= released, "{} was released {:?} early", node.name, drained - released);
    released
}

#[tokio::test]
async fn every_pair_is_deregistered_the_slowest_decides_and_a_deleted_group_counts_as_done() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(Pod::new("web").on(&node)).await;
    add(&stack, Balancer::classic("old").delay(6), &[&node]);
    add(&stack, Balancer::target_group("two-ports").delay(2).target_on(&node.id, 8443), &[&node]);
    add(&stack, Balancer::target_group("deleted").delay(3_600), &[&node]);
    let _daemon = stack.daemon().start().await;

    stack.aws.scale_in(&node.id);

    stack.aws.deregistered(&node.id).await;
    assert!(stack.cluster.node(&node).await["metadata"]["labels"][EXCLUDE].is_string());
    // The pods go while the targets drain, and not after them.
    stack.cluster.seen("web", Change::Stopped).await;
    waits_for(&stack, &node, "load balancer targets").await;
    assert!(stack.aws.is_held(&node.id));
    stack.aws.remove_balancer("deleted");
    released_after_draining(&stack, &node).await;
}

#[tokio::test]
async fn a_node_is_deregistered_although_its_drain_is_stuck_or_it_is_dead() {
    let stack = Stack::start().await;
    let (stuck, dead, unpatchable) = (stack.node("stuck").await, stack.node("dead").await, stack.node("locked").await);
    let nodes = [&stuck, &dead, &unpatchable];
    stack.cluster.pods(nodes.map(|node| Pod::new(&node.name).on(node).lingers())).await;
    stack.cluster.kill_node(&dead).await;
    stack.cluster.proxy.fail("create */pods/stuck/eviction", Fault::status(500));
    stack.cluster.proxy.fail("patch */nodes/locked", Fault::status(500));
    add(&stack, Balancer::target_group("web"), &nodes);
    // The only target of a balancer leaves after its pods, unless it is dead and so serves nothing anyway.
    stack.aws.add_balancer(Balancer::classic("only").target(&dead.id));
    let _daemon = stack.daemon().start().await;

    nodes.iter().for_each(|node| stack.aws.scale_in(&node.id));

    for node in nodes {
        stack.aws.deregistered(&node.id).await;
        assert!(stack.aws.is_held(&node.id));
    }
}

#[tokio::test]
async fn a_target_that_is_registered_late_or_again_is_taken_out_before_the_release() {
    let stack = Stack::start().await;
    let (late, again, last) = (stack.node("late").await, stack.node("again").await, stack.node("last").await);
    stack.cluster.pod(Pod::new("web").on(&again).lingers()).await;
    add(&stack, Balancer::target_group("known").delay(1), &[]);
    add(&stack, Balancer::target_group("quick"), &[&again, &last]);
    add(&stack, Balancer::classic("quick-classic"), &[&again, &last]);
    add(&stack, Balancer::target_group("slow").delay(3), &[&last]);
    let _daemon = stack.daemon().start().await;
    for group in ["known", "quick", "slow"] {
        indexed(&stack, group).await;
    }
    let register_again = |node: &Node| {
        ["quick", "quick-classic"].iter().for_each(|name| stack.aws.register(name, &node.id, Balancer::PORT));
    };

    stack.aws.register("known", &late.id, 30_080);
    add(&stack, Balancer::target_group("new").delay(1), &[&late]);
    stack.aws.scale_in(&late.id);
    released_after_draining(&stack, &late).await;

    // While a pod is still stopping.
    stack.aws.scale_in(&again.id);
    stack.aws.deregistered(&again.id).await;
    stack.cluster.seen("web", Change::Deleting).await;
    register_again(&again);
    stack.cluster.remove_pod("pods/web").await;
    released_after_draining(&stack, &again).await;

    // With the pods gone, while only another balancer still drains.
    let held = stack.aws.fail("elbv2:DescribeTargetGroupAttributes", Fault::hang().containing("/slow/"));
    stack.aws.scale_in(&last.id);
    stack.aws.deregistered(&last.id).await;
    waits_for(&stack, &last, "for 1 load balancer target").await;
    register_again(&last);
    held.clear();
    released_after_draining(&stack, &last).await;
}

#[tokio::test]
async fn pod_addresses_are_waited_for_and_a_last_target_leaves_after_its_pods() {
    let stack = Stack::start().await;
    let (by_address, only) = (stack.node("by-address").await, stack.node("only").await);
    let pod = stack.cluster.pod(Pod::new("api").on(&by_address)).await;
    let address = pod["status"]["podIP"].as_str().unwrap();
    stack.aws.add_balancer(Balancer::ip_target_group("pods").delay(2).target(address));
    stack.cluster.pod(Pod::new("web").on(&only).stops_after(secs(2))).await;
    stack.aws.add_balancer(Balancer::target_group("alone").target(&only.id));
    let _daemon = stack
        .daemon()
        .settings("notice.all = { wait_for_pod_addresses = true, last_target_timeout = '1s' }")
        .start()
        .await;
    indexed(&stack, "alone").await;

    stack.aws.scale_in(&by_address.id);
    waits_for(&stack, &by_address, "pod addresses").await;
    stack.aws.deregister("pods", address, Balancer::PORT);
    assert!(stack.aws.released(&by_address.id).await >= stack.aws.drained_at(address).unwrap());
    assert!(!stack.aws.calls("elbv2:*").iter().any(|call| call.mentions(&by_address.id)));

    stack.aws.scale_in(&only.id);
    released_after_draining(&stack, &only).await;
    let deregistered = stack.aws.called("elbv2:DeregisterTargets", &only.id).await;
    assert!(stack.cluster.seen("web", Change::Stopped).await.at < deregistered.at);
}

#[tokio::test]
async fn fifty_nodes_in_500_groups_share_one_scan() {
    let stack = Stack::start().await;
    let nodes = stack.nodes("node", 51).await;
    // Ten times AWS's rate, and half of it for us as usual, to keep the test short.
    stack.aws.throttles(false);
    stack.aws.limit("elbv2:*", 40, 100);
    for number in 0..500 {
        let members: Vec<_> = nodes.iter().filter(|_| [7, 250, 499].contains(&number)).collect();
        add(&stack, Balancer::target_group(&format!("group-{number:03}")).delay(2), &members);
    }
    let _daemon = stack.daemon().config("load_balancers.reads_per_second = 50").start().await;
    let cost = async |leaving: &[Node]| {
        leaving.iter().for_each(|node| stack.aws.scale_in(&node.id));
        // Counted from the last node's label. At this rate a busy machine fits whole scans between the first and the last.
        for node in leaving {
            stack.drain_until(&node.id, |drain| drain["status"]["times"]["excluded"].is_string()).await;
        }
        let before = stack.aws.calls("elbv2:*").len();
        for node in leaving {
            released_after_draining(&stack, node).await;
        }
        stack.aws.calls("elbv2:*").len() - before
    };

    let (one, fifty) = (cost(&nodes[..1]).await, cost(&nodes[1..]).await);

    assert!(one.max(fifty) <= 2 * 500, "{one} calls for one node, {fifty} for fifty");
    // The ingress controller's half: a call is never sent early, although a busy machine can deliver several together.
    let reads = stack.aws.calls("elbv2:Describe*");
    let span = reads[reads.len() - 1].at - reads[0].at;
    assert!(reads.len() as f64 <= 40.0 + 55.0 * span.as_secs_f64(), "{} reads in {span:?}", reads.len());
}

#[tokio::test]
async fn a_node_leaves_142_classic_balancers_without_waiting_for_a_scan() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    (0..142).for_each(|number| add(&stack, Balancer::classic(&format!("elb-{number:03}")), &[&node]));
    let _daemon = stack.daemon().start().await;
    stack.aws.called("elb:DescribeLoadBalancers", "").await;
    let rescan = stack.aws.fail("elb:DescribeLoadBalancers", Fault::hang());

    stack.aws.spot_warning(&node.id);

    let first = stack.aws.called("elb:Deregister*", &node.id).await;
    // It leaves each as soon as that one's health has been read.
    assert!(stack.aws.calls("elb:DescribeInstanceHealth").iter().filter(|read| read.at < first.at).count() < 142);
    rescan.clear();
    stack.aws.deregistered(&node.id).await;
    stack.phase(&node.id, "Completed").await;
    let made = |pattern| stack.aws.calls(pattern).iter().filter(|call| !call.throttled()).count();
    // A few are repeated when the API server is slow, and deregistration begins without it.
    assert!(made("elb:Deregister*") <= 142 + 20, "{} writes", made("elb:Deregister*"));
    // One read before it leaves and two after. A drain that takes long reads some balancers once more.
    assert!(made("elb:Describe*") <= 4 * 142, "{} reads", made("elb:Describe*"));
}
