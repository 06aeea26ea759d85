//! Who is measured, and how each is started.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ebbtide_tests::*;

use crate::rig::Rig;
use crate::{Scenario, floor};

pub const EBBTIDE: &str = "ebbtide";
const BASELINE: &str = "baseline";
pub const FLOOR: &str = "floor";
const OURS: [&str; 3] = [EBBTIDE, BASELINE, FLOOR];

/// A handler, or the floor.
pub struct Contender {
    pub name: String,
    program: Program,
}

enum Program {
    Ebbtide(PathBuf),
    Floor,
    Peer(Peer),
}

/// A contender that is at work. It derefs to its process.
pub enum Running {
    Ebbtide(Daemon),
    Other(Process),
}

impl Contender {
    pub fn all(baseline: Option<&Path>, peers: Option<&Path>) -> anyhow::Result<Vec<Self>> {
        let mut all = vec![Self { name: EBBTIDE.into(), program: Program::Ebbtide(binary().into()) }];
        if let Some(path) = baseline {
            let binary = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
            all.push(Self { name: BASELINE.into(), program: Program::Ebbtide(binary) });
        }
        all.push(Self { name: FLOOR.into(), program: Program::Floor });
        let peers = Peer::read(peers, &OURS)?.into_iter().filter(Peer::reads_queue);
        all.extend(peers.map(|peer| Self { name: peer.name.clone(), program: Program::Peer(peer) }));
        Ok(all)
    }

    pub fn enters(&self, scenario: Scenario) -> bool {
        match scenario {
            Scenario::Latency | Scenario::Storm => true,
            Scenario::Footprint => self.name != FLOOR,
            Scenario::RealisticStorm => matches!(self.program, Program::Ebbtide(_)),
            Scenario::Paced | Scenario::Roll | Scenario::Audit => self.name == EBBTIDE,
        }
    }

    /// Starts it, and waits until it is ready: ebbtide by `/readyz`, and any other by its first read of the queue.
    pub async fn start(&self, rig: &Rig) -> Running {
        match &self.program {
            Program::Ebbtide(binary) => {
                let launch = rig.daemon().binary(binary);
                // A baseline may be of a release that has none.
                let launch = if self.name == EBBTIDE { launch.webhook() } else { launch };
                Running::Ebbtide(launch.direct().token(&rig.token).start().await)
            }
            Program::Floor => {
                let mut command = rig.command(std::env::current_exe().expect("this program's path"));
                command.arg("--floor").arg(rig.write("briefing.json", json!(floor::Briefing::of(rig)).to_string()));
                let process = Process::start("floor", command, rig.dir());
                eventually("the floor reads the queue", || async { !rig.aws.calls("sqs:ReceiveMessage").is_empty() })
                    .await;
                Running::Other(process)
            }
            Program::Peer(peer) => Running::Other(peer.start(rig, &rig.token, "bench").await),
        }
    }

    /// Takes a node away as abruptly as this contender can handle.
    pub fn interrupt(&self, rig: &Rig, node: &Node) {
        match &self.program {
            Program::Peer(peer) if peer.hooks_only => rig.aws.scale_in(&node.id),
            _ => drop(rig.aws.spot_warning(&node.id)),
        }
    }
}

/// Whether the contender of this name is someone else's handler.
pub fn is_peer(name: &str) -> bool {
    !OURS.contains(&name)
}

impl Running {
    /// [`Process::memory`] in MB.
    pub fn megabytes(&self, key: &str) -> f64 {
        self.memory(key) as f64 / 1e6
    }

    /// Its own and its children's, in user and kernel mode.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).expect("a running process");
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        fields.skip(11).take(4).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0
    }
}

impl Deref for Running {
    type Target = Process;

    fn deref(&self) -> &Process {
        match self {
            Self::Ebbtide(daemon) => daemon,
            Self::Other(process) => process,
        }
    }
}
