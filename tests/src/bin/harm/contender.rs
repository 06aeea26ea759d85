//! Who handles the termination, and how each is started.

use std::fs;
use std::path::Path;

use anyhow::Context;
use ebbtide_tests::real::{Machine, Trial};
use ebbtide_tests::*;
use serde::{Deserialize, Serialize};

use crate::run::{Cause, until};

/// What a peer's command sees in `SCENARIO`, and what its `skip` may name.
const SCENARIO: &str = "harm";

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

/// A `[[peer]]` table of the file that `make bench` takes too.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    name: String,
    command: String,
    #[serde(default)]
    hooks_only: bool,
    #[serde(default)]
    skip: Vec<String>,
}

/// A handler that runs as a process.
pub enum Running {
    Ebbtide(Daemon),
    Peer(Process),
}

impl Contender {
    /// Those that `names` has, or all if it is empty.
    pub fn chosen(peers: Option<&Path>, names: &[String]) -> anyhow::Result<Vec<Self>> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            peer: Vec<Peer>,
        }
        let mut all = vec![Self::Control, Self::None, Self::Script, Self::Ebbtide];
        if let Some(path) = peers {
            let read = || anyhow::Ok(toml::from_str::<File>(&fs::read_to_string(path)?)?);
            for peer in read().with_context(|| format!("cannot read {}", path.display()))?.peer {
                anyhow::ensure!(all.iter().all(|other| other.name() != peer.name), "the name {} is taken", peer.name);
                all.push(Self::Peer(peer));
            }
        }
        let known: Vec<_> = all.iter().map(Self::name).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            anyhow::bail!("no contender is called {name}: choose from {}", known.join(", "));
        }
        all.retain(|it| names.is_empty() || names.iter().any(|name| name == it.name()));
        Ok(all)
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
            // Another tool's drain is run alone, and with ebbtide's help.
            _ if cause.tool().is_some() => matches!(self, Self::None | Self::Ebbtide),
            // AWS's notices make no difference to these two.
            Self::Control | Self::None => cause != Cause::Spot,
            Self::Peer(peer) => !(peer.skip.iter().any(|it| it == SCENARIO) || peer.hooks_only && cause == Cause::Spot),
            _ => true,
        }
    }

    pub fn only_evicts(&self, cause: Cause) -> bool {
        matches!(self, Self::Script | Self::Peer(_)) || *self == Self::None && cause.tool().is_some()
    }

    /// Starts its process, if it has one, and waits until it is ready.
    pub async fn start(&self, stack: &Stack) -> Option<Running> {
        Some(match self {
            Self::Control | Self::None | Self::Script => return None,
            Self::Peer(peer) => Running::Peer(peer.start(stack).await),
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

impl Peer {
    async fn start(&self, stack: &Stack) -> Process {
        let account = stack.dir().join("serviceaccount");
        fs::create_dir(&account).expect("a directory");
        fs::copy(stack.dir().join("tls.crt"), account.join("ca.crt")).expect("the certificate");
        stack.write("serviceaccount/token", stack.cluster.admin_token());
        let mut command = stack.command("sh");
        command.arg("-c").arg(format!("exec {}", self.command));
        command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("SERVICE_ACCOUNT_DIR", account);
        command.env("KUBERNETES_SERVICE_PORT", stack.cluster.url().rsplit(':').next().unwrap_or_default());
        command.env("QUEUE_NAME", QUEUE).env("QUEUE_URL", stack.aws.queue_url(QUEUE));
        command.env("KUBECTL", tool("kubectl")).env("SCENARIO", SCENARIO);
        let process = Process::start("peer", command, stack.dir());
        eventually(&format!("{} reads the queue", self.name), || async {
            assert!(process.is_running(), "{} exited while starting", self.name);
            !stack.aws.calls("sqs:ReceiveMessage").is_empty()
        })
        .await;
        process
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
