//! What stops a drain where it is, whatever its plan says: an operator's pause, the lack of a good plan or of
//! a look-up, a policy's hold, and the ceiling on nodes out of service.

use std::fmt::{self, Display, Formatter};

use ebbtide_sdk::{Duration, NoticeKind, Plan};
use serde::{Deserialize, Serialize};

use super::lookups::{self, Missing};
use super::state::takes_out_of_service;
use super::{Context, Reason, Task, certainty};
use crate::record::{ConditionType, Pause, Phase};

/// The ceiling unless the config sets one, in percent.
const USUAL_SHARE: u32 = 20;

/// What the operator has set for all drains.
#[derive(Clone, Debug, Default)]
pub struct Brakes {
    pub pause: Option<Pause>,
    /// The config's, if it sets one.
    pub ceiling: Option<Ceiling>,
}

/// The most nodes that may be out of service: `"20%"`, or a count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub enum Ceiling {
    Percent(u32),
    Count(u32),
}

impl TryFrom<serde_json::Value> for Ceiling {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
        // Helm hands every number on as a float.
        let count = |text: &str| text.trim().trim_end_matches(".0").parse().ok();
        let ceiling = match text.strip_suffix('%') {
            Some(percent) => count(percent).filter(|percent| (1..=100).contains(percent)).map(Self::Percent),
            None => count(&text).filter(|count| *count > 0).map(Self::Count),
        };
        ceiling.ok_or("must be a share of the nodes from \"1%\" to \"100%\", or a count of 1 or more")
    }
}

impl From<Ceiling> for String {
    fn from(ceiling: Ceiling) -> Self {
        match ceiling {
            Ceiling::Percent(percent) => format!("{percent}%"),
            Ceiling::Count(count) => count.to_string(),
        }
    }
}

impl Ceiling {
    fn of(self, nodes: u32) -> u32 {
        match self {
            Self::Percent(percent) => (nodes.saturating_mul(percent) / 100).max(1),
            Self::Count(count) => count,
        }
    }
}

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
    fn reason(&self) -> &'static str {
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
pub fn await_resume(cx: &mut Context) -> Option<Pause> {
    let pause = cx.view.surroundings.brakes().pause.filter(|it| !it.until.is_some_and(|until| cx.await_time(until)))?;
    let is_drill = cx.notices().any(|(_, it)| certainty::is_drill(it)) && !certainty::is_sure_to_end(cx);
    (pause.all || is_drill || !certainty::await_imminence(cx)).then_some(pause)
}

/// Finds out whether the drain is held wherever it stands, and stops its clock while it is, or has given up its turn.
pub fn follow(cx: &mut Context) {
    // A launch takes nothing out of service.
    let leaves = cx.state().is_open() && cx.notices().any(|(_, notice)| notice.kind != NoticeKind::LaunchHook);
    cx.hold = if leaves { await_resume(cx).map(Hold::Paused) } else { None };
    if cx.hold.is_none() && leaves && cx.status.provisional && !certainty::await_imminence(cx) {
        cx.hold = Some(Hold::NoPlan);
    }
    let overdue = lookups::await_overdue(cx).map(Hold::LookUp);
    let asked = cx.status.plan.as_ref().and_then(|plan| plan.hold.clone()).map(Hold::Policy);
    if let Some(hold) =
        overdue.or(asked).filter(|_| cx.hold.is_none() && cx.state().is_open() && !cx.state().is_finished())
        && !certainty::await_imminence(cx)
    {
        cx.hold = Some(hold);
    }
    cx.out.held = cx.hold.is_some();
    let stopped = cx.hold.is_some() || cx.status.times.yielded.is_some();
    match (cx.status.times.paused, stopped && cx.status.is_running()) {
        (None, true) => cx.status.times.paused = Some(cx.now),
        (Some(since), false) => {
            (cx.status.times.paused, cx.status.extended) = (None, cx.status.extended + (cx.now - since));
            // Pods do not wait for a cordon that keeps failing, but failures from before the hold say nothing of now.
            if cx.node().is_some_and(|node| !node.cordoned) && !cx.tasks.get(&Task::Mark).under_way {
                cx.tasks.forget(|task| *task == Task::Mark);
            }
        }
        _ => return,
    }
    cx.writer.hurry();
}

/// Awaits room under the ceiling for a drain that is about to take its node out of service, and says what holds it.
pub fn await_room(plan: &Plan, cx: &mut Context) -> Option<Hold> {
    let requested = cx.notices().any(|(_, notice)| notice.kind == NoticeKind::Request || certainty::is_drill(notice));
    if !takes_out_of_service(plan) || requested || cx.status.is_out_of_service() || certainty::await_end(cx) {
        return None;
    }
    let cluster = cx.view.surroundings;
    let limit = cluster.brakes().ceiling.unwrap_or(Ceiling::Percent(USUAL_SHARE)).of(cluster.fleet_size());
    let since = cx.status.times.planned.unwrap_or(cx.now);
    if cx.fleet.ceiling.await_room(cx.instance_id, limit, plan.priority, since) {
        return None;
    }
    // The limit grows with the cluster. The first in line looks out for that, and wakes the next.
    cx.out.needs.surroundings |= cx.fleet.ceiling.is_first(cx.instance_id);
    Some(Hold::Ceiling(limit))
}

/// Says in the status and by an Event that the drain is held, or no longer so.
pub fn publish(hold: Option<&Hold>, cx: &mut Context) {
    let before = cx.status.condition(ConditionType::Held).map(|condition| condition.reason.clone());
    let changed = before.as_deref() != hold.map(Hold::reason);
    if !matches!(hold, Some(Hold::Ceiling(_))) {
        cx.fleet.ceiling.leave_line(cx.instance_id);
    }
    match hold {
        Some(hold) => {
            let phase = if cx.state().is_waiting() { Phase::Queued } else { cx.status.phase };
            cx.set_phase(phase, &hold.to_string());
            cx.set_condition(ConditionType::Held, true, hold.reason());
        }
        None => cx.status.conditions.retain(|condition| condition.r#type != ConditionType::Held.as_str()),
    }
    if changed {
        cx.writer.hurry();
        match hold {
            Some(hold) => cx.report(Reason::DrainHeld, hold.to_string()),
            None if cx.state().is_open() => cx.report(Reason::DrainResumed, "no longer held".into()),
            None => {}
        }
    }
}

/// How much later than its plan says the drain times out. `None` while its clock is stopped.
pub fn extension(cx: &Context) -> Option<Duration> {
    cx.status.times.paused.is_none().then_some(cx.status.extended)
}
