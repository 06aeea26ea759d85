use aws_sdk_elasticloadbalancingv2::types::TargetDescription;
use aws_sdk_sqs::error::ProvideErrorMetadata;
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, MessageSystemAttributeName, QueueAttributeName};
use ebbtide_tests::*;

fn code<T: std::fmt::Debug>(result: Result<T, impl ProvideErrorMetadata>) -> String {
    result.unwrap_err().code().unwrap_or("no answer").into()
}

#[tokio::test]
async fn a_message_stays_until_it_is_deleted_with_its_latest_handle() {
    let aws = Aws::start();
    let sqs = aws_sdk_sqs::Client::new(&aws.sdk_config().await);
    let missing = sqs.get_queue_url().queue_name("nope").send().await.unwrap_err();
    assert!(missing.into_service_error().is_queue_does_not_exist());
    let url = sqs.get_queue_url().queue_name(QUEUE).send().await.unwrap().queue_url.unwrap();
    let count = MessageSystemAttributeName::ApproximateReceiveCount;
    let receive =
        sqs.receive_message().queue_url(&url).wait_time_seconds(20).message_system_attribute_names(count.clone());

    let poll = tokio::spawn(receive.clone().visibility_timeout(1).send());
    eventually("the poll is open", || async { !aws.calls("sqs:ReceiveMessage").is_empty() }).await;
    aws.send_raw("<\"é\">");
    let first = poll.await.unwrap().unwrap().messages.unwrap().remove(0);
    let second = receive.visibility_timeout(600).send().await.unwrap().messages.unwrap().remove(0);
    assert_eq!((second.body(), &*second.attributes().unwrap()[&count]), (Some("<\"é\">"), "2"));
    let hidden = QueueAttributeName::ApproximateNumberOfMessagesNotVisible;
    let attributes = sqs.get_queue_attributes().queue_url(&url).attribute_names(hidden.clone()).send().await.unwrap();
    assert_eq!(attributes.attributes.unwrap()[&hidden], "1");

    let stale = sqs.change_message_visibility().queue_url(&url).set_receipt_handle(first.receipt_handle.clone());
    assert!(stale.visibility_timeout(0).send().await.unwrap_err().into_service_error().is_message_not_inflight());
    sqs.delete_message().queue_url(&url).set_receipt_handle(first.receipt_handle).send().await.unwrap();
    let entry = DeleteMessageBatchRequestEntry::builder().id("0").set_receipt_handle(second.receipt_handle);
    let delete = sqs.delete_message_batch().queue_url(&url).entries(entry.build().unwrap());
    aws.fail("sqs:DeleteMessageBatch", Fault::partial_failure().times(1));
    assert_eq!(delete.clone().send().await.unwrap().failed.len(), 1);
    assert_eq!(aws.messages(QUEUE).len(), 1);
    assert_eq!(delete.send().await.unwrap().successful.len(), 1);
    assert!(aws.messages(QUEUE).is_empty());
}

#[tokio::test]
async fn an_instance_goes_once_its_hooks_are_answered_or_expire() {
    let aws = Aws::start();
    let asg = aws_sdk_autoscaling::Client::new(&aws.sdk_config().await);
    let id = aws.add_instance(Instance::new()).id;
    aws.put_hook(GROUP, Hook::terminate("backup").heartbeat(1).continues().route(Route::Nowhere));
    let hooks = asg.describe_lifecycle_hooks().auto_scaling_group_name(GROUP).send().await.unwrap();
    assert_eq!(
        hooks.lifecycle_hooks().iter().map(|hook| hook.heartbeat_timeout.unwrap()).collect::<Vec<_>>(),
        [300, 1]
    );

    let terminate = asg.terminate_instance_in_auto_scaling_group().instance_id(&id);
    terminate.should_decrement_desired_capacity(false).send().await.unwrap();
    assert_eq!(aws.hook_ended(&id, "backup").await.ending, Some(Ending::Expired));
    let members = asg.describe_auto_scaling_instances().instance_ids(&id).send().await.unwrap();
    assert_eq!(members.auto_scaling_instances()[0].lifecycle_state(), Some("Terminating:Wait"));
    let groups = asg.describe_auto_scaling_groups().send().await.unwrap();
    assert_eq!(groups.auto_scaling_groups()[0].instances()[0].instance_id(), Some(&*id));

    let heartbeat = asg.record_lifecycle_action_heartbeat().auto_scaling_group_name(GROUP).lifecycle_hook_name(HOOK);
    heartbeat.instance_id(&id).send().await.unwrap();
    let message: Value = aws.messages(QUEUE)[0].body.parse().unwrap();
    let token = message["LifecycleActionToken"].as_str().unwrap();
    assert!(aws.send_fixture("asg-terminate-sns", &id)["Message"].as_str().unwrap().contains(token));
    let complete = asg.complete_lifecycle_action().auto_scaling_group_name(GROUP).lifecycle_hook_name(HOOK);
    let complete = complete.lifecycle_action_token(token).lifecycle_action_result("CONTINUE");
    complete.clone().send().await.unwrap();
    assert!(complete.send().await.unwrap_err().message().unwrap().starts_with("No active Lifecycle Action found"));
    assert!(aws.action(&id, HOOK).heartbeats[0] < aws.released(&id).await);
    assert_eq!(aws.instance(&id).state, "terminated");
}

