//! Calls of the API server: bounded in number and time, and paused when it asks for that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_text::{brief, causes};
use http::{Method, Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::core::Status;
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::list_reader::ListReader;
use super::object::ListMeta;
use crate::metrics::METRICS;

/// Long enough for a large object, short enough that a hung read leaves time for another.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// An admission webhook may take 30 s, and the API server gives a write up after 34 s.
const WRITE_TIMEOUT: Duration = Duration::from_secs(35);
/// The API server's own limit. A list that stalls for [`READ_TIMEOUT`] fails sooner.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// A call that has taken this long makes room in its lane, so that those behind it do not wait for its webhook too.
const SLOW_CALL: Duration = Duration::from_secs(2);
/// How many calls of one lane may have made room. Any more keep their places.
const MAX_SLOW_CALLS: usize = 128;
/// A longer `Retry-After` is cut to this, because AWS's deadlines do not move.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";

/// Calls queue only behind others of their lane, so evictions never delay a cordon, and drains without a deadline
/// never delay those with one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// Never queued or paused.
    Lease,
    /// Lists and Events.
    Background,
    /// Recording notices.
    Intake { urgent: bool },
    /// The leader's calls, other than those on pods.
    Control { urgent: bool },
    /// The leader's evictions and deletions.
    Pods { urgent: bool },
    /// The reads that an eviction waits for. They are never paused.
    Webhook,
    /// The record of the evictions that it has answered.
    Asks,
    /// The lists that drains share, of which one with a deadline may need any.
    Shared,
}

impl Lane {
    /// Calls at once. Together they stay well inside the API server's share for one workload.
    const WIDTHS: [usize; 11] = [Semaphore::MAX_PERMITS, 8, 4, 16, 8, 24, 16, 32, 64, 32, 8];

    fn index(self) -> usize {
        match self {
            Self::Lease => 0,
            Self::Background => 1,
            Self::Intake { urgent } => 2 + usize::from(urgent),
            Self::Control { urgent } => 4 + usize::from(urgent),
            Self::Pods { urgent } => 6 + usize::from(urgent),
            Self::Webhook => 8,
            Self::Asks => 9,
            Self::Shared => 10,
        }
    }
}

/// A failed call. Without a code, it says nothing about whether the call took effect.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status, or 0 if there was no answer.
    pub code: u16,
    pub message: String,
    /// The API server is overloaded, and has not looked at the request.
    pub throttled: bool,
}

impl ApiError {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { code: 0, message: message.into(), throttled: false }
    }
}

struct Call<'a> {
    method: Method,
    path: &'a str,
    content_type: &'static str,
    body: String,
}

impl<'a> Call<'a> {
    fn get(path: &'a str) -> Self {
        Self { method: Method::GET, path, content_type: JSON, body: String::new() }
    }
}

/// A connection to the API server.
#[derive(Clone)]
pub struct Api(Arc<Connection>);

struct Connection {
    client: kube::Client,
    lanes: [Semaphore; Lane::WIDTHS.len()],
    slow_calls: [Semaphore; Lane::WIDTHS.len()],
    paused_until: Mutex<Instant>,
    /// How many watches are silent, by the collection's path.
    silent_watches: Mutex<BTreeMap<String, usize>>,
    leads: Box<dyn Fn() -> bool + Send + Sync>,
}

/// Counts a watch as silent until it is dropped.
pub(super) struct SilentWatch<'a>(&'a Api, &'a str);

impl Drop for SilentWatch<'_> {
    fn drop(&mut self) {
        let mut silent = self.0.0.silent_watches.lock();
        silent.entry(self.1.into()).and_modify(|count| *count -= 1);
        silent.retain(|_, count| *count > 0);
    }
}

