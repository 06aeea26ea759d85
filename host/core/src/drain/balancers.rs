//! Leaving the load balancers, and knowing when that is over.

use ebbtide_sdk::{Duration, Plan, Target};

use super::limits::Limits;
use super::step::Step;
use super::{EXCLUDE_LABEL, Effect, Interest, Reason, Task};
use crate::record::TargetRef;

/// The label goes first, or a controller registers the node again. But traffic must not wait long on Kubernetes.
const LABEL_PATIENCE: Duration = Duration::seconds(2);
/// A node that waits for its pods before leaving its load balancers still leaves them this long before its end.
pub const LATEST_DEREGISTRATION: Duration = Duration::seconds(20);
/// Between two deregistrations of one target, should something keep registering it.
const REST: Duration = Duration::seconds(1);

fn reference(target: &Target) -> TargetRef {
    TargetRef { balancer: target.balancer.clone(), port: target.port }
}

impl Step<'_> {
    /// Notes whether the time has come to leave the load balancers. From then on it stays so.
    pub fn consider_excluding(&mut self, plan: &Plan, limits: &Limits, gate_open: bool) {
        let balancers = &plan.load_balancers;
        let in_order = gate_open && (!balancers.after_pods || self.machine.status.times.emptied.is_some());
        if (balancers.exclude || balancers.deregister)
            && (in_order || self.is_doomed() && self.reached(limits.last_call(LATEST_DEREGISTRATION).min(limits.end())))
        {
            self.machine.memory.excluding.get_or_insert(self.now);
        }
    }

    /// Deregisters every target that the index shows as registered, however often it comes back.
    pub fn deregister(&mut self, plan: &Plan) {
        let Some(since) = self.machine.status.times.excluded.or(self.machine.memory.excluding) else { return };
        let labelled =
            !plan.load_balancers.exclude || self.node().is_none_or(|node| node.labels.contains_key(EXCLUDE_LABEL));
        if self.machine.status.times.excluded.is_none() && (labelled || self.reached(since + LABEL_PATIENCE)) {
            self.machine.status.times.excluded = Some(self.now);
        }
        if !plan.load_balancers.deregister {
            return;
        }
        let registered = self.view.membership.targets.iter().filter(|target| !target.draining).map(reference);
        let registered: Vec<TargetRef> = registered.collect();
        self.machine.status.targets.extend(registered.iter().cloned());
        if self.machine.status.times.excluded.is_none() || registered.is_empty() {
            return;
        }
        self.report_once(Reason::Deregistering, format!("leaving {} load balancer targets", registered.len()));
        // With the API server down, an instance that will never come back needs no record to be undone from.
        let regardless = self.is_ending() && self.failures(&Task::Store) > 0;
        for target in registered {
            if self.is_stored(self.machine.stored.targets.contains(&target)) || regardless {
                self.start(Task::Deregister(target.clone()), Effect::Deregister(target));
            }
        }
    }

    pub fn deregistered(&mut self, task: Task) {
        self.machine.tasks.schedule(task, self.now + REST);
    }

    /// What the load balancers still hold up, if anything.
    pub fn balancers_wait(&mut self, plan: &Plan) -> Option<String> {
        let (balancers, times, membership) = (&plan.load_balancers, &self.machine.status.times, self.view.membership);
        let (excluded, emptied) = (times.excluded, times.emptied);
        if balancers.deregister {
            let Some(excluded) = excluded else { return Some("the exclusion label".into()) };
            let waited = self.reached(excluded + balancers.timeout);
            let left = membership.targets.iter().filter(|target| !(waited && target.draining)).count();
            // A target can be registered again while a slower one drains, so the last look comes after every other wait.
            let clear = left == 0 && membership.scanned >= Some(excluded);
            let last_look = &mut self.machine.memory.last_look;
            *last_look = clear.then(|| last_look.filter(|since| Some(*since) >= emptied).unwrap_or(self.now));
            if left > 0 {
                return Some(format!("{left} load balancer targets to drain"));
            }
            let rechecked = self.machine.status.targets.is_empty() || membership.rechecked >= *last_look;
            if !(waited || clear && rechecked) {
                return Some("a fresh scan of the load balancers".into());
            }
        }
        let held = membership.addresses.as_ref().is_none_or(|left| !left.is_empty());
        let watched = balancers.pod_addresses && !self.machine.status.addresses.is_empty();
        (watched && held && !self.reached(emptied? + balancers.timeout))
            .then(|| "pod addresses to leave their target groups".into())
    }

    pub fn interest(&self) -> Interest {
        let status = &self.machine.status;
        let deregisters = status.plan.as_ref().is_some_and(|plan| plan.load_balancers.deregister);
        if status.times.restoring.is_some() || status.times.settled.is_some() {
            return Interest::default();
        }
        // The scan outlives a drain that ran out of time, so that a target found late is still taken out.
        let scan_since = status.times.excluded.filter(|_| deregisters);
        if status.times.finished.is_some() {
            return Interest { scan_since, ..Interest::default() };
        }
        Interest {
            scan_since,
            recheck_since: self.machine.memory.last_look.filter(|_| !status.targets.is_empty()),
            leaving: status.targets.iter().map(|target| target.balancer.clone()).collect(),
            addresses: status.addresses.clone(),
        }
    }
}
