//! `ebbtide agent`.

use std::process::ExitCode;

use anyhow::Context;
use ebbtide_sdk::Duration;
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

use crate::config::{Log, LogFormat};
use crate::sources::agent::Agent;

/// The service shares a limit of packets a second with the node's DNS, so a typo must not make the agent spin.
const SHORTEST_INTERVAL: Duration = Duration::millis(100);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide agent --node ip-10-0-1-17.ec2.internal")]
pub struct Args {
    /// The Node that this instance is
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: String,
    /// The instance metadata service
    #[arg(long, env = "AWS_EC2_METADATA_SERVICE_ENDPOINT", value_name = "URL", value_parser = endpoint)]
    #[arg(default_value = "http://169.254.169.254")]
    endpoint: Url,
    /// The time between polls
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// The form of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

fn endpoint(text: &str) -> Result<Url, &'static str> {
    text.parse().ok().filter(|url: &Url| url.scheme() == "http").ok_or("must look like http://HOST[:PORT]")
}

fn interval(text: &str) -> Result<Duration, String> {
    Some(text.parse()?).filter(|span| *span >= SHORTEST_INTERVAL).ok_or(format!("must be {SHORTEST_INTERVAL} or more"))
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::run::start_logging(&Log { format: args.log_format, ..Log::default() });
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client = args.kubernetes.connect().await.context("cannot find the cluster")?;
    tokio::select! {
        () = Agent::new(client, args.node, args.endpoint)?.run(args.interval.into()) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}
