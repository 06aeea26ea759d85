//! Messages that are wrong, late or out of order, and AWS when it does not answer.

use ebbtide_tests::*;
use jiff::Timestamp;

use crate::steps::*;

const HEALTH_DATE: &str = "%a, %-d %b %Y %T GMT";

#[tokio::test]
async fn a_stop_that_ec2_contradicts_and_an_old_hook_that_auto_scaling_does_not_know_move_no_pod() {
    let stack = Stack::start().await;
    let [running, stale, stopping] = nodes(&stack, ["running", "stale", "stopping"]).await;
    stack.cluster.pods([&running, &stale, &stopping].map(pod_on)).await;
    let _daemon = stack.daemon().start().await;

    stack.aws.send_fixture("state-stopping", &running.id);
    stack.aws.send_raw(fixture_at("asg-terminate-direct", &stale.id, Timestamp::now() - secs(600)));
    stack.aws.state_change(&stopping.id, "stopping");

    stack.cluster.seen("stopping", Change::Deleting).await;
    for node in [&running, &stale] {
        stack.event(&node.name, "EC2 says that the instance is running").await;
        stack.phase(&node.id, "Cancelled").await;
    }
    assert_eq!([Change::Cordoned, Change::Deleting].map(|change| stack.cluster.names(change)), [["stopping"]; 2]);
}

#[tokio::test]
async fn maintenance_that_is_moved_earlier_is_followed_although_its_time_goes_back() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let _daemon = stack.daemon().start().await;
    let now = Timestamp::now();
    let announce = |starts_in: u64, updated_ago: u64| {
        let (mut event, start) = (fixture("health-retirement", &node.id), now + secs(starts_in));
        let [start_date, updated] = [start, now - secs(updated_ago)].map(|it| it.strftime(HEALTH_DATE).to_string());
        let detail = json!({"startTime": start_date, "endTime": null, "lastUpdatedTime": updated});
        merge(&mut event, json!({"time": start.strftime("%FT%TZ").to_string(), "detail": detail}));
        stack.aws.send_raw(event);
    };

    announce(14 * 86_400, 600);
    stack.phase(&node.id, "Scheduled").await;
    announce(1_800, 60);
    let moved = stack.phase(&node.id, "Completed").await;

    announce(14 * 86_400, 600);
    stack.aws.queue_emptied().await;
    assert_eq!(stack.drain(&node.id).await.unwrap()["spec"], moved["spec"], "a late copy of the first moved it back");
}

#[tokio::test]
async fn a_message_that_can_start_no_drain_is_not_held_although_its_instance_cannot_be_placed() {
    let stack = Stack::start().await;
    let stranger = stack.aws.add_instance(Instance::new().cluster("another"));
    let _daemon = stack.daemon().start().await;
    stack.aws.fail("ec2:*", Fault::status(500));

    stack.aws.send_fixture("state-running", &stranger.id);

    stack.aws.queue_emptied().await;
    assert_eq!(stack.drains().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_hook_is_kept_alive_while_auto_scaling_does_not_say_whose_it_is() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(pod_on(&node).lingers()).await;
    stack.aws.put_hook(GROUP, Hook::terminate(HOOK).heartbeat(30).route(Route::EventBridge(QUEUE.into())));
    let _daemon = stack.daemon().start().await;
    let describing = stack.aws.fail("autoscaling:DescribeLifecycleHooks", Fault::hang());

    stack.aws.scale_in(&node.id);

    eventually("a heartbeat", || async { !stack.aws.action(&node.id, HOOK).heartbeats.is_empty() }).await;
    assert!(describing.hits() > 0);
    describing.clear();
    released_once_removed(&stack, &node, "a").await;
    assert_eq!(stack.aws.action(&node.id, HOOK).ending, Some(Ending::Continue));
}

#[tokio::test]
async fn a_leader_that_cannot_reach_aws_hands_over_to_a_replica_that_can() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    stack.cluster.pod(pod_on(&node).lingers()).await;
    stack.aws.put_hook(GROUP, Hook::terminate(HOOK).heartbeat(30));
    let nobody_listens = Port::free();
    let cut_off = stack.daemon().env("POD_NAME", "cut-off").env("AWS_ENDPOINT_URL", nobody_listens.url());
    let _leader = cut_off.spawn().await;
    leads(&stack, "cut-off").await;
    let _standby = stack.daemon().env("POD_NAME", "sound").start().await;

    stack.aws.scale_in(&node.id);

    leads(&stack, "sound").await;
    released_once_removed(&stack, &node, "a").await;
    assert_eq!(stack.aws.action(&node.id, HOOK).ending, Some(Ending::Continue));
}

#[tokio::test]
async fn a_hook_is_not_answered_on_the_word_of_a_silent_watch_that_its_instance_has_no_node() {
    let stack = Stack::start().await;
    let _daemon = stack.daemon().settings("notice.all.join_wait = '0s'").start().await;
    stack.cluster.proxy.silence("watch */nodes");
    let node = stack.node("unseen").await;
    stack.cluster.pod(pod_on(&node).lingers()).await;

    stack.aws.scale_in(&node.id);

    released_once_removed(&stack, &node, "unseen").await;
}
