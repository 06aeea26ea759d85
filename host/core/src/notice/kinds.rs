//! What a notice means, taken by itself.

use ebbtide_sdk::{Duration, Fate, Notice, NoticeKind, Time};

use crate::hook::FRESH;
use crate::record::DRILL;

/// How long after its deadline AWS may still be about to act.
pub const DEADLINE_SLACK: Duration = Duration::minutes(1);

/// Whether a notice that is first seen now needs confirming: it says that the instance is down, or is so old that the
/// instance should be by now.
pub fn is_doubtful(notice: &Notice, now: Time) -> bool {
    match notice.kind {
        NoticeKind::Stopping | NoticeKind::Terminated => true,
        NoticeKind::Spot | NoticeKind::CapacityReclaim => notice.deadline.is_some_and(|at| at + DEADLINE_SLACK < now),
        NoticeKind::TerminationHook => notice.hook.is_some() && now - notice.time >= FRESH,
        _ => false,
    }
}

/// Whether an operator has made the notice up, to see what a real one would do.
pub fn is_drill(notice: &Notice) -> bool {
    notice.detail(DRILL).is_some()
}

/// Whether it comes from an operator, and not from AWS.
pub fn is_requested(notice: &Notice) -> bool {
    notice.kind == NoticeKind::Request || is_drill(notice)
}

/// Whether this notice alone makes it sure that the instance will not come back. Maintenance can still be called off.
pub fn is_for_good(notice: &Notice) -> bool {
    notice.fate == Fate::Terminate && notice.kind != NoticeKind::Maintenance
}

pub fn is_maintenance_window(notice: &Notice) -> bool {
    notice.kind == NoticeKind::Maintenance && notice.deadline.is_some()
}
