//! One entry under one drainer. Each entry runs twice, side by side.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ebbtide_tests::*;
use parking_lot::Mutex;

use super::entry::{Entry, Plainly, Played, REVISION};
use super::witness::{Witness, describe, is_terminating};
use crate::steps::request_with;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drainer {
    /// With no help from ebbtide.
    Kubectl,
    Ebbtide,
    /// Another tool, behind ebbtide's webhook.
    Helped(Tool),
}

/// What happens once every drain has begun, and before any new pod is Ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meddling {
    None,
    Cancel,
    Scale,
    Rollout,
    Eviction,
    KilledLeader,
}

pub struct Twin<'a> {
    stack: &'a Stack,
    pub entry: &'a Entry,
    pub drainer: Drainer,
    /// Whether the daemon may relabel pods.
    relabels: bool,
    /// Its namespace, and the name of the node that leaves.
    pub name: String,
    pub node: Node,
    pub witness: Mutex<Witness>,
    /// While this is set, no pod turns Ready.
    pub is_held: AtomicBool,
    tool: Mutex<Option<Arc<Draining>>>,
}

impl<'a> Twin<'a> {
    pub fn new(stack: &'a Stack, entry: &'a Entry, drainer: Drainer, relabels: bool) -> Self {
        let side = if drainer == Drainer::Kubectl { "kubectl" } else { "ebbtide" };
        let name = format!("{}-{side}", entry.name);
        let node = Node::new(&name)
            .label(super::entry::ZONE, "a")
            .label("side", side)
            .with(json!({"spec": {"unschedulable": true}}));
        let (witness, is_held, tool) = Default::default();
        Self { stack, entry, drainer, relabels, name, node, witness, is_held, tool }
    }

    fn localise(&self, object: &Value) -> Value {
        object.to_string().replace("$NS", &self.name).replace("$OLD", &self.name).parse().unwrap()
    }

