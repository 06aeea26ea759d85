//! What the policies have asked to read, and whether their plan has seen it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use ebbtide_sdk::{Found, Map, Object, Query};

use crate::drain::base::{Facts, Lookup};
use crate::lookup;
use crate::record::Roster;

/// What a plan was shown.
#[derive(Debug, Default)]
pub struct Shown {
    answers: Vec<(Query, Arc<[Object]>)>,
    pub namespaces: BTreeMap<String, Map>,
    /// The namespaces that could not be shown.
    unread: Vec<String>,
}

/// A look-up that the plan is without.
#[derive(Clone, Debug, PartialEq)]
pub struct Missing {
    pub what: String,
    /// Why it will not come, if that is known.
    pub error: Option<String>,
}

impl Display for Missing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => write!(f, "a policy cannot read {}: {error}", self.what),
            None => write!(f, "a policy has yet to read {}", self.what),
        }
    }
}

/// The plan's look-ups. A drain that has finished needs none.
pub fn queries<'f>(facts: &'f Facts) -> &'f [Query] {
    let plan = facts.plan.as_ref().filter(|_| facts.is_unfinished());
    plan.map_or(&[], |plan| &plan.lookups)
}

impl Shown {
    /// What there is to show now.
    pub fn current(roster: &Roster, facts: &Facts) -> Self {
        let cluster = facts.cluster;
        let answers = queries(facts).iter().filter_map(|query| Some((query.clone(), cluster.look_up(query)?.ok()?)));
        let mut shown = Self { answers: answers.collect(), ..Self::default() };
        let here = facts.each_pod().map(|pod| &pod.namespace);
        for name in BTreeSet::from_iter(here.chain(roster.pods.values().map(|pod| &pod.namespace))) {
            match cluster.namespace_labels(name) {
                Lookup::Loaded(Some(labels)) => _ = shown.namespaces.insert(name.clone(), labels),
                Lookup::Loaded(None) | Lookup::Loading | Lookup::Denied => shown.unread.push(name.clone()),
            }
        }
        shown
    }

    pub fn found(&self) -> Vec<Found> {
        self.answers.iter().map(|(query, objects)| Found { query: query.clone(), objects: objects.to_vec() }).collect()
    }

    fn answer(&self, query: &Query) -> Option<&Arc<[Object]>> {
        self.answers.iter().find(|(asked, _)| asked == query).map(|(_, objects)| objects)
    }

    pub fn answers_all(&self, queries: &[Query]) -> bool {
        queries.iter().all(|query| self.answer(query).is_some())
    }

    /// Whether `later` says nothing else of the look-ups and namespaces than this does.
    pub fn has_same_answers(&self, later: &Self) -> bool {
        later.answers.iter().all(|(query, objects)| self.answer(query) == Some(objects))
            && later.namespaces.iter().all(|(name, labels)| self.namespaces.get(name) == Some(labels))
    }

    /// Whether an answer or a namespace's labels have come, or have changed.
    pub fn is_outdated(&self, facts: &Facts) -> bool {
        let cluster = facts.cluster;
        let differs = |query: &Query| match cluster.look_up(query) {
            Some(Ok(new)) => !self.answer(query).is_some_and(|old| Arc::ptr_eq(old, &new) || *old == new),
            _ => false,
        };
        let relabelled = |name: &String| match cluster.namespace_labels(name) {
            Lookup::Loaded(Some(labels)) => self.namespaces.get(name) != Some(&labels),
            _ => false,
        };
        queries(facts).iter().any(differs)
            || facts.is_running && self.namespaces.keys().chain(&self.unread).any(relabelled)
    }

    /// Whether it lacks the labels of a namespace that is still loading.
    pub fn lacks_namespaces(&self, facts: &Facts) -> bool {
        self.unread.iter().any(|name| facts.cluster.namespace_labels(name) == Lookup::Loading)
    }
}

/// The first of the plan's look-ups that it was not shown, or that can no longer be trusted.
pub fn missing(shown: Option<&Shown>, facts: &Facts) -> Option<Missing> {
    queries(facts).iter().find_map(|query| {
        let error = match facts.cluster.look_up(query) {
            Some(Ok(_)) if shown.is_some_and(|shown| shown.answer(query).is_some()) => return None,
            answer => answer.and_then(Result::err),
        };
        Some(Missing { what: lookup::describe(query), error })
    })
}

/// Whether all that the policies will want to see has been read.
pub fn are_loaded(facts: &Facts) -> bool {
    (facts.view.pods.is_some() || facts.node().is_none())
        && queries(facts).iter().all(|query| facts.cluster.look_up(query).is_some())
        && facts.each_pod().next().is_none_or(|pod| facts.cluster.namespace_labels(&pod.namespace) != Lookup::Loading)
}
