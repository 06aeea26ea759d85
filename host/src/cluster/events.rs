//! Kubernetes Events. They are best effort, and yield to the calls that move pods.
//!
//! kube's `Recorder` is not used: it needs rights on `events.k8s.io`, and it folds Events of one reason into the first
//! one, which loses their messages.

use std::time::Duration;

use backon::Retryable;
use ebbtide_core::drain::{PodRef, Reason};
use ebbtide_sdk::Time;
use http::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::mpsc;
use tracing::debug;

use super::api::{Api, Lane};
use super::object::escaped;
use crate::clock;
use crate::retry;

/// Holds a storm's worth. Past it, Events are dropped; the log and the Drain still have them.
const BACKLOG: usize = 8_192;
/// The longest that an Event waits for the calls of drains to end.
const MAX_DELAY: ebbtide_sdk::Duration = ebbtide_sdk::Duration::seconds(30);
/// And the least, since there are gaps between the calls that lead up to a drain's first eviction.
const MIN_DELAY: ebbtide_sdk::Duration = ebbtide_sdk::Duration::millis(100);
const RETRIES: usize = 3;

/// What an Event is about.
#[derive(Clone)]
pub struct Subject {
    api_version: &'static str,
    kind: &'static str,
    namespace: Option<String>,
    name: String,
    uid: Option<String>,
}

impl Subject {
    pub fn node(name: &str, uid: &str) -> Self {
        Self { api_version: "v1", kind: "Node", namespace: None, name: name.into(), uid: Some(uid.into()) }
    }

    pub fn drain(instance: &str, uid: &str) -> Self {
        Self { api_version: "ebbtide.dev/v1", kind: "Drain", ..Self::node(instance, uid) }
    }

    pub fn pod(PodRef { namespace, name, uid }: PodRef) -> Self {
        Self { api_version: "v1", kind: "Pod", namespace: Some(namespace), name, uid: Some(uid) }
    }

    /// The daemon itself, which its Lease stands for.
    pub fn daemon(namespace: &str) -> Self {
        let (api_version, name) = ("coordination.k8s.io/v1", super::lease::NAME.into());
        Self { api_version, kind: "Lease", namespace: Some(namespace.into()), name, uid: None }
    }
}

struct Event {
    subject: Subject,
    reason: Reason,
    message: String,
    time: Time,
}

/// Posts Events in the background.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Box<Event>>);

impl Events {
    /// In a dry run they go nowhere.
    pub fn start(api: Api, dry_run: bool) -> Self {
        let (sender, mut backlog) = mpsc::channel::<Box<Event>>(BACKLOG);
        if !dry_run {
            tokio::spawn(async move {
                while let Some(event) = backlog.recv().await {
                    clock::sleep_until(event.time + MIN_DELAY).await;
                    while api.is_busy() && clock::now() < event.time + MAX_DELAY {
                        tokio::time::sleep(Duration::from_millis(20)).await;
                    }
                    post(&api, &event).await;
                }
            });
        }
        Self(sender)
    }

    pub fn emit(&self, subject: Subject, reason: Reason, message: String) {
        let _ = self.0.try_send(Box::new(Event { subject, reason, message, time: clock::now() }));
    }
}

async fn post(api: &Api, Event { subject, reason, message, time }: &Event) {
    let namespace = subject.namespace.as_deref().unwrap_or("default");
    // We choose the name, so that a retry after a lost reply conflicts instead of making a second Event.
    let stem = subject.name[..subject.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    let event = json!({
        "metadata": {"name": format!("{stem}.{:x}{:04x}", time.unix_millis(), fastrand::u16(..))},
        "involvedObject": {
            "apiVersion": subject.api_version,
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        },
        "type": if reason.is_warning() { "Warning" } else { "Normal" },
        "reason": reason.to_string(),
        "message": message,
        "source": {"component": "ebbtide"},
        "reportingComponent": "ebbtide",
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    });
    let path = format!("/api/v1/namespaces/{}/events", escaped(namespace));
    let post = || async {
        let posted = api.call::<IgnoredAny>(Lane::Background, Method::POST, &path, &event).await;
        posted.inspect_err(|error| debug!(%error, %reason, "cannot post an Event"))
    };
    let pauses = retry::up_to(Duration::from_secs(2)).with_max_times(RETRIES);
    let _ = post.retry(pauses).when(|error| error.throttled || !(400..500).contains(&error.code)).await;
}
