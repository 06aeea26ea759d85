//! What a handler costs while nothing happens: start-up time, memory and AWS calls.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ebbtide_tests::*;
use tokio::time::sleep;

use crate::balancers::PROCESSOR;
use crate::contender::{Contender, Running};
use crate::results::{Measure, Results};
use crate::rig::{Rig, SETTLE};
use crate::{Scenario, turns, workloads};

pub const USUAL: usize = 1_000;
/// The most nodes that Kubernetes supports.
pub const LARGEST: usize = 5_000;
/// Long enough to hold one of each of ebbtide's refreshes.
const IDLE: Duration = secs(600);
const IDLE_GROUPS: usize = 50;

pub async fn run(contenders: Vec<&Contender>, results: &Results, rounds: usize, largest: usize) {
    if contenders.is_empty() {
        return;
    }
    let mut rig = Rig::start(Scenario::Footprint).await;
    // Starting the pods would take twice as long as creating them, and no handler looks at them here.
    rig.cluster.stop_kubelet();
    for size in BTreeSet::from([largest / 10, USUAL.min(largest), largest]) {
        workloads::grow_at_rest(&mut rig, size).await;
        for contender in (0..rounds).flat_map(|round| turns::order(&contenders, round)) {
            let add = |measure: fn(usize) -> Measure, value| results.add(&contender.name, measure(size), value);
            let began = Instant::now();
            let running = contender.start(&rig).await;
            add(Measure::Ready, began.elapsed().as_secs_f64());
            if let Running::Ebbtide(daemon) = &running {
                daemon.metric_reaches("ebbtide_covered_nodes", size as f64).await;
            }
            sleep(SETTLE).await;
            add(Measure::StartProcessor, running.cpu_seconds());
            add(Measure::IdleMemory, running.megabytes("VmRSS"));
            add(Measure::IdleHeap, running.megabytes("RssAnon"));
            running.terminate().await;
        }
    }
}

pub async fn idle(contender: &Contender, results: &Results) {
    let turn = PROCESSOR.lock().await;
    let mut rig = Rig::start(Scenario::Idle).await;
    rig.grow_to(USUAL).await;
    (0..IDLE_GROUPS).for_each(|number| rig.aws.add_balancer(Balancer::target_group(&format!("group-{number}"))));
    let _running = contender.start(&rig).await;
    drop(turn);
    // Past the calls of start-up.
    sleep(secs(45)).await;
    let count = || [rig.aws.calls("*").len(), rig.aws.calls("sqs:*").len()].map(|calls| calls as f64);
    let [all, sqs] = count();
    sleep(IDLE).await;
    let ([all_after, sqs_after], minutes) = (count(), IDLE.as_secs_f64() / 60.0);
    results.add(&contender.name, Measure::IdleCalls, (all_after - sqs_after - (all - sqs)) / minutes);
    results.add(&contender.name, Measure::IdleReceives, (sqs_after - sqs) / minutes);
}
