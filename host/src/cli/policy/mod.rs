//! `ebbtide policy`: write, check and ship policies.

mod check;
mod configmap;
mod new;
mod replay;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use ebbtide_sdk::Setup;

use crate::config::Config;

#[derive(Subcommand)]
pub enum Command {
    /// Write a new policy crate, with a test and a scenario
    #[command(after_help = "Example:\n  ebbtide policy new databases-last")]
    New(new::Options),
    /// Load policies as the daemon would, and ask them about each kind of notice
    #[command(
        after_help = "Examples:\n  ebbtide policy check mine.wasm --settings mine.toml\n  ebbtide policy check policies/"
    )]
    Check(check::Options),
    /// Print a directory of policies as a ConfigMap
    #[command(after_help = "Example:\n  ebbtide policy configmap policies/ | kubectl apply -n ebbtide -f -")]
    Configmap(configmap::Options),
    /// Show which decisions of a decision log other policies would change
    #[command(after_help = "Example:\n  ebbtide policy replay decisions.jsonl --policies policies/")]
    Replay(replay::Options),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::New(options) => new::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Configmap(options) => configmap::run(&options),
        Command::Replay(options) => replay::run(&options),
    }
}

#[derive(Args)]
struct Against {
    /// The daemon's config, so that the names of actions are checked too
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Against {
    fn setup(&self) -> anyhow::Result<Setup> {
        Ok(match &self.config {
            Some(path) => crate::policy::setup(&Config::load(path)?),
            None => Setup { cluster: "prod".into(), actions: None },
        })
    }
}
