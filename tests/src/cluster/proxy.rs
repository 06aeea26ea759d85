//! A proxy in front of the API server that logs requests and injects faults.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{broadcast, watch};

use super::servers::KEYS;
use crate::support::fault::{Effect, Faults, matches};
use crate::support::server::{Port, Server, broken_connection};
use crate::{Fault, Injected, http_client};

/// One request that reached the proxy.
#[derive(Clone, Debug)]
pub struct KubeRequest {
    /// When it arrived.
    pub at: Instant,
    /// `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: &'static str,
    /// The path, without the query.
    pub path: String,
    /// The query, as sent.
    pub query: String,
    /// The body, as sent.
    pub body: String,
    /// The status of the answer; `None` while there is none.
    pub status: Option<u16>,
}

/// Plain HTTP in, with the caller's own token passed on.
///
/// Patterns are matched against `VERB PATH`, with `*` for anything: `create */eviction`, `patch */nodes/a`,
/// `list */pods`, `* */drains*`.
pub struct Proxy {
    server: Server,
    shared: Arc<Shared>,
}

struct Shared {
    upstream: String,
    http: reqwest::Client,
    faults: Faults,
    log: Mutex<Vec<KubeRequest>>,
    /// The last words for every open watch.
    endings: broadcast::Sender<String>,
    /// The patterns of the watches that pass nothing on.
    silenced: watch::Sender<Vec<String>>,
}

impl Proxy {
    pub(super) fn start(upstream: String) -> Self {
        let shared = Arc::new(Shared {
            upstream,
            http: http_client(Some(&KEYS.certificate)),
            faults: Faults::default(),
            log: Mutex::default(),
            endings: broadcast::Sender::new(1),
            silenced: watch::Sender::default(),
        });
        let router = Router::new().fallback(handle).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        Self { server: Server::start(Port::free(), router), shared }
    }

    /// Where it listens.
    pub fn url(&self) -> String {
        self.server.port.url()
    }

    /// Makes requests that fit `pattern` go wrong. Watches that are already open go on: see [`Self::cut_watches`].
    pub fn fail(&self, pattern: &str, fault: Fault) -> Injected {
        self.shared.faults.add(pattern, fault)
    }

    /// Has the watches that fit `pattern`, open or yet to come, stay open and pass nothing on until [`Self::heal`].
    pub fn silence(&self, pattern: &str) {
        self.shared.silenced.send_modify(|patterns| patterns.push(pattern.into()));
    }

    /// Clears every fault.
    pub fn heal(&self) {
        self.shared.silenced.send_replace(Vec::new());
        self.shared.faults.clear();
    }

    /// Ends every open watch, as a timeout does.
    pub fn cut_watches(&self) {
        let _ = self.shared.endings.send(String::new());
    }

    /// Ends every open watch with a 410, so that its client must list again.
    pub fn expire_watches(&self) {
        let _ = self.shared.endings.send(expired());
    }

    /// Breaks every connection and refuses new ones: an outage for the daemon, while the test still has the API.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Listens again on the same port.
    pub fn restart(&self) {
        self.server.restart();
    }

    /// The requests so far that fit `pattern`.
    pub fn requests(&self, pattern: &str) -> Vec<KubeRequest> {
        let log = self.shared.log.lock();
        log.iter().filter(|request| matches(pattern, &format!("{} {}", request.verb, request.path))).cloned().collect()
    }

    /// The requests so far that could have changed something.
    pub fn writes(&self) -> Vec<KubeRequest> {
        self.requests("*").into_iter().filter(|request| !["get", "list", "watch"].contains(&request.verb)).collect()
    }
}

fn verb(method: &Method, path: &str, query: &str) -> &'static str {
    let depth = path.split('/').skip(if path.starts_with("/api/") { 3 } else { 4 }).count();
    match method.as_str() {
        "POST" => "create",
        "PUT" => "update",
        "PATCH" => "patch",
        "DELETE" => "delete",
        _ if query.split('&').any(|pair| pair == "watch=true" || pair == "watch=1") => "watch",
        _ if depth == 1 || (depth == 3 && path.contains("/namespaces/")) => "list",
        _ => "get",
    }
}

