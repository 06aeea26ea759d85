//! Many nodes interrupted at once.

use std::time::{Duration, Instant};

use ebbtide_tests::*;
use tokio::time::sleep;

use crate::Scenario;
use crate::contender::Contender;
use crate::results::{Measure, Results, seconds};
use crate::rig::{Rig, SETTLE};

pub const SMALL: usize = 20;
pub const LARGE: usize = 200;
pub const PODS: usize = 20;
/// A spot warning's time.
const LIMIT: Duration = secs(120);

pub async fn run(contender: &Contender, results: &Results, size: usize) {
    let mut rig = Rig::start(Scenario::Storm).await;
    rig.grow_to(size).await;
    rig.fill(PODS, |_, _, pod| pod).await;
    let running = contender.start(&rig).await;
    sleep(SETTLE).await;

    running.forget_peak();
    let idle = running.cpu_seconds();
    let (sent, since) = (Instant::now(), jiff::Timestamp::now());
    rig.nodes.iter().for_each(|node| contender.interrupt(&rig, node));
    let add = |measure: fn(usize) -> Measure, value| results.add(&contender.name, measure(size), value);
    add(Measure::Cordoned, seconds(sent, rig.all_changed(Change::Cordoned, size, |_| true, sent + LIMIT).await));
    let drained = rig.all_changed(Change::Gone, size * PODS, |_| true, sent + LIMIT).await;
    add(Measure::Drained, seconds(sent, drained));
    if drained.is_some() {
        add(Measure::StormProcessor, running.cpu_seconds() - idle);
        // A handler's last writes come after the last pod.
        sleep(SETTLE).await;
        let requests = rig.requests(since);
        let counted = requests.iter().filter(|request| request.resource != "events").count();
        add(Measure::Requests, counted as f64 / size as f64);
        add(
            Measure::NodeLists,
            requests.iter().filter(|it| it.verb == "list" && it.resource == "nodes").count() as f64,
        );
    }
    add(Measure::StormMemory, running.megabytes("VmHWM"));
}
