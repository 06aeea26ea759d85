//! EC2's EventBridge events.

use ebbtide_sdk::{Duration, Fate, Notice, NoticeKind};

use super::{Fields, Message, Parsed, key};

/// How long before the end EC2 warns of a spot interruption or a reclaimed reservation.
const SPOT_WARNING: Duration = Duration::minutes(2);

/// How long before this action its warning is issued. Hibernation begins at once.
pub fn spot_warning(action: &str) -> Duration {
    if action == "hibernate" { Duration::ZERO } else { SPOT_WARNING }
}

/// `None` for an event that is no news of an instance's leaving or return.
pub(super) fn parse(name: &str, detail: Fields, base: Notice) -> Option<Parsed> {
    let action = detail.text("instance-action").unwrap_or_else(|| "terminate".into());
    let notice = match name {
        "EC2 Spot Instance Interruption Warning" => spot(base, &action),
        "EC2 Capacity Reservation Instance Interruption Warning" => {
            let like_spot = spot(base, &action);
            let deadline =
                detail.time("instance-termination-time").filter(|end| *end >= like_spot.time).or(like_spot.deadline);
            timed(NoticeKind::CapacityReclaim, Notice { deadline, ..like_spot })
        }
        "EC2 Instance Rebalance Recommendation" => rebalance(base),
        "EC2 Instance State-change Notification" => state_change(base, detail.raw("state")?)?,
        _ => return None,
    };
    let instance_id = detail.instance_id("instance-id");
    Some(instance_id.map(|instance_id| Message::Notices(vec![Notice { instance_id, ..notice }.into()])))
}

fn timed(kind: NoticeKind, base: Notice) -> Notice {
    Notice { key: key::timed(kind.as_str(), base.time), kind, ..base }
}

/// Makes `base` a spot warning that was issued at its `time`.
pub fn spot(base: Notice, action: &str) -> Notice {
    let fate = match action {
        "terminate" => Fate::Terminate,
        "stop" | "hibernate" => Fate::Stop,
        _ => Fate::Unknown,
    };
    let details = [("action".into(), action.into())].into();
    timed(NoticeKind::Spot, Notice { fate, deadline: Some(base.time + spot_warning(action)), details, ..base })
}

/// Makes `base` a rebalance recommendation that was issued at its `time`.
pub fn rebalance(base: Notice) -> Notice {
    timed(NoticeKind::Rebalance, base)
}

fn state_change(base: Notice, state: &str) -> Option<Notice> {
    let (kind, fate) = match state {
        "running" => (NoticeKind::Running, Fate::Unknown),
        "stopping" | "stopped" => (NoticeKind::Stopping, Fate::Stop),
        "shutting-down" | "terminated" => (NoticeKind::Terminated, Fate::Terminate),
        _ => return None,
    };
    // Keyed by state, as two states of one kind can fall in the same second.
    let details = [("state".into(), state.into())].into();
    Some(Notice { key: key::timed(state, base.time), kind, fate, details, ..base })
}