#[tokio::test]
async fn a_message_received_too_often_moves_to_the_dead_letter_queue() {
    let aws = Aws::start();
    let sqs = aws_sdk_sqs::Client::new(&aws.sdk_config().await);
    aws.add_queue("dead");
    let redrive = json!({"maxReceiveCount": 2, "deadLetterTargetArn": format!("arn:aws:sqs:{REGION}:{ACCOUNT}:dead")});
    aws.set_queue_attribute(QUEUE, "RedrivePolicy", &redrive.to_string());
    aws.send_raw("unwanted");
    for expected in [1, 1, 0] {
        let reply = sqs.receive_message().queue_url(aws.queue_url(QUEUE)).visibility_timeout(0).send().await.unwrap();
        assert_eq!(reply.messages().len(), expected);
    }
    assert_eq!(aws.messages("dead")[0].body, "unwanted");
}

#[tokio::test]
async fn an_instance_survives_the_warm_pool_and_returns_through_its_launch_hook() {
    let aws = Aws::start();
    let asg = aws_sdk_autoscaling::Client::new(&aws.sdk_config().await);
    let Instance { id, launched, .. } = aws.add_instance(Instance::new());
    aws.put_hook(GROUP, Hook::launch("ready").route(Route::EventBridge(QUEUE.into())));
    let complete = asg.complete_lifecycle_action().auto_scaling_group_name(GROUP).instance_id(&id);
    let complete = |hook| complete.clone().lifecycle_hook_name(hook).lifecycle_action_result("CONTINUE").send();
    let states = || (aws.instance(&id).state, aws.instance(&id).lifecycle);

    aws.to_warm_pool(&id);
    complete(HOOK).await.unwrap();
    assert_eq!(states(), ("stopped", "Warmed:Stopped"));
    aws.from_warm_pool(&id);
    assert_eq!(aws.messages(QUEUE)[1].body.parse::<Value>().unwrap()["detail"]["Origin"], "WarmPool");
    complete("ready").await.unwrap();
    assert_eq!(states(), ("running", "InService"));
    assert!(aws.instance(&id).launched > launched);
}

#[tokio::test]
async fn load_balancer_calls_are_paged_and_throttled_as_documented() {
    let aws = Aws::start();
    let v2 = aws_sdk_elasticloadbalancingv2::Client::new(&aws.sdk_config().await);
    (0..500).for_each(|number| aws.add_balancer(Balancer::target_group(&format!("group-{number}"))));
    let pages = v2.describe_target_groups().into_paginator().send().try_collect().await.unwrap();
    assert_eq!(pages.iter().map(|page| page.target_groups().len()).collect::<Vec<_>>(), [400, 100]);

    let scan = pages[0].target_groups().iter().map(|group| group.target_group_arn.clone());
    futures::future::join_all(scan.map(|arn| v2.describe_target_health().set_target_group_arn(arn).send())).await;
    let calls = aws.calls("elbv2:*");
    assert!(calls.iter().filter(|call| call.outcome == "ok").count() >= 40);
    assert!(calls.iter().any(|call| call.outcome == "Throttling"));
}

