//! A stack set up for one measurement, with the handler's own account and the API server's record of its requests.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Deref;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use ebbtide_tests::*;
use futures::{StreamExt, stream};

use crate::{Scenario, fleet};

/// How long a handler gets to finish its own start-up before anything is asked of it.
pub const SETTLE: Duration = secs(5);
const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, users: ['system:serviceaccount:default:handler']}]";

pub struct Rig {
    stack: Stack,
    scenario: Scenario,
    /// An administrator's, but a ServiceAccount's, so that API Priority and Fairness applies as in a cluster.
    pub token: String,
    pub nodes: Vec<Node>,
    /// By node name.
    pub pods: BTreeMap<String, Vec<String>>,
    /// The ARNs and deregistration delays of the target groups that every node is in.
    pub groups: Vec<(String, Duration)>,
    _policy: tempfile::NamedTempFile,
}

/// One request of the handler.
pub struct Request {
    pub verb: String,
    pub resource: String,
}

impl Rig {
    pub async fn start(scenario: Scenario) -> Self {
        let policy = tempfile::NamedTempFile::new().expect("a file");
        std::fs::write(&policy, AUDIT_POLICY).expect("the audit policy");
        let flag = format!("--audit-policy-file={}", policy.path().display());
        let flags = [&flag, "--audit-log-path=audit.log", "--audit-log-maxsize=100000"];
        let stack = Stack::on(Cluster::start_with(&flags).await).await;
        stack.install_crd().await;
        let token = administrator(&stack, "default", "handler").await;
        Self { stack, scenario, token, nodes: Vec::new(), pods: BTreeMap::new(), groups: Vec::new(), _policy: policy }
    }

    /// Adds nodes until there are this many.
    pub async fn grow_to(&mut self, count: usize) {
        let new = stream::iter(self.nodes.len()..count).map(|_| self.stack.node(fleet::node())).buffered(16);
        let new: Vec<Node> = new.collect().await;
        self.nodes.extend(new);
    }

    /// Puts `count` running pods on every node. `adjust` gets the numbers of the node and of the pod.
    pub async fn fill(&mut self, count: usize, adjust: impl Fn(usize, usize, Pod) -> Pod) {
        let mut all = Vec::new();
        for (place, node) in self.nodes.iter().enumerate() {
            for number in 0..count {
                let name = format!("app-{number}-7d9f8b6c5d-{place:05}");
                all.push(adjust(place, number, fleet::pod(&name, number).on(node)));
                self.pods.entry(node.name.clone()).or_default().push(name);
            }
        }
        self.cluster.pods(all).await;
    }

    /// What a peer's command is told, besides the usual AWS variables.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let account = self.dir().join("serviceaccount");
        std::fs::create_dir_all(&account).expect("a directory");
        self.write("serviceaccount/token", &self.token);
        self.write("serviceaccount/ca.crt", self.certificate());
        let url = self.cluster.url();
        let scenario = self.scenario.to_possible_value().expect("a name");
        vec![
            ("KUBECONFIG", self.cluster.kubeconfig_for(&url, &self.token).into()),
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1".into()),
            ("KUBERNETES_SERVICE_PORT", url.rsplit(':').next().unwrap_or_default().into()),
            ("SERVICE_ACCOUNT_DIR", account.into()),
            ("KUBECTL", tool("kubectl").into()),
            ("QUEUE_NAME", QUEUE.into()),
            ("QUEUE_URL", self.aws.queue_url(QUEUE).into()),
            ("SCENARIO", scenario.get_name().into()),
        ]
    }

    /// The API server's, as PEM.
    pub fn certificate(&self) -> String {
        std::fs::read_to_string(self.dir().join("tls.crt")).expect("the certificate")
    }

    /// The handler's requests that arrived at this time or later.
    pub fn requests(&self, since: jiff::Timestamp) -> Vec<Request> {
        let log = std::fs::read_to_string(self.dir().join("audit.log")).expect("the audit log");
        let entries = log.lines().filter_map(|line| line.parse::<Value>().ok());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let recent = |entry: &Value| text(&entry["requestReceivedTimestamp"]).parse().is_ok_and(|at| since <= at);
        // A watch is logged when it starts and when it ends.
        let once: BTreeMap<_, _> = entries.filter(recent).map(|entry| (text(&entry["auditID"]), entry)).collect();
        once.values()
            .map(|it| Request { verb: text(&it["verb"]), resource: text(&it["objectRef"]["resource"]) })
            .collect()
    }

    /// When the last of `count` nodes or pods that pass `which` had changed so, if that is before `limit`.
    pub async fn all_changed(
        &self,
        change: Change,
        count: usize,
        which: impl Fn(&Happening) -> bool,
        limit: Instant,
    ) -> Option<Instant> {
        let last = || self.cluster.all(change).iter().filter(|it| which(it)).nth(count - 1).map(|it| it.at);
        before(limit, last).await.filter(|at| *at <= limit)
    }
}

/// The token of a new ServiceAccount that may do anything.
pub async fn administrator(stack: &Stack, namespace: &str, name: &str) -> String {
    let (metadata, rbac) = (json!({"name": name}), "rbac.authorization.k8s.io");
    let account = json!({"name": name, "namespace": namespace});
    stack.cluster.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})).await;
    let binding = json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    });
    stack.cluster.create(binding).await;
    stack.cluster.token(namespace, name, None).await
}

/// Looks until there is something, or the time is up. It looks seldom: the times come from the stack's own records.
pub async fn before<T>(limit: Instant, look: impl Fn() -> Option<T>) -> Option<T> {
    loop {
        let found = look();
        if found.is_some() || Instant::now() > limit {
            return found;
        }
        tokio::time::sleep(millis(250)).await;
    }
}

impl Deref for Rig {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}
