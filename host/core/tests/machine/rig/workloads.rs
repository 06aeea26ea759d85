//! One workload, which rigs beside each other share. Its controller replaces each pod that it loses.

use std::sync::Arc;

use super::*;

/// The workload's pods are `shop-0` and so on.
pub const SHOP: &str = "shop";

#[derive(Default)]
pub struct Shared {
    pub workload: Option<Arc<Workload>>,
    /// The pods whose successors have been started by relabelling.
    orphans: BTreeSet<String>,
    /// Rises with each change.
    pub version: u32,
}

impl Cluster {
    pub fn change(&self, change: impl FnOnce(&mut Workload)) {
        let mut shared = self.shared.borrow_mut();
        shared.version += 1;
        let workload = Arc::make_mut(shared.workload.get_or_insert_default());
        change(workload);
        if workload.origin != Origin::Controller {
            workload.wanted = workload.members.len() as u32;
        }
    }

    pub(super) fn seen_workload(&self) -> Lookup<Option<Arc<Workload>>> {
        let is_late = self.watches_workload && self.late_reads.replace(self.late_reads.get().saturating_sub(1)) > 0;
        let lookup = if self.watches_workload && !is_late { self.workload_lookup.clone() } else { Lookup::Loading };
        lookup.map(|()| self.shared.borrow().workload.clone())
    }
}

fn member(node: &str, ready: bool) -> Member {
    let (ready_since, trouble) = (ready.then(|| at(0)), "is not Ready yet".into());
    Member { node: node.into(), ready_since, trouble, ..Member::default() }
}

impl Rig {
    /// Adds Ready pods of the Deployment `shop` to this node, and takes `web` away. It may run one extra pod.
    pub fn replicas(mut self, count: u32) -> Self {
        self.pods.retain(|_, pod| pod.name != "web");
        for _ in 0..count {
            let number = self.cluster.shared.borrow().workload.as_ref().map_or(0, |it| it.wanted);
            let pod = Pod::named(&format!("{SHOP}-{number}")).with_controller("Deployment", SHOP);
            self.cluster.change(|workload| {
                (workload.wanted, workload.max_surge) = (number + 1, 1);
                workload.labels = ["app", "role", "zone"].map(|key| (key.into(), SHOP.into())).into();
                workload.members.insert(pod.uid.clone(), Member { name: pod.name.clone(), ..member("node", true) });
            });
            self.put_pod(Pod { ready: true, ..pod.with_label("app", SHOP).with_label(TEMPLATE_HASH_LABEL, "1") });
        }
        self
    }

    /// Adds pods of it on other nodes.
    pub fn elsewhere(self, count: u32, ready: bool) -> Self {
        self.workload(|workload| {
            for _ in 0..count {
                workload.wanted += 1;
                workload.members.insert(format!("other-{}", workload.wanted), member("other", ready));
            }
        })
    }

    /// A pod of it starts elsewhere, in place of one that it lacks.
    pub fn add_member(&mut self, uid: &str, ready: bool) {
        let new = Member { name: uid.into(), created: self.now, ..member("new", ready) };
        self.cluster.change(|it| drop(it.members.insert(uid.into(), new)));
    }

    /// Pods that it loses get no successor.
    pub fn operator_is_down(&mut self) {
        self.cluster.shared.borrow_mut().orphans.extend(self.pods.keys().cloned());
    }

    /// Its pods on this node have a controller of this kind, and these claims.
    pub fn controlled_by(mut self, kind: &str, claims: &[&str]) -> Self {
        for pod in Vec::from_iter(self.pods.values().map(CachedPod::whole)) {
            self.put_pod(Pod {
                claims: claims.iter().map(|it| (*it).into()).collect(),
                ..pod.with_controller(kind, SHOP)
            });
        }
        let is_built_in = ["Deployment", "ReplicaSet", "StatefulSet"].contains(&kind);
        self.workload(|it| it.origin = if is_built_in { Origin::Controller } else { Origin::Pods })
    }

    /// Gives each of its pods on this node this grace.
    pub fn grace(mut self, seconds: u32) -> Self {
        Vec::from_iter(self.pods.values().map(CachedPod::whole))
            .into_iter()
            .for_each(|pod| self.put_pod(Pod { grace: secs(seconds), ..pod }));
        self
    }

    pub fn workload(self, change: impl FnOnce(&mut Workload)) -> Self {
        self.with(|rig| rig.cluster.change(change))
    }

    /// Plans so for every pod.
    pub fn each_pod(self, planning: impl Fn(&mut PodPlan) + 'static) -> Self {
        self.policy(move |drain, plan| drain.pods().for_each(|pod| planning(plan.pod(pod))))
    }

    pub fn starting_in(self, seconds: u32) -> Self {
        self.with(|rig| rig.start_time = secs(seconds))
    }

    /// A Service selects every pod by these labels.
    pub fn service(mut self, keys: &[&str], local_ports: &[u16]) -> Self {
        let selector = keys.iter().map(|key| ((*key).into(), SHOP.into())).collect();
        self.cluster.services.push(Service { selector, local_ports: local_ports.into() });
        self
    }

    pub fn relabelling(self) -> Self {
        self.with(|rig| rig.cluster.may_relabel = true)
    }

    /// The workload's controller starts a successor for this pod, unless it has done so.
    pub(super) fn succeed(&mut self, uid: &str) {
        let mut shared = self.cluster.shared.borrow_mut();
        let is_member = shared.workload.as_ref().is_some_and(|it| it.members.contains_key(uid));
        if !is_member || !shared.orphans.insert(uid.into()) {
            return;
        }
        drop(shared);
        let (successor, created) = (format!("after-{uid}"), self.now);
        let new = Member { name: successor.clone(), created, ..member("new", false) };
        self.cluster.change(|it| drop(it.members.insert(successor.clone(), new)));
        self.on(self.now + self.start_time, move |rig| {
            rig.cluster.change(|it| drop(it.members.entry(successor).and_modify(|it| it.ready_since = Some(rig.now))));
        });
    }

    pub(super) fn lose(&mut self, uid: &str) {
        self.succeed(uid);
        if self.cluster.shared.borrow().workload.is_some() {
            let uid = uid.to_owned();
            self.on(self.now + self.workload_lag, move |rig| rig.cluster.change(|it| drop(it.members.remove(&uid))));
        }
    }

    pub(super) fn adopt(&mut self, uid: &str) {
        if self.pods.contains_key(uid) && self.cluster.shared.borrow_mut().orphans.remove(uid) {
            self.cluster.change(|it| drop(it.members.remove(&format!("after-{uid}"))));
        }
    }
}
