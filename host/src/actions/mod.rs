//! Actions: the webhooks, Jobs, SSM commands and calls of pods that the config defines and a plan may call.
//!
//! The machine decides when a run starts and what its result means. This module performs one run, retries included.

pub mod config;
mod event;
mod job;
mod job_spec;
mod pod;
mod retry;
mod secret;
mod ssm;
pub mod template;
#[cfg(test)]
mod tests;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use aws_config::SdkConfig;
use ebbtide_core::record::Cost;
use ebbtide_sdk::{Drain, Notice, Run, RunResult, Time};
use ebbtide_text::brief;
use sha2::{Digest, Sha256};

use self::config::Kind;
use crate::clock;
use crate::config::Config;
use crate::metrics::METRICS;
use crate::record::Phase;

/// The most of a reply that is kept. It is stored in the Drain, once for each run.
const MAX_BODY: usize = 4096;

/// The most of a failure's reason that is kept. An Event's message holds 1 KiB.
const MAX_ERROR: usize = 600;

/// One run to perform.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// Stable across replans and failover, and unique within the Drain to the round, the run and its repeat.
    pub key: String,
    /// The run's name in the plan.
    pub name: String,
    pub run: Run,
    /// When the run ends at the latest.
    pub until: Time,
    /// What `remember` was last given for this key, by an earlier leader.
    pub resume: Option<String>,
    pub drain: Drain,
    /// The node's pods could not be listed, so `drain` has none.
    pub pods_unknown: bool,
    /// The notice that the plan answers.
    pub cause: Option<Notice>,
    pub phase: Phase,
    /// What the drain waits for, or how it ended.
    pub message: String,
    /// The UID of the Drain object, which owns the run's Job.
    pub drain_uid: String,
    /// What the round has cost so far.
    pub workloads: Vec<Cost>,
}

impl Call {
    /// The idempotency key.
    fn id(&self) -> String {
        hex::encode(&Sha256::digest(format!("{}/{}", self.drain_uid, self.key))[..16])
    }
}

/// The configured actions. Cheap to clone.
#[derive(Clone)]
pub struct Actions(Arc<BTreeMap<String, Performer>>);

enum Performer {
    Webhook(Box<webhook::Webhook>),
    Job(Box<job::JobAction>),
    Ssm(Box<ssm::Ssm>),
    Pod(Box<pod::PodAction>),
}

impl Actions {
    /// Prepares every action. It fails if a secret or a certificate cannot be read.
    pub fn new(
        config: &Config,
        client: kube::Client,
        namespace: &str,
        sdk: Option<&SdkConfig>,
    ) -> anyhow::Result<Self> {
        let mut performers = BTreeMap::new();
        for (name, action) in &config.actions {
            let action = action.clone();
            let performer = match action.kind {
                Kind::Webhook => webhook::Webhook::new(action).map(|webhook| Performer::Webhook(webhook.into())),
                Kind::Job => job::JobAction::new(&action, &client, namespace).map(|job| Performer::Job(job.into())),
                Kind::Pod => pod::PodAction::new(action, &client).map(|pod| Performer::Pod(pod.into())),
                Kind::Ssm => sdk.context("needs AWS").map(|sdk| Performer::Ssm(ssm::Ssm::new(action, sdk).into())),
            };
            performers.insert(name.clone(), performer.with_context(|| format!("actions.{name}"))?);
            for outcome in ["ok", "error"] {
                METRICS.actions.with(&[name, outcome]);
            }
        }
        Ok(Self(Arc::new(performers)))
    }

    /// Performs a run, and returns by `call.until`. `remember` is given what a successor needs to pick the run up.
    ///
    /// Dropping the future leaves a Job or a command running, for that successor.
    pub async fn run(&self, call: Call, remember: impl Fn(String) + Send + Sync) -> RunResult {
        // Performers keep this up to date, so that a run that is cut short still says how far it came.
        let mut result = RunResult::default();
        if let Some(performer) = self.0.get(&call.run.action) {
            let left = std::time::Duration::from(call.until - clock::now());
            if left.is_zero()
                || tokio::time::timeout(left, performer.perform(&call, &remember, &mut result)).await.is_err()
            {
                result.error =
                    if result.error.is_empty() { "timed out".into() } else { format!("timed out: {}", result.error) };
            }
            METRICS.actions.with(&[&call.run.action, if result.ok { "ok" } else { "error" }]).inc();
        } else {
            result.error = format!("the config defines no action `{}`", call.run.action);
        }
        result.body.truncate(result.body.floor_char_boundary(MAX_BODY));
        RunResult { error: brief(&result.error, MAX_ERROR), repeat: call.run.repeat, finished: clock::now(), ..result }
    }
}

type Remember<'a> = &'a (dyn Fn(String) + Send + Sync);

impl Performer {
    async fn perform(&self, call: &Call, remember: Remember<'_>, result: &mut RunResult) {
        match self {
            Self::Webhook(webhook) => webhook.perform(call, result).await,
            Self::Job(job) => job.perform(call, remember, result).await,
            Self::Ssm(ssm) => ssm.perform(call, remember, result).await,
            Self::Pod(pod) => pod.perform(call, result).await,
        }
    }
}
