//! What is watched only while a drain needs it.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_core::drain::Needs;
use tokio::sync::Notify;

use crate::cluster::api::Api;
use crate::cluster::lookups::{self, WatchedQuery};
use crate::cluster::namespaces::Namespaces;
use crate::cluster::network_policies::NetworkPolicies;
use crate::cluster::on_demand::{Held, OnDemand};
use crate::cluster::selectors::Services;
use crate::cluster::workloads::{HeldWorkloads, Workloads};

/// All drains' watches.
#[derive(Default)]
pub struct Watches {
    pub workloads: Workloads,
    /// By namespace.
    pub services: OnDemand<Services>,
    /// There is one, whose key is empty.
    pub network_policies: OnDemand<NetworkPolicies>,
    /// Likewise.
    pub namespaces: OnDemand<Namespaces>,
    /// By [`lookups::key`].
    pub lookups: OnDemand<WatchedQuery>,
}

/// One drain's share of them.
#[derive(Default)]
pub struct HeldWatches {
    workloads: HeldWorkloads,
    services: Held<Services>,
    network_policies: Held<NetworkPolicies>,
    namespaces: Held<Namespaces>,
    lookups: Held<WatchedQuery>,
}

impl Watches {
    /// Of the look-ups, only those of the `readable` kinds are watched.
    pub fn hold(&self, held: &mut HeldWatches, needs: &Needs, readable: &[String], api: &Api, wake: &Arc<Notify>) {
        self.workloads.hold(&mut held.workloads, &needs.workloads, api, wake);
        self.services.hold(&mut held.services, &needs.services, api, wake);
        let all = BTreeSet::from_iter(needs.network_policies.then(String::new));
        self.network_policies.hold(&mut held.network_policies, &all, api, wake);
        self.namespaces.hold(&mut held.namespaces, &BTreeSet::from_iter(needs.pods.then(String::new)), api, wake);
        let allowed = needs.lookups.iter().filter(|query| lookups::check_allowed(query, readable).is_ok());
        self.lookups.hold(&mut held.lookups, &allowed.map(lookups::key).collect(), api, wake);
    }
}
