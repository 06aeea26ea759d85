//! Someone else's handler, entered in `make bench` and `make harm` as a command.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{Process, QUEUE, Stack, eventually, tool};

/// A `[[peer]]` table of the peers file.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    /// The head of its column.
    pub name: String,
    command: String,
    /// It does not understand spot warnings.
    #[serde(default)]
    pub hooks_only: bool,
    ready: Option<String>,
}

/// The contenders that `--who` names, or all if it names none.
pub fn chosen<T>(mut all: Vec<T>, who: &[String], name: impl Fn(&T) -> &str) -> anyhow::Result<Vec<T>> {
    let known: Vec<_> = all.iter().map(&name).collect();
    if let Some(unknown) = who.iter().find(|wanted| !known.contains(&wanted.as_str())) {
        anyhow::bail!("no contender is called {unknown}: choose from {}", known.join(", "));
    }
    all.retain(|it| who.is_empty() || who.iter().any(|wanted| wanted == name(it)));
    Ok(all)
}

impl Peer {
    /// The file's format, for `--help`.
    pub const HELP: &str = r#"The file of --peers has a table for each:

  [[peer]]
  name = "mine"
  command = '/opt/handler --queue-url "$QUEUE_URL"'  # for sh -c; a script must exec it
  hooks_only = false                                 # true: hooks in place of spot warnings

A peer that reads no queue, and helps other tools' drains, also has `ready`: a command that succeeds once it is.

Commands run in a scratch directory, with AWS_ENDPOINT_URL, AWS_REGION, dummy keys, QUEUE_URL, QUEUE_NAME, KUBECONFIG, KUBECTL, and PROGRAM, which is `bench` or `harm`. For in-cluster config they have KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT and SERVICE_ACCOUNT_DIR, a folder to mount where a pod has it.

The published figures are for aws-node-termination-handler at 62a8761, lifecycle-manager at 3bea686 and pod-graceful-drain at d8c1512."#;

    /// Those of the file. None may have a name that is `taken`.
    pub fn read(path: Option<&Path>, taken: &[&str]) -> anyhow::Result<Vec<Self>> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            peer: Vec<Peer>,
        }
        let Some(path) = path else { return Ok(Vec::new()) };
        let read = || anyhow::Ok(toml::from_str::<File>(&fs::read_to_string(path)?)?);
        let peers = read().with_context(|| format!("cannot read {}", path.display()))?.peer;
        for (place, Self { name, .. }) in peers.iter().enumerate() {
            let is_free = !taken.contains(&name.as_str()) && peers[..place].iter().all(|other| other.name != *name);
            anyhow::ensure!(is_free, "{}: the name {name} is taken", path.display());
        }
        Ok(peers)
    }

    /// If not, it helps other tools' drains.
    pub fn reads_queue(&self) -> bool {
        self.ready.is_none()
    }

    /// Starts it for `program`, with this token for Kubernetes, and waits until it is ready.
    pub async fn start(&self, stack: &Stack, token: &str, program: &str) -> Process {
        let (account, url) = (stack.dir().join("serviceaccount"), stack.cluster.url());
        fs::create_dir_all(&account).expect("a directory");
        fs::copy(stack.dir().join("tls.crt"), account.join("ca.crt")).expect("the certificate");
        stack.write("serviceaccount/token", token);
        let shell = |line: &str| -> Command {
            let mut command = stack.command("sh");
            command.arg("-c").arg(line).env("PROGRAM", program).env("KUBECTL", tool("kubectl"));
            command.env("KUBECONFIG", stack.cluster.kubeconfig_for(&url, token)).env("SERVICE_ACCOUNT_DIR", &account);
            command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
            command.env("KUBERNETES_SERVICE_PORT", url.rsplit(':').next().unwrap_or_default());
            command.env("QUEUE_NAME", QUEUE).env("QUEUE_URL", stack.aws.queue_url(QUEUE));
            command
        };
        let reads = || stack.aws.calls("sqs:ReceiveMessage").len();
        let (before, process) =
            (reads(), Process::start("peer", shell(&format!("exec {}", self.command)), stack.dir()));
        eventually(&format!("{} is ready", self.name), || async {
            assert!(process.is_running(), "{} exited while starting", self.name);
            match &self.ready {
                Some(line) => Process::start("ready", shell(line), stack.dir()).finished().await.code == Some(0),
                None => reads() > before,
            }
        })
        .await;
        process
    }
}
