//! Services and NetworkPolicies, as far as they select pods by their labels.

use std::collections::BTreeSet;

use ebbtide_core::drain::{Lookup, Service};
use ebbtide_sdk::{Map, Pod};
use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::networking::v1::NetworkPolicySpec;
use serde::Deserialize;

use super::api::Api;
use super::cache::{Cache, Scope};
use super::object::{Object, escaped};
use super::on_demand::{LANE, Wakers, Watched};

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    selector: Map,
    external_traffic_policy: String,
    ports: Vec<Port>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    node_port: Option<u16>,
}

impl From<ServiceSpec> for Service {
    fn from(spec: ServiceSpec) -> Self {
        let ports = spec.ports.iter().filter(|_| spec.external_traffic_policy == "Local");
        Self { local_ports: ports.filter_map(|port| port.node_port).collect(), selector: spec.selector }
    }
}

/// Whether the Service sends to pods with these labels. One without a selector sends to none.
pub fn selects(service: &Service, labels: &Map) -> bool {
    !service.selector.is_empty() && service.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// The Services of one namespace.
pub struct Services {
    namespace: String,
    cache: Cache<Service>,
}

impl Watched for Services {
    fn new(namespace: &str, changed: Wakers) -> Self {
        Self { namespace: namespace.into(), cache: Cache::new(move |_| changed.wake()) }
    }

    fn follow<'a>(&'a self, api: &'a Api) -> BoxFuture<'a, ()> {
        let path = format!("/api/v1/namespaces/{}/services", escaped(&self.namespace));
        let scope = Scope { path, field_selector: String::new(), cached: true, lane: LANE };
        self.cache.follow_calmly(api, scope, |object: Object<ServiceSpec>| object.spec.into()).boxed()
    }
}

impl Services {
    pub fn selecting(&self, pod: &Pod) -> Lookup<Vec<Service>> {
        let all = || self.cache.all().into_iter();
        self.cache.look_up(|| all().filter(|it| selects(it, &pod.labels)).map(|it| Service::clone(&it)).collect())
    }
}

/// A label that a NetworkPolicy selects on, for its own pods or for their peers.
#[derive(Debug, PartialEq)]
struct Mention {
    /// `None` if it may be about any.
    namespace: Option<String>,
    key: String,
    /// `None` for an expression.
    value: Option<String>,
}

fn mentions(Object { metadata, spec, .. }: Object<NetworkPolicySpec>) -> Vec<Mention> {
    let from = spec.ingress.into_iter().flatten().flat_map(|rule| rule.from);
    let peers = from.chain(spec.egress.into_iter().flatten().flat_map(|rule| rule.to)).flatten();
    let selectors =
        peers.map(|peer| (peer.pod_selector, peer.namespace_selector.is_none())).chain([(spec.pod_selector, true)]);
    let mut mentions = Vec::new();
    for (selector, is_local) in selectors {
        let selector = selector.unwrap_or_default();
        let exact = selector.match_labels.into_iter().flatten().map(|(key, value)| (key, Some(value)));
        let loose = selector.match_expressions.into_iter().flatten().map(|expression| (expression.key, None));
        let namespace = || is_local.then(|| metadata.namespace.clone());
        mentions.extend(exact.chain(loose).map(|(key, value)| Mention { namespace: namespace(), key, value }));
    }
    mentions
}

impl Mention {
    fn is_about(&self, pod: &Pod) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
            && pod.labels.get(&self.key).is_some_and(|own| self.value.as_ref().is_none_or(|value| value == own))
    }
}

/// All NetworkPolicies, since one of any namespace can let a pod in by its labels.
pub struct NetworkPolicies(Cache<Vec<Mention>>);

impl Watched for NetworkPolicies {
    fn new(_: &str, changed: Wakers) -> Self {
        Self(Cache::new(move |_| changed.wake()))
    }

    fn follow<'a>(&'a self, api: &'a Api) -> BoxFuture<'a, ()> {
        let scope = Scope { cached: true, lane: LANE, ..Scope::all("/apis/networking.k8s.io/v1/networkpolicies") };
        self.0.follow_calmly(api, scope, mentions).boxed()
    }
}

impl NetworkPolicies {
    /// The keys of the pod's labels that any of them selects on.
    pub fn keys(&self, pod: &Pod) -> Lookup<BTreeSet<String>> {
        self.0.look_up(|| {
            let all = self.0.all();
            all.iter().flat_map(|it| it.iter()).filter(|it| it.is_about(pod)).map(|it| it.key.clone()).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_is_about_a_label_of_its_own_pods_and_of_their_peers_in_any_namespace_that_it_names() {
        let selector = |key: &str| json!({"matchLabels": {key: "yes"}});
        let policy = json!({"metadata": {"namespace": "bank"}, "spec": {
            "podSelector": selector("own"),
            "ingress": [{"from": [{"podSelector": selector("near")}, {"podSelector": selector("far"), "namespaceSelector": {}}]}],
            "egress": [{"to": [{"podSelector": {"matchExpressions": [{"key": "any", "operator": "Exists"}]}}]}],
        }});
        let found = mentions(serde_json::from_value(policy).unwrap());
        let keys = |name: &str, value: &str| {
            let pod =
                ["own", "near", "far", "any"].iter().fold(Pod::named(name), |pod, key| pod.with_label(key, value));
            Vec::from_iter(found.iter().filter(|it| it.is_about(&pod)).map(|it| it.key.as_str()))
        };

        assert_eq!(keys("bank/a", "yes"), ["near", "far", "any", "own"]);
        assert_eq!(keys("bank/a", "no"), ["any"]);
        assert_eq!(keys("shop/a", "yes"), ["far"]);
    }
}
