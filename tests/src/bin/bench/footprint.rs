//! What a handler costs while nothing happens: start-up time and memory.

use std::collections::BTreeSet;
use std::time::Instant;

use tokio::time::sleep;

use crate::contender::{Contender, Running};
use crate::results::{Measure, Results};
use crate::rig::{Rig, SETTLE};
use crate::{turns, workloads};

pub const USUAL: usize = 1_000;
/// The most nodes that Kubernetes supports.
pub const LARGEST: usize = 5_000;

pub async fn run(contenders: Vec<&Contender>, results: &Results, rounds: usize, largest: usize) {
    if contenders.is_empty() {
        return;
    }
    let mut rig = Rig::start().await;
    // Starting the pods would take twice as long as creating them, and no handler looks at them here.
    rig.cluster.stop_kubelet();
    for size in BTreeSet::from([largest / 10, USUAL.min(largest), largest]) {
        workloads::grow_at_rest(&mut rig, size).await;
        for contender in turns::all(&contenders, rounds) {
            let add = |measure: fn(usize) -> Measure, value| results.add(&contender.name, measure(size), value);
            let began = Instant::now();
            let running = contender.start(&rig).await;
            add(Measure::Ready, began.elapsed().as_secs_f64());
            if let Running::Ebbtide(daemon) = &running {
                daemon.metric_reaches("ebbtide_covered_nodes", size as f64).await;
            }
            sleep(SETTLE).await;
            add(Measure::IdleMemory, running.megabytes("VmRSS"));
            add(Measure::IdleHeap, running.megabytes("RssAnon"));
            running.terminate().await;
        }
    }
}
