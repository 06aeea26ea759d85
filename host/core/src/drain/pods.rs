//! Moving the pods: in waves while there is time, and all that must go when there is not.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use ebbtide_sdk::{Duration, Plan, Pod, PodPlan, Time};

use super::limits::Limits;
use super::step::{LASTING_FAILURES, Step};
use super::{Effect, Outcome, PodRef, Reason, Resident, Seen, Task};

/// How long even a hastened pod waits for the cordon, lest its successor land on the same node.
const CORDON_PATIENCE: Duration = Duration::seconds(2);
/// How long from its start a drain goes without a cordon before an empty node counts as drained all the same.
const FAILING_CORDON: Duration = Duration::seconds(20);
/// The evictions that all drains together have under way, and the least that one may have. More would only wait for
/// the API server, and take memory. Hastened pods do not wait for room.
const MOST_EVICTIONS: usize = 800;
const LEAST_SHARE: usize = 4;
/// Bounds the Drain's size.
const MAX_WORKLOADS: usize = 256;
/// How many pods a message names.
const NAMED: usize = 3;

static UNNAMED: PodPlan = PodPlan {
    wave: 0,
    stay: false,
    grace: None,
    serial: None,
    wait: Duration::ZERO,
    replace_first: false,
    reason: String::new(),
};

#[derive(Debug, Default)]
pub struct Memory {
    /// The pods that have been asked to go and are still there, by UID.
    asked: BTreeMap<String, PodRef>,
    /// The pods that have been seen, once the watch is known to have caught up with the cordon: from then on, no pod
    /// that was bound before it can still turn up.
    seen: Option<BTreeSet<String>>,
    /// The pods that were asked to go after the cordon. A watch delivers in order, so one that shows them going has
    /// caught up.
    witnesses: BTreeSet<String>,
    /// Whether the node was open to new pods at the last step.
    was_open: bool,
    /// Refused pods whose budgets were last seen to allow nothing.
    out_of_budget: BTreeSet<String>,

    /// Deployments that the daemon may not scale.
    unscalable: BTreeSet<String>,
}

/// The pods that are left.
#[derive(Default)]
pub struct Left {
    /// What they hold up, if anything.
    pub wait: Option<String>,
    /// A hastened pod has yet to have its one try, or it is not known yet whether there is one.
    pub untried: bool,
}

/// `NAMESPACE/NAME` of the pod's Deployment.
fn deployment(pod: &Pod) -> Option<String> {
    let controller = pod.controller.as_ref().filter(|controller| controller.kind == "Deployment")?;
    Some(format!("{}/{}", pod.namespace, controller.name))
}

/// How the pod leaves, or `None` if it does not.
fn departure<'p>(plan: &'p Plan, pod: &Pod) -> Option<&'p PodPlan> {
    let how = plan.pods.get(&pod.key()).or((!pod.controlled_by("DaemonSet")).then_some(&UNNAMED))?;
    (plan.evict && !how.stay && !pod.mirror && !pod.finished).then_some(how)
}

