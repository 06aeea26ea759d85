//! Keeping one hook alive. It needs nothing but Auto Scaling, so no policy, queue or Kubernetes call can delay it.
//!
//! Two things go on side by side: reading the hook's definition, which says whose it is and how often to beat, and the
//! heartbeats themselves.

use ebbtide_sdk::{Duration, HookState, InstanceState, NoticeKind, Time};

use super::ownership::{Definition, Enrolment, Ownership};
use crate::backoff;
use crate::effect::Outcome;
use crate::record::Entry;
use crate::view::HookView;

/// The shortest heartbeat timeout there is, taken while a hook's own cannot be read.
const SHORTEST_TIMEOUT: Duration = Duration::seconds(30);
/// A hook that Auto Scaling denies within this time of its notice cannot have run out: it never was one.
pub(crate) const FRESH: Duration = Duration::minutes(2);
/// Auto Scaling is eventually consistent, so a denial has to last this long before a hook is taken not to exist.
const DENIAL_TIMEOUT: Duration = Duration::seconds(2);
/// The same while the instance is still waiting. After this, it must be waiting for somebody else's hook.
const WAITING_DENIAL_TIMEOUT: Duration = Duration::seconds(20);
/// How long a hook that may be ours goes without heartbeats while its definition cannot be read.
const DEFINITION_TIMEOUT: Duration = Duration::seconds(3);
/// How long it is then kept alive without our knowing. It may be somebody else's, who counts on it to run out.
const UNDECIDED_TIMEOUT: Duration = Duration::hours(1);
/// The longest pauses between tries. Several heartbeats must fit into the shortest timeout.
const LONGEST_DESCRIBE_PAUSE: Duration = Duration::seconds(4);
const LONGEST_BEAT_PAUSE: Duration = Duration::seconds(2);

/// A call to make about the hook or its instance. Each is answered once through [`Heartbeat::finish`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    /// `DescribeLifecycleHooks`, for the hook's group.
    Describe,
    /// `DescribeAutoScalingInstances`.
    Enrolment,
    /// `RecordLifecycleActionHeartbeat`, with [`Heartbeat::token`].
    Beat,
    /// EC2's `DescribeInstances`.
    Instance,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Describe(Result<Vec<Definition>, Unanswered>),
    /// `None` if the instance is in no group.
    Enrolment(Result<Option<Enrolment>, Unanswered>),
    /// False if Auto Scaling knows no such action.
    Beat(Result<bool, Unanswered>),
    /// `None` if the state is not known, for whatever reason.
    Instance(Option<InstanceState>),
}

/// Why a call gave no answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unanswered {
    /// IAM forbids it.
    Forbidden,
    Failed,
}

/// How sure it is that the hook is ours.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Claim {
    /// It is kept alive after a moment, but not shown as waiting, and so never answered.
    Undecided,
    /// As `Undecided`, and IAM keeps it so. It is not kept alive, since it would never be answered.
    Undecidable,
    /// By its name, or because Auto Scaling seems to have sent it straight to our queue.
    Assumed,
    Verified,
}

/// What the heartbeats do next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// Ask whether the instance waits, which is cheaper than a heartbeat: such calls are batched.
    Confirm,
    Beat,
    /// A heartbeat was denied: ask where the instance is.
    Explain,
    /// The hook was never confirmed, and its instance is in service or in no group: ask EC2 whether it has gone down.
    Inspect,
}

/// What a lasting denial turned out to mean.
#[derive(Clone, Copy, PartialEq)]
enum Loss {
    /// The instance is on its way out of the group.
    Leaving,
    NotLeaving,
}

#[derive(Debug)]
pub struct Heartbeat {
    entry: Entry,
    ownership: Ownership,
    began: Time,
    claim: Claim,
    view: HookView,
    period: Duration,
    /// When the definition is read next, if it is to be, and how often that has failed in a row.
    describe: (Option<Time>, u32),
    stage: Stage,
    /// When that stage's call is due. `None` while it is under way.
    due: Option<Time>,
    last_call: Time,
    failures: u32,
    /// Whether Auto Scaling has ever shown that the action exists.
    confirmed: bool,
    /// Since when Auto Scaling has denied the action without a break.
    denied: Option<Time>,
}

