//! Many nodes interrupted at once.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};
use std::time::{Duration, Instant};

use ebbtide_tests::*;
use tokio::time::sleep;

use crate::contender::{Contender, Running};
use crate::results::{Measure, Results, seconds};
use crate::rig::{Rig, SETTLE, before};
use crate::{Scenario, workloads};

/// The size that the targets are set for.
pub const USUAL: usize = 200;
pub const PODS: usize = 20;
/// A spot warning's time.
const LIMIT: Duration = secs(120);
/// The kernel keeps a peak only of the resident size, so the anonymous part is read this often.
const SAMPLE_INTERVAL: Duration = millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Storm {
    /// Its pods have controllers, budgets and volumes, and their successors start on other nodes.
    pub realistic: bool,
    pub nodes: usize,
    /// On each.
    pub pods: usize,
}

impl Storm {
    pub fn scenario(self) -> Scenario {
        if self.realistic { Scenario::RealisticStorm } else { Scenario::Storm }
    }

    pub fn tenth(self) -> Self {
        Self { nodes: self.nodes / 10, ..self }
    }

    /// As many pods on a tenth of the nodes.
    pub fn crowded(self) -> Self {
        Self { pods: self.pods * 10, ..self.tenth() }
    }
}

impl Display for Storm {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = if self.realistic { "Realistic storm" } else { "Storm" };
        write!(f, "{name} of {} nodes with {} pods", self.nodes, self.pods)
    }
}

pub async fn run(contender: &Contender, results: &Results, storm: Storm) {
    let mut rig = Rig::start().await;
    rig.grow_to(storm.nodes).await;
    if storm.realistic {
        workloads::deploy(&mut rig).await;
    } else {
        rig.fill(storm.pods, |_, _, pod| pod).await;
    }
    let running = contender.start(&rig).await;
    sleep(SETTLE).await;

    let add = |measure: fn(Storm) -> Measure, value| results.add(&contender.name, measure(storm), value);
    let heap = Cell::new(0.0_f64);
    let sample = async {
        loop {
            heap.set(heap.get().max(running.megabytes("RssAnon")));
            sleep(SAMPLE_INTERVAL).await;
        }
    };
    tokio::select! {
        () = interrupt(contender, &running, &rig, storm, &add) => {}
        () = sample => {}
        () = workloads::move_volumes(&rig), if storm.realistic => {}
    }
    add(Measure::StormHeap, heap.get());
}

async fn interrupt(
    contender: &Contender,
    running: &Running,
    rig: &Rig,
    storm: Storm,
    add: &impl Fn(fn(Storm) -> Measure, f64),
) {
    let nodes = &rig.nodes[..storm.nodes];
    let leaving: HashSet<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
    let idle = running.cpu_seconds();
    let (sent, since) = (Instant::now(), jiff::Timestamp::now());
    let limit = sent + LIMIT;
    nodes.iter().for_each(|node| contender.interrupt(rig, node));
    add(Measure::Cordoned, seconds(sent, rig.all_changed(Change::Cordoned, storm.nodes, |_| true, limit).await));
    let drained = before(limit, || emptied(rig, &leaving)).await.filter(|at| *at <= limit);
    add(Measure::Drained, seconds(sent, drained));
    // A handler's last writes come after the last pod.
    sleep(SETTLE).await;
    let total = |value: f64| if drained.is_some() { value } else { f64::INFINITY };
    add(Measure::StormProcessor, total(running.cpu_seconds() - idle));
    add(Measure::Requests, total(rig.requests(since) as f64 / storm.nodes as f64));
}

/// When the last pod left these nodes, if all have. That includes successors that landed on one before its cordon.
fn emptied(rig: &Rig, nodes: &HashSet<&str>) -> Option<Instant> {
    let [gone, bound] = [Change::Gone, Change::Bound].map(|change| {
        let mut pods = rig.cluster.all(change);
        pods.retain(|pod| nodes.contains(pod.node.as_str()) && workloads::moves(pod));
        pods
    });
    gone.last().filter(|_| gone.len() == bound.len()).map(|pod| pod.at)
}
