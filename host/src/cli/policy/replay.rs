//! `ebbtide policy replay`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use ebbtide_sandbox::breaker::ask_without;
use ebbtide_sdk::{Arrival, Drain};
use ebbtide_text::brief;
use serde_json::Value;

use crate::policy::journal::{MAX_BYTES, Record};
use crate::policy::{Chain, Question, differences};

#[derive(clap::Args)]
pub struct Options {
    /// The file that the daemon's policy.decision_log names
    log: PathBuf,
    /// The new set [default: the bundled policy alone]
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// Exit with 1 if any decision would change
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    against: super::Against,
}

/// One decision, made again.
struct Replayed {
    instance: String,
    node: Option<String>,
    subject: String,
    changes: Vec<String>,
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
        for path in changes.iter().filter_map(|change| change.split(": ").next()) {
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

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let name = options.log.display();
    let file = File::open(&options.log).with_context(|| format!("cannot read {name}"))?;
    let mut log = BufReader::new(ebbtide_text::decoded(file));
    let setup = options.against.setup()?;
    let chain = options.policies.as_ref().map_or_else(|| Chain::bundled(&setup), |dir| Chain::from_dir(dir, &setup))?;
    crate::cli::warn_of_settings(&chain);

    let (mut replayed, mut changed, mut skipped) = (0, 0, 0);
    let (mut drains, mut details) = (BTreeMap::<String, Summary>::new(), String::new());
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
        match replay(&chain, line) {
            Ok(Replayed { instance, node, subject, changes }) => {
                replayed += 1;
                let summary = drains.entry(instance).or_default();
                (summary.node, summary.decisions) = (node.or(summary.node.take()), summary.decisions + 1);
                if !changes.is_empty() {
                    (changed, summary.changed) = (changed + 1, summary.changed + 1);
                    summary.note(&changes);
                    details += &format!("line {number}: {subject}\n  {}\n", changes.join("\n  "));
                }
            }
            // A daemon that was killed may have left half a line.
            Err(error) => {
                skipped += 1;
                crate::cli::warn(format_args!(
                    "{name}:{number}: is not a decision: {}",
                    brief(&error.to_string(), 200)
                ));
            }
        }
    }
    ensure!(replayed > 0, "{name} holds no decisions");
    let skipped = if skipped > 0 { format!("; unreadable lines: {skipped}") } else { String::new() };
    let differing = Vec::from_iter(drains.iter().filter(|(_, summary)| summary.changed > 0));
    let summaries: String = differing.iter().map(|(instance, summary)| summary.line(instance)).collect();
    let heading = format!("{} of {} drains would change\n{summaries}\n", differing.len(), drains.len());
    let heading = if changed > 0 { heading } else { String::new() };
    crate::cli::print(&format!("{heading}{details}{changed} of {replayed} decisions would change{skipped}\n"))?;
    Ok(if options.exit_code && changed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn replay(chain: &Chain, line: &[u8]) -> anyhow::Result<Replayed> {
    let record: Record<Value, Value> = serde_json::from_slice(line)?;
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
    let decision = ask_without(chain, &question, &set_aside).0;
    let before: Q::Answer = serde_json::from_value(record.answer)?;
    let mut changes = differences(&before, &decision.answer);
    let unlogged =
        question.unanswered(&decision.answer).into_iter().filter(|it| !question.unanswered(&before).contains(it));
    let unlogged = unlogged.map(|query| ebbtide_core::lookup::describe(&query));
    changes.extend(
        unlogged
            .map(|what| brief(&format!("lookups: the log does not hold {what}, so this is the plan without it"), 400)),
    );
    let called = decision.authors.into_iter().filter(|author| !set_aside.contains(&author.name));
    let failures = called.filter_map(|author| Some((author.name, author.error?)));
    changes.extend(failures.map(|(name, error)| format!("policy {name} fails: {error}")));
    let subject = brief(&format!("{} for {} at {time}", Q::CALL, question.instance_id()), 200);
    Ok(Replayed { instance: question.instance_id().into(), node, subject, changes })
}
