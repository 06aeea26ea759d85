//! `ebbtide policy replay`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use ebbtide_core::record::Author;
use ebbtide_sandbox::breaker::ask_without;
use ebbtide_sdk::{Arrival, Drain};
use ebbtide_text::brief;
use serde_json::Value;

use crate::cli::operator::{Leases, Namespace, plain, safe};
use crate::cli::policy_args::{Against, Given};
use crate::cluster::api::Api;
use crate::policy::journal::{MAX_BYTES, Record};
use crate::policy::{Chain, Question, differences, recent};

#[derive(clap::Args)]
pub struct Options {
    /// The file that the daemon's policy.decision_log names
    #[arg(required_unless_present = "node", conflicts_with = "node")]
    log: Option<PathBuf>,
    /// Replay the recent decisions about this node or instance id, which the daemon keeps in the cluster
    #[arg(long, value_name = "NODE")]
    node: Option<String>,
    /// The new set, as a directory or a values file [default: that of --values; else with --node the cluster's own]
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// Exit with 1 if any decision would change
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    against: Against,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    kubernetes: crate::cli::ClusterArgs,
}

/// One decision, made again.
struct Replayed {
    instance: String,
    node: Option<String>,
    subject: String,
    changes: Vec<String>,
    /// What the policies have logged.
    logged: Vec<String>,
    /// The policies that made it at the time, each as `NAME@DIGEST`.
    authors: String,
}

/// What would be different over all decisions about one instance.
#[derive(Default)]
struct Summary {
    node: Option<String>,
    decisions: u64,
    changed: u64,
    /// By a field of a pod's plan, the pods whose plans differ in it.
    pods: BTreeMap<String, BTreeSet<String>>,
    fields: BTreeSet<String>,
}

impl Summary {
    fn note(&mut self, changes: &[String]) {
        for path in changes.iter().map(|change| Author::path_of(change)) {
            match path.strip_prefix("pods.").and_then(|rest| rest.rsplit_once('.')) {
                Some((pod, field)) => self.pods.entry(field.into()).or_default().insert(pod.into()),
                None => self.fields.insert(path.split('.').next().unwrap_or_default().into()),
            };
        }
    }

    fn line(&self, instance: &str) -> String {
        let of_pods =
            self.pods.iter().map(|(field, pods)| format!("{field} of {}", crate::cli::count(pods.len(), "pod")));
        let what = Vec::from_iter(of_pods.chain(self.fields.iter().cloned())).join(", ");
        let name = self.node.as_ref().map_or_else(|| instance.into(), |node| format!("{node} ({instance})"));
        format!("  {}\n", brief(&format!("{name}: {what}; in {} of {} decisions", self.changed, self.decisions), 600))
    }
}

/// All decisions so far.
#[derive(Default)]
struct Tally {
    /// By instance.
    drains: BTreeMap<String, Summary>,
    details: String,
    /// The sets of policies that made them.
    authors: Vec<String>,
    /// What the policies logged in the last one.
    logged: Vec<String>,
    unreadable: u64,
}

impl Tally {
    /// `place` says where the decision was found.
    fn add(&mut self, place: &str, Replayed { instance, node, subject, changes, logged, authors }: Replayed) {
        let summary = self.drains.entry(instance).or_default();
        (summary.node, summary.decisions) = (node.or(summary.node.take()), summary.decisions + 1);
        summary.changed += u64::from(!changes.is_empty());
        summary.note(&changes);
        let before = std::mem::replace(&mut self.logged, logged);
        let lines = Vec::from_iter(changes.iter().chain(self.logged.iter().filter(|line| !before.contains(line))));
        if !lines.is_empty() {
            self.details += &format!("{place}{subject}\n");
            self.details.extend(lines.iter().map(|line| format!("  {line}\n")));
        }
        self.authors.extend((!self.authors.contains(&authors)).then_some(authors));
    }

    fn sum(&self, count: fn(&Summary) -> u64) -> u64 {
        self.drains.values().map(count).sum()
    }

    fn text(&self) -> String {
        let (replayed, changed) = (self.sum(|it| it.decisions), self.sum(|it| it.changed));
        let skipped =
            if self.unreadable > 0 { format!("; unreadable lines: {}", self.unreadable) } else { String::new() };
        let differing = Vec::from_iter(self.drains.iter().filter(|(_, summary)| summary.changed > 0));
        let summaries: String = differing.iter().map(|(instance, summary)| summary.line(instance)).collect();
        let heading = format!("{} of {} drains would change\n{summaries}\n", differing.len(), self.drains.len());
        let heading = if changed > 0 { heading } else { String::new() };
        format!("{heading}{}{changed} of {replayed} decisions would change{skipped}\n", self.details)
    }
}

