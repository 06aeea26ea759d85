//! One node of 20 pods at a time: how soon the first pod is evicted, and how soon after the last the hook is completed.

use std::time::Instant;

use ebbtide_tests::*;
use tokio::time::sleep;

use crate::contender::Contender;
use crate::results::{Measure, Results, seconds};
use crate::rig::{Rig, SETTLE, before};
use crate::{storm, turns};

/// Each contender has a stack of its own, and they take turns node by node.
pub async fn run(contenders: Vec<&Contender>, results: &Results, samples: usize) {
    let mut entries = Vec::new();
    for contender in contenders {
        let mut rig = Rig::start().await;
        rig.grow_to(samples).await;
        // One pod outlasts the others, by times that are spread over a second, so that no handler's polling is in step.
        let slow = |place| millis(1_000 + (place * 1_000 / samples) as u64);
        rig.fill(storm::PODS, |place, number, pod| if number == 0 { pod.stops_after(slow(place)) } else { pod }).await;
        entries.push((contender, contender.start(&rig).await, rig));
        sleep(SETTLE).await;
    }
    for place in 0..samples {
        for (contender, _, rig) in turns::order(&entries, place) {
            sleep(millis(fastrand::u64(500..1_500))).await;
            scale_in(&contender.name, rig, &rig.nodes[place], results).await;
        }
    }
}

async fn scale_in(contender: &str, rig: &Rig, node: &Node, results: &Results) {
    let sent = Instant::now();
    rig.aws.scale_in(&node.id);
    let (limit, here) = (sent + secs(60), |happening: &Happening| happening.node == node.name);
    let first = rig.all_changed(Change::Deleting, 1, here, limit).await;
    results.add(contender, Measure::FirstEviction, 1_000.0 * seconds(sent, first));
    let last = rig.all_changed(Change::Stopped, storm::PODS, here, limit).await;
    let released = before(limit, || rig.aws.action(&node.id, HOOK).ended).await;
    results.add(contender, Measure::Release, 1_000.0 * last.map_or(f64::INFINITY, |last| seconds(last, released)));
}
