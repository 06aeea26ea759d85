//! A node stays in a load balancer unless another target is known to be able to take over.

use ebbtide_tests::*;

use crate::steps::*;

fn names(stack: &Stack, node: &Node) -> Vec<String> {
    stack.aws.registrations(&node.id).into_iter().map(|(name, _)| name).collect()
}

/// Waits until the node has left all load balancers but these, and asserts that it stays in them.
async fn stays_only_in(stack: &Stack, node: &Node, kept: &[&str]) {
    let has_left_the_rest = || async { names(stack, node).iter().all(|name| kept.contains(&name.as_str())) };
    eventually(&format!("{} is in none but {kept:?}", node.name), has_left_the_rest).await;
    let stays = || async { Some(names(stack, node)).filter(|names| names != kept).map_or(Ok(()), Err) };
    throughout(A_WHILE, &format!("{} stays in {kept:?}", node.name), stays).await;
}

fn instance_in(stack: &Stack, zone: &str) -> String {
    stack.aws.add_instance(Instance::new().zone(zone)).id
}

#[tokio::test]
async fn a_control_plane_node_stays_in_a_classic_balancer_whose_other_member_is_out_of_service() {
    let stack = Stack::start().await;
    let node = stack.node(Node::new("a").label("node-role.kubernetes.io/control-plane", "")).await;
    let other = instance_in(&stack, "us-east-1a");
    stack.aws.add_balancer(Balancer::classic("api").target(&node.id).unhealthy_target(&other));
    stack.aws.add_balancer(Balancer::classic("sound").target(&node.id).target(&other));
    let _daemon = stack.daemon().start().await;

    stack.aws.maintenance(&node.id, secs(55 * 60), secs(3_600));

    stack.phase(&node.id, "Completed").await;
    stays_only_in(&stack, &node, &["api"]).await;
}

#[tokio::test]
async fn health_that_cannot_be_read_is_not_taken_for_healthy() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    for balancer in [Balancer::classic("classic"), Balancer::target_group("group"), Balancer::target_group("read")] {
        balance(&stack, balancer, [&node]);
    }
    stack.aws.fail("elb:DescribeInstanceHealth", Fault::throttle());
    let _daemon = stack.daemon().start().await;
    stack.aws.called("elbv2:DescribeTargetHealth", "/group/").await;
    stack.aws.fail("elbv2:DescribeTargetHealth", Fault::error(500, "InternalFailure").containing("/group/"));

    stack.aws.scale_in(&node.id);

    stays_only_in(&stack, &node, &["classic", "group"]).await;
    stack.aws.heal();
    stack.aws.released(&node.id).await;
    assert_eq!(stack.aws.registrations(&node.id), []);
}

#[tokio::test]
async fn a_zones_only_target_stays_wherever_traffic_does_not_cross_zones() {
    let stack = Stack::start().await;
    let (node, far) = (stack.node("a").await, instance_in(&stack, "us-east-1b"));
    let network = |name| Balancer::target_group(name).network();
    for balancer in [
        Balancer::target_group("alb"),
        Balancer::target_group("alb-group-off").overrides_cross_zone(false),
        Balancer::classic("classic"),
        Balancer::classic("classic-off").without_cross_zone(),
        network("nlb"),
        network("nlb-off").without_cross_zone(),
        network("nlb-off-group-on").without_cross_zone().overrides_cross_zone(true),
    ] {
        stack.aws.add_balancer(balancer.target(&node.id).target(&far));
    }
    let _daemon = stack.daemon().start().await;

    stack.aws.scale_in(&node.id);

    let zonal = ["alb-group-off", "classic-off", "nlb-off"];
    stays_only_in(&stack, &node, &zonal).await;
    let near = instance_in(&stack, "us-east-1a");
    zonal.iter().for_each(|name| stack.aws.register(name, &near, Balancer::PORT));
    stack.aws.released(&node.id).await;
    assert_eq!(stack.aws.registrations(&node.id), []);
}

#[tokio::test]
async fn where_the_setting_or_a_zone_cannot_be_read_only_a_known_neighbour_takes_over() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let (near, far) = (instance_in(&stack, "us-east-1a"), instance_in(&stack, "us-east-1b"));
    let unknown_to_ec2 = Instance::new().id;
    for (name, other) in [("near", &near), ("far", &far), ("unplaced", &unknown_to_ec2)] {
        stack.aws.add_balancer(Balancer::target_group(name).network().target(&node.id).target(other));
    }
    stack.aws.fail("elbv2:DescribeLoadBalancerAttributes", Fault::error(403, "AccessDenied"));
    let daemon = stack.daemon().start().await;

    stack.aws.scale_in(&node.id);

    stays_only_in(&stack, &node, &["far", "unplaced"]).await;
    daemon.logged("cannot read cross-zone balancing").await;
    // A role without the right still gets its drains done.
    retune(&stack, &daemon, "notice.all.last_target_timeout = '1s'").await;
    stack.aws.released(&node.id).await;
    assert_eq!(stack.aws.registrations(&node.id), []);
    let denied = stack.aws.calls("elbv2:DescribeLoadBalancerAttributes");
    assert_eq!(denied.iter().filter(|call| call.mentions("/far/")).count(), 1);
}

#[tokio::test]
async fn without_the_api_server_one_of_two_last_targets_stays_though_their_hooks_reach_different_replicas() {
    let stack = Stack::start().await;
    let first = stack.node("a").await;
    let second = stack.node(Node::on("b", Instance::new().group("other"))).await;
    let queue = stack.aws.add_queue("other");
    stack.aws.put_hook("other", Hook::terminate(HOOK).route(Route::Direct("other".into())));
    stack.aws.add_balancer(Balancer::target_group("pair").target(&first.id).target(&second.id));
    balance(&stack, Balancer::target_group("shared"), [&first, &second]);
    let other = stack.daemon().config(&format!("[[queue]]\nurl = '{queue}'"));
    let _daemons = (stack.daemon().start().await, other.start().await);

    stack.cluster.stop_api();
    stack.aws.scale_in(&first.id);
    stack.aws.scale_in(&second.id);

    eventually("both have left the shared group", || async { stack.aws.registered("shared").len() == 1 }).await;
    eventually("one has left the pair", || async { stack.aws.registered("pair").len() < 2 }).await;
    throughout(secs(25), "one stays for a whole cycle of turns", || async { stack.aws.registered("pair").len() == 1 })
        .await;
}
