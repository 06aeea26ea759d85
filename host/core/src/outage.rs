//! What is still done while the Kubernetes API is out of reach, when nothing can be recorded.

use ebbtide_sdk::{Duration, Notice, Plan, Stage, Target, Time};

use crate::drain::{LATEST_DEREGISTRATION, is_doubtful, is_for_good};
use crate::record::{Entry, Pause, Spec, Status};

/// In a storm, recording may queue for a few seconds with nothing wrong. The exclusion label should then still go first.
pub const UNRECORDED_TIMEOUT: Duration = Duration::seconds(4);

/// Whether a notice that cannot be recorded is worth a plan, for [`may_deregister`]. One in doubt is not.
pub fn needs_plan(entry: &Entry, now: Time) -> bool {
    !entry.ignored && !entry.withdrawn && !is_doubtful(&entry.notice, now)
}

/// The cause and plan of a drain that was under way when its Drain was last seen.
pub fn under_way<'a>(spec: &'a Spec, status: &'a Status) -> Option<(&'a Notice, &'a Plan)> {
    let plan = status.plan.as_ref().filter(|_| status.is_running())?;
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
    let is_last = target.healthy && target.healthy_others == 0;
    is_last && plan.load_balancers.last_target_timeout != Duration::ZERO && !is_urgent(notice, now)
}

fn is_urgent(notice: &Notice, now: Time) -> bool {
    notice.deadline.is_some_and(|deadline| now + LATEST_DEREGISTRATION >= deadline)
}
