//! Reading the pods whose evictions are being tried. In a storm each is read once, however often its drainer tries.

use std::collections::HashMap;
use std::sync::Arc;

use ebbtide_sdk::{Duration, Pod, Time};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Daemon;
use crate::clock;
use crate::cluster::api::{ApiError, Lane, tolerating};
use crate::cluster::pods::{self, PodObject};

/// More pods than one node has.
const STORM: usize = 250;
/// Longer than any drainer waits between tries.
const LIFE: Duration = Duration::minutes(3);
/// How long a pod that has been read before waits for a fresh read.
const REREAD_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);
/// Bounds the memory.
const MAX_PODS: usize = 50_000;

/// A pod with the name of its Node, if it exists.
type Found = Result<Option<Arc<(Pod, String)>>, ApiError>;

#[derive(Default)]
pub struct Sightings {
    /// By the pod's path.
    pods: Mutex<HashMap<String, Sighting>>,
    swept: Mutex<Time>,
}

#[derive(Clone)]
pub struct Sighting {
    /// The first and the latest of the tries that have not been admitted.
    pub since: Time,
    last: Time,
    read: watch::Receiver<Option<Found>>,
    /// What an earlier read has found.
    known: Option<Arc<(Pod, String)>>,
}

impl Sighting {
    /// A pod that is being held does not slip through because one read is slow or fails.
    pub async fn found(&self) -> Found {
        let fresh = async {
            let found = self.read.clone().wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
            found.unwrap_or_else(|| Err(ApiError::unanswered("its read has ended")))
        };
        match &self.known {
            None => fresh.await,
            known => Ok(timeout(REREAD_TIMEOUT, fresh).await.ok().and_then(Result::ok).unwrap_or(known.clone())),
        }
    }

    fn last_found(&self) -> Option<Arc<(Pod, String)>> {
        self.read.borrow().clone().and_then(Result::ok).unwrap_or(self.known.clone())
    }
}

impl Sightings {
    /// Notes a try. The read that it may start goes on if nobody waits for it, and serves the next try.
    pub fn note(&self, daemon: &Arc<Daemon>, namespace: &str, name: &str) -> Result<Sighting, ApiError> {
        let (path, now, mut pods) = (pods::path(namespace, name), clock::now(), self.pods.lock());
        if *self.swept.lock() + LIFE <= now {
            *self.swept.lock() = now;
            pods.retain(|_, it| now < it.last + LIFE);
        }
        let known = pods.remove(&path).filter(|it| now < it.last + LIFE);
        if pods.len() >= MAX_PODS {
            return Err(ApiError::unanswered("too many pods are being evicted"));
        }
        let will_do =
            |it: &&Sighting| it.read.borrow().as_ref().is_none_or(|found| pods.len() > STORM && found.is_ok());
        let read = known.as_ref().filter(will_do).map(|it| it.read.clone()).unwrap_or_else(|| {
            let ((sender, read), daemon, path) = (watch::channel(None), daemon.clone(), path.clone());
            tokio::spawn(async move { sender.send_replace(Some(look_up(&daemon, &path).await)) });
            read
        });
        let (since, known) = known.map_or((now, None), |it| (it.since, it.last_found()));
        let sighting = Sighting { since, last: now, read, known };
        pods.insert(path, sighting.clone());
        Ok(sighting)
    }

    /// Whether so many evictions are being tried that the API server may be slow for that alone.
    pub fn is_storm(&self) -> bool {
        self.pods.lock().len() > STORM
    }

    /// Its eviction has been admitted.
    pub fn forget(&self, namespace: &str, name: &str) {
        self.pods.lock().remove(&pods::path(namespace, name));
    }
}

/// Also brings the cache of the pod's Node up to date.
async fn look_up(daemon: &Daemon, path: &str) -> Found {
    let found = daemon.api.get::<PodObject>(Lane::Webhook, &format!("{path}?resourceVersion=0")).await;
    let Some(pod) = tolerating(&[404], found)?.filter(|pod| !pod.spec.node_name.is_empty()) else { return Ok(None) };
    let node = pod.spec.node_name.clone();
    // A drainer's first eviction follows its mark within milliseconds, which may be sooner than our watch does.
    if daemon.nodes.mirror.get(&node).is_none_or(|cached| !cached.is_leaving) {
        daemon.nodes.read(&daemon.api, Lane::Webhook, &node).await?;
    }
    Ok(Some(Arc::new((pods::convert(pod), node))))
}
