//! A stack set up for one measurement, with the handler's own account and the API server's record of its requests.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::time::{Duration, Instant};

use ebbtide_tests::*;
use futures::{StreamExt, stream};

use crate::fleet;

/// How long a handler gets to finish its own start-up before anything is asked of it.
pub const SETTLE: Duration = secs(5);
const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, users: ['system:serviceaccount:default:handler']}]";

pub struct Rig {
    stack: Stack,
    /// An administrator's, but a ServiceAccount's, so that API Priority and Fairness applies as in a cluster.
    pub token: String,
    pub nodes: Vec<Node>,
    /// By node name.
    pub pods: BTreeMap<String, Vec<String>>,
    _policy: tempfile::NamedTempFile,
}

impl Rig {
    pub async fn start() -> Self {
        let policy = tempfile::NamedTempFile::new().expect("a file");
        std::fs::write(&policy, AUDIT_POLICY).expect("the audit policy");
        let flag = format!("--audit-policy-file={}", policy.path().display());
        let flags = [&flag, "--audit-log-path=audit.log", "--audit-log-maxsize=100000"];
        let stack = Stack::on(Cluster::start_with(&flags).await).await;
        stack.install_crd().await;
        let token = administrator(&stack).await;
        Self { stack, token, nodes: Vec::new(), pods: BTreeMap::new(), _policy: policy }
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

    /// The API server's, as PEM.
    pub fn certificate(&self) -> String {
        std::fs::read_to_string(self.dir().join("tls.crt")).expect("the certificate")
    }

    /// How many of the handler's requests arrived at this time or later, leaving out Events.
    pub fn requests(&self, since: jiff::Timestamp) -> usize {
        let log = std::fs::read_to_string(self.dir().join("audit.log")).expect("the audit log");
        let entries = log.lines().filter_map(|line| line.parse::<Value>().ok());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let recent = |entry: &Value| text(&entry["requestReceivedTimestamp"]).parse().is_ok_and(|at| since <= at);
        let counted = entries.filter(recent).filter(|entry| entry["objectRef"]["resource"] != "events");
        // A watch is logged when it starts and when it ends.
        BTreeSet::from_iter(counted.map(|entry| text(&entry["auditID"]))).len()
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
async fn administrator(stack: &Stack) -> String {
    let (namespace, name) = ("default", "handler");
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
