//! The least IAM policy that a config needs.

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use serde_json::{Value, json};
use url::Url;

use crate::config::Config;

const HEALTH_CHECKS: &str = "FindHealthChecks";
const CROSS_ZONE: &str = "FindCrossZoneBalancing";
const SURGE: &str = "Surge";
pub const TERMINATE_ACTION: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";
pub const SURGE_ACTIONS: [&str; 3] =
    ["autoscaling:EnterStandby", "autoscaling:ExitStandby", "autoscaling:SetDesiredCapacity"];

/// Actions that are needed on some resources.
#[derive(Clone, Debug)]
pub struct Grant {
    /// What they are for.
    pub purpose: &'static str,
    pub actions: Vec<&'static str>,
    pub resources: Vec<String>,
}

impl Grant {
    /// Whether it is only for what AWS says that it may do on the daemon's behalf.
    pub fn is_indirect(&self) -> bool {
        self.purpose.starts_with("Behind")
    }

    /// What is lost without it, if the daemon works all the same.
    pub fn loss(&self) -> Option<&'static str> {
        let replaced = "a node of a group with ELB health checks leaves its load balancers even if its drain may be \
            undone, and Auto Scaling may then replace it; and a request to terminate is refused";
        match self.purpose {
            HEALTH_CHECKS => Some(replaced),
            SURGE => Some("`ebbtide drain --terminate` fails unless it has `--surge 0` or `--decrement`"),
            CROSS_ZONE => Some("a zone's only target stays in a Network Load Balancer even if that crosses zones"),
            _ => None,
        }
    }
}

/// The ARN of the queue at `…/ACCOUNT/NAME`. Where the host does not name a region, it is `region`.
pub fn queue_arn(url: &Url, region: &str) -> String {
    let region = crate::aws::queue_region(url).unwrap_or(region);
    let mut path = url.path().trim_matches('/').rsplit('/');
    let (name, account) = (path.next().unwrap_or_default(), path.next().unwrap_or("*"));
    format!("arn:{}:sqs:{region}:{account}:{name}", partition(region))
}

fn partition(region: &str) -> &'static str {
    let special = [("cn-", "aws-cn"), ("us-gov-", "aws-us-gov"), ("eusc-", "aws-eusc")];
    special.into_iter().find(|(prefix, _)| region.starts_with(prefix)).map_or("aws", |(_, partition)| partition)
}

/// What the daemon needs under this config. `groups` are the names, with `*` for anything, of the groups it may act on.
pub fn grants(config: &Config, groups: &[String]) -> Vec<Grant> {
    grants_in(config, groups, "aws")
}

/// The partition of the environment's or the profile's region. The metadata service is not asked.
pub async fn local_partition() -> &'static str {
    let regions = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new());
    let region = regions.or_else(ProfileFileRegionProvider::new()).region().await;
    region.map_or("aws", |region| partition(region.as_ref()))
}

