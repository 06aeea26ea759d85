//! `ebbtide pause`: stops all drains where they are.

use std::process::ExitCode;

use anyhow::ensure;
use ebbtide_sdk::Duration;

use super::operator::{self, Leases, Namespace, describe_pause, say};
use crate::clock;
use crate::record::Pause;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide pause --reason 'INC-412: the database is failing over'
  ebbtide pause --for 30m

No further pod is stopped and no drain starts. Notices are still recorded, hooks are kept alive, and undoing goes on.
If another tool is draining a node, stop it first: its held pods would lose their successors, and be evicted at once.")]
pub struct Args {
    /// Why, for `ebbtide status` and the alert
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Resume by itself after this long [default: at `ebbtide resume`]
    #[arg(long = "for", value_name = "DURATION")]
    span: Option<Duration>,
    /// Stop the drains under AWS's own deadline too: their pods may then die with the instance
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(args.span != Some(Duration::ZERO), "--for must be longer than 0s; `ebbtide resume` ends a pause");
    let client = args.kubernetes.connect().await?;
    let (leases, by) = tokio::join!(Leases::find(&client, &args.namespace), operator::who(&client));
    let (leases, since) = (leases?, clock::now());
    let (reason, until) = (args.reason.unwrap_or_default(), args.span.map(|span| since + span));
    // A reason that is too long is cut: the brake must not be refused for it.
    let pause = Pause { by, reason, since, until, all: args.all }.shortened();
    leases.set_pause(Some(&pause)).await?;
    if let Some(earlier) = leases.pause() {
        say(format!("ebbtide was already {}", describe_pause(&earlier)));
    }
    say(format!("ebbtide is {}", describe_pause(&pause)));
    if !pause.all {
        say("Drains under AWS's own deadline go on; --all stops those too.");
    }
    say("Other tools' drains go on unprotected: their evictions are all admitted.");
    Ok(ExitCode::SUCCESS)
}
