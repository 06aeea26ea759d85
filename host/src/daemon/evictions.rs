//! Answers other tools' evictions, and puts them on record. No answer waits for a write.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_core::eviction::{self, Answer, RECORD_INTERVAL, Record};
use ebbtide_core::record::{Ask, Drainer};
use ebbtide_sdk::{Pod, Time};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::Daemon;
use super::sightings::Sightings;
use crate::clock;
use crate::cluster::api::{ApiError, Lane};
use crate::cluster::karpenter::Karpenter;
use crate::cluster::node::CachedNode;
use crate::config::WebhookMode;
use crate::metrics::METRICS;
use crate::record::Entry;
use crate::sources::Intake;
use crate::webhook::review::Request;

/// Well within the time that the API server waits for an answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// Between the writes for one node, so that the pods that a drainer asks for together cost few.
const WRITE_INTERVAL: Duration = Duration::from_millis(200);
/// Once the Lease or a node's Drain has been out of reach for this long, nobody is going to move pods.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(20);
/// For how long from its first try a pod is refused that cannot be looked at in time: usually, and in a storm.
const BUSY_TIMEOUT: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(90));
/// How long it stands that the policies want no part in a drain.
const DECLINE_LIFE: Duration = Duration::from_secs(30);
const BUSY: &str = "ebbtide has not had time to look at this eviction yet";

/// What this replica knows that the Drains do not say yet.
#[derive(Default)]
pub struct Evictions {
    /// By the Drain's name.
    nodes: Mutex<HashMap<String, Arc<Inbox>>>,
    sightings: Sightings,
    karpenter: Karpenter,
}

#[derive(Default)]
struct Inbox {
    state: tokio::sync::Mutex<Tries>,
    changed: Notify,
}

#[derive(Default)]
struct Tries {
    /// The drainer's notice, as the policies have admitted it.
    entry: Option<Entry>,
    declined_at: Option<Instant>,
    failing_since: Option<Instant>,
    /// By UID.
    asks: BTreeMap<String, Ask>,
}

/// What the pod waits for, or `None` to admit the eviction.
pub async fn answer(daemon: &Arc<Daemon>, request: &Request) -> Option<String> {
    if !request.is_anothers_eviction() {
        return None;
    }
    let (drainer, refusal, answer) = match decide(daemon, request).await {
        Ok((drainer, None)) => (drainer, None, "admitted"),
        Ok((drainer, refusal)) => (drainer, refusal, "held"),
        Err(ApiError { message, .. }) => {
            warn!(namespace = request.namespace, pod = request.name, cause = message, "admitted an eviction unchecked");
            (None, None, "unchecked")
        }
    };
    if refusal.is_none() {
        daemon.evictions.sightings.forget(&request.namespace, &request.name);
    }
    METRICS.evictions.with(&[&drainer.map_or("none".into(), |it| it.to_string()), answer]).inc();
    refusal
}

/// Who drains the pod's node, and the refusal.
async fn decide(daemon: &Arc<Daemon>, request: &Request) -> Result<(Option<Drainer>, Option<String>), ApiError> {
    if daemon.pause.borrow().as_ref().is_some_and(|pause| pause.is_in_force(clock::now())) {
        return Ok((None, None));
    }
    let is_storm = || daemon.evictions.sightings.is_storm();
    let unsure_since = daemon.role.borrow().unsure_since();
    if unsure_since.is_some_and(|since| since.elapsed() >= UNREACHABLE_TIMEOUT) && !is_storm() {
        return Err(ApiError::unanswered("the Lease is out of reach"));
    }
    let sighting = daemon.evictions.sightings.note(daemon, &request.namespace, &request.name)?;
    let look = async {
        let found = sighting.found().await?;
        let pod = found.as_deref().filter(|(pod, _)| request.is_for(&pod.uid) && eviction::can_help(pod));
        let Some((pod, node)) = pod.and_then(|(pod, node)| Some((pod, daemon.nodes.mirror.get(node)?))) else {
            return Ok((None, None));
        };
        let Some(drainer) = eviction::drainer(&node.node(), request.user()) else { return Ok((None, None)) };
        Ok((Some(drainer), hold(daemon, pod, &node, (drainer, request.user()), sighting.since).await?))
    };
    let (error, patience) = match timeout(ANSWER_TIMEOUT, look).await {
        Ok(Ok(decided)) => return Ok(decided),
        Ok(Err(error)) => (error, Duration::ZERO),
        Err(_) => (ApiError::unanswered("it took too long"), BUSY_TIMEOUT.0),
    };
    let patience = if is_storm() { BUSY_TIMEOUT.1 } else { patience };
    let may_wait = !reports(daemon) && clock::now() < sighting.since + patience.into();
    if may_wait { Ok((None, Some(BUSY.into()))) } else { Err(error) }
}

pub fn mode(daemon: &Daemon) -> WebhookMode {
    daemon.config.webhook().map_or(WebhookMode::Protect, |it| it.mode)
}

fn reports(daemon: &Daemon) -> bool {
    mode(daemon) == WebhookMode::Report
}

