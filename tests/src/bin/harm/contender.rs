//! Who handles the termination, and how each is started.

use std::path::Path;

use ebbtide_tests::real::{Machine, Trial};
use ebbtide_tests::*;
use serde::{Deserialize, Serialize};

use crate::run::{Cause, until};

/// In the order of the report's columns.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    /// Nothing is terminated, so every failure is the instrument's own.
    Control,
    None,
    /// Deregisters the instance, runs `kubectl drain` meanwhile, and lets the instance go once both are over.
    Script,
    Peer(Peer),
    Ebbtide,
}

/// A handler that runs as a process.
pub enum Running {
    Ebbtide(Daemon),
    Peer(Process),
}

impl Contender {
    /// Those that `names` has, or all if it is empty.
    pub fn chosen(peers: Option<&Path>, names: &[String]) -> anyhow::Result<Vec<Self>> {
        let mut all = vec![Self::Control, Self::None, Self::Script, Self::Ebbtide];
        let peers = Peer::read(peers, &Vec::from_iter(all.iter().map(Self::name)))?;
        all.extend(peers.into_iter().map(Self::Peer));
        chosen(all, names, Self::name)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Control => "control",
            Self::None => "none",
            Self::Script => "script",
            Self::Peer(peer) => &peer.name,
            Self::Ebbtide => "ebbtide",
        }
    }

    pub fn title(&self) -> &str {
        match self {
            Self::Control => "Control",
            Self::None => "No handler",
            Self::Script => "Script",
            Self::Peer(_) | Self::Ebbtide => self.name(),
        }
    }

    pub fn enters(&self, cause: Cause) -> bool {
        match self {
            Self::Peer(peer) if !peer.reads_queue() => cause.tool().is_some(),
            // Another tool's drain is run alone, and with help.
            _ if cause.tool().is_some() => matches!(self, Self::None | Self::Ebbtide),
            // These read no notice, so one kind will do.
            Self::Control | Self::None | Self::Script => cause != Cause::Spot,
            Self::Peer(peer) => !(peer.hooks_only && cause == Cause::Spot),
            Self::Ebbtide => true,
        }
    }

    pub fn only_evicts(&self, cause: Cause) -> bool {
        matches!(self, Self::Script | Self::Peer(_)) || *self == Self::None && cause.tool().is_some()
    }

    /// Starts its process, if it has one, and waits until it is ready.
    pub async fn start(&self, stack: &Stack) -> Option<Running> {
        Some(match self {
            Self::Control | Self::None | Self::Script => return None,
            Self::Peer(peer) => Running::Peer(peer.start(stack, stack.cluster.admin_token(), "harm").await),
            Self::Ebbtide => Running::Ebbtide(stack.daemon().direct().webhook().start().await),
        })
    }

    /// Does the work of a contender that has no process, from the notice on.
    pub async fn handle(&self, trial: &Trial<'_>, machine: &Machine) {
        match self {
            Self::None => {}
            Self::Script => {
                trial.deregister(machine);
                let mut drain = trial.site.command(tool("kubectl"));
                drain.args(["drain", &machine.name, "--ignore-daemonsets"]);
                let drain = Process::start("kubectl", drain, &trial.site.out().join("logs"));
                until(|| !drain.is_running() && trial.is_vacated(machine)).await;
            }
            _ => return,
        }
        trial.site.aws.set_state(&machine.instance.id, "terminated");
    }
}

impl Running {
    pub fn log(&self) -> String {
        match self {
            Self::Ebbtide(daemon) => daemon.log(),
            Self::Peer(process) => process.log(),
        }
    }
}
