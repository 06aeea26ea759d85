//! A real Kubernetes control plane on loopback, with a played kubelet.

mod api;
mod follow;
mod history;
mod kubelet;
mod node;
mod proxy;
mod servers;
mod workload;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

pub use self::api::{Api, has_condition, merge, text};
pub use self::follow::Update;
pub use self::history::{Change, Happening};
use self::kubelet::Kubelet;
pub use self::kubelet::Play;
pub use self::node::Node;
pub use self::proxy::{KubeRequest, Lines, Proxy};
use self::servers::{KEYS, Nodes, Servers};
pub use self::workload::Pod;
use crate::support::process::command;
use crate::support::server::Background;
use crate::{Output, Process, tool};

/// Objects created at once when there are many: enough to keep the API server busy.
pub(crate) const CREATORS: usize = 16;

/// A cluster of one test's own. It derefs to an administrator's [`Api`].
///
/// The controller manager and the scheduler start when [`Cluster::create`] is first given something that needs them.
pub struct Cluster {
    /// The way in for the daemon, with a request log and faults.
    pub proxy: Proxy,
    api: Api,
    kubelet: Arc<Kubelet>,
    playing: Option<Background>,
    servers: Servers,
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%FT%TZ").to_string()
}

fn condition(kind: &str, status: &str) -> Value {
    json!({"type": kind, "status": status, "lastTransitionTime": now()})
}

impl Cluster {
    /// Starts etcd and the API server, and waits until they are ready.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// The same, with more flags for the API server.
    pub async fn start_with(flags: &[&str]) -> Self {
        Self::start_for(Nodes::Played, flags).await
    }

    /// A cluster that also has quotas, autoscalers and the binding of volumes, with its controllers running.
    pub async fn with_all_controllers() -> Self {
        let cluster = Self::start_for(Nodes::PlayedInFull, &[]).await;
        cluster.start_controllers();
        cluster
    }

    /// A control plane for real kubelets, which listens on every address of the sandbox. No kubelet is played.
    pub(crate) async fn for_real_nodes() -> Self {
        Self::start_for(Nodes::Real, &[]).await
    }

    async fn start_for(nodes: Nodes, flags: &[&str]) -> Self {
        let servers = Servers::new(nodes, flags).await;
        servers.start_api().await;
        let admin = || Api::new(&servers.url(), &KEYS.admin_token);
        let kubelet = Kubelet::new(admin());
        let playing = (nodes != Nodes::Real).then(|| Background::run(kubelet.clone().run()));
        let cluster = Self { proxy: Proxy::start(servers.url()), api: admin(), kubelet, playing, servers };
        cluster.until("namespaces/default", |_| true).await;
        cluster
    }

    /// Starts the controller manager and the scheduler, for workloads that the daemon, helm or kubectl will create.
    pub fn start_controllers(&self) {
        self.servers.start_controllers();
        self.servers.start_scheduler();
    }

    /// Gives `on` every object of a collection (which ends in a query) and every change, with the state before it.
    pub async fn follow(&self, collection: &str, on: impl Fn(&Value, &Update)) {
        follow::follow(&self.api, collection, on).await;
    }

    /// Stops playing the kubelet for good. Pods then stay as they were created, and [`Self::history`] ends.
    pub fn stop_kubelet(&self) {
        self.playing.iter().for_each(Background::cancel);
    }

    /// Kills the API server. Its data stays.
    pub fn stop_api(&self) {
        self.servers.stop_api();
    }

    /// Starts the API server again on the same port, and waits until it is ready.
    pub async fn restart_api(&self) {
        self.servers.start_api().await;
    }

    /// Creates an object, and returns it as stored.
    pub async fn create(&self, object: Value) -> Value {
        let pod_spec = object.pointer("/spec/template/spec").or((object["kind"] == "Pod").then(|| &object["spec"]));
        if object["spec"]["template"].is_object() || object["kind"] == "PodDisruptionBudget" {
            self.servers.start_controllers();
        }
        if pod_spec.is_some_and(|spec| spec["nodeName"].is_null()) {
            self.servers.start_scheduler();
        }
        self.must("POST", &api::collection(&object), &object).await
    }

    /// Creates a namespace.
    pub async fn namespace(&self, name: &str) {
        self.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
    }

    /// Creates the Node object only; `Stack::node` creates the instance too.
    pub async fn join(&self, node: &Node) -> Value {
        self.kubelet.dead.lock().remove(&node.name);
        self.create(node.object()).await
    }

    /// The Node object as it is now.
    pub async fn node(&self, node: &Node) -> Value {
        self.get(&format!("nodes/{}", node.name)).await
    }

    /// Whether the Node is unschedulable now.
    pub async fn is_cordoned(&self, node: &Node) -> bool {
        self.node(node).await["spec"]["unschedulable"] == true
    }

    /// Sets the Ready condition, and brings a dead node's kubelet back.
    pub async fn set_ready(&self, node: &Node, ready: bool) {
        self.kubelet.dead.lock().remove(&node.name);
        self.patch(&format!("nodes/{}/status", node.name), node::ready_patch(if ready { "True" } else { "False" }))
            .await;
    }

    /// Kills a node's kubelet: Ready becomes `Unknown`, and no pod there starts or stops any more.
    pub async fn kill_node(&self, node: &Node) {
        self.kubelet.dead.lock().insert(node.name.clone());
        self.patch(&format!("nodes/{}/status", node.name), node::ready_patch("Unknown")).await;
    }

    /// A directory that lasts as long as the cluster. The API server's certificate is `tls.crt` in it.
    pub fn dir(&self) -> &Path {
        self.servers.dir()
    }

    /// The API server's own address.
    pub fn url(&self) -> String {
        self.servers.url()
    }

    /// The administrator's bearer token.
    pub fn admin_token(&self) -> &'static str {
        &KEYS.admin_token
    }

    /// A token of an existing ServiceAccount. Bound to one of its pods, it also names that pod's node.
    pub async fn token(&self, namespace: &str, account: &str, pod: Option<&str>) -> String {
        let bound = pod.map(|name| json!({"apiVersion": "v1", "kind": "Pod", "name": name}));
        let request = json!({"spec": {"boundObjectRef": bound}});
        let reply = self.must("POST", &format!("{namespace}:serviceaccounts/{account}/token"), &request).await;
        reply["status"]["token"].as_str().expect("a token").into()
    }

    /// An administrator's kubeconfig that goes straight to the API server.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_for(&self.url(), self.admin_token())
    }

    /// A kubeconfig for [`Self::url`] or [`Proxy::url`] with any token.
    pub fn kubeconfig_for(&self, url: &str, token: &str) -> PathBuf {
        self.servers.kubeconfig(url, token)
    }

    /// Runs `kubectl` as the administrator.
    pub async fn kubectl(&self, args: &[&str]) -> Output {
        self.run_tool("kubectl", args).await
    }

    /// Runs `helm` as the administrator.
    pub async fn helm(&self, args: &[&str]) -> Output {
        self.run_tool("helm", args).await
    }

    async fn run_tool(&self, name: &str, args: &[&str]) -> Output {
        let mut command = command(tool(name));
        command.args(args).env_clear().env("HOME", self.dir()).env("KUBECONFIG", self.kubeconfig());
        Process::start(name, command, self.dir()).finished().await
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
