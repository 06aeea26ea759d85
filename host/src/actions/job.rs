//! Kubernetes Jobs: created once, awaited, and cleaned up. The Job controller does the retrying.

use std::time::Duration;

use anyhow::anyhow;
use ebbtide_sdk::RunResult;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client};

use super::config::Action;
use super::{Call, Remember, job_spec, retry};
use crate::clock;
use crate::record::{self, DrainObject, Unparsed};

/// How long the clean-up waits for a result to be stored. After that the Job's own time to live sees to it.
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(300);

pub struct JobAction {
    base: Job,
    on_node: bool,
    jobs: Api<Job>,
    pods: Api<Pod>,
    drains: Api<Unparsed>,
}

impl JobAction {
    pub fn new(action: &Action, client: &Client, namespace: &str) -> anyhow::Result<Self> {
        let base = job_spec::base(action).map_err(|(key, reason)| anyhow!("{key}: {reason}"))?;
        let namespace = base.metadata.namespace.as_deref().unwrap_or(namespace);
        Ok(Self {
            on_node: action.on_node.unwrap_or(false),
            jobs: Api::namespaced(client.clone(), namespace),
            pods: Api::namespaced(client.clone(), namespace),
            drains: record::api(client),
            base,
        })
    }

    pub async fn perform(&self, call: &Call, remember: Remember<'_>, result: &mut RunResult) {
        let name = job_spec::name(call);
        result.attempts = 1;
        if call.resume.is_none() {
            if !self.create(call, result).await {
                return;
            }
            remember(name.clone());
        }
        for looks in 0.. {
            match self.jobs.get_opt(&name).await {
                Ok(Some(job)) if self.read(&job, &name, result).await => break,
                Ok(Some(_)) => {}
                Ok(None) => return result.error = format!("Job {name} was deleted before its result was read"),
                Err(error) => result.error = format!("Job {name} cannot be read: {}", describe(&error)),
            }
            retry::before_look(looks).await;
        }
        if result.ok {
            self.clean_up(call, name);
        }
    }

    /// Whether the Job exists afterwards.
    async fn create(&self, call: &Call, result: &mut RunResult) -> bool {
        let mut pauses = retry::pauses(&call.run);
        loop {
            let job = match job_spec::build(self.base.clone(), self.on_node, call, call.until - clock::now()) {
                Ok(job) => job,
                Err(error) => break result.error = error,
            };
            match self.jobs.create(&PostParams::default(), &job).await {
                Ok(_) => return true,
                Err(kube::Error::Api(status)) if status.is_already_exists() => return true,
                Err(error) => result.error = format!("the Job cannot be created: {}", describe(&error)),
            }
            let Some(pause) = pauses.next() else { break };
            tokio::time::sleep(pause).await;
            result.attempts += 1;
        }
        false
    }

    /// Puts the Job's state into `result`, and says whether it has ended.
    async fn read(&self, job: &Job, name: &str, result: &mut RunResult) -> bool {
        let status = job.status.clone().unwrap_or_default();
        let holds =
            |kind: &str| status.conditions.iter().flatten().find(|found| found.type_ == kind && found.status == "True");
        let (complete, failed) = (holds("Complete").is_some(), holds("Failed"));
        // The result only gains detail from the pod, so a failed look at it is no failure.
        let pods = self.pods.list(&ListParams::default().labels(&format!("job-name={name}"))).await;
        let newest = pods.into_iter().flat_map(|list| list.items).max_by_key(|pod| {
            let succeeded = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Succeeded"));
            (succeeded, pod.metadata.creation_timestamp.clone())
        });
        let trouble = newest.and_then(|pod| read_pod(pod, result));
        let tries = [status.failed, status.succeeded, status.active].into_iter().flatten().sum::<i32>();
        result.attempts = tries.max(1).unsigned_abs();
        result.ok = complete;
        let state = match failed {
            Some(failed) => format!("Job {name} failed: {}", failed.reason.as_deref().unwrap_or("no reason given")),
            None => format!("Job {name} has not finished"),
        };
        result.error = match trouble {
            _ if complete => String::new(),
            Some(trouble) => format!("{state}; {trouble}"),
            None => state,
        };
        complete || failed.is_some()
    }

    /// Deletes the Job once the Drain holds its result. Any sooner, and a successor might find neither.
    fn clean_up(&self, call: &Call, name: String) {
        let (jobs, drains) = (self.jobs.clone(), self.drains.clone());
        let (instance, run, repeat) = (call.drain.instance_id.clone(), call.name.clone(), call.run.repeat);
        tokio::spawn(tokio::time::timeout(CLEAN_UP_WITHIN, async move {
            for looks in 0.. {
                retry::before_look(looks).await;
                let Ok(drain) = drains.get_opt(&instance).await else { continue };
                let result =
                    drain.map(|drain| DrainObject::read(&drain).status.runs.remove(&run).and_then(|run| run.result));
                let stored = result.is_none_or(|result| result.is_some_and(|result| result.repeat >= repeat));
                if stored && jobs.delete_opt(&name, &DeleteParams::background()).await.is_ok() {
                    break;
                }
            }
        }));
    }
}

/// Takes the exit code and termination message from a pod, and says what is wrong with it, if anything is.
fn read_pod(pod: Pod, result: &mut RunResult) -> Option<String> {
    let status = pod.status?;
    let containers = status.init_container_statuses.into_iter().chain(status.container_statuses).flatten();
    for (name, state) in containers.filter_map(|container| Some((container.name, container.state?))) {
        if let Some(ended) = state.terminated {
            (result.code, result.body) = (Some(ended.exit_code), ended.message.unwrap_or_default());
            if ended.exit_code != 0 {
                let reason = ended.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
                return Some(format!("container {name} exited with {}{reason}", ended.exit_code));
            }
        } else if let Some(waiting) = state.waiting {
            let why = [waiting.reason, waiting.message].into_iter().flatten().collect::<Vec<_>>().join(": ");
            return Some(format!("container {name} is waiting: {why}"));
        }
    }
    let unscheduled =
        status.conditions.into_iter().flatten().find(|found| found.type_ == "PodScheduled" && found.status == "False");
    unscheduled.and_then(|condition| condition.message).or(status.message)
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => ebbtide_text::causes(other),
    }
}
