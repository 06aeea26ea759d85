//! `ebbtide drain`: asks the daemon to drain nodes, and follows it.

use std::collections::HashSet;
use std::fmt::Display;
use std::num::NonZeroU32;
use std::process::ExitCode;

use anyhow::{Context, bail};
use ebbtide_sdk::{Duration, NoticeKind, Time};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::operator::{self, Board, Selection, annotate, columns, say, time_of_day};
use crate::aws::is_instance_id;
use crate::clock;
use crate::record::{DrainObject, Entry, Phase};

/// How many Nodes are patched at a time: a large group takes seconds, and the API server hardly notices.
const PATCHES: usize = 16;

/// The daemon honours `hold` for this long, so there is no use in waiting longer for the last cordon.
const HOLD: Duration = Duration::minutes(2);

/// How long the end of an earlier drain may stand beside a new request before it counts as the answer. Planning again
/// takes milliseconds, but never reopens a drain that a graver notice has already finished.
const REPLAN: Duration = Duration::seconds(15);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide drain worker-7
  ebbtide drain --nodegroup old --parallel 3 --terminate --decrement
  ebbtide drain --selector topology.kubernetes.io/zone=us-east-1a --dry-run")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How many of the nodes drain at a time
    #[arg(long, value_name = "N", default_value = "1")]
    parallel: NonZeroU32,
    /// How long each node may take once it has its turn [default: the policy's]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// Have Auto Scaling terminate each drained instance (needs allow.terminate in the daemon's config)
    #[arg(long)]
    terminate: bool,
    /// Shrink the group instead of replacing the instance
    #[arg(long, requires = "terminate")]
    decrement: bool,
    /// List the nodes, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long the daemon may take to react; a new leader needs about 15s
    #[arg(long, value_name = "DURATION", default_value = "45s")]
    pickup_timeout: Duration,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

