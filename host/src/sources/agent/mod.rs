//! The agent: it watches one instance's metadata service, and reports on that instance's Node.
//!
//! The report is also the agent's only memory, so keys and times outlast a restart.

mod imds;
mod report;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use anyhow::Context;
use ebbtide_text::{brief, causes};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use url::Url;

use self::imds::Imds;
use self::report::{Report, Topic};
use super::message::is_instance_id;
use crate::clock;

/// The Node annotation that holds the report: a JSON array of [`Entry`](crate::record::Entry).
pub const ANNOTATION: &str = "ebbtide.dev/notices";
/// A call that hangs must not use up a spot warning.
const API_TIMEOUT: Duration = Duration::from_secs(5);
/// Polls between checks that a report still stands, as the Node may have been replaced. Idle agents make no calls.
const POLLS_PER_CHECK: u32 = 30;
/// How often a lasting failure is logged.
const REMINDER: Duration = Duration::from_secs(60);

/// One node's agent.
pub struct Agent {
    imds: Imds,
    nodes: Api<Node>,
    node: String,
    /// `None` until the earlier report has been read back.
    report: Option<Report>,
    /// The annotation as it was last read or written.
    stored: Option<String>,
    polls_unchecked: u32,
}

impl Agent {
    /// Prepares to watch the metadata service at `endpoint` for the Node of this name.
    pub fn new(client: kube::Client, node: String, endpoint: Url) -> anyhow::Result<Self> {
        Ok(Self {
            imds: Imds::new(endpoint)?,
            nodes: Api::all(client),
            node,
            report: None,
            stored: None,
            polls_unchecked: 0,
        })
    }

    /// Polls for ever. Every failure is logged and tried again.
    pub async fn run(mut self, interval: Duration) {
        let mut ticks = tokio::time::interval(interval);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut logged: Option<(String, Instant)> = None;
        loop {
            ticks.tick().await;
            match self.poll().await.map_err(|error| causes(error.as_ref())) {
                Ok(()) if logged.take().is_some() => tracing::info!("working again"),
                Ok(()) => {}
                Err(problem)
                    if logged.as_ref().is_some_and(|(last, at)| *last == problem && at.elapsed() < REMINDER) => {}
                Err(problem) => {
                    tracing::warn!("{problem}");
                    logged = Some((problem, Instant::now()));
                }
            }
        }
    }

    async fn poll(&mut self) -> anyhow::Result<()> {
        let mut report = match self.report.take() {
            Some(report) => report,
            None => self.resume().await?,
        };
        // A topic that cannot be read keeps what was last said of it, and holds up no other.
        let mut outcome = Ok(());
        for topic in Topic::ALL {
            let document = self.imds.get(topic.path()).await;
            let read = document.and_then(|document| report.update(topic, document.as_deref(), clock::now()));
            outcome = outcome.and(read.with_context(|| format!("cannot read {} from instance metadata", topic.path())));
        }
        let annotation = report.annotation();
        self.report = Some(report);
        self.store(annotation).await.and(outcome)
    }

    async fn resume(&mut self) -> anyhow::Result<Report> {
        let id = self.imds.get("instance-id").await.context("cannot read instance metadata")?.unwrap_or_default();
        anyhow::ensure!(is_instance_id(&id), "instance metadata gave `{}` as the instance id", brief(&id, 40));
        self.read_back().await?;
        tracing::info!(node = self.node, instance = id, "watching instance metadata");
        Ok(Report::resume(&id, self.stored.as_deref()))
    }

    async fn read_back(&mut self) -> anyhow::Result<()> {
        let node = patiently(self.nodes.get_metadata(&self.node)).await;
        let node = node.with_context(|| format!("cannot read Node {}", self.node))?;
        self.stored = node.metadata.annotations.and_then(|mut annotations| annotations.remove(ANNOTATION));
        self.polls_unchecked = 0;
        Ok(())
    }

    async fn store(&mut self, annotation: Option<String>) -> anyhow::Result<()> {
        self.polls_unchecked = self.polls_unchecked.saturating_add(1);
        if annotation == self.stored && annotation.is_some() && self.polls_unchecked >= POLLS_PER_CHECK {
            self.read_back().await?;
        }
        if annotation != self.stored {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {ANNOTATION: annotation}}}));
            let patched = patiently(self.nodes.patch_metadata(&self.node, &PatchParams::default(), &patch)).await;
            patched.with_context(|| format!("cannot annotate Node {}", self.node))?;
            tracing::info!(notices = annotation.as_deref().unwrap_or("[]"), "reported");
            (self.stored, self.polls_unchecked) = (annotation, 0);
        }
        Ok(())
    }
}

async fn patiently<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(API_TIMEOUT, call).await??)
}
