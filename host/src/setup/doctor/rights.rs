//! Checks the daemon's IAM rights, without using any that change something.

use std::collections::BTreeSet;

use aws_config::SdkConfig;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Report;
use super::report::some_of;
use crate::aws::client::{Client, EC2};
use crate::aws::iam::Iam;
use crate::aws::{AwsError, call};
use crate::config::Config;
use crate::setup::iam::grants;

const FIX: &str = "attach what `ebbtide iam-policy --config FILE` prints";

/// The role behind an assumed-role session; any other ARN as it is.
fn principal(caller: &str) -> String {
    let session = caller.split_once(":assumed-role/").and_then(|(head, rest)| Some((head, rest.split('/').next()?)));
    session.map_or(caller.into(), |(head, role)| format!("{}:role/{role}", head.replacen(":sts:", ":iam:", 1)))
}

/// Asks IAM's simulator about `role`, or else the caller. `groups` are the ARNs of the cluster's groups.
pub async fn check(
    sdk: &SdkConfig,
    config: &Config,
    caller: &str,
    role: Option<String>,
    groups: &[String],
    report: &mut Report,
) {
    let is_caller = role.is_none();
    let who = role.unwrap_or_else(|| principal(caller));
    // The simulator takes resources literally, so the wildcards of the printed policy are filled in.
    let mut config = config.clone();
    config.aws.region = sdk.region().map(ToString::to_string);
    config.aws.account = config.aws.account.or_else(|| who.split(':').nth(4).map(String::from));
    match simulate(sdk, &config, &who, groups).await {
        Ok(Denied { by_role, .. }) if !by_role.is_empty() => {
            report.fail("iam", format!("{who} may not call {}", some_of(&Vec::from_iter(by_role))), FIX);
        }
        Ok(Denied { by_organisation, .. }) if !by_organisation.is_empty() => {
            let text = format!("a service control policy may forbid {}", some_of(&Vec::from_iter(by_organisation)));
            report.warn(
                "iam",
                text,
                "check your organisation's policies; IAM's simulator misjudges those with conditions",
            );
        }
        Ok(Denied { indirect, .. }) if !indirect.is_empty() => {
            let actions = some_of(&Vec::from_iter(indirect));
            report.warn("iam", format!("{who} may not call {actions}, which ELB's guide asks of its callers"), FIX);
        }
        Ok(_) => report.ok("iam", format!("{who} may make every call")),
        Err(error) => {
            let denied = if is_caller { try_reads(sdk, &config).await } else { Vec::new() };
            if !denied.is_empty() {
                report.fail("iam", format!("{who} may not call {}", some_of(&denied)), FIX);
            }
            report.unchecked("iam", if is_caller { "the calls that change something" } else { &who }, error);
        }
    }
}

/// The actions that the simulator refuses.
#[derive(Default)]
struct Denied {
    by_role: BTreeSet<String>,
    by_organisation: BTreeSet<String>,
    indirect: BTreeSet<String>,
}

async fn simulate(sdk: &SdkConfig, config: &Config, who: &str, groups: &[String]) -> Result<Denied, AwsError> {
    let (iam, mut denied) = (Iam::new(sdk), Denied::default());
    let region = config.aws.region.as_deref().unwrap_or_default();
    for grant in grants(config, &["*".into()]) {
        let indirect = grant.is_indirect();
        let on_groups = grant.actions[0].starts_with("autoscaling:") && grant.resources != ["*"] && !groups.is_empty();
        let resources = if on_groups { groups.to_vec() } else { grant.resources };
        let results = iam.simulate(who, &grant.actions, &resources, region).await?;
        for result in results.into_iter().filter(|result| !result.is_allowed()) {
            let set = match (indirect, result.is_denied_by_organisation()) {
                (true, _) => &mut denied.indirect,
                (_, true) => &mut denied.by_organisation,
                _ => &mut denied.by_role,
            };
            set.insert(result.action);
        }
    }
    Ok(denied)
}

/// Makes one read of each service, and returns those that were denied.
async fn try_reads(sdk: &SdkConfig, config: &Config) -> Vec<String> {
    let mut denied = Vec::new();
    let mut note = |action: &str, error: Option<AwsError>| {
        denied.extend(error.filter(AwsError::is_denial).map(|_| action.to_owned()));
    };
    let read = Client::new(sdk, EC2).call::<IgnoredAny>("DescribeInstances", json!({"MaxResults": 5})).await;
    note("ec2:DescribeInstances", read.err());
    let read = aws_sdk_autoscaling::Client::new(sdk).describe_auto_scaling_instances().max_records(1).send();
    note("autoscaling:DescribeAutoScalingInstances", call("autoscaling", read).await.err());
    if config.load_balancers.target_groups {
        let read = aws_sdk_elasticloadbalancingv2::Client::new(sdk).describe_target_groups().page_size(1).send();
        note("elasticloadbalancing:DescribeTargetGroups", call("elbv2", read).await.err());
    }
    if config.load_balancers.classic {
        let read = aws_sdk_elasticloadbalancing::Client::new(sdk).describe_load_balancers().page_size(1).send();
        note("elasticloadbalancing:DescribeLoadBalancers", call("elb", read).await.err());
    }
    denied
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_checked_as_its_role() {
        assert_eq!(principal("arn:aws:sts::1:assumed-role/drain/pod-7"), "arn:aws:iam::1:role/drain");
        assert_eq!(principal("arn:aws:iam::1:user/ci"), "arn:aws:iam::1:user/ci");
    }
}
