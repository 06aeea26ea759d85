//! What the policies have asked to read, and whether their plan has seen it.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use ebbtide_sdk::{Duration, Found, Map, Object, Query, Time};

use super::{Context, Lookup, certainty};
use crate::lookup;

/// An answer usually takes milliseconds. Only after this long does the drain say that it is held.
const QUIET_TIMEOUT: Duration = Duration::seconds(2);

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
fn queries<'c>(cx: &'c Context) -> &'c [Query] {
    let plan = cx.status.plan.as_ref().filter(|_| cx.state().is_open() && !cx.state().is_finished());
    plan.map_or(&[], |plan| &plan.lookups)
}

impl Shown {
    /// What there is to show now.
    pub fn current(cx: &Context) -> Self {
        let cluster = cx.view.surroundings;
        let answers = queries(cx).iter().filter_map(|query| Some((query.clone(), cluster.look_up(query)?.ok()?)));
        let mut shown = Self { answers: answers.collect(), ..Self::default() };
        let here = cx.pods().into_iter().flat_map(BTreeMap::values).map(|pod| &pod.namespace);
        for name in std::collections::BTreeSet::from_iter(here.chain(cx.status.pods.values().map(|pod| &pod.namespace)))
        {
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
    pub fn is_outdated(&self, cx: &Context) -> bool {
        let cluster = cx.view.surroundings;
        let differs = |query: &Query| match cluster.look_up(query) {
            Some(Ok(new)) => !self.answer(query).is_some_and(|old| Arc::ptr_eq(old, &new) || *old == new),
            _ => false,
        };
        let relabelled = |name: &String| match cluster.namespace_labels(name) {
            Lookup::Loaded(Some(labels)) => self.namespaces.get(name) != Some(&labels),
            _ => false,
        };
        queries(cx).iter().any(differs)
            || cx.status.is_running() && self.namespaces.keys().chain(&self.unread).any(relabelled)
    }
}

/// The first look-up that the plan has not seen, or that can no longer be trusted.
pub fn missing(cx: &Context) -> Option<Missing> {
    queries(cx).iter().find_map(|query| {
        let error = match cx.view.surroundings.look_up(query) {
            Some(Ok(_)) if cx.planner.shown().is_some_and(|shown| shown.answer(query).is_some()) => return None,
            answer => answer.and_then(Result::err),
        };
        Some(Missing { what: lookup::describe(query), error })
    })
}

/// Whether all that the policies will want to see has been read.
pub fn are_loaded(cx: &Context) -> bool {
    let cluster = cx.view.surroundings;
    let pod = cx.pods().and_then(|pods| pods.values().next());
    queries(cx).iter().all(|query| cluster.look_up(query).is_some())
        && pod.is_none_or(|pod| cluster.namespace_labels(&pod.namespace) != Lookup::Loading)
}

/// Whether the plan was made without the labels of a namespace that is still loading.
pub fn lacks_namespaces(cx: &Context) -> bool {
    let is_loading = |name: &String| cx.view.surroundings.namespace_labels(name) == Lookup::Loading;
    cx.planner.shown().is_some_and(|shown| shown.unread.iter().any(is_loading))
}

/// The look-up for which the drain is held: one that has failed, or is long in coming.
pub fn await_overdue(cx: &mut Context) -> Option<Missing> {
    let missing = missing(cx);
    cx.shared.unanswered = missing.as_ref().map(|_| cx.shared.unanswered.unwrap_or(cx.now));
    let since = cx.shared.unanswered.unwrap_or(Time::MAX);
    missing.filter(|missing| missing.error.is_some() || cx.await_time(since + QUIET_TIMEOUT))
}

/// True if the plan may be acted on. One that lacks an answer may be only under a brake, or if AWS is about to act.
pub fn await_answers(cx: &mut Context) -> bool {
    missing(cx).is_none() || cx.hold.is_some() || certainty::await_imminence(cx)
}

pub fn declare_needs(cx: &mut Context) {
    cx.out.needs.lookups = queries(cx).to_vec();
}
