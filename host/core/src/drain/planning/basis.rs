//! What a plan was made from, to tell when it is out of date.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use ebbtide_sdk::{Drain, HookState, Notice, Plan, Time};

use super::lookups::Shown;
use crate::drain::base::{CachedPod, Facts, Outbox, Seen};
use crate::record::{Roster, RunStatus};

/// What the policies are told besides the facts.
#[derive(Clone, Copy)]
pub struct Sources<'s> {
    pub runs: &'s BTreeMap<String, RunStatus>,
    pub roster: &'s Roster,
    /// The version of what they are told of the other drains.
    pub others: u64,
}

#[derive(Debug)]
pub struct Basis {
    pub at: Time,
    /// While these four differ from what is so, the plan is not acted on.
    pub notices: Vec<Notice>,
    node: Option<String>,
    results: Vec<(String, u32)>,
    pub policies: u64,
    setbacks: BTreeSet<String>,
    /// The fingerprint of each pod, by UID.
    pub pods: BTreeMap<String, u64>,
    /// For each of them that fitted into the batch, whether a budget selects it.
    pub shown_pods: BTreeMap<String, bool>,
    pub batch: usize,
    /// The budgets had not been read, so the plan takes every pod to have none.
    pub lacks_budgets: bool,
    /// The plan is one that every policy has made with the answers to its look-ups, or stands in for such a one.
    pub good: bool,
    pub shown: Shown,
    /// The fingerprint of how far the pods had come.
    progress: u64,
    pub others: u64,
}

/// The notices as the policies see them.
pub fn notices(facts: &Facts) -> Vec<Notice> {
    let mut notices = Vec::from_iter(facts.notices.iter().map(|it| {
        let mut notice = Notice { key: it.key.clone(), instance_id: facts.instance_id.into(), ..it.notice.clone() };
        notice.hook.iter_mut().for_each(|hook| hook.state = it.hook.clone().unwrap_or_default());
        notice
    }));
    notices.sort_by_key(|notice| notice.time);
    notices
}

/// A hook that merely moves on from `checking` changes nothing that a plan rests on.
pub fn essential_notices(facts: &Facts) -> Vec<Notice> {
    let mut notices = notices(facts);
    let hooks = notices.iter_mut().filter_map(|notice| notice.hook.as_mut());
    hooks.filter(|hook| hook.state != HookState::Unrecognised).for_each(|hook| hook.state = HookState::Checking);
    notices
}

fn results(sources: Sources) -> Vec<(String, u32)> {
    sources.runs.iter().filter_map(|(name, run)| Some((name.clone(), run.result.as_ref()?.repeat))).collect()
}

fn progress(sources: Sources, facts: &Facts) -> u64 {
    let mut hasher = DefaultHasher::new();
    for pod in facts.each_pod() {
        (&pod.uid, pod.ready, pod.finished, pod.stops_by.is_some()).hash(&mut hasher);
    }
    for successor in sources.roster.pods.values().filter_map(|pod| pod.successor.as_ref()) {
        (&successor.name, &successor.node, successor.ready).hash(&mut hasher);
    }
    hasher.finish()
}

/// Whether the policies want to hear of each change in the pods and the other drains.
pub fn follows(facts: &Facts) -> bool {
    let wants = |plan: &Plan| plan.follow || plan.hold.is_some() || plan.pods.values().any(|how| how.hold.is_some());
    !facts.state.is_finished() && facts.plan.as_deref().is_some_and(wants)
}

impl Basis {
    pub fn of(drain: &Drain, shown: Shown, lacks_budgets: bool, sources: Sources, facts: &Facts, out: &Outbox) -> Self {
        Self {
            at: facts.now,
            notices: essential_notices(facts),
            node: facts.node().map(|node| node.uid.clone()),
            results: results(sources),
            policies: facts.view.policies,
            setbacks: out.journal.setbacks.keys().cloned().collect(),
            pods: facts.view.pods.into_iter().flatten().map(|(uid, pod)| (uid.clone(), pod.fingerprint())).collect(),
            shown_pods: drain.pods().map(|pod| (pod.uid.clone(), !pod.budgets.is_empty())).collect(),
            batch: super::pods::batch(facts),
            lacks_budgets,
            good: false,
            shown,
            progress: progress(sources, facts),
            others: sources.others,
        }
    }

    /// Whether a plan that was made from this may still be acted on.
    pub fn holds(&self, sources: Sources, facts: &Facts) -> bool {
        // A Node that cannot be read is no news. Asked now, the policies would take it for gone.
        (self.node.as_ref() == facts.node().map(|node| &node.uid) || facts.view.node == Seen::Unknown)
            && self.policies == facts.view.policies
            && self.notices == essential_notices(facts)
            && self.results == results(sources)
    }

    /// Whether it has the pod with the labels and annotations that it has now.
    pub fn has(&self, pod: &CachedPod) -> bool {
        self.pods.get(&pod.uid) == Some(&pod.fingerprint())
    }

    /// Whether a running drain has a setback or a pod that the plan does not know.
    pub fn lacks_details(&self, facts: &Facts, out: &Outbox) -> bool {
        // A pod on its way out has its annotations changed by network plugins, to no end.
        let is_news = |pod: &CachedPod| {
            self.pods.get(&pod.uid).is_none_or(|it| pod.stops_by.is_none() && *it != pod.fingerprint())
        };
        let has_room = |count: usize| self.shown_pods.len() < self.pods.len() && count < self.pods.len();
        facts.is_running
            && (out.journal.setbacks.keys().any(|subject| !self.setbacks.contains(subject))
                || facts.view.pods.is_some_and(|pods| pods.values().any(is_news) || has_room(pods.len())))
    }

    /// Whether something that the policies go by has changed on this node or in a look-up.
    pub fn is_behind(&self, sources: Sources, facts: &Facts) -> bool {
        let moved_on = || facts.is_running && facts.pods().is_some() && self.progress != progress(sources, facts);
        let has_budgets = || {
            facts.pods().is_some()
                && facts.each_pod().next().is_none_or(|it| facts.cluster.budgets(it).loaded().is_some())
        };
        self.shown.is_outdated(facts) || follows(facts) && moved_on() || self.lacks_budgets && has_budgets()
    }

    /// Whether `asked` showed the policies something more. One that has failed on that might have held a pod for it.
    pub fn lacks_news(&self, asked: &Self, facts: &Facts) -> bool {
        !self.shown.has_same_answers(&asked.shown)
            || self.results != asked.results
            || facts.each_pod().any(|pod| pod.stops_by.is_none() && !pod.finished && !self.has(pod))
            || follows(facts) && (self.progress, self.others) != (asked.progress, asked.others)
    }
}
