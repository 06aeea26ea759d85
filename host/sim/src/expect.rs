//! `[expect]`: what a scenario says should happen, held against what did.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Duration, HookResult};
use serde::{Deserialize, Serialize};

use super::scenario::{Flaw, Scenario, one_of, table};
use super::story::{Bar, Ending, Kind, NodeStory, Story, Verdict, word};

table! {
    /// `docs/reference/scenarios.md` explains every key.
    Expect {
        phase: Option<String> = None,
        within: Option<Duration> = None,
        not_before: Option<Duration> = None,
        order: Option<Vec<String>> = None,
        one_at_a_time: Option<Vec<String>> = None,
        stay: Option<Vec<String>> = None,
        bypassed: Option<Vec<String>> = None,
        graceful: Option<bool> = None,
        hook: Option<HookResult> = None,
        runs: Option<Vec<String>> = None,
        events: Option<Vec<String>> = None,
        max_together: Option<usize> = None,
        least_ready: Option<BTreeMap<String, u32>> = None,
    }
}

/// What happened instead, if anything.
type Found = Option<String>;

fn bars(node: &NodeStory, kind: Kind) -> impl Iterator<Item = &Bar> {
    node.bars.iter().filter(move |bar| bar.kind == kind)
}

fn pods<'a>(node: &'a NodeStory, names: &'a [String]) -> impl Iterator<Item = &'a Bar> {
    bars(node, Kind::Pod).filter(|bar| names.contains(&bar.table))
}

fn exactly<'a>(wanted: impl Iterator<Item = &'a String>, found: impl Iterator<Item = &'a Bar>) -> Found {
    let found: BTreeSet<&String> = found.map(|bar| &bar.table).collect();
    (found != wanted.collect()).then(|| format!("it is {:?}", Vec::from_iter(found)))
}

fn order(names: &[String], node: &NodeStory) -> Found {
    // A DaemonSet's pod comes straight back, and its successor has no place in the order.
    let sibling_leaves = |pod: &Bar| pods(node, names).any(|other| other.table == pod.table && !other.stays);
    let pods = |names| pods(node, names).filter(|pod| !pod.stays || !sibling_leaves(pod));
    if let Some(pod) = pods(names).find(|pod| pod.start.is_none() && pod.outcome != Ending::Finished) {
        return Some(format!("{} is never told to stop", pod.name));
    }
    (1..names.len()).find_map(|split| {
        let (earlier, later) = names.split_at(split);
        pods(later).find_map(|next| {
            let start = next.start?;
            let left = pods(earlier).find(|pod| pod.end.is_none_or(|end| end > start))?;
            Some(format!("{} is told to stop before {} has gone", next.name, left.name))
        })
    })
}

fn one_at_a_time(names: &[String], node: &NodeStory) -> Found {
    pods(node, names).find_map(|pod| {
        let start = pod.start?;
        let other = pods(node, names).find(|other| !std::ptr::eq(*other, pod) && other.covers(start))?;
        Some(format!("{} and {} stop together", other.name, pod.name))
    })
}

fn graceful(wanted: bool, node: &NodeStory) -> Found {
    match bars(node, Kind::Pod).find(|pod| pod.outcome == Ending::Killed) {
        Some(pod) => wanted.then(|| format!("{} goes down with the instance", pod.name)),
        None => (!wanted).then(|| "every pod stops in time".into()),
    }
}

fn hook(wanted: &HookResult, node: &NodeStory) -> Found {
    match bars(node, Kind::Hook).find(|hook| word(hook.outcome) != wanted.as_str()) {
        Some(hook) => Some(format!("it is {}", word(hook.outcome))),
        None => bars(node, Kind::Hook).next().is_none().then(|| "there is no hook".into()),
    }
}

fn together(limit: usize, node: &NodeStory, story: &Story) -> Found {
    let at = node.started?;
    let draining = |other: &&NodeStory| {
        other.started.is_some_and(|started| started <= at) && other.finished.is_none_or(|finished| at < finished)
    };
    let count = story.nodes.iter().filter(draining).count();
    (count > limit).then(|| format!("it starts at {} as one of {count}", story.clock(at)))
}

