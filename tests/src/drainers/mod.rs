//! The other tools that drain nodes: the real kubectl, and played ones for the rest.

mod autoscaler;
mod karpenter;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, Process, Stack, eventually, tool};

/// A tool that drains nodes through the Eviction API.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    /// The real `kubectl drain`.
    Kubectl,
    /// A played cluster-autoscaler.
    Autoscaler,
    /// A played Karpenter. [`Stack::provisioning`] plays its buying of nodes.
    Karpenter,
}

/// A drain under way. Dropping it ends the tool at once, and leaves its marks on the Node.
#[must_use = "the drain ends when this is dropped"]
pub struct Draining(Runner);

enum Runner {
    Real(Process),
    Played(Arc<Run>, AbortOnDropHandle<()>),
}

/// What a played tool works with.
struct Run {
    api: Api,
    node: String,
    log: Mutex<String>,
    result: Mutex<Option<Result<(), String>>>,
}

impl Tool {
    /// Starts draining the Node of this name.
    pub fn drain(self, stack: &Stack, node: &str) -> Draining {
        if self == Self::Kubectl {
            let mut command = stack.command(tool("kubectl"));
            command.args(["drain", node, "--ignore-daemonsets", "--force"]);
            return Draining(Runner::Real(Process::start("kubectl", command, stack.dir())));
        }
        let (log, result) = Default::default();
        let run = Arc::new(Run { api: Api::clone(&stack.cluster), node: node.into(), log, result });
        let it = run.clone();
        let task = tokio::spawn(async move {
            let result =
                if self == Self::Autoscaler { autoscaler::drain(&it).await } else { karpenter::drain(&it).await };
            *it.result.lock() = Some(result);
        });
        Draining(Runner::Played(run, AbortOnDropHandle::new(task)))
    }

    /// Takes the tool's cordon or taint off the Node.
    pub async fn give_back(self, api: &Api, node: &str) {
        let spec = if self == Self::Kubectl { json!({"unschedulable": null}) } else { json!({"taints": null}) };
        api.patch(&format!("nodes/{node}"), json!({"spec": spec})).await;
    }
}

impl Draining {
    /// What it has printed. Each refusal is a line that begins with `error when evicting`.
    pub fn log(&self) -> String {
        match &self.0 {
            Runner::Real(process) => process.log(),
            Runner::Played(run, _) => run.log.lock().clone(),
        }
    }

    /// Waits until it has started up, and asks for evictions.
    pub async fn asks(&self) {
        if let Runner::Real(process) = &self.0 {
            process.logged("evicting pod").await;
        }
    }

    /// Waits until an eviction has been refused with these words.
    pub async fn refused(&self, words: &str) {
        let is_it = |line: &str| line.starts_with("error when evicting") && line.contains(words);
        let check = || async { if self.log().lines().any(is_it) { Ok(()) } else { Err(self.log()) } };
        eventually(&format!("an eviction is refused with `{words}`"), check).await;
    }

    /// Whether it has not ended.
    pub fn is_running(&self) -> bool {
        match &self.0 {
            Runner::Real(process) => process.is_running(),
            Runner::Played(_, task) => !task.is_finished(),
        }
    }

    /// Waits for its end, and asserts that it has emptied the node.
    pub async fn succeeds(&self) {
        eventually("the drainer ends", || async { if self.is_running() { Err(self.log()) } else { Ok(()) } }).await;
        match &self.0 {
            Runner::Real(process) => drop(process.finished().await.ok()),
            Runner::Played(run, _) => assert_eq!(*run.result.lock(), Some(Ok(())), "{}", self.log()),
        }
    }
}

fn path(pod: &Value) -> String {
    let text = |key: &str| pod["metadata"][key].as_str().unwrap_or_default();
    format!("{}:pods/{}", text("namespace"), text("name"))
}

fn owner(pod: &Value) -> &str {
    pod["metadata"]["ownerReferences"][0]["kind"].as_str().unwrap_or_default()
}

impl Run {
    /// The Node's pods that are not a DaemonSet's, and have not finished.
    async fn pods(&self) -> Vec<Value> {
        let mut pods = self.api.list(&format!("*:pods?fieldSelector=spec.nodeName={}", self.node)).await;
        pods.retain(|pod| {
            owner(pod) != "DaemonSet" && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
        });
        pods
    }

    /// Adds a taint, together with this patch.
    async fn taint(&self, key: &str, mut patch: Value) {
        let path = format!("nodes/{}", self.node);
        let mut taints = self.api.get(&path).await["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.push(json!({"key": key, "effect": "NoSchedule"}));
        patch["spec"]["taints"] = taints.into();
        self.api.patch(&path, patch).await;
    }

    /// True if the pod has gone, or is going.
    async fn evict(&self, pod: &Value, options: Value) -> bool {
        let metadata = json!({"name": pod["metadata"]["name"]});
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
        let (status, reply) = self.api.call("POST", &format!("{}/eviction", path(pod)), &eviction).await;
        let is_over = matches!(status, 201 | 404 | 409);
        if !is_over {
            *self.log.lock() += &format!("error when evicting {}: {status} {}\n", path(pod), reply["message"]);
        }
        is_over
    }
}
