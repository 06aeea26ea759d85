//! Calls of a leaving pod's own endpoint: a webhook whose host is that pod.

use std::net::{IpAddr, SocketAddr};

use ebbtide_core::drain::PodRef;
use ebbtide_sdk::{Duration, RunResult};
use serde_json::Value;
use url::Url;

use super::config::{Action, Flaw, Text, flaw};
use super::webhook::{self, Webhook};
use super::{Call, event};
use crate::cluster::api::{Api, Lane};
use crate::cluster::pods;

/// The keys that mean the same as for a webhook.
pub const WEBHOOK_KEYS: [&str; 6] = ["method", "headers", "body", "secrets", "signing_key", "attempt_timeout"];
/// What a pod is told. Its owner may have no business with the rest: the node's other pods, and the instance's tags.
const TOLD: [&str; 10] = ["version", "id", "cluster", "run", "action", "stage", "repeat", "params", "deadline", "pod"];

/// The same action as a webhook, whose host is filled in for each attempt.
fn as_webhook(action: &Action) -> Action {
    let url = Some(Text::Inline(format!("http://pod{}", action.path.as_deref().unwrap_or("/"))));
    // A checkpoint takes as long as it takes, within its run's timeout.
    Action { url, attempt_timeout: action.attempt_timeout.or(Some(Duration::hours(24))), ..action.clone() }
}

pub fn check(action: &Action) -> Result<(), Flaw> {
    action.port.ok_or_else(|| flaw("port", "is required"))?;
    let path = action.path.as_deref().ok_or_else(|| flaw("path", "is required"))?;
    if !path.starts_with('/') || path.contains(['{', '#']) {
        return Err(flaw("path", "must be a fixed path that starts with /"));
    }
    if action.namespaces.is_empty() && action.pod_labels.is_empty() {
        return Err(flaw("pod_labels", "this or namespaces is required, to say which pods may be called"));
    }
    webhook::check(&as_webhook(action))
}

pub struct PodAction {
    action: Action,
    webhook: Webhook,
    api: Api,
}

impl PodAction {
    pub fn new(action: Action, client: &kube::Client) -> anyhow::Result<Self> {
        Ok(Self { webhook: Webhook::new(as_webhook(&action))?, action, api: Api::new(client.clone(), || true) })
    }

    pub async fn perform(&self, call: &Call, result: &mut RunResult) {
        let mut event = event::of(call);
        let kind = event["notice"]["kind"].take();
        event.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, _| TOLD.contains(&key.as_str())));
        event["notice"] = Value::from_iter([("kind", kind)]);
        self.webhook.send(call, &event, || async { self.address(call).await.map(Some) }, result).await;
    }

    /// Read afresh for each attempt, since the address of a pod that has stopped soon goes to another.
    async fn address(&self, call: &Call) -> Result<SocketAddr, String> {
        let key = call.run.pod.as_ref().ok_or("an action of type pod runs at the stage pre-evict")?;
        let gone = || format!("{key} is not running on the node");
        let planned = call.drain.pods().find(|pod| pod.key() == *key).ok_or_else(gone)?;
        let found = pods::get(&self.api, Lane::Control { urgent: true }, &PodRef::from(planned)).await;
        let is_here =
            |it: &pods::PodObject| call.drain.node.as_ref().is_some_and(|node| node.name == it.spec.node_name);
        let pod = found.map_err(|error| error.message)?.filter(is_here).map(pods::convert);
        let pod = pod.filter(|pod| !pod.finished).ok_or_else(gone)?;
        let Action { namespaces, pod_labels, port, .. } = &self.action;
        if !(namespaces.is_empty() || namespaces.contains(&pod.namespace))
            || !pod_labels.iter().all(|(key, value)| pod.has_label(key, value))
        {
            return Err(format!("{key} is not among the action's namespaces and pod_labels"));
        }
        let ip = pod.ip.and_then(|ip| ip.parse::<IpAddr>().ok()).map(|ip| ip.to_canonical()).filter(is_fit);
        let ip =
            ip.ok_or_else(|| format!("{key} has no address of its own; a pod on the host's network is never called"))?;
        Ok(SocketAddr::new(ip, port.map_or(0, u16::from)))
    }
}

/// A kubelet writes its pods' addresses, and must not be able to point the daemon at the instance metadata service.
fn is_fit(ip: &IpAddr) -> bool {
    let special = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.segments()[..2] == [0xfd00, 0xec2],
    };
    !special && !ip.is_unspecified() && !ip.is_multicast()
}

/// The URL with this host and port.
pub fn at(mut url: Url, address: SocketAddr) -> Url {
    // Neither can fail for an http URL.
    let _ = (url.set_ip_host(address.ip()), url.set_port(Some(address.port())));
    url
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_pod_can_have_the_address_of_a_service_of_the_instance() {
        let is_fit = |ip: &str| super::is_fit(&ip.parse::<std::net::IpAddr>().unwrap().to_canonical());
        assert!(["10.0.3.7", "100.64.0.1", "2600:1f14::7"].into_iter().all(is_fit));
        assert!(!["169.254.0.1", "::ffff:169.254.0.1", "fd00:ec2::1", "fe80::1", "0.0.0.0"].into_iter().any(is_fit));
    }
}
