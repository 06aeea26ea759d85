//! Plays what surrounds a cluster on AWS: EC2, the cloud and load balancer controllers, and a GitOps tool.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::time::sleep;

use super::workloads::{APP_PORT, Guard, Route};
use super::{Trial, Workload};
use crate::{millis, secs};

const TICK: Duration = millis(100);
/// How late an `ip` target group follows its EndpointSlice.
const IP_GROUP_DELAY: Duration = secs(15);
const GITOPS_INTERVAL: Duration = secs(5);

async fn every(interval: Duration, mut work: impl AsyncFnMut()) {
    loop {
        work().await;
        sleep(interval).await;
    }
}

impl Trial<'_> {
    /// Never returns.
    pub(super) async fn play_cloud(&self) {
        let ip_groups = self.workloads.iter().filter(|workload| workload.route == Route::Ip);
        tokio::join!(
            every(TICK, async || self.cut_power()),
            every(TICK, async || self.front.lock().follow_registrations(&self.observer)),
            every(secs(1), async || self.front.lock().report_health(&self.observer)),
            every(secs(1), async || self.deregister_excluded_nodes()),
            every(secs(1), async || self.delete_dead_nodes().await),
            every(GITOPS_INTERVAL, async || self.apply_manifests().await),
            futures::future::join_all(ip_groups.map(|workload| self.follow_endpoints(workload))),
        );
    }

    fn cut_power(&self) {
        for machine in self.site.machines.iter().filter(|machine| machine.is_on()) {
            if self.site.aws.instance(&machine.instance.id).state != "running" {
                machine.power_off();
                self.observer.note(format!("{} is powered off", machine.link));
                self.observer.count_ready(self.site);
            }
        }
    }

    /// The controller that owns the `instance` target groups leaves out a Node that has the exclusion label, or is gone.
    fn deregister_excluded_nodes(&self) {
        for machine in &self.site.machines {
            if self.observer.nodes.lock().get(&machine.name).is_none_or(|node| node.excluded) {
                self.deregister(machine);
            }
        }
    }

    async fn delete_dead_nodes(&self) {
        for machine in self.site.machines.iter().filter(|machine| !machine.is_on()) {
            if self.observer.nodes.lock().get(&machine.name).is_some_and(|node| !node.ready) {
                self.site.cluster.call("DELETE", &format!("nodes/{}", machine.name), &Value::Null).await;
            }
        }
    }

    async fn apply_manifests(&self) {
        for workload in self.workloads.iter().filter(|workload| workload.guard == Guard::GitOps) {
            self.site.cluster.patch(&format!("deployments/{}", workload.name), workload.controller(&self.layout)).await;
        }
    }

    async fn follow_endpoints(&self, workload: &Workload) {
        let endpoints = || self.observer.endpoints.lock().get(workload.name).cloned().unwrap_or_default();
        let mut pending = VecDeque::from([(Instant::now(), endpoints())]);
        let mut registered = BTreeSet::new();
        every(TICK, async || {
            pending.push_back((Instant::now() + IP_GROUP_DELAY, endpoints()));
            while let Some((_, wanted)) = pending.pop_front_if(|(due, _)| *due <= Instant::now()) {
                wanted.difference(&registered).for_each(|ip| self.site.aws.register(workload.name, ip, APP_PORT));
                registered.difference(&wanted).for_each(|ip| self.site.aws.deregister(workload.name, ip, APP_PORT));
                registered = wanted;
            }
        })
        .await;
    }
}
