//! Makes the stand-in's target groups real: HAProxy follows their registrations, and they report its health checks.

use std::collections::BTreeMap;
use std::time::Instant;

use super::haproxy::{Haproxy, SLOTS};
use super::observer::Observer;
use super::workloads::{APP_PORT, Route};
use super::{Layout, Site, Workload};
use crate::{Balancer, eventually, http_client, secs};

/// Seconds for which a deregistered target may finish its requests.
const DEREGISTRATION_DELAY: u64 = 20;

pub(super) struct Front<'a> {
    site: &'a Site,
    haproxy: Haproxy,
    workloads: Vec<Workload>,
    /// By group and id.
    targets: BTreeMap<(&'static str, String), Target>,
}

struct Target {
    slot: usize,
    healthy: bool,
    /// When it begins to take requests, if it has yet to.
    starts: Option<Instant>,
    deregistered: Option<Instant>,
}

impl<'a> Front<'a> {
    pub async fn start(site: &'a Site, workloads: &[Workload], layout: &Layout<'_>) -> Self {
        let haproxy = Haproxy::start(site, workloads).await;
        let mut front = Self { site, haproxy, workloads: workloads.into(), targets: BTreeMap::new() };
        let http = http_client(None);
        for workload in workloads {
            let group = if workload.route == Route::Ip { Balancer::ip_target_group } else { Balancer::target_group };
            site.aws.add_balancer(group(workload.name).delay(DEREGISTRATION_DELAY));
            for machine in site.machines.iter().filter(|_| workload.route != Route::Ip) {
                let (id, port) = (&machine.instance.id, workload.port());
                let serves = workload.route == Route::Cluster || workload.nodes(layout).contains(&&*machine.name);
                if serves {
                    let url = format!("http://{}:{port}/", machine.instance.ip);
                    let get = || async { http.get(&url).timeout(secs(2)).send().await?.error_for_status() };
                    eventually(&format!("{} answers on {}", workload.name, machine.link), get).await;
                }
                site.aws.register(workload.name, id, port);
                front.add(workload, id, serves);
            }
        }
        front
    }

    fn add(&mut self, workload: &Workload, id: &str, healthy: bool) {
        let taken = |slot| self.targets.iter().any(|((group, _), it)| *group == workload.name && it.slot == slot);
        let slot = (0..SLOTS).find(|slot| !taken(*slot)).expect("a free slot");
        // The first one has been there for long.
        let is_first = self.targets.keys().all(|(group, _)| *group != workload.name);
        let starts = (!is_first && !workload.healthy_after.is_zero()).then(|| Instant::now() + workload.healthy_after);
        let healthy = healthy && starts.is_none();
        match self.site.machines.iter().find(|machine| machine.instance.id == id) {
            Some(machine) => self.haproxy.fill(workload.name, slot, &machine.instance.ip, workload.port(), healthy),
            None if starts.is_some() => {}
            None => self.haproxy.fill(workload.name, slot, id, APP_PORT, healthy),
        }
        self.site.aws.set_healthy(workload.name, id, healthy);
        self.targets.insert((workload.name, id.into()), Target { slot, healthy, starts, deregistered: None });
    }

    fn describe(&self, id: &str) -> String {
        self.site.machines.iter().find(|machine| machine.instance.id == id).map_or(id, |it| &it.link).into()
    }

    pub fn follow_registrations(&mut self, observer: &Observer) {
        for workload in self.workloads.clone() {
            let (group, registered) = (workload.name, self.site.aws.registered(workload.name));
            for id in &registered {
                let key = (group, id.clone());
                if self.targets.get(&key).is_none_or(|target| target.deregistered.is_some()) {
                    self.targets.remove(&key).inspect(|old| self.haproxy.empty(group, old.slot));
                    observer.note(format!("{group}: {} is registered", self.describe(id)));
                    // An address is registered long after its pod became Ready. An instance has to pass its checks.
                    self.add(&workload, id, workload.route == Route::Ip);
                }
            }
            let left = self.targets.iter().filter(|((its, id), target)| {
                *its == group && target.deregistered.is_none() && !registered.contains(id)
            });
            for key in left.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                observer.note(format!("{group}: {} is deregistered", self.describe(&key.1)));
                self.targets.entry(key).and_modify(|target| {
                    target.deregistered = Some(Instant::now());
                    self.haproxy.drain(group, target.slot);
                });
            }
        }
        self.targets.retain(|(group, id), target| {
            if target.starts.take_if(|at| *at <= Instant::now()).is_some() && target.deregistered.is_none() {
                self.haproxy.fill(group, target.slot, id, APP_PORT, true);
            }
            let Some(since) = target.deregistered.map(|at| at.elapsed()) else { return true };
            let over = since >= secs(DEREGISTRATION_DELAY);
            if over {
                self.haproxy.empty(group, target.slot);
            }
            !over
        });
    }

    pub fn report_health(&mut self, observer: &Observer) {
        let passing = self.haproxy.healthy();
        let mut changes = Vec::new();
        for ((group, id), target) in self.targets.iter_mut().filter(|(_, target)| target.deregistered.is_none()) {
            let healthy = passing.contains(&((*group).into(), target.slot));
            if std::mem::replace(&mut target.healthy, healthy) != healthy {
                changes.push((*group, id.clone(), healthy));
            }
        }
        for (group, id, healthy) in changes {
            self.site.aws.set_healthy(group, &id, healthy);
            observer.note(format!("{group}: {} is {}healthy", self.describe(&id), if healthy { "" } else { "un" }));
        }
    }

    /// The targets that a group's requests go to, unless there is none and it fails open.
    pub fn in_use(&self, workload: &Workload) -> Vec<&str> {
        let its = self
            .targets
            .iter()
            .filter(|((group, _), it)| *group == workload.name && it.healthy && it.deregistered.is_none());
        its.map(|((_, id), _)| id.as_str()).collect()
    }

    /// Whether an instance is in any group, if only to drain.
    pub fn holds(&self, id: &str) -> bool {
        self.targets.keys().any(|(_, other)| other == id)
    }
}
