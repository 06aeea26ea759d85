//! `ebbtide extend`: gives one drain more time.

use std::process::ExitCode;

use anyhow::ensure;
use ebbtide_sdk::Duration;

use super::operator::{self, Board, Override, say, subject};
use crate::record::Extension;

#[derive(clap::Args)]
#[command(after_help = "Example:
  ebbtide extend worker-7 20m

Its pods are then deleted past their budgets that much later, if at all. AWS's own deadline does not move.")]
pub struct Args {
    /// A node's name or an instance id
    node: String,
    /// How much later the drain times out
    #[arg(value_name = "DURATION")]
    time: Duration,
    /// How long the daemon may take to react
    #[arg(long, value_name = "DURATION", default_value = "45s")]
    pickup_timeout: Duration,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(args.time > Duration::ZERO, "the time must be longer than 0s");
    let client = args.kubernetes.connect().await?;
    let board = Board::open(&client).await?;
    let before = operator::unfinished(&board, &args.node)?;
    let extension = Extension { by: operator::who(&client).await, round: before.status.round, time: args.time };
    let after = Override::Extend(extension).apply(&client, board, &before, args.pickup_timeout).await?;
    let ends = match (before.status.deadline, after.status.deadline) {
        (Some(old), Some(new)) if new < old + args.time => match after.status.drainer {
            Some(_) => format!(", but another tool's evictions can be held only until {new}"),
            None => format!(", but AWS waits only until {new}"),
        },
        (_, Some(new)) => format!(", and ends by {new}"),
        (_, None) => String::new(),
    };
    say(format!("{}: the drain has {} more{ends}", subject(&after), args.time));
    Ok(ExitCode::SUCCESS)
}
