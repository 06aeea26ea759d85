//! ebbtide's targets, held against the medians.

use std::fmt::Write;

use crate::contender::{EBBTIDE, FLOOR};
use crate::results::Measure::{self, *};
use crate::results::{Results, figure};
use crate::{balancers, footprint, storm};

enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

/// Markdown. A target whose figures this run did not measure is left out.
pub fn table(results: &Results) -> String {
    use Bound::*;
    let ours = |measure| results.median(EBBTIDE, measure);
    let ratio = |over: Option<f64>, under: Option<f64>| Some(over? / under?);
    let best_peer = |measure: Measure| {
        let peers = results.contenders.iter().filter(|name| ![EBBTIDE, FLOOR].contains(&name.as_str()));
        peers.filter_map(|peer| results.median(peer, measure)).reduce(f64::min)
    };
    let ahead = |measure| ratio(best_peer(measure), ours(measure));
    let growth = |measure: fn(usize) -> Measure, small, large| ratio(ours(measure(large)), ours(measure(small)));
    let worst = |measure| results.of(EBBTIDE, measure)?.into_iter().reduce(f64::max);
    let (few, many, [tenth, usual, largest]) = (storm::SMALL, storm::LARGE, footprint::SIZES);
    let targets = [
        ("First eviction, ms", ours(FirstEviction), AtMost(50.0)),
        ("First eviction, times ahead of the best peer", ahead(FirstEviction), AtLeast(10.0)),
        ("Hook completed, ms", ours(Release), AtMost(20.0)),
        ("Hook completed, times ahead of the best peer", ahead(Release), AtLeast(10.0)),
        ("Storm: all cordoned, s", ours(Cordoned(many)), AtMost(5.0)),
        (
            "Storm: all drained, times the floor",
            ratio(ours(Drained(many)), results.median(FLOOR, Drained(many))),
            AtMost(1.25),
        ),
        ("Storm: all drained, times ahead of the best peer", ahead(Drained(many)), AtLeast(3.0)),
        ("Storm: Kubernetes requests per node", ours(Requests(many)), AtMost(storm::PODS as f64 + 15.0)),
        ("Storm: listings of Nodes", worst(NodeLists(many)), AtMost(0.0)),
        ("Storm: peak memory, MB", ours(StormMemory(many)), AtMost(64.0)),
        ("Backlog: spot nodes cordoned, s", ours(SpotCordoned), AtMost(2.0)),
        ("Backlog: hooks expired", worst(HooksExpired), AtMost(0.0)),
        ("Target groups: first deregistration, s", ours(FirstDeregistration), AtMost(1.0)),
        ("Target groups: release after the last target, s", ours(BalancerRelease), AtMost(2.0)),
        (
            "Target groups: ELB calls for 50 nodes, times those for one",
            growth(BalancerCalls, 1, balancers::MANY),
            AtMost(2.0),
        ),
        ("`plan`: p99, ms", ours(PlanTail), AtMost(3.0)),
        (
            "Idle memory with 1,000 nodes: resident, times ahead of the best peer",
            ahead(IdleMemory(usual)),
            AtLeast(1.0),
        ),
        ("Idle memory with 1,000 nodes: anonymous, times ahead of the best peer", ahead(IdleHeap(usual)), AtLeast(1.0)),
        ("Idle memory with 5,000 nodes: resident, MB", ours(IdleMemory(largest)), AtMost(100.0)),
        ("Start → ready with 1,000 nodes, s", ours(Ready(usual)), AtMost(2.0)),
        ("Ten times the notices: times the time", growth(Drained, few, many), AtMost(10.0)),
        ("Ten times the notices: times the memory", growth(StormMemory, few, many), AtMost(10.0)),
        ("Ten times the nodes: times the start-up", growth(Ready, tenth, largest), AtMost(10.0)),
        ("Ten times the nodes: times the memory", growth(IdleMemory, tenth, largest), AtMost(10.0)),
    ];
    let mut table = String::from("| | Target | Measured | |\n|---|---|---|---|\n");
    for (what, measured, bound) in targets {
        let Some(measured) = measured else { continue };
        let (sign, limit, met) = match bound {
            AtMost(limit) => ('≤', limit, measured <= limit),
            AtLeast(limit) => ('≥', limit, measured >= limit),
        };
        let verdict = if met { "met" } else { "**missed**" };
        let _ = writeln!(table, "| {what} | {sign} {limit} | {} | {verdict} |", figure(measured));
    }
    table
}
