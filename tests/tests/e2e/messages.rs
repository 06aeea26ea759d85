//! What the daemon does with the messages on its queue, and whose it takes them to be.

use ebbtide_tests::*;
use jiff::Timestamp;

fn on_queue(stack: &Stack, id: &str) -> Option<Message> {
    stack.aws.messages(QUEUE).into_iter().find(|message| message.body.contains(id))
}

#[tokio::test]
async fn junk_is_counted_and_deleted_and_each_hook_stays_on_the_queue_until_it_is_stored() {
    let stack = Stack::start().await;
    let nodes = stack.nodes("node", 10).await;
    let (blocked, unstored) = (&nodes[2], &nodes[5]);
    stack.cluster.pods(nodes.iter().map(|node| Pod::new(&node.name).on(node))).await;
    stack.cluster.budget("budget", &blocked.name, 1).await;
    stack.cluster.proxy.fail("create */drains", Fault::status(500).containing(&unstored.id));
    stack.cluster.proxy.fail(&format!("patch */drains/{}", unstored.id), Fault::status(500));
    stack.aws.send_fixture("asg-test-direct", "");
    stack.aws.send_fixture("sns-subscription-confirmation", "");
    ["abcd", "{}"].iter().for_each(|junk| stack.aws.send_raw(junk));
    nodes.iter().for_each(|node| stack.aws.scale_in(&node.id));

    let daemon = stack.daemon().spawn().await;

    for node in nodes.iter().filter(|node| ![&blocked.id, &unstored.id].contains(&&node.id)) {
        stack.aws.released(&node.id).await;
    }
    eventually("one message is left", || async { stack.aws.messages(QUEUE).len() == 1 }).await;
    assert!(on_queue(&stack, &unstored.id).is_some());
    assert_eq!(daemon.metric(r#"ebbtide_messages_total{content="junk"}"#).await, Some(2.0));
    daemon.logged("demo-node-events").await;

    stack.cluster.proxy.heal();
    stack.aws.released(&unstored.id).await;
    stack.aws.queue_emptied().await;
    assert!(stack.cluster.is_cordoned(blocked).await && stack.aws.is_held(&blocked.id));
    assert_eq!(stack.cluster.all(Change::Cordoned).len(), 10);
}

#[tokio::test]
async fn our_notice_is_found_behind_5000_of_other_instances_with_batched_lookups() {
    let stack = Stack::start().await;
    let node = stack.node("a").await;
    let _daemon = stack.daemon().start().await;

    let sample = fixture("spot-terminate", &node.id).to_string();
    for _ in 0..5_000 {
        let other = stack.aws.add_instance(Instance::new().cluster("other"));
        stack.aws.send_raw(sample.replace(&node.id, &other.id));
    }
    stack.aws.scale_in(&node.id);

    stack.aws.released(&node.id).await;
    stack.aws.queue_emptied().await;
    assert_eq!(stack.drains().await.len(), 1);
    let lookups = stack.aws.calls("ec2:DescribeInstances").len();
    assert!(lookups <= 600, "{lookups} look-ups");
}

#[tokio::test]
async fn on_a_shared_queue_only_the_owner_deletes_the_message_and_answers_the_hook() {
    let (owner, other) = tokio::join!(Stack::start(), Stack::start());
    let node = owner.node("a").await;
    let config = format!("cluster = 'other'\n[[queue]]\nurl = '{}'\nshared = true", owner.aws.queue_url(QUEUE));
    let stranger = other.daemon().config(&config).env("AWS_ENDPOINT_URL", owner.aws.url()).start().await;

    owner.aws.scale_in(&node.id);

    stranger.metric_reaches(r#"ebbtide_notices_total{decision="another"}"#, 1.0).await;
    owner.aws.called("sqs:ChangeMessageVisibility*", "").await;
    assert!(on_queue(&owner, &node.id).is_some() && owner.aws.is_held(&node.id));
    assert_eq!(owner.aws.calls("autoscaling:*Lifecycle*Action*").len(), 0);

    let _daemon = owner.daemon().shared_queue().start().await;
    owner.aws.released(&node.id).await;
    owner.aws.queue_emptied().await;
    owner.phase(&node.id, "Completed").await;
    assert_eq!(other.drains().await.len(), 0);
}

/// The `number`th of the orders that `items` can come in.
fn permutation<T>(mut items: Vec<T>, mut number: usize) -> Vec<T> {
    let picks = (1..=items.len()).rev().map(|left| {
        let pick = items.remove(number % left);
        number /= left;
        pick
    });
    picks.collect()
}

#[tokio::test]
async fn five_notices_in_every_order_and_some_twice_make_one_drain_with_one_start() {
    let stack = Stack::start().await;
    let nodes = stack.nodes("node", 120).await;
    let receiver = Receiver::start();
    let action = format!("[actions.tell]\ntype = 'webhook'\nurl = '{}/{{{{ instance.id }}}}'", receiver.url());
    let settings = "[run.start]\nstage = 'pre-drain'\naction = 'tell'";
    let _daemon = stack.daemon().config(&action).settings(settings).start().await;
    let samples = [
        "rebalance-recommendation",
        "spot-terminate",
        "asg-terminate-direct",
        "state-shutting-down",
        "state-terminated",
    ];

    // Ten nodes at a time, as this is about order and not about load.
    for (first, turn) in (0..nodes.len()).step_by(10).flat_map(|first| (0..5).map(move |turn| (first, turn))) {
        for (number, node) in nodes.iter().enumerate().skip(first).take(10) {
            if turn == 0 {
                stack.aws.scale_in_silently(&node.id);
            }
            let sample = permutation(samples.to_vec(), number)[turn];
            if sample == "state-terminated" {
                stack.aws.set_state(&node.id, "terminated");
            }
            let message = stack.aws.send_fixture(sample, &node.id);
            if (number + turn) % 3 == 0 {
                stack.aws.send_raw(message);
            }
        }
        stack.aws.queue_emptied().await;
    }

    for node in &nodes {
        stack.cluster.gone(&format!("nodes/{}", node.name)).await;
        stack.phase(&node.id, "Completed").await;
    }
    let requests = receiver.received(nodes.len()).await;
    for node in &nodes {
        let drain = stack.drain(&node.id).await.unwrap();
        assert_eq!(requests.iter().filter(|request| request.target.contains(&node.id)).count(), 1, "{drain}");
        let notices = drain["spec"]["notices"].as_object().unwrap().values();
        assert!(notices.filter(|notice| notice["kind"] == "spot").count() <= 1, "{drain}");
    }
    assert_eq!(stack.drains().await.len(), nodes.len());
}

#[tokio::test]
async fn the_earliest_deadline_holds_whichever_notice_comes_first() {
    let stack = Stack::start().await;
    let nodes = stack.nodes("node", 2).await;
    stack.cluster.pods(nodes.iter().map(|node| Pod::new(&node.name).on(node).lingers())).await;
    let _daemon = stack.daemon().start().await;

    stack.aws.scale_in(&nodes[0].id);
    stack.phase(&nodes[0].id, "Draining").await;
    nodes.iter().for_each(|node| drop(stack.aws.spot_warning(&node.id)));
    let end = Timestamp::now() + secs(120);
    stack.phase(&nodes[1].id, "Draining").await;
    stack.aws.scale_in(&nodes[1].id);

    for node in &nodes {
        let by_spot = |status: &Value| {
            let deadline = status["deadline"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
            status["notices"].as_object().is_some_and(|it| it.len() == 2) && deadline.is_some_and(|time| time <= end)
        };
        assert_eq!(stack.drain_until(&node.id, |drain| by_spot(&drain["status"])).await["status"]["cause"], "spot");
    }
}

#[tokio::test]
async fn a_health_event_over_two_pages_schedules_three_drains_and_its_closing_cancels_them() {
    let stack = Stack::start().await;
    let nodes = stack.nodes("node", 3).await;
    let _daemon = stack.daemon().start().await;

    let pages =
        [("health-network-page-1", &nodes[..2]), ("health-network-page-2", &nodes[2..])].map(|(name, named)| {
            let mut page = fixture(name, &named[0].id);
            page["detail"]["affectedEntities"] = named.iter().map(|node| json!({"entityValue": node.id})).collect();
            stack.aws.send_raw(&page);
            page
        });
    for node in &nodes {
        stack.phase(&node.id, "Scheduled").await;
    }
    stack.aws.queue_emptied().await;

    pages.iter().for_each(|page| drop(stack.aws.close_maintenance(page)));
    for node in &nodes {
        stack.phase(&node.id, "Cancelled").await;
    }
    // A late copy of the announcement revives nothing.
    stack.aws.send_raw(&pages[1]);
    stack.aws.queue_emptied().await;
    let drain = stack.drain(&nodes[2].id).await.unwrap();
    assert!(drain["spec"]["notices"].as_object().unwrap().values().all(|notice| notice["withdrawn"] == true));
    assert_eq!(stack.cluster.all(Change::Cordoned).len(), 0);
}

#[tokio::test]
async fn without_ec2_a_known_node_is_drained_and_an_unknown_instance_is_left_undecided() {
    let stack = Stack::start().await;
    let nodes = stack.nodes("node", 2).await;
    let settings = "notice.termination-hook.join_wait = '0s'";
    let mut unknown = Vec::new();
    let throttled = stack.aws.fail("ec2:*", Fault::throttle());
    stack.aws.fail("ec2:*", Fault::error(403, "UnauthorizedOperation"));
    let daemon = stack.daemon().settings(settings).spawn().await;

    for node in &nodes {
        let instance = stack.aws.add_instance(Instance::new());
        [&instance.id, &node.id].iter().for_each(|id| stack.aws.scale_in(id));
        stack.aws.released(&node.id).await;
        unknown.push(instance);
        // The second pair meets the denial.
        throttled.clear();
    }

    daemon.metric_reaches(r#"ebbtide_notices_total{decision="cannot-tell"}"#, 2.0).await;
    assert!(unknown.iter().all(|it| on_queue(&stack, &it.id).is_some() && stack.aws.is_held(&it.id)));
    stack.aws.heal();
    for instance in &unknown {
        stack.aws.released(&instance.id).await;
    }
}

#[tokio::test]
async fn a_hook_without_a_node_waits_for_it_to_join_but_not_for_ever() {
    let stack = Stack::start().await;
    let daemon = stack.daemon().settings("notice.termination-hook.join_wait = '20m'").start().await;
    let late = Node::on("late", stack.aws.add_instance(Instance::new()));

    stack.aws.scale_in(&late.id);
    stack.drain_until(&late.id, |drain| drain["status"]["message"] == "waiting for the Node to join").await;
    stack.cluster.pod(Pod::new("web").on(&late)).await;
    stack.cluster.join(&late).await;
    let released = stack.aws.released(&late.id).await;
    assert!(stack.cluster.seen("web", Change::Stopped).await.at < released);
    stack.cluster.seen("late", Change::Cordoned).await;

    daemon.terminate().await;
    let _daemon = stack.daemon().settings("notice.termination-hook.join_wait = '3s'").start().await;
    let never = stack.aws.add_instance(Instance::new());
    stack.aws.scale_in(&never.id);
    let released = stack.aws.released(&never.id).await;
    assert!(released >= stack.aws.action(&never.id, HOOK).fired + secs(3) - millis(10));
}
