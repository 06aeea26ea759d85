//! Standby: the instance keeps running, while its group launches another in its place.

use ebbtide_core::drain::Outcome;
use ebbtide_core::group::Surplus;
use ebbtide_core::preconditions;
use tokio::sync::Mutex;

use super::groups::Groups;
use super::{AwsError, call};

/// A halt gives many instances back at once. A new desired capacity is worked out from the one that was read, so none of
/// these calls may come in between.
static RESIZING: Mutex<()> = Mutex::const_new(());

fn outcome<T>(result: Result<T, AwsError>) -> Result<Outcome, AwsError> {
    match result {
        Err(error) if error.is_denial() || matches!(error.code.as_str(), "ValidationError" | "InvalidAction") => {
            Ok(Outcome::Refused(error.to_string()))
        }
        other => other.map(|_| Outcome::Done),
    }
}

pub async fn enter(groups: &Groups, instance: &str) -> Result<Outcome, AwsError> {
    let group = match preconditions::standby(true, groups.enrolment(instance).await?.as_ref()) {
        Ok(enrolment) => enrolment.group.clone(),
        Err(outcome) => return Ok(outcome),
    };
    let request = groups.client.enter_standby().auto_scaling_group_name(group).instance_ids(instance);
    outcome(call("autoscaling", request.should_decrement_desired_capacity(false).send()).await)
}

pub async fn exit(groups: &Groups, instance: &str) -> Result<Outcome, AwsError> {
    let group = match preconditions::standby(false, groups.enrolment(instance).await?.as_ref()) {
        Ok(enrolment) => enrolment.group.clone(),
        Err(outcome) => return Ok(outcome),
    };
    let _turn = RESIZING.lock().await;
    let request = groups.client.exit_standby().auto_scaling_group_name(group).instance_ids(instance);
    outcome(call("autoscaling", request.send()).await)
}

/// The desired capacity is lowered only where that closes an open place. Otherwise Auto Scaling would pick the instance.
pub async fn shrink(groups: &Groups, group: &str, surplus: &Surplus) -> Result<Outcome, AwsError> {
    let _turn = RESIZING.lock().await;
    match (surplus, groups.describe(group).await?) {
        (Surplus::Instance(id), Some(found)) if found.active().any(|active| active == id) => {
            outcome(groups.terminate(id, true).await)
        }
        (Surplus::Vacancy, Some(found)) if found.has_vacancy() => {
            let request = groups.client.set_desired_capacity().auto_scaling_group_name(group);
            outcome(call("autoscaling", request.desired_capacity(found.desired as i32 - 1).send()).await)
        }
        _ => Ok(Outcome::NotYet),
    }
}
