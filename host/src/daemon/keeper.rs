//! Keeps hooks alive: one task for each, which needs nothing but Auto Scaling.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ebbtide_sdk::{Hook, HookResult, HookState, InstanceState, NoticeKind, Time};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span, warn};

use super::{Aws, Daemon};
use crate::aws::AwsError;
use crate::aws::groups::{self, Action, Definition};
use crate::clock;
use crate::machine::{HookView, Outcome};
use crate::metrics::METRICS;
use crate::record::Entry;
use crate::retry::Backoff;

/// The shortest heartbeat timeout there is, taken while a hook's own cannot be read.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A hook that Auto Scaling denies within this time of its notice cannot have run out: it never was one.
const FRESH: ebbtide_sdk::Duration = ebbtide_sdk::Duration::minutes(2);
/// Auto Scaling is eventually consistent, so a denial has to last this long before a hook is taken not to exist.
const DOUBT: Duration = Duration::from_secs(2);
/// The same while the instance is still waiting. After this, it must be for somebody else's hook.
const DOUBT_WHILE_WAITING: Duration = Duration::from_secs(20);
/// How long a hook that seems to target our queue goes without heartbeats while its definition cannot be read.
const LOOK_UP_PATIENCE: Duration = Duration::from_secs(3);
/// Heartbeats at once, so that a storm's do not all fall into the same instant.
static BEATS: Semaphore = Semaphore::const_new(16);

/// The hooks that this replica keeps, by instance and notice key.
#[derive(Default)]
pub struct Keepers(Mutex<HashMap<(String, String), Weak<Kept>>>);

/// A hook that is kept alive until the last of these is dropped.
pub struct Kept {
    action: Arc<Lifecycle>,
    _task: Option<AbortOnDropHandle<()>>,
}

struct Lifecycle {
    entry: Entry,
    hook: Hook,
    view: Mutex<HookView>,
    /// Since when Auto Scaling has denied the action without a break.
    denied: Mutex<Option<Instant>>,
    /// Set once the token has been denied for an instance that is waiting. From then on the instance id is used.
    token_is_bad: OnceLock<()>,
}

impl Kept {
    /// The keeper of this notice's hook, started if there is none.
    pub fn of(daemon: &Arc<Daemon>, entry: &Entry) -> Arc<Self> {
        let action = Arc::new(Lifecycle {
            entry: entry.clone(),
            hook: entry.notice.hook.clone().unwrap_or_default(),
            view: Mutex::default(),
            denied: Mutex::default(),
            token_is_bad: OnceLock::new(),
        });
        let Some(aws) = &daemon.aws else {
            action.view.lock().state = HookState::Foreign;
            return Arc::new(Self { action, _task: None });
        };
        let key = (entry.notice.instance_id.clone(), entry.notice.key.clone());
        let mut keepers = aws.keepers.0.lock();
        if let Some(kept) = keepers.get(&key).and_then(Weak::upgrade) {
            return kept;
        }
        let span = info_span!(parent: None, "hook", instance = key.0, name = action.hook.name);
        let task = tokio::spawn(action.clone().keep(daemon.clone()).instrument(span));
        let kept = Arc::new(Self { action, _task: Some(AbortOnDropHandle::new(task)) });
        if keepers.len() == keepers.capacity() {
            keepers.retain(|_, kept| kept.strong_count() > 0);
        }
        keepers.insert(key, Arc::downgrade(&kept));
        kept
    }

    pub fn view(&self) -> HookView {
        self.action.view.lock().clone()
    }

    /// Completes the hook.
    pub async fn answer(&self, aws: &Aws, result: &HookResult) -> Result<Outcome, AwsError> {
        if aws.groups.complete(self.action.reference(), result).await? {
            return Ok(Outcome::Done);
        }
        Ok(match self.action.is_lost(aws, Duration::ZERO).await {
            Some(_) => Outcome::Refused("Auto Scaling no longer has the action".into()),
            None => Outcome::Failed("Auto Scaling denies the action, although the instance is waiting".into()),
        })
    }
}

/// Counts a hook as waiting for as long as it lives.
struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        METRICS.hooks_waiting.dec();
    }
}

