//! The plan for a node: which notice leads, and what follows from it.

use std::cmp::Reverse;

use ebbtide_sdk::{Drain, Duration, Fate, HookState, Notice, NoticeKind, Plan, Replacement, Terminate, Time};

use crate::kinds::{self, SPOT_WARNING};
use crate::settings::{Action, KeyedTaint, Settings, Tuning};
use crate::{pods, roll, rules};

/// How long a request with `hold` stays cordoned only, should the command that made it never let go.
const HOLD: Duration = Duration::minutes(2);
/// Taken for a maintenance window whose end AWS does not give.
const WINDOW: Duration = Duration::hours(2);
/// AWS stops or retires an instance some time after the date that it names, so that notice lasts much longer.
const RETIREMENT: Duration = Duration::hours(14 * 24);
/// Longer than a budget usually stays closed for a successor that is starting.
const YIELD_AFTER: Duration = Duration::seconds(30);
/// A new target needs two or more health checks, up to 30 s apart.
const LAST_TARGET_TIMEOUT: Duration = Duration::minutes(2);
/// A Network Load Balancer has been seen to send for some seconds after a deregistration.
const LOCAL_TRAFFIC_WAIT: Duration = Duration::seconds(15);

/// A notice as this policy reads it.
struct Reading<'a> {
    notice: &'a Notice,
    kind: NoticeKind,
    deadline: Option<Time>,
    rules: Tuning,
    /// When its drain is due, if that is still to come.
    later: Option<Time>,
}

impl<'a> Reading<'a> {
    fn new(settings: &Settings, notice: &'a Notice, Drain { now, horizon, .. }: &Drain) -> Self {
        // EventBridge input transformers dress spot warnings up as hooks, for handlers that know nothing else.
        let disguised = notice.kind == NoticeKind::TerminationHook
            && notice.hook.as_ref().is_some_and(|hook| hook.state == HookState::Unrecognised);
        let kind = if disguised { NoticeKind::Spot } else { notice.kind.clone() };
        let deadline = notice.deadline.or(horizon.deadline.filter(|_| disguised));
        let rules = kinds::for_kind(settings, &kind);
        let ahead = deadline.zip(rules.ahead).map(|(deadline, ahead)| deadline - ahead);
        let later = ahead.or(notice.detail("hold").map(|_| notice.time + HOLD)).filter(|start| start > now);
        Self { notice, kind, deadline, rules, later }
    }

    /// The notice with the least of this leads. Ones that are due come first, then ones that drain, then the gravest.
    fn rank(&self) -> impl Ord {
        use NoticeKind::*;
        let gravest_first = [
            Spot,
            CapacityReclaim,
            TerminationHook,
            Maintenance,
            Request,
            Terminated,
            Stopping,
            HealthIssue,
            Rebalance,
            Eviction,
        ];
        let gravity = gravest_first.iter().position(|kind| *kind == self.kind).unwrap_or(gravest_first.len());
        let answered =
            self.notice.hook.as_ref().is_some_and(|hook| matches!(hook.state, HookState::Answered | HookState::Gone));
        // An operator's latest word counts.
        let asked = Reverse((self.kind == Request).then_some(self.notice.time));
        (self.later, self.rules.action == Some(Action::Cordon), gravity, answered, self.deadline, asked)
    }

    fn expiry(&self) -> Option<Time> {
        if self.kind != NoticeKind::Maintenance {
            return Some(self.deadline.unwrap_or(self.notice.time) + self.rules.expire_after?);
        }
        let start = self.deadline.unwrap_or(self.notice.time);
        let end = match self.notice.fate {
            Fate::Stop | Fate::Terminate => start + RETIREMENT,
            _ => self.notice.window_end.unwrap_or(start + WINDOW),
        };
        Some(self.rules.expire_after.map_or(end, |after| start + after))
    }
}

