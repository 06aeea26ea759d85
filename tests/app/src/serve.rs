//! A well-behaved server: on SIGTERM it stops listening, and finishes the requests that it has.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use crate::http::{self, Reply};
use crate::quorum::Quorum;

/// How long `/slow` takes. Such requests show whether work under way is cut off.
pub const SLOW: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Seconds before it listens
    #[arg(long, default_value_t = 0)]
    startup: u64,
    /// The members of its StatefulSet, in order. It refuses requests unless it is in touch with most of them
    #[arg(long = "member")]
    members: Vec<SocketAddr>,
}

pub fn run(args: Args, until_stopped: impl FnOnce() + Send) {
    let name = std::env::var("HOSTNAME").unwrap_or_default();
    let quorum = Quorum::join(&name, args.members);
    let reply = |path: &str| {
        let status = if path == "/ready" || quorum.holds() { 200 } else { 503 };
        if path == "/slow" && status == 200 {
            thread::sleep(SLOW);
        }
        Reply { status, body: name.clone() }
    };
    let (running, stopped) = channel::<()>();
    thread::scope(|scope| {
        scope.spawn(|| {
            until_stopped();
            drop(running);
        });
        if stopped.recv_timeout(Duration::from_secs(args.startup)) != Err(RecvTimeoutError::Timeout) {
            return;
        }
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 8080)).expect("a free port");
        let socket = std::net::TcpStream::from(OwnedFd::from(listener.try_clone().expect("a file descriptor")));
        scope.spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                scope.spawn(move || http::answer(&stream, reply));
            }
        });
        let _ = stopped.recv();
        // On Linux this ends the listening, and makes `accept` fail.
        let _ = socket.shutdown(std::net::Shutdown::Both);
    });
}