impl Heartbeat {
    pub fn new(entry: Entry, ownership: Ownership, now: Time) -> Self {
        Self {
            entry,
            ownership,
            began: now,
            claim: Claim::Undecided,
            view: HookView::default(),
            period: period(SHORTEST_TIMEOUT),
            describe: (Some(now), 0),
            stage: Stage::Confirm,
            due: Some(now),
            last_call: now,
            failures: 0,
            confirmed: false,
            denied: None,
        }
    }

    /// The hook, as its drain is to see it.
    pub fn view(&self) -> HookView {
        if self.is_ours() || self.has_ended() { self.view.clone() } else { HookView::default() }
    }

    /// Whether the hook counts as ours, by now.
    pub fn is_ours(&self) -> bool {
        matches!(self.claim, Claim::Assumed | Claim::Verified)
    }

    /// Whether there is nothing more to do.
    pub fn has_ended(&self) -> bool {
        !matches!(self.view.state, HookState::Checking | HookState::Waiting)
    }

    /// The token for heartbeats and the answer. Without one, the instance id names the action.
    pub fn token(&self) -> Option<&str> {
        self.entry.token.as_deref()
    }

    /// The calls to make now, and when to step again if none is answered before.
    pub fn step(&mut self, now: Time) -> (Vec<Call>, Option<Time>) {
        if self.has_ended() {
            return (Vec::new(), None);
        }
        let timeout = self.began + DEFINITION_TIMEOUT;
        if self.claim == Claim::Undecided && now >= timeout {
            self.assume(self.by_name().or(self.entry.direct.then_some(true)));
        }
        let due = match self.claim {
            _ if self.has_ended() => return (Vec::new(), None),
            Claim::Assumed | Claim::Verified => self.due,
            Claim::Undecided => self.due.map(|due| due.max(timeout)).filter(|due| *due < timeout + UNDECIDED_TIMEOUT),
            Claim::Undecidable => None,
        };
        let mut calls = Vec::from_iter(self.describe.0.take_if(|due| *due <= now).map(|_| Call::Describe));
        if due.is_some_and(|due| due <= now) {
            (self.due, self.last_call) = (None, now);
            calls.push(match self.stage {
                Stage::Confirm | Stage::Explain => Call::Enrolment,
                Stage::Beat => Call::Beat,
                Stage::Inspect => Call::Instance,
            });
        }
        (calls, [self.describe.0, due].into_iter().flatten().filter(|due| *due > now).min())
    }

    /// Hands in a reply. Step afterwards.
    pub fn finish(&mut self, reply: Reply, now: Time) {
        use InstanceState::{ShuttingDown, Stopped, Stopping, Terminated};
        match reply {
            _ if self.has_ended() => {}
            Reply::Describe(Ok(all)) => self.described(&all, now),
            Reply::Describe(Err(why)) => self.not_described(why, now),
            Reply::Enrolment(Ok(Some(enrolment))) if self.stage == Stage::Confirm && enrolment.is_waiting() => {
                (self.confirmed, self.view.state) = (true, HookState::Waiting);
                self.go_to(Stage::Beat, self.entry.notice.time.min(now) + self.period);
            }
            Reply::Enrolment(_) if self.stage == Stage::Confirm => self.go_to(Stage::Beat, now),
            Reply::Enrolment(enrolment) => {
                let timeout = if self.confirmed { Duration::ZERO } else { DENIAL_TIMEOUT };
                match self.weigh_denial(&enrolment, timeout, now) {
                    None => self.beat_again(now),
                    Some(Loss::NotLeaving) if !self.confirmed => self.go_to(Stage::Inspect, now),
                    Some(_) => self.end(HookState::Gone),
                }
            }
            Reply::Beat(Ok(true)) => {
                (self.confirmed, self.view.state, self.denied, self.failures) = (true, HookState::Waiting, None, 0);
                self.go_to(Stage::Beat, self.last_call + self.period);
                // The hook may have been given another timeout, or not have been readable before.
                if self.is_ours() {
                    self.describe.0 = Some(now);
                }
            }
            Reply::Beat(Ok(false)) => {
                self.denied.get_or_insert(now);
                self.go_to(Stage::Explain, now);
            }
            Reply::Beat(Err(_)) => {
                // Answering a hook that turns out not to exist does no harm, but draining for an old one would.
                if now - self.entry.notice.time < FRESH {
                    self.view.state = HookState::Waiting;
                }
                self.beat_again(now);
            }
            // An instance whose hook has been answered soon leaves its group, or stops in the warm pool.
            Reply::Instance(Some(Stopping | Stopped | ShuttingDown | Terminated)) => self.end(HookState::Gone),
            Reply::Instance(_) => self.end(self.never_was(now)),
        }
    }