pub fn plan(settings: &Settings, drain: &Drain, plan: &mut Plan) {
    let readings: Vec<Reading> = drain.notices.iter().map(|notice| Reading::new(settings, notice, drain)).collect();
    let Some(lead) = readings.iter().min_by_key(|reading| reading.rank()) else { return };
    plan.cause.clone_from(&lead.notice.key);
    plan.start_at = lead.later;
    for reading in &readings {
        plan.expire.extend(reading.expiry().map(|expiry| (reading.notice.key.clone(), expiry)));
        if let Some(start) = reading.later {
            plan.ask_again(start);
        }
    }
    plan.delete_node = settings.delete_node.clone();
    plan.out_of_service = settings.out_of_service;
    timing(lead, drain, plan);
    turns(lead, drain, plan);
    marks(lead, plan);
    balancers(lead, plan);
    roll::plan(lead.notice, &lead.rules, drain, plan);
    rules::node_runs(settings, &lead.kind, drain, plan);
    if lead.kind == NoticeKind::LaunchHook {
        return launch(lead.notice, plan);
    }
    if lead.rules.action == Some(Action::Cordon) {
        plan.evict = false;
        plan.because(format!("{}: cordon only", lead.kind));
        return;
    }
    plan.because(match lead.deadline {
        _ if lead.kind == NoticeKind::Eviction => {
            format!("eviction: move the pods that {} asks for", lead.notice.detail("drainer").unwrap_or("another tool"))
        }
        Some(deadline) => format!("{}: drain by {deadline}", lead.kind),
        None => format!("{}: drain for up to {}", lead.kind, lead.rules.drain_timeout.unwrap_or(plan.timeout)),
    });
    replacement(lead, drain, plan);
    autoscaler(lead, plan);
    pods::plan((&settings.rule, &lead.kind), &lead.rules, drain, plan);
    rules::pod_runs(settings, &lead.kind, drain, plan);
    if drain.has(NoticeKind::Stopping) || drain.has(NoticeKind::Terminated) {
        (plan.timeout, plan.haste, plan.bypass_budgets, plan.start_at) = (Duration::ZERO, SPOT_WARNING, false, None);
        plan.await_node = Duration::ZERO;
        plan.groups.clear();
        plan.because("the instance is already going down: evict what can be, and wait for nothing");
    }
}

pub fn set<T: Clone>(field: &mut T, value: &Option<T>) {
    if let Some(value) = value {
        field.clone_from(value);
    }
}

fn timing(lead: &Reading, drain: &Drain, plan: &mut Plan) {
    let rules = &lead.rules;
    let asked = lead.notice.detail("timeout").and_then(|timeout| timeout.parse().ok());
    let span = asked.or(rules.drain_timeout);
    // The plan's timeout counts from the start, but a notice that joins a running drain gets its own time.
    let started = drain.started.unwrap_or(drain.now);
    let own_time = (lead.notice.time.min(drain.now) - started) + span.unwrap_or(plan.timeout);
    plan.timeout = match lead.deadline {
        // There it counts for each pod, from when that is first asked for.
        _ if lead.kind == NoticeKind::Eviction => span.unwrap_or(plan.timeout),
        Some(deadline) if span.is_none() => deadline - started,
        Some(deadline) => own_time.min(deadline - started),
        None => own_time,
    };
    // AWS's own deadline is the host's to keep. As a timeout too, it would move with a start that comes later.
    if lead.notice.deadline.is_some() && span.is_none() {
        plan.timeout = plan.timeout + Duration::hours(1);
    }
    set(&mut plan.bypass_budgets, &rules.bypass_budgets);
    // However long a pod's grace, its budget is respected for the first half of the time.
    let half = Duration::millis(span.unwrap_or(plan.timeout).as_millis() / 2);
    plan.haste = rules.haste.unwrap_or(if plan.bypass_budgets { half } else { Duration::ZERO });
    set(&mut plan.on_timeout, &rules.on_timeout);
    set(&mut plan.margin, &rules.margin);
    set(&mut plan.await_node, &rules.join_wait);
    set(&mut plan.evict_after, &rules.settle);
    set(&mut plan.stop_slack, &rules.stop_slack);
    set(&mut plan.volume_timeout, &rules.volume_timeout);
    set(&mut plan.hook_result, &rules.hook_result);
    set(&mut plan.hook_result_on_failure, &rules.hook_result_on_failure);
    if lead.notice.hook.as_ref().is_some_and(|hook| hook.origin.as_deref() == Some("WarmPool")) {
        plan.await_node = Duration::ZERO;
    }
}

