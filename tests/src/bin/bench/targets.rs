//! ebbtide's targets, held against the medians of samples and of paired ratios.

use std::fmt::Write;

use crate::audit::Scope;
use crate::contender::{EBBTIDE, FLOOR, is_peer};
use crate::results::Measure::{self, *};
use crate::results::{Results, figure};
use crate::storm::Storm;
use crate::{Sizes, footprint};

/// Markdown. A target whose figures this run did not measure is left out.
pub fn table(results: &Results, sizes: Sizes) -> String {
    let ours = |measure| results.median(EBBTIDE, measure);
    let times = |other, measure| results.paired((EBBTIDE, measure), (other, measure));
    let peers = || results.contenders.iter().filter(|name| is_peer(name));
    let times_the_best = |measure| peers().filter_map(|peer| times(peer, measure)).reduce(f64::max);
    let over = |large, small| results.paired((EBBTIDE, large), (EBBTIDE, small));
    let worst = |measure| results.of(EBBTIDE, measure)?.into_iter().reduce(f64::max);
    let [storm, realistic] = sizes.storms();
    let [each, zone] = [false, true].map(|zone| Scope { nodes: sizes.audit_nodes, zone });
    let mut targets = Vec::from(
        [
            ("Message → first eviction, times the floor", times(FLOOR, FirstEviction), 2.3),
            ("Storm: all drained, times the floor", times(FLOOR, Drained(storm)), 1.2),
            ("Storm: processor time, times the floor", times(FLOOR, StormProcessor(storm)), 3.0),
            ("Storm: anonymous memory, times the floor", times(FLOOR, StormHeap(storm)), 2.5),
            ("Storm: Kubernetes requests for each node", ours(Requests(storm)), 32.0),
            ("Paced drain, times the least that start-up allows", ours(PacedTime), 1.2),
            ("Paced drain: most members that were not Ready", worst(PacedMissing), 1.0),
            ("Roll, times the least that start-up allows", ours(RollTime), 1.2),
            ("Roll: most pods of one workload that were not Ready", worst(RollMissing), 1.0),
            (
                "Idle with 1,000 nodes: anonymous memory, times the best peer",
                times_the_best(IdleHeap(footprint::USUAL)),
                1.0,
            ),
            ("Audit of a zone, times that of each node: time", over(AuditTime(zone), AuditTime(each)), 1.5),
            ("Audit of a zone, times that of each node: memory", over(AuditMemory(zone), AuditMemory(each)), 2.0),
        ]
        .map(|(what, measured, limit)| (what.to_owned(), measured, limit)),
    );
    let of_storm = |storm: Storm| [Drained(storm), StormHeap(storm)];
    let at_rest = |nodes| [Ready(nodes), IdleHeap(nodes)];
    let of_audit = |nodes| [AuditTime, AuditMemory].map(|measure| measure(Scope { nodes, zone: false }));
    let growths: [(&str, [Measure; 2], [Measure; 2]); 5] = [
        ("notices", of_storm(storm), of_storm(storm.tenth())),
        ("notices, with real workloads", of_storm(realistic), of_storm(realistic.tenth())),
        ("pods on a node", of_storm(storm.crowded()), of_storm(storm.tenth())),
        ("idle cluster", at_rest(sizes.idle_nodes), at_rest(sizes.idle_nodes / 10)),
        ("audited cluster", of_audit(sizes.audit_nodes), of_audit(sizes.audit_nodes / 10)),
    ];
    for (what, large, small) in growths {
        let costs = ["time", "memory"].into_iter().zip(large.into_iter().zip(small));
        targets.extend(
            costs.map(|(cost, (large, small))| (format!("Ten times the {what}: {cost}"), over(large, small), 10.0)),
        );
    }
    let mut table = String::from("| | At most | Measured | |\n|---|---|---|---|\n");
    for (what, measured, limit) in targets {
        let Some(measured) = measured else { continue };
        let verdict = if measured <= limit { "met" } else { "**missed**" };
        let _ = writeln!(table, "| {what} | {limit} | {} | {verdict} |", figure(measured));
    }
    table
}
