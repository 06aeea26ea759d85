//! The way in for every source's notices: admit each, then record it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use backon::Retryable;
use ebbtide_core::drain::{Reason, Seen};
use ebbtide_core::notice::intake::{self, Home, Judgement, Ruling};
use ebbtide_sdk::{Arrival, Instance, Notice, NoticeKind, Source};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::{debug, info, warn};

use super::{Aws, Daemon, Term, hold_unrecorded};
use crate::clock;
use crate::cluster::api::Lane;
use crate::cluster::events::Subject;
use crate::cluster::pods;
use crate::metrics::METRICS;
use crate::record::Entry;
use crate::retry;
use crate::sources::{Adapters, AwsAdapters, Intake, Verdict};

/// How long a known node waits for tags that are not warm yet, as when it has only just joined.
const COLD_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a state change waits for EC2 to say whether the instance has been started since.
const STATE_TIMEOUT: Duration = Duration::from_secs(2);
/// Once recording has taken this long, the API server is taken to be down.
const RECORD_TIMEOUT: Duration = Duration::from_secs(1);
/// How many notices a dry run remembers, so as not to log each redelivery.
const REHEARSED: usize = 1_024;

impl Intake for Daemon {
    async fn submit(self: &Arc<Self>, entry: Entry) -> Verdict {
        let _expected = Expected::new(self, &entry.notice);
        loop {
            let blind = self.nodes.of(&entry.notice.instance_id) == Seen::Unknown && !self.config.dry_run;
            match self.admit(entry.clone()).await {
                // The policies judged by the tags alone. That is enough to keep a hook alive, but the Node has the last word.
                Ok(admitted) if blind => tokio::select! {
                    () = self.synced() => {}
                    () = Box::pin(hold_unrecorded(self, &admitted)) => {}
                },
                Ok(admitted) => return self.record(&admitted).await,
                Err(verdict) => return verdict,
            }
        }
    }

    async fn admit(&self, entry: Entry) -> Result<Entry, Verdict> {
        let notice = entry.notice.clone();
        let (result, decision, reason) = match rule(self, entry).await {
            Ruling::Record(entry) if entry.ignored => (Ok(*entry), "ignored", String::new()),
            Ruling::Record(entry) => (Ok(*entry), "accepted", String::new()),
            Ruling::Duplicate => (Err(Verdict::Taken), "duplicate", String::new()),
            Ruling::Stale(reason) => (Err(Verdict::Taken), "stale", reason),
            Ruling::Ignored(reason) => (Err(Verdict::Taken), "ignored", reason),
            Ruling::Another(reason) => (Err(Verdict::Another), "another", reason),
            Ruling::CannotTell(reason) => (Err(Verdict::CannotTell), "cannot-tell", reason),
        };
        // A revision of a notice was counted when the notice came.
        if notice.kind.is_known() && result.as_ref().map_or(true, |entry| !entry.admitted_by.is_empty()) {
            METRICS.notices.with(&[notice.kind.as_str(), decision]).inc();
        }
        debug!(instance = notice.instance_id, kind = %notice.kind, decision, reason, "notice");
        result
    }

    async fn record(self: &Arc<Self>, entry: &Entry) -> Verdict {
        record(self, entry).await
    }

    fn expect_source(&self, name: &str) {
        self.expect(name);
    }

    fn report_source(&self, name: &str, problem: Option<String>) {
        let mut failing = self.failing_sources.lock();
        match problem {
            Some(_) => drop(failing.entry(name.into()).or_insert_with(Instant::now)),
            None => drop(failing.remove(name)),
        }
        self.set_problem(name, problem);
    }

    fn adapters(&self) -> Adapters<'_> {
        let Self { config, api, nodes, nodes_changed, drains, events, .. } = self;
        let aws = self.aws.as_ref().map(|Aws { sdk, instances, groups, .. }| AwsAdapters { sdk, instances, groups });
        Adapters { config, api, nodes, nodes_changed, drains, events, aws }
    }
}

/// Holds other drains' evictions back while a notice is on its way to its own cordon.
struct Expected(Arc<Term>, String);

