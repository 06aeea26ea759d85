//! What a handler costs while nothing happens: start-up time, memory and AWS calls.

use std::time::{Duration, Instant};

use ebbtide_tests::*;
use tokio::time::sleep;

use crate::Scenario;
use crate::balancers::PROCESSOR;
use crate::contender::{Contender, Running};
use crate::results::{Measure, Results};
use crate::rig::{Rig, SETTLE};

pub const SIZES: [usize; 3] = [500, 1_000, 5_000];
/// Long enough to hold one of each of ebbtide's refreshes.
const IDLE: Duration = secs(600);
const IDLE_GROUPS: usize = 50;

pub async fn run(contenders: &[&Contender], results: &Results, rounds: usize) {
    if contenders.is_empty() {
        return;
    }
    let mut rig = Rig::start(Scenario::Footprint).await;
    for size in SIZES {
        rig.grow_to(size).await;
        let entered = contenders.iter().filter(|contender| contender.is_ebbtide() || size == SIZES[1]);
        for contender in entered.flat_map(|contender| std::iter::repeat_n(contender, rounds)) {
            let began = Instant::now();
            let running = contender.start(&rig).await;
            results.add(&contender.name, Measure::Ready(size), began.elapsed().as_secs_f64());
            if let Running::Ebbtide(daemon) = &running {
                daemon.metric_reaches("ebbtide_covered_nodes", size as f64).await;
            }
            sleep(SETTLE).await;
            results.add(&contender.name, Measure::IdleMemory(size), running.megabytes("VmRSS"));
            results.add(&contender.name, Measure::IdleHeap(size), running.megabytes("RssAnon"));
            running.terminate().await;
        }
    }
}

pub async fn idle(contender: &Contender, results: &Results) {
    let turn = PROCESSOR.lock().await;
    let mut rig = Rig::start(Scenario::Idle).await;
    rig.grow_to(SIZES[1]).await;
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
