//! The daemon's side: a machine for each Drain, what it is shown, and when it is stepped.

use std::collections::BTreeMap;

use ebbtide_core::fence::Fence;
use ebbtide_sdk::{Duration, Node, Time};

use super::{Event, World};
use ebbtide_core::drain::{CachedPod, Fleet, Machine, Membership, Needs, Outcome, Seen, Task, View};

/// A scan of a small account's load balancers, and the pause between reads of one that a drain waits for.
const SCAN: Duration = Duration::millis(300);

/// All that dies with the leading process.
#[derive(Default)]
pub struct Leader {
    pub fleet: Fleet,
    /// By server.
    pub drivers: BTreeMap<usize, Driver>,
}

/// One machine, and its view.
pub struct Driver {
    pub id: u64,
    pub machine: Machine,
    pub needs: Needs,
    /// When its next step is.
    pub due: Option<Time>,
    /// The number of its pod watch, and when that delivers last.
    watch: Option<(u64, Time)>,
    pods: Option<BTreeMap<String, CachedPod>>,
    pub(super) fence: Fence,
    membership: Membership,
}

impl World {
    /// The machine of this server's Drain.
    pub fn driver(&self, server: usize) -> Option<&Driver> {
        self.leader.as_ref()?.drivers.get(&server)
    }

    /// The server's Node, as the daemon's cache has it.
    pub(super) fn seen_node(&self, server: usize) -> Seen<&Node> {
        if self.blind { Seen::Unknown } else { self.servers[server].node.as_ref().map_or(Seen::Absent, Seen::Present) }
    }

    fn driver_mut(&mut self, server: usize, id: Option<u64>) -> Option<&mut Driver> {
        self.leader.as_mut()?.drivers.get_mut(&server).filter(|driver| id.is_none_or(|id| id == driver.id))
    }

    pub(super) fn crash(&mut self, gap: Duration) {
        if self.leader.take().is_none() {
            return;
        }
        self.log(None, "Leader", "dies".into());
        (self.watched, self.led_until) = (Default::default(), self.now);
        // The other replica's heartbeats go on.
        (0..self.servers.len()).for_each(|server| self.sync_heartbeats(server));
        self.after(gap, Event::Elect);
    }

    pub(super) fn elect(&mut self) {
        if self.leader.is_none() && !self.blind {
            self.leader = Some(Leader::default());
            (0..self.servers.len()).for_each(|server| self.take_up(server));
        } else if self.leader.is_none() {
            self.stand_in();
            self.after(Duration::seconds(1), Event::Elect);
        }
    }

    /// Makes a machine for a Drain that has none.
    pub(super) fn take_up(&mut self, server: usize) {
        let (id, targets) = (self.number(), self.targets(server));
        let it = &self.servers[server];
        let Some((leader, status)) = self.leader.as_mut().zip(it.status()) else { return };
        leader.drivers.entry(server).or_insert_with(|| Driver {
            id,
            machine: Machine::new(&it.instance.id, status.clone(), &mut leader.fleet),
            needs: Needs::default(),
            due: None,
            watch: None,
            pods: None,
            fence: Fence::new(format!("driver-{id}"), status),
            membership: Membership { targets, scanned: Some(self.now - SCAN), ..Membership::default() },
        });
        self.wake(server);
    }

    /// Drops a machine, and makes a new one if the Drain is still there.
    pub(super) fn drop_driver(&mut self, server: usize) {
        let Some(leader) = &mut self.leader else { return };
        leader.drivers.remove(&server);
        self.watched.set(server, &Default::default());
        if self.servers[server].drain.is_none() {
            leader.fleet.remove(&self.servers[server].instance.id);
        }
        self.take_up(server);
        self.sync_heartbeats(server);
        self.wake_fleet();
    }

    /// Has the machine step now.
    pub fn wake(&mut self, server: usize) {
        self.wake_at(server, self.now);
    }

    fn wake_at(&mut self, server: usize, time: Time) {
        let (time, start) = (time.max(self.now), self.scenario.start);
        let ticked = self.tick.and_then(|tick| (time - start).as_millis().checked_next_multiple_of(tick.as_millis()));
        let time = ticked.map_or(time, |millis| start + Duration::millis(millis));
        let Some(driver) = self.driver_mut(server, None).filter(|it| it.due.is_none_or(|due| time < due)) else {
            return;
        };
        driver.due = Some(time);
        let id = driver.id;
        self.at(time, Event::Step(server, id));
    }

    fn wake_fleet(&mut self) {
        for instance in self.leader.as_mut().map(|leader| leader.fleet.take_wakeups()).unwrap_or_default() {
            if let Some(server) = self.servers.iter().position(|server| server.instance.id == instance) {
                self.wake(server);
            }
        }
    }

    pub(super) fn surroundings_changed(&mut self) {
        for server in 0..self.servers.len() {
            if self.driver(server).is_some_and(|driver| driver.needs.surroundings || !driver.needs.lookups.is_empty()) {
                self.wake(server);
            }
        }
    }

