//! `ebbtide policy replay`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use ebbtide_sdk::{Arrival, Drain};
use serde_json::Value;

use crate::policy::journal::Record;
use crate::policy::{Chain, Question, differences};
use crate::text::brief;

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

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let name = options.log.display();
    let log = BufReader::new(File::open(&options.log).with_context(|| format!("cannot read {name}"))?);
    let setup = options.against.setup()?;
    let chain = options.policies.as_ref().map_or_else(|| Chain::bundled(&setup), |dir| Chain::from_dir(dir, &setup))?;

    let (mut replayed, mut changed, mut skipped) = (0, 0, 0);
    for (line, number) in log.split(b'\n').zip(1..) {
        let line = line.with_context(|| format!("cannot read {name}"))?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if line.is_empty() {
            continue;
        }
        match replay(&chain, line) {
            Ok((subject, changes)) => {
                replayed += 1;
                if !changes.is_empty() {
                    changed += 1;
                    crate::cli::print(&format!("line {number}: {subject}\n  {}\n", changes.join("\n  ")))?;
                }
            }
            // A daemon that was killed may have left half a line.
            Err(error) => {
                skipped += 1;
                eprintln!("warning: {name}:{number}: is not a decision: {}", brief(&error.to_string(), 200));
            }
        }
    }
    ensure!(replayed > 0, "{name} holds no decisions");
    let skipped = if skipped > 0 { format!("; unreadable lines: {skipped}") } else { String::new() };
    crate::cli::print(&format!("{changed} of {replayed} decisions would change{skipped}\n"))?;
    Ok(if options.exit_code && changed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// What the line's decision was about, and what would be different.
fn replay(chain: &Chain, line: &[u8]) -> anyhow::Result<(String, Vec<String>)> {
    let record: Record<Value, Value> = serde_json::from_slice(line)?;
    match record.call.as_str() {
        Arrival::CALL => ask_again::<Arrival>(chain, record),
        Drain::CALL => ask_again::<Drain>(chain, record),
        other => bail!("unknown call `{other}`"),
    }
}

fn ask_again<Q: Question>(chain: &Chain, record: Record<Value, Value>) -> anyhow::Result<(String, Vec<String>)> {
    let time = record.input["now"].as_str().unwrap_or_default().to_owned();
    let question: Q = serde_json::from_value(record.input)?;
    let decision = chain.ask(&question).0;
    let mut changes = differences(&serde_json::from_value(record.answer)?, &decision.answer);
    let failures = decision.authors.into_iter().filter_map(|author| Some((author.name, author.error?)));
    changes.extend(failures.map(|(name, error)| format!("policy {name} fails: {error}")));
    Ok((brief(&format!("{} for {} at {time}", Q::CALL, question.instance_id()), 200), changes))
}
