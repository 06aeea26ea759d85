//! What a replica still does while the Kubernetes API is out of reach.

use ebbtide_core::drain::ClusterView;
use ebbtide_core::outage;
use ebbtide_core::record::Entry;
use ebbtide_sdk::{Drain, Notice, Plan};

use super::World;

impl World {
    /// Nobody leads. A replica looks after the Drains as they were last seen.
    pub(super) fn stand_in(&mut self) {
        for server in 0..self.servers.len() {
            let drain = self.servers[server].drain.as_ref();
            if let Some((notice, plan)) = drain.and_then(|(spec, status)| outage::under_way(spec, status)) {
                self.leave_unrecorded(server, &notice.clone(), &plan.clone());
            }
        }
    }

    /// The replica that holds the message keeps its hook alive, and may take the instance out of its load balancers.
    pub(super) fn hold_unrecorded(&mut self, server: usize, entry: Entry) {
        let (it, notice) = (&self.servers[server], &entry.notice);
        if outage::needs_plan(&entry, self.now) && self.now >= notice.time + outage::UNRECORDED_TIMEOUT {
            let drain = Drain {
                now: self.now,
                notices: vec![notice.clone()],
                node: it.node.clone(),
                instance: Some(it.instance.clone()),
                targets: self.targets(server),
                fleet_size: self.fleet_size(),
                ..Drain::default()
            };
            let plan = self.policies.plan(&drain).answer;
            self.leave_unrecorded(server, notice, &plan);
        }
        self.servers[server].unrecorded.insert(entry.notice.key.clone(), entry);
    }

    fn leave_unrecorded(&mut self, server: usize, notice: &Notice, plan: &Plan) {
        if !outage::may_deregister(notice, plan, self.pause.as_ref(), self.now) {
            return;
        }
        for target in self.targets(server) {
            if !target.draining && !outage::stays_in(&target, notice, plan, self.now) {
                self.deregister(server, &target.balancer);
                self.targets_changed(server);
                self.others_changed();
            }
        }
    }
}
