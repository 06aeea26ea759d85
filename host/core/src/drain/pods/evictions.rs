//! Asking a pod to go, and what comes of that.

use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Pod, Time};

use crate::drain::base::{CachedPod, Effect, Facts, LASTING_FAILURES, Outbox, Outcome, PodRef, Reason, Task};

/// How long an accepted eviction has to show in the watch before the pod is read. An admission webhook can make it a dry run.
const EFFECT_TIMEOUT: Duration = Duration::seconds(5);

#[derive(Debug, Default)]
pub struct Evictions {
    /// The pods that have been asked to go and are still there, by UID.
    asked: BTreeMap<String, Asked>,
}

#[derive(Debug, Default)]
struct Asked {
    pod: PodRef,
    /// Since when it has been refused.
    refused: Option<Time>,
    /// Its budget was last seen to allow nothing.
    out_of_budget: bool,
    /// When the API server last accepted its eviction or deletion.
    accepted: Option<Time>,
    /// That has come to nothing before.
    ineffective: bool,
    dry_run_accepted: Option<Time>,
    /// As of its last try. The pod may have gone by the time of the reply.
    is_let_go: bool,
}

impl Evictions {
    pub fn refused_since(&self, pod: &Pod) -> Option<Time> {
        self.asked.get(&pod.uid)?.refused.filter(|_| pod.stops_by.is_none())
    }

    /// Whether its eviction has been refused while its budget allowed nothing.
    pub fn is_out_of_budget(&self, pod: &Pod) -> bool {
        self.asked.get(&pod.uid).is_some_and(|asked| asked.refused.is_some() && asked.out_of_budget)
    }

    /// True if `task` may be sent now. One that was refused is tried again the moment that the pod's budget allows.
    pub fn await_try(&mut self, pod: &CachedPod, task: &Task, facts: &Facts, out: &mut Outbox) -> bool {
        let asked =
            self.asked.entry(pod.uid.clone()).or_insert_with(|| Asked { pod: (&**pod).into(), ..Asked::default() });
        asked.is_let_go = facts.is_pod_let_go(pod);
        if out.tasks.failures(task) > 0 {
            out.needs().surroundings = true;
            let budgets = facts.cluster.budgets(&pod.whole()).loaded();
            let out_of_budget = budgets.map_or(asked.out_of_budget, |all| all.iter().any(|it| it.allowed <= 0));
            match (std::mem::replace(&mut asked.out_of_budget, out_of_budget), out_of_budget) {
                (true, false) => out.tasks.schedule(task.clone(), facts.now),
                // A successor may open it.
                (false, true) => out.step_again(),
                _ => {}
            }
        }
        out.await_task(task)
    }

    /// Asks for the eviction as a dry run. True once that has been accepted.
    pub fn await_dry_run(&mut self, pod: &CachedPod, facts: &Facts, out: &mut Outbox) -> bool {
        let task = Task::DryRunEviction(pod.uid.clone());
        // An answer that could not be used at once says nothing of the budget now.
        let accepted = self.asked.get_mut(&pod.uid).and_then(|asked| asked.dry_run_accepted.take()) == Some(facts.now);
        if !accepted && self.await_try(pod, &task, facts, out) {
            out.start(task, Effect::DryRunEviction((&**pod).into()));
        }
        accepted
    }

    /// True if a pod that was asked to go has been told to stop.
    pub fn finish(&mut self, task: &Task, outcome: &Outcome, facts: &Facts, out: &mut Outbox) -> bool {
        let (Task::Evict(uid) | Task::Delete(uid) | Task::DryRunEviction(uid)) = task else { return false };
        let Some(asked) = self.asked.get_mut(uid) else { return false };
        match outcome {
            Outcome::Done if matches!(task, Task::DryRunEviction(_)) => {
                (asked.refused, asked.dry_run_accepted) = (None, Some(facts.now));
                out.clear_setback(&asked.pod.key());
            }
            Outcome::Done => {
                asked.accept(matches!(task, Task::Evict(_)), facts, out);
                return true;
            }
            Outcome::Refused(cause) => asked.refuse(cause, out),
            Outcome::Failed(cause) if out.tasks.failures(task) >= LASTING_FAILURES => asked.report(cause, out),
            _ => {}
        }
        false
    }

    /// Forgets the pods that have gone, and notes in `moved` that one has stopped. Takes an eviction that has come to
    /// nothing for a refusal, and gives the UIDs of those pods.
    pub fn follow(&mut self, pods: &BTreeMap<String, CachedPod>, moved: &mut bool, out: &mut Outbox) -> Vec<String> {
        let mut still_running = Vec::new();
        self.asked.retain(|uid, asked| {
            let pod = pods.get(uid);
            let tasks = || [Task::Evict, Task::Delete, Task::DryRunEviction, Task::ReadPod].map(|it| it(uid.clone()));
            // A call whose reply was lost may have stopped it too.
            *moved |= pod.is_none_or(|pod| pod.stops_by.is_some());
            if pod.is_none() && !tasks().iter().any(|task| out.tasks.is_under_way(task)) {
                tasks().iter().for_each(|task| out.tasks.remove(task));
                out.clear_setback(&asked.pod.key());
                return false;
            }
            let runs_on = pod.is_some_and(|pod| pod.stops_by.is_none() && !pod.finished);
            let is_late = runs_on && asked.accepted.is_some_and(|at| out.await_time(at + EFFECT_TIMEOUT));
            // On the word of a watch that is only late, a sibling would be evicted beside this pod.
            if is_late && out.await_running(&asked.pod) {
                let cause = "the API server accepted the eviction, but the pod is not terminating";
                for task in Vec::from_iter(tasks().into_iter().take(2).filter(|task| out.tasks.is_done(task))) {
                    out.end(&task, &Outcome::Refused(cause.into()));
                }
                (asked.accepted, asked.ineffective) = (None, true);
                asked.refuse(cause, out);
                still_running.push(uid.clone());
            }
            true
        });
        still_running
    }
}

impl Asked {
    fn accept(&mut self, evicted: bool, facts: &Facts, out: &mut Outbox) {
        self.accepted = Some(facts.now);
        if self.ineffective && evicted {
            return;
        }
        self.refused = None;
        let key = self.pod.key();
        let refusal = out.clear_setback(&key).unwrap_or_else(|| "eviction failed".into());
        let why = if self.is_let_go { "it is let go" } else { "time is short" };
        let (reason, message) = match evicted {
            true if facts.is_foreign() => (Reason::Evicted, format!("evicted {key}, as the draining tool has asked")),
            true => (Reason::Evicted, format!("evicted {key} for a {} notice", facts.cause)),
            false => (Reason::BudgetBypassed, format!("deleted {key}, as {why}: {refusal}")),
        };
        out.report_on(Some(self.pod.clone()), reason, message);
    }

    fn refuse(&mut self, cause: &str, out: &mut Outbox) {
        self.refused.get_or_insert(out.now);
        self.report(cause, out);
    }

    fn report(&self, cause: &str, out: &mut Outbox) {
        let key = self.pod.key();
        if out.set_back(&key, cause) {
            out.report_on(Some(self.pod.clone()), Reason::EvictionBlocked, format!("cannot evict {key}: {cause}"));
        }
    }
}
