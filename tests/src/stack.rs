//! A cluster and an AWS stand-in together, and what the daemon leaves in them.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::sleep;

use crate::support::process::command;
use crate::{Aws, Cluster, Launch, Node, Output, Port, Process, aws, binary, cluster, eventually, has_condition};

/// The namespace of the daemon's Lease and Jobs.
pub const NAMESPACE: &str = "ebbtide";

/// Everything that one test runs against. Dropping it stops it all.
pub struct Stack {
    /// Kubernetes.
    pub cluster: Cluster,
    /// AWS.
    pub aws: Aws,
    /// Where a daemon serves the eviction webhook.
    pub webhook_port: Port,
    crd: OnceCell<()>,
}

impl Stack {
    /// Starts a cluster with no nodes, and the stand-in with its usual queue, group and hook.
    pub async fn start() -> Self {
        Self::on(Cluster::start().await).await
    }

    /// The same around a cluster that was started with flags of its own.
    pub async fn on(cluster: Cluster) -> Self {
        cluster.namespace(NAMESPACE).await;
        let stack = Self { cluster, aws: Aws::start(), webhook_port: Port::free(), crd: OnceCell::new() };
        fs::create_dir(stack.policy_dir()).expect("a policy directory");
        stack
    }

    /// Adds an instance and its Node, given a name or a [`Node`].
    pub async fn node(&self, node: impl Into<Node>) -> Node {
        let node = node.into();
        self.aws.add_instance(node.instance.clone());
        self.cluster.join(&node).await;
        node
    }

    /// Adds `count` nodes, named `PREFIX-0` and so on.
    pub async fn nodes(&self, prefix: &str, count: usize) -> Vec<Node> {
        let nodes = (0..count).map(|number| self.node(Node::new(&format!("{prefix}-{number}"))));
        stream::iter(nodes).buffered(cluster::CREATORS).collect().await
    }

    /// Runs `work` while Auto Scaling fills each open place. A new node, `new-N`, is Ready after `boot`, or never.
    pub async fn replacing<T>(&self, boot: Option<Duration>, work: impl Future<Output = T>) -> T {
        let launches = stream::iter(0..).then(|number| async move {
            loop {
                match self.aws.fill_vacancy() {
                    Some(instance) => break Node::on(&format!("new-{number}"), instance).not_ready(),
                    None => sleep(Duration::from_millis(20)).await,
                }
            }
        });
        let joins = launches.for_each_concurrent(None, |node| async move {
            let booted = sleep(boot.unwrap_or_default());
            tokio::join!(self.cluster.join(&node), booted);
            if boot.is_some() {
                self.cluster.set_ready(&node, true).await;
            }
        });
        tokio::select! {
            result = work => result,
            () = joins => unreachable!("launches have no end"),
        }
    }

    /// Terminates a node's instance without notice. Its Node stays, dead.
    pub async fn pull_plug(&self, node: &Node) {
        self.aws.set_state(&node.id, "terminated");
        self.cluster.kill_node(node).await;
    }

    /// A directory that lasts as long as the stack.
    pub fn dir(&self) -> &Path {
        self.cluster.dir()
    }

    /// Writes a file there, by rename so that no reader sees half of it, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let (draft, path) = (self.dir().join(format!("draft-{:08x}", fastrand::u32(..))), self.dir().join(name));
        fs::write(&draft, contents).and_then(|()| fs::rename(draft, &path)).expect("the file is written");
        path
    }

    /// The directory that daemons load policies from.
    pub fn policy_dir(&self) -> PathBuf {
        self.dir().join("policies")
    }

    /// Puts a module or a settings file in the policy directory.
    pub fn write_policy(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.write(&format!("policies/{name}"), contents);
    }

    /// The address of [`Self::webhook_port`].
    pub fn webhook_url(&self) -> String {
        format!("https://127.0.0.1:{}/", self.webhook_port.number)
    }

    /// Prepares a daemon that reads the usual queue, and reaches Kubernetes as the administrator through the proxy.
    pub fn daemon(&self) -> Launch<'_> {
        Launch::new(self)
    }

    /// Installs what `ebbtide crd` prints, once. Starting a daemon does this too.
    pub async fn install_crd(&self) {
        let install = || async {
            let crd: Value = serde_saphyr::from_str(&self.cli(&["crd"]).await.ok()).expect("`ebbtide crd` prints YAML");
            let (status, reply) = self.cluster.call("POST", "customresourcedefinitions", &crd).await;
            // A conflict means that the test has installed the chart.
            assert!(matches!(status, 201 | 409), "the CRD was refused: {reply}");
            self.cluster
                .until("customresourcedefinitions/drains.ebbtide.dev", |crd| has_condition(crd, "Established"))
                .await;
            self.cluster.until("drains", |_| true).await;
        };
        self.crd.get_or_init(install).await;
    }

    /// A command whose whole environment points at this stack. Run it with [`Process::start`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = command(program);
        let passed_on =
            std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "RUST_LOG" || name == "RUST_BACKTRACE");
        command.current_dir(self.dir()).env_clear().envs(passed_on).env("HOME", self.dir()).env("NO_COLOR", "1");
        command.env("KUBECONFIG", self.cluster.kubeconfig()).envs(aws::environment(&self.aws.url()));
        command
    }

    /// Starts `ebbtide ARGS…` in the background, as the administrator.
    pub fn spawn_cli(&self, args: &[&str]) -> Process {
        let mut command = self.command(binary());
        command.args(args);
        Process::start("ebbtide-cli", command, self.dir())
    }

    /// Runs `ebbtide ARGS…` to its end.
    pub async fn cli(&self, args: &[&str]) -> Output {
        self.spawn_cli(args).finished().await
    }

    /// Every Drain.
    pub async fn drains(&self) -> Vec<Value> {
        self.cluster.list("drains").await
    }

    /// An instance's Drain, if it has one now.
    pub async fn drain(&self, id: &str) -> Option<Value> {
        self.cluster.find(&format!("drains/{id}")).await
    }

    /// Waits until an instance has a Drain that passes `test`, and returns it.
    pub async fn drain_until(&self, id: &str, test: impl Fn(&Value) -> bool) -> Value {
        self.cluster.until(&format!("drains/{id}"), test).await
    }

    /// Waits until an instance's Drain is in this phase, such as `Completed`, and returns it.
    pub async fn phase(&self, id: &str, phase: &str) -> Value {
        self.drain_until(id, |drain| drain["status"]["phase"] == phase).await
    }

    /// The Events so far about the node, pod or Drain of this name.
    pub async fn events(&self, about: &str) -> Vec<Value> {
        self.cluster.list(&format!("*:events?fieldSelector=involvedObject.name={about}")).await
    }

    /// Waits for an Event about that object whose reason or message holds `text`, and returns it.
    pub async fn event(&self, about: &str, text: &str) -> Value {
        eventually(&format!("an Event about {about} that says `{text}`"), || async {
            let events = self.events(about).await;
            let words =
                |event: &Value| ["reason", "message"].map(|key| event[key].as_str().unwrap_or_default()).join(": ");
            let found = events.iter().find(|event| words(event).contains(text)).cloned();
            found.ok_or_else(|| events.iter().map(words).collect::<Vec<_>>())
        })
        .await
    }

    /// Who holds the Lease in the daemon's namespace, if anyone.
    pub async fn leader(&self) -> Option<String> {
        let leases = self.cluster.list(&format!("{NAMESPACE}:leases")).await;
        leases
            .iter()
            .filter_map(|lease| lease["spec"]["holderIdentity"].as_str())
            .find(|it| !it.is_empty())
            .map(String::from)
    }
}
