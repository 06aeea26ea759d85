//! Finds the instance of a Node that does not name one, by its private address, and remembers it on the Node.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_core::record::Mark;
use ebbtide_sdk::{Instance, InstanceState};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use super::{Adapters, AwsAdapters};
use crate::cluster::api::Lane;
use crate::cluster::node::{CachedNode, INSTANCE_ANNOTATION, MACHINE_ANNOTATION};
use crate::record::NodeRef;

/// How often Nodes that matched nothing are tried again. They may not be in EC2 at all.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// Between passes, so that a burst of Node changes costs one.
const PASS_INTERVAL: Duration = Duration::from_millis(200);

pub async fn run(adapters: Adapters<'_>, aws: AwsAdapters<'_>) {
    let mut changed = adapters.nodes_changed.subscribe();
    let (mut tried, mut again) = (HashSet::new(), Instant::now() + RETRY_INTERVAL);
    loop {
        let mut members = adapters.nodes.mirror.all();
        members.retain(|it| it.unmatched_address.is_some() && tried.insert((it.uid.clone(), it.ready)));
        let addresses: Vec<String> = members.iter().filter_map(|member| member.unmatched_address.clone()).collect();
        match aws.instances.at_addresses(&addresses).await {
            Ok(found) => {
                for member in &members {
                    remember(adapters, member, &found).await;
                }
            }
            Err(error) => warn!(%error, "cannot match Nodes to instances by address"),
        }
        sleep(PASS_INTERVAL).await;
        if timeout_at(again, changed.changed()).await.is_err() || Instant::now() >= again {
            tried.clear();
            again = Instant::now() + RETRY_INTERVAL;
        }
    }
}

async fn remember(adapters: Adapters<'_>, member: &Arc<CachedNode>, found: &[Instance]) {
    let node = &member.node();
    let mut fitting = found.iter().filter(|instance| {
        // Addresses are reused: a dead Node's may belong to an instance that came after it.
        let alive_together = node.ready || instance.launched <= node.created;
        member.unmatched_address.as_ref() == Some(&instance.private_ip)
            && instance.state != InstanceState::Terminated
            && instance.cluster_tag(&adapters.config.cluster).is_some()
            && alive_together
    });
    let (Some(instance), None) = (fitting.next(), fitting.next()) else { return };
    let pinned = NodeRef::from(node);
    let marks = [(INSTANCE_ANNOTATION, &instance.id), (MACHINE_ANNOTATION, &member.system_uuid)];
    let marks = marks.map(|(key, value)| Mark::Annotation(key.into(), value.clone()));
    match adapters.nodes.mark(adapters.api, Lane::Control { urgent: false }, &pinned, &marks, &[]).await {
        Ok(()) => info!(node = node.name, instance = instance.id, "matched a Node to its instance by address"),
        Err(error) => warn!(node = node.name, %error, "cannot remember a Node's instance"),
    }
}