/// The refusal, if there is one. `since` is the first try that this replica has turned away.
async fn hold(
    daemon: &Arc<Daemon>,
    pod: &Pod,
    node: &CachedNode,
    (drainer, user): (Drainer, &str),
    since: Time,
) -> Result<Option<String>, ApiError> {
    let name = node.drain_name();
    let open = || {
        let inbox = Arc::<Inbox>::default();
        tokio::spawn(record(daemon.clone(), name.clone(), inbox.clone()));
        inbox
    };
    let inbox = daemon.evictions.nodes.lock().entry(name.clone()).or_insert_with(open).clone();
    let mut tries = inbox.state.lock().await;
    if tries.declined_at.is_some_and(|at| at.elapsed() < DECLINE_LIFE) {
        return Ok(None);
    }
    let (drain, none, now) = (daemon.drains.mirror.get(&name), Default::default(), clock::now());
    let record = drain.as_ref().map_or_else(|| empty(&none), |it| Record { spec: &it.spec, status: it.status() });
    let wanted = record.notice(&name, drainer, user, reports(daemon), now);
    if record.spec.notices.contains_key(&wanted.notice.key) {
        tries.entry = Some(wanted);
    } else if tries.entry.as_ref().is_none_or(|it| it.notice.key != wanted.notice.key) {
        // Another replica may record it meanwhile.
        let (key, admitted) = (wanted.notice.key.clone(), daemon.admit(wanted).await.ok());
        let recorded = || daemon.drains.mirror.get(&name)?.spec.notices.get(&key).cloned();
        tries.entry = admitted.or_else(recorded).filter(|entry| !entry.ignored);
        tries.declined_at = tries.entry.is_none().then(Instant::now);
    }
    let Some(entry) = &tries.entry else { return Ok(None) };
    let Answer { refusal, ask: Some(mut ask) } = record.answer(pod, &entry.notice, tries.asks.get(&pod.uid), now)
    else {
        return Ok(None);
    };
    // The drainer's patience has been running while its tries could not be looked at.
    if !record.spec.evictions.contains_key(&pod.uid) {
        ask.since = ask.since.min(since);
    }
    tries.asks.insert(pod.uid.clone(), ask);
    inbox.changed.notify_one();
    let is_unrecorded = tries.failing_since.is_some_and(|since| since.elapsed() >= UNREACHABLE_TIMEOUT);
    if is_unrecorded && !daemon.evictions.sightings.is_storm() {
        return Err(ApiError::unanswered("the Drain cannot be written"));
    }
    Ok(refusal.filter(|_| !reports(daemon)))
}

fn empty((spec, status): &(crate::record::Spec, crate::record::Status)) -> Record<'_> {
    Record { spec, status }
}

/// Writes one node's tries to its Drain, until its drainer has gone.
async fn record(daemon: Arc<Daemon>, name: String, inbox: Arc<Inbox>) {
    let (mut looked_up, mut events_read) = (None::<Instant>, clock::now());
    loop {
        let is_quiet = timeout(RECORD_INTERVAL.into(), inbox.changed.notified()).await.is_err();
        let (entry, asks, is_declined) = {
            let (mut tries, now) = (inbox.state.lock().await, clock::now());
            let Tries { entry, asks, declined_at, .. } = &mut *tries;
            asks.retain(|_, ask| entry.as_ref().is_some_and(|entry| now < ask.lapses(&entry.notice)));
            (entry.clone(), asks.clone(), declined_at.is_some_and(|at| at.elapsed() < DECLINE_LIFE))
        };
        // Karpenter may be silent, and a spot warning come all the same.
        let is_running =
            daemon.drains.mirror.get(&name).is_some_and(|it| it.status().is_foreign() && !it.status().phase.is_final());
        let is_karpenter = entry.as_ref().is_some_and(|it| Drainer::of(&it.notice) == Drainer::Karpenter);
        if let Some(mut entry) = entry.filter(|_| !asks.is_empty() || is_karpenter && is_running) {
            let recorded =
                daemon.drains.mirror.get(&name).and_then(|it| it.spec.notices.get(&entry.notice.key).cloned());
            let is_due =
                recorded.is_none() || looked_up.is_none_or(|at| at.elapsed() >= Duration::from(RECORD_INTERVAL) / 2);
            // A Drain that somebody has deleted comes back only for a new try.
            if is_quiet && recorded.is_none() && inbox.state.lock().await.failing_since.is_none() {
                continue;
            }
            entry = recorded.unwrap_or(entry);
            if let Some(node) = daemon.nodes.of(&name).present().filter(|_| is_karpenter && is_due) {
                daemon.evictions.karpenter.complete(&daemon.api, &node, &mut entry.notice, &mut events_read).await;
                looked_up = Some(Instant::now());
            }
            let written = daemon.drains.record_asks(&daemon.api, Lane::Asks, &entry, &asks).await;
            let mut tries = inbox.state.lock().await;
            match (written, tries.failing_since) {
                (Ok(()), _) => tries.failing_since = None,
                (Err(error), None) => {
                    warn!(instance = name, %error, "cannot record an eviction");
                    tries.failing_since = Some(Instant::now());
                    inbox.changed.notify_one();
                }
                (Err(error), Some(_)) => debug!(instance = name, %error, "cannot record an eviction"),
            }
        } else if is_quiet && !is_declined {
            let mut nodes = daemon.evictions.nodes.lock();
            // The map has one reference, and this task the other.
            if Arc::strong_count(&inbox) == 2 {
                return drop(nodes.remove(&name));
            }
        }
        sleep(WRITE_INTERVAL).await;
    }
}
