//! The way in for every source: admit a notice, then record it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ebbtide_sdk::{Arrival, Instance, Notice, NoticeKind, Owner, Source};
use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::{debug, info, warn};

use crate::clock;
use crate::cluster::api::Lane;
use crate::cluster::events::Subject;
use crate::cluster::pods;
use crate::daemon::{Daemon, Term, hold_unrecorded};
use crate::machine::{Reason, Seen};
use crate::metrics::METRICS;
use crate::record::{Entry, merge};
use crate::retry::Backoff;

/// How long a known node waits for tags that are not warm yet, as when it has only just joined.
const COLD_PATIENCE: Duration = Duration::from_millis(500);
/// How long a state change waits for EC2 to say whether the instance has been started since.
const STATE_PATIENCE: Duration = Duration::from_secs(2);
/// Once recording has taken this long, the API server is taken to be down.
const RECORD_PATIENCE: Duration = Duration::from_secs(1);
/// How many notices a dry run remembers, so as not to log each redelivery.
const REHEARSED: usize = 1_024;

/// What became of a notice.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Verdict {
    /// It is ours, and is recorded or needs no record.
    Taken,
    Another,
    CannotTell,
}

/// Admits and records a notice. This waits for as long as the API server is down.
pub async fn submit(daemon: &Arc<Daemon>, entry: Entry) -> Verdict {
    let _expected = Expected::new(daemon, &entry.notice);
    loop {
        let blind = daemon.nodes.of(&entry.notice.instance_id) == Seen::Unknown && !daemon.config.dry_run;
        match admit(daemon, entry.clone()).await {
            // The policies judged by the tags alone. That is enough to keep a hook alive, but the Node has the last word.
            Ok(admitted) if blind => tokio::select! {
                () = daemon.synced() => {}
                () = Box::pin(hold_unrecorded(daemon, &admitted)) => {}
            },
            Ok(admitted) => return record(daemon, &admitted).await,
            Err(verdict) => return verdict,
        }
    }
}

/// Holds other drains' evictions back while a notice is on its way to its own cordon.
struct Expected(Arc<Term>, String);

impl Expected {
    fn new(daemon: &Daemon, notice: &Notice) -> Option<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        daemon.nodes.of(&notice.instance_id).present().filter(|member| !member.node.cordoned)?;
        let expected = Self(daemon.term()?, format!("notice {}", COUNT.fetch_add(1, Ordering::Relaxed)));
        expected.0.with_fleet(|fleet| fleet.set_uncordoned(&expected.1, true));
        Some(expected)
    }
}

impl Drop for Expected {
    fn drop(&mut self) {
        self.0.with_fleet(|fleet| fleet.set_uncordoned(&self.1, false));
    }
}

fn count(notice: &Notice, decision: &str, reason: &str) {
    if notice.kind.is_known() {
        METRICS.notices.with(&[notice.kind.as_str(), decision]).inc();
    }
    debug!(instance = notice.instance_id, kind = %notice.kind, decision, reason, "notice");
}

/// The entry to record, or else what became of the notice.
pub async fn admit(daemon: &Daemon, mut entry: Entry) -> Result<Entry, Verdict> {
    let notice = entry.notice.clone();
    let end = |verdict, decision: &str, reason: &str| {
        count(&notice, decision, reason);
        Err(verdict)
    };
    if is_from_elsewhere(daemon, &notice) {
        return end(Verdict::Another, "another", "it is for another account or region");
    }
    let drain = daemon.drains.mirror.get(&notice.instance_id);
    if let Some(drain) = &drain {
        if merge::is_duplicate(&drain.spec, &drain.status, &entry) {
            return end(Verdict::Taken, "duplicate", "");
        }
        if drain.spec.notices.contains_key(&notice.key) {
            return Ok(entry);
        }
    }
    let known = daemon.nodes.of(&notice.instance_id).present().is_some();
    let (instance, instance_missing) = find_instance(daemon, &notice, known).await;
    let node = daemon.nodes.of(&notice.instance_id);
    let member = node.clone().present();
    let launched = instance.as_ref().map(|instance| instance.launched).unwrap_or_default();
    let arrival = Arrival {
        now: clock::now(),
        cluster: daemon.config.cluster.clone(),
        notice: notice.clone(),
        node: member.as_ref().map(|member| member.node.clone()),
        instance,
        instance_missing,
    };
    let decision = daemon.policies.admit(arrival).await;
    let reason = &decision.answer.reason;
    entry.ignored = match decision.answer.owner {
        Owner::Ours => !decision.answer.act,
        // Its Node has gone since we took the instance on, and the tags may have too. Its hook is still ours to answer.
        _ if node == Seen::Absent && drain.is_some() => notice.hook.is_none(),
        Owner::Another if node != Seen::Unknown => return end(Verdict::Another, "another", reason),
        _ => return end(Verdict::CannotTell, "cannot-tell", reason),
    };
    if launched > notice.time && !matches!(notice.kind, NoticeKind::Request | NoticeKind::LaunchHook) {
        return end(Verdict::Taken, "stale", "the instance has been started since");
    }
    // A withdrawal is kept in case the queue delivers what it withdraws later.
    if entry.withdrawn && (entry.ignored || notice.source != Source::Queue) {
        return end(Verdict::Taken, "ignored", "it is withdrawn");
    }
    let tells_of_return = notice.kind == NoticeKind::Running && drain.is_some();
    if entry.ignored && notice.kind != NoticeKind::Running {
        let message = format!("{} notice ignored: {reason}", notice.kind);
        info!(instance = notice.instance_id, "{message}");
        if let Some(member) = member {
            daemon.events.emit(Subject::node(&member.node.name, &member.node.uid), Reason::NoticeIgnored, message);
        }
    }
    if entry.ignored && notice.hook.is_none() && !tells_of_return {
        return end(Verdict::Taken, "ignored", reason);
    }
    count(&notice, if entry.ignored { "ignored" } else { "accepted" }, reason);
    entry.admitted_by = decision.authors;
    Ok(entry)
}

