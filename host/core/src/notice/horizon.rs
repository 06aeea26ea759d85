//! How sure and how near the instance's end is. Nothing else judges that, and only that can take a drain past a pause,
//! the ceiling, a gate or a budget. [`Time::MAX`] stands for never.

use std::collections::BTreeMap;

use ebbtide_sdk::{Certainty, Duration, Fate, HookState, NoticeKind, Time};

use super::in_force::{InForce, is_open};
use super::kinds::{DEADLINE_SLACK, is_drill, is_for_good};
use crate::record::Status;
use crate::view::HookView;

/// A spot warning's span. Before a limit that AWS sets, haste may begin at least this early, whatever the plan says.
const SPOT_WARNING: Duration = Duration::minutes(2);
/// No end is near before this; otherwise a plan's haste could lift the pause and the ceiling.
const FARTHEST: Duration = Duration::minutes(10);
/// A hook is answered this long before heartbeats stop helping.
const HOOK_MARGIN: Duration = Duration::seconds(30);
/// A grace that is cut short anyway yields to availability down to this, Kubernetes' default.
const LEAST_GRACE: Duration = Duration::seconds(30);
/// A node that waits for its pods before leaving its load balancers still leaves them this long before its end.
pub const LATEST_DEREGISTRATION: Duration = Duration::seconds(20);

/// The instance's power state as EC2 has confirmed it to this machine, from most alive to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Power {
    /// Running, starting, or not looked up yet.
    On,
    /// Stopping or shutting down.
    GoingDown,
    Stopped,
    /// Terminated, or lastingly unknown to EC2 while its Node shows no life.
    Gone,
}

/// What will become of the instance, by the notices in force.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// It runs on, unless we end it.
    Stays,
    /// AWS takes it out of service, and it may come back.
    Interrupted,
    /// AWS ends it.
    Terminated,
    /// It ends because an operator asked for that.
    TerminatedOnRequest,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Horizon {
    pub outlook: Outlook,
    /// AWS takes the instance out of service, whatever becomes of this drain.
    pub is_forced: bool,
    /// From when on the instance is sure to stop or end soon.
    pub sure_at: Time,
    /// From when on AWS is about to act, and we cannot make it wait. A hook of ours makes it wait until heartbeats stop
    /// helping.
    pub deadline_is_near_at: Time,
    /// AWS's deadline is about as near as a spot warning's.
    pub is_urgent: bool,
    /// When AWS stops waiting.
    pub hard: Time,
    /// When the plan's timeout runs out.
    pub soft: Time,
    /// The plan wants pods deleted past their budgets, and that is granted.
    may_bypass: bool,
    /// The instance ends when the drain does, as with the answer to a hook.
    ends_at_timeout: bool,
    /// Since when the drain has had to work towards `hard`.
    known_since: Time,
    /// Unlike `is_forced`, it does not go by the last plan, since the next is made from it.
    certainty: Certainty,
    haste: Duration,
    margin: Duration,
}

/// When the end overrides what holds one pod back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LastMoments {
    /// It goes out of turn.
    pub order: Time,
    /// It goes although it will be missed.
    pub availability: Time,
    /// It is deleted if its eviction is refused.
    pub budget: Time,
}