#[tokio::test]
async fn instances_are_filtered_and_paged() {
    let aws = Aws::start();
    let ec2 = RawClient(aws.url());
    let ours: Vec<_> = (0..12).map(|_| aws.add_instance(Instance::new().tag("team", "a&b"))).collect();
    aws.add_instance(Instance::new().cluster("other"));
    let filtered = async |name: &str, value: &str, more: &str| {
        ec2.ec2("DescribeInstances", &format!("Filter.1.Name={name}&Filter.1.Value.1={value}&{more}")).await.unwrap()
    };

    let (mut sizes, mut token) = (Vec::new(), Some(String::new()));
    while let Some(next) = token {
        let page = filtered("tag:team", "a%26b", &format!("MaxResults=5&NextToken={next}")).await;
        sizes.push(xml_texts(&page, "reservationId").len());
        token = xml_texts(&page, "nextToken").pop().map(String::from);
    }
    assert_eq!(sizes, [5, 5, 2]);
    let found = filtered("private-ip-address", &ours[3].ip, "").await;
    assert_eq!(xml_texts(&found, "instanceId"), [&ours[3].id]);
    let launched: jiff::Timestamp = xml_texts(&found, "launchTime")[0].parse().unwrap();
    assert_eq!(launched.as_second(), ours[3].launched.as_second());
    assert_eq!(xml_texts(&found, "name"), ["running"]);
    assert!(xml_texts(&found, "value").contains(&"a&amp;b"));
    assert!(xml_texts(&filtered("instance-id", "i-00000000", "").await, "instanceId").is_empty());
    let unknown = ec2.ec2("DescribeInstances", "InstanceId.1=i-00000000").await;
    assert_eq!(unknown.unwrap_err(), "InvalidInstanceID.NotFound");
}

#[tokio::test]
async fn targets_drain_port_by_port_in_both_kinds_of_balancer() {
    let aws = Aws::start();
    let config = aws.sdk_config().await;
    let id = aws.add_instance(Instance::new()).id;
    aws.add_balancer(Balancer::target_group("web").delay(300).target(&id).target_on(&id, 443));
    aws.add_balancer(Balancer::classic("old").delay(300).target(&id));

    let v2 = aws_sdk_elasticloadbalancingv2::Client::new(&config);
    let arn = v2.describe_target_groups().send().await.unwrap().target_groups()[0].target_group_arn.clone().unwrap();
    let states = async || {
        let health = v2.describe_target_health().target_group_arn(&arn).send().await.unwrap();
        let targets = health.target_health_descriptions().iter();
        targets.map(|it| it.target_health().unwrap().state().unwrap().to_string()).collect::<Vec<_>>()
    };
    let target = TargetDescription::builder().id(&id).port(443).build();
    v2.deregister_targets().target_group_arn(&arn).targets(target).send().await.unwrap();
    assert_eq!(states().await, ["healthy", "draining"]);
    aws.finish_draining("web");
    assert_eq!(states().await, ["healthy"]);
    aws.remove_balancer("web");
    assert_eq!(code(v2.describe_target_health().target_group_arn(&arn).send().await), "TargetGroupNotFound");

    let classic = aws_sdk_elasticloadbalancing::Client::new(&config);
    let listed = classic.describe_load_balancers().send().await.unwrap();
    let instance = listed.load_balancer_descriptions()[0].instances()[0].clone();
    classic
        .deregister_instances_from_load_balancer()
        .load_balancer_name("old")
        .instances(instance.clone())
        .send()
        .await
        .unwrap();
    let health = classic.describe_instance_health().load_balancer_name("old");
    assert_eq!(health.clone().send().await.unwrap().instance_states(), []);
    let health = health.instances(instance).send().await.unwrap();
    assert_eq!(health.instance_states()[0].state(), Some("InService"));
    let attributes = classic.describe_load_balancer_attributes().load_balancer_name("old").send().await.unwrap();
    assert_eq!(attributes.load_balancer_attributes.unwrap().connection_draining.unwrap().timeout, Some(300));
    assert_eq!(aws.registrations(&id), []);
}

