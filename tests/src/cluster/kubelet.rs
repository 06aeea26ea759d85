//! Plays the kubelet of every node: no containers run, but pods start, finish and stop as the API expects.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::api::{Api, has_condition, text};
use super::follow::{RETRY, Update, follow};
use super::history::{Change, Happening};
use crate::secs;

pub(super) const PLAY_ANNOTATION: &str = "kubelet.test/play";
const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Enough writes in flight to keep the API server busy, and few enough to leave it to the client under test as well.
const WRITERS: usize = 32;

/// How a pod's pretend containers behave. By default they start at once, run for ever and stop at once.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Play {
    /// From being bound to running.
    pub starts_after: Duration,
    /// From SIGTERM to the end, which the deletion's grace cuts short.
    pub stops_after: Duration,
    /// Runs, but never becomes Ready.
    pub never_ready: bool,
    /// Exits by itself after this long, with this code.
    pub exits: Option<(Duration, i32)>,
}

impl Play {
    /// Exits with `code` after running for `after`.
    pub fn exits(after: Duration, code: i32) -> Self {
        Self { exits: Some((after, code)), ..Self::default() }
    }
}

pub(super) struct Kubelet {
    api: Api,
    writers: Semaphore,
    addresses: AtomicU32,
    pub history: Mutex<Vec<Happening>>,
    pub dead: Mutex<HashSet<String>>,
    pub images: Mutex<HashMap<String, Play>>,
    /// UIDs of terminating pods that still run.
    stopping: Mutex<HashSet<String>>,
}

impl Kubelet {
    pub fn new(api: Api) -> Arc<Self> {
        Arc::new(Self {
            api,
            writers: Semaphore::new(WRITERS),
            addresses: AtomicU32::new(u32::from_be_bytes([100, 64, 0, 1])),
            history: Mutex::default(),
            dead: Mutex::default(),
            images: Mutex::default(),
            stopping: Mutex::default(),
        })
    }

    pub async fn run(self: Arc<Self>) {
        tokio::join!(
            follow(&self.api, "*:pods?fieldSelector=spec.nodeName!=", |old, new| self.on_pod(old, new)),
            follow(&self.api, "nodes?", |old, new| self.on_node(old, new)),
        );
    }

    fn note(&self, change: Change, object: &Value) {
        self.history.lock().push(Happening::now(change, object));
    }

    fn on_node(&self, old: &Value, Update { object: node, deleted }: &Update) {
        for (pointer, on, off) in [
            ("/spec/unschedulable".into(), Change::Cordoned, Change::Uncordoned),
            (format!("/metadata/labels/{}", EXCLUSION_LABEL.replace('/', "~1")), Change::Excluded, Change::Included),
        ] {
            match (old.pointer(&pointer), node.pointer(&pointer)) {
                (None, Some(_)) => self.note(on, node),
                (Some(_), None) => self.note(off, node),
                _ => {}
            }
        }
        if *deleted {
            self.note(Change::NodeDeleted, node);
        }
    }

    fn on_pod(self: &Arc<Self>, old: &Value, Update { object: pod, deleted }: &Update) {
        let grace = |pod: &Value| pod["metadata"]["deletionGracePeriodSeconds"].as_u64();
        let uid = text(pod, "/metadata/uid");
        if old.is_null() {
            self.note(Change::Bound, pod);
            if pod["status"]["phase"] == "Pending" && grace(pod).is_none() {
                tokio::spawn(self.clone().start(pod.clone()));
            }
        }
        if has_condition(pod, "Ready") && !has_condition(old, "Ready") {
            self.note(Change::Ready, pod);
        }
        // Our own removal sets the grace to 0 too, which is no news.
        if let Some(seconds) = grace(pod).filter(|&new| grace(old).is_none_or(|old| new != old && new > 0)) {
            self.note(Change::Deleting, pod);
            if grace(old).is_none() {
                self.stopping.lock().insert(uid.into());
            }
            tokio::spawn(self.clone().stop(pod.clone(), secs(seconds)));
        }
        if *deleted {
            self.stopping.lock().remove(uid);
            self.note(Change::Gone, pod);
        }
    }

