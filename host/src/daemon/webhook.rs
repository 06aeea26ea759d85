//! Serves the eviction webhook, and keeps it registered, trusted and probed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use backon::BackoffBuilder;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::rustls::ServerConfig;
use tracing::{info, warn};
use url::Url;

use super::{Daemon, evictions};
use crate::cluster::api::ApiError;
use crate::metrics::METRICS;
use crate::webhook::certificate::Pairs;
use crate::webhook::probe;
use crate::webhook::registration::Registration;
use crate::webhook::review::Review;
use crate::webhook::tls::{self, TlsListener};
use crate::{clock, retry};

/// The part of `/readyz` that waits for the first try to get a certificate.
pub const PART: &str = "eviction webhook";
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How long a replica that has been told to stop goes on answering. The API server needs a moment to turn to another.
const LINGER: Duration = Duration::from_secs(5);
const UNREGISTER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Webhook {
    /// Why evictions are not reaching it, if they are not.
    problem: Mutex<Option<String>>,
    is_stopping: AtomicBool,
}

impl Webhook {
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    fn set_problem(&self, problem: Option<String>) {
        METRICS.webhook_unreachable.set(problem.is_some().into());
        if std::mem::replace(&mut *self.problem.lock(), problem.clone()) != problem {
            match problem {
                Some(problem) => warn!(problem, "the eviction webhook does not work"),
                None => info!("the API server reaches the eviction webhook"),
            }
        }
    }
}

fn url(daemon: &Daemon) -> Option<&Url> {
    daemon.config.webhook()?.url.as_ref()
}

/// It never returns.
pub async fn run(daemon: Arc<Daemon>, listener: TcpListener, namespace: String) {
    let config = watch::Sender::new(None);
    let routes = Router::new().fallback(post(review)).with_state(daemon.clone());
    let serve = axum::serve(TlsListener::new(listener, config.subscribe()), routes).into_future();
    _ = tokio::join!(serve, tend(&daemon, &namespace, &config));
}

async fn review(State(daemon): State<Arc<Daemon>>, body: Bytes) -> Response {
    let request = match serde_json::from_slice(&body) {
        Ok(Review { request }) => request,
        Err(error) => return (StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error}\n")).into_response(),
    };
    let refusal = evictions::answer(&daemon, &request).await;
    // Otherwise the API server would stay with this replica until its last moment.
    let closing = daemon.webhook.is_stopping.load(Ordering::Relaxed).then_some([(header::CONNECTION, "close")]);
    (closing, Json(request.reply(refusal.as_deref(), evictions::mode(&daemon)))).into_response()
}

async fn tend(daemon: &Daemon, namespace: &str, config: &watch::Sender<Option<Arc<ServerConfig>>>) {
    METRICS.webhook_unreachable.set(1);
    *daemon.webhook.problem.lock() = Some("not tried yet".into());
    let backoff = retry::up_to(CHECK_INTERVAL);
    let (mut pauses, mut working) = (backoff.build(), Instant::now());
    while !daemon.webhook.is_stopping.load(Ordering::Relaxed) {
        let prepared = prepare(daemon, namespace, config).await;
        // Another replica has just written the same.
        if prepared.as_ref().is_err_and(|error| error.code == 409) {
            sleep(pauses.next().unwrap_or(CHECK_INTERVAL)).await;
            continue;
        }
        daemon.problems.lock().remove(PART);
        let problem = match prepared {
            Ok(()) => probe::send(&daemon.client, namespace).await.err(),
            Err(error) => Some(error.message),
        };
        if problem.is_none() {
            (pauses, working) = (backoff.build(), Instant::now());
        }
        let pause = if problem.is_some() { pauses.next() } else { None };
        // The API server takes a moment to see a new certificate, or a new replica.
        if problem.is_none() || working.elapsed() >= CHECK_INTERVAL / 2 {
            daemon.webhook.set_problem(problem);
        }
        sleep(pause.unwrap_or(CHECK_INTERVAL)).await;
    }
}

async fn prepare(
    daemon: &Daemon,
    namespace: &str,
    config: &watch::Sender<Option<Arc<ServerConfig>>>,
) -> Result<(), ApiError> {
    let (api, url, now) = (&daemon.api, url(daemon), clock::now());
    let registration = Registration::find(api, url).await?;
    let pairs = Pairs::keep(api, namespace, &registration.host(url), now).await?;
    config.send_replace(pairs.to_serve(now).and_then(|pair| tls::config(&pair.certificate, &pair.key).ok()));
    registration.update(api, url, &pairs.bundle()).await
}

/// Returns once the API server should have no more calls for this replica.
pub async fn stop(daemon: &Daemon) {
    let until = Instant::now() + LINGER;
    daemon.webhook.is_stopping.store(true, Ordering::Relaxed);
    match url(daemon) {
        Some(url)
            if !matches!(timeout(UNREGISTER_TIMEOUT, Registration::remove(&daemon.api, url)).await, Ok(Ok(()))) =>
        {
            warn!("could not unregister the eviction webhook; it fails open, and can be deleted");
        }
        None if daemon.config.webhook().is_some() => sleep_until(until).await,
        _ => {}
    }
}
