//! What follows a decision and must never delay one: the decision log and the shadow policies.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use ebbtide_sandbox::breaker::ask_without;
use ebbtide_sandbox::{Chain, Question, differences};
use tracing::{info, warn};

use super::journal::{self, Entry, Record};
use crate::metrics::METRICS;
use crate::record::Decision;
use crate::text::brief;

/// Decisions that may wait, each with its input in memory. Enough for a burst of notices for a few hundred nodes.
const BACKLOG: usize = 512;

/// A thread that looks at decisions after they have been handed back.
pub struct Observer {
    jobs: SyncSender<Box<dyn FnOnce() + Send>>,
    log: Option<PathBuf>,
}

impl Observer {
    pub fn start(log: Option<PathBuf>) -> std::io::Result<Self> {
        let (jobs, backlog) = sync_channel::<Box<dyn FnOnce() + Send>>(BACKLOG);
        std::thread::Builder::new()
            .name("policy-observer".into())
            .spawn(|| backlog.into_iter().for_each(|job| job()))?;
        Ok(Self { jobs, log })
    }

    pub fn observe<Q: Question>(
        &self,
        chain: Arc<Chain>,
        question: Q,
        decision: &Decision<Q::Answer>,
        set_aside: Vec<String>,
    ) {
        if self.log.is_none() && chain.shadow_names().next().is_none() {
            return;
        }
        let (log, Decision { answer, authors }) = (self.log.clone(), decision.clone());
        let job = move || {
            let record = Record { call: Q::CALL.into(), input: &question, answer: &answer, authors };
            if let Some(path) = log
                && let Err(error) =
                    journal::append_line(&path, &Entry { record, set_aside: set_aside.clone() }, journal::MAX_BYTES)
            {
                warn!(file = %path.display(), %error, "cannot write the decision log");
            }
            for (policy, shadow) in chain.shadows() {
                // The shadow may be the cure for the policy of its name.
                let others: Vec<_> = set_aside.iter().filter(|name| *name != policy).cloned().collect();
                compare(policy, &shadow, &question, &answer, &others);
            }
        };
        if self.jobs.try_send(Box::new(job)).is_err() {
            warn!(call = Q::CALL, "the decision log and shadow policies are behind, and miss this decision");
        }
    }
}

fn compare<Q: Question>(policy: &str, shadow: &Chain, question: &Q, live: &Q::Answer, set_aside: &[String]) {
    let (instance, call) = (question.instance_id(), Q::CALL);
    let (decision, lines) = ask_without(shadow, question, set_aside);
    let label = format!("{policy}.shadow");
    for line in lines.iter().filter(|line| line.policy == policy) {
        super::live::log(&label, instance, line);
    }
    if let Some(error) =
        decision.authors.iter().find_map(|author| author.error.as_ref().filter(|_| author.name == policy))
    {
        METRICS.policy_failures.with(&[&label, call]).inc();
        warn!(policy, instance, call, error, "a shadow policy failed");
    }
    let changes = differences(live, &decision.answer);
    if !changes.is_empty() {
        METRICS.policy_shadow_differences.with(&[policy, call]).inc();
        info!(policy, instance, call, changes = brief(&changes.join("; "), 2_000), "a shadow policy would differ");
    }
}
