//! A record of what happened to pods and nodes, so that tests can assert order.

use std::time::Instant;

use serde_json::Value;

use super::Cluster;
use crate::eventually;

/// A change to a pod or a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// A pod was first seen on a node.
    Bound,
    /// A pod became Ready.
    Ready,
    /// A pod's eviction or deletion was accepted: the moment of SIGTERM. Recorded again if its grace is shortened.
    Deleting,
    /// A terminating pod's containers ended by themselves.
    Stopped,
    /// A terminating pod's grace ran out before it had stopped.
    Killed,
    /// A pod left the API.
    Gone,
    /// A node was marked unschedulable.
    Cordoned,
    /// A node became schedulable again.
    Uncordoned,
    /// A node got the label that excludes it from load balancers.
    Excluded,
    /// A node lost that label.
    Included,
    /// A Node left the API.
    NodeDeleted,
}

/// One entry of the record.
///
/// `Stopped` and `Killed` are noted before the pod is removed, so they surely precede whatever reacts to its going.
/// The rest is noted when a watch reports it, a little late: order those among themselves by `revision`.
#[derive(Clone, Debug)]
pub struct Happening {
    /// When it was noted, on the clock of the AWS call log.
    pub at: Instant,
    /// The object's resource version, which one etcd counts across all objects.
    pub revision: u64,
    /// What happened.
    pub change: Change,
    /// The pod's or node's name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// The node that it happened on.
    pub node: String,
    /// The grace in seconds, for a pod that is being deleted.
    pub grace: Option<u64>,
}

impl Happening {
    pub(super) fn now(change: Change, object: &Value) -> Self {
        let text = |key: &str| object["metadata"][key].as_str().unwrap_or_default().to_owned();
        Self {
            at: Instant::now(),
            revision: text("resourceVersion").parse().unwrap_or_default(),
            change,
            name: text("name"),
            uid: text("uid"),
            node: object["spec"]["nodeName"].as_str().map_or_else(|| text("name"), String::from),
            grace: object["metadata"]["deletionGracePeriodSeconds"].as_u64(),
        }
    }
}

impl Cluster {
    /// The fewest pods named `APP-…` that were Ready at once, since `replicas` of them first were.
    pub fn fewest_ready(&self, app: &str, replicas: u32) -> u32 {
        let (history, prefix) = (self.history(), format!("{app}-"));
        let mut ready = std::collections::HashSet::new();
        let counts = history.iter().filter(|happening| happening.name.starts_with(&prefix)).map(|happening| {
            match happening.change {
                Change::Ready => ready.insert(&happening.uid),
                Change::Deleting | Change::Gone => ready.remove(&happening.uid),
                _ => false,
            };
            ready.len() as u32
        });
        counts.skip_while(|count| *count < replicas).min().unwrap_or(0)
    }

    /// Everything that has happened so far, in the order noted.
    pub fn history(&self) -> Vec<Happening> {
        self.kubelet.history.lock().clone()
    }

    /// Every change of one kind so far.
    pub fn all(&self, change: Change) -> Vec<Happening> {
        self.kubelet.history.lock().iter().filter(|entry| entry.change == change).cloned().collect()
    }

    /// The names that a change has happened to, in order: `names(Change::Deleting)` is the order of eviction.
    pub fn names(&self, change: Change) -> Vec<String> {
        self.all(change).into_iter().map(|entry| entry.name).collect()
    }

    /// The first time that this happened to a pod or node whose name fits `pattern` (`*` stands for anything).
    pub fn when(&self, pattern: &str, change: Change) -> Option<Happening> {
        self.all(change).into_iter().find(|entry| crate::support::fault::matches(pattern, &entry.name))
    }

    /// Waits for [`Self::when`].
    pub async fn seen(&self, pattern: &str, change: Change) -> Happening {
        eventually(&format!("{pattern} is {change:?}"), || async { self.when(pattern, change) }).await
    }
}
