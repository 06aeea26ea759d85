//! The seeded simulation at length: `make soak` and `make soak-growth`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use ebbtide_sim::Scenario;
use ebbtide_soak::{self as soak, growth};
use ebbtide_text::toml_file::TomlFile;

/// Seeds between two lines of progress.
const BATCH: u64 = 50_000;

#[derive(Parser)]
enum Command {
    /// Run random worlds, and check the guarantees in each
    Seeds {
        #[arg(long, default_value_t = 0)]
        first: u64,
        /// With 1, the seed's timeline is printed even if it passes
        #[arg(long, default_value_t = 1_000_000)]
        count: u64,
        /// Stop after this many seeds have failed
        #[arg(long, default_value_t = 20)]
        most_failures: usize,
    },
    /// Hold a scenario file against the guarantees, and print its timeline if it fails
    Replay { file: PathBuf },
    /// Print a hash of each seed's calls and Events, to compare two commits
    Digests {
        #[arg(long, default_value_t = 10_000)]
        count: u64,
    },
    /// Check that Drains and machines do not grow over many terminations
    Growth {
        #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(growth::WARM_UP + 1..))]
        terminations: u64,
    },
}

fn seeds(first: u64, count: u64, most_failures: usize) -> bool {
    let (began, end) = (Instant::now(), first.saturating_add(count));
    let mut total = soak::Tally::default();
    for from in (first..end).step_by(BATCH as usize) {
        let tally = soak::run(from..end.min(from.saturating_add(BATCH)), most_failures - total.violations.len());
        tally.violations.iter().for_each(|(seed, violation)| println!("FAILED seed {seed}: {violation}"));
        total.add(tally);
        let (seeds, events, failed) = (total.seeds, total.events, total.violations.len());
        println!("{seeds} seeds, {events} events, {failed} failed, {:.1?}", began.elapsed());
        if failed >= most_failures {
            break;
        }
    }
    if count > 1 {
        println!("\n{total}");
    }
    if let Some(seed) = total.violations.keys().next().copied().or((count == 1).then_some(first)) {
        println!("\n{}", soak::explain(seed));
    }
    total.violations.is_empty()
}

fn replay(path: &Path) -> Result<(), String> {
    let scenario = TomlFile::read(path).and_then(|file| Scenario::from_file(&file)).map_err(|it| it.to_string())?;
    soak::replay(&scenario).map_err(|failure| failure.timeline)
}

fn main() -> ExitCode {
    let passed = match Command::parse() {
        Command::Seeds { first, count, most_failures } => seeds(first, count, most_failures.max(1)),
        Command::Replay { file } => replay(&file).inspect_err(|failure| println!("{failure}")).is_ok(),
        Command::Digests { count } => {
            (0..count).for_each(|seed| println!("{seed} {:016x}", soak::digest(seed)));
            true
        }
        Command::Growth { terminations } => {
            let (early, late) = growth::run(terminations);
            println!("the first {} terminations: {early:?}\nthe rest of {terminations}: {late:?}", growth::WARM_UP);
            late.is_flat_after(&early)
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
