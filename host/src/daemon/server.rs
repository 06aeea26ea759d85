//! `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use super::Daemon;
use crate::cluster::lease::Role;
use crate::metrics::METRICS;

/// Empty while the daemon is still being put together.
type Served = Arc<OnceLock<Arc<Daemon>>>;

/// Binds the address, and returns the future that serves it.
pub async fn start(address: SocketAddr, daemon: Served) -> anyhow::Result<impl Future<Output = ()>> {
    let listener =
        super::listener::bind(address).with_context(|| format!("cannot listen on {address} (server.listen)"))?;
    let routes = Router::new().route("/healthz", get("ok\n")).route("/metrics", get(metrics));
    let routes = routes.route("/readyz", get(readyz)).route("/readyz/webhook", get(serves_webhook));
    Ok(async move { drop(axum::serve(listener, routes.with_state(daemon)).await) })
}

/// What keeps notices from being handled.
fn problems(served: &Served) -> Vec<String> {
    let Some(daemon) = served.get() else { return vec!["start-up: not finished".into()] };
    let lease = match &*daemon.role.borrow() {
        Role::Unsure(problem, _) if !daemon.config.dry_run => Some(problem.clone()),
        _ => None,
    };
    let kubernetes = [("Nodes", daemon.nodes.mirror.problem()), ("Drains", daemon.drains.problem()), ("Lease", lease)];
    let kubernetes = kubernetes.into_iter().chain(daemon.cluster.problems());
    let mut problems: Vec<String> =
        kubernetes.filter_map(|(part, problem)| Some(format!("Kubernetes API, {part}: {}", problem?))).collect();
    let silent = daemon.api.silent_watches().into_iter();
    problems.extend(silent.map(|path| format!("Kubernetes API, {path}: the watch is silent; listing instead")));
    problems.extend(daemon.policies.problem().map(|problem| format!("policies: {problem}")));
    problems.extend(daemon.problems.lock().iter().map(|(part, problem)| format!("{part}: {problem}")));
    problems
}

async fn readyz(State(served): State<Served>) -> (StatusCode, String) {
    let mut lines = problems(&served);
    let status = if lines.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    if lines.is_empty() {
        lines.push("ok".into());
    }
    // Pods are still drained without these, so they are named but fail nothing.
    if let Some(aws) = served.get().and_then(|daemon| daemon.aws.as_ref()) {
        let lesser = [("EC2", aws.instances.problem()), ("load balancers", aws.balancers.problem())];
        lines.extend(lesser.into_iter().filter_map(|(part, problem)| Some(format!("degraded, {part}: {}", problem?))));
    }
    lines.extend(
        served
            .get()
            .and_then(|it| it.webhook.problem())
            .map(|problem| format!("degraded, eviction webhook: {problem}")),
    );
    (status, lines.join("\n") + "\n")
}

/// As `/readyz`, except that a replica which has once been ready stays so while only sources fail. Otherwise trouble with
/// SQS would take all replicas out of the webhook's Service.
async fn serves_webhook(State(served): State<Served>) -> (StatusCode, String) {
    static HAS_BEEN_READY: AtomicBool = AtomicBool::new(false);
    let sources = served.get().map_or(0, |daemon| daemon.failing_sources.lock().len());
    let count = problems(&served).len();
    let is_ready = HAS_BEEN_READY.fetch_or(count == 0, Ordering::Relaxed) && count <= sources;
    let (status, body) = readyz(State(served)).await;
    (if is_ready { StatusCode::OK } else { status }, body)
}

async fn metrics(State(served): State<Served>) -> impl IntoResponse {
    METRICS.ready.set(problems(&served).is_empty().into());
    METRICS.leader.set(served.get().is_some_and(|daemon| daemon.leads()).into());
    METRICS.tasks.set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64);
    METRICS.blocked_seconds.set(super::blocked::longest().as_secs() as i64);
    // Another scrape must not clear the pause's series before this one has encoded it.
    static SCRAPE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _alone = SCRAPE.lock();
    let pause = served.get().and_then(|daemon| daemon.pause.borrow().clone());
    let pause = pause.filter(|pause| pause.is_in_force(crate::clock::now()));
    METRICS.paused.set(pause.is_some().into());
    METRICS.pause_info.clear();
    if let Some(pause) = pause {
        METRICS.pause_info.with(&[&pause.by, &pause.reason]).set(1);
    }
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.encode())
}
