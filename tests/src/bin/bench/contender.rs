//! Who is measured, and how each is started.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ebbtide_tests::*;
use serde::Deserialize;

use crate::rig::Rig;
use crate::{Scenario, floor};

pub const EBBTIDE: &str = "ebbtide";
pub const BASELINE: &str = "baseline";
pub const FLOOR: &str = "floor";

/// A handler. All but ebbtide, its baseline and the floor are `[[peer]]` tables of the peers file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contender {
    pub name: String,
    /// A line for `sh -c`.
    command: String,
    /// It does not understand spot warnings.
    #[serde(default)]
    pub hooks_only: bool,
    #[serde(default)]
    skip: Vec<Scenario>,
    /// The baseline's.
    #[serde(skip)]
    binary: Option<PathBuf>,
}

/// A contender that is at work. It derefs to its process.
pub enum Running {
    Ebbtide(Daemon),
    Other(Process),
}

impl Contender {
    pub fn all(baseline: Option<&Path>, peers: Option<&Path>) -> anyhow::Result<Vec<Self>> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            peer: Vec<Contender>,
        }
        let named = |name: &str, skip| Self { name: name.into(), skip, ..Self::default() };
        let mut all = vec![named(EBBTIDE, vec![])];
        if let Some(path) = baseline {
            let binary = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
            all.push(Self { binary: Some(binary), ..named(BASELINE, vec![]) });
        }
        all.push(named(FLOOR, vec![Scenario::RealisticStorm, Scenario::Footprint, Scenario::Idle]));
        if let Some(path) = peers {
            let read = || anyhow::Ok(toml::from_str::<File>(&std::fs::read_to_string(path)?)?);
            for peer in read().with_context(|| format!("cannot read {}", path.display()))?.peer {
                let free = peer.name != BASELINE && all.iter().all(|other| other.name != peer.name);
                anyhow::ensure!(free, "the name {} is taken", peer.name);
                all.push(peer);
            }
        }
        Ok(all)
    }

    pub fn is_floor(&self) -> bool {
        self.name == FLOOR
    }

    pub fn enters(&self, scenario: Scenario) -> bool {
        let is_ours = [Scenario::Plan, Scenario::Evictions, Scenario::Audit, Scenario::Roll].contains(&scenario);
        !self.skip.contains(&scenario) && (!is_ours || self.name == EBBTIDE)
    }

    /// Starts it, and waits until it is ready: ebbtide by `/readyz`, and any other by its first read of the queue.
    pub async fn start(&self, rig: &Rig) -> Running {
        if [EBBTIDE, BASELINE].contains(&self.name.as_str()) {
            let launch = rig.daemon().binary(self.binary.as_deref().unwrap_or_else(|| binary()));
            let launch = if self.name == EBBTIDE { launch.webhook() } else { launch };
            return Running::Ebbtide(launch.direct().token(&rig.token).start().await);
        }
        let mut command;
        if self.is_floor() {
            command = rig.command(std::env::current_exe().expect("this program's path"));
            command.arg("--floor").arg(rig.write("briefing.json", json!(floor::Briefing::of(rig)).to_string()));
        } else {
            command = rig.command("sh");
            command.arg("-c").arg(format!("exec {}", self.command)).envs(rig.environment());
        }
        let reads = || rig.aws.calls("sqs:ReceiveMessage").len();
        let (before, process) = (reads(), Process::start("handler", command, rig.dir()));
        eventually(&format!("{} reads the queue", self.name), || async {
            assert!(process.is_running(), "{} exited while starting", self.name);
            reads() > before
        })
        .await;
        Running::Other(process)
    }

    /// Takes a node away as abruptly as this contender can handle.
    pub fn interrupt(&self, rig: &Rig, node: &Node) {
        if self.hooks_only { rig.aws.scale_in(&node.id) } else { drop(rig.aws.spot_warning(&node.id)) }
    }
}

/// Whether the contender of this name is someone else's handler.
pub fn is_peer(name: &str) -> bool {
    ![EBBTIDE, BASELINE, FLOOR].contains(&name)
}

impl Running {
    /// [`Process::memory`] in MB.
    pub fn megabytes(&self, key: &str) -> f64 {
        self.memory(key) as f64 / 1e6
    }

    /// Makes `VmHWM` count from now.
    pub fn forget_peak(&self) {
        std::fs::write(format!("/proc/{}/clear_refs", self.pid()), "5").expect("a running process");
    }

    /// The value of one of ebbtide's metrics.
    pub async fn metric(&self, name: &str) -> Option<f64> {
        match self {
            Self::Ebbtide(daemon) => daemon.metric(name).await,
            Self::Other(_) => None,
        }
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
