//! `ebbtide iam-policy`.

use std::path::PathBuf;
use std::process::ExitCode;

use url::Url;

use crate::config::{Config, Queue};
use crate::policy::values::Values;
use crate::setup::iam;

const EXAMPLES: &str = "\
Examples:
  ebbtide iam-policy --queue-url https://sqs.us-east-1.amazonaws.com/123456789012/ebbtide-prod
  ebbtide iam-policy -f values.yaml --doctor
  ebbtide iam-policy --config ebbtide.toml --group 'prod-*' > policy.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The chart's values, for their queue and config; as with Helm, a later file overrides an earlier
    #[arg(long, short = 'f', value_name = "FILE", conflicts_with = "config")]
    values: Vec<PathBuf>,
    /// The daemon's config
    #[arg(long, value_name = "FILE", required_unless_present_any = ["queue_url", "values"])]
    config: Option<PathBuf>,
    /// A queue that the daemon reads, besides those in the config
    #[arg(long, value_name = "URL")]
    queue_url: Vec<Url>,
    /// The Auto Scaling groups that the daemon may act on, with * for anything
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "*")]
    group: Vec<String>,
    /// Add the reads with which `ebbtide doctor` can make every check from the daemon's pod
    #[arg(long)]
    doctor: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let values = Values::read(&args.values)?;
    let mut config = match args.config {
        Some(path) => Config::load(&path)?,
        // The policy does not depend on the cluster's name.
        None => values.config()?.unwrap_or_else(|| Config { cluster: "any".into(), ..Config::default() }),
    };
    let in_values = values.queue_url()?.filter(|url| config.queues.iter().all(|queue| queue.url != *url));
    for (name, urls) in [("queueUrl", Vec::from_iter(in_values)), ("--queue-url", args.queue_url)] {
        config.queues.extend(urls.into_iter().map(|url| Queue { url, shared: false }));
        config.check().map_err(|(_, reason)| anyhow::anyhow!("{name} {reason}"))?;
    }
    let mut grants = iam::grants_in(&config, &args.group, iam::local_partition().await);
    anyhow::ensure!(!grants.is_empty(), "this config makes no AWS calls, so the daemon needs no IAM role");
    grants.extend(args.doctor.then(iam::doctor_grant));
    super::print(&ebbtide_text::pretty_json(&iam::policy(&grants)))
}
