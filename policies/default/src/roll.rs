//! The options of a request that is part of a roll.

use ebbtide_sdk::{Drain, Duration, Notice, Plan, Roll};

use crate::settings::Tuning;

/// An instance that has not joined by then will not, and Auto Scaling's own default grace is half of it.
const REPLACEMENT_TIMEOUT: Duration = Duration::minutes(10);
/// Time enough for a new node to lose its start-up taints, or for an autoscaler to add a node for a Pending pod.
const ROOM_TIMEOUT: Duration = Duration::minutes(3);

pub fn plan(request: &Notice, rules: &Tuning, drain: &Drain, plan: &mut Plan) {
    let number = |name| request.detail(name).and_then(|count| count.parse::<u32>().ok());
    let group = format!("batch/{}", request.detail("batch").unwrap_or("request"));
    let is_automatic = request.detail("surge") == Some("auto");
    let parallel = number("parallel").map(|limit| limit.max(1));
    let surge = number("surge").unwrap_or(if is_automatic { parallel.unwrap_or(1) } else { 0 });
    // A drain that had its turn and no place in Standby would only use up its time.
    if let Some(limit) = parallel.into_iter().chain((surge > 0).then_some(surge)).min() {
        plan.limit(&group, limit);
    }
    // Nothing takes the place of a node that a decrement takes away, so its pods need a roll's check for room.
    if !["order", "by-zone", "max-failures", "surge", "decrement"].iter().any(|name| request.detail(name).is_some()) {
        return;
    }
    if !plan.groups.contains_key(&group) {
        plan.limit(&group, u32::MAX);
    }
    // No single wait outlasts the time that the operator has given the whole node.
    let asked: Option<Duration> = request.detail("timeout").and_then(|timeout| timeout.parse().ok());
    let bounded = |span: Duration| asked.map_or(span, |asked| span.min(asked));
    plan.workload_timeout = bounded(plan.workload_timeout);
    let roll = plan.roll.insert(Roll::default());
    roll.group = group;
    roll.order = number("order").unwrap_or(0);
    roll.zone = request.detail("by-zone").and(drain.zone()).unwrap_or_default().into();
    roll.max_failures = number("max-failures").unwrap_or(0);
    roll.surge = surge;
    roll.replacement_timeout = bounded(rules.replacement_timeout.unwrap_or(REPLACEMENT_TIMEOUT));
    roll.room_timeout = Some(bounded(rules.room_timeout.unwrap_or(ROOM_TIMEOUT)));
}
