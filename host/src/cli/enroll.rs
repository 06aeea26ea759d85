//! `ebbtide enroll`.

use std::process::ExitCode;

use crate::config::Config;
use crate::setup::enroll::{Applier, Enrolment, find_groups, name_after};
use crate::setup::{self, Selection};

const EXAMPLES: &str = "\
Examples:
  ebbtide enroll --cluster prod --dry-run
  ebbtide enroll --cluster prod --group workers-a,workers-b
  ebbtide enroll --queue-name drains --tag team=data --print terraform > ebbtide.tf

The steps go to standard error, and the queue's URL to standard output.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The cluster. Without --group or --tag, every group tagged for it gets a hook, except EKS managed node groups
    #[arg(long, value_name = "NAME", required_unless_present = "queue_name")]
    cluster: Option<String>,
    /// The queue [default: ebbtide-CLUSTER]
    #[arg(long, value_name = "NAME")]
    queue_name: Option<String>,
    /// Auto Scaling groups that get a hook
    #[arg(long, visible_alias = "target-scaling-groups", value_name = "NAME", value_delimiter = ',')]
    group: Vec<String>,
    /// Give a hook to the groups with this tag. Repeat it to require several
    #[arg(long, value_name = "KEY[=VALUE]", conflicts_with = "group")]
    tag: Vec<String>,
    /// The name of new hooks. A hook that already writes to the queue keeps its own
    #[arg(long, value_name = "NAME", default_value = "ebbtide")]
    hook_name: String,
    /// How long a hook holds an instance while no daemon keeps it alive
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u16).range(30..=7200))]
    heartbeat_timeout: u16,
    /// The role with which Auto Scaling writes to the queue [default: QUEUE-hooks]
    #[arg(long, value_name = "NAME")]
    notification_role_name: Option<String>,
    /// Use a role or hook of that name even if it was made for something else
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", value_name = "BOOL")]
    overwrite: std::primitive::bool,
    /// Hooks only: no EventBridge rules for spot warnings, state changes and maintenance
    #[arg(long)]
    no_events: bool,
    /// The AWS region [default: the environment's]
    #[arg(long)]
    region: Option<String>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print a CloudFormation template or a Terraform module instead. With --group, this needs no AWS access
    #[arg(long, value_name = "FORMAT", conflicts_with = "dry_run")]
    print: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Cloudformation,
    Terraform,
}

/// Checked here, so that a bad name stops the command before it has made anything.
fn check_name(flag: &str, name: &str, limit: usize, marks: &str) -> anyhow::Result<()> {
    let valid =
        (1..=limit).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    anyhow::ensure!(valid, "{name:?} will not do for {flag}: use 1 to {limit} letters, digits or any of {marks}");
    Ok(())
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Cluster names may hold dots, as kOps's do; queue names may not.
    let of_cluster = || format!("ebbtide-{}", args.cluster.as_deref().unwrap_or_default().replace('.', "-"));
    let queue = args.queue_name.unwrap_or_else(of_cluster);
    anyhow::ensure!(!queue.ends_with(".fifo"), "a lifecycle hook cannot write to a FIFO queue: name a standard one");
    let role = args.notification_role_name.unwrap_or_else(|| name_after(&queue, "hooks"));
    check_name("--queue-name", &queue, 80, "-_")?;
    check_name("--notification-role-name", &role, 64, "-_+=,.@")?;
    check_name("--hook-name", &args.hook_name, 255, "-_/")?;

    let mut config = Config::default();
    config.aws.region = args.region;
    let selection = match args.cluster {
        _ if !args.tag.is_empty() => Selection::Tagged(args.tag),
        Some(cluster) if args.group.is_empty() => Selection::Cluster(cluster),
        _ => Selection::Named(args.group),
    };
    let mut groups = match selection {
        // The groups may not exist until the template is applied.
        Selection::Named(names) if args.print.is_some() => names,
        _ => find_groups(&setup::connect(&config).await?, &selection).await?,
    };
    groups.sort();
    groups.dedup();
    if groups.is_empty() {
        eprintln!("No Auto Scaling group is selected, so no hook is set up; --group and --tag select some.");
    }
    let (hook, heartbeat_seconds, events) = (args.hook_name, args.heartbeat_timeout, !args.no_events);
    let wanted = Enrolment { queue, role, hook, heartbeat_seconds, groups, events };
    match args.print {
        Some(Format::Cloudformation) => super::print(&wanted.cloudformation()),
        Some(Format::Terraform) => super::print(&wanted.terraform()),
        None => {
            let sdk = &setup::connect(&config).await?;
            let report = |step: &str| super::note(step);
            let applier = Applier { sdk, wanted: &wanted, dry_run: args.dry_run, overwrite: args.overwrite, report };
            super::print(&applier.run().await?.map(|url| url + "\n").unwrap_or_default())
        }
    }
}
