//! Standby: the instance keeps running, while its group launches another in its place.

use ebbtide_core::drain::Outcome;
use ebbtide_core::preconditions;
use tokio::sync::Mutex;

use super::groups::Groups;
use super::{AwsError, call};

/// Puts the instance in Standby, or takes it out.
pub async fn set(groups: &Groups, instance: &str, enter: bool) -> Result<Outcome, AwsError> {
    let enrolment = groups.enrolment(instance).await?;
    let group = match preconditions::standby(enter, enrolment.as_ref()) {
        Ok(enrolment) => &enrolment.group,
        Err(outcome) => return Ok(outcome),
    };
    let result = if enter {
        let request = groups.client.enter_standby().auto_scaling_group_name(group).instance_ids(instance);
        call("autoscaling", request.should_decrement_desired_capacity(false).send()).await.map(drop)
    } else {
        leave(groups, group, instance).await
    };
    match result {
        Err(error) if error.is_denial() || matches!(error.code.as_str(), "ValidationError" | "InvalidAction") => {
            Ok(Outcome::Refused(error.to_string()))
        }
        other => other.map(|()| Outcome::Done),
    }
}

/// Leaving Standby raises the group's desired capacity by one. If the replacement never launched, that is taken back, which
/// removes no instance. If it did, it stays: it may have pods by now, and Auto Scaling could pick any instance to remove.
async fn leave(groups: &Groups, group: &str, instance: &str) -> Result<(), AwsError> {
    // A halt gives many instances back at once, and each has to see the capacity that the one before it left.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let (_turn, client) = (ONE_AT_A_TIME.lock().await, &groups.client);
    let reply =
        call("autoscaling", client.describe_auto_scaling_groups().auto_scaling_group_names(group).send()).await?;
    let Some(found) = reply.auto_scaling_groups().first() else { return Ok(()) };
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
