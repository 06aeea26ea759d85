//! Asking one pod to go, and what comes of that.

#[allow(unused_imports)]
use super::prelude::*;
use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Pod, PodPlan, Time};

use super::census::Census;
use super::handover;

/// How long an accepted eviction has to show as a `deletionTimestamp`. An admission webhook can make it a dry run.
const EFFECT_TIMEOUT: Duration = Duration::seconds(5);

/// Whether the pod's eviction has been sent, and not answered yet.
pub fn is_evicting(pod: &Pod, cx: &Context) -> bool {
    cx.out.tasks.get(&Task::Evict(pod.uid.clone())).under_way
}

/// Whether it is terminating, or has just been told to.
pub fn is_going(pod: &Pod, cx: &Context) -> bool {
    let accepted = |task: Task| cx.out.tasks.get(&task).done;
    pod.stops_by.is_some() || accepted(Task::Evict(pod.uid.clone())) || accepted(Task::Delete(pod.uid.clone()))
}

#[derive(Debug, Default)]
pub struct Evictions {
    /// The pods that have been asked to go and are still there, by UID.
    asked: BTreeMap<String, Asked>,
}

#[derive(Debug)]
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
}

impl Evictions {
    pub fn refused_since(&self, pod: &Pod) -> Option<Time> {
        self.asked.get(&pod.uid)?.refused.filter(|_| pod.stops_by.is_none())
    }

    /// Whether its eviction has been refused while its budget allowed nothing.
    pub fn is_out_of_budget(&self, pod: &Pod) -> bool {
        self.asked.get(&pod.uid).is_some_and(|asked| asked.refused.is_some() && asked.out_of_budget)
    }

    /// Notes that the pod is being asked, and has a refused `task` tried again the moment that its budget allows.
    fn prepare(&mut self, pod: &CachedPod, task: &Task, cx: &mut Context) {
        let new = || Asked {
            pod: (&**pod).into(),
            refused: None,
            out_of_budget: false,
            accepted: None,
            dry_run_accepted: None,
            ineffective: false,
        };
        let asked = self.asked.entry(pod.uid.clone()).or_insert_with(new);
        if cx.out.tasks.failures(task) > 0 {
            cx.out.output.needs.surroundings = true;
            let budgets = cx.view.surroundings.budgets(&pod.whole()).loaded();
            let out_of_budget = budgets.map_or(asked.out_of_budget, |all| all.iter().any(|it| it.allowed <= 0));
            match (std::mem::replace(&mut asked.out_of_budget, out_of_budget), out_of_budget) {
                (true, false) => cx.out.tasks.schedule(task.clone(), cx.now),
                // A successor may open it.
                (false, true) => cx.out.step_again(),
                _ => {}
            }
        }
    }

    /// Asks for the eviction as a dry run. True once that has been accepted.
    pub fn await_rehearsal(&mut self, pod: &CachedPod, cx: &mut Context) -> bool {
        let task = Task::Rehearse(pod.uid.clone());
        if cx.out.tasks.get(&task).done {
            cx.out.tasks.forget(|other| *other == task);
            // An answer that could not be used at once says nothing of the budget now.
            if self.asked.get(&pod.uid).is_some_and(|asked| asked.dry_run_accepted == Some(cx.now)) {
                return true;
            }
        }
        self.prepare(pod, &task, cx);
        cx.out.start(task, Effect::Rehearse((&**pod).into()));
        false
    }

    /// Sends the pod's eviction, unless one is under way or backing off.
    pub fn evict(&mut self, pod: &CachedPod, how: &PodPlan, census: &mut Census, cx: &mut Context) {
        let task = Task::Evict(pod.uid.clone());
        self.prepare(pod, &task, cx);
        if cx.out.await_task(&task) {
            if cx.facts.is_closed() {
                census.add_witness(&pod.uid);
            }
            handover::take(pod, cx);
            cx.out.start(task, Effect::Evict { pod: (&**pod).into(), grace: how.grace });
        }
    }

    /// Evicts, and with `bypass` deletes if that has been refused. True once all that has been tried.
    pub fn hasten(
        &mut self,
        pod: &CachedPod,
        how: &PodPlan,
        bypass: bool,
        census: &mut Census,
        cx: &mut Context,
    ) -> bool {
        let (evict, delete) = (Task::Evict(pod.uid.clone()), Task::Delete(pod.uid.clone()));
        if !(bypass && cx.out.tasks.get(&evict).refused) {
            self.evict(pod, how, census, cx);
            return cx.out.tasks.failures(&evict) > 0;
        }
        handover::take(pod, cx);
        cx.out.start(delete.clone(), Effect::Delete { pod: PodRef::from(&**pod), grace: how.grace });
        cx.out.tasks.failures(&delete) > 0
    }

