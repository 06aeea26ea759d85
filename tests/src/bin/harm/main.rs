//! `make harm`: terminates real nodes under load, and counts the requests that fail.

mod chart;
mod contender;
mod report;
mod run;

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use ebbtide_tests::Peer;
use ebbtide_tests::real::{WORKLOADS, Workload, sandbox};
use futures::{StreamExt, stream};

use self::contender::Contender;
use self::run::{Cause, Order};

/// Counts the requests that fail when a node is terminated. docs/contributing/benchmarks.md has the method.
///
/// Each run is kept under --out, and the report covers all that are there. EBBTIDE_BIN names another ebbtide.
#[derive(Parser)]
#[command(after_long_help = Peer::HELP)]
struct Args {
    /// A TOML file that lists other handlers
    #[arg(long, value_name = "FILE")]
    peers: Option<PathBuf>,
    /// Run only these: control, none, script, ebbtide, or a peer's name
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    who: Vec<String>,
    /// What takes the node away
    #[arg(long, value_delimiter = ',', default_value = "hook,spot,kubectl,autoscaler,karpenter")]
    cause: Vec<Cause>,
    /// Run only these workloads
    #[arg(long, value_delimiter = ',', value_name = "NAME", value_parser = WORKLOADS.map(|workload| workload.name))]
    workloads: Vec<String>,
    /// How often each combination is run; 0 only writes the report again
    #[arg(long, default_value_t = 1)]
    runs: usize,
    /// How many runs go on side by side. Each needs about half a core
    #[arg(long, default_value = "1")]
    jobs: std::num::NonZeroUsize,
    /// Where the runs, the report and the chart go
    #[arg(long, value_name = "DIR", default_value = "target/harm")]
    out: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    if let Some(dir) = sandbox::inside() {
        return run::carry_out(&dir).await;
    }
    let args = Args::parse();
    let orders = args.orders()?;
    if let Some(obstacle) = sandbox::obstacle().filter(|_| !orders.is_empty()) {
        anyhow::bail!(obstacle);
    }
    let runs = args.out.join("runs");
    fs::create_dir_all(&runs).with_context(|| format!("cannot create {}", runs.display()))?;
    let results = stream::iter(&orders).map(|order| order.place(&runs)).buffer_unordered(args.jobs.get());
    let errors: Vec<_> = results.filter_map(async |result| result.err()).collect().await;

    let records = run::records(&runs)?;
    let report = report::write(&records);
    println!("\n{report}");
    for (name, text) in [("report.md", report), ("chart.svg", chart::draw(&records))] {
        let path = args.out.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    errors.iter().for_each(|error| eprintln!("{error:#}"));
    anyhow::ensure!(errors.is_empty(), "{} of {} runs broke, and are not in the report", errors.len(), orders.len());
    Ok(())
}

impl Args {
    /// Round by round, so that a slow spell of the machine falls on all contenders.
    fn orders(&self) -> anyhow::Result<Vec<Order>> {
        let contenders = Contender::chosen(self.peers.as_deref(), &self.who)?;
        let mut round = Vec::new();
        for &cause in &self.cause {
            round.extend(contenders.iter().filter(|it| it.enters(cause)).map(|contender| Order {
                workloads: self.workloads(contender, cause),
                contender: contender.clone(),
                cause,
            }));
        }
        anyhow::ensure!(self.runs == 0 || !round.is_empty(), "none of --who takes part in any of --cause");
        Ok(std::iter::repeat_n(round, self.runs).flatten().collect())
    }

    fn workloads(&self, contender: &Contender, cause: Cause) -> Vec<String> {
        // Such a budget would hold the drain until it times out, and the run would measure nothing but that.
        let blocks = |it: &Workload| it.forbids_eviction() && cause != Cause::Spot && contender.only_evicts(cause);
        let wanted = |it: &&Workload| match &self.workloads[..] {
            [] => !blocks(it),
            named => named.iter().any(|name| name == it.name),
        };
        WORKLOADS.iter().filter(wanted).map(|workload| workload.name.into()).collect()
    }
}
