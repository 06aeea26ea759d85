//! The bundled policy's `plan` for a full node: JSON in, a fresh WASM instance, and the checked answer out.

use std::hint::black_box;
use std::time::Instant;

use ebbtide::internals::{CachedNode, convert_pod};
use ebbtide_sandbox::Chain;
use ebbtide_sdk::{Drain, NoticeKind, Setup};

use crate::contender::EBBTIDE;
use crate::fleet;
use crate::results::{Measure, Results, quantile};

const PODS: usize = 110;
/// One pod in so many is a DaemonSet's, and as many again are critical.
const SPECIAL: usize = 20;
const CALLS: usize = 2_000;
const ROUNDS: usize = 5;

pub fn run(results: &Results) -> anyhow::Result<()> {
    let chain = Chain::bundled(&Setup::default())?;
    let mut drain = Drain::caused_by(NoticeKind::Spot);
    drain.node = Some(CachedNode::new(serde_json::from_value(fleet::node().object())?, None).node);
    for number in 0..PODS {
        let object = fleet::pod(&format!("app-{number}-7d9f8b6c5d-x2k4q"), number).object();
        let mut pod = convert_pod(serde_json::from_value(object)?);
        (pod.uid, pod.ip) = (format!("00000000-0000-4000-8000-{number:012}"), Some(format!("10.1.0.{number}")));
        (pod.ready, pod.priority) = (true, if number % SPECIAL == 1 { 2_000_000_000 } else { 0 });
        drain.pods.push(if number % SPECIAL == 0 { pod.with_controller("DaemonSet", "agent") } else { pod });
    }
    let decision = chain.plan(&drain);
    anyhow::ensure!(decision.failure().is_none() && decision.answer.evict, "the plan is not a drain: {decision:?}");
    for _ in 0..ROUNDS {
        let time = |_| {
            let began = Instant::now();
            black_box(chain.plan(&drain));
            began.elapsed().as_secs_f64() * 1_000.0
        };
        let times: Vec<f64> = (0..CALLS).map(time).collect();
        results.add(EBBTIDE, Measure::PlanMedian, quantile(&times, 0.5));
        results.add(EBBTIDE, Measure::PlanTail, quantile(&times, 0.99));
    }
    Ok(())
}
