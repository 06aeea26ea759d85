//! A Node and the EC2 instance behind it.

use std::ops::Deref;

use serde_json::{Value, json};

use super::merge;
use crate::Instance;

/// Describes a node. It derefs to its [`Instance`], so `node.id` is the instance id.
#[derive(Clone, Debug)]
pub struct Node {
    /// The Node's name.
    pub name: String,
    /// The instance behind it.
    pub instance: Instance,
    changes: Vec<Value>,
}

impl Node {
    /// A Ready node on a new instance of the usual group and cluster.
    pub fn new(name: &str) -> Self {
        Self::on(name, Instance::new())
    }

    /// A Ready node on this instance.
    pub fn on(name: &str, instance: Instance) -> Self {
        Self { name: name.into(), instance, changes: Vec::new() }
    }

    /// Puts node and instance in this zone.
    pub fn zone(self, zone: &str) -> Self {
        Self { instance: self.instance.zone(zone), ..self }
    }

    /// Adds a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Replaces the usual `aws:///ZONE/ID`.
    pub fn provider_id(self, id: &str) -> Self {
        self.with(json!({"spec": {"providerID": id}}))
    }

    /// Joins without being Ready; see `Cluster::set_ready`.
    pub fn not_ready(self) -> Self {
        self.with(ready_patch("False"))
    }

    /// Changes anything else about the Node object, as a JSON merge patch.
    pub fn with(mut self, patch: Value) -> Self {
        self.changes.push(patch);
        self
    }

    /// The Node object.
    pub fn object(&self) -> Value {
        let Instance { id, ip, zone, instance_type, .. } = &self.instance;
        let room = json!({"cpu": "64", "memory": "256Gi", "pods": "250"});
        let mut node = json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": self.name, "labels": {
                "kubernetes.io/hostname": self.name,
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": instance_type,
                "topology.kubernetes.io/region": crate::REGION,
                "topology.kubernetes.io/zone": zone,
            }},
            "spec": {"providerID": format!("aws:///{zone}/{id}")},
            "status": {"capacity": room, "allocatable": room, "addresses": [
                {"type": "InternalIP", "address": ip},
                {"type": "InternalDNS", "address": self.instance.dns_name()},
            ]},
        });
        merge(&mut node, ready_patch("True"));
        self.changes.iter().for_each(|change| merge(&mut node, change.clone()));
        node
    }
}

pub(super) fn ready_patch(status: &str) -> Value {
    let mut ready = super::condition("Ready", status);
    ready["lastHeartbeatTime"] = super::now().into();
    json!({"status": {"conditions": [ready]}})
}

impl Deref for Node {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl From<&str> for Node {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}
