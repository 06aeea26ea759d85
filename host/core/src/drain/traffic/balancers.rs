//! Leaving the load balancers, and knowing when that is over.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Marks, Plan, Target, Time};

use super::last_target::LastTargets;
use super::spared::{self, Spared};
use crate::drain::base::{Effect, Facts, Interest, Outbox, Outcome, Reason, Task, Wait};
use crate::fleet::Barriers;
use crate::record::{EXCLUDE_LABEL, State, TargetRef};

/// The label goes first; otherwise a controller registers the node again. But traffic must not wait long on Kubernetes.
const LABEL_TIMEOUT: Duration = Duration::seconds(2);
/// Between two deregistrations of one target, should something keep registering it.
const DEREGISTER_INTERVAL: Duration = Duration::seconds(1);
/// Once the round is over, tries to register a target thin out between these, and end after this long. A Node that
/// becomes Ready has them made at once.
const REGISTER_INTERVAL: (Duration, Duration) = (Duration::seconds(10), Duration::hours(6));
const ABANDON_TIMEOUT: Duration = Duration::hours(14 * 24);

/// The targets that are ours to register again.
type Targets = BTreeSet<TargetRef>;

#[derive(Debug, Default)]
pub struct Traffic {
    pub last: LastTargets,
    pub spared: Spared,
    /// When each target was first seen draining.
    pub draining: BTreeMap<TargetRef, Time>,
    /// When the time came to leave the load balancers.
    excluding: Option<Time>,
    /// When no controller had a reason any more to register the node. A target that is found later needs no new scan.
    closed: Option<Time>,
    /// When nothing but a last look at them was left to wait for.
    last_look: Option<Time>,
    /// Whether the Node was Ready when targets were last to be registered again.
    was_ready: bool,
}