    pub fn objects(&self) -> Vec<Value> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}});
        [namespace].into_iter().chain(self.entry.objects().iter().map(|object| self.localise(object))).collect()
    }

    fn path(&self, pod: &Value) -> String {
        format!("{}:pods/{}", self.name, text(pod, "/metadata/name"))
    }

    async fn change_controller(&self, spec: Value) {
        let path = format!("{0}:{1}s/{0}-0", self.name, self.entry.kind.to_lowercase());
        if self.entry.played != Played::Operator {
            self.stack.cluster.patch(&path, json!({"spec": spec})).await;
        }
    }

    async fn roll_out(&self, revision: &str) {
        self.change_controller(json!({"template": {"metadata": {"annotations": {REVISION: revision}}}})).await;
    }

    async fn until(&self, what: &str, test: impl Fn(&Witness) -> bool) {
        eventually(&format!("{}: {what}", self.name), || async {
            let witness = self.witness.lock();
            test(&witness).then_some(()).ok_or_else(|| Vec::from_iter(witness.pods.values().map(describe)))
        })
        .await;
    }

    /// Plays the readiness probes, and the entry's own tool. It never returns.
    pub async fn play(&self) {
        loop {
            let calls = self.calls();
            for (method, path, body) in calls {
                self.stack.cluster.call(method, &path, &body).await;
            }
            tokio::time::sleep(millis(100)).await;
        }
    }

    fn calls(&self) -> Vec<(&'static str, String, Value)> {
        let (witness, played, mut calls) = (self.witness.lock(), self.entry.played, Vec::new());
        let works = |pod: &&Value| match played {
            Played::Lock => !witness.pods.values().any(|other| has_condition(other, "Ready")),
            Played::OneCrashes if witness.first.is_empty() => pod["spec"]["nodeName"] != "b",
            Played::OneCrashes => !witness.first.contains(text(pod, "/metadata/uid")),
            Played::NewPodsCrash => witness.first.is_empty(),
            _ => pod["metadata"]["annotations"][REVISION] != "broken",
        };
        let running = witness.live().filter(|pod| pod["status"]["phase"] == "Running" && !has_condition(pod, "Ready"));
        if let Some(pod) = running.filter(|_| !self.is_held.load(Ordering::Relaxed)).find(works) {
            let ready =
                json!({"type": "Ready", "status": "True", "lastTransitionTime": jiff::Timestamp::now().to_string()});
            let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": {"conditions": [ready]}});
            calls.push(("PATCH", self.path(pod) + "/status", patch));
        }
        let ownerless =
            witness.live().filter(|pod| played == Played::Pruner && pod["metadata"]["ownerReferences"].is_null());
        calls.extend(ownerless.map(|pod| ("DELETE", self.path(pod), Value::Null)));
        let members =
            (0..self.entry.places.len()).filter(|_| played == Played::Operator).map(|it| format!("member-{it}"));
        for name in members.filter(|name| witness.pods.values().all(|pod| pod["metadata"]["name"] != *name)) {
            let mut pod = self.localise(&self.entry.template);
            let owner = json!({"apiVersion": "example.com/v1", "kind": "Set", "name": "set", "uid": self.name, "controller": true});
            merge(&mut pod["metadata"], json!({"name": name, "ownerReferences": [owner]}));
            calls.push(("POST", format!("{}:pods", self.name), pod));
        }
        calls
    }

    /// Puts each pod in its place. Every node is still cordoned, so the scheduler cannot.
    pub async fn place(&self) {
        self.until("its pods are made", |it| it.pods.len() == self.entry.places.len()).await;
        let mut pods = Vec::from_iter(self.witness.lock().pods.values().cloned());
        pods.sort_by_key(|pod| self.path(pod));
        for (pod, place) in pods.iter().zip(&self.entry.places) {
            let target = json!({"name": if *place == "old" { &self.name } else { *place }});
            let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": target});
            let (status, reply) = self.stack.cluster.call("POST", &(self.path(pod) + "/binding"), &binding).await;
            assert_eq!(status, 201, "{reply}");
        }
        self.until("it is up", |it| it.endpoints(self.entry).count() == self.endpoints_at_first()).await;
        if self.entry.played == Played::StuckRollout {
            self.roll_out("broken").await;
            self.until("its rollout has begun", |it| it.pods.len() > self.entry.places.len()).await;
        }
        self.budgets_are_current().await;
        // A real kubelet would have started no pod before this.
        if self.entry.beside.iter().any(|it| it["kind"] == "PersistentVolume") {
            self.stack
                .cluster
                .until(&format!("persistentvolumes/{}-0", self.name), |it| it["spec"]["claimRef"].is_object())
                .await;
        }
    }

    fn endpoints_at_first(&self) -> usize {
        self.entry.places.len() - usize::from(self.entry.played == Played::OneCrashes)
    }

    /// Waits until its budgets count the pods that serve, and no others.
    async fn budgets_are_current(&self) {
        eventually(&format!("{}: its budgets count only its endpoints", self.name), || async {
            let budgets = self.stack.cluster.list(&format!("{}:poddisruptionbudgets", self.name)).await;
            let endpoints = self.witness.lock().endpoints(self.entry).count();
            // Of two budgets over one pod, its controller keeps only one up to date.
            budgets.is_empty() || budgets.iter().any(|it| it["status"]["currentHealthy"] == endpoints)
        })
        .await;
    }

    pub async fn start_drain(&self) {
        self.is_held.store(true, Ordering::Relaxed);
        self.witness.lock().begin(self.entry);
        let tool = match self.drainer {
            Drainer::Ebbtide => return request_with(self.stack, &self.node, "true").await,
            Drainer::Kubectl => Tool::Kubectl,
            Drainer::Helped(tool) => tool,
        };
        let draining = tool.drain(self.stack, &self.name);
        draining.asks().await;
        *self.tool.lock() = Some(draining.into());
    }

    /// Waits until its drain has moved a pod or is refused.
    pub async fn has_begun(&self) {
        eventually(&format!("{}: its drain has begun", self.name), || async {
            let has_moved = self.witness.lock().has_moved();
            has_moved || self.is_stuck() && self.is_waiting().await
        })
        .await;
    }

    /// Whether its drain cannot empty the node.
    pub fn is_stuck(&self) -> bool {
        match self.drainer {
            Drainer::Kubectl => self.entry.plainly == Plainly::Blocks,
            _ if self.relabels => self.entry.waits,
            // The last Ready pod of two stays.
            _ => self.entry.plainly == Plainly::Blocks || self.entry.played == Played::OneCrashes,
        }
    }

    async fn is_waiting(&self) -> bool {
        if let Some(kubectl) = self.tool.lock().as_ref().filter(|_| self.drainer == Drainer::Kubectl) {
            return kubectl.log().contains("error when evicting");
        }
        let drain = self.stack.drain(&self.node.id).await.unwrap_or_default();
        let mut pods = drain["status"]["pods"].as_object().into_iter().flat_map(|pods| pods.values());
        pods.any(|pod| matches!(text(pod, "/waitsFor/reason"), "Workload" | "Refused"))
    }

    /// How many replicas a scale asks for. It is down by one, unless that would leave nothing to drain to.
    fn scaled(&self) -> usize {
        let (count, is_plain) = (self.entry.places.len(), self.entry.plainly == Plainly::Moves);
        if self.endpoints_at_first() > 1 && is_plain { count - 1 } else { count + 1 }
    }

    pub async fn meddle(&self, meddling: Meddling) {
        match meddling {
            Meddling::None | Meddling::KilledLeader => {}
            Meddling::Cancel => self.cancel().await,
            Meddling::Scale => self.change_controller(json!({"replicas": self.scaled()})).await,
            Meddling::Rollout => self.roll_out("2").await,
            Meddling::Eviction => {
                self.budgets_are_current().await;
                let is_here = |pod: &&Value| pod["spec"]["nodeName"] == self.name;
                let pod = self.witness.lock().endpoints(self.entry).min_by_key(is_here).map(|pod| self.path(pod));
                if let Some(pod) = pod {
                    self.stack.cluster.evict(&pod).await;
                }
            }
        }
    }

    async fn cancel(&self) {
        self.tool.lock().take();
        match self.drainer {
            Drainer::Kubectl => {}
            Drainer::Ebbtide => {
                let patch = json!({"metadata": {"annotations": {"ebbtide.dev/drain": null}}});
                self.stack.cluster.patch(&format!("nodes/{}", self.name), patch).await;
                self.stack.drain_until(&self.node.id, |drain| has_condition(drain, "Restored")).await;
            }
            Drainer::Helped(tool) => {
                tool.give_back(&self.stack.cluster, &self.name).await;
                // A pod that has left its Service has a successor that is up, or needs none, so its move is finished.
                let is_finishing = |drain: &Value| drain["status"]["relabelled"].to_string().contains("withdrawn");
                self.stack
                    .drain_until(&self.node.id, |drain| has_condition(drain, "Restored") || is_finishing(drain))
                    .await;
            }
        }
    }

    /// Waits for its drain to end, and calls off one that cannot. Then waits until the workload is at rest.
    pub async fn finish(&self, meddling: Meddling) {
        self.is_held.store(false, Ordering::Relaxed);
        // The one Ready pod of two is the last of a workload that wants several, which a request never takes.
        let is_last =
            self.drainer != Drainer::Kubectl && (self.entry.played, meddling) == (Played::Lock, Meddling::Scale);
        if meddling != Meddling::Cancel {
            if self.is_stuck() || is_last { self.cancel().await } else { self.is_drained().await }
        }
        let wanted = match self.entry.plainly {
            Plainly::Breaks => 0,
            _ if meddling == Meddling::Scale => self.endpoints_at_first().min(self.scaled()),
            _ => self.endpoints_at_first(),
        };
        self.until("it is back, and no pod or label is left over", |it| {
            let is_still = !it.pods.values().any(is_terminating);
            is_still && it.endpoints(self.entry).count() >= wanted && it.leftovers(self.entry).is_empty()
        })
        .await;
    }

    async fn is_drained(&self) {
        let tool = self.tool.lock().take();
        if let Some(tool) = tool {
            tool.succeeds().await;
        }
        if self.drainer != Drainer::Kubectl {
            self.stack.phase(&self.node.id, "Completed").await;
        }
        self.until("its node is empty", |it| it.pods.values().all(|pod| pod["spec"]["nodeName"] != self.name)).await;
    }

    /// What happened to its pods and what the daemon said of it, in order of time.
    pub fn story(&self, log: &str) -> String {
        let names_it = |line: &&str| line.contains(&format!("=\"{}\"", self.name)) || line.contains("the Lease");
        let mut lines = self.witness.lock().changes.clone();
        lines.extend(log.lines().filter(names_it).map(String::from));
        lines.sort();
        format!("---- {} ----\n{}", self.name, lines.join("\n"))
    }

    pub fn zones(&self) -> usize {
        let zone = |pod| Some(text(pod, "/spec/nodeName")).filter(|node| *node != self.name).unwrap_or("a");
        BTreeSet::from_iter(self.witness.lock().endpoints(self.entry).map(|pod| zone(pod).to_owned())).len()
    }
}
