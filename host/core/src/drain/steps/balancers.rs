//! Leaving the load balancers, and knowing when that is over.

use ebbtide_sdk::{Duration, Plan, Target, Time};

use super::{Role, Step, last_target, marks, spared};
use crate::drain::limits::Limits;
use crate::drain::notices::{self, Outlook};
use crate::drain::wait::Wait;
use crate::drain::{Context, EXCLUDE_LABEL, Effect, Interest, Outcome, Reason, State, Task, round};
use crate::record::TargetRef;

/// The label goes first, or a controller registers the node again. But traffic must not wait long on Kubernetes.
const LABEL_TIMEOUT: Duration = Duration::seconds(2);
/// A node that waits for its pods before leaving its load balancers still leaves them this long before its end.
pub const LATEST_DEREGISTRATION: Duration = Duration::seconds(20);
/// Between two deregistrations of one target, should something keep registering it.
const DEREGISTER_INTERVAL: Duration = Duration::seconds(1);
/// Once the round is over, tries to register a target thin out between these, and end after this long. A Node that
/// becomes Ready has them made at once.
const REGISTER_INTERVAL: (Duration, Duration) = (Duration::seconds(10), Duration::hours(6));
const ABANDON_TIMEOUT: Duration = Duration::hours(14 * 24);

pub fn reference(target: &Target) -> TargetRef {
    TargetRef { balancer: target.balancer.clone(), port: target.port }
}

/// Awaits the time from which a node that AWS takes leaves its load balancers, whatever it would rather wait for.
pub fn await_last_moment(plan: &Plan, cx: &mut Context) -> bool {
    let limits = Limits::of(plan, cx);
    notices::is_forced(cx) && cx.await_time(limits.last_call(LATEST_DEREGISTRATION).min(limits.end()))
}

/// Decides that the time has come to leave the load balancers. From then on it stays so.
#[derive(Debug, Default)]
pub struct Exclude;

impl Step for Exclude {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let balancers = &plan.load_balancers;
        let in_order = cx.first_wait(&[Role::Gate]).is_none()
            && !cx.shared.last_target.undecided
            && (!balancers.after_pods || cx.status.times.emptied.is_some());
        if (balancers.exclude || balancers.deregister) && (in_order || await_last_moment(plan, cx)) {
            cx.shared.excluding.get_or_insert(cx.now);
        }
        None
    }
}

/// Deregisters every target that the index shows as registered, however often it comes back.
#[derive(Debug, Default)]
pub struct Deregister {
    /// Whether the Node was Ready when targets were last to be registered again.
    was_ready: bool,
}

impl Step for Deregister {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let since = cx.status.times.excluded.or(cx.shared.excluding).filter(|_| marks::are_due(plan, cx))?;
        let labelled =
            !marks::is_to_be_excluded(plan, cx) || cx.node().is_none_or(|node| node.labels.contains_key(EXCLUDE_LABEL));
        if cx.status.times.excluded.is_none() && (labelled || cx.await_time(since + LABEL_TIMEOUT)) {
            cx.status.times.excluded = Some(cx.now);
        }
        // The label has been kept off for as long as the node was a last target.
        let unlabelled = !labelled && cx.shared.last_target.until.is_some_and(|at| !cx.await_time(at + LABEL_TIMEOUT));
        let undecided = cx.state() == State::Draining && cx.shared.last_target.undecided;
        if !plan.load_balancers.deregister || !spared::are_known(cx) || unlabelled || undecided {
            return None;
        }
        let stays = |target: &Target| spared::is_spared(target, cx) || last_target::is_kept(target, cx);
        let registered = cx.view.membership.targets.iter().filter(|it| !it.draining && !stays(it));
        let registered: Vec<TargetRef> = registered.map(reference).collect();
        // Its connections begin to drain only now, if it has stayed as a last target.
        if registered.iter().any(|it| !cx.status.targets.contains(it)) && cx.shared.last_target.until.is_some() {
            cx.status.times.excluded.iter_mut().for_each(|excluded| *excluded = cx.now);
        }
        cx.status.targets.extend(registered.iter().cloned());
        if cx.status.times.excluded.is_none() || registered.is_empty() {
            return None;
        }
        cx.report_once(Reason::Deregistering, format!("leaving {} load balancer targets", registered.len()));
        // With the API server down, an instance that will never come back needs no record to be undone from.
        let regardless = Outlook::of(cx).is_final() && cx.tasks.failures(&Task::Store) > 0;
        for target in registered {
            if cx.await_record(|stored| stored.targets.contains(&target)) || regardless {
                cx.start(Task::Deregister(target.clone()), Effect::Deregister(target));
            }
        }
        None
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        match (task, outcome) {
            (Task::Deregister(_), Outcome::Done) => cx.tasks.schedule(task.clone(), cx.now + DEREGISTER_INTERVAL),
            // A reply that comes in the next round must not strike out what that round has deregistered since.
            (Task::Register(target), Outcome::Done) if round::has_only_leftovers(cx) => {
                cx.status.targets.remove(target);
            }
            (Task::Register(_), Outcome::Failed(_)) if !self.was_ready => {
                let Some(restored) = cx.status.times.restored else { return };
                let pause = Duration::millis((cx.now - restored).as_millis() / 2);
                cx.tasks.schedule(task.clone(), cx.now + pause.clamp(REGISTER_INTERVAL.0, REGISTER_INTERVAL.1));
            }
            _ => {}
        }
    }

    fn undo(&mut self, cx: &mut Context) -> bool {
        let deleted = cx.view.spec.deleted.is_some();
        if cx.status.times.restored.is_some_and(|restored| deleted || cx.await_time(restored + ABANDON_TIMEOUT)) {
            let balancers = Vec::from_iter(std::mem::take(&mut cx.status.targets).into_iter().map(|it| it.balancer));
            cx.report(Reason::Setback, format!("gave up registering the instance with {}", balancers.join(", ")));
        }
        let ready = cx.node().is_some_and(|node| node.ready);
        if !std::mem::replace(&mut self.was_ready, ready) && ready {
            cx.tasks.forget(|task| matches!(task, Task::Register(_)));
        }
        for target in cx.status.targets.clone() {
            cx.start(Task::Register(target.clone()), Effect::Register(target));
        }
        true
    }
}