impl Traffic {
    /// The targets that are registered, and not spared.
    fn registered<'f>(&self, facts: &'f Facts) -> impl Iterator<Item = &'f Target> {
        facts.view.membership.targets.iter().filter(|it| !it.draining && !self.spared.has(it, facts))
    }

    pub fn note_draining(&mut self, facts: &Facts) {
        let draining = facts.view.membership.targets.iter().filter(|it| it.draining).map(TargetRef::from);
        let since = |target: TargetRef| (target.clone(), self.draining.get(&target).copied().unwrap_or(facts.now));
        self.draining = draining.map(since).collect();
    }

    /// Decides where the node stays as the last target. `is_gated` says that leaving waits for something else.
    pub fn keep_last_targets(
        &mut self,
        plan: &Plan,
        ours: &Targets,
        is_gated: bool,
        barriers: &Barriers,
        facts: &Facts,
        out: &mut Outbox,
    ) {
        let is_due = plan.load_balancers.deregister && self.registered(facts).any(|it| !ours.contains(&it.into()));
        self.last.decide(plan, is_due, is_gated, barriers, facts, out);
    }

    /// Decides that the time has come to leave. From then on it stays so.
    pub fn begin(&mut self, plan: &Plan, is_gated: bool, facts: &Facts, out: &mut Outbox) {
        let wish = &plan.load_balancers;
        let in_order = !is_gated && !self.last.undecided && (!wish.after_pods || facts.times.emptied.is_some());
        if (wish.exclude || wish.deregister) && (in_order || out.await_time(facts.horizon.force_deregistration_at())) {
            self.excluding.get_or_insert(facts.now);
        }
    }

    /// Whether the Node is to have the exclusion label now. `marks` are ours on it.
    pub fn wants_label(&self, plan: &Plan, marks: &Marks, facts: &Facts) -> bool {
        let has_begun = self.excluding.or(facts.times.excluded).is_some();
        let is_allowed = !spared::guards_control_plane(facts) && !self.keeps_label_off(marks, facts);
        has_begun && plan.load_balancers.exclude && is_allowed
    }

    /// A controller would take a labelled node out of every load balancer, also where it is the last target.
    fn keeps_label_off(&self, marks: &Marks, facts: &Facts) -> bool {
        self.last.has_any(facts) && !marks.labels.contains_key(EXCLUDE_LABEL)
    }

    /// Deregisters every target that the index shows as registered, however often it comes back. `excluded` is when its
    /// connections began to drain.
    pub fn deregister(
        &mut self,
        plan: &Plan,
        (ours, excluded): (&mut Targets, &mut Option<Time>),
        marks: &Marks,
        facts: &Facts,
        out: &mut Outbox,
    ) {
        let Some(since) = excluded.or(self.excluding) else { return };
        let labelled = !self.wants_label(plan, marks, facts)
            || facts.node().is_none_or(|it| it.labels.contains_key(EXCLUDE_LABEL));
        if excluded.is_none() && (labelled || out.await_time(since + LABEL_TIMEOUT)) {
            *excluded = Some(facts.now);
        }
        // The label has been kept off for as long as the node was a last target.
        let unlabelled = !labelled && self.last.until.is_some_and(|at| !out.await_time(at + LABEL_TIMEOUT));
        let undecided = facts.state == State::Draining && self.last.undecided;
        if !plan.load_balancers.deregister || !self.spared.are_known(facts) || unlabelled || undecided {
            return;
        }
        let due = Vec::from_iter(self.registered(facts).filter(|it| !self.last.has(it, facts)).map(TargetRef::from));
        // Its connections begin to drain only now, if it has stayed as a last target.
        if due.iter().any(|it| !ours.contains(it)) && self.last.until.is_some() {
            *excluded = excluded.and(Some(facts.now));
        }
        if !self.keeps_label_off(marks, facts) {
            self.closed = self.closed.or(*excluded);
        }
        ours.extend(due.iter().cloned());
        if excluded.is_none() || due.is_empty() {
            return;
        }
        out.report_once(Reason::Deregistering, format!("leaving {} load balancer targets", due.len()));
        // With the API server down, an instance that will never come back needs no record to be undone from.
        let regardless = facts.horizon.outlook.is_final() && out.tasks.failures(&Task::Store) > 0;
        for target in due {
            if out.await_record(|stored| stored.targets.contains(&target)) || regardless {
                out.start(Task::Deregister(target.clone()), Effect::Deregister(target));
            }
        }
    }

    /// Awaits the end of connection draining, and then looks once more: a target can be registered again meanwhile.
    /// `addresses` are those of the pods that have left.
    pub fn await_drained(
        &mut self,
        plan: &Plan,
        ours: &Targets,
        addresses: &BTreeSet<String>,
        facts: &Facts,
        out: &mut Outbox,
    ) -> Option<Wait> {
        let wish = &plan.load_balancers;
        if let Some(kept) = self.registered(facts).find(|it| self.last.has(it, facts)) {
            return Some(Wait::LastTarget(kept.balancer.clone()));
        }
        if let Some(wait) = wish.deregister.then(|| self.await_targets(plan, ours, facts, out)).flatten() {
            return Some(wait);
        }
        let registered = facts.view.membership.addresses.as_ref().is_none_or(|left| !left.is_empty());
        let until = facts.times.emptied? + wish.timeout;
        (wish.pod_addresses && !addresses.is_empty() && registered && !out.await_time(until))
            .then_some(Wait::PodAddresses)
    }

    fn await_targets(&mut self, plan: &Plan, ours: &Targets, facts: &Facts, out: &mut Outbox) -> Option<Wait> {
        let (membership, emptied) = (facts.view.membership, facts.times.emptied);
        let Some(excluded) = facts.times.excluded else { return Some(Wait::ExclusionLabel) };
        let timed_out = out.await_time(excluded + plan.load_balancers.timeout);
        let is_left = |target: &&Target| !(timed_out && target.draining || self.spared.has(target, facts));
        let left = membership.targets.iter().filter(is_left).count();
        let clear = left == 0 && membership.scanned >= self.closed.or(Some(excluded));
        self.last_look = clear.then(|| self.last_look.filter(|since| Some(*since) >= emptied).unwrap_or(facts.now));
        if left > 0 {
            return Some(Wait::Targets(left));
        }
        let rechecked = ours.is_empty() || membership.rechecked >= self.last_look;
        (!(timed_out || clear && rechecked)).then_some(Wait::BalancerScan)
    }

    /// What the drain needs of the load balancer index.
    pub fn interest(&self, ours: &Targets, addresses: &BTreeSet<String>, facts: &Facts) -> Interest {
        let deregisters = facts.plan.as_ref().is_some_and(|plan| plan.load_balancers.deregister);
        let scan_since = self.closed.or(facts.times.excluded).filter(|_| deregisters);
        match facts.state {
            state if !state.is_open() || facts.times.settled.is_some() => Interest::default(),
            // The scan outlives a drain that ran out of time, so that a target found late is still taken out.
            State::Finished => Interest { scan_since, ..Interest::default() },
            _ => Interest {
                scan_since,
                recheck_since: self.last_look.filter(|_| !ours.is_empty()).max(self.last.read_since),
                leaving: ours.iter().map(|target| target.balancer.clone()).collect(),
                addresses: addresses.clone(),
                serving: BTreeSet::new(),
            },
        }
    }

    /// Registers the targets again.
    pub fn undo(&mut self, ours: &mut Targets, facts: &Facts, out: &mut Outbox) {
        let deleted = facts.view.spec.deleted.is_some();
        if facts.times.restored.is_some_and(|restored| deleted || out.await_time(restored + ABANDON_TIMEOUT)) {
            let balancers = Vec::from_iter(std::mem::take(ours).into_iter().map(|it| it.balancer));
            out.report(Reason::Setback, format!("gave up registering the instance with {}", balancers.join(", ")));
        }
        let ready = facts.node().is_some_and(|node| node.ready);
        if !std::mem::replace(&mut self.was_ready, ready) && ready {
            out.tasks.forget(|task| matches!(task, Task::Register(_)));
        }
        for target in ours.clone() {
            out.start(Task::Register(target.clone()), Effect::Register(target));
        }
    }

    /// Spaces the next try of a deregistration or a registration.
    pub fn finish(&self, task: Task, outcome: &Outcome, facts: &Facts, out: &mut Outbox) {
        let pause = match (&task, outcome, facts.times.restored) {
            (Task::Deregister(_), Outcome::Done, _) => DEREGISTER_INTERVAL,
            (Task::Register(_), Outcome::Failed(_), Some(restored)) if !self.was_ready => {
                Duration::millis((facts.now - restored).as_millis() / 2).clamp(REGISTER_INTERVAL.0, REGISTER_INTERVAL.1)
            }
            _ => return,
        };
        out.tasks.schedule(task, facts.now + pause);
    }
}