fn is_from_elsewhere(daemon: &Daemon, notice: &Notice) -> bool {
    let Some(aws) = &daemon.aws else { return false };
    let differ =
        |theirs: Option<&str>, ours: Option<&str>| theirs.zip(ours).is_some_and(|(theirs, ours)| theirs != ours);
    differ(notice.region.as_deref(), aws.sdk.region().map(AsRef::as_ref))
        || differ(notice.account.as_deref(), aws.account.get().map(String::as_str))
}

/// The instance if it is known, and whether EC2 has denied it.
async fn find_instance(daemon: &Daemon, notice: &Notice, has_node: bool) -> (Option<Instance>, bool) {
    let Some(aws) = &daemon.aws else { return (None, false) };
    let warm = aws.instances.warm(&notice.instance_id);
    let patience = match notice.kind {
        _ if !has_node => Some(Duration::MAX),
        NoticeKind::Stopping | NoticeKind::Terminated => Some(STATE_PATIENCE),
        _ => (warm.is_none() && aws.instances.problem().is_none()).then_some(COLD_PATIENCE),
    };
    let (found, missing) = match patience {
        Some(patience) => match timeout(patience, aws.instances.look_up(&notice.instance_id)).await {
            Ok(Ok(found)) => (found.clone(), found.is_none()),
            _ => (None, false),
        },
        None => (None, false),
    };
    (found.or(warm).map(|instance| (*instance).clone()), missing)
}

/// Stores an admitted notice, however long that takes. One that its Drain refuses stays with its source.
pub async fn record(daemon: &Arc<Daemon>, entry: &Entry) -> Verdict {
    if daemon.config.dry_run {
        Box::pin(rehearse(daemon, entry)).await;
        return Verdict::Taken;
    }
    let instance = &entry.notice.instance_id;
    let urgent = entry.notice.deadline.is_some() && entry.notice.kind != NoticeKind::Maintenance;
    let store = async {
        let mut backoff = Backoff::up_to(Duration::from_secs(4));
        let mut last = String::new();
        while let Err(error) = daemon.drains.record(&daemon.api, Lane::Intake { urgent }, entry).await {
            if last != error.message {
                warn!(instance, %error, "cannot record a notice yet");
                last = error.message;
            }
            if error.code == 422 {
                return Verdict::CannotTell;
            }
            backoff.wait().await;
        }
        Verdict::Taken
    };
    let meanwhile = async {
        tokio::time::sleep(RECORD_PATIENCE).await;
        Box::pin(hold_unrecorded(daemon, entry)).await;
    };
    let verdict = tokio::select! {
        verdict = Box::pin(store) => verdict,
        () = meanwhile => Verdict::CannotTell,
    };
    if let Some(term) = daemon.term() {
        term.attend(daemon, [instance.clone()]);
    }
    verdict
}

/// Logs what would be done.
async fn rehearse(daemon: &Daemon, Entry { notice, ignored, withdrawn, .. }: &Entry) {
    static SEEN: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());
    let (instance, kind) = (&notice.instance_id, &notice.kind);
    {
        // The keys of polled notices hold the time of the poll.
        let name = format!("{instance}/{}", if notice.source == Source::Queue { &notice.key } else { kind.as_str() });
        let mut seen = SEEN.lock();
        if *ignored || *withdrawn || seen.contains(&name) {
            return;
        }
        seen.truncate(REHEARSED);
        seen.push_front(name);
    }
    let mut drain = daemon.preview(notice);
    let node = drain.node.as_ref().map(|node| node.name.clone());
    if let Some(node) = &node {
        drain.pods = pods::list(&daemon.api, Lane::Background, node).await.unwrap_or_default();
    }
    let targets = drain.targets.len();
    let plan = daemon.policies.plan(drain).await.answer;
    let pods: Vec<&String> = plan.pods.iter().filter(|(_, how)| plan.evict && !how.stay).map(|(pod, _)| pod).collect();
    info!(instance, node, %kind, ?pods, targets, plan = plan.reason, "dry run: would drain");
}
