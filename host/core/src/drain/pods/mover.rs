//! The one part that acts on a pod, and hears how that went.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::Plan;
use ebbtide_text::brief;

use super::blocker::{Blocker, Read, Step, Verdict};
use super::census::Census;
use super::departure::{Departure, PodState};
use super::evictions::Evictions;
use super::line::Line;
use super::scene::Scene;
use super::{gates, relabel};
use crate::drain::base::{Effect, Facts, Outbox, PodRef, Reason, Task};
use crate::drain::planning::Planner;
use crate::drain::runs::{self, Runs};
use crate::drain::traffic::Traffic;
use crate::drain::workloads::{Workloads, report_denial};
use crate::record::{Author, Relabelled, Roster, RunStatus, TEMPLATE_HASH_LABEL, WorkloadStatus};

/// Bounds the Drain's size.
const CAUSE_BYTES: usize = 240;

#[derive(Debug, Default)]
pub struct Memory {
    pub line: Line,
    pub census: Census,
    pub evictions: Evictions,
    /// The namespaces whose Services a gate has asked for, and whether one has asked for NetworkPolicies.
    pub namespaces: BTreeSet<String>,
    pub network_policies: bool,
    /// Whether one has asked for `ip` target groups.
    pub target_groups: bool,
    denied: BTreeSet<Read>,
    /// A pod has just waited too long, and this fails the drain.
    pub failure: Option<String>,
}

pub struct Mover<'s> {
    pub memory: &'s mut Memory,
    pub roster: &'s mut Roster,
    pub relabelled: &'s mut BTreeMap<String, Relabelled>,
    pub workloads: Workloads<'s>,
    /// The workloads that the stored status names.
    pub recorded: &'s BTreeMap<String, WorkloadStatus>,
    pub runs: (&'s mut runs::Memory, &'s mut BTreeMap<String, RunStatus>),
    pub traffic: &'s mut Traffic,
    pub planner: &'s Planner,
    /// The policies that made the plan.
    pub authors: &'s [Author],
    /// The claims of the local volumes that are to be destroyed.
    pub doomed: &'s BTreeSet<String>,
    /// How many drains are running.
    pub drains: usize,
    pub facts: &'s Facts<'s>,
    pub out: &'s mut Outbox,
}

