//! A roll of 30 nodes in three zones, against the least time that start-up allows.

use std::time::{Duration, Instant};

use ebbtide_tests::*;

use crate::contender::EBBTIDE;
use crate::fleet;
use crate::results::{Measure, Results};
use crate::rig::{Rig, before};

const NODES: u32 = 30;
/// From a launch until the Node is Ready.
const BOOT: Duration = secs(5);
const START_UP: Duration = secs(5);
/// Each pod has a node to itself, so a node's pods can all move together.
const WORKLOADS: [(&str, u32); 4] = [("web", NODES), ("api", 12), ("pair", 2), ("quorum", 3)];

pub async fn run(results: &Results) {
    let rig = Rig::start().await;
    for number in 0..NODES {
        let zone = format!("{REGION}{}", ["a", "b", "c"][number as usize % 3]);
        rig.node(Node::new(&format!("old-{number:02}")).zone(&zone)).await;
    }
    for (name, replicas) in WORKLOADS {
        let pod = Pod::new(name).starts_after(START_UP).with(fleet::apart(name));
        match name {
            "quorum" => rig.cluster.stateful_set(pod, replicas).await,
            _ => rig.cluster.deployment(pod, replicas).await,
        };
    }
    let _daemon = rig.daemon().config("allow.terminate = true").webhook().direct().token(&rig.token).start().await;

    // With two in Standby, each instance boots while the node before it drains.
    let least = BOOT + START_UP * NODES;
    let (began, roll) =
        (Instant::now(), rig.spawn_cli(&["drain", "--asg", GROUP, "--terminate", "--by-zone", "--surge", "2"]));
    rig.replacing(Some(BOOT), before(began + 4 * least, || (!roll.is_running()).then_some(()))).await;
    let took = began.elapsed();
    roll.finished().await.ok();

    let missing = WORKLOADS.map(|(name, replicas)| replicas - rig.cluster.fewest_ready(name, replicas));
    results.add(EBBTIDE, Measure::RollTime, took.div_duration_f64(least));
    results.add(EBBTIDE, Measure::RollMissing, missing.into_iter().max().unwrap_or_default().into());
}
