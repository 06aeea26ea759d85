//! Asking one pod to go, and what comes of that.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Plan, Pod, PodPlan};

use super::census::Census;
use crate::drain::instance::Power;
use crate::drain::tasks::LASTING_FAILURES;
use crate::drain::{CachedPod, Context, Effect, Outcome, PodRef, Reason, Task};
use crate::record::Subject;

/// Whether the pod's eviction has been sent, and not answered yet.
pub fn is_evicting(pod: &Pod, cx: &Context) -> bool {
    cx.tasks.get(&Task::Evict(pod.uid.clone())).under_way
}

pub fn is_going(pod: &Pod, cx: &Context) -> bool {
    let accepted = |task: Task| cx.tasks.get(&task).done;
    pod.stops_by.is_some() || accepted(Task::Evict(pod.uid.clone())) || accepted(Task::Delete(pod.uid.clone()))
}

#[derive(Debug, Default)]
pub struct Evictions {
    /// The pods that have been asked to go and are still there, by UID.
    asked: BTreeMap<String, PodRef>,
    /// Refused pods whose budgets were last seen to allow nothing.
    out_of_budget: BTreeSet<String>,
}

impl Evictions {
    /// Sends the pod's eviction, unless one is under way or backing off.
    pub fn evict(&mut self, pod: &CachedPod, how: &PodPlan, census: &mut Census, cx: &mut Context) {
        let task = Task::Evict(pod.uid.clone());
        if cx.tasks.failures(&task) > 0 {
            // Try again the moment that the budget allows, however far the back-off has grown.
            cx.out.needs.surroundings = true;
            if cx.view.surroundings.budgets(&pod.whole()).iter().any(|(_, allowed)| *allowed <= 0) {
                self.out_of_budget.insert(pod.uid.clone());
            } else if self.out_of_budget.remove(&pod.uid) {
                cx.tasks.schedule(task.clone(), cx.now);
            }
        }
        if cx.await_task(&task) {
            if super::is_closed(cx) {
                census.add_witness(&pod.uid);
            }
            self.asked.insert(pod.uid.clone(), PodRef::from(&**pod));
            cx.start(task, Effect::Evict { pod: PodRef::from(&**pod), grace: how.grace });
        }
    }

    /// Evicts, and deletes if that has failed and the plan allows. True once all that has been tried.
    pub fn hasten(
        &mut self,
        plan: &Plan,
        pod: &CachedPod,
        how: &PodPlan,
        census: &mut Census,
        cx: &mut Context,
    ) -> bool {
        let (evict, delete) = (Task::Evict(pod.uid.clone()), Task::Delete(pod.uid.clone()));
        // On a machine that is already down, a deletion buys the pod no grace.
        let bypass = plan.bypass_budgets && cx.power() == Power::On;
        if cx.tasks.failures(&evict) == 0 || !bypass {
            self.evict(pod, how, census, cx);
            return cx.tasks.failures(&evict) > 0;
        }
        cx.start(delete.clone(), Effect::Delete { pod: PodRef::from(&**pod), grace: how.grace });
        cx.tasks.failures(&delete) > 0
    }

    pub fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        let (Task::Evict(uid) | Task::Delete(uid)) = task else { return };
        let Some(pod) = self.asked.get(uid).cloned() else { return };
        let key = pod.key();
        let cause = match outcome {
            Outcome::Done => {
                let refusal = cx.status.clear_setback(Subject::Pod(&key)).unwrap_or_else(|| "eviction failed".into());
                let (reason, message) = match task {
                    Task::Evict(_) => (Reason::Evicted, format!("evicted {key} for a {} notice", cx.status.cause)),
                    _ => (Reason::BudgetBypassed, format!("deleted {key}, as time is short: {refusal}")),
                };
                return cx.report_on(Some(pod), reason, message);
            }
            Outcome::Refused(cause) => cause,
            Outcome::Failed(cause) if cx.tasks.failures(task) >= LASTING_FAILURES => cause,
            _ => return,
        };
        if cx.set_back(Subject::Pod(&key), cause) {
            cx.report_on(Some(pod), Reason::EvictionBlocked, format!("cannot evict {key}: {cause}"));
        }
    }

    pub fn forget_departed(&mut self, pods: &BTreeMap<String, CachedPod>, cx: &mut Context) {
        let tasks = &*cx.tasks;
        let answered =
            |uid: &str| ![Task::Evict, Task::Delete].iter().any(|task| tasks.get(&task(uid.into())).under_way);
        for (uid, pod) in self.asked.extract_if(.., |uid, _| !pods.contains_key(uid) && answered(uid)) {
            self.out_of_budget.remove(&uid);
            cx.status.clear_setback(Subject::Pod(&pod.key()));
        }
        cx.tasks.forget(|task| matches!(task, Task::Evict(uid) | Task::Delete(uid) if !pods.contains_key(uid)));
    }
}
