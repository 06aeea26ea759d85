//! What happens to one entry's pods, in the order in which the API server stored it.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_tests::*;

use super::entry::Entry;

#[derive(Default)]
pub struct Witness {
    /// By UID.
    pub pods: BTreeMap<String, Value>,
    /// The UIDs of the pods at the start of the drain. Nothing is judged before that.
    pub first: BTreeSet<String>,
    pub first_endpoints: usize,
    pub fewest_endpoints: usize,
    /// Whether a pod has been told to stop while its Service sent to it.
    pub has_stopped_in_service: bool,
    /// Whether a pod has run outside its Service.
    pub has_left_service: bool,
    /// Whether a pod has been made while its spread still counted the one that it was to replace.
    pub has_crowded_spread: bool,
    pub faults: BTreeSet<String>,
    /// Each change since the start of the drain, after the time at which it was seen.
    pub changes: Vec<String>,
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn describe(pod: &Value) -> String {
    let labels = Vec::from_iter(pod["metadata"]["labels"].as_object().into_iter().flat_map(|labels| labels.keys()));
    let (name, node) = (text(pod, "/metadata/name"), text(pod, "/spec/nodeName"));
    format!(
        "{name} on {node:?}, Ready: {}, terminating: {}, {labels:?}",
        has_condition(pod, "Ready"),
        is_terminating(pod)
    )
}

fn has_labels(pod: &Value, labels: &Value) -> bool {
    labels.as_object().into_iter().flatten().all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}

/// Whether it is with the controller that made it.
fn is_owned(pod: &Value) -> bool {
    !matches!(text(pod, "/metadata/ownerReferences/0/kind"), "" | "Deployment")
}

impl Witness {
    pub fn live(&self) -> impl Iterator<Item = &Value> {
        self.pods.values().filter(|pod| !is_terminating(pod))
    }

    pub fn endpoints<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Value> {
        self.live().filter(|pod| has_condition(pod, "Ready") && has_labels(pod, &entry.selector))
    }

    pub fn begin(&mut self, entry: &Entry) {
        (self.first, self.fewest_endpoints) = (self.pods.keys().cloned().collect(), self.endpoints(entry).count());
        self.first_endpoints = self.fewest_endpoints;
    }

    /// Whether a pod has been told to stop, or a new one has been made.
    pub fn has_moved(&self) -> bool {
        !self.live().map(|pod| text(pod, "/metadata/uid")).eq(&self.first)
    }

    pub fn see(&mut self, entry: &Entry, Update { object: pod, deleted }: &Update) {
        let uid = text(pod, "/metadata/uid").to_owned();
        let before = if *deleted { self.pods.remove(&uid) } else { self.pods.insert(uid, pod.clone()) };
        if self.first.is_empty() {
            return;
        }
        self.changes.push(format!("{:.6} {}, gone: {deleted}", jiff::Timestamp::now(), describe(pod)));
        self.fewest_endpoints = self.fewest_endpoints.min(self.endpoints(entry).count());
        self.has_left_service |= !has_labels(pod, &entry.selector);
        if before.is_none() {
            let spread = &entry.template["spec"]["topologySpreadConstraints"][0];
            let keys = || spread["matchLabelKeys"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let counts = |it: &&Value| {
                has_labels(it, &spread["labelSelector"]["matchLabels"])
                    && keys().all(|key| it["metadata"]["labels"][key] == pod["metadata"]["labels"][key])
            };
            self.has_crowded_spread |= self.live().filter(counts).count() > entry.places.len();
        }
        if let Some(key) = entry.guarded.filter(|key| pod["metadata"]["labels"][key].is_null()) {
            self.faults.insert(format!("a pod ran without its label {key}"));
        }
        if pod["metadata"]["ownerReferences"].is_null() {
            self.faults.insert("a pod had no owner".into());
        }
        let served =
            |pod: &Value| !is_terminating(pod) && has_condition(pod, "Ready") && has_labels(pod, &entry.selector);
        self.has_stopped_in_service |= (is_terminating(pod) || *deleted) && before.as_ref().is_some_and(served);
        // Its ReplicaSet does not hear of this, and may have backed off for minutes.
        let stops = is_terminating(pod) && before.is_some_and(|pod| !is_terminating(&pod));
        if stops && !is_owned(pod) && self.live().next().is_none() {
            self.faults
                .insert("the last pod went while it was apart from its ReplicaSet, with no successor made".into());
        }
    }

    /// The pods that are not as their controller made them.
    pub fn leftovers(&self, entry: &Entry) -> Vec<&str> {
        let is_ordinary = |pod: &Value| {
            is_owned(pod)
                && has_labels(pod, &entry.template["metadata"]["labels"])
                && !pod["metadata"]["annotations"].to_string().contains("ebbtide.dev/")
                && pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"].is_null()
        };
        self.pods.values().filter(|pod| !is_ordinary(pod)).map(|pod| text(pod, "/metadata/name")).collect()
    }
}
