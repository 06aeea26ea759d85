//! Making a set of requests, and seeing them through.

use std::process::ExitCode;

use ebbtide_sdk::Duration;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};

use super::Args;
use super::request::{End, Request};
use super::view::View;
use crate::aws::is_instance_id;
use crate::cli::operator::{self, Board, annotate, say};
use crate::cli::{count, warn};
use crate::clock;

/// How many Nodes are patched at a time: a large group takes seconds, and the API server hardly notices.
pub const PATCHES: usize = 16;
/// The daemon honours `hold` for this long, so there is no use in waiting longer for the last cordon.
const HOLD: Duration = Duration::minutes(2);

/// The likely reason why no daemon has taken up a request for this node.
fn why_not_taken_up(node: &Node) -> &'static str {
    if operator::instance_id(node).is_some_and(is_instance_id) {
        operator::NO_DAEMON
    } else {
        "its providerID names no EC2 instance, so check the daemon's instance_id_label"
    }
}

pub async fn carry_out(
    args: &Args,
    client: &Client,
    mut board: Board,
    mut requests: Vec<Request>,
    selected: usize,
) -> anyhow::Result<ExitCode> {
    // A drill's clock runs from the start, as a real warning's does.
    let holding = args.drill.is_none();
    let hold = if holding { ",hold" } else { "" };
    if let Err(error) = annotate_all(client, &requests, |request| Some(format!("{}{hold}", request.options))).await {
        // Half a set would start to drain when its hold ran out.
        let undone =
            annotate_all(client, &requests, |request| request.node.annotations().get(operator::REQUEST).cloned()).await;
        return Err(error.context(if undone.is_ok() {
            "nothing is drained"
        } else {
            "`ebbtide cancel` undoes any request that was made"
        }));
    }
    follow(args, client, &mut board, &mut requests, holding).await?;
    let mut surplus = Vec::new();
    for node in requests.iter().filter_map(|request| request.surplus.as_ref()) {
        let metadata = ObjectMeta { name: Some(node.name.clone()), uid: Some(node.uid.clone()), ..Default::default() };
        surplus.push(Request::made(Node { metadata, ..Node::default() }, node.surplus_request()));
    }
    follow(args, client, &mut board, &mut surplus, false).await?;
    for request in &surplus {
        if let Some(End::Failed(reason)) = &request.end {
            warn(format!("the group stays one larger, by {}: {reason}", request.node.name_any()));
        }
    }
    Ok(sum_up(args, &requests, selected))
}

/// Follows the requests until each has ended, and lets go of their `hold` once all are cordoned.
async fn follow(
    args: &Args,
    client: &Client,
    board: &mut Board,
    requests: &mut [Request],
    mut holding: bool,
) -> anyhow::Result<()> {
    let (asked, mut view) = (clock::now(), View::new(requests));
    while requests.iter().any(|request| request.end.is_none()) {
        board.changed().await;
        let waited = clock::now() - asked;
        for request in requests.iter_mut().filter(|request| request.end.is_none()) {
            view.tell(&request.node.name_any(), request.follow(board));
            if request.end.is_none() && request.taken_up.is_none() && waited >= args.pickup_timeout {
                request.end = Some(End::Failed(format!(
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
        view.show(requests, waited);
        let open = || requests.iter().filter(|request| request.end.is_none());
        if holding && (open().all(|request| request.cordoned) || waited >= HOLD) {
            holding = false;
            annotate_all(client, open(), |request| Some(request.options.clone())).await?;
        }
    }
    Ok(())
}

fn sum_up(args: &Args, requests: &[Request], selected: usize) -> ExitCode {
    for request in requests {
        if let Some(End::Failed(reason)) = &request.end {
            eprintln!("error: {}: {}", request.node.name_any(), operator::safe(reason));
        }
    }
    let [drained, untouched] =
        [End::Drained, End::Untouched].map(|end| requests.iter().filter(|it| it.end.as_ref() == Some(&end)).count());
    let mut summary =
        format!("{drained} of {selected} drained{}.", if args.terminate { " and terminated" } else { "" });
    if untouched > 0 {
        summary += &format!(" The roll is halted, with {} given back untouched.", count(untouched, "node"));
    }
    if drained < selected && requests.iter().any(|request| request.given_back) {
        let left = requests.iter().filter(|it| it.end != Some(End::Drained)).map(|it| it.node.name_any());
        summary += &match args.selection.is_open_ended() || drained == 0 {
            true => " Run the same command to resume it.".into(),
            false => format!(" To resume it, name the nodes that are left: {}.", Vec::from_iter(left).join(" ")),
        };
    }
    let out = Vec::from_iter(requests.iter().filter(|request| request.is_out).map(|request| request.node.name_any()));
    match &out[..] {
        [] => {}
        [_, _, _, _, ..] if !args.terminate => summary += " `ebbtide cancel` puts a node back in service.",
        names => summary += &format!(" `ebbtide cancel {}` ends the cordon.", names.join(" ")),
    }
    say(summary);
    if drained == selected { ExitCode::SUCCESS } else { ExitCode::FAILURE }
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