/// Like [`grants`], in the partition `fallback` if the config names no region.
pub fn grants_in(config: &Config, groups: &[String], fallback: &str) -> Vec<Grant> {
    if !config.uses_aws() {
        return Vec::new();
    }
    let region = config.aws.region.as_deref().unwrap_or("*");
    // A queue may be in another region or account than the instances, but not in another partition.
    let named = config.queues.iter().find_map(|queue| crate::aws::queue_region(&queue.url));
    let partition = named.or(config.aws.region.as_deref()).map_or(fallback, |region| partition(region));
    let queues = config.queues.iter().map(|queue| queue_arn(&queue.url, region));
    let queues: Vec<_> = queues.map(|arn| arn.replacen("arn:aws:", &format!("arn:{partition}:"), 1)).collect();
    let account = config.aws.account.as_deref().unwrap_or("*");
    let arn = |service: &str, resource: &str| format!("arn:{partition}:{service}:{region}:{account}:{resource}");
    let groups: Vec<_> = groups
        .iter()
        .map(|name| arn("autoscaling", &format!("autoScalingGroup:*:autoScalingGroupName/{name}")))
        .collect();
    // Describe calls cannot be narrowed to resources.
    let any = || vec!["*".to_owned()];
    let documents = ssm_documents(config, partition, region);

    let mut grants = Vec::from_iter((!queues.is_empty()).then(|| queue_grant(queues)));
    let mut grant = |wanted: bool, purpose, actions: &[&'static str], resources: Vec<String>| {
        if wanted {
            grants.push(Grant { purpose, actions: actions.into(), resources });
        }
    };
    let find =
        ["ec2:DescribeInstances", "autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks"];
    grant(true, "FindInstances", &find, any());
    let answer = ["autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction"];
    grant(true, "AnswerHooks", &answer, groups.clone());
    grant(config.allow.terminate, "Terminate", &[TERMINATE_ACTION], groups.clone());
    grant(config.allow.terminate, SURGE, &SURGE_ACTIONS, groups);

    let balancers = &config.load_balancers;
    let find = [
        "elasticloadbalancing:DescribeTargetGroups",
        "elasticloadbalancing:DescribeTargetGroupAttributes",
        "elasticloadbalancing:DescribeTargetHealth",
    ];
    grant(balancers.target_groups, "FindTargets", &find, any());
    grant(balancers.target_groups, CROSS_ZONE, &["elasticloadbalancing:DescribeLoadBalancerAttributes"], any());
    // Registering is how a drain that is called off is undone.
    let change = ["elasticloadbalancing:DeregisterTargets", "elasticloadbalancing:RegisterTargets"];
    grant(balancers.target_groups, "MoveTargets", &change, vec![arn("elasticloadbalancing", "targetgroup/*")]);
    let find = [
        "elasticloadbalancing:DescribeLoadBalancers",
        "elasticloadbalancing:DescribeLoadBalancerAttributes",
        "elasticloadbalancing:DescribeInstanceHealth",
    ];
    grant(balancers.classic, "FindClassicMembers", &find, any());
    let change = [
        "elasticloadbalancing:DeregisterInstancesFromLoadBalancer",
        "elasticloadbalancing:RegisterInstancesWithLoadBalancer",
    ];
    grant(balancers.classic, "MoveClassicMembers", &change, vec![arn("elasticloadbalancing", "loadbalancer/*")]);
    grant(
        balancers.target_groups || balancers.classic || config.allow.terminate,
        HEALTH_CHECKS,
        &["autoscaling:DescribeAutoScalingGroups"],
        any(),
    );
    // ebbtide never makes these calls, but ELB's guide lists them as needed by whoever makes the ones above.
    let behind = ["ec2:DescribeInternetGateways", "ec2:DescribeSubnets", "ec2:DescribeVpcs"];
    grant(balancers.target_groups, "BehindTargetGroups", &behind, any());
    let behind = [
        "ec2:DescribeAccountAttributes",
        "ec2:DescribeClassicLinkInstances",
        "ec2:DescribeSecurityGroups",
        "ec2:DescribeVpcClassicLink",
    ];
    grant(balancers.classic, "BehindClassicBalancers", &behind, any());

    let runs_commands = !documents.is_empty();
    grant(runs_commands, "RunDocuments", &["ssm:SendCommand"], [documents, vec![arn("ec2", "instance/*")]].concat());
    let follow = ["ssm:GetCommandInvocation", "ssm:ListCommandInvocations", "ssm:CancelCommand"];
    grant(runs_commands, "FollowCommands", &follow, any());
    grants
}

/// What it takes to read these queues. The actions also cover the batch forms of the calls.
pub(super) fn queue_grant(arns: Vec<String>) -> Grant {
    let actions = vec!["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility"];
    Grant { purpose: "ReadNotices", actions, resources: arns }
}

fn ssm_documents(config: &Config, partition: &str, region: &str) -> Vec<String> {
    let names = config.actions.values().filter_map(|action| action.document.as_deref());
    // Any account, because AWS's own documents have none.
    let arn = |name: &str| format!("arn:{partition}:ssm:{region}:*:document/{name}");
    let arns = names.map(|name| if name.starts_with("arn:") { name.into() } else { arn(name) });
    arns.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// What `ebbtide doctor` reads, beyond the daemon's needs.
pub fn doctor_grant() -> Grant {
    let actions = vec![
        "sqs:GetQueueAttributes",
        "events:ListRuleNamesByTarget",
        "events:DescribeRule",
        "events:ListTargetsByRule",
        "sns:ListSubscriptionsByTopic",
        "autoscaling:DescribeAutoScalingGroups",
        "iam:GetRole",
        "iam:SimulatePrincipalPolicy",
    ];
    Grant { purpose: "Doctor", actions, resources: vec!["*".into()] }
}

/// The policy document.
pub fn policy(grants: &[Grant]) -> Value {
    let statement = |grant: &Grant| json!({"Sid": grant.purpose, "Effect": "Allow", "Action": grant.actions, "Resource": grant.resources});
    json!({"Version": "2012-10-17", "Statement": grants.iter().map(statement).collect::<Vec<_>>()})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_queue_url_gives_its_arn() {
        for (url, arn) in [
            ("https://sqs.eu-west-1.amazonaws.com/1/q", "arn:aws:sqs:eu-west-1:1:q"),
            ("https://sqs.cn-north-1.amazonaws.com.cn/1/q/", "arn:aws-cn:sqs:cn-north-1:1:q"),
            ("https://us-gov-west-1.queue.amazonaws.com/1/q", "arn:aws-us-gov:sqs:us-gov-west-1:1:q"),
            ("https://vpce-1.sqs.eu-west-2.vpce.amazonaws.com/1/q.fifo", "arn:aws:sqs:eu-west-2:1:q.fifo"),
            ("http://127.0.0.1:4566/1/q", "arn:aws:sqs:us-east-2:1:q"),
        ] {
            assert_eq!(queue_arn(&url.parse().unwrap(), "us-east-2"), arn);
        }
    }
}