pub async fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let given = options.against.read(options.policies.as_deref())?;
    let tally = match (&options.log, &options.node) {
        (Some(log), _) => replay_log(&given.chain()?, log)?,
        (None, node) => replay_node(given, node.as_deref().unwrap_or_default(), options).await?,
    };
    crate::cli::print(&tally.text())?;
    Ok(if options.exit_code && tally.sum(|it| it.changed) > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn replay_node(mut given: Given, node: &str, options: &Options) -> anyhow::Result<Tally> {
    let client = options.kubernetes.connect().await?;
    given.or_installed(&Api::new(client.clone(), || false)).await?.iter().for_each(crate::cli::warn);
    let chain = &given.chain()?;
    let namespaces = Leases::namespaces_of_daemon(&client, &options.namespace).await;
    let records = recent::read(&client, &namespaces, node).await.map_err(plain).context("cannot read the decisions")?;
    ensure!(
        !records.is_empty(),
        "the namespace {} holds no decision about {}: none was made, newer ones have taken its place, or the daemon may \
         not keep them, which `ebbtide doctor` would say",
        namespaces.join(" or "),
        safe(node)
    );
    let mut tally = Tally::default();
    for record in records {
        tally.add("", replay(chain, record)?);
    }
    let then = tally.authors.iter().map(|authors| format!("Decided by:    {}\n", safe(authors)));
    let now = Vec::from_iter(chain.policies().map(|(name, digest)| format!("{name}@{digest}"))).join(" ");
    crate::cli::print(&format!("{}Replayed with: {now}\n\n", String::from_iter(then)))?;
    Ok(tally)
}

fn replay_log(chain: &Chain, path: &Path) -> anyhow::Result<Tally> {
    let name = path.display();
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    let (mut log, mut tally) = (BufReader::new(ebbtide_text::decoded(file)), Tally::default());
    for number in 1u64.. {
        let mut line = Vec::new();
        (&mut log).take(MAX_BYTES + 1).read_until(b'\n', &mut line).with_context(|| format!("cannot read {name}"))?;
        if line.is_empty() {
            break;
        }
        let limit = MAX_BYTES >> 20;
        ensure!(line.len() as u64 <= MAX_BYTES, "{name}:{number}: is over {limit} MiB, so this is not a decision log");
        let line = line.trim_ascii();
        if line.is_empty() {
            continue;
        }
        match serde_json::from_slice(line).map_err(Into::into).and_then(|record| replay(chain, record)) {
            Ok(replayed) => tally.add(&format!("line {number}: "), replayed),
            // A daemon that was killed may have left half a line.
            Err(error) => {
                tally.unreadable += 1;
                let error = brief(&error.to_string(), 200);
                crate::cli::warn(format_args!("{name}:{number}: is not a decision: {error}"));
            }
        }
    }
    ensure!(!tally.drains.is_empty(), "{name} holds no decisions");
    Ok(tally)
}

fn replay(chain: &Chain, record: Record<Value, Value>) -> anyhow::Result<Replayed> {
    match record.call.as_str() {
        Arrival::CALL => ask_again::<Arrival>(chain, record),
        Drain::CALL => ask_again::<Drain>(chain, record),
        other => bail!("unknown call `{other}`"),
    }
}

fn ask_again<Q: Question>(chain: &Chain, record: Record<Value, Value>) -> anyhow::Result<Replayed> {
    let mut set_aside = record.set_aside;
    // A policy that has been changed since gets its chance.
    let is_unchanged = |name: &str, digest: &str| chain.policies().any(|policy| policy == (name, digest));
    set_aside.retain(|name| record.authors.iter().any(|it| it.name == *name && is_unchanged(name, &it.digest)));
    let time = record.input["now"].as_str().unwrap_or_default().to_owned();
    let node = record.input["node"]["name"].as_str().map(String::from);
    let question: Q = serde_json::from_value(record.input)?;
    let (decision, lines) = ask_without(chain, &question, &set_aside);
    let before: Q::Answer = serde_json::from_value(record.answer)?;
    let mut changes = differences(&before, &decision.answer);
    let unlogged =
        question.unanswered(&decision.answer).into_iter().filter(|it| !question.unanswered(&before).contains(it));
    let unlogged = unlogged.map(|query| ebbtide_core::lookup::describe(&query));
    changes.extend(
        unlogged
            .map(|what| brief(&format!("lookups: the log does not hold {what}, so this is the plan without it"), 400)),
    );
    for name in record.authors.iter().filter(|it| it.error.is_some()).map(|it| &it.name) {
        match decision.authors.iter().find(|it| it.name == *name).map(|it| &it.error) {
            None => changes.push(format!("policy {name}: failed then, and is not in this set")),
            Some(None) => changes.push(format!("policy {name}: failed then, and does not now")),
            Some(Some(_)) => {}
        }
    }
    let called = decision.authors.into_iter().filter(|author| !set_aside.contains(&author.name));
    let failures = called.filter_map(|author| Some((author.name, author.error?)));
    changes.extend(failures.map(|(name, error)| format!("policy {name} fails: {error}")));
    let subject = brief(&format!("{} for {} at {time}", Q::CALL, question.instance_id()), 200);
    let logged = lines.iter().map(|line| brief(&format!("{} logs: {}", line.policy, line.text), 1_200)).collect();
    let authors = Vec::from_iter(record.authors.iter().map(|it| format!("{}@{}", it.name, it.digest))).join(" ");
    Ok(Replayed { instance: question.instance_id().into(), node, subject, changes, logged, authors })
}
