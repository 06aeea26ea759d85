//! The daemon's policies: always loaded, swapped whole, and asked off the async threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ebbtide_sdk::{Admission, Arrival, Drain, Plan, Setup};
use parking_lot::RwLock;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;
use tracing::{debug, error, info, warn};

use super::observer::Observer;
use super::source::{self, Reading};
use crate::config::Config;
use crate::metrics::METRICS;
use crate::record::{Author, Decision};
use ebbtide_sandbox::{Cause, Chain, Level, Line, LoadError, Question, load};

/// Decisions at once. They are bound by the processor, and each may fill its memory limit.
const CONCURRENCY: usize = 2;
/// How long start-up waits for an API server that does not answer. Hooks need their heartbeats meanwhile.
const FIRST_READ: Duration = Duration::from_secs(5);

/// A handle on the newest good set of policies.
#[derive(Clone)]
pub struct Policies(Arc<Shared>);

struct Shared {
    chain: RwLock<Arc<Chain>>,
    swaps: watch::Sender<u64>,
    turns: Arc<Semaphore>,
    observer: Observer,
}

impl Policies {
    /// Loads the policies that the config names, and keeps reloading them. `on_problem` hears of each file that keeps
    /// a set from loading. Until a whole set has loaded, those that did not count as failing.
    pub async fn start(
        config: &Config,
        client: kube::Client,
        on_problem: impl Fn(String) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let setup = super::setup(config);
        let mut readings = follow(config, client);
        let for_bundled = setup.clone();
        let bundled = spawn_blocking(move || Chain::bundled(&for_bundled)).await??;
        let policies = Self(Arc::new(Shared {
            chain: RwLock::new(Arc::new(bundled)),
            swaps: watch::Sender::new(0),
            turns: Arc::new(Semaphore::new(CONCURRENCY)),
            observer: Observer::start(config.policy.decision_log.clone())?,
        }));

        let _ = tokio::time::timeout(FIRST_READ, readings.wait_for(Option::is_some)).await;
        let mut loader = Loader { setup, on_problem: Box::new(on_problem), had_good_set: false };
        let first = readings.borrow_and_update().clone();
        loader.load(first, &policies).await;
        let weak = Arc::downgrade(&policies.0);
        tokio::spawn(async move {
            while let (Ok(()), Some(shared)) = (readings.changed().await, weak.upgrade()) {
                let reading = readings.borrow_and_update().clone();
                loader.load(reading, &Self(shared)).await;
            }
        });
        Ok(policies)
    }

    /// See [`Chain::admit`].
    pub async fn admit(&self, arrival: Arrival) -> Decision<Admission> {
        self.ask(arrival).await
    }

    /// See [`Chain::plan`].
    pub async fn plan(&self, drain: Drain) -> Decision<Plan> {
        self.ask(drain).await
    }

    /// The chain in force. Its calls block, and are neither counted nor logged.
    pub fn chain(&self) -> Arc<Chain> {
        self.0.chain.read().clone()
    }

    /// Counts the swaps of the chain.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.0.swaps.subscribe()
    }

    async fn ask<Q: Question>(&self, question: Q) -> Decision<Q::Answer> {
        let turn = self.0.turns.clone().acquire_owned().await;
        let (policies, span) = (self.clone(), tracing::Span::current());
        let decided = spawn_blocking(move || {
            let _held = (turn, span.enter());
            let (chain, began) = (policies.chain(), Instant::now());
            let (decision, lines) = chain.ask(&question);
            METRICS.policy_seconds.with(&[Q::CALL]).observe(began.elapsed().as_secs_f64());
            let instance = question.instance_id();
            for line in &lines {
                log(&line.policy, instance, line);
            }
            for Author { name: policy, error, .. } in decision.authors.iter().filter(|author| author.error.is_some()) {
                METRICS.policy_failures.with(&[policy, Q::CALL]).inc();
                warn!(policy, instance, call = Q::CALL, error, "a policy failed");
            }
            policies.0.observer.observe(chain, question, &decision);
            decision
        });
        decided.await.unwrap_or_else(|error| {
            let author = Author { name: load::DEFAULT.into(), error: Some(error.to_string()), ..Author::default() };
            Decision { answer: Q::Answer::default(), authors: vec![author] }
        })
    }

    fn swap(&self, chain: Chain) {
        for call in [Arrival::CALL, Drain::CALL] {
            for (name, _) in chain.policies() {
                METRICS.policy_failures.with(&[name, call]);
            }
            for name in chain.shadow_names() {
                METRICS.policy_shadow_differences.with(&[name, call]);
            }
        }
        *self.0.chain.write() = Arc::new(chain);
        self.0.swaps.send_modify(|count| *count += 1);
    }
}

