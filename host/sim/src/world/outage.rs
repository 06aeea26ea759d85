//! What a replica still does while the Kubernetes API is out of reach.

use ebbtide_core::drain::ClusterView;
use ebbtide_core::notice::outage::{self, Reading};
use ebbtide_core::record::Entry;
use ebbtide_sdk::{Drain, Duration, Notice, Plan, Target};

use super::World;
use crate::story::Kind;

const READ_LAG: Duration = Duration::seconds(2);

impl World {
    /// Nobody leads. A replica looks after the Drains as they were last seen.
    pub(super) fn stand_in(&mut self) {
        if self.now < self.led_until + outage::HANDOVER {
            return;
        }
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
                horizon: outage::horizon(notice, self.now),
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

    /// ELB's reads trail its writes, so a target that another replica has just deregistered still shows as healthy.
    fn read_afresh(&self, server: usize) -> Vec<(Target, Reading)> {
        let read = |mut target: Target| {
            let balancer = self.scenario.balancer.iter().find(|it| it.name == target.balancer)?;
            let shows_healthy = |other: &usize| {
                let is_ready = self.servers[*other].node.as_ref().is_some_and(|node| node.ready);
                let left =
                    self.servers[*other].bars.get(&(Kind::Balancer, balancer.name.clone())).and_then(|bar| bar.start);
                self.is_healthy_in(*other, &balancer.name)
                    || is_ready && left.is_some_and(|left| self.now < left + READ_LAG)
            };
            // The ids rise with the index, and the other targets' are greater still.
            let greater_ids =
                (server + 1..self.servers.len()).filter(shows_healthy).count() as u32 + self.other_targets(balancer);
            target.healthy_others = (0..server).filter(shows_healthy).count() as u32 + greater_ids;
            Some((target, Reading { began: Some(self.now), greater_ids }))
        };
        self.targets(server).into_iter().filter_map(read).collect()
    }

    fn leave_unrecorded(&mut self, server: usize, notice: &Notice, plan: &Plan) {
        if !outage::may_deregister(notice, plan, self.pause.as_ref(), self.now) {
            return;
        }
        for (target, reading) in self.read_afresh(server) {
            if !target.draining
                && !outage::stays_in(&target, notice, plan, self.now)
                && outage::has_turn(&target, reading, notice, plan, self.now)
            {
                self.deregister(server, &target.balancer);
                self.targets_changed(server);
                self.others_changed();
            }
        }
    }
}
