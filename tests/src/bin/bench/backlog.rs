//! Spot warnings that arrive behind a large scale-in, part of which is blocked.

use std::collections::HashSet;
use std::time::Instant;

use ebbtide_tests::*;
use tokio::time::{sleep, sleep_until};

use crate::Scenario;
use crate::contender::Contender;
use crate::results::{Measure, Results, seconds};
use crate::rig::{Rig, SETTLE};

const HOOKS: usize = 600;
const SPOTS: usize = 50;
/// One hook in so many is blocked.
const BLOCKED: usize = 6;
/// The hooks' heartbeat timeout, in seconds. It leaves room for a handler whose heartbeats come every 30 s.
const TIMEOUT: u64 = 45;

pub async fn run(contender: &Contender, results: &Results) {
    let mut rig = Rig::start(Scenario::Backlog).await;
    rig.aws.put_hook(GROUP, Hook::terminate(HOOK).heartbeat(TIMEOUT));
    rig.grow_to(HOOKS + SPOTS).await;
    let blocked = |place, number| place < HOOKS && place % BLOCKED == 0 && number == 0;
    rig.fill(2, |place, number, pod| if blocked(place, number) { pod.label("blocked", "yes") } else { pod }).await;
    // With no controller to give it a status, this allows no disruption.
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "blocked"},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"blocked": "yes"}}},
    });
    assert_eq!(rig.cluster.call("POST", "poddisruptionbudgets", &budget).await.0, 201);
    let count = HOOKS / BLOCKED;
    let status =
        json!({"observedGeneration": 1, "currentHealthy": count, "desiredHealthy": count, "expectedPods": count});
    rig.cluster.patch("poddisruptionbudgets/blocked/status", json!({"status": status})).await;
    let _running = contender.start(&rig).await;
    sleep(SETTLE).await;

    let (hooks, spots) = rig.nodes.split_at(HOOKS);
    hooks.iter().for_each(|node| rig.aws.scale_in(&node.id));
    let sent = Instant::now();
    let end = sent + secs(TIMEOUT + 5);
    if !contender.hooks_only {
        spots.iter().for_each(|node| contender.interrupt(&rig, node));
        let names: HashSet<_> = spots.iter().map(|node| &node.name).collect();
        let cordoned = rig.all_changed(Change::Cordoned, SPOTS, |it| names.contains(&it.name), end).await;
        results.add(&contender.name, Measure::SpotCordoned, seconds(sent, cordoned));
    }
    if !contender.is_floor() {
        sleep_until(end.into()).await;
        let expired = rig.aws.actions().iter().filter(|action| action.ending == Some(Ending::Expired)).count();
        results.add(&contender.name, Measure::HooksExpired, expired as f64);
    }
}
