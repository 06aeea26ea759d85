//! `ebbtide doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::config::Config;
use crate::setup::doctor::{self, Level, Subject};

const EXAMPLES: &str = "\
Examples:
  ebbtide doctor --config ebbtide.toml
  kubectl -n ebbtide exec deploy/ebbtide -- ebbtide doctor --config /etc/ebbtide/config/ebbtide.toml

It changes nothing, and exits with 1 if any check fails.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The daemon's config
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Whose RBAC to check [default: ebbtide in the daemon's namespace if that exists, else your own]
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    /// Whose IAM rights to check [default: the ServiceAccount's IRSA role, else your own]
    #[arg(long, value_name = "ARN")]
    role_arn: Option<String>,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut config = Config::load(&args.config)?;
    args.kubernetes.apply(&mut config);
    let subject = Subject { service_account: args.service_account, role_arn: args.role_arn };
    let report = doctor::examine(&config, subject).await;
    super::print_styled(&report.to_string())?;
    Ok(if report.count(Level::Fail) == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
