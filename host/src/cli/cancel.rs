//! `ebbtide cancel`: calls drains off, and waits until their nodes are back in service.

use std::process::ExitCode;

use anyhow::{anyhow, bail};
use ebbtide_core::record::DRILL;
use ebbtide_sdk::{Duration, HookState, Notice, NoticeKind};
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};
use serde_json::json;

use super::operator::{self, Board, Selection, in_force, say};
use crate::clock;
use crate::record::DrainObject;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).multiple(true).args(Selection::ARGS)))]
#[command(after_help = "Examples:
  ebbtide cancel worker-7
  ebbtide cancel --nodegroup old

In another tool's drain, this only ends the protection. Stop that tool first, and uncordon the node afterwards.")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Call off AWS's notices too, where a node also has an operator's request
    #[arg(long)]
    all: bool,
    /// How long to wait for the nodes to be restored
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: Duration,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.kubernetes.connect().await?;
    let nodes = args.selection.resolve(&client).await?;
    let mut board = Board::open(&client).await?;
    let (mut waiting, mut code) = (Vec::new(), ExitCode::SUCCESS);
    let mut fail = |node: &Node, reason: String| {
        eprintln!("error: {}: {}", node.name_any(), operator::safe(reason));
        code = ExitCode::FAILURE;
    };
    for node in &nodes {
        match call_off(&client, node, &board, args.all).await {
            Ok(true) => waiting.push(node),
            Ok(false) => say(format!("{}: nothing to undo", node.name_any())),
            Err(error) => fail(node, format!("{error:#}")),
        }
    }
    let until = clock::now() + args.timeout;
    while !waiting.is_empty() && clock::now() < until {
        board.changed().await;
        let restored = waiting.extract_if(.., |node| board.of_node(node).is_none_or(is_undone));
        for node in restored {
            let is_foreign = board.of_node(node).is_some_and(|drain| drain.status.drainer.is_some());
            let rest = if is_foreign {
                "; the tool that drains it is held up no longer, and goes on unless you stop it"
            } else {
                ""
            };
            say(format!("{}: restored{rest}", node.name_any()));
        }
    }
    for node in waiting {
        let status = board.of_node(node).map(|drain| drain.status.clone()).unwrap_or_default();
        let why = match status.times.restoring {
            Some(_) => {
                let relabelled = status.changes.relabelled.keys().filter_map(|uid| status.roster.pods.get(uid));
                let pods = relabelled.filter_map(|pod| Some((&pod.name, &pod.waits_for.as_ref()?.message)));
                let causes = status.journal.setbacks.iter().chain(pods);
                causes.fold(status.message.clone(), |text, (subject, why)| format!("{text}; {subject}: {why}"))
            }
            None => operator::NO_DAEMON.into(),
        };
        fail(node, format!("called off, but not restored within {}: {why}", args.timeout));
    }
    Ok(code)
}

/// Whether the drain is over and has left nothing behind.
fn is_undone(drain: &DrainObject) -> bool {
    let status = &drain.status;
    in_force(drain).next().is_none()
        && (status.is("Restored") || status.plan.is_none() || status.times.settled.is_some())
}

/// Whether there is anything to wait for.
async fn call_off(client: &Client, node: &Node, board: &Board, all: bool) -> anyhow::Result<bool> {
    let requested = node.annotations().contains_key(operator::REQUEST);
    if requested {
        operator::annotate(client, node, None).await?;
    }
    let withdrawn = if requested { "the request is withdrawn, but " } else { "" };
    board.check_readable(node).map_err(|unreadable| anyhow!("{withdrawn}{unreadable}"))?;
    let Some(drain) = board.of_node(node) else {
        if requested {
            say(format!("{}: the request is withdrawn before any daemon took it up", node.name_any()));
        }
        return Ok(false);
    };
    // Without the annotation, a request in force was written straight into the Drain.
    let is_withdrawn = |it: &Notice| requested && (it.kind == NoticeKind::Request || it.detail(DRILL).is_some());
    let others: Vec<_> = in_force(drain).filter(|(_, entry)| !is_withdrawn(&entry.notice)).collect();
    for (key, entry) in &others {
        let state = drain.status.notices.get(*key).and_then(|status| status.hook.as_ref());
        if let (Some(hook), None | Some(HookState::Checking | HookState::Waiting)) = (&entry.notice.hook, state) {
            bail!(
                "{withdrawn}Auto Scaling waits on the hook {} and will go on whatever we do, so its drain cannot be called off",
                hook.name
            );
        }
    }
    // Deleting a Drain calls all of it off already, so there is only its undoing to wait for.
    if let Some((_, entry)) = others.first().filter(|_| drain.metadata.deletion_timestamp.is_none()) {
        if requested && !all {
            bail!("{withdrawn}a {} notice still holds the node; --all calls that off too", entry.notice.kind);
        }
        operator::patch_spec(client, drain, json!({"cancel": true})).await?;
    }
    Ok(!is_undone(drain))
}
