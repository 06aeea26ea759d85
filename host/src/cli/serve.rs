//! `ebbtide serve`: the daemon, with lifecycle-manager's flags.

use std::net::SocketAddr;
use std::process::ExitCode;

use serde_json::json;
use url::Url;

use crate::migrate::Translation;
use crate::migrate::lifecycle_manager::Flags;

const EXAMPLES: &str = "\
Example:
  ebbtide serve --region us-west-2 --queue-name lifecycle-manager-queue --cluster prod

For policies, actions and everything else, turn these flags into a config with `ebbtide migrate`.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true, args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The cluster's name, as in its instances' tags. Without it, only instances with a Node are drained
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The queue's URL, which saves looking it up by name
    #[arg(long, value_name = "URL")]
    queue_url: Option<Url>,
    /// Where /healthz, /readyz and /metrics are served
    #[arg(long, value_name = "ADDRESS", default_value = "[::]:8080")]
    listen: SocketAddr,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut translation = Translation::default();
    args.flags.translate(&mut translation);
    // No cluster's tag can hold this, since names have no brackets.
    translation.config["cluster"] = json!(args.cluster.as_deref().unwrap_or("(unnamed)"));
    translation.config["server"]["listen"] = json!(args.listen);
    translation.locate_queue(args.queue_url.as_ref()).await?;
    translation.check()?;

    let mut config = translation.parsed_config()?;
    config.kubeconfig = args.flags.kubeconfig();
    args.kubernetes.apply(&mut config);
    config.policy.settings = Some(translation.settings_toml()?);
    super::run::start_logging(&config.log);
    for note in &translation.notes {
        tracing::info!("{note}");
    }
    super::run::start(config).await
}
