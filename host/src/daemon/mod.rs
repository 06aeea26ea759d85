//! The daemon: it wires sources, policies, the machine and the adapters together.

mod accounts;
mod blocked;
mod cadence;
mod driver;
mod effects;
mod evictions;
mod heartbeats;
mod intake;
mod listener;
mod reports;
mod server;
mod sightings;
mod standby;
mod survey;
mod sweep;
mod term;
mod watches;
mod webhook;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use aws_config::SdkConfig;
use backon::Retryable;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{broadcast, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use self::heartbeats::Heartbeats;
pub use self::standby::hold_unrecorded;
pub use self::term::Term;
use crate::actions::Actions;
use crate::aws::balancers::Balancers;
use crate::aws::groups::Groups;
use crate::aws::instances::Instances;
use crate::cluster::api::{self, Api, Lane};
use crate::cluster::drains::Drains;
use crate::cluster::events::{Events, Subject};
use crate::cluster::history::History;
use crate::cluster::lease::{Elector, LeaseValidity, Powers, Protection, Role};
use crate::cluster::nodes::Nodes;
use crate::cluster::persistent_volumes::SharedListing;
use crate::cluster::pods::{self, PodObject};
use crate::cluster::transport;
use crate::cluster::view::ClusterView;
use crate::config::Config;
use crate::policy::Policies;
use crate::record::Pause;
use crate::retry;
use crate::sources;
use ebbtide_core::drain::Settings;

/// How long start-up waits on the API server. After that the queues are read regardless, to keep hooks alive.
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// How long shutting down may take to free the Lease.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it may then take over the Drains' finalizers.
const FINALIZERS_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a queue may be unreadable before another replica that can read it should lead.
const CUT_OFF_TIMEOUT: Duration = Duration::from_secs(5);
/// Changes not yet taken up. Past this, every drain is woken instead.
const CHANGES: usize = 1_024;

/// All that the daemon's tasks share.
pub struct Daemon {
    pub config: Config,
    pub api: Api,
    pub nodes: Nodes,
    pub drains: Drains,
    pub policies: Policies,
    pub events: Events,
    pub aws: Option<Aws>,
    /// Rises whenever a Node changes.
    pub nodes_changed: watch::Sender<()>,
    cluster: ClusterView,
    watches: watches::Watches,
    volumes: SharedListing,
    /// Held for writing while the sweep restores a pod, and for reading while a drain relabels one.
    sweep: tokio::sync::RwLock<()>,
    surroundings_changed: watch::Sender<()>,
    /// The instance whose Node or Drain has changed, or `None` for any.
    changes: broadcast::Sender<Option<String>>,
    actions: Actions,
    history: History,
    heartbeats: Heartbeats,
    client: kube::Client,
    webhook: webhook::Webhook,
    evictions: evictions::Evictions,
    /// The operator's pause, as the Lease last had it.
    pause: watch::Sender<Option<Pause>>,
    /// Since when each queue that cannot be read has been so.
    failing_sources: Mutex<BTreeMap<String, Instant>>,
    settings: Settings,
    identity: String,
    lease: LeaseValidity,
    role: watch::Sender<Role>,
    term: Mutex<Option<Arc<Term>>>,
    /// What keeps the daemon from being ready, by part.
    problems: Mutex<BTreeMap<String, String>>,
}

/// The AWS side, which a daemon that is fed by agents alone does without.
pub struct Aws {
    pub sdk: SdkConfig,
    pub instances: Arc<Instances>,
    pub groups: Groups,
    pub account: OnceLock<String>,
    /// The ARN of the user or role that the daemon calls as.
    principal: OnceLock<String>,
    balancers: Balancers,
}

impl Daemon {
    /// Sets or clears a reason for `/readyz` to fail, and logs the change.
    pub fn set_problem(&self, part: &str, problem: Option<String>) {
        let mut problems = self.problems.lock();
        match problem {
            Some(problem) if problems.get(part) == Some(&problem) => {}
            Some(problem) => {
                warn!(part, problem, "not ready");
                problems.insert(part.into(), problem);
            }
            None if problems.remove(part).is_some() => info!(part, "working"),
            None => {}
        }
    }

    /// Keeps the daemon from being ready until this part has said how it is.
    pub fn expect(&self, part: &str) {
        self.problems.lock().insert(part.into(), "not tried yet".into());
    }

    /// The AWS side, if the Drain of this name is for an EC2 instance.
    fn aws_for(&self, drain: &str) -> Option<&Aws> {
        self.aws.as_ref().filter(|_| crate::aws::is_instance_id(drain))
    }

    /// The current term, while this replica leads.
    pub fn term(&self) -> Option<Arc<Term>> {
        self.term.lock().clone()
    }

    /// Whether this replica may change things at this very moment.
    pub fn leads(&self) -> bool {
        self.lease.holds()
    }

    /// Whether this replica has lost AWS, by its heartbeats or its queues.
    fn is_cut_off(&self) -> bool {
        let failing = self.failing_sources.lock().values().any(|since| since.elapsed() >= CUT_OFF_TIMEOUT);
        failing || self.aws.as_ref().is_some_and(|aws| aws.groups.is_unreachable())
    }

    /// Waits until Nodes and Drains have been read.
    pub async fn synced(&self) {
        let mut changes = self.changes.subscribe();
        while !(self.nodes.mirror.is_synced() && self.drains.mirror.is_synced()) {
            let _ = changes.recv().await;
        }
    }

    /// Returns the daemon, its namespace and the node that it runs on.
    async fn new(config: Config) -> anyhow::Result<(Self, String, Option<String>)> {
        let client = transport::connect(&config).await?;
        let namespace = config.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
        let (lease, role) =
            (LeaseValidity::default(), watch::Sender::new(Role::Unsure("not read yet".into(), Instant::now())));
        let leads = lease.clone();
        let api = Api::new(client.clone(), move || leads.holds());
        let events = Events::start(api.clone(), config.dry_run);
        let sdk = if config.uses_aws() { Some(crate::aws::connect(&config).await?) } else { None };
        let actions = Actions::new(&config, client.clone(), &namespace, sdk.as_ref())?;

        let (for_problems, subject) = (events.clone(), Subject::daemon(&namespace));
        let on_problem = move |reason, problem| for_problems.emit(subject.clone(), reason, problem);
        let pod_name = variable("POD_NAME");
        let own_pod = async {
            // These need no API server, which may be down just now.
            if let Some(given) = variable("POD_UID").zip(variable("NODE_NAME")) {
                return Some(given);
            }
            let pod = own_pod(&api, [client.default_namespace(), &namespace], pod_name.as_deref()?).await?;
            Some((pod.metadata.uid, pod.spec.node_name))
        };
        let (policies, own_pod) = tokio::join!(Policies::start(&config, client.clone(), on_problem), own_pod);

        let aws = sdk.map(|sdk| {
            // With the Lease out of reach nobody leads, and every replica takes doomed instances out.
            let (leads, role, dry_run) = (lease.clone(), role.subscribe(), config.dry_run);
            let may_act = Arc::new(move || !dry_run && (leads.holds() || role.borrow().unsure_since().is_some()));
            let instances = Arc::new(Instances::new(&sdk));
            Aws {
                groups: Groups::new(&sdk),
                account: config.aws.account.clone().map(OnceLock::from).unwrap_or_default(),
                principal: OnceLock::new(),
                balancers: Balancers::start_with(&sdk, &config.load_balancers, instances.clone(), may_act),
                instances,
                sdk,
            }
        });
        let changes = broadcast::Sender::new(CHANGES);
        let (nodes_changed, surroundings_changed) = (watch::Sender::new(()), watch::Sender::new(()));
        let (on_node, any_node, on_drain) = (changes.clone(), nodes_changed.clone(), changes.clone());
        let daemon = Self {
            nodes: Nodes::new(config.instance_id_label.clone(), move |instance| {
                let _ = on_node.send(instance.map(String::from));
                any_node.send_replace(());
            }),
            drains: Drains::new(move |instance| drop(on_drain.send(instance.map(String::from)))),
            cluster: ClusterView::default(),
            watches: Default::default(),
            volumes: Default::default(),
            sweep: Default::default(),
            settings: Settings {
                cluster: config.cluster.clone(),
                aws: aws.is_some(),
                keep_drains: config.keep_drains,
                own_pod: own_pod.as_ref().map(|(uid, _)| uid.clone()),
            },
            // A restarted container finds its own name on the Lease, and carries on at once.
            identity: pod_name.unwrap_or_else(|| format!("ebbtide-{}-{:08x}", std::process::id(), fastrand::u32(..))),
            problems: Mutex::new([("start-up".into(), "not finished".into())].into()),
            term: Mutex::default(),
            heartbeats: Heartbeats::default(),
            history: History::new(client.clone(), &namespace),
            client,
            webhook: Default::default(),
            evictions: Default::default(),
            pause: watch::Sender::new(None),
            failing_sources: Mutex::default(),
            policies: policies?,
            config,
            api,
            events,
            aws,
            nodes_changed,
            surroundings_changed,
            changes,
            actions,
            lease,
            role,
        };
        Ok((daemon, namespace, own_pod.map(|(_, node)| node)))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

async fn own_pod(api: &Api, namespaces: [&str; 2], name: &str) -> Option<PodObject> {
    let find = async {
        for namespace in namespaces {
            let path = pods::path(namespace, name);
            let get = || async { api::tolerating(&[403, 404], api.get(Lane::Background, &path).await) };
            if let Ok(Some(pod)) = get.retry(retry::up_to(Duration::from_secs(1))).await {
                return Some(pod);
            }
        }
        None
    };
    let found = timeout(START_TIMEOUT, find).await.ok().flatten();
    if found.is_none() {
        warn!(name, "cannot read the pod that POD_NAME names, so it will be drained like any other");
    }
    found
}

/// After an uninstall there is no next leader, and Drains must still be deletable. A next leader adds them again.
async fn remove_finalizers(daemon: &Daemon) {
    let drains = daemon.drains.mirror.all();
    let removals =
        drains.iter().filter(|drain| drain.spec.finalizer && drain.spec.deleted.is_none()).map(async |drain| {
            let remove = || async {
                let Some(drain) = daemon.drains.mirror.get(&drain.instance_id) else { return Ok(()) };
                daemon.drains.set_finalizer(&daemon.api, Lane::Intake { urgent: true }, &drain, false).await
            };
            remove.retry(retry::up_to(Duration::from_secs(1))).await
        });
    futures::future::join_all(removals).await;
}

/// A runtime with one thread, which lasts as long as the process.
fn thread_apart(name: &str) -> std::io::Result<&'static Runtime> {
    Ok(Box::leak(Box::new(Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build()?)))
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // The first set outlasts the second, so that evictions are answered until the API server has turned to another replica.
    let (mut serving, mut tasks) = (JoinSet::new(), JoinSet::new());
    let served = Arc::new(OnceLock::new());
    serving.spawn(server::start(config.server.listen, served.clone()).await?);
    // An eviction that is not answered in time is admitted, so the drains must not keep the webhook from a thread.
    let answering = config.webhook().map(|_| thread_apart("webhook")).transpose()?;
    let bind = |address| {
        let _there = answering.map(Runtime::enter);
        listener::bind(address).with_context(|| format!("cannot listen on {address} (eviction_webhook.listen)"))
    };
    let evictions = config.webhook().map(|webhook| bind(webhook.listen)).transpose()?;
    let (daemon, namespace, node) = Daemon::new(config).await?;
    let daemon = served.get_or_init(|| Arc::new(daemon)).clone();
    info!(
        version = env!("CARGO_PKG_VERSION"),
        cluster = daemon.config.cluster,
        dry_run = daemon.config.dry_run,
        "starting"
    );

    if let Some((listener, answering)) = evictions.zip(answering) {
        daemon.expect(webhook::PART);
        serving.spawn_on(webhook::run(daemon.clone(), listener, namespace.clone()), answering.handle());
    }
    let (nodes, reach, powers) = (daemon.clone(), daemon.clone(), daemon.clone());
    // The election has a thread and a connection of its own. A leader that is short of processor time would otherwise
    // lose the Lease, take every drain up afresh, and be shorter of it still.
    let apart = thread_apart("lease")?;
    let config = daemon.config.clone();
    let client = apart.spawn(async move { transport::connect(&config).await }).await??;
    let elector = Arc::new(Elector {
        api: Api::new(client, || false),
        namespace,
        identity: daemon.identity.clone(),
        node,
        is_leaving: Box::new(move |name| nodes.nodes.mirror.get(name).is_some_and(|member| member.is_leaving)),
        is_cut_off: Box::new(move || reach.is_cut_off()),
        powers: Box::new(move || Powers {
            terminate: powers.config.allow.terminate,
            principal: powers.aws.as_ref().and_then(|aws| aws.principal.get().cloned()),
            protection: Some(Protection::of(&powers.config, powers.webhook.problem().is_none())),
            policies: Some(powers.policies.summary()),
        }),
        entitlement: daemon.lease.clone(),
        role: daemon.role.clone(),
        pause: daemon.pause.clone(),
    });
    let (of_nodes, of_drains) = (daemon.clone(), daemon.clone());
    serving.spawn(async move { of_nodes.nodes.follow(&of_nodes.api).await });
    serving.spawn(async move { of_drains.drains.follow(&of_drains.api).await });
    let mut spawn =
        |work: fn(Arc<Daemon>) -> futures::future::BoxFuture<'static, ()>| tasks.spawn(work(daemon.clone()));
    spawn(|daemon| Box::pin(async move { daemon.cluster.follow(&daemon.api).await }));
    spawn(|daemon| Box::pin(survey::run(daemon)));
    spawn(|_| Box::pin(crate::memory::keep_trim()));
    spawn(|daemon| Box::pin(term::follow_role(daemon)));
    spawn(|daemon| {
        Box::pin(async move {
            let _ = timeout(START_TIMEOUT, daemon.synced()).await;
            let queues = sources::queue::read_all(&daemon);
            daemon.problems.lock().remove("start-up");
            queues.await;
        })
    });

    if !daemon.config.dry_run {
        let (daemon, elector) = (daemon.clone(), elector.clone());
        let campaign = async move {
            // A replica that cannot see the cluster must not take the Lease from one that can.
            daemon.synced().await;
            elector.run().await;
        };
        tasks.spawn_on(campaign, apart.handle());
    }
    let outcome = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        // None of them ever ends. If one does, a restart is safer than carrying on without it.
        ended = tasks.join_next() => Err(anyhow::anyhow!("a part of the daemon stopped: {ended:?}")),
        ended = serving.join_next() => Err(anyhow::anyhow!("a part of the daemon stopped: {ended:?}")),
    };
    info!("stopping");
    let led = daemon.leads();
    tasks.shutdown().await;
    let hand_over = async {
        if !daemon.config.dry_run && !matches!(timeout(STOP_TIMEOUT, elector.resign()).await, Ok(Ok(()))) {
            warn!("could not free the Lease; another replica takes over when it runs out");
        }
        if led && timeout(FINALIZERS_TIMEOUT, remove_finalizers(&daemon)).await.is_err() {
            warn!("could not take the finalizer off every Drain; those cannot be deleted until a daemon runs again");
        }
    };
    tokio::join!(hand_over, webhook::stop(&daemon));
    outcome
}