impl Expected {
    fn new(daemon: &Daemon, notice: &Notice) -> Option<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        daemon.nodes.of(&notice.instance_id).present().filter(|member| !member.cordoned)?;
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

/// Gathers the facts, asks the policies, and has the core rule on them.
async fn rule(daemon: &Daemon, entry: Entry) -> Ruling {
    let (aws, id) = (daemon.aws.as_ref(), entry.notice.instance_id.clone());
    let account = aws.and_then(|aws| aws.account.get()).map(String::as_str);
    let home = Home { account, region: aws.and_then(|aws| aws.sdk.region()).map(AsRef::as_ref) };
    let drain = daemon.drains.mirror.get(&id);
    let stored = drain.as_ref().map(|drain| (&drain.spec, drain.status()));
    if let Some(ruling) = intake::screen(&entry, home, stored) {
        return ruling;
    }
    let (instance, instance_missing) =
        find_instance(daemon, &entry.notice, daemon.nodes.of(&id).present().is_some()).await;
    let node = daemon.nodes.of(&id).map(|cached| cached.node());
    let arrival = Arrival {
        now: clock::now(),
        cluster: daemon.config.cluster.clone(),
        notice: entry.notice.clone(),
        node: node.clone().present(),
        instance,
        instance_missing,
    };
    let decision = daemon.policies.admit(arrival.clone()).await;
    let Judgement { ruling, ignored } = intake::judge(entry, &arrival, node.map(drop), stored, decision);
    if let Some(message) = ignored {
        info!(instance = id, "{message}");
        if let Some(node) = arrival.node {
            daemon.events.emit(Subject::node(&node.name, &node.uid), Reason::NoticeIgnored, message);
        }
    }
    ruling
}

/// The instance if it is known, and whether EC2 has denied it.
async fn find_instance(daemon: &Daemon, notice: &Notice, has_node: bool) -> (Option<Instance>, bool) {
    let Some(aws) = daemon.aws_for(&notice.instance_id) else { return (None, false) };
    let warm = aws.instances.warm(&notice.instance_id);
    let limit = match notice.kind {
        _ if !has_node => Some(Duration::MAX),
        NoticeKind::Stopping | NoticeKind::Terminated => Some(STATE_TIMEOUT),
        _ => (warm.is_none() && aws.instances.problem().is_none()).then_some(COLD_TIMEOUT),
    };
    let (found, missing) = match limit {
        Some(limit) => match timeout(limit, aws.instances.look_up(&notice.instance_id)).await {
            Ok(Ok(found)) => (found.clone(), found.is_none()),
            _ => (None, false),
        },
        None => (None, false),
    };
    (found.map(Arc::unwrap_or_clone).or(warm), missing)
}

/// Stores an admitted notice, however long that takes. One that its Drain refuses stays with its source.
async fn record(daemon: &Arc<Daemon>, entry: &Entry) -> Verdict {
    if daemon.config.dry_run {
        Box::pin(rehearse(daemon, entry)).await;
        return Verdict::Taken;
    }
    let instance = &entry.notice.instance_id;
    let urgent = entry.notice.deadline.is_some() && entry.notice.kind != NoticeKind::Maintenance;
    let store = async {
        let mut last = String::new();
        let record = || daemon.drains.record(&daemon.api, Lane::Intake { urgent }, entry);
        let recorded = record.retry(retry::up_to(Duration::from_secs(4))).when(|error| {
            if std::mem::replace(&mut last, error.message.clone()) != error.message {
                warn!(instance, %error, "cannot record a notice yet");
            }
            error.code != 422
        });
        recorded.await.map_or(Verdict::CannotTell, |()| Verdict::Taken)
    };
    let meanwhile = async {
        tokio::time::sleep(RECORD_TIMEOUT).await;
        Box::pin(hold_unrecorded(daemon, entry)).await;
    };
    let verdict = tokio::select! {
        verdict = Box::pin(store) => verdict,
        () = meanwhile => Verdict::CannotTell,
    };
    if let Some(term) = daemon.term() {
        term.ensure_drivers(daemon, [instance.clone()]);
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
