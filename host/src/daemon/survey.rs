//! Keeps up with the fleet in the background: our account, each node's tags, and how many nodes the policies cover.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use ebbtide_sdk::Owner;
use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::{Aws, Daemon};
use crate::aws;
use crate::cluster::node::CachedNode;
use crate::metrics::METRICS;
use crate::retry;

/// How old a node's tags may get.
const REFRESH_INTERVAL: Duration = Duration::from_mins(10);
/// How soon a look-up that failed or found nothing is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);
/// Between passes, so that a burst of Node changes costs one.
const PASS_INTERVAL: Duration = Duration::from_millis(500);
/// Look-ups that wait at once: one call's worth, so that a notice's own never queues behind the whole fleet's.
const LOOK_UPS: usize = 100;
/// Nodes judged between pauses, so that a large fleet's survey leaves the processor to drains.
const JUDGED_AT_ONCE: usize = 50;

pub async fn run(daemon: Arc<Daemon>) {
    let account = async {
        if let Some(aws) = &daemon.aws {
            learn_identity(aws, daemon.config.allow.terminate).await;
        }
    };
    tokio::join!(account, survey(&daemon));
}

/// Only a roll's checks need the principal.
async fn learn_identity(aws: &Aws, with_principal: bool) {
    if aws.account.get().is_some() && !with_principal {
        return;
    }
    let client = aws_sdk_sts::Client::new(&aws.sdk);
    let ask = || async {
        let identity =
            client.get_caller_identity().send().await.map_err(|error| aws::AwsError::from(error).to_string())?;
        identity.account.zip(identity.arn).ok_or_else(|| "the reply names none".to_owned())
    };
    let asked =
        ask.retry(retry::up_to(REFRESH_INTERVAL)).notify(|error, _| debug!(error, "cannot learn the AWS account"));
    if let Ok((account, arn)) = asked.await {
        drop((aws.account.set(account), aws.principal.set(aws::iam::principal(&arn))));
    }
}

/// What is known of one Node.
struct Surveyed {
    boot: u64,
    again: Instant,
    covered: Option<bool>,
}

async fn survey(daemon: &Arc<Daemon>) {
    let (mut nodes, mut policies) = (daemon.nodes_changed.subscribe(), daemon.policies.changes());
    let mut known: HashMap<String, Surveyed> = HashMap::new();
    let (mut warned, mut first) = (false, true);
    daemon.synced().await;
    loop {
        let members = daemon.nodes.mirror.all();
        let mut old = std::mem::take(&mut known);
        let mut due = Vec::new();
        for member in &members {
            let current = |it: &Surveyed| it.boot == member.boot && it.again > Instant::now();
            match old.remove(&member.uid).filter(current) {
                Some(surveyed) => drop(known.insert(member.uid.clone(), surveyed)),
                None => due.push(member.clone()),
            }
        }
        let looked_up =
            futures::stream::iter(due).map(|member| warm(daemon.clone(), member)).buffer_unordered(LOOK_UPS);
        let fresh: Vec<(String, Surveyed)> = looked_up.collect().await;
        if !fresh.is_empty() {
            // A drain may be waiting for a replacement of a certain group.
            daemon.surroundings_changed.send_replace(());
        }
        known.extend(fresh);
        if let Some(aws) = &daemon.aws {
            aws.instances.keep_only(|id| daemon.nodes.of(id).present().is_some());
        }

        let unjudged = members.iter().filter(|member| known[&member.uid].covered.is_none());
        for some in unjudged.cloned().collect::<Vec<_>>().chunks(JUDGED_AT_ONCE) {
            let (judge, some) = (daemon.clone(), some.to_vec());
            let verdicts = move || some.iter().map(|it| (it.uid.clone(), is_covered(&judge, it))).collect::<Vec<_>>();
            for (uid, covered) in tokio::task::spawn_blocking(verdicts).await.unwrap_or_default() {
                known.entry(uid).and_modify(|surveyed| surveyed.covered = Some(covered));
            }
            sleep(PASS_INTERVAL / 10).await;
        }
        let covered = known.values().filter(|surveyed| surveyed.covered == Some(true)).count();
        if std::mem::take(&mut first) {
            crate::memory::trim_heap();
        }
        METRICS.nodes.set(members.len() as i64);
        METRICS.covered_nodes.set(covered as i64);
        let none = covered == 0 && !members.is_empty();
        if none && !warned && daemon.config.webhook().is_none() {
            warn!(
                nodes = members.len(),
                "no node is covered: none has an instance id, or the ownership rule matches none"
            );
        }
        warned = none;

        sleep(PASS_INTERVAL).await;
        tokio::select! {
            _ = timeout(RETRY_INTERVAL, nodes.changed()) => {}
            _ = policies.changed() => known.values_mut().for_each(|surveyed| surveyed.covered = None),
        }
    }
}

async fn warm(daemon: Arc<Daemon>, member: Arc<CachedNode>) -> (String, Surveyed) {
    let mut pause = REFRESH_INTERVAL;
    if let Some((aws, id)) = daemon.aws.as_ref().zip(member.instance_id.as_ref()) {
        match aws.instances.look_up(id).await {
            Ok(Some(instance)) => aws.instances.keep_warm(&instance),
            Ok(None) | Err(_) => pause = RETRY_INTERVAL,
        }
    }
    (member.uid.clone(), Surveyed { boot: member.boot, again: Instant::now() + pause, covered: None })
}

/// Whether a termination of this node would be ours.
fn is_covered(daemon: &Daemon, member: &CachedNode) -> bool {
    let instance = daemon.aws.as_ref().zip(member.instance_id.as_ref()).and_then(|(aws, id)| aws.instances.warm(id));
    let arrival = member.trial_arrival(&daemon.config, instance);
    arrival.is_some_and(|arrival| daemon.policies.chain().admit(&arrival).answer.owner == Owner::Ours)
}