fn failure(code: u16, reason: &str, message: &str) -> Value {
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": message,
    })
}

fn expired() -> String {
    format!("{}\n", json!({"type": "ERROR", "object": failure(410, "Expired", "injected Expired")}))
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let (path, query) = (uri.path(), uri.query().unwrap_or_default());
    let verb = verb(&method, path, query);
    let text = String::from_utf8_lossy(&body).into_owned();
    let detail = format!("{query} {text}");
    let entry = {
        let mut log = shared.log.lock();
        log.push(KubeRequest {
            at: Instant::now(),
            verb,
            path: path.into(),
            query: query.into(),
            body: text,
            status: None,
        });
        log.len() - 1
    };
    let refuse = |code, reason: &str, message: &str| {
        (StatusCode::from_u16(code).expect("an HTTP status"), axum::Json(failure(code, reason, message)))
            .into_response()
    };
    let effect = shared.faults.apply(&format!("{verb} {path}"), &detail).await;
    let response = match &effect {
        Some(Effect::Error(code, reason, message)) => refuse(*code, reason, message),
        Some(Effect::Throttle) => {
            let words = "Too many requests, please try again later.\n";
            (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], words).into_response()
        }
        Some(Effect::Expired) if verb == "watch" => expired().into_response(),
        Some(Effect::Expired) => refuse(410, "Expired", "injected Expired"),
        _ => match forward(&shared, method, &uri, headers, body, verb == "watch").await {
            Ok(response) => response,
            Err(_) => return broken_connection(),
        },
    };
    shared.log.lock()[entry].status = Some(response.status().as_u16());
    if effect == Some(Effect::LoseReply) { broken_connection() } else { response }
}

async fn forward(
    shared: &Shared,
    method: Method,
    uri: &Uri,
    mut headers: HeaderMap,
    body: Bytes,
    watch: bool,
) -> reqwest::Result<Response> {
    let endings = shared.endings.subscribe();
    headers.remove(header::HOST);
    let target = format!("{}{}", shared.upstream, uri.path_and_query().map_or("/", |path| path.as_str()));
    let upstream = shared.http.request(method, target).headers(headers).body(body).send().await?;
    let (status, mut headers) = (upstream.status(), upstream.headers().clone());
    headers.remove(header::TRANSFER_ENCODING);
    if !watch || !status.is_success() {
        return Ok((status, headers, upstream.bytes().await?).into_response());
    }
    let events = futures::stream::unfold(Some((Lines::new(upstream), endings)), |open| async {
        let (mut lines, mut endings) = open?;
        tokio::select! {
            line = lines.next() => Some((Ok::<_, Infallible>(line?), Some((lines, endings)))),
            last = endings.recv() => Some((Ok(last.unwrap_or_default().into_bytes()), None)),
        }
    });
    let (silenced, subject) = (shared.silenced.subscribe(), format!("watch {}", uri.path()));
    // The empty line is there so that the end of the watch is held back too.
    let events = events.chain(futures::stream::iter([Ok(Vec::new())])).then(move |line| {
        let (mut silenced, subject) = (silenced.clone(), subject.clone());
        async move {
            let _ = silenced.wait_for(|patterns| !patterns.iter().any(|pattern| matches(pattern, &subject))).await;
            line
        }
    });
    Ok((status, headers, Body::from_stream(events)).into_response())
}

/// The whole lines of a streamed response, so that a watch is only ever ended between events.
pub struct Lines {
    response: reqwest::Response,
    buffer: Vec<u8>,
}

impl Lines {
    /// Reads this response.
    pub fn new(response: reqwest::Response) -> Self {
        Self { response, buffer: Vec::new() }
    }

    /// The next line, or `None` once the response has ended or broken.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                let rest = self.buffer.split_off(end + 1);
                return Some(std::mem::replace(&mut self.buffer, rest));
            }
            self.buffer.extend_from_slice(&self.response.chunk().await.ok()??);
        }
    }
}
