//! Answers other tools' evictions, and puts them on record. No answer waits for a write.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_core::eviction::{self, RECORD_INTERVAL, Record};
use ebbtide_core::record::{Ask, Drainer, is_leaving};
use ebbtide_sdk::Pod;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::Daemon;
use crate::clock;
use crate::cluster::api::{ApiError, Lane, tolerating};
use crate::cluster::karpenter::Karpenter;
use crate::cluster::lease::Role;
use crate::cluster::nodes::CachedNode;
use crate::cluster::pods::{self, PodObject};
use crate::config::WebhookMode;
use crate::metrics::METRICS;
use crate::record::Entry;
use crate::sources::Intake;
use crate::webhook::review::Request;

/// Well within the time that the API server waits for an answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// Between the writes for one node, so that the pods that a drainer asks for together cost few.
const WRITE_INTERVAL: Duration = Duration::from_millis(200);
/// Once a node's evictions could not be recorded for this long, nobody is going to move its pods.
const UNRECORDED_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it stands that the policies want no part in a drain.
const DECLINE_LIFE: Duration = Duration::from_secs(30);
/// With fewer evictions under way, it is not their number that makes one slow.
const CROWD: usize = 50;
const BUSY: &str = "ebbtide has more evictions to look at than it has time for";

/// What this replica knows that the Drains do not say yet.
#[derive(Default)]
pub struct Evictions {
    /// By the Drain's name.
    nodes: Mutex<HashMap<String, Arc<Inbox>>>,
    /// When an eviction was last looked at to the end.
    last_decided: Mutex<Option<Instant>>,
    /// Each eviction that is being looked at holds a reference.
    under_way: Arc<()>,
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
    let is_paused = daemon.pause.borrow().as_ref().is_some_and(|pause| pause.is_in_force(clock::now()));
    let has_leader = !matches!(*daemon.role.borrow(), Role::Unsure(_));
    let decide = async {
        let Some((pod, node, drainer)) = look_up(daemon, request).await? else { return Ok((None, None)) };
        Ok::<_, ApiError>((Some(drainer), hold(daemon, &pod, &node, drainer, request.user()).await))
    };
    let under_way = daemon.evictions.under_way.clone();
    let is_crowded = || Arc::strong_count(&under_way) > CROWD;
    let came_into_crowd = is_crowded();
    let decided = match (is_paused, has_leader) {
        (false, true) => timeout(ANSWER_TIMEOUT, decide).await,
        (true, _) => Ok(Ok((None, None))),
        (false, false) => Ok(Err(ApiError::unanswered("no replica leads"))),
    };
    let last_decided = &daemon.evictions.last_decided;
    if matches!(decided, Ok(Ok(_))) {
        *last_decided.lock() = Some(Instant::now());
    }
    // While others do get through, this one has only queued behind them, and will not next time.
    let is_moving = || last_decided.lock().is_some_and(|at| at.elapsed() < ANSWER_TIMEOUT);
    let is_busy = || !reports(daemon) && (came_into_crowd || is_crowded()) && is_moving();
    let (drainer, refusal, answer) = match decided {
        Ok(Ok((drainer, None))) => (drainer, None, "admitted"),
        Ok(Ok((drainer, refusal))) => (drainer, refusal, "held"),
        Err(_) if is_busy() => (None, Some(BUSY.into()), "held"),
        failed => {
            let cause = failed.ok().and_then(Result::err).map_or("it took too long".into(), |error| error.message);
            warn!(namespace = request.namespace, pod = request.name, cause, "admitted an eviction unchecked");
            (None, None, "unchecked")
        }
    };
    METRICS.evictions.with(&[&drainer.map_or("none".into(), |it| it.to_string()), answer]).inc();
    refusal
}

fn reports(daemon: &Daemon) -> bool {
    daemon.config.webhook().is_some_and(|it| it.mode == WebhookMode::Report)
}

/// The pod, its Node and who drains that, as the API server shows them. `None` if there is no reason to hold the pod.
async fn look_up(daemon: &Daemon, request: &Request) -> Result<Option<(Pod, Arc<CachedNode>, Drainer)>, ApiError> {
    let path = pods::path(&request.namespace, &request.name);
    let found = tolerating(&[404], daemon.api.get::<PodObject>(Lane::Webhook, &path).await)?;
    let Some((name, pod)) = found.map(|it| (it.spec.node_name.clone(), pods::convert(it))) else { return Ok(None) };
    if name.is_empty() || !request.is_for(&pod.uid) || !eviction::can_help(&pod) {
        return Ok(None);
    }
    // A drainer's first eviction follows its mark within milliseconds, which may be sooner than our watch does.
    let node = match daemon.nodes.mirror.get(&name).filter(|cached| is_leaving(&cached.node)) {
        Some(cached) => Some(cached),
        None => daemon.nodes.read(&daemon.api, Lane::Webhook, &name).await?,
    };
    Ok(node.and_then(|node| eviction::drainer(&node.node, request.user()).map(|drainer| (pod, node, drainer))))
}

async fn hold(daemon: &Arc<Daemon>, pod: &Pod, node: &CachedNode, drainer: Drainer, user: &str) -> Option<String> {
    let name = node.drain_name();
    let open = || {
        let inbox = Arc::<Inbox>::default();
        tokio::spawn(record(daemon.clone(), name.clone(), inbox.clone()));
        inbox
    };
    let inbox = daemon.evictions.nodes.lock().entry(name.clone()).or_insert_with(open).clone();
    let mut tries = inbox.state.lock().await;
    if tries.declined_at.is_some_and(|at| at.elapsed() < DECLINE_LIFE) {
        return None;
    }
    let (drain, none, now) = (daemon.drains.mirror.get(&name), Default::default(), clock::now());
    let record = drain.as_ref().map_or_else(|| empty(&none), |it| Record { spec: &it.spec, status: &it.status });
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
    let answer = record.answer(pod, &tries.entry.as_ref()?.notice, tries.asks.get(&pod.uid), now);
    tries.asks.insert(pod.uid.clone(), answer.ask?);
    inbox.changed.notify_one();
    let is_recorded = tries.failing_since.is_none_or(|since| since.elapsed() < UNRECORDED_TIMEOUT);
    answer.refusal.filter(|_| is_recorded && !reports(daemon))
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
            daemon.drains.mirror.get(&name).is_some_and(|it| it.status.is_foreign() && !it.status.phase.is_final());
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
            let written = daemon.drains.record_asks(&daemon.api, Lane::Intake { urgent: false }, &entry, &asks).await;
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
