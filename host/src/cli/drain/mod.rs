//! `ebbtide drain`: asks the daemon to drain or roll nodes, and follows it.

mod batch;
mod checks;
mod rehearsal;
mod request;
mod view;

use std::fmt::Display;
use std::num::NonZeroU32;
use std::process::ExitCode;

use anyhow::bail;
use ebbtide_core::request::{DELETE_LOCAL_DATA, FORCE};
use ebbtide_sdk::Duration;
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};
use sha2::{Digest, Sha256};

use self::request::Request;
use super::count;
use super::operator::{self, Board, Selection, say};
use crate::aws::is_instance_id;
use crate::clock;
use crate::record::Phase;

/// A roll that was halted longer ago than this is not resumed: its new nodes may be out of date by now themselves.
const RESUMABLE: Duration = Duration::hours(7 * 24);

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).multiple(true).args(Selection::ARGS).arg("outdated")))]
#[command(after_help = "Examples:
  ebbtide drain worker-7
  ebbtide drain --nodegroup workers --outdated --terminate --by-zone
  ebbtide drain --nodegroup old --parallel 3 --terminate --decrement
  ebbtide drain --zone us-east-1a --dry-run
  ebbtide drain worker-7 --as spot")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Only the instances that are not on their group's launch template version (asks AWS)
    #[arg(long)]
    outdated: bool,
    /// How many of the nodes drain at a time
    #[arg(long, value_name = "N", default_value = "1")]
    parallel: NonZeroU32,
    /// Finish each availability zone before starting the next
    #[arg(long)]
    by_zone: bool,
    /// How long each node may take once it has its turn [default: the policy's]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// Halt, and give the untouched nodes back, once this many have failed; 0 never halts [default: 1]
    #[arg(long, value_name = "N")]
    max_failures: Option<u32>,
    /// Have a replacement Ready before a node's pods move, with up to N launched at a time [default: --parallel, with --terminate]
    #[arg(long, value_name = "N", conflicts_with = "decrement")]
    surge: Option<u32>,
    /// Have Auto Scaling terminate each drained instance (needs allow.terminate in the daemon's config)
    #[arg(long)]
    terminate: bool,
    /// Shrink the group instead of replacing the instance
    #[arg(long, requires = "terminate")]
    decrement: bool,
    /// Terminate an instance even if it holds a local PersistentVolume, whose data is then lost
    #[arg(long, requires = "terminate")]
    delete_local_data: bool,
    /// Drain a node even if it has pods with no controller, which nothing starts again
    #[arg(long)]
    force: bool,
    /// A game day: drain all the nodes as for this notice, with its policy and deadline, and terminate nothing
    #[arg(
        long = "as",
        value_name = "NOTICE",
        value_parser = ["spot"],
        conflicts_with_all = ["parallel", "by_zone", "timeout", "max_failures", "surge", "terminate"],
    )]
    drill: Option<String>,
    /// Make the checks, show the order and what the workloads would suffer, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long the daemon may take to react; a new leader needs about 15s
    #[arg(long, value_name = "DURATION", default_value = "45s")]
    pickup_timeout: Duration,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

impl Args {
    /// The value of the request's `surge` option, if it has one.
    fn surge(&self) -> Option<String> {
        match self.surge {
            Some(count) => (count > 0).then(|| count.to_string()),
            None => (self.terminate && !self.decrement).then(|| "auto".into()),
        }
    }

    /// The same for each run of a command whose nodes are replaced by others that it would select too.
    fn roll_id(&self) -> Option<String> {
        let digest = Sha256::digest(self.selection.describe());
        (self.terminate && !self.outdated && self.selection.is_open_ended()).then(|| hex::encode(&digest[..6]))
    }

