//! Disruption budgets and attached volumes, cluster-wide.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_core::drain::{self, Lookup};
use ebbtide_sdk::{Node, Pod};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::api::{Api, Lane};
use super::budgets::{Budget, BudgetIndex};
use super::cache::{Cache, Change, Scope};
use super::pods::PodWatch;
use super::subscribers::{Place, Subscribers};
use super::volumes::{Link, Links};

/// The caches that drains consult.
pub struct ClusterView {
    budgets: Cache<Arc<Budget>>,
    attachments: Cache<Link>,
    claims: Cache<Link>,
    indexes: Arc<Mutex<Indexes>>,
    subscribers: Arc<Subscribers>,
}

#[derive(Default)]
struct Indexes {
    budgets: BudgetIndex,
    volumes_by_node: Links,
    claims_by_volume: Links,
}

impl Default for ClusterView {
    fn default() -> Self {
        Self::new(&watch::Sender::new(()))
    }
}

impl ClusterView {
    /// `changed` hears of every change. A drain should use [`Self::watch_pods`] instead, which wakes it far less often.
    pub fn new(changed: &watch::Sender<()>) -> Self {
        let (indexes, subscribers) = (Arc::default(), Arc::new(Subscribers::new(changed.clone())));
        let budgets = indexed(&indexes, &subscribers, |indexes, old: Option<&Arc<Budget>>, new| {
            old.inspect(|old| indexes.budgets.remove(old));
            new.inspect(|new| indexes.budgets.insert(new));
            let same = old.zip(new).is_some_and(|(old, new)| old.decides_like(new));
            new.or(old).map(|budget| if same { Place::Nowhere } else { Place::Namespace(&budget.namespace) })
        });
        let attachments = indexed(&indexes, &subscribers, |indexes, old, new| {
            indexes.volumes_by_node.replace(old, new);
            new.or(old).map(|attachment| Place::Node(&attachment.from))
        });
        let claims = indexed(&indexes, &subscribers, |indexes, old, new| {
            indexes.claims_by_volume.replace(old, new);
            new.or(old).map(|claim| Place::Namespace(claim.namespace()))
        });
        Self { budgets, attachments, claims, indexes, subscribers }
    }

    pub async fn follow(&self, api: &Api) {
        let needed = &self.subscribers.any;
        let [budgets, attachments, claims] = [
            "/apis/policy/v1/poddisruptionbudgets",
            "/apis/storage.k8s.io/v1/volumeattachments",
            "/api/v1/persistentvolumeclaims",
        ]
        .map(Scope::all);
        tokio::join!(
            self.budgets.follow_probing_while(needed, api, budgets, Budget::new),
            self.attachments.follow_probing_while(needed, api, attachments, Link::of_attachment),
            self.claims.follow_probing_while(needed, api, claims, Link::of_claim),
        );
    }

    /// Watches a node's pods, of which `wake` hears. While that lasts, `nearby` hears of the node's attachments, and of the
    /// budgets and claims in those pods' namespaces; and a silent watch of any of these is noticed within seconds.
    pub fn watch_pods(&self, api: &Api, lane: Lane, node: &Node, wake: Arc<Notify>, nearby: Arc<Notify>) -> PodWatch {
        let subscription = self.subscribers.subscribe(&node.name, nearby);
        PodWatch::start(api, lane, node, wake, subscription)
    }

    /// Each cache's name, and why it is out of sync if it is.
    pub fn problems(&self) -> [(&'static str, Option<String>); 3] {
        [
            ("PodDisruptionBudgets", self.budgets.problem()),
            ("VolumeAttachments", self.attachments.problem()),
            ("PersistentVolumeClaims", self.claims.problem()),
        ]
    }

    /// The budgets that select this pod.
    pub fn budgets(&self, pod: &Pod) -> Lookup<Vec<drain::Budget>> {
        self.budgets.look_up(|| self.indexes.lock().budgets.selecting(pod))
    }

    pub(crate) fn is_shared(&self, claim: &str) -> Lookup<bool> {
        self.claims.look_up(|| self.claims.get(claim).is_some_and(|claim| claim.shared))
    }

    /// The name of the claim's PersistentVolume, if that is known.
    pub(super) fn volume_of(&self, claim: &str) -> Option<String> {
        self.claims.get(claim).map(|claim| claim.from.clone()).filter(|volume| !volume.is_empty())
    }

    /// The volumes that are attached to a node: each as its claim's `NAMESPACE/NAME`, or by its own name if it has no
    /// claim. `None` while that is not known.
    pub fn attached(&self, node: &str) -> Option<BTreeSet<String>> {
        let (knows_attachments, knows_claims) = (self.attachments.is_synced(), self.claims.is_synced());
        let indexes = self.indexes.lock();
        let volumes = indexes.volumes_by_node.targets(node);
        let known = knows_attachments && (knows_claims || volumes.is_empty());
        let names = volumes.into_iter().flat_map(|volume| {
            let claims = indexes.claims_by_volume.targets(&volume);
            if claims.is_empty() { BTreeSet::from([volume]) } else { claims }
        });
        known.then(|| names.collect())
    }
}

/// A cache that passes each change to `update`, as the old and the new value, and wakes the drains at the place returned.
fn indexed<V: PartialEq + 'static>(
    indexes: &Arc<Mutex<Indexes>>,
    subscribers: &Arc<Subscribers>,
    update: for<'a> fn(&mut Indexes, Option<&'a V>, Option<&'a V>) -> Option<Place<'a>>,
) -> Cache<V> {
    let (indexes, subscribers) = (indexes.clone(), subscribers.clone());
    Cache::new(move |change| {
        let place = match change {
            Change::Item { old, new } => update(&mut indexes.lock(), old, new),
            Change::Sync => None,
        };
        subscribers.wake(place.unwrap_or(Place::Anywhere));
    })
}
