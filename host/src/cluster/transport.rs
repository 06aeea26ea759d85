//! Connections to the API server. kube's own client speaks HTTP/1.1, which costs a connection and a TLS handshake for
//! every watch and concurrent call, and a storm has hundreds. This one shares a few, by HTTP/2.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use ebbtide_text::{brief, causes};
use http::Request;
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};

use crate::config::Config;

/// Requests on one connection. An API server takes 100, and makes any more wait: behind watches, for ever.
const STREAMS: usize = 80;
/// A quiet connection is pinged this often, and given up if the answer takes twice as long.
const PING: Duration = Duration::from_secs(5);
/// How long requests wait for a new connection's first answer, rather than each opening one of its own.
const OPENING: Duration = Duration::from_millis(500);

/// Credentials as `kubectl` finds them: from this file, else `KUBECONFIG` or `~/.kube/config`, else the pod's own.
pub async fn credentials(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<kube::Config> {
    let file = match (kubeconfig, context) {
        (Some(path), _) => Kubeconfig::read_from(path),
        // Falling back on the pod's credentials would reach another cluster than the one that was named.
        (None, Some(_)) => Kubeconfig::read(),
        (None, None) => {
            return kube::Config::infer().await.map_err(|error| {
                anyhow!("no Kubernetes credentials: set KUBECONFIG, or run in a pod ({})", causes(&error))
            });
        }
    };
    let file = file.map_err(|error| anyhow!("cannot read the kubeconfig: {}", causes(&error)))?;
    let names: Vec<&str> = file.contexts.iter().map(|named| named.name.as_str()).collect();
    if let Some(context) = context.filter(|context| !names.contains(context)) {
        bail!("the kubeconfig has no context {}; it has: {}", brief(context, 200), brief(&names.join(", "), 1_000));
    }
    let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
    Ok(kube::Config::from_custom_kubeconfig(file, &options).await?)
}

/// A client for the cluster that the config names, without retries of its own: a 429 may be a budget's answer.
pub async fn connect(config: &Config) -> anyhow::Result<kube::Client> {
    client(credentials(config.kubeconfig.as_deref(), config.context.as_deref()).await?)
}

fn client(mut config: kube::Config) -> anyhow::Result<kube::Client> {
    config.default_retry = false;
    if config.proxy_url.is_some() {
        return Ok(kube::Client::try_from(config)?);
    }
    let pool = Pool { connector: connector(&config)?, lines: Mutex::default() };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn({
            let pool = Arc::new(pool);
            move |request| send(pool.free_line(), request)
        });
    Ok(kube::Client::new(service, config.default_namespace))
}

fn connector(config: &kube::Config) -> anyhow::Result<HttpsConnector<HttpConnector>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    Ok(tls.enable_all_versions().wrap_connector(tcp))
}

struct Pool {
    connector: HttpsConnector<HttpConnector>,
    lines: Mutex<Vec<Arc<Line>>>,
}

/// One connection, or as many as it takes to a server that speaks only HTTP/1.1. Each request holds a reference to it.
struct Line {
    client: Client<HttpsConnector<HttpConnector>, Body>,
    answered: tokio::sync::Mutex<bool>,
}

impl Pool {
    fn free_line(&self) -> Arc<Line> {
        let mut lines = self.lines.lock();
        if let Some(line) = lines.iter().find(|line| Arc::strong_count(line) <= STREAMS) {
            return line.clone();
        }
        let mut builder = Client::builder(TokioExecutor::new());
        builder.timer(TokioTimer::new()).pool_timer(TokioTimer::new());
        builder.http2_keep_alive_interval(PING).http2_keep_alive_timeout(2 * PING);
        let line = Arc::new(Line { client: builder.build(self.connector.clone()), answered: false.into() });
        lines.push(line.clone());
        line
    }
}

async fn send(
    line: Arc<Line>,
    request: Request<Body>,
) -> Result<http::Response<impl BodyExt<Data = axum::body::Bytes, Error: Into<BoxError>>>, BoxError> {
    let response = {
        let first = tokio::time::timeout(OPENING, line.answered.lock()).await.ok().filter(|answered| !**answered);
        let response = line.client.request(request).await;
        if let Some(mut answered) = first {
            *answered = true;
        }
        response?
    };
    // The stream is in use until its body is dropped.
    Ok(response.map(|body| {
        body.map_frame(move |frame| {
            let _held = &line;
            frame
        })
    }))
}