/// Awaits the end of connection draining, and then looks once more: a target can be registered again meanwhile.
#[derive(Debug, Default)]
pub struct AwaitDrained {
    /// When nothing but that last look was left to wait for.
    last_look: Option<Time>,
}

impl Step for AwaitDrained {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let out_of_time = cx.state() == State::Releasing && cx.await_time(Limits::of(plan, cx).end());
        if out_of_time || cx.first_wait(&[Role::Gate, Role::Optional]).is_some() {
            return None;
        }
        if let Some(kept) =
            cx.view.membership.targets.iter().find(|it| last_target::is_kept(it, cx) && !spared::is_spared(it, cx))
        {
            return Some(Wait::LastTarget(kept.balancer.clone()));
        }
        let targets = if plan.load_balancers.deregister { self.await_targets(plan, cx) } else { None };
        targets.or_else(|| await_addresses(plan, cx))
    }

    fn declare_needs(&self, cx: &mut Context) {
        let status = &*cx.status;
        if !cx.state().is_open() || status.times.settled.is_some() {
            return;
        }
        let deregisters = status.plan.as_ref().is_some_and(|plan| plan.load_balancers.deregister);
        let scan_since = status.times.excluded.filter(|_| deregisters);
        cx.out.needs.balancers = match cx.state() {
            // The scan outlives a drain that ran out of time, so that a target found late is still taken out.
            State::Finished(_) => Interest { scan_since, ..Interest::default() },
            _ => Interest {
                scan_since,
                recheck_since: self
                    .last_look
                    .filter(|_| !status.targets.is_empty())
                    .max(cx.shared.last_target.read_since),
                leaving: status.targets.iter().map(|target| target.balancer.clone()).collect(),
                addresses: status.addresses.clone(),
            },
        };
    }
}

impl AwaitDrained {
    fn await_targets(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let (membership, emptied) = (cx.view.membership, cx.status.times.emptied);
        let Some(excluded) = cx.status.times.excluded else { return Some(Wait::ExclusionLabel) };
        let timed_out = cx.await_time(excluded + plan.load_balancers.timeout);
        let is_left = |target: &&Target| !(timed_out && target.draining || spared::is_spared(target, cx));
        let left = membership.targets.iter().filter(is_left).count();
        let clear = left == 0 && membership.scanned >= Some(excluded);
        self.last_look = clear.then(|| self.last_look.filter(|since| Some(*since) >= emptied).unwrap_or(cx.now));
        if left > 0 {
            return Some(Wait::Targets(left));
        }
        let rechecked = cx.status.targets.is_empty() || membership.rechecked >= self.last_look;
        (!(timed_out || clear && rechecked)).then_some(Wait::BalancerScan)
    }
}

fn await_addresses(plan: &Plan, cx: &mut Context) -> Option<Wait> {
    let watched = plan.load_balancers.pod_addresses && !cx.status.addresses.is_empty();
    let registered = cx.view.membership.addresses.as_ref().is_none_or(|left| !left.is_empty());
    let until = cx.status.times.emptied? + plan.load_balancers.timeout;
    (watched && registered && !cx.await_time(until)).then_some(Wait::PodAddresses)
}
