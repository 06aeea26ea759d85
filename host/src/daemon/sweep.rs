//! Mends the relabelled pods that no Drain knows, as after a reinstall in the middle of a drain.

use std::collections::BTreeSet;
use std::time::Duration;

use ebbtide_core::drain::{PodRef, Reason};
use http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::{debug, info, warn};

use super::Daemon;
use crate::cluster::api::{ApiError, Lane};
use crate::cluster::events::Subject;
use crate::cluster::relabel::{self, Relabeller};

const INTERVAL: Duration = Duration::from_mins(1);
/// Between the two calls that restore a pod.
const SHORT_INTERVAL: Duration = Duration::from_millis(200);
/// A term reads all pods once. After that it reads only those that might have lost their template hash, which are few.
const SUSPECTS: &str = "!pod-template-hash,!controller-revision-hash,!batch.kubernetes.io/job-name";

/// It never returns.
pub async fn run(daemon: &Daemon) {
    if daemon.config.allow.relabel_pods && may_patch_pods(daemon).await == Some(false) {
        warn!(
            "RBAC does not let ebbtide patch pods, so they are evicted with no successor first; `ebbtide doctor` names the rights"
        );
    }
    let (mut selector, mut unmendable) = ("", BTreeSet::new());
    loop {
        let pods = match relabel::find(&daemon.api, selector).await {
            Ok(pods) => pods,
            Err(error) => {
                debug!(%error, "cannot look for relabelled pods");
                sleep(INTERVAL / 6).await;
                continue;
            }
        };
        selector = SUSPECTS;
        unmendable.retain(|uid| pods.iter().any(|pod| pod.uid == *uid));
        for pod in pods {
            let (key, report) = (pod.key(), |reason, text| daemon.events.emit(Subject::pod(pod.clone()), reason, text));
            match mend(daemon, &pod).await {
                Ok(false) => {}
                Ok(true) => {
                    info!(pod = key, "restored a relabelled pod that no Drain knows");
                    report(Reason::Restored, format!("restored {key}, which was relabelled, and which no Drain knows"));
                }
                Err(error) if unmendable.insert(pod.uid.clone()) => {
                    warn!(pod = key, %error, "cannot restore a relabelled pod that no Drain knows");
                    report(Reason::Setback, format!("{key} is relabelled, and cannot be restored: {error}"));
                }
                Err(_) => {}
            }
        }
        sleep(INTERVAL).await;
    }
}

/// False if a Drain knows the pod, or it is left for the next round.
async fn mend(daemon: &Daemon, pod: &PodRef) -> Result<bool, ApiError> {
    let relabeller = Relabeller { api: &daemon.api, lane: Lane::Pods { urgent: false }, pod };
    loop {
        // A drain records a pod before it relabels it. With the lock, it cannot do both between this look and the patch.
        let lock = daemon.sweep.write().await;
        let drains = &daemon.drains.mirror;
        if !drains.is_synced() || drains.all().iter().any(|it| it.status().changes.relabelled.contains_key(&pod.uid)) {
            return Ok(false);
        }
        let restored = match relabeller.restore_traffic().await {
            // Its ReplicaSet would remove the successor before this pod takes traffic again.
            Ok(Some(true)) => return Ok(false),
            Ok(_) => relabeller.restore().await,
            Err(error) => Err(error),
        };
        match restored {
            Ok(true) => return Ok(true),
            Ok(false) | Err(ApiError { code: 409, .. }) => drop(lock),
            Err(error) => return Err(error),
        }
        sleep(SHORT_INTERVAL).await;
    }
}

async fn may_patch_pods(daemon: &Daemon) -> Option<bool> {
    let review = json!({"spec": {"resourceAttributes": {"verb": "patch", "resource": "pods"}}});
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    daemon.api.call::<Value>(Lane::Background, Method::POST, path, &review).await.ok()?["status"]["allowed"].as_bool()
}
