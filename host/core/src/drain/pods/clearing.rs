//! Leaving a pod's eviction to the tool that has asked for it. Where we would evict, the pod is put on record as cleared,
//! and any replica then admits that tool's next try.

use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, Plan};

use super::departure::Departure;
use super::mover::Mover;
use crate::drain::base::{Facts, Reason, Task};
use crate::fleet::Pacing;
use crate::record::{Drainer, PodStatus, Roster};

/// Between dry runs for a cleared pod whose budget seems to allow nothing.
const RECHECK_INTERVAL: Duration = Duration::seconds(2);

impl Mover<'_> {
    /// Whether the pod's eviction is its drainer's to make. Most drainers try again by name, and would take the successor of
    /// a pod that we had evicted if that has the same name.
    pub fn is_left_to_drainer(&self, it: &Departure) -> bool {
        let (facts, uid) = (self.facts, &it.pod.uid);
        let may_have_namesake = !it.pod.controlled_by("Deployment") && facts.now < it.last.order;
        let is_theirs = facts.is_foreign() || it.how.stay || facts.is_asked(uid) && may_have_namesake;
        is_theirs && !self.relabelled.contains_key(uid)
    }

    /// Has a pod that is cleared wait again.
    pub fn take_back(&mut self, it: &mut Departure) {
        if self.roster.cleared.contains_key(&it.pod.uid) {
            withdraw(|uid| *uid == it.pod.uid, self.roster, self.workloads.pacing, self.facts);
            self.out.hurry();
            self.find_state(it);
        }
    }

    /// Clears the pod, unless its budget would refuse the eviction. A successor may open that, and only a refusal starts one.
    pub fn clear(&mut self, it: &Departure, plan: &Plan) {
        let (facts, uid) = (self.facts, &it.pod.uid);
        let is_cleared = self.roster.cleared.contains_key(uid);
        // From then on its eviction may be ours to make.
        self.out.await_time(it.last.order);
        if self.planner.has_budget(&it.pod) && !facts.only_reports() && !facts.is_pod_let_go(&it.pod) {
            self.out.needs().surroundings = true;
            let is_open =
                || facts.cluster.budgets(it.whole()).loaded().is_some_and(|all| all.iter().all(|it| it.allowed > 0));
            let is_refused = self.memory.evictions.refused_since(&it.pod).is_some();
            if is_cleared && !is_refused && is_open() {
                return;
            }
            if self.memory.evictions.await_dry_run(&it.pod, facts, self.out) {
                self.out.tasks.schedule(Task::DryRunEviction(uid.clone()), facts.now + RECHECK_INTERVAL);
            } else if is_refused || !is_cleared {
                return withdraw(|other| other == uid, self.roster, self.workloads.pacing, facts);
            }
        }
        self.let_go(it, plan);
        if self.roster.cleared.insert(uid.clone(), it.workload.clone().unwrap_or_default()).is_none() {
            self.out.hurry();
            if let Some((_, notice)) = facts.ask(uid).filter(|_| !facts.only_reports()) {
                let message = format!("{} may now be evicted by {}", it.pod.key(), Drainer::of(notice));
                self.out.report_on(Some((&*it.pod).into()), Reason::Cleared, message);
            }
        }
    }
}

/// Takes these clearances back, by UID. A pod that is still running gives up its place in its workload's pace.
pub fn withdraw(which: impl Fn(&String) -> bool, roster: &mut Roster, pacing: &mut Pacing, facts: &Facts) {
    for (uid, workload) in roster.cleared.extract_if(.., |uid, _| which(uid)) {
        if has_stopped(&uid, facts) {
            roster.moved = true;
        } else {
            pacing.release(facts.instance_id, &workload, &uid);
        }
    }
}

pub fn has_stopped(uid: &str, facts: &Facts) -> bool {
    facts.pods().is_some_and(|pods| pods.get(uid).is_none_or(|pod| pod.stops_by.is_some()))
}

/// Counts the pods that were admitted, and had stopped before this drain could see them. Names their workloads.
pub fn count_unseen(mover: &mut Mover) -> BTreeSet<String> {
    let (facts, mut workloads) = (mover.facts, BTreeSet::new());
    for (uid, ask, _) in
        facts.all_asks().filter(|(uid, ask, _)| ask.last + facts.longest_hold > facts.now && has_stopped(uid, facts))
    {
        if mover.roster.pods.contains_key(uid) || mover.roster.pods.len() >= mover.planner.batch() {
            continue;
        }
        let (namespace, name) = (ask.namespace.clone(), ask.name.clone());
        if facts.pods().is_some_and(|pods| !pods.contains_key(uid)) {
            let record = PodStatus { namespace, name, stopped: true, gone: true, ..PodStatus::default() };
            mover.roster.pods.insert(uid.clone(), record.into());
        }
        mover.roster.moved = true;
        if let Some(key) = &ask.workload {
            mover.workloads.count_lost(key, uid, ask.last, mover.planner.batch(), mover.out);
            workloads.insert(key.clone());
        }
    }
    workloads
}
