//! ebbtide's targets, held against the medians of samples and of paired ratios.

use std::fmt::Write;

use crate::audit::{self, Scope};
use crate::contender::{BASELINE, EBBTIDE, FLOOR, is_peer};
use crate::results::Measure::{self, *};
use crate::results::{Results, figure};
use crate::storm::Storm;
use crate::{Sizes, balancers, footprint, storm};

enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

/// Markdown. A target whose figures this run did not measure is left out.
pub fn table(results: &Results, sizes: Sizes) -> String {
    use Bound::*;
    let ours = |measure| results.median(EBBTIDE, measure);
    let times = |other, measure| results.paired((EBBTIDE, measure), (other, measure));
    let ahead = |measure: Measure| {
        let peers = results.contenders.iter().filter(|name| is_peer(name));
        peers.filter_map(|peer| results.paired((peer, measure), (EBBTIDE, measure))).reduce(f64::min)
    };
    let growth = |large, small| results.paired((EBBTIDE, large), (EBBTIDE, small));
    let storm_growth = |measure: fn(Storm) -> Measure, storm: Storm| growth(measure(storm), measure(storm.tenth()));
    let idle_growth = |measure: fn(usize) -> Measure| growth(measure(sizes.idle_nodes), measure(sizes.idle_nodes / 10));
    let worst = |measure| results.of(EBBTIDE, measure)?.into_iter().reduce(f64::max);
    // Times and sizes are bounded for these; ratios, for whatever size was run.
    let (full, usual, largest) =
        (Storm { realistic: false, nodes: storm::USUAL }, footprint::USUAL, footprint::LARGEST);
    let [many, realistic] = sizes.storms();
    let [each, zone] = [false, true].map(|zone| Scope { nodes: audit::USUAL, zone });
    let targets = [
        ("First eviction, ms", ours(FirstEviction), AtMost(50.0)),
        ("First eviction, times ahead of the best peer", ahead(FirstEviction), AtLeast(10.0)),
        ("First eviction, times the baseline", times(BASELINE, FirstEviction), AtMost(1.1)),
        ("Hook completed, ms", ours(Release), AtMost(20.0)),
        ("Hook completed, times ahead of the best peer", ahead(Release), AtLeast(10.0)),
        ("Storm of 200: all cordoned, s", ours(Cordoned(full)), AtMost(5.0)),
        ("Storm: all drained, times the floor", times(FLOOR, Drained(many)), AtMost(1.25)),
        ("Storm: all drained, times the baseline", times(BASELINE, Drained(many)), AtMost(1.1)),
        ("Storm: all drained, times ahead of the best peer", ahead(Drained(many)), AtLeast(3.0)),
        ("Storm: Kubernetes requests per node", ours(Requests(many)), AtMost(storm::PODS as f64 + 15.0)),
        ("Storm: listings of Nodes", worst(NodeLists(many)), AtMost(0.0)),
        ("Storm of 200: peak memory, resident, MB", ours(StormMemory(full)), AtMost(64.0)),
        ("Backlog: spot nodes cordoned, s", ours(SpotCordoned), AtMost(2.0)),
        ("Backlog: hooks expired", worst(HooksExpired), AtMost(0.0)),
        ("An admitted eviction, times one with no webhook", growth(AdmittedEviction, PlainEviction), AtMost(1.5)),
        ("Evictions from many nodes at once: failed open", worst(FailedOpen(sizes.storm_nodes)), AtMost(0.0)),
        ("Target groups: first deregistration, s", ours(FirstDeregistration), AtMost(1.0)),
        ("Target groups: release after the last target, s", ours(BalancerRelease), AtMost(2.0)),
        (
            "Target groups: ELB calls for 50 nodes, times those for one",
            growth(BalancerCalls(balancers::MANY), BalancerCalls(1)),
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
        ("Ten times the notices: times the time", storm_growth(Drained, many), AtMost(10.0)),
        ("Ten times the notices: times the CPU time", storm_growth(StormProcessor, many), AtMost(10.0)),
        ("Ten times the notices: times the anonymous memory", storm_growth(StormHeap, many), AtMost(10.0)),
        ("Ten times the realistic storm: times the time", storm_growth(Drained, realistic), AtMost(10.0)),
        ("Ten times the realistic storm: times the CPU time", storm_growth(StormProcessor, realistic), AtMost(10.0)),
        ("Ten times the realistic storm: times the anonymous memory", storm_growth(StormHeap, realistic), AtMost(10.0)),
        ("Ten times the idle cluster: times the start-up", idle_growth(Ready), AtMost(10.0)),
        ("Ten times the idle cluster: times the start-up's CPU time", idle_growth(StartProcessor), AtMost(10.0)),
        ("Ten times the idle cluster: times the resident memory", idle_growth(IdleMemory), AtMost(10.0)),
        ("Ten times the idle cluster: times the anonymous memory", idle_growth(IdleHeap), AtMost(10.0)),
        ("Roll: times the least that start-up allows", ours(RollTime), AtMost(1.25)),
        ("Roll: most pods of one workload that were not Ready", worst(RollMissing), AtMost(1.0)),
        ("Audit of 1,000 nodes, s", ours(AuditTime(each)), AtMost(30.0)),
        ("Audit of 1,000 nodes: peak memory, MB", ours(AuditMemory(each)), AtMost(500.0)),
        ("Audit of a zone of 1,000 nodes, s", ours(AuditTime(zone)), AtMost(30.0)),
        ("Audit of a zone of 1,000 nodes: peak memory, MB", ours(AuditMemory(zone)), AtMost(500.0)),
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
