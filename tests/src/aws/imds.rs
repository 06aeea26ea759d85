//! A stand-in for one instance's metadata service, version 2 only.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::notices::METADATA_DATE;
use super::{ACCOUNT, Instance, REGION, uuid};
use crate::secs;
use crate::support::server::{Port, Server};

/// The metadata service of one instance, on a loopback port of its own.
pub struct Imds {
    server: Server,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    /// By path under `/latest/`.
    documents: HashMap<String, String>,
    tokens: HashMap<String, Instant>,
    disabled: bool,
    requests: Vec<(String, u16)>,
}

fn in_time(from_now: Duration, format: &str) -> String {
    (Timestamp::now() + from_now).strftime(format).to_string()
}

impl Imds {
    /// Starts serving an instance with nothing planned.
    pub fn start(instance: &Instance) -> Self {
        let identity = json!({
            "accountId": ACCOUNT, "region": REGION, "availabilityZone": instance.zone, "instanceId": instance.id,
            "instanceType": instance.instance_type, "privateIp": instance.ip,
            "pendingTime": instance.launched.strftime("%FT%TZ").to_string(),
        });
        let documents = [("dynamic/instance-identity/document".into(), identity.to_string())].into();
        let shared = Arc::new(Mutex::new(Shared { documents, ..Shared::default() }));
        let imds = Self {
            server: Server::start(Port::free(), Router::new().fallback(handle).with_state(shared.clone())),
            shared,
        };
        imds.set("instance-id", &instance.id);
        imds.set("instance-type", &instance.instance_type);
        imds.set("instance-life-cycle", if instance.spot { "spot" } else { "on-demand" });
        imds.set("local-ipv4", &instance.ip);
        imds.set("local-hostname", instance.dns_name());
        imds.set("placement/availability-zone", &instance.zone);
        imds.set("placement/region", REGION);
        imds.set("events/maintenance/scheduled", "[]");
        imds.set("autoscaling/target-lifecycle-state", "InService");
        imds
    }

    /// Its endpoint.
    pub fn url(&self) -> String {
        self.server.port.url()
    }

    /// Serves text or JSON at a path under `/latest/meta-data/`.
    pub fn set(&self, path: &str, document: impl ToString) {
        self.shared.lock().documents.insert(format!("meta-data/{path}"), document.to_string());
    }

    /// Makes such a path a 404.
    pub fn remove(&self, path: &str) {
        self.shared.lock().documents.remove(&format!("meta-data/{path}"));
    }

    /// Shows a spot termination that is `left` away.
    pub fn spot_warning(&self, left: Duration) {
        self.set("spot/instance-action", json!({"action": "terminate", "time": in_time(left, "%FT%TZ")}));
    }

    /// Shows a rebalance recommendation, issued now.
    pub fn rebalance(&self) {
        self.set("events/recommendations/rebalance", json!({"noticeTime": in_time(Duration::ZERO, "%FT%TZ")}));
    }

    /// Shows one reboot that starts after `starts_in`, as `active`, `canceled` or `completed`.
    pub fn maintenance(&self, starts_in: Duration, state: &str) {
        let event = json!({
            "Code": "system-reboot", "Description": "scheduled reboot", "EventId": "instance-event-0123456789abcdef0",
            "NotBefore": in_time(starts_in, METADATA_DATE), "NotAfter": in_time(starts_in + secs(7200), METADATA_DATE),
            "State": state,
        });
        self.set("events/maintenance/scheduled", json!([event]));
    }

    /// Makes every token handed out so far get a 401.
    pub fn expire_tokens(&self) {
        self.shared.lock().tokens.clear();
    }

    /// Makes every request get a 403, or stops that.
    pub fn set_disabled(&self, disabled: bool) {
        self.shared.lock().disabled = disabled;
    }

    /// The path and status of every request so far.
    pub fn requests(&self) -> Vec<(String, u16)> {
        self.shared.lock().requests.clone()
    }
}

async fn handle(
    State(shared): State<Arc<Mutex<Shared>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> (StatusCode, HeaderMap, String) {
    const TTL: &str = "x-aws-ec2-metadata-token-ttl-seconds";
    let mut shared = shared.lock();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let mut echoed = HeaderMap::new();
    let reply = if shared.disabled {
        Err(StatusCode::FORBIDDEN)
    } else if (&method, uri.path()) == (&Method::PUT, "/latest/api/token") {
        header(TTL).parse().ok().filter(|ttl| (1..=21_600).contains(ttl)).ok_or(StatusCode::BAD_REQUEST).map(
            |ttl: u64| {
                let token = uuid();
                shared.tokens.insert(token.clone(), Instant::now() + secs(ttl));
                echoed.insert(TTL, ttl.into());
                token
            },
        )
    } else if shared.tokens.get(header("x-aws-ec2-metadata-token")).is_none_or(|end| *end <= Instant::now()) {
        Err(StatusCode::UNAUTHORIZED)
    } else {
        uri.path()
            .strip_prefix("/latest/")
            .and_then(|path| shared.documents.get(path))
            .cloned()
            .ok_or(StatusCode::NOT_FOUND)
    };
    let status = *reply.as_ref().err().unwrap_or(&StatusCode::OK);
    shared.requests.push((uri.path().into(), status.as_u16()));
    (status, echoed, reply.unwrap_or_default())
}
