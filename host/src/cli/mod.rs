//! The command line: one file for each subcommand.

mod agent;
mod audit;
mod cancel;
mod cluster_args;
mod completions;
mod doctor;
mod drain;
mod enroll;
mod explain;
mod extend;
mod history;
mod iam_policy;
mod let_go;
mod migrate;
mod operator;
mod pause;
mod policy;
mod policy_args;
mod resume;
pub mod run;
mod serve;
mod simulate;
mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ebbtide_text::{blank_lines, count};

use self::cluster_args::ClusterArgs;

/// Makes AWS node terminations harmless to a Kubernetes cluster.
#[derive(Parser)]
#[command(name = "ebbtide", version = concat!(env!("CARGO_PKG_VERSION"), " (", env!("EBBTIDE_COMMIT"), ")"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Run(run::Args),
    /// Report this node's notices from the instance metadata service
    Agent(agent::Args),
    /// Show which workloads would be hurt if nodes went now; needs only a kubeconfig
    Audit(audit::Args),
    /// Drain or roll nodes, and show the progress
    Drain(drain::Args),
    /// Call drains off, and put their nodes back in service
    Cancel(cancel::Args),
    /// Stop all drains where they are
    Pause(pause::Args),
    /// End a pause
    Resume(resume::Args),
    /// Give one drain more time
    Extend(extend::Args),
    /// Have one drain stop waiting for a pod or a blocking action
    LetGo(let_go::Args),
    /// List the drains
    Status(status::Args),
    /// Show one drain: its notices, plan and timeline, and what blocks it
    Explain(explain::Args),
    /// List past drains, and what they cost each workload
    History(history::Args),
    /// Try policies on a scenario or a live node, in virtual time
    Simulate(simulate::Args),
    /// Print the Drain CustomResourceDefinition
    #[command(after_help = "Example:\n  ebbtide crd | kubectl apply --server-side -f -")]
    Crd,
    /// Write, check and ship policies
    #[command(subcommand, after_help = "Example:\n  ebbtide policy new databases-last")]
    Policy(policy::Command),
    /// Set up the AWS side: a queue, EventBridge rules and lifecycle hooks
    Enroll(enroll::Args),
    /// Print the least IAM policy that a config needs
    IamPolicy(iam_policy::Args),
    /// Check that the config, the cluster and AWS fit together
    Doctor(doctor::Args),
    /// Translate the set-up of aws-node-termination-handler or lifecycle-manager
    Migrate(migrate::Args),
    /// Run the daemon with lifecycle-manager's flags
    Serve(Box<serve::Args>),
    /// Print a shell's completion script
    Completions(completions::Args),
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(args).await,
        Command::Agent(args) => agent::run(args).await,
        Command::Audit(args) => audit::run(args).await,
        Command::Drain(args) => drain::run(args).await,
        Command::Cancel(args) => cancel::run(args).await,
        Command::Pause(args) => pause::run(args).await,
        Command::Resume(args) => resume::run(args).await,
        Command::Extend(args) => extend::run(args).await,
        Command::LetGo(args) => let_go::run(args).await,
        Command::Status(args) => status::run(args).await,
        Command::Explain(args) => explain::run(args).await,
        Command::History(args) => history::run(args).await,
        Command::Policy(command) => policy::run(command).await,
        Command::Simulate(args) => simulate::run(args).await,
        Command::Crd => print(crate::record::CRD),
        Command::Enroll(args) => enroll::run(args).await,
        Command::IamPolicy(args) => iam_policy::run(args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Migrate(args) => migrate::run(args).await,
        Command::Serve(args) => serve::run(*args).await,
        Command::Completions(args) => completions::run(args),
    }
}

/// Writes a command's whole output, with nothing in it that could steer a terminal.
fn print(text: &str) -> anyhow::Result<ExitCode> {
    print_styled(&blank_lines(text))
}

/// Writes output that has colours of our own, and is safe otherwise. A reader that has gone, as `head` does, is no error.
fn print_styled(text: &str) -> anyhow::Result<ExitCode> {
    match std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Writes to standard error, with nothing that could steer a terminal.
fn note(text: impl std::fmt::Display) {
    eprintln!("{}", blank_lines(&text.to_string()));
}

fn warn(text: impl std::fmt::Display) {
    eprintln!("warning: {}", operator::safe(text));
}

/// Runs the command that the arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // An audit keeps all its threads busy, and they would queue for the one heap.
    if !matches!(cli.command, Command::Audit(_) | Command::Drain(_)) {
        crate::memory::configure();
    }
    // The work is waiting on sockets, and what computes for long has a thread of its own. A second worker would spend more on
    // being woken for each event than it saved.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli.command));
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        note(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
