//! When a drain has to end, and when a pod has to go: by the notices in force, AWS's hooks and the policies' plan.

use ebbtide_core::drain::PodRef;
use ebbtide_core::record::Status;
use ebbtide_sdk::{Duration, Fate, Notice, NoticeKind, Plan, Stage, Time};
use ebbtide_sim::World;

use super::{Drain, MARGIN, Referee, live, table};

/// A hook is answered this long before heartbeats stop helping.
const HOOK_MARGIN: Duration = Duration::seconds(30);
/// What is left to a grace that is cut short anyway.
pub const LEAST_GRACE: Duration = Duration::seconds(30);
const SPOT_WARNING: Duration = Duration::minutes(2);

/// Whether AWS takes the instance out of service, whatever the drain does.
pub fn is_forced(drain: Drain) -> bool {
    use NoticeKind::{Stopping, Terminated, TerminationHook};
    live(drain).any(|it| it.deadline.is_some() || matches!(it.kind, TerminationHook | Stopping | Terminated))
}

fn haste(status: &Status) -> Duration {
    status.plan.as_ref().map(|plan| plan.haste).unwrap_or_default()
}

/// Whether an end at this time is near enough for haste.
pub fn is_near(end: Time, world: &World, status: &Status) -> bool {
    world.now + haste(status).max(SPOT_WARNING) >= end
}

/// The pod's grace, by the plan or else by its spec.
pub fn grace(world: &World, server: usize, pod: &PodRef, status: &Status) -> Duration {
    let planned = status.plan.as_ref().and_then(|plan| plan.pods.get(&pod.key())?.grace);
    planned.or(table(world, server, &pod.uid).map(|it| it.grace)).unwrap_or_default()
}

/// When another tool first asked for the pod, and when it can be kept from that no longer.
pub fn hold(world: &World, server: usize, pod: &PodRef, (spec, status): Drain) -> (Time, Time) {
    let grace = table(world, server, &pod.uid).map(|it| it.grace).unwrap_or_default();
    let hold = spec.evictions.get(&pod.uid).and_then(|ask| {
        let notice = live((spec, status)).find(|notice| notice.key == ask.notice)?;
        Some((ask.since, ask.hold_ends(notice, status.longest_hold(), grace)))
    });
    hold.unwrap_or((Time::MAX, Time::MAX))
}

/// How long the runs ahead of the pod's eviction may take.
pub fn preparation(pod: &PodRef, plan: &Plan) -> Duration {
    let runs = plan.runs.values().filter(|run| run.stage == Stage::PreEvict && run.pod == Some(pod.key()));
    runs.map(|run| run.timeout).max().unwrap_or_default()
}

impl Referee {
    /// How much more time operators have given the drain since it started.
    pub(super) fn extension(&self, server: usize, (spec, status): Drain) -> Duration {
        let is_since_start = |key: &String| self.history[server].extended.get(key).copied() > status.times.started;
        let given = spec.extend.iter().filter(|(key, it)| it.round == status.round && is_since_start(key));
        given.fold(Duration::ZERO, |sum, (_, it)| sum + it.time)
    }

    /// When the plan's timeout runs out at the earliest. A hold makes it later.
    fn timeout(&self, server: usize, drain: Drain) -> Time {
        let Some((started, plan)) = drain.1.times.started.zip(drain.1.plan.as_ref()) else { return Time::MAX };
        started + plan.timeout + self.extension(server, drain)
    }

    /// When AWS stops waiting.
    pub(super) fn deadline(&self, world: &World, server: usize, drain: Drain) -> Time {
        let evicts = drain.1.plan.as_ref().is_some_and(|plan| plan.evict);
        let ends =
            live(drain).filter_map(|notice| match (&notice.kind, world.servers[server].hooks.get(&notice.key)) {
                (NoticeKind::Stopping | NoticeKind::Terminated, _) => Some(notice.time),
                (_, Some(hook)) if hook.waiting => Some(hook.limit - HOOK_MARGIN),
                (_, Some(hook)) => (!(hook.launching && evicts)).then_some(notice.time),
                // A spot warning in disguise.
                (NoticeKind::TerminationHook, None) => Some(notice.time + SPOT_WARNING),
                _ => notice.deadline,
            });
        ends.chain(self.history[server].down).min().unwrap_or(Time::MAX)
    }

    /// The drain does not have to end before this time.
    pub(super) fn end(&self, world: &World, server: usize, drain: Drain) -> Time {
        self.deadline(world, server, drain).min(self.timeout(server, drain))
    }

    /// From when on nothing holds back something that takes `span`. A mere timeout brings no such moment.
    pub(super) fn last_moment(&self, world: &World, server: usize, span: Duration, drain: Drain) -> Time {
        let haste = haste(drain.1);
        let by_aws = self.deadline(world, server, drain) - (span + MARGIN).min(haste.max(SPOT_WARNING));
        if haste == Duration::ZERO {
            by_aws
        } else {
            by_aws.min(self.timeout(server, drain) - (span + MARGIN).min(haste))
        }
    }

    pub(super) fn is_last_moment(&self, world: &World, server: usize, pod: &PodRef, drain: Drain) -> bool {
        let by_end = self.last_moment(world, server, grace(world, server, pod, drain.1), drain);
        world.now >= by_end.min(hold(world, server, pod, drain).1)
    }

    /// Whether the pod has to go although its workload cannot spare it. A grace that is cut short anyway is no reason.
    pub(super) fn may_be_missed(&self, world: &World, server: usize, pod: &PodRef, drain: Drain) -> bool {
        // A timeout is no reason either, unless the instance ends with the drain, as by the answer to a hook.
        let is_hooked = live(drain)
            .any(|it| matches!(it.kind, NoticeKind::TerminationHook | NoticeKind::Stopping | NoticeKind::Terminated));
        let by_hook = |span| if is_hooked { self.timeout(server, drain) - (span + MARGIN) } else { Time::MAX };
        let grace = grace(world, server, pod, drain.1);
        let span = if grace + MARGIN > haste(drain.1).max(SPOT_WARNING) && haste(drain.1) != Duration::ZERO {
            LEAST_GRACE
        } else {
            grace
        };
        let by_aws = self.deadline(world, server, drain) - (span + MARGIN);
        world.now >= by_aws.min(by_hook(span)).min(hold(world, server, pod, drain).1)
    }

    pub(super) fn is_sure_to_end(&self, world: &World, server: usize, drain: Drain) -> bool {
        use NoticeKind::*;
        let ends = |notice: &Notice| match notice.kind {
            Maintenance => notice.fate != Fate::Reboot && notice.deadline.is_some_and(|at| is_near(at, world, drain.1)),
            ref kind => matches!(kind, Spot | CapacityReclaim | TerminationHook | Stopping | Terminated),
        };
        self.history[server].down.is_some() || live(drain).any(ends)
    }

    /// Whether AWS is about to act, and no hook of ours can make it wait.
    pub(super) fn is_imminent(&self, world: &World, server: usize, drain: Drain) -> bool {
        let presses = |notice: &Notice| match (&notice.kind, world.servers[server].hooks.get(&notice.key)) {
            (_, Some(hook)) => !hook.waiting || hook.foreign || is_near(hook.limit - HOOK_MARGIN, world, drain.1),
            (NoticeKind::TerminationHook | NoticeKind::Stopping | NoticeKind::Terminated, None) => true,
            _ => notice.deadline.is_some_and(|at| is_near(at, world, drain.1)),
        };
        self.history[server].down.is_some() || live(drain).any(presses)
    }
}