/// Passes a policy's line on to the daemon's log.
pub(super) fn log(policy: &str, instance: &str, Line { level, text, .. }: &Line) {
    match level {
        Level::Debug => debug!(policy, instance, "{text}"),
        Level::Info => info!(policy, instance, "{text}"),
        Level::Warn => warn!(policy, instance, "{text}"),
    }
}

fn follow(config: &Config, client: kube::Client) -> watch::Receiver<Reading> {
    let (sender, readings) = watch::channel(None);
    let policy = config.policy.clone();
    tokio::spawn(async move {
        let source = async {
            match (policy.dir, policy.configmap) {
                (Some(dir), _) => source::follow_dir(dir, &sender).await,
                (_, Some(configmap)) => source::follow_configmap(client, configmap, &sender).await,
                _ => {
                    let files = policy.settings.map(|text| ("default.toml".into(), text.into_bytes()));
                    drop(sender.send(Some(Ok(Arc::new(files.into_iter().collect())))));
                }
            }
        };
        tokio::select! {
            () = source => {}
            () = sender.closed() => {}
        }
    });
    readings
}

struct Loader {
    setup: Setup,
    on_problem: Box<dyn Fn(String) + Send + Sync>,
    had_good_set: bool,
}

impl Loader {
    async fn load(&mut self, reading: Reading, policies: &Policies) {
        let setup = self.setup.clone();
        let began = Instant::now();
        let loaded = spawn_blocking(move || {
            let unread = || Err(LoadError::new("the set of policies", Cause::Unreadable, "has not been read yet"));
            match reading.unwrap_or_else(unread) {
                Ok(files) => load::salvage(&files, &setup),
                Err(error) => {
                    let mut chain = load::salvage(&Default::default(), &setup).0;
                    chain.add_missing("unread", &error);
                    (chain, vec![error])
                }
            }
        });
        let Ok((chain, errors)) = loaded.await.inspect_err(|error| error!(%error, "cannot load policies")) else {
            return;
        };
        // The compiler has just freed its scratch space.
        crate::memory::trim_heap();
        let names = format!("{chain:?}");
        if errors.is_empty() || !self.had_good_set {
            policies.swap(chain);
        }
        METRICS.policy_seconds.with(&["validate"]).observe(began.elapsed().as_secs_f64());
        self.report(&errors);
        if errors.is_empty() {
            self.had_good_set = true;
            info!(policies = names, "policies loaded");
        }
    }

    fn report(&self, errors: &[LoadError]) {
        METRICS.policy_load_errors.clear();
        // So that the metric never vanishes.
        METRICS.policy_load_errors.with(&["default.toml", &Cause::Settings.label()]);
        let meanwhile =
            if self.had_good_set { "the last good set stays" } else { "only notices that cannot wait are acted on" };
        for error in errors {
            METRICS.policy_load_errors.with(&[&error.problem.file, &error.cause.label()]).set(1);
            error!(file = error.problem.file, %error, "policies not loaded; {meanwhile}");
            (self.on_problem)(format!("{error} ({meanwhile})"));
        }
        METRICS.policy_reloads.with(&[if errors.is_empty() { "ok" } else { "error" }]).inc();
    }
}
