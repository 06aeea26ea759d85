//! Whether a call to AWS is worth making, by what AWS has just said. Each function gives the effect's outcome if the
//! call is not to be made.

use ebbtide_sdk::{InstanceState, Terminate};

use crate::effect::Outcome;
use crate::hook::{Definition, Enrolment, Ownership};

/// ELB registers only running instances. `state` is `None` if EC2 does not know this one.
pub fn register(state: Option<&InstanceState>) -> Result<(), Outcome> {
    match state {
        Some(InstanceState::Running) => Ok(()),
        None | Some(InstanceState::ShuttingDown | InstanceState::Terminated) => Err(Outcome::Done),
        Some(state) => Err(Outcome::Failed(format!("the instance is {state}, and has to be running"))),
    }
}

/// Auto Scaling terminates only the members of a group.
pub fn terminate(enrolment: Option<&Enrolment>) -> Result<&Enrolment, Outcome> {
    match enrolment {
        None => Err(Outcome::Refused("the instance is in no Auto Scaling group".into())),
        Some(found) if found.state.starts_with("Terminat") && !found.is_retained() => Err(Outcome::Done),
        Some(found) if found.state == "EnteringStandby" => Err(Outcome::NotYet),
        Some(found) => Ok(found),
    }
}

/// Only an instance that is in service enters Standby, and only one that is there leaves it.
pub fn standby(enter: bool, enrolment: Option<&Enrolment>) -> Result<&Enrolment, Outcome> {
    match (enter, enrolment.map(|found| (found, found.state.as_str()))) {
        (true, Some((found, "InService"))) | (false, Some((found, "Standby"))) => Ok(found),
        (true, Some((_, "Standby" | "EnteringStandby"))) => Err(Outcome::Done),
        (true, Some((_, state))) => Err(Outcome::Refused(format!("Auto Scaling has the instance as {state}"))),
        (true, None) => Err(Outcome::Refused("the instance is in no Auto Scaling group".into())),
        (false, Some((_, "EnteringStandby"))) => Err(Outcome::NotYet),
        // It is back, or on its way out of the group.
        (false, _) => Err(Outcome::Done),
    }
}

/// An instance that is terminated before its drain needs a hook of ours to hold it. `hooks` are its group's.
pub fn terminate_with_hooks(how: &Terminate, hooks: &[Definition], ownership: &Ownership) -> Result<(), Outcome> {
    match !how.early || hooks.iter().any(|hook| hook.terminating && ownership.is_ours(hook, hooks)) {
        true => Ok(()),
        false => {
            Err(Outcome::Refused("its group has no termination hook of ebbtide's to hold it while it drains".into()))
        }
    }
}
