//! Calls of the API server: bounded in number and time, and paused when it asks for that.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::core::Status;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::metrics::METRICS;
use crate::text::{brief, causes};

/// Long enough for a page of large objects, short enough that a hung call leaves time for another.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A longer `Retry-After` is cut to this, because AWS's deadlines do not move.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);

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
}

impl Lane {
    /// Calls at once. Together they stay well inside the API server's share for one workload.
    const WIDTHS: [usize; 8] = [Semaphore::MAX_PERMITS, 8, 4, 16, 8, 24, 16, 32];

    fn index(self) -> usize {
        match self {
            Self::Lease => 0,
            Self::Background => 1,
            Self::Intake { urgent } => 2 + usize::from(urgent),
            Self::Control { urgent } => 4 + usize::from(urgent),
            Self::Pods { urgent } => 6 + usize::from(urgent),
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

/// A connection to the API server.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    client: kube::Client,
    lanes: [Semaphore; 8],
    paused_until: Mutex<Instant>,
    leads: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Api {
    /// `leads` is asked just before each of the leader's calls, so that one who has lost the Lease does no more.
    pub fn new(client: kube::Client, leads: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let (lanes, paused_until) = (Lane::WIDTHS.map(Semaphore::new), Mutex::new(Instant::now()));
        Self(Arc::new(Shared { client, lanes, paused_until, leads: Box::new(leads) }))
    }

    pub fn client(&self) -> &kube::Client {
        &self.0.client
    }

    /// Whether drains are making calls right now.
    pub fn is_busy(&self) -> bool {
        (2..8).any(|lane| self.0.lanes[lane].available_permits() < Lane::WIDTHS[lane])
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
        // As text it is a tenth of the size, and in a storm thousands of calls wait for their turn.
        self.send_in_lane(lane, method, path, if body.is_null() { String::new() } else { body.to_string() })
    }

    /// Hands each event of a watch to `take`, until the server ends it or either fails. kube's own stream keeps a buffer
    /// for each watch, and a storm has hundreds; this holds only an event that is incomplete.
    pub(crate) async fn watch_events<T: DeserializeOwned>(
        &self,
        path: &str,
        mut take: impl FnMut(T) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        // Its 429 pauses nothing else: it may only mean that the server's cache of this one kind is cold.
        let mut body = Box::pin(self.open(Method::GET, path, String::new(), drop)).await?;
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

    async fn send_in_lane<T: DeserializeOwned>(
        &self,
        lane: Lane,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<T, ApiError> {
        let _permit = self.0.lanes[lane.index()].acquire().await;
        let paused_until = *self.0.paused_until.lock();
        if lane != Lane::Lease && paused_until > Instant::now() {
            tokio::time::sleep_until(paused_until).await;
        }
        if matches!(lane, Lane::Control { .. } | Lane::Pods { .. }) && !(self.0.leads)() {
            return Err(ApiError::unanswered("this replica no longer leads"));
        }
        let sent = tokio::time::timeout(CALL_TIMEOUT, Box::pin(self.send(method, path, body))).await;
        let result = sent.unwrap_or_else(|_| Err(ApiError::unanswered("the API server did not answer in time")));
        METRICS.count_call("kubernetes", result.is_ok(), result.as_ref().is_err_and(|error| error.throttled));
        result
    }

    async fn send<T: DeserializeOwned>(&self, method: Method, path: &str, body: String) -> Result<T, ApiError> {
        let pause = |span: Duration| *self.0.paused_until.lock() = Instant::now() + span.min(MAX_RETRY_AFTER);
        let body = self.open(method, path, body, pause).await?.collect_bytes().await;
        let body = body.map_err(|error| unanswered(&error))?;
        serde_json::from_slice(&body).map_err(|error| unanswered(&error))
    }

    /// The body of the reply, if that is a success. `pause` hears how long an overloaded server wants to be left alone.
    async fn open(
        &self,
        method: Method,
        path: &str,
        body: String,
        pause: impl FnOnce(Duration),
    ) -> Result<Body, ApiError> {
        let content_type = match method {
            Method::PATCH if body.starts_with('[') => "application/json-patch+json",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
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
