//! `ebbtide resume`: ends a pause.

use std::process::ExitCode;

use super::operator::{Leases, Namespace, describe_pause, say};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide resume")]
pub struct Args {
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let leases = Leases::find(&args.kubernetes.connect().await?, &args.namespace).await?;
    leases.set_pause(None).await?;
    match leases.pause() {
        Some(pause) => say(format!("Resumed. ebbtide was {}", describe_pause(&pause))),
        None => say("ebbtide was not paused."),
    }
    Ok(ExitCode::SUCCESS)
}