impl Horizon {
    pub fn of(
        notices: &[InForce],
        power: Power,
        status: &Status,
        has_open_hook: bool,
        hooks: &BTreeMap<String, HookView>,
        now: Time,
    ) -> Self {
        use NoticeKind::{CapacityReclaim, Maintenance, Spot, Stopping, Terminated, TerminationHook};
        let (plan, times) = (status.plan.as_deref(), &status.times);
        let (haste, margin) = plan.map(|plan| (plan.haste, plan.margin)).unwrap_or_default();
        let near = |end: Time| if end == Time::MAX { end } else { end - haste.clamp(SPOT_WARNING, FARTHEST) };
        let is_cause = |it: &InForce| plan.is_some_and(|plan| plan.cause == *it.key);
        // A deadline that had long passed before there was a drain for it calls for no haste: AWS has had its chance, and
        // may act in a minute or in a week.
        let has_lapsed = |it: &InForce| {
            it.notice.deadline.is_some_and(|at| at + DEADLINE_SLACK < it.seen.max(times.started.unwrap_or(now)))
        };
        let sure_at = |it: &InForce| match it.notice.kind {
            _ if has_lapsed(it) || is_drill(it.notice) => None,
            Spot | CapacityReclaim | TerminationHook | Stopping | Terminated => Some(Time::default()),
            Maintenance if matches!(it.notice.fate, Fate::Stop | Fate::Terminate) => it.notice.deadline.map(near),
            _ => None,
        };
        let is_unstoppable = |it: &InForce| match it.notice.kind {
            TerminationHook => !is_open(&it.hook),
            Maintenance => false,
            _ => sure_at(it).is_some(),
        };
        let hook_end = |it: &InForce| match it.hook {
            Some(HookState::Waiting) => Some(hooks.get(it.key)?.expires? - HOOK_MARGIN),
            // A launch that has gone ahead ends the wait for it, but takes no time from a drain for something else.
            Some(HookState::Gone) if it.notice.kind == NoticeKind::LaunchHook && !is_cause(it) => None,
            Some(HookState::Gone) if !has_open_hook => it.hook_closed,
            // A spot warning that came disguised as a hook.
            Some(HookState::Unrecognised) if it.notice.kind == TerminationHook => Some(it.notice.time + SPOT_WARNING),
            _ => None,
        };
        let ends = |it: &InForce| {
            [it.notice.deadline.filter(|_| !has_lapsed(it)), hook_end(it)].map(|end| Some((end?, it.seen)))
        };
        let (deadline, seen) = notices.iter().flat_map(ends).flatten().min().unwrap_or((Time::MAX, Time::default()));
        let is_on = power == Power::On;
        let sure_at =
            if is_on { notices.iter().filter_map(sure_at).min().unwrap_or(Time::MAX) } else { Time::default() };
        // A launching instance may be stopped for a while yet.
        let is_down =
            power == Power::Gone || !is_on && times.started.is_some() && plan.is_some_and(|it| !it.await_ready);
        // Another tool's drain takes as long as that tool likes. There, the plan's timeout is for each pod's hold.
        let running = times.started.filter(|_| times.paused.is_none() && !status.is_foreign()).zip(plan);
        let outlook = Outlook::of(notices, status);
        // While the plan answers a request, or a drill that was refused, whatever AWS has announced is still far off, and
        // gets a drain of its own.
        let cause = plan.and_then(|plan| status.notices.get(&plan.cause));
        let is_own_wish = status.cause == NoticeKind::Request.as_str() || cause.is_some_and(|it| it.refused.is_some());
        Self {
            outlook,
            is_forced: matches!(outlook, Outlook::Interrupted | Outlook::Terminated) && !(is_own_wish && is_on),
            sure_at,
            deadline_is_near_at: if is_on && !notices.iter().any(is_unstoppable) {
                near(deadline)
            } else {
                Time::default()
            },
            is_urgent: deadline <= now + SPOT_WARNING + SPOT_WARNING,
            hard: if is_down { deadline.min(now) } else { deadline },
            soft: running.map_or(Time::MAX, |(started, plan)| started + plan.timeout + status.extended),
            // On a machine that is already down, a deletion buys the pod no grace.
            may_bypass: is_on
                && plan.is_some_and(|plan| plan.bypass_budgets)
                && (sure_at <= now || !notices.iter().any(|it| is_cause(it) && has_lapsed(it))),
            ends_at_timeout: notices.iter().any(|it| matches!(it.notice.kind, TerminationHook | Stopping | Terminated)),
            known_since: seen.max(times.started.unwrap_or(now)),
            certainty: match outlook {
                _ if sure_at <= now => Certainty::Ends,
                Outlook::Stays | Outlook::TerminatedOnRequest => Certainty::Stays,
                _ if notices.iter().any(|it| it.notice.kind == NoticeKind::Request) => Certainty::Stays,
                _ if sure_at == Time::MAX => Certainty::Interrupted,
                _ => Certainty::Ends,
            },
            haste,
            margin,
        }
    }