    pub fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        let (Task::Evict(uid) | Task::Delete(uid) | Task::Rehearse(uid)) = task else { return };
        let Some(asked) = self.asked.get_mut(uid) else { return };
        match outcome {
            Outcome::Done if matches!(task, Task::Rehearse(_)) => {
                (asked.refused, asked.dry_run_accepted) = (None, Some(cx.now));
                cx.out.clear_setback(&asked.pod.key());
            }
            Outcome::Done => asked.accept(task, cx),
            Outcome::Refused(cause) => asked.refuse(cause, cx),
            Outcome::Failed(cause) if cx.out.tasks.failures(task) >= LASTING_FAILURES => asked.report(cause, cx),
            _ => {}
        }
    }

    /// Forgets the pods that have gone, and takes an eviction that has come to nothing for a refusal.
    pub fn follow(&mut self, pods: &BTreeMap<String, CachedPod>, cx: &mut Context) {
        self.asked.retain(|uid, asked| {
            let tasks = [Task::Evict(uid.clone()), Task::Delete(uid.clone())];
            let pod = pods.get(uid);
            // A call whose reply was lost may have stopped it too.
            cx.status.roster.moved |= pod.is_none_or(|pod| pod.stops_by.is_some());
            if pod.is_none() && !tasks.iter().any(|task| cx.out.tasks.get(task).under_way) {
                cx.out.clear_setback(&asked.pod.key());
                return false;
            }
            let runs_on = pod.is_some_and(|pod| pod.stops_by.is_none() && !pod.finished);
            if asked.accepted.take_if(|at| runs_on && cx.out.await_time(*at + EFFECT_TIMEOUT)).is_some() {
                let cause = "the API server accepted the eviction, but the pod is not terminating";
                for task in tasks.iter().filter(|task| cx.out.tasks.get(task).done).cloned().collect::<Vec<_>>() {
                    cx.out.tasks.end(&task, &Outcome::Refused(cause.into()), cx.now);
                }
                asked.ineffective = true;
                if let Some(key) = pod.and_then(|pod| pod.workload()) {
                    cx.fleet.pacing.release(cx.instance_id, &key, uid);
                }
                asked.refuse(cause, cx);
            }
            true
        });
        cx.out.tasks.forget(|task| matches!(task, Task::Evict(uid) | Task::Delete(uid) | Task::Rehearse(uid) if !pods.contains_key(uid)));
    }
}

impl Asked {
    fn accept(&mut self, task: &Task, cx: &mut Context) {
        (self.accepted, cx.status.roster.moved) = (Some(cx.now), true);
        if cx.facts.power == Power::On {
            let driver = DrivenBy::current(cx.status, cx.facts.first_started);
            (cx.status.driven_by, cx.status.accounted) = (Some(driver), false);
        }
        let (key, evicted) = (self.pod.key(), matches!(task, Task::Evict(_)));
        if self.ineffective && evicted {
            return;
        }
        self.refused = None;
        let refusal = cx.out.clear_setback(&key).unwrap_or_else(|| "eviction failed".into());
        let pod = cx.facts.pods().and_then(|pods| pods.get(&self.pod.uid));
        let why = if pod.is_some_and(|pod| cx.facts.is_pod_let_go(pod)) { "it is let go" } else { "time is short" };
        let (reason, message) = match evicted {
            true => (Reason::Evicted, format!("evicted {key} for a {} notice", cx.status.cause)),
            false => (Reason::BudgetBypassed, format!("deleted {key}, as {why}: {refusal}")),
        };
        cx.out.report_on(Some(self.pod.clone()), reason, message);
    }

    fn refuse(&mut self, cause: &str, cx: &mut Context) {
        self.refused.get_or_insert(cx.now);
        self.report(cause, cx);
    }

    fn report(&self, cause: &str, cx: &mut Context) {
        let key = self.pod.key();
        if cx.out.set_back(&key, cause) {
            cx.out.report_on(Some(self.pod.clone()), Reason::EvictionBlocked, format!("cannot evict {key}: {cause}"));
        }
    }
}
