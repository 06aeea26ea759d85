//! An audit's result. As JSON it is the output of `audit --output json`, so fields may be added, never changed.

use std::collections::{BTreeMap, BTreeSet};

use clap::ValueEnum;
use ebbtide_sdk::{NoticeKind, Time};
use ebbtide_text::{brief, count, nearest};
use serde::Serialize;

use super::Audit;
use super::causes::{Cause, Harm, Verdict, word};
use super::details::ACCEPT_ANNOTATION;
use super::findings::Finding;
use super::snapshot::Snapshot;
use super::trial::Outcome;
use super::ways::{Leaving, Way};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub time: Time,
    pub policies: Vec<String>,
    pub notices: BTreeSet<NoticeKind>,
    pub ways: BTreeSet<Way>,
    /// Whether the cluster has a daemon, and what that does.
    pub daemon: bool,
    pub relabel_pods: bool,
    pub eviction_webhook: bool,
    /// Whether the nodes went at once, and not each by itself.
    pub together: bool,
    /// Worst first.
    pub workloads: Vec<WorkloadReport>,
    pub nodes: Vec<NodeReport>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReport {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub verdict: Verdict,
    pub causes: Vec<CauseReport>,
    /// The notice under which it fares worst.
    pub notice: NoticeKind,
    pub way: Way,
    /// The nodes whose going brings this verdict. Empty for one that is safe.
    pub nodes: Vec<String>,
    pub ready: u32,
    pub lowest_ready: u32,
    /// `None` if that cannot be told, as when it stays down.
    pub seconds_down: Option<u64>,
    /// Its verdict with a default install, which has `allow.relabel_pods` and the eviction webhook.
    pub with_relabel_pods: Verdict,
}

#[derive(Serialize)]
pub struct CauseReport {
    pub cause: Cause,
    #[serde(flatten)]
    pub harm: Harm,
    pub fix: &'static str,
    /// By an annotation of the workload's.
    pub accepted: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub name: String,
    pub zone: Option<String>,
    /// The worst for any of its pods' workloads. `None` if it was not tried.
    pub verdict: Option<Verdict>,
    pub ways: Vec<Way>,
    /// Its workloads that are not safe, by `NAMESPACE/KIND/NAME`.
    pub at_risk: BTreeMap<String, Verdict>,
}

/// The outcomes so far.
#[derive(Default)]
pub struct Tally {
    workloads: BTreeMap<String, Finding>,
    /// By the place of each node that has been tried.
    at_risk: BTreeMap<usize, BTreeMap<String, Verdict>>,
    ways: BTreeMap<usize, Vec<Way>>,
    failures: BTreeSet<String>,
}

impl Tally {
    pub fn add(&mut self, snapshot: &Snapshot, leaving: &Leaving, outcome: Outcome) {
        for (node, way) in leaving {
            self.ways.entry(*node).or_default().push(*way);
            let keys = snapshot.nodes[*node].pods.iter().map(|pod| &snapshot.pods[*pod].workload);
            let verdicts = keys.filter_map(|key| Some((key.clone(), outcome.findings.get(key)?.verdict())));
            let at_risk = self.at_risk.entry(*node).or_default();
            for (key, verdict) in verdicts.filter(|(_, verdict)| *verdict != Verdict::Safe) {
                at_risk.entry(key).and_modify(|worst| *worst = verdict.max(*worst)).or_insert(verdict);
            }
        }
        for (key, finding) in outcome.findings {
            match self.workloads.get_mut(&key) {
                Some(worst) => worst.absorb(finding),
                None => drop(self.workloads.insert(key, finding)),
            }
        }
        self.failures.extend(outcome.failure);
    }

    pub fn finish(mut self, audit: &Audit) -> Report {
        let loads = &audit.snapshot.nodes;
        let mut culprits: BTreeMap<(&String, Verdict), Vec<String>> = BTreeMap::new();
        for (node, at_risk) in &self.at_risk {
            at_risk
                .iter()
                .for_each(|(key, it)| culprits.entry((key, *it)).or_default().push(loads[*node].node.name.clone()));
        }
        let mut workloads = Vec::from_iter(self.workloads.iter().map(|(key, finding)| {
            let [namespace, kind, name] = ebbtide_core::record::parts_of_workload(key).map(String::from);
            let causes = finding.causes.iter().map(|(cause, harm)| CauseReport {
                cause: *cause,
                harm: harm.clone(),
                fix: cause.fix(),
                accepted: audit.snapshot.workloads[key].accepted.contains(&word(cause)),
            });
            WorkloadReport {
                namespace,
                kind,
                name,
                verdict: finding.verdict(),
                causes: causes.collect(),
                notice: finding.way.notice(),
                way: finding.way,
                nodes: culprits.remove(&(key, finding.verdict())).unwrap_or_default(),
                ready: finding.ready,
                lowest_ready: finding.lowest_ready,
                seconds_down: finding.down.map(|down| down.as_seconds()),
                with_relabel_pods: finding.verdict_if_protected(),
            }
        }));
        workloads.sort_by_key(|it| std::cmp::Reverse(it.verdict));
        let ways = BTreeSet::from_iter(self.ways.values().flatten().copied());
        let nodes = loads.iter().enumerate().map(|(index, load)| {
            let at_risk = self.at_risk.remove(&index);
            NodeReport {
                name: load.node.name.clone(),
                zone: load.node.zone().map(String::from),
                verdict: at_risk.as_ref().map(|at_risk| at_risk.values().copied().max().unwrap_or_default()),
                ways: self.ways.remove(&index).unwrap_or_default(),
                at_risk: at_risk.unwrap_or_default(),
            }
        });
        let mut warnings = audit.snapshot.warnings.clone();
        warnings.extend(self.failures.iter().take(3).cloned());
        let causes = Vec::from_iter(Cause::value_variants().iter().map(word));
        for key in self.workloads.keys() {
            let slips = audit.snapshot.workloads[key].accepted.iter().filter(|it| !causes.contains(it));
            warnings.extend(slips.take(1).map(|slip| {
                let meant = nearest(slip, causes.iter().map(String::as_str)).map(|it| format!("; did you mean {it}?"));
                format!("{key}: {ACCEPT_ANNOTATION} names no cause `{}`{}", brief(slip, 60), meant.unwrap_or_default())
            }));
        }
        Report {
            time: crate::clock::now(),
            policies: audit.policies.names(),
            notices: ways.iter().map(|way| way.notice()).collect(),
            ways,
            daemon: audit.protection.is_some(),
            relabel_pods: audit.protection.is_some_and(|it| it.relabel_pods),
            eviction_webhook: audit.protection.is_some_and(|it| it.webhook),
            together: audit.departures.iter().any(|nodes| nodes.len() > 1),
            nodes: nodes.collect(),
            workloads,
            warnings,
        }
    }
}

