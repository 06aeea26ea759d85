//! Services, as far as they select pods by their labels.

use ebbtide_core::drain::{Lookup, Service};
use ebbtide_sdk::{Map, Pod};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Deserialize;

use super::api::{Api, Lane};
use super::cache::{Cache, Scope};
use super::object::{Object, escaped};
use super::on_demand::{Wakers, Watched};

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
        let scope = Scope { path, field_selector: String::new(), cached: true, lane: Lane::Shared };
        self.cache.follow_calmly(api, scope, |object: Object<ServiceSpec>| object.spec.into()).boxed()
    }
}

impl Services {
    pub fn selecting(&self, pod: &Pod) -> Lookup<Vec<Service>> {
        let all = || self.cache.all().into_iter();
        self.cache.look_up(|| all().filter(|it| selects(it, &pod.labels)).map(|it| Service::clone(&it)).collect())
    }
}
