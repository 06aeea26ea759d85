//! `ebbtide history`: past drains, and what they cost.

use std::process::ExitCode;

use ebbtide_core::record::{Account, Cost};
use ebbtide_sdk::Duration;

use super::operator::{self, Board, Format, Namespace, columns};
use crate::clock;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide history --since 2d
  ebbtide history --workload shop/cart --output json")]
pub struct Args {
    /// How far back to look
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    since: Duration,
    /// Only the drains that moved this workload
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_workload)]
    workload: Option<(String, String)>,
    /// JSON is an array of rounds, oldest first
    #[arg(long, short, value_enum, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

fn parse_workload(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('/')
        .filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty() && !name.contains('/'));
    parts.map(|(namespace, name)| (namespace.into(), name.into())).ok_or("must be NAMESPACE/NAME, such as shop/cart")
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.kubernetes.connect().await?;
    let (mut rounds, trouble) = operator::rounds(&client, &Board::open(&client).await?, &args.namespace).await;
    if let Some(error) = trouble {
        super::warn(format!("{error:#}; these are only the Drains that are still there"));
    }
    let since = clock::now() - args.since;
    rounds.retain(|round| round.finished.is_none_or(|finished| finished >= since));
    if let Some((namespace, name)) = &args.workload {
        rounds.iter_mut().for_each(|round| round.workloads.retain(|it| (&it.namespace, &it.name) == (namespace, name)));
        rounds.retain(|round| !round.workloads.is_empty());
    }
    super::print(&match args.output {
        Format::Json => ebbtide_text::pretty_json(&rounds),
        Format::Table if rounds.is_empty() => format!("No such drains in the last {}.\n", args.since),
        Format::Table => table(&rounds, args.workload.is_some()),
    })
}

/// A round takes a row for each workload that it hurt, or with `each`, for each that it moved.
fn table(rounds: &[Account], each: bool) -> String {
    let mut rows =
        vec![["STARTED (UTC)", "NODE", "CAUSE", "PHASE", "TOOK", "WORKLOAD", "COST"].map(String::from).to_vec()];
    for round in rounds {
        let took = round
            .started
            .zip(round.finished)
            .map(|(started, finished)| operator::whole(finished - started).to_string());
        let mut head = vec![
            round.started.or(round.planned).unwrap_or_default().to_string()[..19].replace('T', " "),
            round.node.clone().unwrap_or_else(|| round.instance_id.clone()),
            operator::cause(&round.cause, round.drainer.as_deref()),
            round.phase.to_string(),
            took.unwrap_or_else(|| "-".into()),
        ];
        let is_shown = |cost: &&Cost| each || cost.was_down() || cost.back != Some(true);
        let shown = round.workloads.iter().filter(is_shown);
        let mut costs = Vec::from_iter(shown.map(|it| [format!("{}/{}", it.namespace, it.name), operator::costs(it)]));
        match round.workloads.len() - costs.len() {
            0 if costs.is_empty() => costs.push(["-".into(), String::new()]),
            0 => {}
            rest => costs.push([format!("{rest}{}", if costs.is_empty() { "" } else { " more" }), "stayed up".into()]),
        }
        for cost in costs {
            rows.push([std::mem::replace(&mut head, vec![String::new(); 5]), cost.to_vec()].concat());
        }
    }
    columns(rows)
}
