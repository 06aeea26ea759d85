//! A scenario from a live cluster. It only reads.

use anyhow::bail;
use ebbtide_sdk::NoticeKind;
use ebbtide_text::{brief, nearest};

use super::scenario::Scenario;
use crate::audit::{self, Room, Snapshot};
use crate::cluster::api::Api;

/// Of each workload's pods on other nodes. With a node's hundred workloads, that is within a scenario's limit.
const MOST_ELSEWHERE: u32 = 100;

/// This Node, by name or instance id, as it is now, with a notice of this kind.
pub async fn scenario(client: kube::Client, wanted: &str, kind: NoticeKind) -> anyhow::Result<Scenario> {
    let snapshot = Snapshot::read(&Api::new(client, || false), drop).await?;
    let Some(node) = snapshot.find(wanted) else {
        let meant = nearest(wanted, snapshot.nodes.iter().map(|site| site.node.name.as_str()));
        bail!(
            "there is no node {}{}",
            brief(wanted, 300),
            meant.map_or(String::new(), |it| format!("; did you mean {it}?"))
        );
    };
    let stranded = Room::new(&snapshot, &[], false).stranded(&[node]);
    Ok(audit::scenario(&snapshot, &[node], &stranded, kind, MOST_ELSEWHERE))
}