impl Lifecycle {
    fn reference(&self) -> Action<'_> {
        let token = self.entry.token.as_deref().filter(|_| self.token_is_bad.get().is_none());
        Action { instance: &self.entry.notice.instance_id, hook: &self.hook, token }
    }

    fn publish(&self, daemon: &Daemon, state: HookState, expires: Option<Time>) {
        let view = HookView { state, expires };
        if std::mem::replace(&mut *self.view.lock(), view.clone()) != view {
            let _ = daemon.changes.send(Some(self.entry.notice.instance_id.clone()));
        }
    }

    async fn keep(self: Arc<Self>, daemon: Arc<Daemon>) {
        let Some(aws) = &daemon.aws else { return };
        let state = match self.look_up(&daemon, aws).await {
            Ok(definition) => self.beat(&daemon, aws, definition).await,
            Err(state) => state,
        };
        self.publish(&daemon, state, None);
    }

    /// The hook's definition as far as it can be read if the hook is ours, and else what it is.
    async fn look_up(&self, daemon: &Daemon, aws: &Aws) -> Result<Option<Definition>, HookState> {
        let terminating = self.entry.notice.kind != NoticeKind::LaunchHook;
        let by_name = groups::is_ours_by_name(&daemon.config, &self.hook.name, terminating);
        let (mut backoff, began) = (Backoff::up_to(Duration::from_secs(4)), Instant::now());
        loop {
            let all = aws.groups.hooks(&self.hook.group).await;
            // A bare message may also have come through a topic, so it counts only if the hook's target cannot be read.
            let patient = all.as_ref().is_err_and(|error| !error.is_denial()) && began.elapsed() < LOOK_UP_PATIENCE;
            let evident = by_name.or((self.entry.direct && !patient).then_some(true));
            match (all, evident) {
                (Ok(all), _) => {
                    return match all.iter().find(|hook| hook.name == self.hook.name) {
                        Some(hook) if groups::is_ours(&daemon.config, hook, &all) => Ok(Some(hook.clone())),
                        Some(_) => Err(HookState::Foreign),
                        None if evident == Some(true) => Ok(None),
                        None => Err(self.never_was()),
                    };
                }
                (Err(_), Some(true)) => return Ok(None),
                (Err(_), Some(false)) => return Err(HookState::Foreign),
                (Err(error), None) => warn!(%error, "cannot tell yet whether this hook is ours"),
            }
            backoff.wait().await;
        }
    }

    fn never_was(&self) -> HookState {
        if clock::now() - self.entry.notice.time < FRESH { HookState::Unrecognised } else { HookState::Gone }
    }

    /// An instance whose hook has been answered soon leaves its group, or stops in the warm pool. Only EC2 can then
    /// tell that hook from one that never was.
    async fn has_gone_down(&self, aws: &Aws) -> bool {
        use InstanceState::{ShuttingDown, Stopped, Stopping, Terminated};
        let found = aws.instances.look_up(&self.entry.notice.instance_id).await;
        matches!(found, Ok(Some(it)) if [Stopping, Stopped, ShuttingDown, Terminated].contains(&it.state))
    }

    /// The time between heartbeats, and when they stop helping.
    fn timing(&self, definition: Option<&Definition>) -> (Duration, Option<Time>) {
        // Two heartbeats in a row may fail, or a leader die, before the hook runs out.
        let period = definition.map_or(SHORTEST_TIMEOUT, |hook| hook.heartbeat_timeout) / 3;
        (period, definition.map(|hook| self.entry.notice.time + hook.global_timeout.into()))
    }

    /// Sends heartbeats until the action is lost, and says how.
    async fn beat(&self, daemon: &Daemon, aws: &Aws, definition: Option<Definition>) -> HookState {
        METRICS.hooks_waiting.inc();
        let _counted = Counted;
        let notice = &self.entry.notice;
        let (mut period, mut expires) = self.timing(definition.as_ref());
        let mut unverified = definition.is_none();
        let mut confirmed = matches!(aws.groups.enrolment(&notice.instance_id).await, Ok(Some(it)) if it.is_waiting());
        if confirmed {
            self.publish(daemon, HookState::Waiting, expires);
            clock::sleep_until(notice.time.min(clock::now()) + period.into()).await;
        }
        let mut backoff = Backoff::up_to(Duration::from_secs(2).min(period));
        loop {
            let turn = BEATS.acquire().await;
            let (sent, beaten) = (Instant::now(), aws.groups.heartbeat(self.reference()).await);
            drop(turn);
            match beaten {
                Ok(true) => {
                    (confirmed, *self.denied.lock()) = (true, None);
                    self.publish(daemon, HookState::Waiting, expires);
                    backoff.reset();
                    // The hook may have been given another timeout, or not have been readable before.
                    if let Ok(Ok(all)) = tokio::time::timeout(period, aws.groups.hooks(&self.hook.group)).await
                        && let Some(definition) = all.iter().find(|hook| hook.name == self.hook.name)
                    {
                        if std::mem::take(&mut unverified) && !groups::is_ours(&daemon.config, definition, &all) {
                            return HookState::Foreign;
                        }
                        (period, expires) = self.timing(Some(definition));
                    }
                    tokio::time::sleep_until(sent + period).await;
                    continue;
                }
                Ok(false) => match self.is_lost(aws, if confirmed { Duration::ZERO } else { DOUBT }).await {
                    Some(false) if !confirmed && !self.has_gone_down(aws).await => return self.never_was(),
                    Some(_) => return HookState::Gone,
                    None => {}
                },
                Err(error) => {
                    warn!(%error, "a heartbeat failed");
                    // Answering a hook that turns out not to exist does no harm.
                    self.publish(daemon, HookState::Waiting, expires);
                }
            }
            backoff.wait().await;
        }
    }

    /// After a denial: `None` while it is in doubt. Otherwise whether the instance is on its way out of the group.
    async fn is_lost(&self, aws: &Aws, doubt: Duration) -> Option<bool> {
        let denied_for = self.denied.lock().get_or_insert_with(Instant::now).elapsed();
        let enrolment = aws.groups.enrolment(&self.entry.notice.instance_id).await;
        // An instance that cannot be looked up may well be waiting.
        let waiting = enrolment.as_ref().map_or(true, |it| it.as_ref().is_some_and(groups::Enrolment::is_waiting));
        if waiting {
            let _ = self.token_is_bad.set(());
        }
        let gone =
            |it: groups::Enrolment| it.state.ends_with(":Proceed") || it.state == "Terminated" || it.is_retained();
        let leaving = waiting || enrolment.is_ok_and(|it| it.is_some_and(gone));
        (denied_for >= if waiting { DOUBT_WHILE_WAITING } else { doubt }).then_some(leaving)
    }
}
