//! Standby: the instance keeps running, while its group launches another in its place.

use std::collections::BTreeSet;

use aws_sdk_autoscaling::types::AutoScalingGroup;
use ebbtide_core::drain::Outcome;
use ebbtide_core::preconditions;
use tokio::sync::Mutex;

use super::groups::Groups;
use super::{AwsError, call};

/// Puts the instance in Standby, unless that would take it out of one of the load balancers `last_in`.
pub async fn enter(groups: &Groups, instance: &str, last_in: &BTreeSet<String>) -> Result<Outcome, AwsError> {
    change(groups, instance, true, |group| async move {
        let found = if last_in.is_empty() { None } else { describe(groups, &group).await? };
        let attached = found.map(|it| [it.load_balancer_names(), it.target_group_arns()].concat()).unwrap_or_default();
        if let Some(balancer) = attached.iter().find(|name| last_in.contains(*name)) {
            return Ok(Outcome::Refused(format!("Standby would leave {balancer} without a healthy target")));
        }
        let request = groups.client.enter_standby().auto_scaling_group_name(group).instance_ids(instance);
        call("autoscaling", request.should_decrement_desired_capacity(false).send()).await.map(|_| Outcome::Done)
    })
    .await
}

pub async fn exit(groups: &Groups, instance: &str) -> Result<Outcome, AwsError> {
    change(
        groups,
        instance,
        false,
        |group| async move { leave(groups, &group, instance).await.map(|()| Outcome::Done) },
    )
    .await
}

/// Calls `work` with the instance's group, if its lifecycle state calls for that.
async fn change<F: Future<Output = Result<Outcome, AwsError>>>(
    groups: &Groups,
    instance: &str,
    enter: bool,
    work: impl FnOnce(String) -> F,
) -> Result<Outcome, AwsError> {
    let enrolment = groups.enrolment(instance).await?;
    let result = match preconditions::standby(enter, enrolment.as_ref()) {
        Ok(enrolment) => work(enrolment.group.clone()).await,
        Err(outcome) => Ok(outcome),
    };
    match result {
        Err(error) if error.is_denial() || matches!(error.code.as_str(), "ValidationError" | "InvalidAction") => {
            Ok(Outcome::Refused(error.to_string()))
        }
        other => other,
    }
}

async fn describe(groups: &Groups, group: &str) -> Result<Option<AutoScalingGroup>, AwsError> {
    let request = groups.client.describe_auto_scaling_groups().auto_scaling_group_names(group);
    Ok(call("autoscaling", request.send()).await?.auto_scaling_groups.unwrap_or_default().pop())
}

/// Leaving Standby raises the group's desired capacity by one. If the replacement never launched, that is taken back, which
/// removes no instance. If it did, it stays: it may have pods by now, and Auto Scaling could pick any instance to remove.
async fn leave(groups: &Groups, group: &str, instance: &str) -> Result<(), AwsError> {
    // A halt gives many instances back at once, and each has to see the capacity that the one before it left.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let (_turn, client) = (ONE_AT_A_TIME.lock().await, &groups.client);
    let Some(found) = describe(groups, group).await? else { return Ok(()) };
    let members = found.instances().iter().filter(|member| {
        member
            .lifecycle_state()
            .is_some_and(|state| state.as_str() == "InService" || state.as_str().starts_with("Pending"))
    });
    let counted = members.count() as i32;
    // Weights and vCPUs make capacity something other than a count of instances, and such a group is not resized.
    let by_count = found.desired_capacity_type().is_none_or(|unit| unit == "units")
        && found.instances().iter().all(|member| member.weighted_capacity().is_none());
    let desired = found.desired_capacity().unwrap_or_default();
    let resize = async |size| {
        call("autoscaling", client.set_desired_capacity().auto_scaling_group_name(group).desired_capacity(size).send())
            .await
    };
    // A group at its maximum has to make room first, and one at its minimum cannot.
    let (vacant, at_maximum) = (by_count && counted < desired, found.max_size() == Some(desired));
    if vacant && at_maximum {
        resize(desired - 1).await?;
    }
    call("autoscaling", client.exit_standby().auto_scaling_group_name(group).instance_ids(instance).send()).await?;
    if vacant && !at_maximum {
        resize(desired).await?;
    }
    Ok(())
}
