//! The daemon against moto, so that somebody else's reading of SQS, EC2, SSM and both ELB APIs checks the stand-in's.

use aws_config::SdkConfig;
use aws_sdk_elasticloadbalancing as elb;
use aws_sdk_elasticloadbalancingv2 as elbv2;
use aws_sdk_elasticloadbalancingv2::types::{ProtocolEnum, TargetDescription, TargetHealthStateEnum};
use aws_sdk_sqs::types::QueueAttributeName;
use ebbtide_tests::*;

async fn launch(raw: &RawClient, cluster: &str) -> String {
    let form = format!(
        "ImageId=ami-12c6146b&MinCount=1&MaxCount=1&TagSpecification.1.ResourceType=instance\
         &TagSpecification.1.Tag.1.Key=kubernetes.io/cluster/{cluster}&TagSpecification.1.Tag.1.Value=owned"
    );
    xml_texts(&raw.ec2("RunInstances", &form).await.unwrap(), "instanceId")[0].into()
}

/// Returns its ARN.
async fn target_group(sdk: &SdkConfig, raw: &RawClient, ids: [&str; 2]) -> String {
    let vpcs = raw.ec2("DescribeVpcs", "").await.unwrap();
    let client = elbv2::Client::new(sdk);
    let request = client.create_target_group().name("web").protocol(ProtocolEnum::Http).port(80);
    let created = request.vpc_id(xml_texts(&vpcs, "vpcId")[0]).send().await.unwrap();
    let arn = created.target_groups()[0].target_group_arn().unwrap();
    let targets = ids.map(|id| TargetDescription::builder().id(id).port(30_080).build());
    client.register_targets().target_group_arn(arn).set_targets(Some(targets.into())).send().await.unwrap();
    arn.into()
}

async fn classic(sdk: &SdkConfig, ids: [&str; 2]) {
    let client = elb::Client::new(sdk);
    let listener = elb::types::Listener::builder().protocol("tcp").load_balancer_port(80).instance_port(30_080);
    let request = client.create_load_balancer().load_balancer_name("old").listeners(listener.build().unwrap());
    request.availability_zones(format!("{REGION}a")).send().await.unwrap();
    let instances = ids.map(|id| elb::types::Instance::builder().instance_id(id).build());
    let request = client.register_instances_with_load_balancer().load_balancer_name("old");
    request.set_instances(Some(instances.into())).send().await.unwrap();
}

/// Whether the instance is registered with the target group, and with the classic load balancer.
async fn registered(sdk: &SdkConfig, group: &str, id: &str) -> [bool; 2] {
    let health = elbv2::Client::new(sdk).describe_target_health().target_group_arn(group).send().await.unwrap();
    let in_group = health.target_health_descriptions().iter().any(|it| {
        it.target().unwrap().id() == Some(id)
            && it.target_health().unwrap().state() == Some(&TargetHealthStateEnum::Healthy)
    });
    let listed = elb::Client::new(sdk).describe_load_balancers().send().await.unwrap();
    [in_group, listed.load_balancer_descriptions()[0].instances().iter().any(|it| it.instance_id() == Some(id))]
}

#[tokio::test]
async fn a_node_is_drained_restored_and_removed_against_moto() {
    let (stack, moto) = tokio::join!(Stack::start(), Moto::start());
    let (sdk, raw) = (moto.sdk_config().await, RawClient(moto.url()));
    let (id, peer, foreign) = (launch(&raw, CLUSTER).await, launch(&raw, CLUSTER).await, launch(&raw, "other").await);
    let group = target_group(&sdk, &raw, [&id, &peer]).await;
    classic(&sdk, [&id, &peer]).await;
    let sqs = aws_sdk_sqs::Client::new(&sdk);
    let queue = sqs.create_queue().queue_name(QUEUE).send().await.unwrap().queue_url.unwrap();
    // A second on, as a notice from before its instance's launch is stale and events carry whole seconds.
    let send = async |sample: &str, id: &str| {
        let body = fixture_at(sample, id, jiff::Timestamp::now() + secs(1)).to_string();
        sqs.send_message().queue_url(&queue).message_body(body).send().await.unwrap();
    };
    let node = Node::on("a", Instance { id: id.clone(), ..Instance::new() });
    stack.cluster.join(&node).await;
    stack.cluster.pod(Pod::new("web").on(&node)).await;
    let launch = stack.daemon().config(&format!("[[queue]]\nurl = '{queue}'")).env("AWS_ENDPOINT_URL", moto.url());
    let daemon = launch.start().await;

    stack.cluster.patch("nodes/a", json!({"metadata": {"annotations": {"ebbtide.dev/drain": "force"}}})).await;
    stack.phase(&id, "Completed").await;
    assert_eq!(registered(&sdk, &group, &id).await, [false, false]);
    stack.cluster.patch("nodes/a", json!({"metadata": {"annotations": {"ebbtide.dev/drain": null}}})).await;
    stack.phase(&id, "Cancelled").await;
    assert_eq!(registered(&sdk, &group, &id).await, [true, true]);

    // Only its tags can tell that the peer, which has no Node, is ours.
    for instance in [&id, &peer, &foreign] {
        send(if *instance == peer { "health-retirement" } else { "spot-terminate" }, instance).await;
    }
    stack.phase(&peer, "Scheduled").await;
    stack.drain_until(&id, |drain| drain["status"]["cause"] == "spot" && drain["status"]["phase"] == "Completed").await;
    daemon.metric_reaches(r#"ebbtide_notices_total{decision="another"}"#, 1.0).await;
    assert_eq!(registered(&sdk, &group, &id).await, [false, false]);
    assert_eq!(registered(&sdk, &group, &peer).await, [true, true]);

    raw.ec2("TerminateInstances", &format!("InstanceId.1={id}")).await.unwrap();
    send("state-terminated", &id).await;
    stack.cluster.gone("nodes/a").await;
    eventually("every message has been deleted", || async {
        let request = sqs.get_queue_attributes().queue_url(&queue).attribute_names(QueueAttributeName::All);
        let attributes = request.send().await.unwrap().attributes.unwrap();
        attributes.iter().filter(|(name, _)| name.as_str().starts_with("Approximate")).all(|(_, count)| count == "0")
    })
    .await;
    assert_eq!(stack.aws.calls("*").len(), 0);
}

#[tokio::test]
async fn an_ssm_command_is_sent_and_followed_against_moto() {
    let (stack, moto) = tokio::join!(Stack::start(), Moto::start());
    let (node, raw) = (stack.node("a").await, RawClient(moto.url()));
    // moto loads a service at its first call, which can take longer than the daemon waits.
    raw.ssm("ListCommands", &json!({})).await.unwrap();
    let config = "[actions.flush]\ntype = 'ssm'\ndocument = 'AWS-RunShellScript'\nparameters = { commands = ['sync'] }";
    let launch = stack.daemon().config(config).settings(&crate::action_runs::run("flush", ""));
    let daemon = launch.env("AWS_ENDPOINT_URL_SSM", moto.url()).start().await;

    stack.cluster.patch("nodes/a", json!({"metadata": {"annotations": {"ebbtide.dev/drain": "true"}}})).await;

    daemon.metric_reaches(r#"ebbtide_actions_total{action="flush",outcome="ok"}"#, 1.0).await;
    let command = &raw.ssm("ListCommands", &json!({})).await.unwrap()["Commands"][0];
    assert_eq!(command["InstanceIds"], json!([node.id]));
    assert_eq!(command["Parameters"], json!({"commands": ["sync"]}));
}
