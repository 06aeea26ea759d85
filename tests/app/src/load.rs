//! An open loop: requests go out at a fixed rate whatever the answers, each on a new connection, and none is retried.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::http;
use crate::serve::SLOW;

pub const TIMEOUT: Duration = Duration::from_secs(10);
/// One request in this many is a slow one.
const SLOW_SHARE: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Requests a second to each port
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rate: u32,
    /// The most seconds that it runs
    #[arg(long, default_value_t = 1200)]
    seconds: u32,
    ports: Vec<u16>,
}

pub fn run(args: &Args, until_stopped: impl FnOnce()) {
    let (began, stopped) = (Instant::now(), &AtomicBool::new(false));
    let turns = args.ports.iter().cycle().take(args.ports.len() * args.rate as usize * args.seconds as usize);
    let gap = Duration::from_secs(1) / args.rate / args.ports.len().max(1) as u32;
    thread::scope(|scope| {
        scope.spawn(move || {
            for (number, &port) in (0..).zip(turns).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                thread::sleep((began + gap * number).saturating_duration_since(Instant::now()));
                scope.spawn(move || request(port));
            }
        });
        until_stopped();
        stopped.store(true, Ordering::Relaxed);
    });
}

/// Prints the port, the Unix time of sending, the seconds taken beyond the work asked for, the status (0 if there was
/// no answer) and the pod that answered.
fn request(port: u16) {
    let (path, work) = if fastrand::u32(..SLOW_SHARE) == 0 { ("/slow", SLOW) } else { ("/", Duration::ZERO) };
    let (sent, began) = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(), Instant::now());
    let reply = http::get((Ipv4Addr::LOCALHOST, port).into(), path, TIMEOUT);
    let delay = began.elapsed().saturating_sub(work);
    let status = reply.as_ref().map_or(0, |reply| reply.status);
    let pod = reply.ok().filter(|_| status == 200).map(|reply| reply.body).unwrap_or_default();
    println!("{port},{:.3},{:.3},{status},{pod}", sent.as_secs_f64(), delay.as_secs_f64());
}
