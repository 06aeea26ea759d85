//! Checks that each of the cluster's Auto Scaling groups has a termination hook that the daemon will answer.

use aws_config::SdkConfig;
use aws_sdk_autoscaling::types::LifecycleHook;

use super::Report;
use super::report::some_of;
use crate::aws::groups::{Definition, EKS_HOOKS, is_ours};
use crate::config::Config;
use crate::setup::groups;

/// Returns the ARNs of the groups: those tagged for the cluster, and those that hold one of its `instances`.
pub async fn check(
    sdk: &SdkConfig,
    config: &Config,
    queue_arns: &[String],
    instances: &[String],
    report: &mut Report,
) -> Vec<String> {
    let client = aws_sdk_autoscaling::Client::new(sdk);
    let mut all = match groups::all(&client).await {
        Ok(all) => all,
        Err(error) => {
            report.unchecked("hooks", "the Auto Scaling groups", error);
            return Vec::new();
        }
    };
    all.retain(|group| {
        group.is_tagged_for(&config.cluster) || group.instances().any(|id| instances.iter().any(|ours| ours == id))
    });
    let mut hooked = Vec::new();
    for group in &all {
        let name = group.name();
        match groups::hooks(&client, name).await {
            Ok(hooks) => hooked.extend(judge(name, hooks, config, queue_arns, report).then(|| name.to_owned())),
            Err(error) => report.unchecked("hooks", &format!("the hooks of {name}"), error),
        }
    }
    if all.is_empty() {
        report.ok("hooks", "no Auto Scaling group belongs to this cluster");
    } else if !hooked.is_empty() {
        report.ok("hooks", format!("a termination hook protects {}", some_of(&hooked)));
    }
    all.iter().map(|group| group.arn().into()).collect()
}

/// Whether the group is protected. If not, the report says why.
fn judge(group: &str, hooks: Vec<LifecycleHook>, config: &Config, queue_arns: &[String], report: &mut Report) -> bool {
    let hooks: Vec<_> = hooks.into_iter().map(Definition::from).collect();
    let queue = queue_arns.first().and_then(|arn| arn.rsplit(':').next());
    let enroll = format!("ebbtide enroll --queue-name {} --group {group}", queue.unwrap_or("NAME"));
    match hooks.iter().find(|hook| is_ours(config, hook, &hooks)) {
        // With no target, or a topic, its messages come by a way that cannot be followed from here.
        Some(hook) if queue_arns.contains(&hook.target) || !hook.target.contains(":sqs:") || config.poll.is_some() => {
            return true;
        }
        Some(hook) => {
            let text = format!("{group}'s hook {} writes to another queue, {}", hook.name, hook.target);
            report.warn("hooks", text, format!("unless EventBridge brings it here too, run `{enroll}`"));
        }
        None if hooks.iter().any(|hook| EKS_HOOKS.contains(&hook.name.as_str())) => return true,
        None if hooks.is_empty() => {
            report.fail("hooks", format!("{group} has no termination hook, so a scale-in drains nothing"), enroll);
        }
        None => {
            let names: Vec<_> = hooks.iter().map(|hook| hook.name.clone()).collect();
            let text = format!("none of {group}'s termination hooks is ebbtide's to answer: {}", some_of(&names));
            report.fail("hooks", text, format!("name one in the config's `hooks`, or run `{enroll}`"));
        }
    }
    false
}