impl Mover<'_> {
    pub fn scene<'s>(&'s self, plan: &'s Plan) -> Scene<'s> {
        let Self { facts, planner, recorded, .. } = *self;
        let Memory { line, evictions, denied, .. } = &*self.memory;
        let (traffic, pacing, tasks, relabelled) =
            (&*self.traffic, &*self.workloads.pacing, &self.out.tasks, &*self.relabelled);
        Scene { facts, plan, line, planner, traffic, pacing, tasks, evictions, relabelled, recorded, denied }
    }

    pub fn find_state(&self, it: &mut Departure) {
        let uid = &it.pod.uid;
        it.find_state(self.relabelled.get(uid), self.roster.cleared.contains_key(uid), &self.out.tasks);
    }

    /// Does what the verdict calls for. True if that has already cleared the way, so that the gates are to be asked again.
    pub fn advance(&mut self, it: &mut Departure, verdict: &mut Verdict, plan: &Plan) -> bool {
        let (pod, uid) = (it.pod.clone(), it.pod.uid.clone());
        match verdict.as_mut().map_err(|blocked| &mut blocked.why) {
            Ok(()) if self.is_left_to_drainer(it) => self.clear(it, plan),
            Ok(()) => self.evict(it, plan),
            Err(Blocker::Record) => self.out.hurry(),
            Err(Blocker::Loading(read @ (Read::Services | Read::NetworkPolicies))) => {
                self.memory.namespaces.insert(pod.namespace.clone());
                self.memory.network_policies |= *read == Read::NetworkPolicies;
            }
            Err(Blocker::Loading(Read::Budgets | Read::Claims)) => self.out.needs().surroundings = true,
            Err(Blocker::Loading(Read::TargetGroups)) => self.memory.target_groups = true,
            Err(Blocker::Skips(step, cause)) => {
                self.skip(it, *step, cause);
                return true;
            }
            Err(Blocker::NoSuccessor(cause)) => {
                // Its labels go back, which also ends its ReplicaSet's back-off.
                it.skips_successor = true;
                self.skip(it, Step::ReplaceFirst, cause);
                if self.scene(plan).is_withdrawn(it) {
                    it.skips_traffic_first = true;
                    self.skip(it, Step::TrafficFirst, cause);
                }
                self.record(it, |record| (record.replaced, record.withdrawn) = (false, false));
            }
            Err(Blocker::Needed) => {
                let now = self.facts.now;
                it.was_needed = true;
                self.record(it, |record| record.begin_return(now));
            }
            Err(Blocker::Denied(read)) => {
                report_denial(&read.to_string(), self.out);
                return self.memory.denied.insert(*read);
            }
            Err(Blocker::Successor) => {
                self.record(it, |record| record.replaced = true);
                // They are read while the successor starts.
                self.memory.target_groups = true;
                relabel::remove(Task::Replace(uid), &pod, vec![TEMPLATE_HASH_LABEL.into()], None, self.facts, self.out);
            }
            Err(Blocker::LastTarget | Blocker::LastPod) => _ = self.traffic.last.awaited.get_or_insert(self.facts.now),
            Err(Blocker::InServices { keys, budgets }) => {
                // Without its labels, the pod is out of its budget's sight.
                if !self.scene(plan).is_withdrawn(it) {
                    if !self.memory.evictions.await_dry_run(&pod, self.facts, self.out) {
                        return false;
                    }
                    self.take(it, plan);
                    self.record(it, |record| (record.withdrawn, record.budgets) = (true, budgets.clone()));
                }
                let sibling = if budgets.is_empty() { None } else { self.ordinary_sibling(it, plan) };
                relabel::remove(Task::Withdraw(uid), &pod, keys.clone(), sibling, self.facts, self.out);
            }
            Err(Blocker::Action(name)) => {
                let holder = self.await_runs(it, plan);
                // A run that has just failed the drain must not be followed by the eviction that it guards.
                let has_failed = self.runs.0.failure.is_some() && !self.facts.horizon.is_forced;
                it.is_prepared = holder.is_none() && !has_failed;
                if let Some(holder) = holder {
                    // Its place in its workload's pace is taken now; otherwise its siblings would prepare to go as well.
                    self.take(it, plan);
                    (*name, it.state) = (holder, PodState::Preparing);
                }
                return it.is_prepared;
            }
            Err(_) => {}
        }
        false
    }

    /// Notes why the pod goes without this step.
    pub fn skip(&mut self, it: &mut Departure, step: Step, cause: &str) {
        let message = format!("{} goes without {step}: {cause}", it.pod.key());
        if step.cause(&mut it.skipped).replace(cause.into()).is_none() {
            self.out.report_on(Some((&*it.pod).into()), Reason::RelabelSkipped, message);
        }
        let record = self.roster.pod_mut(&it.pod.uid);
        record.map(|record| step.cause(&mut record.skipped).replace(brief(cause, CAUSE_BYTES)));
    }

    /// A pod of the same workload that is neither relabelled nor on its way out.
    fn ordinary_sibling(&self, it: &Departure, plan: &Plan) -> Option<PodRef> {
        let scene = self.scene(plan);
        let (workload, ledger) = scene.workload(it).ok()??;
        let (uid, member) = workload.members.iter().find(|(uid, _)| ledger.is_untouched(uid))?;
        Some(PodRef { namespace: it.pod.namespace.clone(), name: member.name.clone(), uid: uid.clone() })
    }

    pub fn await_runs(&mut self, it: &Departure, plan: &Plan) -> Option<String> {
        let mut runs = Runs { memory: self.runs.0, begun: self.runs.1, facts: self.facts, out: self.out };
        runs.await_all(it.runs.0.iter().filter_map(|name| plan.runs.get_key_value(name)))
    }

    /// Evicts the pod, or deletes it if that has been refused and its budget counts no longer.
    fn evict(&mut self, it: &Departure, plan: &Plan) {
        let (pod, grace, evict) = (PodRef::from(&*it.pod), it.how.grace, Task::Evict(it.pod.uid.clone()));
        let (task, effect) = match self.out.tasks.get(&evict).refused && self.out.await_time(it.last.budget) {
            true => (Task::Delete(pod.uid.clone()), Effect::Delete { pod, grace }),
            false => (evict, Effect::Evict { pod, grace }),
        };
        if self.memory.evictions.await_try(&it.pod, &task, self.facts, self.out) {
            if self.facts.is_closed() {
                self.memory.census.add_witness(&it.pod.uid);
            }
            self.let_go(it, plan);
            self.out.start(task, effect);
        }
    }

    /// Counts on the pod no longer, as it is about to be evicted.
    pub fn let_go(&mut self, it: &Departure, plan: &Plan) {
        let ports = gates::ports_left_without_endpoints(it, &self.scene(plan)).into_iter();
        self.traffic
            .last
            .ports_without_endpoints
            .extend(ports.map(|(port, service)| (port, (it.pod.clone(), service))));
        self.take(it, plan);
        if let Some(ledger) = it.workload.as_ref().and_then(|key| self.workloads.pacing.ledgers.get_mut(key)) {
            ledger.dismiss(self.facts.instance_id, &it.pod.uid);
        }
    }

    /// Counts the pod as missing from its workload, if it serves.
    fn take(&mut self, it: &Departure, plan: &Plan) {
        let Some(key) = it.workload.as_ref().filter(|_| self.scene(plan).serves(it)) else { return };
        let (pacing, now) = (&mut *self.workloads.pacing, self.facts.now);
        let is_news =
            pacing.ledgers.get_mut(key).is_some_and(|ledger| ledger.take(self.facts.instance_id, &it.pod.uid, now));
        // A pod that is about to leave its Services may now be the last one, and stay in them.
        if is_news && self.facts.cluster.may_relabel() {
            pacing.wake_waiters(key);
        }
    }

    fn record(&mut self, it: &Departure, change: impl FnOnce(&mut Relabelled)) {
        let (namespace, name, workload) =
            (it.pod.namespace.clone(), it.pod.name.clone(), it.workload.clone().unwrap_or_default());
        if self.facts.karpenter_wants(&it.pod.uid).is_some() && !self.relabelled.contains_key(&it.pod.uid) {
            self.workloads.pacing.note_move(&workload, self.facts.now);
        }
        change(self.relabelled.entry(it.pod.uid.clone()).or_insert(Relabelled {
            namespace,
            name,
            workload,
            since: Some(self.facts.now),
            ..Relabelled::default()
        }));
        self.workloads.pacing.publish_labels(self.facts.instance_id, self.relabelled);
    }
}