fn least_ready(wanted: &BTreeMap<String, u32>, story: &Story) -> Verdict {
    let short =
        story.workloads.iter().filter(|it| it.tables.iter().any(|name| wanted.get(name) > Some(&it.lowest_ready)));
    let found: Vec<String> = short.map(|it| format!("{} falls to {}", it.name, it.lowest_ready)).collect();
    Verdict { key: "least_ready", holds: found.is_empty(), found }
}

/// Nothing if the key is not set.
fn judge<T>(
    key: &'static str,
    wanted: &Option<T>,
    story: &Story,
    rule: impl Fn(&T, &NodeStory) -> Found,
) -> Option<Verdict> {
    let wanted = wanted.as_ref()?;
    let noticed = story.nodes.iter().filter(|node| node.noticed.is_some());
    let found: Vec<String> =
        noticed.filter_map(|node| Some(format!("{}: {}", node.name, rule(wanted, node)?))).collect();
    Some(Verdict { key, holds: found.is_empty(), found })
}

impl Expect {
    /// A misspelt name would make an expectation hold for want of anything to check.
    pub(super) fn check(&self, scenario: &Scenario) -> Result<(), Flaw> {
        if let Some(phase) = &self.phase {
            one_of("expect.phase".into(), phase, &["Completed", "Failed", "Cancelled", "None"])?;
        }
        one_of("expect.hook".into(), self.hook.clone().unwrap_or_default().as_str(), HookResult::WORDS)?;
        let tables: Vec<&str> = scenario.pod.iter().map(|pod| pod.name.as_str()).collect();
        let lists = [
            ("order", &self.order),
            ("one_at_a_time", &self.one_at_a_time),
            ("stay", &self.stay),
            ("bypassed", &self.bypassed),
        ];
        for (key, names) in lists {
            names.iter().flatten().try_for_each(|name| one_of(format!("expect.{key}"), name, &tables))?;
        }
        let replicated = scenario.pod.iter().filter(|pod| pod.workload().is_some());
        let replicated: Vec<&str> = replicated.map(|pod| pod.name.as_str()).collect();
        self.least_ready
            .iter()
            .flatten()
            .try_for_each(|(name, _)| one_of("expect.least_ready".into(), name, &replicated))
    }

    /// One verdict for each key that is set.
    pub fn judge(&self, story: &Story) -> Vec<Verdict> {
        let verdicts = [
            judge("phase", &self.phase, story, |wanted, node| {
                let found = node.phase.map_or("None".into(), |phase| phase.to_string());
                (found != *wanted).then(|| format!("it is {found}"))
            }),
            judge("within", &self.within, story, |limit, node| match node.finished {
                Some(end) => (end > story.start + *limit).then(|| format!("it ends at {}", story.clock(end))),
                None => Some("it has no drain that ends".into()),
            }),
            judge("not_before", &self.not_before, story, |limit, node| {
                let first = bars(node, Kind::Pod).filter_map(|pod| pod.start).min()?;
                (first < story.start + *limit).then(|| format!("a pod is told to stop at {}", story.clock(first)))
            }),
            judge("order", &self.order, story, |names, node| order(names, node)),
            judge("one_at_a_time", &self.one_at_a_time, story, |names, node| one_at_a_time(names, node)),
            judge("stay", &self.stay, story, |names, node| {
                pods(node, names).find(|pod| pod.start.is_some()).map(|pod| format!("{} is told to stop", pod.name))
            }),
            judge("bypassed", &self.bypassed, story, |names, node| {
                let here = names.iter().filter(|name| bars(node, Kind::Pod).any(|pod| pod.table == **name));
                exactly(here, bars(node, Kind::Pod).filter(|pod| pod.outcome == Ending::Deleted))
            }),
            judge("graceful", &self.graceful, story, |wanted, node| graceful(*wanted, node)),
            judge("hook", &self.hook, story, hook),
            judge("runs", &self.runs, story, |names, node| exactly(names.iter(), bars(node, Kind::Action))),
            judge("events", &self.events, story, |reasons, node| {
                let seen =
                    |reason: &&String| story.events.iter().any(|it| it.node == node.name && it.reason == **reason);
                reasons.iter().find(|reason| !seen(reason)).map(|reason| format!("there is no {reason}"))
            }),
            judge("max_together", &self.max_together, story, |limit, node| together(*limit, node, story)),
            self.least_ready.as_ref().map(|wanted| least_ready(wanted, story)),
        ];
        verdicts.into_iter().flatten().collect()
    }
}
