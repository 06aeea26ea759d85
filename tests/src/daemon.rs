//! The real `ebbtide` binary, run against a stack.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{CLUSTER, NAMESPACE, Port, Process, QUEUE, Stack, binary, eventually, http_client, merge};

/// A daemon about to be started: see [`Stack::daemon`]. Clone it for replicas and restarts.
#[derive(Clone)]
#[must_use = "nothing runs until `start`"]
pub struct Launch<'a> {
    stack: &'a Stack,
    binary: PathBuf,
    config: Value,
    args: Vec<String>,
    env: Vec<(String, OsString)>,
    server: String,
    token: String,
}

impl<'a> Launch<'a> {
    pub(crate) fn new(stack: &'a Stack) -> Self {
        let config = json!({
            "cluster": CLUSTER,
            "namespace": NAMESPACE,
            "queue": [{"url": stack.aws.queue_url(QUEUE)}],
            "policy": {"dir": stack.policy_dir()},
        });
        let (server, token) = (stack.cluster.proxy.url(), stack.cluster.admin_token().into());
        Self { stack, binary: binary().into(), config, args: Vec::new(), env: Vec::new(), server, token }
    }

    /// Merges TOML into the config: tables key by key, while a list such as `[[queue]]` replaces the old one.
    pub fn config(mut self, toml: &str) -> Self {
        merge(&mut self.config, toml::from_str(toml).unwrap_or_else(|error| panic!("{error}")));
        self
    }

    /// Removes a top-level key, such as `queue` or `policy`.
    pub fn without(mut self, key: &str) -> Self {
        merge(&mut self.config, json!({key: null}));
        self
    }

    /// Lifts the ceiling on nodes out of service, which in a cluster of a few nodes is one.
    pub fn without_ceiling(self) -> Self {
        self.config("max_out_of_service = '100%'")
    }

    /// Has pods evicted with no successor first, for tests of what a plain eviction does.
    pub fn without_relabelling(self) -> Self {
        self.config("allow.relabel_pods = false")
    }

    /// Has it serve the eviction webhook at the stack's address for that.
    pub fn webhook(self) -> Self {
        let (port, url) = (self.stack.webhook_port.number, self.stack.webhook_url());
        self.config(&format!("eviction_webhook = {{ listen = '127.0.0.1:{port}', url = '{url}' }}"))
    }

    /// Marks the queue as shared with other clusters.
    pub fn shared_queue(mut self) -> Self {
        self.config["queue"][0]["shared"] = true.into();
        self
    }

    /// Writes `default.toml`, the settings of the bundled policy, to the stack's policy directory.
    pub fn settings(self, toml: &str) -> Self {
        self.stack.write_policy("default.toml", toml);
        self
    }

    /// Runs another build of `ebbtide` than the checkout's.
    pub fn binary(self, path: impl Into<PathBuf>) -> Self {
        Self { binary: path.into(), ..self }
    }

    /// Adds an argument after `run --config FILE`.
    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Uses this token rather than the administrator's.
    pub fn token(self, token: &str) -> Self {
        Self { token: token.into(), ..self }
    }

    /// Talks straight to the API server, so that the proxy neither sees nor slows it.
    pub fn direct(self) -> Self {
        Self { server: self.stack.cluster.url(), ..self }
    }

    /// Writes the config without starting anything, for commands that take `--config`.
    pub fn config_file(&self) -> PathBuf {
        let toml = toml::to_string(&self.config).expect("a config that TOML can hold");
        self.stack.write(&format!("config-{:08x}.toml", fastrand::u32(..)), toml)
    }

    /// Starts it, and waits until `/readyz` succeeds and the API server reaches its webhook, if it has one.
    pub async fn start(self) -> Daemon {
        let has_webhook = self.config["eviction_webhook"]["url"].is_string();
        let daemon = self.spawn().await;
        daemon.ready().await;
        if has_webhook {
            daemon.logged("the API server reaches the eviction webhook").await;
        }
        daemon
    }

    /// Starts it without waiting for it, for tests of a daemon that should not become ready.
    pub async fn spawn(mut self) -> Daemon {
        self.stack.install_crd().await;
        let port = Port::free();
        merge(&mut self.config, json!({"server": {"listen": format!("127.0.0.1:{}", port.number)}}));
        let mut command = self.stack.command(&self.binary);
        command.args(["run", "--config"]).arg(self.config_file()).args(&self.args);
        command.env("KUBECONFIG", self.stack.cluster.kubeconfig_for(&self.server, &self.token)).envs(self.env);
        Daemon { process: Process::start("ebbtide", command, self.stack.dir()), port, http: http_client(None) }
    }
}

/// A running daemon. It derefs to its [`Process`], for logs and signals, and is killed on drop.
#[must_use = "the daemon is killed when this is dropped"]
pub struct Daemon {
    process: Process,
    port: Port,
    http: reqwest::Client,
}

impl Daemon {
    /// The address of its HTTP server.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// The status and body of a path such as `/readyz`. The status is 0 if it does not answer.
    pub async fn get(&self, path: &str) -> (u16, String) {
        match self.http.get(self.url() + path).timeout(crate::PATIENCE).send().await {
            Ok(response) => (response.status().as_u16(), response.text().await.unwrap_or_default()),
            Err(error) => (0, error.to_string()),
        }
    }

    /// Waits until `/readyz` succeeds.
    pub async fn ready(&self) {
        self.process.serves(&self.http, &(self.url() + "/readyz")).await;
    }

    /// Waits until `/readyz` refuses with a body that holds `cause`, and returns the body.
    pub async fn unready(&self, cause: &str) -> String {
        eventually(&format!("/readyz fails, naming `{cause}`"), || async {
            match self.get("/readyz").await {
                (500.., body) if body.contains(cause) => Ok(body),
                other => Err(other),
            }
        })
        .await
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> String {
        let (status, body) = self.get("/metrics").await;
        assert_eq!(status, 200, "/metrics: {body}");
        body
    }

    /// The sum of the series that fit `name` or `name{label="value",…}`; `None` if there are none.
    pub async fn metric(&self, selector: &str) -> Option<f64> {
        let split = |series: &'_ str| -> (String, Vec<String>) {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            (name.into(), labels.trim_end_matches('}').split_terminator(',').map(|it| it.trim().into()).collect())
        };
        let (name, wanted) = split(selector);
        let metrics = self.metrics().await;
        let values = metrics.lines().filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, labels) = split(series);
            value.parse::<f64>().ok().filter(|_| found == name && wanted.iter().all(|label| labels.contains(label)))
        });
        values.reduce(|sum, value| sum + value)
    }

    /// Waits until [`Self::metric`] is at least `value`.
    pub async fn metric_reaches(&self, selector: &str, value: f64) {
        eventually(&format!("{selector} reaches {value}"), || async {
            let seen = self.metric(selector).await;
            if seen >= Some(value) { Ok(()) } else { Err(seen) }
        })
        .await;
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
