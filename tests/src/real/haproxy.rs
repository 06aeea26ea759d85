//! HAProxy, set up like an Application Load Balancer: round robin, no retry, and every target in use if none is healthy.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use super::{Site, Workload, sandbox};
use crate::{Process, eventually};

/// Each group has this many places for targets, which are filled and emptied while it runs.
pub(super) const SLOTS: usize = 16;
const SOCKET: &str = "/run/haproxy.sock";

pub(super) struct Haproxy {
    _process: Process,
}

impl Haproxy {
    pub async fn start(site: &Site, workloads: &[Workload]) -> Self {
        let mut config = format!(
            "global\n stats socket {SOCKET} level admin\n maxconn 2000\n nbthread 1\n\
             defaults\n mode http\n retries 0\n balance roundrobin\n option http-server-close\n \
             log stdout format raw local0 notice\n \
             timeout connect 10s\n timeout check 5s\n timeout client 60s\n timeout server 60s\n"
        );
        for workload in workloads {
            let (name, port) = (workload.name, workload.port());
            let slots = format!("server-template s 0-{} 127.0.0.1:1 disabled", SLOTS - 1);
            config += &format!(
                "frontend {name}\n bind 127.0.0.1:{port}\n \
                 use_backend {name}.open if {{ nbsrv({name}.checked) eq 0 }}\n default_backend {name}.checked\n\
                 backend {name}.checked\n option httpchk GET /ready\n {slots} check inter 15s fall 2 rise 2\n\
                 backend {name}.open\n {slots}\n"
            );
        }
        let mut haproxy = sandbox::apart("haproxy");
        haproxy.args(["-db", "-f"]).arg(site.write("haproxy.cfg", config));
        let process = Process::start("haproxy", haproxy, &site.out().join("logs")).quiet();
        eventually("HAProxy listens", || async {
            assert!(process.is_running(), "HAProxy exited");
            UnixStream::connect(SOCKET)
        })
        .await;
        Self { _process: process }
    }

    fn ask(&self, line: &str) -> String {
        let mut socket = UnixStream::connect(SOCKET).expect("HAProxy listens");
        let mut reply = String::new();
        socket.write_all(format!("{line}\n").as_bytes()).expect("HAProxy reads");
        socket.read_to_string(&mut reply).expect("HAProxy answers");
        reply
    }

    /// Runs commands, in which `@` stands for the server, on both of a slot's servers.
    fn tell(&self, group: &str, slot: usize, commands: &str) {
        self.ask(&["checked", "open"].map(|side| commands.replace('@', &format!("{group}.{side}/s{slot}"))).join(";"));
    }

    pub fn fill(&self, group: &str, slot: usize, address: &str, port: u16, healthy: bool) {
        self.tell(group, slot, &format!("set server @ addr {address} port {port}; set server @ state ready"));
        let (server, health) = (format!("{group}.checked/s{slot}"), if healthy { "up" } else { "down" });
        self.ask(&format!("set server {server} check-port {port}; set server {server} health {health}"));
    }

    /// No new requests.
    pub fn drain(&self, group: &str, slot: usize) {
        self.tell(group, slot, "set server @ state drain");
    }

    /// Also breaks the requests under way.
    pub fn empty(&self, group: &str, slot: usize) {
        self.tell(group, slot, "set server @ state maint; shutdown sessions server @");
    }

    /// The groups and slots that take requests, and pass their checks.
    pub fn healthy(&self) -> BTreeSet<(String, usize)> {
        const STATUS_COLUMN: usize = 17;
        let parse = |line: &str| {
            let columns: Vec<_> = line.splitn(STATUS_COLUMN + 2, ',').collect();
            columns.get(STATUS_COLUMN).filter(|status| status.starts_with("UP"))?;
            Some((columns[0].strip_suffix(".checked")?.into(), columns[1].strip_prefix('s')?.parse().ok()?))
        };
        self.ask("show stat -1 4 -1 up").lines().filter_map(parse).collect()
    }
}