    /// Whether the instance is sure to end, or will be once a stop or a retirement that AWS has scheduled draws near.
    pub fn is_bound_to_end(&self) -> bool {
        self.sure_at != Time::MAX
    }

    /// As policies see it.
    pub fn shown(&self) -> ebbtide_sdk::Horizon {
        ebbtide_sdk::Horizon {
            certainty: self.certainty.clone(),
            deadline: Some(self.hard).filter(|end| *end != Time::MAX),
        }
    }

    /// When the drain is over at the latest.
    pub fn end(&self) -> Time {
        self.soft.min(self.hard)
    }

    /// From this time on, nothing holds back something that takes `span`.
    pub fn force_at(&self, span: Duration) -> Time {
        let before =
            |end: Time, haste: Duration| if end == Time::MAX { end } else { end - (span + self.margin).min(haste) };
        let soft = if self.haste == Duration::ZERO { Time::MAX } else { before(self.soft, self.haste) };
        soft.min(before(self.hard, self.haste.max(SPOT_WARNING)))
    }

    /// When something that takes `span` has to begin, also in a drain that knows no haste.
    pub fn latest_start(&self, span: Duration) -> Time {
        let by_timeout = self.haste == Duration::ZERO && self.soft != Time::MAX;
        self.force_at(span).min(if by_timeout { self.soft - (span + self.margin) } else { Time::MAX })
    }

    /// For a pod with this grace. The plan's timeout never costs a workload a pod that it needs, unless the instance ends then.
    pub fn last_moments(&self, grace: Duration) -> LastMoments {
        let fitted = |it: &Self, begin: fn(&Self, Duration) -> Time| {
            let fits = begin(it, grace).max(it.known_since) + grace + it.margin <= it.end();
            begin(it, if fits { grace } else { grace.min(LEAST_GRACE) })
        };
        let by_aws = Self { soft: if self.ends_at_timeout { self.soft } else { Time::MAX }, ..self.clone() };
        let budget = if self.may_bypass { fitted(self, Self::force_at) } else { Time::MAX };
        LastMoments { order: self.force_at(grace), availability: fitted(&by_aws, Self::latest_start), budget }
    }

    /// The earliest that anything is forced.
    pub fn haste_at(&self) -> Time {
        self.force_at(Duration::hours(24))
    }

    /// From when on the node leaves its load balancers, whatever it would rather wait for.
    pub fn force_deregistration_at(&self) -> Time {
        if self.is_forced { self.force_at(LATEST_DEREGISTRATION).min(self.end()) } else { Time::MAX }
    }
}

impl Outlook {
    fn of(notices: &[InForce], status: &Status) -> Self {
        use NoticeKind::{Stopping, Terminated, TerminationHook};
        let forces = |it: &InForce| {
            !it.is_refused
                && (it.notice.deadline.is_some() || [TerminationHook, Stopping, Terminated].contains(&it.notice.kind))
        };
        let requested = status.plan.as_ref().and_then(|plan| plan.terminate.as_ref()).is_some_and(|how| !how.early);
        let for_good = requested && status.times.terminated.is_some() && status.failure.is_none()
            || notices.iter().any(|it| is_for_good(it.notice));
        match (notices.iter().any(forces), for_good) {
            (false, false) => Self::Stays,
            (true, false) => Self::Interrupted,
            (true, true) => Self::Terminated,
            (false, true) => Self::TerminatedOnRequest,
        }
    }

    /// Whether the instance is sure not to come back.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Terminated | Self::TerminatedOnRequest)
    }
}
