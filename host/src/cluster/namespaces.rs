//! The labels of all namespaces.

use ebbtide_core::drain::Lookup;
use ebbtide_sdk::Map;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::api::{Api, Lane};
use super::cache::{Cache, Scope};
use super::object::Object;
use super::on_demand::{Wakers, Watched};

pub struct Namespaces(Cache<Map>);

impl Watched for Namespaces {
    fn new(_: &str, changed: Wakers) -> Self {
        Self(Cache::new(move |_| changed.wake()))
    }

    fn follow<'a>(&'a self, api: &'a Api) -> BoxFuture<'a, ()> {
        let scope = Scope { cached: true, lane: Lane::Shared, ..Scope::all("/api/v1/namespaces") };
        self.0.follow_calmly(api, scope, |namespace: Object| namespace.metadata.labels).boxed()
    }
}

impl Namespaces {
    pub fn labels(&self, name: &str) -> Lookup<Option<Map>> {
        self.0.look_up(|| self.0.get(name).map(|labels| Map::clone(&labels)))
    }
}
