//! Replacing a Deployment's only pod first, by scaling it to two and back.

use std::collections::BTreeSet;

use ebbtide_sdk::{Plan, Pod};

use super::Step;
use crate::drain::wait::Wait;
use crate::drain::{CachedPod, Context, Effect, Outcome, Task};

/// `NAMESPACE/NAME` of the pod's Deployment.
pub fn deployment(pod: &Pod) -> Option<String> {
    let controller = pod.controller.as_ref().filter(|controller| controller.kind == "Deployment")?;
    Some(format!("{}/{}", pod.namespace, controller.name))
}

/// Scales Deployments up, for the step that evicts their pods.
#[derive(Debug, Default)]
pub struct Surges {
    /// Those that the daemon may not scale.
    refused: BTreeSet<String>,
}

impl Surges {
    /// Scales the pod's Deployment up. True once the second pod is available, or there will be none.
    pub fn await_successor(&self, pod: &CachedPod, cx: &mut Context) -> bool {
        let Some(name) = deployment(pod) else { return true };
        let task = Task::Surge(name.clone());
        if cx.tasks.get(&task).done || self.refused.contains(&name) {
            return true;
        }
        cx.status.surges.insert(name.clone());
        let undoing = cx.tasks.get(&Task::Unsurge(name.clone())).under_way;
        if cx.await_record(|stored| stored.surges.contains(&name)) && !undoing {
            cx.start(task, Effect::Surge { deployment: name, pod: Box::new(pod.whole()) });
        }
        false
    }

    pub fn refuse(&mut self, deployment: &str, cx: &mut Context) {
        cx.status.surges.remove(deployment);
        self.refused.insert(deployment.into());
    }
}

/// Scales these of our Deployments back.
pub fn scale_back(which: impl Fn(&str) -> bool, cx: &mut Context) {
    for deployment in cx.status.surges.clone().into_iter().filter(|name| which(name)) {
        let surge = Task::Surge(deployment.clone());
        if !cx.tasks.get(&surge).under_way {
            cx.tasks.forget(|task| *task == surge);
            cx.start(Task::Unsurge(deployment.clone()), Effect::Unsurge { deployment });
        }
    }
}

/// Scales back whatever is left when draining is over.
#[derive(Debug, Default)]
pub struct ScaleBack;

impl Step for ScaleBack {
    fn poll(&mut self, _: &Plan, cx: &mut Context) -> Option<Wait> {
        scale_back(|_| true, cx);
        None
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        if let (Task::Unsurge(deployment), Outcome::Done) = (task, outcome) {
            cx.status.surges.remove(deployment);
        }
    }
}