#[tokio::test]
async fn commands_show_their_scripted_result_after_a_first_miss() {
    let aws = Aws::start();
    let ssm = RawClient(aws.url());
    let id = aws.add_instance(Instance::new()).id;
    aws.script("flush", Script { code: 3, stdout: "half".into(), ..Script::default() });
    let send = async || ssm.ssm("SendCommand", &json!({"DocumentName": "flush", "InstanceIds": [id]})).await;

    let command = json!({"CommandId": send().await.unwrap()["Command"]["CommandId"], "InstanceId": id});
    assert_eq!(ssm.ssm("GetCommandInvocation", &command).await.unwrap_err(), "InvocationDoesNotExist");
    let run = ssm.ssm("GetCommandInvocation", &command).await.unwrap();
    assert_eq!(json!([run["Status"], run["ResponseCode"], run["StandardOutputContent"]]), json!(["Failed", 3, "half"]));

    aws.fail("ssm:SendCommand", Fault::lose_reply().times(1));
    assert_eq!(send().await.unwrap_err(), "no answer");
    assert_eq!(aws.commands().len(), 2);
    aws.set_state(&id, "shutting-down");
    assert_eq!(send().await.unwrap_err(), "InvalidInstanceId");
}

#[tokio::test]
async fn calls_can_be_refused_held_throttled_and_cut_off() {
    let aws = Aws::start();
    let ec2 = RawClient(aws.url());
    let id = aws.add_instance(Instance::new()).id;
    let describe = || {
        let (ec2, form) = (ec2.clone(), format!("InstanceId.1={id}"));
        async move { ec2.ec2("DescribeInstances", &form).await }
    };

    aws.fail("ec2:*", Fault::error(403, "UnauthorizedOperation").containing(&id).times(1));
    assert_eq!(describe().await.unwrap_err(), "UnauthorizedOperation");
    let hang = aws.fail("ec2:*", Fault::hang());
    let held = tokio::spawn(describe());
    hang.struck(1).await;
    assert_eq!(aws.calls("ec2:*")[1].outcome, "pending");
    hang.clear();
    held.await.unwrap().unwrap();

    aws.stop();
    assert_eq!(describe().await.unwrap_err(), "no answer");
    aws.restart();
    aws.limit("ec2:*", 1, 0);
    assert_eq!(xml_texts(&describe().await.unwrap(), "instanceId"), [&id]);
    assert_eq!(describe().await.unwrap_err(), "RequestLimitExceeded");
    assert!(aws.calls("*").last().unwrap().throttled());
}

#[test]
fn fixtures_keep_the_distance_between_their_dates() {
    let event = fixture_at("health-retirement", "i-0123456789abcdef0", "2030-01-01T14:05:00Z".parse().unwrap());
    assert_eq!(event["time"], "2030-01-01T14:05:00Z");
    assert_eq!(event["detail"]["startTime"], "Tue, 15 Jan 2030 02:00:00 GMT");
    assert_eq!(event["resources"], json!(["i-0123456789abcdef0"]));
}

#[tokio::test]
async fn metadata_needs_a_live_token() {
    let (imds, http) = (Imds::start(&Instance::new()), http_client(None));
    let token = http.put(imds.url() + "/latest/api/token").header("x-aws-ec2-metadata-token-ttl-seconds", 600);
    let token = token.send().await.unwrap().text().await.unwrap();
    let status = async || {
        let request = http.get(imds.url() + "/latest/meta-data/spot/instance-action");
        request.header("x-aws-ec2-metadata-token", &token).send().await.unwrap().status()
    };
    assert_eq!(status().await, 404);
    imds.spot_warning(secs(120));
    assert_eq!(status().await, 200);
    imds.expire_tokens();
    assert_eq!(status().await, 401);
}

#[tokio::test]
async fn the_receiver_answers_in_turn_and_then_repeats() {
    let receiver = Receiver::start();
    receiver.replies([Reply::status(500), Reply::status(202)]);
    for expected in [500, 202, 202] {
        let response = http_client(None).post(receiver.url() + "/mute").body("[1]").send().await.unwrap();
        assert_eq!(response.status(), expected);
    }
    assert_eq!(receiver.received(3).await[2].json(), json!([1]));
}

#[tokio::test]
async fn moto_serves_the_same_account() {
    let moto = Moto::start().await;
    let queue =
        aws_sdk_sqs::Client::new(&moto.sdk_config().await).create_queue().queue_name(QUEUE).send().await.unwrap();
    assert_eq!(queue.queue_url.unwrap(), format!("{}/{ACCOUNT}/{QUEUE}", moto.url()));
}
