//! One small program for everything that runs on real nodes. Without arguments it is the pause container.

mod http;
mod load;
mod quorum;
mod relay;
mod serve;

use std::net::SocketAddr;

use clap::{Parser, Subcommand};
use nix::sys::signal::{SigSet, Signal};

#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Answers HTTP requests on port 8080
    Serve(serve::Args),
    /// Sends requests to loopback ports, and prints how each went
    Load(load::Args),
    /// Passes TCP connections on
    Relay(relay::Args),
    /// Makes one request, and exits
    Call { address: SocketAddr, path: String },
}

fn main() -> anyhow::Result<()> {
    let role = Args::parse().role;
    // Blocked before any thread starts, so that only `wait` sees them. That also works for a container's first process.
    let stop = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop.thread_block()?;
    let until_stopped = || stop.wait().map(drop).expect("a set of valid signals");
    match role {
        None => until_stopped(),
        Some(Role::Serve(args)) => serve::run(args, until_stopped),
        Some(Role::Load(args)) => load::run(&args, until_stopped),
        Some(Role::Relay(args)) => relay::run(&args, until_stopped)?,
        Some(Role::Call { address, path }) => println!("{}", http::get(address, &path, load::TIMEOUT)?.status),
    }
    Ok(())
}