/// The request for one node.
struct Request {
    node: Node,
    id: String,
    /// The annotation's value, without `hold`.
    options: String,
    /// When the daemon was first seen to have the request.
    taken_up: Option<Time>,
    cordoned: bool,
    /// What has been printed of its progress.
    told: HashSet<(Time, String)>,
    waits_for: String,
    /// How it ended: with the reason, if the node was not drained.
    end: Option<Result<(), String>>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.kubernetes.connect().await?;
    let mut nodes = args.selection.resolve(&client).await?;
    let selected = nodes.len();
    nodes.retain(|node| passes(node, check_is_ec2(node)));
    if nodes.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    if args.dry_run {
        return dry_run(&args, &client, &nodes).await;
    }
    let board = Board::open(&client).await?;
    nodes.retain(|node| passes(node, board.check_readable(node)));
    let batch = format!("{:012x}", fastrand::u64(..1 << 48));
    let requests = nodes.into_iter().enumerate().map(|(number, node)| Request::new(&args, node, &batch, number));
    tokio::select! {
        code = carry_out(&args, &client, board, requests.collect(), selected) => code,
        _ = tokio::signal::ctrl_c() => bail!("interrupted; the drains go on, and `ebbtide cancel` undoes them"),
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

/// The likely reason why no daemon has taken up a request for this node.
fn why_not_taken_up(node: &Node) -> &'static str {
    if operator::instance_id(node).is_some_and(is_instance_id) {
        operator::NO_DAEMON
    } else {
        "its providerID names no EC2 instance, so check the daemon's instance_id_label"
    }
}

async fn carry_out(
    args: &Args,
    client: &Client,
    mut board: Board,
    mut requests: Vec<Request>,
    selected: usize,
) -> anyhow::Result<ExitCode> {
    if let Err(error) = annotate_all(client, &requests, |request| Some(format!("{},hold", request.options))).await {
        // Half a set would start to drain when its hold ran out.
        let undone =
            annotate_all(client, &requests, |request| request.node.annotations().get(operator::REQUEST).cloned()).await;
        return Err(error.context(if undone.is_ok() {
            "nothing is drained"
        } else {
            "`ebbtide cancel` undoes any request that was made"
        }));
    }
    let (asked, mut holding) = (clock::now(), true);
    let width = requests.iter().map(|request| request.node.name_any().len()).max().unwrap_or(0);
    while requests.iter().any(|request| request.end.is_none()) {
        board.changed().await;
        let waited = clock::now() - asked;
        for request in requests.iter_mut().filter(|request| request.end.is_none()) {
            request.follow(&board, width);
            if request.end.is_none() && request.taken_up.is_none() && waited >= args.pickup_timeout {
                request.end = Some(Err(format!(
                    "no daemon took the request up within {}, so it is withdrawn; {}, and see the Node's Events",
                    args.pickup_timeout,
                    why_not_taken_up(&request.node)
                )));
            }
            if request.end.is_some() && request.taken_up.is_none() {
                // Left in place, it would drain the node whenever a daemon came to act on it.
                annotate(client, &request.node, None).await?;
            }
        }
        let open = || requests.iter().filter(|request| request.end.is_none());
        if holding && (open().all(|request| request.cordoned) || waited >= HOLD) {
            holding = false;
            annotate_all(client, open(), |request| Some(request.options.clone())).await?;
        }
    }
    let mut drained = 0;
    for request in &requests {
        match &request.end {
            Some(Err(reason)) => eprintln!("error: {}: {}", request.node.name_any(), operator::safe(reason)),
            _ => drained += 1,
        }
    }
    say(format!("{drained} of {selected} drained. `ebbtide cancel` puts a node back in service."));
    Ok(if drained == selected { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn annotate_all<'a>(
    client: &Client,
    requests: impl IntoIterator<Item = &'a Request>,
    value: impl Fn(&Request) -> Option<String>,
) -> anyhow::Result<()> {
    let value = &value;
    let patches = stream::iter(requests)
        .map(|request| async move { annotate(client, &request.node, value(request).as_deref()).await });
    patches.buffer_unordered(PATCHES).collect::<Vec<_>>().await.into_iter().collect()
}

impl Request {
    fn new(args: &Args, node: Node, batch: &str, number: usize) -> Self {
        let id = format!("{batch}-{number}");
        let mut options = vec![format!("id={id}"), format!("batch={batch}"), format!("parallel={}", args.parallel)];
        options.extend(args.timeout.map(|timeout| format!("timeout={timeout}")));
        options.extend(args.terminate.then(|| "terminate".into()));
        options.extend(args.decrement.then(|| "decrement".into()));
        let (options, told, waits_for) = (options.join(","), HashSet::new(), String::new());
        Self { node, id, options, taken_up: None, cordoned: false, told, waits_for, end: None }
    }

    fn find<'a>(&self, board: &'a Board) -> Option<(&'a DrainObject, &'a String, &'a Entry)> {
        board.drains().find_map(|drain| {
            let is_ours =
                |entry: &Entry| entry.notice.kind == NoticeKind::Request && entry.notice.detail("id") == Some(&self.id);
            drain.spec.notices.iter().find(|(_, entry)| is_ours(entry)).map(|(key, entry)| (drain, key, entry))
        })
    }

    /// Prints what is new, and notes how far the drain has come.
    fn follow(&mut self, board: &Board, width: usize) {
        let Some((drain, key, entry)) = self.find(board) else {
            self.end = self.taken_up.map(|_| Err("its Drain was deleted".into()));
            return;
        };
        if entry.ignored {
            let reason = entry.admitted_by.iter().rev().find(|author| !author.reason.is_empty());
            let reason = reason.map(|author| format!(" ({}: {})", author.name, author.reason)).unwrap_or_default();
            self.end = Some(Err(format!("the policies chose not to drain it{reason}")));
            return;
        }
        let status = &drain.status;
        let Some(notice) = status.notices.get(key) else { return };
        let taken_up = *self.taken_up.get_or_insert_with(clock::now);
        self.cordoned = status.is("Cordoned");
        let name = self.node.name_any();
        let line = |time, text: &str| say(format!("{}  {name:width$}  {text}", time_of_day(time)));
        for moment in status.timeline.iter().filter(|moment| moment.time >= notice.seen) {
            if self.told.insert((moment.time, moment.message.clone())) {
                line(moment.time, &format!("{}: {}", moment.reason, moment.message));
            }
        }
        if !status.phase.is_final() && self.waits_for != status.message {
            self.waits_for.clone_from(&status.message);
            line(clock::now(), &format!("{}: {}", status.phase, status.message));
        }
        let of_earlier = notice.over.is_none() && (status.is("Restored") || status.times.finished < Some(notice.seen));
        self.end = match status.phase {
            // The next round opens within a minute, however long the last one's runs take.
            _ if of_earlier && status.is("Restored") => None,
            _ if of_earlier && clock::now() < taken_up + REPLAN => None,
            Phase::Completed if status.is("Drained") => Some(Ok(())),
            phase if phase.is_final() => {
                let setbacks = status.setbacks.iter().filter(|(_, why)| !status.message.contains(*why));
                let setbacks: String = setbacks.map(|(subject, why)| format!("; {subject}: {why}")).collect();
                Some(Err(format!("{phase}: {}{setbacks}", status.message)))
            }
            _ => None,
        };
    }
}

async fn dry_run(args: &Args, client: &Client, nodes: &[Node]) -> anyhow::Result<ExitCode> {
    let pods = &Api::<Pod>::all(client.clone());
    let rows = stream::iter(nodes).map(|node| async move {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name_any()));
        let listed = pods.list_metadata(&on_node).await.map_err(operator::plain).context("cannot list pods")?;
        let stays = |owner: &str| matches!(owner, "DaemonSet" | "Node");
        let staying = listed.iter().filter(|pod| pod.owner_references().iter().any(|owner| stays(&owner.kind))).count();
        anyhow::Ok(vec![node.name_any(), (listed.items.len() - staying).to_string(), staying.to_string()])
    });
    let rows: Vec<_> = rows.buffered(PATCHES).try_collect().await?;
    let heading = ["NODE", "WORKLOAD PODS", "DAEMONSET AND STATIC PODS"].map(String::from).to_vec();
    let then = if args.terminate { ", then terminated" } else { "" };
    let summary = format!("Dry run: these would all be cordoned, and drained {} at a time{then}.", args.parallel);
    super::print(&format!("{}{summary}\n", columns([heading].into_iter().chain(rows))))
}
