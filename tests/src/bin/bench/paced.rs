//! Three nodes scaled in at once, each with one member of a StatefulSet, against the least time that start-up allows.

use std::time::{Duration, Instant};

use ebbtide_tests::*;
use tokio::time::sleep;

use crate::contender::{Contender, EBBTIDE};
use crate::results::{Measure, Results, seconds};
use crate::rig::{Rig, SETTLE, before};

const MEMBERS: u32 = 3;
const SHUTDOWN: Duration = secs(5);
const START_UP: Duration = secs(10);

pub async fn run(ebbtide: &Contender, results: &Results) {
    let mut rig = Rig::start().await;
    rig.grow_to(MEMBERS as usize).await;
    let pod = Pod::new("quorum").starts_after(START_UP).stops_after(SHUTDOWN).with(crate::fleet::apart("quorum"));
    rig.cluster.stateful_set(pod, MEMBERS).await;
    rig.grow_to(2 * MEMBERS as usize).await;
    let _running = ebbtide.start(&rig).await;
    sleep(SETTLE).await;

    // Each member stops, and its successor is Ready before the next may stop.
    let least = SHUTDOWN * MEMBERS + START_UP * (MEMBERS - 1);
    let (leaving, sent) = (&rig.nodes[..MEMBERS as usize], Instant::now());
    leaving.iter().for_each(|node| rig.aws.scale_in(&node.id));
    let ends = || leaving.iter().map(|node| rig.aws.action(&node.id, HOOK).ended).collect::<Option<Vec<_>>>();
    let released = before(sent + 4 * least, ends).await.and_then(|ends| ends.into_iter().max());
    results.add(EBBTIDE, Measure::PacedTime, seconds(sent, released) / least.as_secs_f64());
    results.add(EBBTIDE, Measure::PacedMissing, (MEMBERS - rig.cluster.fewest_ready("quorum", MEMBERS)).into());
}
