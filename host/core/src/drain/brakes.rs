//! What stops a drain where it is, whatever its plan says: an operator's pause, the lack of a good plan or of
//! a look-up, a policy's hold, and the ceiling on nodes out of service.

use std::fmt::{self, Display, Formatter};

use ebbtide_sdk::{NoticeKind, Plan};

use super::facts::Facts;
use super::outbox::Outbox;
use super::planning::Missing;
use crate::fleet::Slots;
use crate::notice::{is_drill, is_requested};
use crate::record::{Pause, takes_out_of_service};
use crate::view::Ceiling;

/// The ceiling unless the config sets one, in percent.
const USUAL_SHARE: u32 = 20;

/// Why a drain is held.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    Paused(Pause),
    /// A policy has failed, and no earlier plan was made from the same facts.
    NoPlan,
    /// At most this many nodes may be out of service.
    Ceiling(u32),
    /// The plan says so, for this reason.
    Policy(String),
    LookUp(Missing),
}

impl Hold {
    /// The reason of the `Held` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Paused(_) => "Paused",
            Self::NoPlan => "NoPlan",
            Self::Ceiling(_) => "Ceiling",
            Self::Policy(_) => "Policy",
            Self::LookUp(_) => "LookUp",
        }
    }
}

impl Display for Hold {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused(Pause { by, reason, .. }) if reason.is_empty() => write!(f, "paused by {by}"),
            Self::Paused(Pause { by, reason, .. }) => write!(f, "paused by {by}: {reason}"),
            Self::NoPlan => f.write_str("held until the policies give a good plan"),
            Self::Ceiling(limit) => write!(f, "held by the ceiling of {limit} on nodes out of service"),
            Self::Policy(reason) => write!(f, "held by a policy: {reason}"),
            Self::LookUp(missing) => write!(f, "held because {missing}"),
        }
    }
}

/// The pause, if one is in force and AWS is not about to act on this instance regardless.
pub fn await_resume(facts: &Facts, out: &mut Outbox) -> Option<Pause> {
    let pause = facts.cluster.brakes().pause.filter(|it| !it.until.is_some_and(|until| out.await_time(until)))?;
    let is_drill = facts.notices.iter().any(|it| is_drill(it.notice)) && !facts.is_sure_to_end();
    (pause.all || is_drill || !out.await_time(facts.horizon.deadline_is_near_at)).then_some(pause)
}

/// What holds the drain wherever it stands. `overdue` is a look-up that has failed, or is long in coming.
pub fn await_release(overdue: Option<Missing>, facts: &Facts, out: &mut Outbox) -> Option<Hold> {
    // A launch takes nothing out of service.
    let leaves = facts.state.is_open() && facts.notices.iter().any(|it| it.notice.kind != NoticeKind::LaunchHook);
    if let Some(pause) = leaves.then(|| await_resume(facts, out)).flatten() {
        return Some(Hold::Paused(pause));
    }
    let asked = facts.plan.as_ref().and_then(|plan| plan.hold.clone()).map(Hold::Policy);
    let by_plan = overdue.map(Hold::LookUp).or(asked).filter(|_| facts.is_unfinished());
    let hold = (leaves && facts.is_provisional).then_some(Hold::NoPlan).or(by_plan);
    hold.filter(|_| !out.await_time(facts.horizon.deadline_is_near_at))
}

/// Awaits room under the ceiling for a drain whose node is still in service.
pub fn await_room(plan: &Plan, slots: &mut Slots, facts: &Facts, out: &mut Outbox) -> Option<Hold> {
    let requested = facts.notices.iter().any(|it| is_requested(it.notice));
    if !takes_out_of_service(plan) || requested || out.await_time(facts.horizon.sure_at) {
        return None;
    }
    let limit = facts.cluster.brakes().ceiling.unwrap_or(Ceiling::Percent(USUAL_SHARE)).of(facts.cluster.fleet_size());
    if slots.await_room(facts.instance_id, limit, plan.priority, facts.times.planned.unwrap_or(facts.now)) {
        return None;
    }
    // The limit grows with the cluster. The first in line looks out for that, and wakes the next.
    out.needs().surroundings |= slots.is_first_below_ceiling(facts.instance_id);
    Some(Hold::Ceiling(limit))
}
