//! `ebbtide history`: past drains, and what they cost.

use std::process::ExitCode;

use ebbtide_core::drain::Reason;
use ebbtide_core::record::{Account, Cost, Moment};
use ebbtide_sdk::Duration;

use super::operator::{self, Board, Format, Namespace, columns, safe, time_of_day};
use crate::clock;

/// `explain` has the rest.
const MOST_OF_A_REASON: usize = 3;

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
    /// JSON is an array of drains, oldest first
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

/// Whether the message names the workload `NAMESPACE/NAME`, or a pod of it. What Kubernetes adds to such a name has no vowels.
fn names(message: &str, workload: &str) -> bool {
    let mut endings = message.split([' ', ':', ',', ';']).filter_map(|word| word.strip_prefix(workload));
    endings.any(|it| it.is_empty() || it.starts_with('-') && !it.contains(['a', 'e', 'i', 'o', 'u', 'y']))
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
        let key = format!("{namespace}/{name}");
        rounds.retain(|round| !round.workloads.is_empty() || round.timeline.iter().any(|it| names(&it.message, &key)));
    }
    super::print(&match args.output {
        Format::Json => ebbtide_text::pretty_json(&rounds),
        Format::Table if rounds.is_empty() => format!("No such drains in the last {}.\n", args.since),
        Format::Table => table(&rounds, args.workload.is_some()),
    })
}

/// A round takes a row for each workload that it hurt, or with `each`, for each that it moved. Under those stands what
/// has held it up or gone wrong, and who stepped in.
fn table(rounds: &[Account], each: bool) -> String {
    let mut rows =
        vec![["STARTED (UTC)", "NODE", "CAUSE", "PHASE", "TOOK", "WORKLOAD", "COST"].map(String::from).to_vec()];
    // What is told under each row.
    let mut notes = vec![String::new()];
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
        if round.timeline.iter().any(|moment| moment.reason == Reason::NotFollowed.to_string()) {
            costs.push(["-".into(), "not followed".into()]);
        }
        match round.workloads.iter().filter(|cost| !is_shown(cost)).count() {
            0 if costs.is_empty() => costs.push(["-".into(), String::new()]),
            0 => {}
            rest if costs.is_empty() => costs.push([format!("{rest} in all"), "stayed up".into()]),
            rest => costs.push([format!("{rest} more"), "stayed up".into()]),
        }
        for cost in costs {
            rows.push([std::mem::replace(&mut head, vec![String::new(); 5]), cost.to_vec()].concat());
        }
        notes.resize(rows.len() - 1, String::new());
        notes.push(notable(round));
    }
    columns(rows).lines().zip(notes).map(|(row, notes)| format!("{row}\n{notes}")).collect()
}

/// The first few of each reason, since pods come by the hundred.
fn notable(round: &Account) -> String {
    let mut shown: Vec<Moment> = Vec::new();
    for moment in round.timeline.iter().filter(|moment| moment.is_notable()) {
        match shown.iter_mut().filter(|it| it.reason == moment.reason).nth(MOST_OF_A_REASON - 1) {
            Some(last) => last.more = last.more.saturating_add(moment.more).saturating_add(1),
            None => shown.push(moment.clone()),
        }
    }
    let line = |it: &Moment| format!("{}  {}: {}", time_of_day(it.time), it.reason, operator::happening(it));
    shown.iter().map(|moment| format!("{:11}{}\n", "", safe(line(moment)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_not_taken_for_another_whose_name_begins_alike() {
        let pods = ["shop/db", "shop/db-0", "shop/db-7d9f8b6c5d-x2x4q", "shop/dbs-0", "shop/db-backup-0", "my-shop/db"];
        let named = pods.map(|pod| names(&format!("a policy holds {pod}: why not"), "shop/db"));
        assert_eq!(named, [true, true, true, false, false, false]);
    }
}
