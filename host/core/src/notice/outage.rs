//! What is still done while the Kubernetes API is out of reach, when nothing can be recorded.

use std::ops::Range;

use ebbtide_sdk::{Duration, Notice, Plan, Stage, Target, Time};

use super::horizon::{Horizon, LATEST_DEREGISTRATION, Power};
use super::in_force::InForce;
use super::kinds::{is_doubtful, is_for_good};
use crate::record::{Entry, Pause, Spec, Status};

/// In a storm, recording may queue for a few seconds with nothing wrong. The exclusion label should then still go first.
pub const UNRECORDED_TIMEOUT: Duration = Duration::seconds(4);
/// A deregistration that has not been sent this long after [`has_turn`] allowed it has to ask again.
pub const WRITE_TIMEOUT: Duration = Duration::seconds(1);
/// A replica waits this long before it stands in, so that ELB shows the leader's last deregistrations.
pub const HANDOVER: Duration = Duration::seconds(3);
/// An older read of health says nothing of what other replicas have done since.
const MAX_READ_AGE: Duration = Duration::seconds(3);
/// The turns, in seconds of a cycle. The 8 s between them cover the two times above, the 2 s by which ELB's reads trail
/// its writes, and 2 s between the replicas' clocks.
const CYCLE_SECONDS: u64 = 24;
const TURN_OF_SECOND: Range<u64> = 0..4;
const TURN_OF_GREATEST: Range<u64> = 12..16;

/// Whether a notice that cannot be recorded is worth a plan, for [`may_deregister`]. One in doubt is not.
pub fn needs_plan(entry: &Entry, now: Time) -> bool {
    !entry.ignored && !entry.withdrawn && !is_doubtful(&entry.notice, now)
}

/// What that plan is told of the instance's end.
pub fn horizon(notice: &Notice, now: Time) -> ebbtide_sdk::Horizon {
    let alone = InForce { key: &notice.key, notice, seen: now, hook: None, hook_closed: None, is_refused: false };
    Horizon::of(&[alone], Power::On, &Status::default(), false, &Default::default(), now).shown()
}

/// The cause and plan of a drain that was under way when its Drain was last seen.
pub fn under_way<'a>(spec: &'a Spec, status: &'a Status) -> Option<(&'a Notice, &'a Plan)> {
    let plan = status.plan.as_deref().filter(|_| status.is_running())?;
    Some((&spec.notices.get(&plan.cause)?.notice, plan))
}

/// Whether the instance leaves its load balancers without a record. Only one that will not come back does, because
/// nothing could undo it.
pub fn may_deregister(notice: &Notice, plan: &Plan, pause: Option<&Pause>, now: Time) -> bool {
    let paused = pause.is_some_and(|pause| pause.is_in_force(now) && (pause.all || notice.deadline.is_none()));
    // What the plan puts first stays first, for as long as AWS's deadline allows.
    let gated = plan.runs.values().any(|run| run.blocking && matches!(run.stage, Stage::Received | Stage::PreDrain));
    let waits = gated || plan.load_balancers.after_pods || !plan.groups.is_empty();
    let due = plan.start_at.is_none_or(|start| start <= now);
    is_for_good(notice) && plan.load_balancers.deregister && due && !paused && (is_urgent(notice, now) || !waits)
}

/// Whether it stays in this one all the same, as its last healthy target.
pub fn stays_in(target: &Target, notice: &Notice, plan: &Plan, now: Time) -> bool {
    target.may_be_healthy() && target.healthy_others == 0 && keeps_last_targets(notice, plan, now)
}

/// What one replica has read of a load balancer that an instance is to leave.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// When the read of its targets' health began.
    pub began: Option<Time>,
    /// How many of the target's healthy others have a greater instance id.
    pub greater_ids: u32,
}

/// Whether it is this target's turn to leave, if it does not [stay](stays_in).
///
/// Notices reach any replica, and without the API server the replicas cannot agree on who stays. So they go by what they
/// do share, the instance ids and the time of day: the two healthy targets with the greatest ids never leave at the same
/// time, and the later one has read that the other is gone.
pub fn has_turn(target: &Target, reading: Reading, notice: &Notice, plan: &Plan, now: Time) -> bool {
    let second = now.unix_millis() / 1_000 % CYCLE_SECONDS;
    let is_due = match reading.greater_ids {
        _ if !target.may_be_healthy() => true,
        0 => TURN_OF_GREATEST.contains(&second),
        1 => TURN_OF_SECOND.contains(&second),
        2.. => true,
    };
    let is_fresh = reading.began.is_some_and(|began| now <= began + MAX_READ_AGE);
    is_due && is_fresh || !keeps_last_targets(notice, plan, now)
}

fn keeps_last_targets(notice: &Notice, plan: &Plan, now: Time) -> bool {
    plan.load_balancers.last_target_timeout != Duration::ZERO && !is_urgent(notice, now)
}

fn is_urgent(notice: &Notice, now: Time) -> bool {
    notice.deadline.is_some_and(|deadline| now + LATEST_DEREGISTRATION >= deadline)
}
