//! In a roll, pods move only while the other nodes can take them all. A node that is Ready may still have a start-up
//! taint, or be in another zone than a pod's volume.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Plan, Pod, Time};

use super::{Step, departure, request};
use crate::drain::wait::Wait;
use crate::drain::{Context, Effect, Outcome, Task, rolls};

/// How long an answer counts. Halfway through, it is asked for again.
const VALIDITY: Duration = Duration::seconds(20);
/// Between two searches while a pod has nowhere to go.
const RETRY_INTERVAL: Duration = Duration::seconds(2);

#[derive(Debug, Default)]
pub struct Await {
    /// The pods of the search that is under way.
    asked: Option<BTreeSet<String>>,
    answered: Option<Search>,
    /// Why the last search failed, if it did.
    error: Option<String>,
    /// Since when the pods have waited, by the drain's clock, which stands still in a pause.
    since: Option<Time>,
}

#[derive(Debug)]
struct Search {
    at: Time,
    /// By UID.
    pods: BTreeSet<String>,
    stranded: BTreeMap<String, String>,
}

/// Whether the pod serves, and its going calls for a successor that has no node yet.
fn needs_room(pod: &Pod, plan: &Plan, cx: &Context) -> bool {
    let has_successor = cx.status.relabelled.get(&pod.uid).is_some_and(|record| record.replaced);
    let is_replaced = pod.controller.is_some() && !pod.controlled_by("DaemonSet") && !request::is_pinned(pod, cx);
    pod.ready && pod.stops_by.is_none() && is_replaced && !has_successor && departure(plan, pod).is_some()
}

impl Step for Await {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let timeout = plan.roll.as_ref()?.room_timeout.filter(|timeout| *timeout != Duration::ZERO)?;
        let pods = cx.pods()?.values().filter(|pod| needs_room(pod, plan, cx));
        let pods = BTreeMap::from_iter(pods.map(|pod| (&pod.uid, &**pod)));
        if pods.is_empty() || rolls::termination_brings_room(plan) {
            self.since = None;
            return None;
        }
        let search = self.answered.as_ref().filter(|it| pods.keys().all(|uid| it.pods.contains(*uid)));
        let stranded = search.into_iter().flat_map(|it| &it.stranded).find(|(uid, _)| pods.contains_key(uid));
        let stranded = stranded.map(|(uid, cause)| (pods[uid].key(), cause.clone()));
        let interval = if stranded.is_some() { RETRY_INTERVAL } else { Duration::millis(VALIDITY.as_millis() / 2) };
        if search.is_none_or(|it| cx.await_time(it.at + interval)) && cx.await_task(&Task::FindRoom) {
            let (node, pods) = (cx.node()?.name.clone(), BTreeSet::from_iter(pods.keys().map(|uid| (*uid).clone())));
            self.asked = Some(pods.clone());
            cx.start(Task::FindRoom, Effect::FindRoom { node, pods });
        }
        if stranded.is_none() && search.is_some_and(|it| !cx.await_time(it.at + VALIDITY)) {
            self.since = None;
            return None;
        }
        let since = *self.since.get_or_insert(cx.now - cx.status.extended);
        let trouble = match (&stranded, &self.error) {
            (Some((pod, cause)), _) => Some(format!("{pod} has nowhere to go after {timeout}: {cause}")),
            (None, Some(error)) => Some(format!("cannot tell whether the pods have somewhere to go: {error}")),
            (None, None) => None,
        };
        if trouble.is_some() && cx.await_time(since + cx.status.extended + timeout) {
            cx.status.failure = cx.status.failure.take().or(trouble);
        }
        Some(Wait::Room(stranded))
    }

    fn finish(&mut self, task: &Task, outcome: &Outcome, cx: &mut Context) {
        let Some(pods) = self.asked.take_if(|_| *task == Task::FindRoom) else { return };
        match outcome {
            Outcome::Stranded(stranded) => {
                (self.answered, self.error) = (Some(Search { at: cx.now, pods, stranded: stranded.clone() }), None);
            }
            Outcome::Failed(error) | Outcome::Refused(error) => self.error = Some(error.clone()),
            _ => {}
        }
    }

    fn restart(&mut self, _: &mut Context) {
        *self = Self::default();
    }
}
