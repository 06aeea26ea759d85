//! In a roll, pods move only while the other nodes can take them all. A node that is Ready may still have a start-up
//! taint, or be in another zone than a pod's volume.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, Pod, Time};

use crate::drain::base::{Effect, Facts, Outbox, Outcome, Task, Wait};

/// How long an answer counts. Halfway through, it is asked for again.
const VALIDITY: Duration = Duration::seconds(20);
/// Between two searches while a pod has nowhere to go.
const RETRY_INTERVAL: Duration = Duration::seconds(2);

#[derive(Debug, Default)]
pub struct Room {
    /// The pods of the search that is under way.
    asked: Option<BTreeSet<String>>,
    answered: Option<Search>,
    /// Why the last search failed, if it did.
    error: Option<String>,
    /// Since when the pods have waited, by the drain's clock.
    since: Option<Time>,
}

#[derive(Debug)]
struct Search {
    at: Time,
    /// By UID.
    pods: BTreeSet<String>,
    stranded: BTreeMap<String, String>,
}

impl Room {
    /// Awaits room for these pods, by UID. After `timeout`, says in `failure` why there is none.
    pub fn await_it(
        &mut self,
        pods: &BTreeMap<&String, &Pod>,
        timeout: Duration,
        failure: &mut Option<String>,
        facts: &Facts,
        out: &mut Outbox,
    ) -> Option<Wait> {
        if pods.is_empty() {
            self.since = None;
            return None;
        }
        let search = self.answered.as_ref().filter(|it| pods.keys().all(|uid| it.pods.contains(*uid)));
        let stranded = search.into_iter().flat_map(|it| &it.stranded).find(|(uid, _)| pods.contains_key(uid));
        let stranded = stranded.map(|(uid, cause)| (pods[uid].key(), cause.clone()));
        let interval = if stranded.is_some() { RETRY_INTERVAL } else { Duration::millis(VALIDITY.as_millis() / 2) };
        if search.is_none_or(|it| out.await_time(it.at + interval)) && out.await_task(&Task::FindRoom) {
            let (node, pods) = (facts.node()?.name.clone(), BTreeSet::from_iter(pods.keys().map(|uid| (*uid).clone())));
            self.asked = Some(pods.clone());
            out.start(Task::FindRoom, Effect::FindRoom { node, pods });
        }
        if stranded.is_none() && search.is_some_and(|it| !out.await_time(it.at + VALIDITY)) {
            self.since = None;
            return None;
        }
        let since = *self.since.get_or_insert(facts.clock());
        let trouble = match (&stranded, &self.error) {
            (Some((pod, cause)), _) => Some(format!("{pod} has nowhere to go after {timeout}: {cause}")),
            (None, Some(error)) => Some(format!("cannot tell whether the pods have somewhere to go: {error}")),
            (None, None) => None,
        };
        if trouble.is_some() && out.await_time(since + facts.extended + timeout) {
            *failure = failure.take().or(trouble);
        }
        Some(stranded.map_or(Wait::Room, |(pod, cause)| Wait::NoRoom { pod, cause }))
    }

    pub fn finish(&mut self, outcome: &Outcome, facts: &Facts) {
        let Some(pods) = self.asked.take() else { return };
        match outcome {
            Outcome::Stranded(stranded) => {
                (self.answered, self.error) = (Some(Search { at: facts.now, pods, stranded: stranded.clone() }), None);
            }
            Outcome::Failed(error) | Outcome::Refused(error) => self.error = Some(error.clone()),
            _ => {}
        }
    }
}