    /// The options of the request for the node at this place among `nodes`.
    fn options(&self, place: usize, nodes: usize) -> Vec<String> {
        if let Some(kind) = &self.drill {
            return [format!("as={kind}")].into_iter().chain(self.force.then(|| FORCE.into())).collect();
        }
        let mut options = vec![format!("parallel={}", self.parallel)];
        options.extend(self.timeout.map(|timeout| format!("timeout={timeout}")));
        let flags = [
            ("terminate", self.terminate),
            ("decrement", self.decrement),
            ("by-zone", self.by_zone),
            (FORCE, self.force),
            (DELETE_LOCAL_DATA, self.delete_local_data),
        ];
        options.extend(flags.into_iter().filter(|(_, set)| *set).map(|(name, _)| name.into()));
        options.extend(self.surge().map(|surge| format!("surge={surge}")));
        options.extend(self.roll_id().map(|id| format!("roll={id}")));
        if nodes > 1 || self.terminate || self.surge().is_some() || self.max_failures.is_some() {
            options
                .extend([format!("order={}", place + 1), format!("max-failures={}", self.max_failures.unwrap_or(1))]);
        }
        options
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.kubernetes.connect().await?;
    let mut nodes = args.selection.resolve(&client).await?;
    if args.outdated {
        operator::keep_outdated(&mut nodes).await?;
        if nodes.is_empty() {
            say("No instance is outdated.");
            return Ok(ExitCode::SUCCESS);
        }
    }
    let board = Board::open(&client).await;
    if let (Some(id), Ok(board)) = (args.roll_id(), &board) {
        resume(&client, board, &id, &mut nodes).await;
    }
    if args.by_zone {
        nodes.sort_by(|a, b| operator::zone(a).cmp(operator::zone(b)));
    }
    let selected = nodes.len();
    nodes.retain(|node| passes(node, check_is_ec2(node)));
    if nodes.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    let findings = checks::make(&args, &client, &nodes).await;
    if args.dry_run {
        return rehearsal::show(&args, &client, &nodes, &findings).await;
    }
    findings.passed("nothing is drained")?;
    let board = board?;
    nodes.retain(|node| passes(node, board.check_readable(node)));
    let (batch, count) = (format!("{:012x}", fastrand::u64(..1 << 48)), nodes.len());
    let requests = nodes
        .into_iter()
        .enumerate()
        .map(|(place, node)| Request::new(node, &batch, place, args.options(place, count)));
    tokio::select! {
        code = batch::carry_out(&args, &client, board, requests.collect(), selected) => code,
        _ = tokio::signal::ctrl_c() => bail!("interrupted; the drains go on, and `ebbtide cancel` calls off those that have not ended"),
    }
}

/// If an earlier run of this roll has left nodes undone, keeps only those.
async fn resume(client: &Client, board: &Board, id: &str, nodes: &mut Vec<Node>) {
    let (rounds, trouble) = operator::rounds(client, board, &Default::default()).await;
    if let Some(error) = trouble {
        super::warn(format!("{error:#}; a roll that halted over an hour ago starts again from the beginning"));
    }
    let is_left = |node: &Node| {
        let ours =
            rounds.iter().filter(|it| it.roll.as_deref() == Some(id) && it.planned >= Some(clock::now() - RESUMABLE));
        let last =
            ours.filter(|it| Some(it.instance_id.as_str()) == operator::instance_id(node)).max_by_key(|it| it.planned);
        last.is_some_and(|it| it.phase != Phase::Completed)
    };
    let left = nodes.iter().filter(|node| is_left(node)).count();
    if left > 0 {
        say(format!("Resuming an earlier roll, with {} left. Newer nodes stay as they are.", count(left, "node")));
        nodes.retain(is_left);
    }
}

/// Whether the node has passed a check. If not, it says why.
fn passes(node: &Node, check: Result<(), impl Display>) -> bool {
    check.inspect_err(|reason| eprintln!("error: {}: {}", node.name_any(), operator::safe(reason))).is_ok()
}

/// A Drain is named by its instance, so there can be none for a node that is known to be no EC2 instance.
fn check_is_ec2(node: &Node) -> Result<(), &'static str> {
    // The daemon may be configured to take the id from a label.
    if operator::instance_id(node).into_iter().chain(node.labels().values().map(String::as_str)).any(is_instance_id) {
        return Ok(());
    }
    let provider = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default();
    let compute_type = node.labels().get("eks.amazonaws.com/compute-type").map(String::as_str);
    if provider.contains("fargate") || compute_type == Some("fargate") {
        Err("it is a Fargate node, and ebbtide drains only EC2 instances; use `kubectl drain`, or delete its one pod")
    } else if provider.starts_with("eks-hybrid:") || compute_type == Some("hybrid") {
        Err("it is a hybrid node, and ebbtide drains only EC2 instances; use `kubectl drain`")
    } else {
        Ok(())
    }
}
