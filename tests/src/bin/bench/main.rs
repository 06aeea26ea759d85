//! `make bench`: times the release binary, the floor and any other handlers on the local stack, from outside.

mod audit;
mod contender;
mod fleet;
mod floor;
mod footprint;
mod latency;
mod paced;
mod results;
mod rig;
mod roll;
mod storm;
mod targets;
mod turns;
mod workloads;

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};
use ebbtide_tests::{Peer, chosen};

use self::contender::{Contender, is_peer};
use self::results::Results;
use self::storm::Storm;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Scenario {
    /// One node at a time: how soon its first pod is evicted, and its hook completed
    Latency,
    /// Many nodes at once, whose pods have no controller that exists
    Storm,
    /// The same with real controllers, budgets and volumes
    RealisticStorm,
    /// Start-up and memory in an idle cluster
    Footprint,
    /// Three nodes at once, whose pods have to go one by one
    Paced,
    /// A roll of 30 nodes
    Roll,
    /// `ebbtide audit`, of each node by itself and of a zone at once
    Audit,
}

/// Benchmarks ebbtide. docs/contributing/benchmarks.md has the method.
#[derive(Parser)]
#[command(after_long_help = Peer::HELP)]
struct Args {
    /// A TOML file that lists other handlers
    #[arg(long, value_name = "FILE")]
    peers: Option<PathBuf>,
    /// Another ebbtide binary, which enters under the name `baseline`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Run only these scenarios
    #[arg(long, value_delimiter = ',', value_name = "SCENARIO")]
    only: Vec<Scenario>,
    /// Run only these: ebbtide, baseline, floor, or a peer's name
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    who: Vec<String>,
    /// How often each scenario is run
    #[arg(long, default_value_t = 3, value_parser = at_least(1))]
    rounds: usize,
    #[command(flatten)]
    sizes: Sizes,
    /// Where the tables and the samples go
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
    /// Be the floor, which is this program in another process
    #[arg(long, hide = true)]
    floor: Option<PathBuf>,
}

/// How many nodes each scenario has. It is also run with a tenth of them, though the peers are spared the small storms.
#[derive(Clone, Copy, clap::Args)]
struct Sizes {
    /// Nodes that are interrupted in `storm`
    #[arg(long, value_name = "COUNT", default_value_t = storm::USUAL, value_parser = at_least(10))]
    storm_nodes: usize,
    /// Nodes that are interrupted in `realistic-storm`
    #[arg(long, value_name = "COUNT", default_value_t = 50, value_parser = at_least(10))]
    realistic_nodes: usize,
    /// Nodes in the largest cluster of `footprint`
    #[arg(long, value_name = "COUNT", default_value_t = footprint::LARGEST, value_parser = at_least(10))]
    idle_nodes: usize,
    /// Nodes in the cluster of `audit`, each with 30 pods
    #[arg(long, value_name = "COUNT", default_value_t = audit::USUAL, value_parser = at_least(30))]
    audit_nodes: usize,
}

impl Sizes {
    fn storms(self) -> [Storm; 2] {
        [(false, self.storm_nodes), (true, self.realistic_nodes)].map(|(realistic, nodes)| Storm {
            realistic,
            nodes,
            pods: storm::PODS,
        })
    }
}

fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if let Some(briefing) = &args.floor {
        return floor::run(briefing).await;
    }
    let all = Contender::all(args.baseline.as_deref(), args.peers.as_deref())?;
    let contenders = chosen(all, &args.who, |contender| &contender.name)?;
    let results = Results::new(contenders.iter().map(|contender| contender.name.clone()).collect());
    let wanted = |scenario| args.only.is_empty() || args.only.contains(&scenario);
    let field = |scenario| contenders.iter().filter(move |it| wanted(scenario) && it.enters(scenario));
    let has_work = Scenario::value_variants().iter().any(|&scenario| field(scenario).next().is_some());
    anyhow::ensure!(has_work, "none of --who takes part in any of --only");

    latency::run(field(Scenario::Latency).collect(), &results, 5 * args.rounds).await;
    for storm in args.sizes.storms() {
        let ours = field(storm.scenario()).filter(|it| !is_peer(&it.name));
        let others = [storm.tenth()].into_iter().chain((!storm.realistic).then(|| storm.crowded()));
        let mut entries = Vec::from_iter(ours.flat_map(|it| others.clone().map(move |storm| (it, storm))));
        entries.extend(field(storm.scenario()).map(|it| (it, storm)));
        for (contender, storm) in turns::all(&entries, args.rounds) {
            storm::run(contender, &results, *storm).await;
        }
    }
    footprint::run(field(Scenario::Footprint).collect(), &results, args.rounds, args.sizes.idle_nodes).await;
    for ebbtide in turns::all(&Vec::from_iter(field(Scenario::Paced)), args.rounds) {
        paced::run(ebbtide, &results).await;
    }
    for _ in turns::all(&Vec::from_iter(field(Scenario::Roll)), args.rounds) {
        roll::run(&results).await;
    }
    if field(Scenario::Audit).next().is_some() {
        audit::run(&results, args.rounds, args.sizes.audit_nodes, &args.out).await?;
    }

    let report = [results.table(), results.ratio_table(), targets::table(&results, args.sizes)].join("\n");
    println!("\n{report}");
    std::fs::create_dir_all(&args.out)?;
    let files = [("report.md", report), ("samples.json", results.json())];
    for (name, text) in files {
        let path = args.out.join(name);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