fn turns(lead: &Reading, drain: &Drain, plan: &mut Plan) {
    let (rules, kind) = (&lead.rules, &lead.kind);
    set(&mut plan.priority, &rules.priority);
    set(&mut plan.queue_timeout, &rules.queue_timeout);
    set(&mut plan.workload_timeout, &rules.workload_timeout);
    plan.await_recovery = rules.await_recovery.unwrap_or(true);
    plan.yield_after = Some(rules.yield_after.unwrap_or(YIELD_AFTER)).filter(|span| *span != Duration::ZERO);
    let limits = [
        (rules.max_parallel, Some(kind.to_string())),
        (rules.max_per_zone, drain.zone().map(|zone| format!("zone/{zone}"))),
        (rules.max_per_group, drain.group().map(|group| format!("group/{group}"))),
    ];
    for (limit, group) in limits {
        if let Some((limit, group)) = limit.zip(group) {
            plan.limit(group, limit.max(1));
        }
    }
    if let Some(percent) = rules.max_share {
        plan.limit("share", (drain.fleet_size.saturating_mul(percent) / 100).max(1)).while_out_of_service = true;
    }
    // Pods must not move onto a node that merely waits for its turn to go.
    plan.mark_early = matches!(kind, NoticeKind::TerminationHook | NoticeKind::Request)
        || matches!(kind, NoticeKind::Spot | NoticeKind::CapacityReclaim) && lead.later.is_none();
}

fn marks(lead: &Reading, plan: &mut Plan) {
    let marks = &mut plan.marks;
    set(&mut marks.labels, &lead.rules.labels);
    set(&mut marks.annotations, &lead.rules.annotations);
    marks.taints.extend(lead.rules.taints.iter().flatten().map(|KeyedTaint(key, taint)| (key.clone(), taint.clone())));
    if !matches!(lead.kind, NoticeKind::LaunchHook | NoticeKind::Eviction) {
        marks.labels.insert("ebbtide.dev/leaving".into(), lead.kind.to_string());
    }
}

/// cluster-autoscaler removes an empty node, which would leave nothing to restore.
fn autoscaler(lead: &Reading, plan: &mut Plan) {
    use NoticeKind::{HealthIssue, Maintenance, Rebalance, Request};
    let reversible = matches!(lead.kind, Request | Maintenance | Rebalance | HealthIssue) && plan.terminate.is_none();
    if lead.rules.keep_autoscaler_off.unwrap_or(reversible) {
        plan.marks.annotations.insert("cluster-autoscaler.kubernetes.io/scale-down-disabled".into(), "true".into());
    }
}

fn balancers(lead: &Reading, plan: &mut Plan) {
    let (rules, balancers) = (&lead.rules, &mut plan.load_balancers);
    let drains = rules.action != Some(Action::Cordon);
    balancers.exclude = rules.exclude.unwrap_or(drains);
    balancers.deregister = rules.deregister.unwrap_or(drains);
    set(&mut balancers.timeout, &rules.target_timeout);
    set(&mut balancers.pod_addresses, &rules.wait_for_pod_addresses);
    balancers.last_target_timeout = rules.last_target_timeout.unwrap_or(LAST_TARGET_TIMEOUT);
    balancers.local_wait = rules.local_traffic_wait.unwrap_or(LOCAL_TRAFFIC_WAIT);
}

fn launch(notice: &Notice, plan: &mut Plan) {
    (plan.evict, plan.marks.cordon, plan.load_balancers.exclude, plan.load_balancers.deregister) =
        (false, false, false, false);
    plan.await_ready = notice.hook.as_ref().is_none_or(|hook| hook.destination.as_deref() != Some("WarmPool"));
    plan.because(if plan.await_ready {
        "launch-hook: continue once the Node is Ready"
    } else {
        "launch-hook: into the warm pool"
    });
}

fn replacement(lead: &Reading, drain: &Drain, plan: &mut Plan) {
    if let Some(timeout) = lead.rules.await_replacement {
        let replacement = plan.replacement.insert(Replacement::default());
        replacement.since = drain.notices.first().unwrap_or(lead.notice).time;
        replacement.group = drain.group().map(String::from);
        replacement.timeout = timeout;
    }
    let requested = lead.notice.detail("terminate").is_some();
    if requested || lead.rules.terminate_early == Some(true) && lead.kind != NoticeKind::Request {
        let terminate = plan.terminate.insert(Terminate::default());
        terminate.early = !requested;
        terminate.decrement = lead.notice.detail("decrement").is_some();
    }
}
