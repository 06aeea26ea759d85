//! An audit's result. As JSON it is the output of `audit --output json`, so fields may be added, never changed.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{NoticeKind, Time};
use serde::Serialize;

use super::Audit;
use super::findings::{Cause, Finding, Verdict, word};
use super::snapshot::Snapshot;
use super::trial::Outcome;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub time: Time,
    pub policies: Vec<String>,
    pub notices: Vec<NoticeKind>,
    pub relabel_pods: bool,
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
    /// The nodes whose going brings this verdict. Empty for one that is safe.
    pub nodes: Vec<String>,
    pub ready: u32,
    pub lowest_ready: u32,
    /// `None` if that cannot be told, as when it stays down.
    pub seconds_down: Option<u64>,
    /// Its verdict with `allow.relabel_pods`.
    pub with_relabel_pods: Verdict,
}

#[derive(Serialize)]
pub struct CauseReport {
    pub cause: Cause,
    pub detail: String,
    pub fix: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub name: String,
    pub zone: Option<String>,
    /// The worst for any of its pods' workloads. `None` if it was not tried, or the policies do not act on it.
    pub verdict: Option<Verdict>,
    /// Its workloads that are not safe, by `NAMESPACE/KIND/NAME`.
    pub at_risk: BTreeMap<String, Verdict>,
}

/// The outcomes so far.
#[derive(Default)]
pub struct Tally {
    workloads: BTreeMap<String, Finding>,
    /// By the place of each node that has been tried.
    at_risk: BTreeMap<usize, BTreeMap<String, Verdict>>,
    uncovered: BTreeSet<String>,
    failures: BTreeSet<String>,
}

impl Tally {
    pub fn add(&mut self, snapshot: &Snapshot, nodes: &[usize], outcome: Outcome) {
        for node in nodes {
            let keys = snapshot.nodes[*node].pods.iter().map(|pod| &snapshot.pods[*pod].workload);
            let verdicts = keys.filter_map(|key| Some((key.clone(), outcome.findings.get(key)?.verdict)));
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
        self.uncovered.extend(outcome.uncovered);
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
            let mut parts = key.splitn(3, '/').map(String::from);
            let [namespace, kind, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
            let causes = finding.causes.iter().map(|(cause, detail)| CauseReport {
                cause: *cause,
                detail: detail.clone(),
                fix: cause.fix(),
            });
            WorkloadReport {
                namespace,
                kind,
                name,
                verdict: finding.verdict,
                causes: causes.collect(),
                notice: finding.notice.clone(),
                nodes: culprits.remove(&(key, finding.verdict)).unwrap_or_default(),
                ready: finding.ready,
                lowest_ready: finding.lowest_ready,
                seconds_down: finding.down.map(|down| down.as_seconds()),
                with_relabel_pods: finding.with_relabelling,
            }
        }));
        workloads.sort_by_key(|it| std::cmp::Reverse(it.verdict));
        let nodes = loads.iter().enumerate().map(|(index, load)| {
            let at_risk = self.at_risk.remove(&index).filter(|_| !self.uncovered.contains(&load.node.name));
            NodeReport {
                name: load.node.name.clone(),
                zone: load.node.zone().map(String::from),
                verdict: at_risk.as_ref().map(|at_risk| at_risk.values().copied().max().unwrap_or_default()),
                at_risk: at_risk.unwrap_or_default(),
            }
        });
        let mut warnings = audit.snapshot.warnings.clone();
        warnings.extend(self.failures.iter().take(3).cloned());
        if !self.uncovered.is_empty() {
            let names = some_of(&Vec::from_iter(self.uncovered.iter().cloned()));
            warnings.push(format!("the policies do not act on {names}, so the pods there are left out"));
        }
        Report {
            time: crate::clock::now(),
            policies: audit.policies.names(),
            notices: audit.notices.clone(),
            relabel_pods: audit.relabel_pods,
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

    /// A heading, and a row for each workload that is at least this bad.
    pub fn rows(&self, least: Verdict) -> Vec<Vec<String>> {
        let heading =
            ["VERDICT", "WORKLOAD", "KIND", "LOWEST READY", "CAUSE", "ON", "WITH RELABEL_PODS"].map(String::from);
        let rows = self.workloads.iter().filter(|it| it.verdict >= least).map(|it| {
            let causes = Vec::from_iter(it.causes.iter().map(|it| word(it.cause))).join(", ");
            let relabelled = if it.with_relabel_pods < it.verdict { word(it.with_relabel_pods) } else { String::new() };
            vec![
                word(it.verdict),
                format!("{}/{}", it.namespace, it.name),
                it.kind.clone(),
                it.harm(),
                causes,
                some_of(&it.nodes),
                relabelled,
            ]
        });
        [heading.to_vec()].into_iter().chain(rows).collect()
    }

    /// A row for each cause that was found, with its fix.
    pub fn fixes(&self) -> Vec<Vec<String>> {
        let causes: BTreeSet<Cause> = self.workloads.iter().flat_map(|it| &it.causes).map(|it| it.cause).collect();
        causes.into_iter().map(|cause| vec![word(cause), cause.fix().into()]).collect()
    }

    /// What was tried, in a sentence.
    pub fn method(&self) -> String {
        let tried = ebbtide_text::count(self.nodes.iter().filter(|node| node.verdict.is_some()).count(), "node");
        let how = if self.together { "all at once" } else { "each by itself" };
        let notices = Vec::from_iter(self.notices.iter().map(NoticeKind::as_str)).join(" and ");
        format!("Tried {tried}, {how}, under {notices} notices, with the policies: {}.", self.policies.join(", "))
    }

    /// What `allow.relabel_pods` would save, in a sentence.
    pub fn relabelling(&self) -> String {
        let better = Vec::from_iter(self.workloads.iter().filter(|it| it.with_relabel_pods < it.verdict));
        let saved = better.iter().filter(|it| it.with_relabel_pods == Verdict::Safe).count();
        match better.len() - saved {
            _ if self.relabel_pods => {
                "The daemon's config has allow.relabel_pods, and these verdicts count on it.".into()
            }
            0 if saved == 0 => "allow.relabel_pods would change no verdict.".into(),
            0 => format!("allow.relabel_pods would make {} safe.", ebbtide_text::count(saved, "workload")),
            helped => format!(
                "allow.relabel_pods would make {} safe, and help {helped} more.",
                ebbtide_text::count(saved, "workload")
            ),
        }
    }
}
