//! A webhook receiver with scripted replies.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::Value;

use crate::eventually;
use crate::support::server::{Port, Server};

/// One scripted answer.
#[derive(Clone, Debug)]
pub struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: String,
    delay: Duration,
}

impl Reply {
    /// An empty answer with this status.
    pub fn status(status: u16) -> Self {
        let status = StatusCode::from_u16(status).expect("an HTTP status");
        Self { status, headers: HeaderMap::new(), body: String::new(), delay: Duration::ZERO }
    }

    /// No answer for as long as the caller waits.
    pub fn hang() -> Self {
        Self::status(200).after(Duration::MAX)
    }

    /// Adds text or JSON as the body.
    pub fn body(self, body: impl ToString) -> Self {
        Self { body: body.to_string(), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.append(name.parse::<HeaderName>().expect("a header name"), value.parse().expect("a header value"));
        self
    }

    /// Answers late.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

/// One request that arrived.
#[derive(Clone, Debug)]
pub struct Received {
    /// When it arrived.
    pub at: Instant,
    /// Its method.
    pub method: String,
    /// Its path and query.
    pub target: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: String,
}

impl Received {
    /// The body, which must be JSON.
    pub fn json(&self) -> Value {
        self.body.parse().unwrap_or_else(|error| panic!("not JSON ({error}): {}", self.body))
    }

    /// A header's value; empty if absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

/// An HTTP server on loopback that records what it is sent, and answers 200 unless told otherwise.
pub struct Receiver {
    server: Server,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    script: VecDeque<Reply>,
    received: Vec<Received>,
}

impl Receiver {
    /// Starts listening.
    pub fn start() -> Self {
        let shared = Arc::<Mutex<Shared>>::default();
        Self { server: Server::start(Port::free(), Router::new().fallback(handle).with_state(shared.clone())), shared }
    }

    /// Its address, without a trailing slash. Every path is served.
    pub fn url(&self) -> String {
        self.server.port.url()
    }

    /// Gives these answers in turn from now on, and then the last one for ever.
    pub fn replies(&self, replies: impl IntoIterator<Item = Reply>) {
        self.shared.lock().script = replies.into_iter().collect();
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<Received> {
        self.shared.lock().received.clone()
    }

    /// Waits for at least `count` requests, and returns all so far.
    pub async fn received(&self, count: usize) -> Vec<Received> {
        let enough = || async { Some(self.requests()).filter(|requests| requests.len() >= count) };
        eventually(&format!("{count} webhook requests"), enough).await
    }
}

async fn handle(
    State(shared): State<Arc<Mutex<Shared>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, HeaderMap, String) {
    let reply = {
        let Shared { script, received } = &mut *shared.lock();
        received.push(Received {
            at: Instant::now(),
            method: method.to_string(),
            target: uri.to_string(),
            headers,
            body,
        });
        if script.len() > 1 { script.pop_front() } else { script.front().cloned() }
    };
    let reply = reply.unwrap_or_else(|| Reply::status(200));
    tokio::time::sleep(reply.delay).await;
    (reply.status, reply.headers, reply.body)
}
