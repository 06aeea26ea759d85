//! Whether a member of a StatefulSet is in touch with a majority.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::http;

const PING_INTERVAL: Duration = Duration::from_millis(400);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// A member that has been silent this long is lost: enough for one ping to time out and the next to succeed.
const SILENCE: Duration = Duration::from_secs(2);

/// When each of the other members last answered.
pub struct Quorum(Vec<Arc<Mutex<Option<Instant>>>>);

impl Quorum {
    /// Starts pinging the members, but for the one whose ordinal ends `name`.
    pub fn join(name: &str, members: Vec<SocketAddr>) -> Self {
        let ordinal = name.rsplit('-').next().and_then(|number| number.parse().ok());
        let others = members.into_iter().enumerate().filter(|(place, _)| Some(*place) != ordinal);
        let follow = |(_, address)| {
            let heard = Arc::new(Mutex::new(None));
            let shared = heard.clone();
            thread::spawn(move || {
                loop {
                    if http::get(address, "/ready", PING_TIMEOUT).is_ok() {
                        *shared.lock().expect("no panic") = Some(Instant::now());
                    }
                    thread::sleep(PING_INTERVAL);
                }
            });
            heard
        };
        Self(others.map(follow).collect())
    }

    /// Always, for a server with no other members.
    pub fn holds(&self) -> bool {
        let heard = self.0.iter().filter(|at| at.lock().expect("no panic").is_some_and(|at| at.elapsed() < SILENCE));
        2 * (heard.count() + 1) > self.0.len() + 1
    }
}