impl Api {
    /// `leads` is asked just before each of the leader's calls, so that one who has lost the Lease does no more.
    pub fn new(client: kube::Client, leads: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(Connection {
            client,
            lanes: Lane::WIDTHS.map(Semaphore::new),
            slow_calls: Lane::WIDTHS.map(|_| Semaphore::new(MAX_SLOW_CALLS)),
            paused_until: Mutex::new(Instant::now()),
            silent_watches: Mutex::default(),
            leads: Box::new(leads),
        }))
    }

    /// Whether drains are making calls right now.
    pub fn is_busy(&self) -> bool {
        (2..8).chain([Lane::Shared.index()]).any(|lane| self.0.lanes[lane].available_permits() < Lane::WIDTHS[lane])
    }

    /// The paths of the collections that have a silent watch.
    pub(crate) fn silent_watches(&self) -> Vec<String> {
        self.0.silent_watches.lock().keys().cloned().collect()
    }

    pub(super) fn report_silent<'a>(&'a self, path: &'a str) -> SilentWatch<'a> {
        *self.0.silent_watches.lock().entry(path.into()).or_default() += 1;
        SilentWatch(self, path)
    }

    pub async fn get<T: DeserializeOwned>(&self, lane: Lane, path: &str) -> Result<T, ApiError> {
        self.call(lane, Method::GET, path, &Value::Null).await
    }

    /// A `PATCH` is a JSON patch if the body is an array, and a merge patch otherwise.
    pub fn call<'a, T: DeserializeOwned>(
        &'a self,
        lane: Lane,
        method: Method,
        path: &'a str,
        body: &Value,
    ) -> impl Future<Output = Result<T, ApiError>> + use<'a, T> {
        let content_type = match method {
            Method::PATCH if body.is_array() => "application/json-patch+json",
            Method::PATCH => "application/merge-patch+json",
            _ => JSON,
        };
        // As text it is a tenth of the size, and in a storm thousands of calls wait for their turn.
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(lane, Call { method, path, content_type, body })
    }

    /// A strategic merge patch, which can add one item to a list and leave the others alone.
    pub(super) async fn patch_strategic(&self, lane: Lane, path: &str, patch: &Value) -> Result<IgnoredAny, ApiError> {
        let content_type = "application/strategic-merge-patch+json";
        self.send(lane, Call { method: Method::PATCH, path, content_type, body: patch.to_string() }).await
    }

    /// A server-side apply, which also creates the object.
    pub(crate) async fn apply(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        let (path, content_type) = (&format!("{path}?fieldManager=ebbtide"), "application/apply-patch+yaml");
        self.send(Lane::Background, Call { method: Method::PATCH, path, content_type, body: object.to_string() }).await
    }

    /// Hands each item of one page of a list to `take` as it arrives. The page is never in memory as a whole.
    pub(super) async fn list_page<T: DeserializeOwned>(
        &self,
        lane: Lane,
        path: &str,
        mut take: impl FnMut(T),
    ) -> Result<ListMeta, ApiError> {
        let read = move || async move {
            let mut body = within(READ_TIMEOUT, self.open(Call::get(path), |span| self.pause(span))).await?;
            let mut reader = ListReader::default();
            while let Some(frame) = timeout(READ_TIMEOUT, body.frame()).await.map_err(|_| timed_out())? {
                let data = frame.map_err(|error| unanswered(&error))?.into_data().unwrap_or_default();
                reader.feed(&data, &mut take).map_err(|error| unanswered(&error))?;
            }
            reader.finish().map_err(|error| unanswered(&error))
        };
        self.in_lane(lane, LIST_TIMEOUT, read).await
    }

    /// Hands each event of a watch to `take`, until the server ends it or either fails. kube's own stream keeps a buffer
    /// for each watch, and a storm has hundreds; this holds only an event that is incomplete.
    pub(crate) async fn watch_events<T: DeserializeOwned>(
        &self,
        path: &str,
        mut take: impl FnMut(T) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        // Its 429 pauses nothing else: it may only mean that the server's cache of this one kind is cold.
        let mut body = Box::pin(self.open(Call::get(path), drop)).await?;
        let mut unread = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|error| unanswered(&error))?.into_data().unwrap_or_default();
            unread.extend_from_slice(&data);
            let Some(open) = data.iter().rev().position(|byte| *byte == b'\n') else { continue };
            let rest = unread.split_off(unread.len() - open);
            for event in serde_json::Deserializer::from_slice(&std::mem::replace(&mut unread, rest)).into_iter() {
                take(event.map_err(|error| unanswered(&error))?)?;
            }
        }
        Ok(())
    }

    async fn send<T: DeserializeOwned>(&self, lane: Lane, call: Call<'_>) -> Result<T, ApiError> {
        let limit = if call.method == Method::GET { READ_TIMEOUT } else { WRITE_TIMEOUT };
        let exchange = || async {
            let body = self.open(call, |span| self.pause(span)).await?.collect_bytes().await;
            serde_json::from_slice(&body.map_err(|error| unanswered(&error))?).map_err(|error| unanswered(&error))
        };
        self.in_lane(lane, limit, exchange).await
    }

    /// Waits for a place in the lane, and then gives the call `limit`.
    async fn in_lane<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        lane: Lane,
        limit: Duration,
        call: impl FnOnce() -> F,
    ) -> Result<T, ApiError> {
        let place = self.0.lanes[lane.index()].acquire().await;
        let paused_until = *self.0.paused_until.lock();
        if !matches!(lane, Lane::Lease | Lane::Webhook) && paused_until > Instant::now() {
            tokio::time::sleep_until(paused_until).await;
        }
        if matches!(lane, Lane::Control { .. } | Lane::Pods { .. }) && !(self.0.leads)() {
            return Err(ApiError::unanswered("this replica no longer leads"));
        }
        // Boxed only now, so that a call that waits for its place stays small.
        let result = Box::pin(async {
            let make_room = async {
                tokio::time::sleep(SLOW_CALL).await;
                let _slow = self.0.slow_calls[lane.index()].acquire().await;
                drop(place);
                std::future::pending().await
            };
            tokio::select! {
                result = within(limit, call()) => result,
                never = make_room => never,
            }
        });
        let result = result.await;
        METRICS.count_call("kubernetes", result.is_ok(), result.as_ref().is_err_and(|error| error.throttled));
        result
    }

    fn pause(&self, span: Duration) {
        *self.0.paused_until.lock() = Instant::now() + span.min(MAX_RETRY_AFTER);
    }

    /// The body of the reply, if that is a success. `pause` hears how long an overloaded server wants to be left alone.
    async fn open(&self, call: Call<'_>, pause: impl FnOnce(Duration)) -> Result<Body, ApiError> {
        let Call { method, path, content_type, body } = call;
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        let request = request.header(header::USER_AGENT, concat!("ebbtide/", env!("CARGO_PKG_VERSION")));
        let request = request.body(body.into_bytes().into()).map_err(|error| unanswered(&error))?;
        let (head, body) = self.0.client.send(request).await.map_err(|error| unanswered(&error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let body = body.collect_bytes().await.map_err(|error| unanswered(&error))?;
        let status = serde_json::from_slice::<Status>(&body).ok();
        let details = status.as_ref().and_then(|status| status.details.as_ref());
        let cause = details.and_then(|details| details.causes.first());
        let retry_after = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        // A budget's 429 has a cause, and an admission webhook's has no `Retry-After`. Neither is throttling.
        let throttled = head.status == 429 && cause.is_none() && (status.is_none() || retry_after.is_some());
        if throttled {
            pause(Duration::from_secs(retry_after.unwrap_or(1)));
        }
        let message = match (cause.filter(|cause| cause.reason == "DisruptionBudget"), &status) {
            (Some(cause), _) => cause.message.clone(),
            (None, Some(status)) if !status.message.is_empty() => status.message.clone(),
            _ => format!("{}: {}", head.status, String::from_utf8_lossy(&body).trim()),
        };
        Err(ApiError { code: head.status.as_u16(), message: brief(&message, 400), throttled })
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    timeout(limit, call).await.unwrap_or_else(|_| Err(timed_out()))
}

fn timed_out() -> ApiError {
    ApiError::unanswered("the API server did not answer in time")
}

fn unanswered(error: &dyn std::error::Error) -> ApiError {
    ApiError::unanswered(causes(error))
}

/// Counts these statuses as success, for calls whose object may have gone or been replaced.
pub fn tolerating<T>(codes: &[u16], result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if codes.contains(&error.code) => Ok(None),
        other => other.map(Some),
    }
}