fn some_of(names: &[String]) -> String {
    match names {
        [] | [_] => names.concat(),
        [first, rest @ ..] => format!("{first} and {} more", rest.len()),
    }
}

impl WorkloadReport {
    /// Whether a cause that has not been accepted is this bad, or may be.
    pub fn fails(&self, least: Verdict) -> bool {
        self.causes.iter().any(|it| !it.accepted && it.harm.verdict >= least)
    }

    /// Such as "0 of 1 for 10s".
    pub fn harm(&self) -> String {
        let span = match self.seconds_down {
            _ if self.lowest_ready > 0 => String::new(),
            Some(seconds) => format!(" for {}", ebbtide_sdk::Duration::seconds(seconds)),
            None => String::new(),
        };
        format!("{} of {}{span}", self.lowest_ready, self.ready)
    }
}

impl Report {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.workloads.iter().filter(|it| it.verdict == verdict).count()
    }

    /// What the last column is headed, which has each verdict with a default install.
    pub fn gain_heading(&self) -> &'static str {
        if self.daemon { "With defaults" } else { "With ebbtide" }
    }

    /// A heading, and a row for each workload that is at least this bad.
    pub fn rows(&self, least: Verdict) -> Vec<Vec<String>> {
        let heading = ["VERDICT", "WORKLOAD", "KIND", "LOWEST READY", "CAUSE", "ON", "UNDER", self.gain_heading()];
        let rows = self.workloads.iter().filter(|it| it.verdict >= least).map(|it| {
            let causes = it.causes.iter().map(|it| {
                // Their names alone would not say what it is.
                let needs_detail = matches!(it.cause, Cause::NotJudged | Cause::LocalData);
                let detail = if needs_detail { format!(" ({})", brief(&it.harm.detail, 120)) } else { String::new() };
                let doubt = if it.harm.certain || needs_detail { "" } else { "?" };
                format!("{}{doubt}{detail}{}", word(it.cause), if it.accepted { " (accepted)" } else { "" })
            });
            let if_any = |has_any: bool, text: String| if has_any { text } else { String::new() };
            vec![
                word(it.verdict),
                format!("{}/{}", it.namespace, it.name),
                it.kind.clone(),
                it.harm(),
                Vec::from_iter(causes).join(", "),
                some_of(&it.nodes),
                if_any(it.verdict > Verdict::Safe, word(it.way)),
                if_any(it.with_relabel_pods < it.verdict, word(it.with_relabel_pods)),
            ]
        });
        [heading.map(str::to_uppercase).to_vec()].into_iter().chain(rows).collect()
    }

    /// A row for each cause that was found on those workloads and is not accepted, with its fix.
    pub fn fixes(&self, least: Verdict) -> Vec<Vec<String>> {
        let found = self.workloads.iter().filter(|it| it.verdict >= least).flat_map(|it| &it.causes);
        let causes: BTreeSet<Cause> = found.filter(|it| !it.accepted).map(|it| it.cause).collect();
        causes.into_iter().map(|cause| vec![word(cause), cause.fix().into()]).collect()
    }

    /// What was tried, in a sentence or two.
    pub fn method(&self) -> String {
        let tried = count(self.nodes.iter().filter(|node| node.verdict.is_some()).count(), "node");
        let how = if self.together { "all at once" } else { "each by itself" };
        let ways = Vec::from_iter(self.ways.iter().map(word)).join(", ");
        let policies = self.policies.join(", ");
        match self.daemon {
            true => format!("Tried {tried}, {how}, under {ways}, with the policies: {policies}."),
            false => {
                format!("Tried {tried}, {how}, under {ways}. No daemon runs, so each is taken to be a plain drain.")
            }
        }
    }

    /// What a default install would save, in a sentence.
    pub fn gain(&self) -> String {
        let better = Vec::from_iter(self.workloads.iter().filter(|it| it.with_relabel_pods < it.verdict));
        let saved = better.iter().filter(|it| it.with_relabel_pods == Verdict::Safe).count();
        let lacking = match (self.relabel_pods, self.eviction_webhook) {
            _ if !self.daemon => "ebbtide",
            (true, true) => return "These verdicts count on allow.relabel_pods and the eviction webhook.".into(),
            (true, false) => "The eviction webhook",
            (false, true) => "allow.relabel_pods",
            (false, false) => "The eviction webhook and allow.relabel_pods",
        };
        match better.len() - saved {
            0 if saved == 0 => format!("{lacking} would change no verdict."),
            0 => format!("{lacking} would make {} safe.", count(saved, "workload")),
            helped => format!("{lacking} would make {} safe, and help {helped} more.", count(saved, "workload")),
        }
    }
}