    /// What it means that Auto Scaling has denied the hook's answer, given where the instance is since.
    pub fn answer_denied(&mut self, enrolment: &Result<Option<Enrolment>, Unanswered>, now: Time) -> Outcome {
        match self.weigh_denial(enrolment, Duration::ZERO, now) {
            Some(_) => Outcome::Refused("Auto Scaling no longer has the action".into()),
            None => Outcome::Failed("Auto Scaling denies the action, although the instance is waiting".into()),
        }
    }

    fn by_name(&self) -> Option<bool> {
        self.ownership.by_name(self.name(), self.entry.notice.kind != NoticeKind::LaunchHook)
    }

    fn name(&self) -> &str {
        self.entry.notice.hook.as_ref().map_or("", |hook| &hook.name)
    }

    fn assume(&mut self, ours: Option<bool>) {
        match ours {
            Some(true) => self.claim = Claim::Assumed,
            Some(false) => self.end(HookState::Foreign),
            None => {}
        }
    }

    fn described(&mut self, all: &[Definition], now: Time) {
        match all.iter().find(|hook| hook.name == self.name()) {
            Some(hook) if self.claim == Claim::Verified || self.ownership.is_ours(hook, all) => {
                (self.claim, self.period) = (Claim::Verified, period(hook.heartbeat_timeout));
                self.view.expires = Some(self.entry.notice.time + hook.global_timeout);
                if self.stage == Stage::Beat {
                    self.due = self.due.map(|due| due.min(self.last_call + self.period));
                }
            }
            Some(_) => self.end(HookState::Foreign),
            None if self.is_ours() => {}
            None if self.by_name().unwrap_or(self.entry.direct) => self.claim = Claim::Assumed,
            None => self.end(self.never_was(now)),
        }
    }

    fn not_described(&mut self, why: Unanswered, now: Time) {
        if self.is_ours() {
            return;
        }
        // A bare message may also have come through a topic, so that counts only if the definition stays unreadable.
        let forbidden = why == Unanswered::Forbidden;
        self.claim = if forbidden { Claim::Undecidable } else { Claim::Undecided };
        self.assume(self.by_name().or((self.entry.direct && forbidden).then_some(true)));
        if !self.is_ours() {
            self.describe = (Some(now + backoff::pause(self.describe.1, LONGEST_DESCRIBE_PAUSE)), self.describe.1 + 1);
        }
    }

    /// `None` while the denial may still be Auto Scaling's lag, or a bad token.
    fn weigh_denial(
        &mut self,
        enrolment: &Result<Option<Enrolment>, Unanswered>,
        timeout: Duration,
        now: Time,
    ) -> Option<Loss> {
        let denied_for = now - *self.denied.get_or_insert(now);
        match enrolment {
            Ok(None) => (denied_for >= timeout).then_some(Loss::NotLeaving),
            Ok(Some(found)) if !found.is_waiting() => {
                (denied_for >= timeout).then_some(if found.is_past_hooks() { Loss::Leaving } else { Loss::NotLeaving })
            }
            // An instance that cannot be looked up may well be waiting.
            _ => {
                self.entry.token = None;
                (denied_for >= WAITING_DENIAL_TIMEOUT).then_some(Loss::Leaving)
            }
        }
    }

    fn never_was(&self, now: Time) -> HookState {
        if now - self.entry.notice.time < FRESH { HookState::Unrecognised } else { HookState::Gone }
    }

    fn beat_again(&mut self, now: Time) {
        self.go_to(Stage::Beat, now + backoff::pause(self.failures, LONGEST_BEAT_PAUSE));
        self.failures += 1;
    }

    fn go_to(&mut self, stage: Stage, due: Time) {
        (self.stage, self.due) = (stage, Some(due));
    }

    fn end(&mut self, state: HookState) {
        self.view = HookView { state, expires: None };
    }
}

/// Two heartbeats in a row may fail, or a replica die, before the hook runs out.
fn period(timeout: Duration) -> Duration {
    Duration::millis(timeout.as_millis() / 3).max(Duration::seconds(1))
}
