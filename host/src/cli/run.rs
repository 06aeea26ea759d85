//! `ebbtide run`: the daemon.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::{DefaultFields, FormatFields, Writer};
use url::Url;

use crate::config::toml_file::TomlFile;
use crate::config::{Config, Log, LogFormat, Queue};

/// Flags override the config file.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide run --config /etc/ebbtide/config.toml
  ebbtide run --cluster prod --queue-url https://sqs.us-east-1.amazonaws.com/123456789012/ebbtide")]
pub struct Args {
    /// The config file
    #[arg(long, value_name = "FILE", required_unless_present = "cluster")]
    config: Option<PathBuf>,
    /// The cluster's name, as in its instances' tags
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// An SQS queue to read besides the config's; may be repeated
    #[arg(long, value_name = "URL")]
    queue_url: Vec<Url>,
    /// Log what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The form of the log [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = args.config.as_deref().map(TomlFile::read).transpose()?;
    let mut config: Config = file.as_ref().map(TomlFile::parse).transpose()?.unwrap_or_default();
    config.cluster = args.cluster.unwrap_or(config.cluster);
    config.queues.extend(args.queue_url.into_iter().map(|url| Queue { url, shared: false }));
    args.kubernetes.apply(&mut config);
    config.dry_run |= args.dry_run;
    config.log.format = args.log_format.unwrap_or(config.log.format);
    config.check().map_err(|(key, reason)| match &file {
        Some(file) => file.problem(&key, &reason).into(),
        None => anyhow::anyhow!("{key}: {reason}"),
    })?;
    start(config).await
}

/// Runs the daemon with a config that has been checked.
pub async fn start(config: Config) -> anyhow::Result<ExitCode> {
    start_logging(&config.log);
    crate::daemon::run(config).await?;
    Ok(ExitCode::SUCCESS)
}

/// Logs to standard error. A bare level is ebbtide's own: the libraries' debug lines would show credentials and URLs.
pub fn start_logging(log: &Log) {
    // The Kubernetes client would log each failed try as an error, and without its cause.
    let own = || format!("error,kube_client=off,ebbtide={}", log.level);
    let filter = if log.level.contains('=') { log.level.clone() } else { own() };
    let logger = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).with_writer(std::io::stderr);
    let _ = match log.format {
        LogFormat::Text => {
            logger.with_target(false).with_ansi(std::io::stderr().is_terminal()).fmt_fields(Blanked).try_init()
        }
        LogFormat::Json => {
            let logger = logger.with_writer(|| ebbtide_text::JsonWriter(std::io::stderr()));
            logger.json().flatten_event(true).with_span_list(false).try_init()
        }
    };
}

/// The usual fields of a log line, with nothing in them that could steer a terminal or start a line of its own.
struct Blanked;

impl<'w> FormatFields<'w> for Blanked {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'w>, fields: R) -> std::fmt::Result {
        let mut text = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut text), fields)?;
        writer.write_str(&ebbtide_text::blank(&text))
    }
}
