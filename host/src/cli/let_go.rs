//! `ebbtide let-go`: has one drain stop waiting for a pod or for a blocking action.

use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use ebbtide_sdk::{Duration, Plan};
use ebbtide_text::nearest;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::operator::{self, Board, Override, safe, say, subject};
use crate::record::{DrainObject, LetGo, Phase};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide let-go worker-7 --pod shop/db-0
  ebbtide let-go worker-7 --action mute-monitoring")]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Args {
    /// A node's name or an instance id
    node: String,
    /// Evict this pod now, whatever its wave, and delete it with its full grace if its budget refuses. In another
    /// tool's drain, only stop holding it
    #[arg(long, value_name = "[NAMESPACE/]NAME", group = "what")]
    pod: Option<String>,
    /// Go on without the result of this blocking run, named as `ebbtide explain` names it
    #[arg(long, value_name = "NAME", group = "what")]
    action: Option<String>,
    /// How long the daemon may take to react
    #[arg(long, value_name = "DURATION", default_value = "45s")]
    pickup_timeout: Duration,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.kubernetes.connect().await?;
    let board = Board::open(&client).await?;
    let drain = operator::unfinished(&board, &args.node)?;
    let plan = drain.status.plan.as_ref().context("the drain has no plan yet")?;
    let run = args.action.map(|word| find_run(plan, &word)).transpose()?;
    let pod = match args.pod {
        Some(word) => Some(find_pod(&client, &drain, plan, &word).await?),
        None => None,
    };
    let what: String = pod.iter().chain(&run).cloned().collect();
    let is_pod = pod.is_some();
    let entry = LetGo { by: operator::who(&client).await, round: drain.status.round, pod, run };
    let drain = Override::LetGo(entry).apply(&client, board, &drain, args.pickup_timeout).await?;
    let caveat = if drain.status.is("Held") {
        format!(", but the drain is {}", drain.status.message)
    } else if is_pod && drain.status.drainer.is_some() {
        ", but the draining tool has to evict it, and its budget may still refuse".into()
    } else {
        String::new()
    };
    say(format!("{}: {what} is let go{caveat}", subject(&drain)));
    Ok(ExitCode::SUCCESS)
}

/// The name of the blocking run that has this name, or is the only one of this action.
fn find_run(plan: &Plan, word: &str) -> anyhow::Result<String> {
    let blocking = || plan.runs.iter().filter(|(_, run)| run.blocking);
    let named = blocking().find(|(name, _)| *name == word);
    let of_action: Vec<_> = blocking().filter(|(_, run)| run.action == word).collect();
    match (named, of_action.as_slice()) {
        (Some((name, _)), _) | (None, &[(name, _)]) => Ok(name.clone()),
        _ if blocking().next().is_none() => bail!("the drain has no blocking run"),
        _ => {
            let names: Vec<_> = blocking().map(|(name, _)| name.as_str()).collect();
            bail!("{} names no single blocking run of this drain; it has: {}", safe(word), safe(names.join(", ")))
        }
    }
}

/// The `NAMESPACE/NAME` of a pod that the drain has to move.
async fn find_pod(client: &Client, drain: &DrainObject, plan: &Plan, word: &str) -> anyhow::Result<String> {
    // Otherwise the word would lie in wait, and delete a pod of that name whenever the drain began.
    ensure!(drain.status.phase == Phase::Draining, "the drain is {}, and waits for no pod", drain.status.phase);
    let node = subject(drain);
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let pods = Api::<Pod>::all(client.clone()).list_metadata(&on_node).await;
    let pods = pods.map_err(operator::plain).context("cannot list the node's pods")?;
    let keys: Vec<_> =
        pods.iter().map(|pod| format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())).collect();
    let fits = |key: &&String| *key == word || key.split_once('/').is_some_and(|(_, name)| name == word);
    let key = match keys.iter().filter(fits).collect::<Vec<_>>()[..] {
        [key] => key,
        [] => {
            let hint = nearest(word, keys.iter().map(String::as_str)).map(|key| format!("; did you mean {key}?"));
            return Err(anyhow!("there is no pod {} on {}{}", safe(word), safe(node), hint.unwrap_or_default()));
        }
        _ => bail!("several pods on {} are named {}; write NAMESPACE/NAME", safe(node), safe(word)),
    };
    ensure!(
        plan.evict && !plan.pods.get(key).is_some_and(|how| how.stay),
        "{key} stays on the node, and holds nothing up"
    );
    Ok(key.clone())
}
