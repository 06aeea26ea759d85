//! What the cluster does during a trial: its present state, and a timeline.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde_json::Value;

use super::workloads::WORKLOAD_ANNOTATION;
use super::{Site, Workload};
use crate::cluster::Update;
use crate::has_condition;

const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The Unix time, which is the clock that the load generator shares.
pub(super) fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodState {
    pub workload: String,
    pub node: String,
    pub state: &'static str,
    /// It has been taken from its controller.
    pub orphan: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct NodeState {
    pub ready: bool,
    pub cordoned: bool,
    pub excluded: bool,
}

#[derive(Default)]
pub(super) struct Observer {
    /// The workloads' pods, by name.
    pub pods: Mutex<BTreeMap<String, PodState>>,
    pub nodes: Mutex<BTreeMap<String, NodeState>>,
    /// The ready addresses of each Service. None here is large enough for a second EndpointSlice.
    pub endpoints: Mutex<BTreeMap<String, BTreeSet<String>>>,
    pub least_ready: Mutex<BTreeMap<String, usize>>,
    pub timeline: Mutex<Vec<(f64, String)>>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Observer {
    pub fn note(&self, text: String) {
        self.timeline.lock().push((now(), text));
    }

    /// Never returns.
    pub async fn watch(&self, site: &Site) {
        tokio::join!(
            site.cluster.follow("pods?", |_, update| self.on_pod(site, update)),
            site.cluster.follow("nodes?", |_, update| self.on_node(site, update)),
            site.cluster.follow("endpointslices?", |_, update| self.on_slice(update)),
        );
    }

    fn on_pod(&self, site: &Site, Update { object: pod, deleted }: &Update) {
        let (metadata, name) = (&pod["metadata"], text(&pod["metadata"]["name"]));
        let state = match pod["status"]["phase"].as_str() {
            _ if *deleted => "gone",
            Some("Succeeded" | "Failed") => "stopped",
            _ if !metadata["deletionTimestamp"].is_null() => "terminating",
            _ if !has_condition(pod, "Ready") => "not ready",
            _ if metadata["labels"]["app"].is_null() => "out of its Service",
            _ => "ready",
        };
        let (workload, node) = (text(&metadata["annotations"][WORKLOAD_ANNOTATION]), text(&pod["spec"]["nodeName"]));
        let orphan = matches!(metadata["ownerReferences"][0]["kind"].as_str(), None | Some("Deployment"));
        let new = PodState { workload, node, state, orphan };
        if self.pods.lock().insert(name.clone(), new.clone()).as_ref() != Some(&new) {
            let place = site.machine(&new.node).map_or("no node", |machine| &machine.link);
            self.note(format!("{name} on {place} is {state}{}", if new.orphan { ", relabelled" } else { "" }));
        }
        if *deleted {
            self.pods.lock().remove(&name);
        }
        self.count_ready(site);
    }

    fn on_node(&self, site: &Site, Update { object: node, deleted }: &Update) {
        let name = text(&node["metadata"]["name"]);
        let link = site.machine(&name).map_or(name.as_str(), |machine| &machine.link);
        let new = NodeState {
            ready: has_condition(node, "Ready"),
            cordoned: node["spec"]["unschedulable"] == true,
            excluded: !node["metadata"]["labels"][EXCLUSION_LABEL].is_null(),
        };
        if *deleted {
            self.nodes.lock().remove(&name);
            self.note(format!("{link} is deleted"));
        } else if self.nodes.lock().insert(name.clone(), new) != Some(new) {
            self.note(format!(
                "{link} is ready: {}, cordoned: {}, excluded: {}",
                new.ready, new.cordoned, new.excluded
            ));
        }
    }

    fn on_slice(&self, Update { object: slice, .. }: &Update) {
        let ready = slice["endpoints"].as_array().into_iter().flatten().filter(|it| it["conditions"]["ready"] == true);
        let service = text(&slice["metadata"]["labels"]["kubernetes.io/service-name"]);
        self.endpoints.lock().insert(service, ready.map(|it| text(&it["addresses"][0])).collect());
    }

    pub fn pods_of(&self, workload: &Workload) -> Vec<PodState> {
        self.pods.lock().values().filter(|pod| pod.workload == workload.name).cloned().collect()
    }

    /// Lowers the least counts. Pods of a node without power do not count, whatever their status still says.
    pub fn count_ready(&self, site: &Site) {
        let pods = self.pods.lock();
        let serving = |pod: &&PodState| pod.state == "ready" && site.machine(&pod.node).is_some_and(|it| it.is_on());
        for (workload, least) in self.least_ready.lock().iter_mut() {
            *least = pods.values().filter(|pod| pod.workload == *workload).filter(serving).count().min(*least);
        }
    }
}