    fn play(&self, pod: &Value) -> Play {
        let own =
            pod["metadata"]["annotations"][PLAY_ANNOTATION].as_str().and_then(|play| serde_json::from_str(play).ok());
        let by_image = || self.images.lock().get(text(pod, "/spec/containers/0/image")).copied();
        let is_job = text(pod, "/metadata/ownerReferences/0/kind") == "Job";
        own.or_else(by_image).unwrap_or(if is_job { Play::exits(Duration::ZERO, 0) } else { Play::default() })
    }

    async fn start(self: Arc<Self>, pod: Value) {
        let play = self.play(&pod);
        sleep(play.starts_after).await;
        let ip = std::net::Ipv4Addr::from(self.addresses.fetch_add(1, Ordering::Relaxed));
        let mut patch = status_patch(&pod, !play.never_ready, None);
        super::merge(&mut patch["status"], json!({"podIP": ip, "podIPs": [{"ip": ip}], "startTime": super::now()}));
        self.write(&pod, "PATCH", "/status", patch).await;
        if let Some((after, code)) = play.exits {
            sleep(after).await;
            self.write(&pod, "PATCH", "/status", status_patch(&pod, false, Some(code))).await;
        }
    }

    async fn stop(self: Arc<Self>, pod: Value, grace: Duration) {
        let needs = self.play(&pod).stops_after;
        if !needs.is_zero() {
            sleep(needs.min(grace)).await;
        }
        self.node_alive(&pod).await;
        let uid = text(&pod, "/metadata/uid");
        if self.stopping.lock().remove(uid) {
            self.note(if needs > grace { Change::Killed } else { Change::Stopped }, &pod);
            // A real kubelet gives every pod its final phase. It shows only on one that stays, and a Job waits for it.
            let has_ended = matches!(text(&pod, "/status/phase"), "Succeeded" | "Failed");
            if pod["metadata"]["finalizers"].is_array() && !has_ended {
                let ended = json!({"metadata": {"uid": uid}, "status": {"phase": "Failed"}});
                self.write(&pod, "PATCH", "/status", ended).await;
            }
            self.write(&pod, "DELETE", "", json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})).await;
        }
    }

    async fn node_alive(&self, pod: &Value) {
        while self.dead.lock().contains(text(pod, "/spec/nodeName")) {
            sleep(RETRY).await;
        }
    }

    /// Tries until the API server gives a verdict. A refusal means that the pod has gone or been replaced.
    async fn write(&self, pod: &Value, method: &str, subresource: &str, body: Value) {
        let name = format!("{}:pods/{}{subresource}", text(pod, "/metadata/namespace"), text(pod, "/metadata/name"));
        loop {
            self.node_alive(pod).await;
            let turn = self.writers.acquire().await;
            if !matches!(self.api.call(method, &name, &body).await.0, 0 | 429 | 500..) {
                return;
            }
            drop(turn);
            sleep(RETRY).await;
        }
    }
}

/// The status of a running pod, or of one that has exited. It names the UID, so a namesake refuses it.
pub(super) fn status_patch(pod: &Value, ready: bool, exit_code: Option<i32>) -> Value {
    let now = super::now();
    let (phase, state) = match exit_code {
        None => ("Running", json!({"running": {"startedAt": now}})),
        Some(0) => ("Succeeded", json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}})),
        Some(code) => ("Failed", json!({"terminated": {"exitCode": code, "reason": "Error", "finishedAt": now}})),
    };
    let conditions = [("PodScheduled", true), ("Initialized", true), ("ContainersReady", ready), ("Ready", ready)]
        .map(|(kind, holds)| super::condition(kind, if holds { "True" } else { "False" }));
    let containers: Vec<_> = (pod["spec"]["containers"].as_array().into_iter().flatten())
        .map(|it| {
            json!({
                "name": it["name"], "image": it["image"], "imageID": "",
                "ready": ready, "restartCount": 0, "state": state,
            })
        })
        .collect();
    json!({
        "metadata": {"uid": pod["metadata"]["uid"]},
        "status": {"phase": phase, "conditions": conditions, "containerStatuses": containers},
    })
}