impl<'a> Step<'a> {
    /// The pods, but only while the Node is there: under its name, a later Node's would show.
    pub fn pods(&self) -> Option<&'a BTreeMap<String, Resident>> {
        self.node().and(self.view.pods)
    }

    fn is_own(&self, pod: &Pod) -> bool {
        self.view.settings.own_pod.as_ref() == Some(&pod.uid)
    }

    /// The pod that this machine runs in, if it is on the node and has to go.
    pub fn own_pod(&self, plan: &Plan) -> Option<&'a Pod> {
        self.pods()?
            .get(self.view.settings.own_pod.as_ref()?)
            .map(Resident::deref)
            .filter(|pod| self.is_planned(pod) && departure(plan, pod).is_some())
    }

    /// Whether the node is as closed to new pods as the plan wants it.
    fn is_closed(&self) -> bool {
        let open = self.machine.status.plan.as_ref().is_some_and(|plan| !plan.marks.cordon);
        open || self.node().is_some_and(|node| node.cordoned)
    }

    /// Counts the pods that have landed in spite of the cordon. One that only got in ahead of it is like any other.
    pub fn count_late_pods(&mut self) {
        let closed = self.is_closed();
        let (Some(pods), Some(seen)) = (self.pods(), &mut self.machine.memory.pods.seen) else { return };
        let seen = std::mem::replace(seen, pods.keys().cloned().collect());
        if !closed {
            return self.machine.memory.pods.seen = None;
        }
        let status = &mut self.machine.status;
        for workload in pods.values().filter(|pod| !seen.contains(&pod.uid)).filter_map(|pod| pod.workload()) {
            if status.late_pods.len() < MAX_WORKLOADS || status.late_pods.contains_key(&workload) {
                *status.late_pods.entry(workload).or_default() += 1;
            }
        }
    }

    /// Evicts whichever pods may go. While `hold` names a reason, only hastened ones do.
    pub fn move_pods(&mut self, plan: &Plan, limits: &Limits, hold: Option<String>) -> Left {
        if !plan.evict || self.view.node == Seen::Absent {
            self.machine.status.pods_left = 0;
            return Left::default();
        }
        let Some(pods) = self.pods() else {
            return Left { wait: Some("a good read of the node's pods".into()), untried: true };
        };
        let cordoned = self.is_closed();
        let memory = &mut self.machine.memory.pods;
        // A read from before the cordon says nothing of the pods that got in since.
        if std::mem::replace(&mut memory.was_open, !cordoned) && cordoned {
            (memory.seen, memory.witnesses) = (None, BTreeSet::new());
        }
        self.forget_departed(pods);
        let mut leaving = Vec::new();
        for (pod, how) in pods.values().filter_map(|pod| Some((pod, departure(plan, pod)?))) {
            if !self.is_own(pod) && !self.is_stuck(plan, pod) {
                self.note_belongings(plan, pod);
                leaving.push((pod, how));
            }
        }
        leaving.sort_by_key(|(pod, how)| (how.wave, &pod.namespace, &pod.name));
        self.machine.status.pods_left = leaving.len() as u32;
        let still_needed: BTreeSet<String> =
            leaving.iter().filter(|(pod, _)| !self.is_going(pod)).filter_map(|(pod, _)| deployment(pod)).collect();
        self.unsurge(|name| !still_needed.contains(name));

        let started = self.machine.status.times.started.unwrap_or(self.now);
        let wave = leaving.first().map(|(_, how)| how.wave);
        let busy = leaving.iter().filter(|(pod, _)| self.is_going(pod) || self.is_evicting(pod));
        let mut turns: BTreeSet<&str> = busy.filter_map(|(_, how)| how.serial.as_deref()).collect();
        let mut room = (MOST_EVICTIONS / self.fleet.draining().max(1)).max(LEAST_SHARE);
        room = room.saturating_sub(leaving.iter().filter(|(pod, _)| self.is_evicting(pod)).count());
        let mut in_turn = leaving.clone();
        if room < leaving.len() {
            // Otherwise pods whose evictions keep failing slowly could take all the room for good.
            in_turn.sort_by_cached_key(|(pod, _)| self.failures(&Task::Evict(pod.uid.clone())));
        }
        let mut untried = false;
        for (pod, how) in in_turn {
            if self.is_going(pod) {
                continue;
            }
            if self.reached(limits.last_call(how.grace.unwrap_or(pod.grace))) {
                let may_go = self.is_planned(pod) && (cordoned || self.reached(started + CORDON_PATIENCE));
                untried |= !may_go || self.hasten(plan, pod, how);
            } else if hold.is_none()
                && self.is_planned(pod)
                && Some(how.wave) == wave
                && self.reached(started + how.wait)
                && how.serial.as_deref().is_none_or(|group| !turns.contains(group))
                && self.is_replaced(pod, how)
                && room > 0
                && !self.is_evicting(pod)
                && self.evict(pod, how)
            {
                room -= 1;
                turns.extend(how.serial.as_deref());
            }
        }
        let gives_up = (started + FAILING_CORDON).min(limits.last_call(Duration::ZERO));
        let wait = match hold {
            // A DaemonSet's pod counts as staying until a plan says otherwise.
            _ if leaving.is_empty() && !pods.values().all(|pod| self.is_planned(pod)) => {
                Some("a plan for new pods".into())
            }
            // Pods can still land on an empty node whose cordon is failing, so it is given a while to succeed.
            _ if leaving.is_empty() && !cordoned && !self.reached(gives_up) => Some("the cordon".into()),
            _ if leaving.is_empty() => self.confirm_empty(cordoned || hold.is_none()),
            Some(hold) => Some(hold),
            None => Some(self.name_pods(&leaving)),
        };
        Left { untried: untried || leaving.is_empty() && wait.is_some(), wait }
    }

    /// Whether the pod's eviction has been sent, and not answered yet.
    fn is_evicting(&self, pod: &Pod) -> bool {
        self.machine.tasks.get(&Task::Evict(pod.uid.clone())).under_way
    }

    fn is_going(&self, pod: &Pod) -> bool {
        let accepted = |task: Task| self.machine.tasks.get(&task).done;
        pod.stops_by.is_some() || accepted(Task::Evict(pod.uid.clone())) || accepted(Task::Delete(pod.uid.clone()))
    }

    fn forget_departed(&mut self, pods: &BTreeMap<String, Resident>) {
        let (memory, tasks) = (&mut self.machine.memory.pods, &mut self.machine.tasks);
        let answered =
            |uid: &str| !tasks.any_under_way(|task| matches!(task, Task::Evict(of) | Task::Delete(of) if of == uid));
        let going = |uid: &String| pods.get(uid).is_none_or(|pod| pod.stops_by.is_some());
        if memory.witnesses.extract_if(.., going).count() > 0 {
            memory.seen.get_or_insert_with(|| pods.keys().cloned().collect());
        }
        for (uid, pod) in memory.asked.extract_if(.., |uid, _| !pods.contains_key(uid) && answered(uid)) {
            memory.out_of_budget.remove(&uid);
            self.machine.status.setbacks.remove(&pod.key());
        }
        tasks.forget(|task| matches!(task, Task::Evict(uid) | Task::Delete(uid) if !pods.contains_key(uid)));
    }

    /// A pod that outstays its grace, on a finalizer or a dead node, is reported and no longer waited for.
    fn is_stuck(&mut self, plan: &Plan, pod: &Pod) -> bool {
        let stuck = pod.stops_by.is_some_and(|stops_by| self.reached(stops_by + plan.stop_slack));
        let cause = "still terminating after its grace period";
        if stuck && self.set_back(&pod.key(), cause) {
            self.report_on(
                Some(pod.into()),
                Reason::PodStuck,
                format!("{} is {cause}; no longer waiting for it", pod.key()),
            );
        }
        stuck
    }

    /// Records what has to be waited for once the pod is no longer there to ask.
    fn note_belongings(&mut self, plan: &Plan, pod: &Pod) {
        let status = &mut self.machine.status;
        status.volumes.extend(pod.claims.iter().map(|claim| format!("{}/{claim}", pod.namespace)));
        status.addresses.extend(pod.ip.clone().filter(|_| plan.load_balancers.pod_addresses));
    }

    /// True if the eviction is under way.
    fn evict(&mut self, pod: &Resident, how: &PodPlan) -> bool {
        let task = Task::Evict(pod.uid.clone());
        if self.failures(&task) > 0 {
            // Try again the moment that the budget allows, however far the back-off has grown.
            self.out.needs.surroundings = true;
            if self.view.surroundings.budgets(&pod.whole()).iter().any(|(_, allowed)| *allowed <= 0) {
                self.machine.memory.pods.out_of_budget.insert(pod.uid.clone());
            } else if self.machine.memory.pods.out_of_budget.remove(&pod.uid) {
                self.machine.tasks.schedule(task.clone(), self.now);
            }
        }
        if self.may_start(&task) {
            let witness = self.is_closed().then(|| pod.uid.clone());
            self.machine.memory.pods.witnesses.extend(witness);
            self.machine.memory.pods.asked.insert(pod.uid.clone(), PodRef::from(&**pod));
            self.start(task, Effect::Evict { pod: PodRef::from(&**pod), grace: how.grace });
        }
        self.is_evicting(pod)
    }

    /// Evicts, and deletes if that has failed and the plan allows. True until all that has been tried once.
    fn hasten(&mut self, plan: &Plan, pod: &Resident, how: &PodPlan) -> bool {
        let (evict, delete) = (Task::Evict(pod.uid.clone()), Task::Delete(pod.uid.clone()));
        // On a machine that is already down, a deletion buys the pod no grace.
        let bypass = plan.bypass_budgets && !self.is_down();
        if self.failures(&evict) == 0 || !bypass {
            self.evict(pod, how);
            return self.failures(&evict) == 0;
        }
        self.start(delete.clone(), Effect::Delete { pod: PodRef::from(&**pod), grace: how.grace });
        self.failures(&delete) == 0
    }

    pub fn pod_answered(&mut self, task: &Task, outcome: Outcome) {
        let (Task::Evict(uid) | Task::Delete(uid)) = task else { return };
        let Some(pod) = self.machine.memory.pods.asked.get(uid).cloned() else { return };
        let (key, on) = (pod.key(), Some(pod));
        let cause = match outcome {
            Outcome::Done => {
                let refusal = self.machine.status.setbacks.remove(&key).unwrap_or_else(|| "eviction failed".into());
                let cause = &self.machine.status.cause;
                return match task {
                    Task::Evict(_) => {
                        self.report_on(on, Reason::Evicted, format!("evicted {key} for a {cause} notice"))
                    }
                    _ => self.report_on(
                        on,
                        Reason::BudgetBypassed,
                        format!("deleted {key}, as time is short: {refusal}"),
                    ),
                };
            }
            Outcome::Refused(cause) => cause,
            Outcome::Failed(cause) if self.failures(task) >= LASTING_FAILURES => cause,
            _ => return,
        };
        if self.set_back(&key, &cause) {
            self.report_on(on, Reason::EvictionBlocked, format!("cannot evict {key}: {cause}"));
        }
    }

    /// For a pod that is to be replaced first: scales its Deployment up, and says whether the second pod is there.
    fn is_replaced(&mut self, pod: &Resident, how: &PodPlan) -> bool {
        let Some(name) = deployment(pod).filter(|_| how.replace_first) else { return true };
        let task = Task::Surge(name.clone());
        if self.machine.tasks.get(&task).done || self.machine.memory.pods.unscalable.contains(&name) {
            return true;
        }
        self.machine.status.surges.insert(name.clone());
        let undoing = self.machine.tasks.get(&Task::Unsurge(name.clone())).under_way;
        if self.is_stored(self.machine.stored.surges.contains(&name)) && !undoing {
            self.start(task, Effect::Surge { deployment: name, pod: Box::new(pod.whole()) });
        }
        false
    }

    pub fn surge_refused(&mut self, deployment: String) {
        self.machine.status.surges.remove(&deployment);
        self.machine.memory.pods.unscalable.insert(deployment);
    }

    /// Scales these of our Deployments back.
    pub fn unsurge(&mut self, which: impl Fn(&str) -> bool) {
        for deployment in self.machine.status.surges.clone().into_iter().filter(|name| which(name)) {
            let surge = Task::Surge(deployment.clone());
            if !self.machine.tasks.get(&surge).under_way {
                self.machine.tasks.forget(|task| *task == surge);
                self.start(Task::Unsurge(deployment.clone()), Effect::Unsurge { deployment });
            }
        }
    }

    /// The watch shows no pod to move. That counts once the watch is known to be up to date.
    fn confirm_empty(&mut self, cordoned: bool) -> Option<String> {
        if self.machine.memory.pods.seen.is_some() {
            return None;
        }
        if let Some(node) = self.node().filter(|_| cordoned) {
            self.start(Task::ListPods, Effect::ListPods { node: node.name.clone() });
        }
        Some("a good read of the node's pods".into())
    }

    pub fn pods_listed(&mut self, uids: &[String]) {
        if let Some(pods) = self.pods().filter(|pods| uids.iter().all(|uid| pods.contains_key(uid))) {
            self.machine.memory.pods.seen.get_or_insert_with(|| pods.keys().cloned().collect());
        }
        self.machine.tasks.end(&Task::ListPods, &Outcome::NotYet, self.now);
    }

    fn name_pods(&self, leaving: &[(&Resident, &PodPlan)]) -> String {
        let setbacks = &self.machine.status.setbacks;
        let mut names: Vec<(bool, String)> = Vec::new();
        for key in leaving.iter().map(|(pod, _)| pod.key()) {
            names.push(setbacks.get(&key).map_or((true, key.clone()), |cause| (false, format!("{key} ({cause})"))));
        }
        names.sort_by_key(|(unhindered, _)| *unhindered);
        let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
        let names: Vec<String> = names.into_iter().take(NAMED).map(|(_, name)| name).collect();
        format!("{} {}{more}", if leaving.len() == 1 { "pod" } else { "pods" }, names.join(", "))
    }

    /// What the evicted pods' volumes still hold up, if anything.
    pub fn volumes_wait(&mut self, plan: &Plan, emptied: Time) -> Option<String> {
        let node = self.node().filter(|_| !self.machine.status.volumes.is_empty())?;
        let attached = self.view.surroundings.attached(&node.name);
        // A volume that a remaining pod mounts too will never detach.
        let remaining = self.pods().into_iter().flat_map(BTreeMap::values).filter(|pod| !pod.finished);
        let kept: BTreeSet<String> = remaining
            .flat_map(|pod| pod.claims.iter().map(move |claim| format!("{}/{claim}", pod.namespace)))
            .collect();
        let is_attached = |claim: &&String| attached.as_ref().is_none_or(|attached| attached.contains(*claim));
        let claim = self.machine.status.volumes.difference(&kept).find(is_attached)?.clone();
        if self.reached(emptied + plan.volume_timeout) {
            let cause = format!("the volume of {claim} is still attached; no longer waiting for it");
            if self.set_back("volumes", &cause) {
                self.report(Reason::Setback, cause);
            }
            return None;
        }
        self.out.needs.surroundings = true;
        Some(format!("the volume of {claim} to detach"))
    }
}
