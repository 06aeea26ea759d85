//! Nodes in 3 of a region's 500 target groups, with a deregistration delay of two minutes.

use std::time::{Duration, Instant};

use ebbtide_tests::*;
use futures::future::join_all;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::Scenario;
use crate::contender::Contender;
use crate::results::{Measure, Results, seconds};
use crate::rig::{Rig, SETTLE, before};

pub const MANY: usize = 50;
const GROUPS: usize = 500;
const OURS: [usize; 3] = [100, 250, 400];
const DELAY: Duration = secs(120);
const LIMIT: Duration = secs(600);

/// Held while a stack is set up or a drain begins, the only times that a run needs the processor.
pub static PROCESSOR: Mutex<()> = Mutex::const_new(());

pub async fn run(contender: &Contender, results: &Results, rounds: usize) {
    let many = (!contender.is_floor()).then_some(MANY);
    join_all(std::iter::repeat_n(1, rounds).chain(many).map(|leaving| once(contender, results, leaving))).await;
}

async fn once(contender: &Contender, results: &Results, leaving: usize) {
    let turn = PROCESSOR.lock().await;
    let mut rig = Rig::start(Scenario::Balancers).await;
    // One node stays, so that the groups keep a healthy target.
    rig.grow_to(leaving + 1).await;
    rig.fill(2, |_, _, pod| pod).await;
    for number in 0..GROUPS {
        let mut group = Balancer::target_group(&format!("group-{number:03}")).delay(DELAY.as_secs());
        if OURS.contains(&number) {
            rig.groups.push((group.arn(), DELAY));
            group = rig.nodes.iter().fold(group, |group, node| group.target(&node.id));
        }
        rig.aws.add_balancer(group.target(&Instance::new().id));
    }
    let _running = contender.start(&rig).await;
    drop(turn);
    // A handler that keeps an index gets the time to fill it.
    let calls = || rig.aws.calls("elb*");
    sleep(SETTLE).await;
    before(Instant::now() + LIMIT, || calls().last().is_none_or(|call| call.at.elapsed() > SETTLE).then_some(())).await;

    let turn = PROCESSOR.lock().await;
    let (nodes, earlier, sent) = (&rig.nodes[..leaving], calls().len(), Instant::now());
    nodes.iter().for_each(|node| rig.aws.scale_in(&node.id));
    sleep(secs(2)).await;
    drop(turn);
    let ends = || nodes.iter().map(|node| rig.aws.action(&node.id, HOOK).ended).collect::<Option<Vec<_>>>();
    let released = before(sent + LIMIT, ends).await.and_then(|ends| ends.into_iter().max());
    let add = |measure, value| results.add(&contender.name, measure, value);
    add(Measure::BalancerCalls(leaving), released.map_or(f64::INFINITY, |_| (calls().len() - earlier) as f64));
    if let [node] = nodes {
        let first = rig.aws.calls("elbv2:DeregisterTargets").into_iter().find(|call| call.outcome == "ok");
        add(Measure::FirstDeregistration, seconds(sent, first.map(|call| call.at)));
        add(Measure::BalancerRelease, rig.aws.drained_at(&node.id).map_or(f64::INFINITY, |at| seconds(at, released)));
    }
}
