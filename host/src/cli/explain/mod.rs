//! `ebbtide explain`: one node's story, with who decided what and what blocks it now.

mod account;
mod live;

use std::collections::BTreeMap;
use std::process::ExitCode;

use ebbtide_core::record::{Account, Author};
use kube::Client;
use serde_json::json;

use super::operator::{self, Board, Format, Leases, Namespace};
use crate::clock;
use crate::policy::recent;
use crate::record::DrainObject;

/// A node that is rebooted every night would fill the screen. The JSON has them all.
const MOST_EARLIER: usize = 5;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide explain worker-7
  ebbtide explain worker-7 --output json | jq '.workloads[] | select(.secondsDown > 0)'")]
pub struct Args {
    /// A node's name or an instance id
    node: String,
    #[arg(long, short, value_enum, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.kubernetes.connect().await?;
    let board = Board::open(&client).await?;
    let (mut earlier, trouble) = operator::rounds(&client, &board, &args.namespace).await;
    earlier.retain(|it| it.node.as_ref() == Some(&args.node) || it.instance_id == args.node);
    let drain = board.named(&args.node);
    if let Some(error) = trouble.filter(|_| drain.as_ref().map_or(true, |drain| drain.status.round > 1)) {
        super::warn(format!("{error:#}"));
    }
    let (mut account, drain) = match drain {
        Ok(drain) => (Account::of(drain.instance_id(), &drain.spec, &drain.status, clock::now()), Some(drain)),
        Err(error) => (earlier.pop().ok_or(error)?, None),
    };
    earlier.retain(|it| (it.planned, &it.instance_id) != (account.planned, &account.instance_id));
    earlier.reverse();
    let shadows = shadows(&client, &args.namespace, &account).await;
    if let Some(drain) = drain.filter(|_| earlier.is_empty()) {
        account.timeline = drain.status.journal.timeline.clone();
    }
    super::print(&match args.output {
        Format::Table => {
            let mut text =
                drain.map_or_else(|| account::recall(&account, &shadows), |it| live::explain(it, &account, &shadows));
            text.extend(earlier.iter().take(MOST_EARLIER).map(|it| format!("\nEarlier: {}", account::recall(it, &[]))));
            if earlier.len() > MOST_EARLIER {
                text += &format!("\n--output json has all {} earlier drains.\n", earlier.len());
            }
            text
        }
        Format::Json => {
            let mut whole = json!(account);
            (whole["earlier"], whole["shadows"]) = (json!(earlier), json!(shadows));
            if let Some(DrainObject { spec, status, .. }) = drain {
                (whole["phase"], whole["message"]) = (json!(status.phase), json!(status.message));
                whole["notices"] = json!(Vec::from_iter(spec.notices.values().map(|entry| &entry.notice)));
                (whole["plan"], whole["timeline"]) = (json!(status.plan), json!(status.journal.timeline));
                (whole["setbacks"], whole["held"]) = (json!(status.journal.setbacks), json!(status.held_by()));
                whole["pods"] = json!(Vec::from_iter(status.roster.pods.values()));
            }
            ebbtide_text::pretty_json(&whole)
        }
    })
}

/// What each shadow that is in force would have done otherwise in this round, over all its decisions.
async fn shadows(client: &Client, namespace: &Namespace, round: &Account) -> Vec<Author> {
    let Ok(leases) = Leases::find(client, namespace).await else { return Vec::new() };
    let in_force = leases.powers().and_then(|powers| powers.policies).map(|it| it.in_force).unwrap_or_default();
    if !in_force.iter().any(|policy| policy.contains(".shadow@")) {
        return Vec::new();
    }
    let read = recent::read(client, &leases.namespaces(), &round.instance_id).await.map_err(operator::plain);
    let records = read.inspect_err(|error| super::warn(format!("cannot read what the shadows would do: {error}")));
    let began = round.timeline.first().map(|moment| moment.time).or(round.planned).unwrap_or_default().to_string();
    let of_round = records.into_iter().flatten().filter(|it| it.input["now"].as_str() >= Some(&began));
    let mut shadows = BTreeMap::<String, Author>::new();
    for mut shadow in of_round.flat_map(|record| record.shadows) {
        let name = format!("{}.shadow", shadow.name);
        let changes = std::mem::take(&mut shadow.changes);
        let known = shadows.entry(shadow.digest.clone()).or_insert(Author { name, ..shadow.clone() });
        known.error = known.error.take().or(shadow.error);
        // A value that counts from now differs in each decision.
        let is_new = |it: &String| known.changes.iter().all(|old| Author::path_of(old) != Author::path_of(it));
        let new = Vec::from_iter(changes.into_iter().filter(is_new));
        known.changes.extend(new);
    }
    shadows.into_values().collect()
}
