//! Injectable faults, the same for the Kubernetes proxy and the AWS stand-in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::eventually;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    Error(u16, String, String),
    Throttle,
    Hang,
    Delay(Duration),
    LoseReply,
    Expired,
    PartialFailure,
}

/// What goes wrong with a call, and how often: every time until cleared, unless narrowed.
#[derive(Clone, Debug)]
pub struct Fault {
    effect: Effect,
    times: usize,
    chance: f64,
    containing: String,
}

impl Fault {
    fn new(effect: Effect) -> Self {
        Self { effect, times: usize::MAX, chance: 1.0, containing: String::new() }
    }

    /// Refuses the call with this HTTP status and the service's usual error body.
    pub fn status(status: u16) -> Self {
        let reason = axum::http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        Self::error(status, &reason.unwrap_or("Unknown").replace(' ', ""))
    }

    /// Refuses the call with this status and AWS error code (or Kubernetes reason), such as `403, "AccessDenied"`.
    pub fn error(status: u16, code: &str) -> Self {
        Self::error_saying(status, code, &format!("injected {code}"))
    }

    /// The same with a message, for errors that only their words tell apart.
    pub fn error_saying(status: u16, code: &str, message: &str) -> Self {
        Self::new(Effect::Error(status, code.into(), message.into()))
    }

    /// Refuses the call as that service throttles. For Kubernetes it is a plain-text 429 with `Retry-After: 1`.
    pub fn throttle() -> Self {
        Self::new(Effect::Throttle)
    }

    /// Holds the call until the fault is cleared, then carries it out if the caller is still there.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    /// Carries the call out late.
    pub fn delay(by: Duration) -> Self {
        Self::new(Effect::Delay(by))
    }

    /// Carries the call out, then drops the connection instead of answering.
    pub fn lose_reply() -> Self {
        Self::new(Effect::LoseReply)
    }

    /// Kubernetes: answers a watch with a 410 inside a successful stream. AWS: says that the credentials have expired.
    pub fn expired() -> Self {
        Self::new(Effect::Expired)
    }

    /// SQS batch calls: answers 200, but fails the first entry.
    pub fn partial_failure() -> Self {
        Self::new(Effect::PartialFailure)
    }

    /// Strikes only the first `times` matching calls.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Strikes each matching call with this probability, drawn from a fixed seed.
    pub fn chance(self, chance: f64) -> Self {
        Self { chance, ..self }
    }

    /// Strikes only calls whose parameters (AWS) or query and body (Kubernetes) hold this text.
    pub fn containing(self, text: &str) -> Self {
        Self { containing: text.into(), ..self }
    }
}

/// A fault in force. Dropping the handle leaves it in force.
#[derive(Clone, Debug)]
pub struct Injected(Arc<Rule>);

#[derive(Debug)]
struct Rule {
    pattern: String,
    fault: Fault,
    hits: AtomicUsize,
    dice: Mutex<fastrand::Rng>,
    cleared: CancellationToken,
}

impl Injected {
    /// Ends the fault, and lets held calls go on.
    pub fn clear(&self) {
        self.0.cleared.cancel();
    }

    /// How many calls it has struck.
    pub fn hits(&self) -> usize {
        self.0.hits.load(Ordering::Relaxed)
    }

    /// Waits until it has struck at least `times` calls.
    pub async fn struck(&self, times: usize) {
        let what = format!("the fault on `{}` strikes {times} times", self.0.pattern);
        eventually(&what, || async { if self.hits() >= times { Ok(()) } else { Err(self.hits()) } }).await;
    }

    fn strikes(&self, subject: &str, detail: &str) -> bool {
        let Rule { pattern, fault, dice, cleared, .. } = &*self.0;
        !cleared.is_cancelled()
            && self.hits() < fault.times
            && matches(pattern, subject)
            && detail.contains(&fault.containing)
            && dice.lock().f64() < fault.chance
    }
}

#[derive(Default)]
pub(crate) struct Faults(Mutex<Vec<Injected>>);

impl Faults {
    pub fn add(&self, pattern: &str, fault: Fault) -> Injected {
        let mut rules = self.0.lock();
        let dice = Mutex::new(fastrand::Rng::with_seed(rules.len() as u64));
        let rule = Rule { pattern: pattern.into(), fault, hits: 0.into(), dice, cleared: CancellationToken::new() };
        let injected = Injected(Arc::new(rule));
        rules.push(injected.clone());
        injected
    }

    pub fn clear(&self) {
        self.0.lock().drain(..).for_each(|rule| rule.clear());
    }

    /// Applies the first fault that strikes this call. Waits are served here; other effects are the caller's to apply.
    pub async fn apply(&self, subject: &str, detail: &str) -> Option<Effect> {
        let rule = {
            let rules = self.0.lock();
            let Injected(rule) = rules.iter().find(|rule| rule.strikes(subject, detail))?.clone();
            rule.hits.fetch_add(1, Ordering::Relaxed);
            rule
        };
        match &rule.fault.effect {
            Effect::Hang => rule.cleared.cancelled().await,
            Effect::Delay(by) => tokio::time::sleep(*by).await,
            effect => return Some(effect.clone()),
        }
        None
    }
}

/// Whether all of `text` fits `pattern`, in which `*` stands for anything.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let Some(text) = text.strip_prefix(head) else { return false };
    (0..=text.len()).any(|skip| text.get(skip..).is_some_and(|tail| matches(rest, tail)))
}