    pub(super) fn step(&mut self, server: usize, id: u64) {
        let now = self.now;
        if self.driver_mut(server, Some(id)).and_then(|driver| driver.due.take_if(|due| *due == now)).is_none() {
            return;
        }
        // Taken out for the moment, since the view borrows the rest of the world.
        let Some(mut leader) = self.leader.take() else { return };
        let (it, hooks) = (&self.servers[server], self.hook_views(server));
        let stepped = leader.drivers.get_mut(&server).zip(it.drain.as_ref()).map(|(driver, (spec, _))| {
            let view = View {
                now,
                settings: &self.settings,
                spec,
                node: self.seen_node(server),
                pods: driver.pods.as_ref(),
                instance: None,
                membership: &driver.membership,
                hooks: &hooks,
                policies: self.reloads,
                surroundings: self,
            };
            driver.machine.step(&view, &mut leader.fleet)
        });
        self.leader = Some(leader);
        let Some(mut output) = stepped else { return };
        // The daemon performs them concurrently, so the order in which the machine lists them means nothing.
        output.effects.sort_by(|(one, _), (other, _)| one.cmp(other));
        for report in output.reports {
            self.log(Some(server), &report.reason.to_string(), report.message).warning = report.reason.is_warning();
        }
        output.effects.into_iter().for_each(|(task, effect)| self.call(server, id, task, effect));
        self.meet(server, output.needs);
        output.wake.into_iter().for_each(|wake| self.wake_at(server, wake));
        self.wake_fleet();
    }

    /// Starts and stops watches, heartbeats and scans.
    fn meet(&mut self, server: usize, needs: Needs) {
        let Some(driver) = self.driver_mut(server, None).filter(|driver| driver.needs != needs) else { return };
        let old = std::mem::replace(&mut driver.needs, needs.clone());
        if old.hooks != needs.hooks {
            self.sync_heartbeats(server);
        }
        if old.balancers != needs.balancers {
            self.targets_changed(server);
        }
        let selectors = |needs: &Needs| (needs.services.clone(), needs.network_policies);
        let loads = self.reads_on_demand && selectors(&old) != selectors(&needs);
        if self.watched.set(server, &needs) || loads || old.lookups != needs.lookups {
            self.wake(server);
        }
        if old.pods != needs.pods {
            self.restart_watch(server);
        }
    }

    fn restart_watch(&mut self, server: usize) {
        let (watch, blind) = ((self.number(), self.now), self.blind);
        let Some(driver) = self.driver_mut(server, None) else { return };
        (driver.watch, driver.pods) = ((driver.needs.pods && !blind).then_some(watch), None);
        self.pods_changed(server);
    }

    /// A watch lags, but delivers in order.
    pub(super) fn pods_changed(&mut self, server: usize) {
        let due = self.now + self.network.lag();
        let Some((watch, last)) = self.driver_mut(server, None).and_then(|driver| driver.watch.as_mut()) else {
            return;
        };
        *last = due.max(*last);
        let (watch, due) = (*watch, *last);
        let super::Server { pods, sent, .. } = &mut self.servers[server];
        sent.retain(|uid, (pod, _)| pods.get(uid) == Some(pod));
        for (uid, pod) in pods.iter().filter(|(uid, _)| !sent.contains_key(*uid)).collect::<Vec<_>>() {
            sent.insert(uid.clone(), (pod.clone(), pod.clone().into()));
        }
        let pods = sent.iter().map(|(uid, (_, cached))| (uid.clone(), cached.clone())).collect();
        self.at(due, Event::Pods(server, watch, pods));
    }

    pub(super) fn show_pods(&mut self, server: usize, watch: u64, pods: BTreeMap<String, CachedPod>) {
        if let Some(driver) = self.driver_mut(server, None).filter(|it| it.watch.is_some_and(|(of, _)| of == watch)) {
            driver.pods = Some(pods);
            self.wake(server);
        }
    }

    pub(super) fn set_blind(&mut self, blind: bool) {
        if std::mem::replace(&mut self.blind, blind) != blind {
            self.log(None, "Kubernetes", if blind { "is out of reach" } else { "is back" }.into());
            for server in 0..self.servers.len() {
                self.restart_watch(server);
                self.wake(server);
            }
        }
    }

    pub(super) fn targets_changed(&mut self, server: usize) {
        if let Some(id) = self.driver(server).map(|driver| driver.id) {
            self.after(SCAN, Event::Scan(server, id));
        }
    }

    pub(super) fn scan(&mut self, server: usize, id: u64) {
        let (targets, now) = (self.targets(server), Some(self.now));
        let Some(driver) = self.driver_mut(server, Some(id)) else { return };
        let (old, wanted) = (&driver.membership, &driver.needs.balancers);
        let news = old.targets != targets || old.scanned < wanted.scan_since || old.rechecked < wanted.recheck_since;
        let news = news || old.addresses.is_none() && !wanted.addresses.is_empty();
        let addresses = (!wanted.addresses.is_empty()).then(Default::default);
        // No modelled pod is an `ip` target.
        let serving = wanted.serving.iter().map(|address| (address.clone(), Vec::new())).collect();
        let news = news || wanted.serving.iter().any(|address| !old.serving.contains_key(address));
        driver.membership = Membership { targets, scanned: now, rechecked: now, addresses, serving };
        if news {
            self.wake(server);
        }
        self.share_targets();
    }

    /// The daemon has one index of load balancers, so what one drain's read or call has shown, all drains see.
    fn share_targets(&mut self) {
        for server in (0..self.servers.len()).filter(|_| !self.scenario.balancer.is_empty()).collect::<Vec<_>>() {
            let targets = self.targets(server);
            if let Some(driver) = self.driver_mut(server, None).filter(|it| it.membership.targets != targets) {
                driver.membership.targets = targets;
                self.wake(server);
            }
        }
    }

    pub(super) fn reply(&mut self, server: usize, id: u64, task: Task, outcome: Outcome) {
        if let (Task::Deregister(_) | Task::Register(_), Outcome::Done) = (&task, &outcome) {
            self.share_targets();
        }
        let Some(driver) = self.driver_mut(server, Some(id)) else { return };
        match (&task, &outcome) {
            (Task::Store, Outcome::Refused(_)) | (Task::Forget, Outcome::Done) => return self.drop_driver(server),
            (Task::Store, Outcome::Done) => driver.fence.written(),
            _ => {}
        }
        driver.machine.finish(task, outcome);
        self.wake(server);
    }
}
