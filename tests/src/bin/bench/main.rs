//! `make bench`: times the release binary, the floor and any other handlers on the local stack, from outside.

mod audit;
mod backlog;
mod balancers;
mod chart;
mod contender;
mod evictions;
mod fleet;
mod floor;
mod footprint;
mod latency;
mod plan;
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
use futures::future::join_all;

use self::contender::{Contender, EBBTIDE};
use self::results::Results;
use self::storm::Storm;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Scenario {
    Plan,
    Latency,
    Storm,
    RealisticStorm,
    Backlog,
    Evictions,
    Footprint,
    Balancers,
    Idle,
    Roll,
    Audit,
}

/// Benchmarks ebbtide. docs/performance.md has the method.
#[derive(Parser)]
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
    /// Run only the contenders of these names
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    who: Vec<String>,
    /// How often each scenario is run
    #[arg(long, default_value_t = 3, value_parser = at_least(1))]
    rounds: usize,
    #[command(flatten)]
    sizes: Sizes,
    /// Where the table, the chart and the samples go
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
    /// Be the floor, which is this program in another process
    #[arg(long, hide = true)]
    floor: Option<PathBuf>,
}

/// How many nodes each scenario has. ebbtide also runs it with a tenth of them.
#[derive(Clone, Copy, clap::Args)]
struct Sizes {
    /// Nodes that are interrupted in `storm`, and drained in `evictions`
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
        [Storm { realistic: false, nodes: self.storm_nodes }, Storm { realistic: true, nodes: self.realistic_nodes }]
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
    let mut contenders = Contender::all(args.baseline.as_deref(), args.peers.as_deref())?;
    if let Some(name) = args.who.iter().find(|name| contenders.iter().all(|it| it.name != **name)) {
        anyhow::bail!("--who: no contender is called {name}");
    }
    contenders.retain(|contender| args.who.is_empty() || args.who.contains(&contender.name));
    let results = Results::new(contenders.iter().map(|contender| contender.name.clone()).collect());
    let wanted = |scenario| args.only.is_empty() || args.only.contains(&scenario);
    let field = |scenario| contenders.iter().filter(move |it| wanted(scenario) && it.enters(scenario));

    if field(Scenario::Plan).next().is_some() {
        plan::run(&results)?;
    }
    latency::run(field(Scenario::Latency).collect(), &results, 5 * args.rounds).await;
    for storm in args.sizes.storms() {
        let small = field(storm.scenario()).filter(|it| it.name == EBBTIDE).map(|it| (it, storm.tenth()));
        let entries = small.chain(field(storm.scenario()).map(|it| (it, storm))).collect();
        turns::take(entries, args.rounds, async |it, storm| storm::run(it, &results, storm).await).await;
    }
    let entries = field(Scenario::Backlog).map(|it| (it, ())).collect();
    turns::take(entries, args.rounds, async |it, ()| backlog::run(it, &results).await).await;
    for contender in field(Scenario::Evictions) {
        for _ in 0..args.rounds {
            evictions::run(contender, &results, args.sizes.storm_nodes).await;
        }
    }
    footprint::run(field(Scenario::Footprint).collect(), &results, args.rounds, args.sizes.idle_nodes).await;
    if field(Scenario::Audit).next().is_some() {
        audit::run(&results, args.rounds, args.sizes.audit_nodes, &args.out).await?;
    }
    if field(Scenario::Roll).next().is_some() {
        roll::run(&results).await;
    }
    // These two mostly wait on timers, so their runs share the machine, each on a stack of its own.
    tokio::join!(
        join_all(field(Scenario::Balancers).map(|it| balancers::run(it, &results, args.rounds))),
        join_all(field(Scenario::Idle).map(|it| footprint::idle(it, &results))),
    );

    let report = [results.table(), results.ratio_table(), targets::table(&results, args.sizes)].join("\n");
    println!("\n{report}");
    std::fs::create_dir_all(&args.out)?;
    let chart = chart::draw(&results, args.sizes.storms()[0]);
    let files = [("report.md", report), ("chart.svg", chart), ("samples.json", results.json())];
    for (name, text) in files {
        let path = args.out.join(name);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
