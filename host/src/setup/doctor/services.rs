//! Makes one real read of each service that the daemon calls, because IAM's simulator knows nothing of the network.

use aws_config::SdkConfig;
use futures::FutureExt;
use futures::future::join_all;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Report;
use super::rights::FIX;
use crate::aws::call;
use crate::aws::client::{Client, EC2, SSM};
use crate::config::Config;

/// `as_daemon` says that the caller's rights are the daemon's. SQS is read with the queue's checks.
pub async fn check(sdk: &SdkConfig, config: &Config, as_daemon: bool, report: &mut Report) {
    let thin = |service, action, parameters| async move {
        Client::new(sdk, service).call::<IgnoredAny>(action, parameters).await.err()
    };
    let groups = aws_sdk_autoscaling::Client::new(sdk).describe_auto_scaling_instances().max_records(1).send();
    let targets = aws_sdk_elasticloadbalancingv2::Client::new(sdk).describe_target_groups().page_size(1).send();
    let classic = aws_sdk_elasticloadbalancing::Client::new(sdk).describe_load_balancers().page_size(1).send();
    let (balancers, runs_commands) = (&config.load_balancers, config.actions.values().any(|it| it.document.is_some()));
    let reads = [
        (true, "ec2:DescribeInstances", thin(EC2, "DescribeInstances", json!({"MaxResults": 5})).boxed()),
        (true, "autoscaling:DescribeAutoScalingInstances", call("autoscaling", groups).map(Result::err).boxed()),
        (
            balancers.target_groups,
            "elasticloadbalancing:DescribeTargetGroups",
            call("elbv2", targets).map(Result::err).boxed(),
        ),
        (
            balancers.classic,
            "elasticloadbalancing:DescribeLoadBalancers",
            call("elb", classic).map(Result::err).boxed(),
        ),
        (
            runs_commands,
            "ssm:ListCommandInvocations",
            thin(SSM, "ListCommandInvocations", json!({"MaxResults": 1})).boxed(),
        ),
    ];
    let wanted = reads.into_iter().filter(|(is_used, ..)| *is_used);
    let mut answered = Vec::new();
    for (action, error) in join_all(wanted.map(async |(_, action, read)| (action, read.await))).await {
        let (service, _) = action.split_once(':').unwrap_or_default();
        match error {
            Some(error) if error.is_denial() && as_daemon => {
                report.fail("services", format!("the daemon may not call {action}: {error}"), FIX);
            }
            Some(error) if !error.is_denial() && !error.is_throttle() => {
                let fix = format!("give the pods a way to {service}: a NAT gateway, a proxy or a VPC endpoint");
                report.fail("services", format!("{action} does not work: {error}"), fix);
            }
            _ => answered.push(service),
        }
    }
    answered.dedup();
    if !answered.is_empty() {
        report.ok("services", format!("answered from here: {}", answered.join(", ")));
    }
}
