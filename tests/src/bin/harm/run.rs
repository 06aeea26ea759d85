//! One run: ordered from outside a sandbox, carried out inside it, and kept in a directory of its own.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use ebbtide_tests::real::{Machine, Outcome, Site, Trial, Workload, sandbox};
use ebbtide_tests::*;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::contender::Contender;

const ORDER_FILE: &str = "order.json";
const RECORD_FILE: &str = "record.json";
const NODES: u8 = 3;
const CONTROL_TIME: Duration = secs(30);
/// An instance that is still held after this long is terminated all the same.
const LONGEST_DRAIN: Duration = secs(420);

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// One of three nodes is scaled in
    Hook,
    /// One of three nodes gets two minutes' warning
    Spot,
    /// `kubectl drain` empties one of three nodes, which is terminated at once
    Kubectl,
    /// The same by a played cluster-autoscaler
    Autoscaler,
    /// The same by a played Karpenter
    Karpenter,
}

impl Cause {
    /// The tool that drains the node, unless AWS takes it.
    pub fn tool(self) -> Option<Tool> {
        match self {
            Self::Hook | Self::Spot => None,
            Self::Kubectl => Some(Tool::Kubectl),
            Self::Autoscaler => Some(Tool::Autoscaler),
            Self::Karpenter => Some(Tool::Karpenter),
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Order {
    pub contender: Contender,
    pub cause: Cause,
    pub workloads: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Record {
    pub order: Order,
    pub outcome: Outcome,
}

/// The runs under `dir` that came to an end.
pub fn records(dir: &Path) -> anyhow::Result<Vec<Record>> {
    let mut files: Vec<_> = fs::read_dir(dir)?.flatten().map(|run| run.path().join(RECORD_FILE)).collect();
    files.retain(|file| file.exists());
    files.sort();
    files.iter().map(|file| read(file)).collect()
}

fn read<T: serde::de::DeserializeOwned>(file: &Path) -> anyhow::Result<T> {
    let parse = || anyhow::Ok(serde_json::from_slice(&fs::read(file)?)?);
    parse().with_context(|| format!("cannot read {}", file.display()))
}

/// Waits without a limit of its own.
pub async fn until(check: impl Fn() -> bool) {
    while !check() {
        sleep(millis(100)).await;
    }
}

impl Order {
    /// Has it carried out in a new sandbox, with a new directory under `runs`.
    pub async fn place(&self, runs: &Path) -> anyhow::Result<()> {
        let name = format!("{}-{:?}", self.contender.name(), self.cause);
        let name = name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "-");
        let prefix = format!("{}-{name}-", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"));
        let dir = tempfile::Builder::new().prefix(&prefix).rand_bytes(3).tempdir_in(runs)?.keep();
        fs::write(dir.join(ORDER_FILE), json!(self).to_string())?;
        eprintln!("{name}: running in {}", dir.display());
        let ended = sandbox::run([""; 0], &dir).await;
        anyhow::ensure!(ended.code == Some(0), "{} broke:\n{}", dir.display(), ended.stderr);
        let Record { outcome, .. } = read(&dir.join(RECORD_FILE))?;
        eprintln!("{name}: {} requests failed, and the drain took {:.0} s", outcome.failed(), outcome.duration);
        Ok(())
    }

    async fn terminate(&self, trial: &Trial<'_>, machine: &Machine) {
        let (aws, id) = (&trial.site.aws, &machine.instance.id);
        if self.contender == Contender::Control {
            return sleep(CONTROL_TIME).await;
        }
        if let Some(tool) = self.cause.tool() {
            trial.note(&format!("{tool:?} drains {}", machine.link));
            let draining = tool.drain(trial.site, &machine.name);
            _ = timeout(LONGEST_DRAIN, until(|| !draining.is_running())).await;
            aws.set_state(id, "terminated");
            return draining.succeeds().await;
        }
        trial.note(&format!("{} gets its notice", machine.link));
        if self.cause == Cause::Spot {
            aws.spot_warning(id);
        } else {
            aws.scale_in(id);
        }
        let handled = async {
            self.contender.handle(trial, machine).await;
            // The rest of a spot instance's two minutes can change nothing once nothing depends on it.
            until(|| self.cause == Cause::Spot && trial.is_vacated(machine)).await;
        };
        tokio::select! {
            _ = timeout(LONGEST_DRAIN, handled) => aws.set_state(id, "terminated"),
            () = until(|| !machine.is_on()) => {}
        }
    }
}

/// Carries out the order in `dir`, inside the sandbox.
pub async fn carry_out(dir: &Path) -> anyhow::Result<()> {
    let order: Order = read(&dir.join(ORDER_FILE))?;
    let workloads: Vec<_> = order.workloads.iter().filter_map(|name| Workload::named(name)).collect();
    let site = Site::start(NODES, &[]).await;
    let leaving = site.machines.last().context("the site has no node")?;
    let trial = Trial::deploy(&site, leaving, &workloads).await;
    let handler = order.contender.start(&site).await;
    let outcome = trial.measure(order.terminate(&trial, leaving)).await;

    if let Some(handler) = handler {
        fs::write(dir.join("logs/handler.log"), handler.log())?;
    }
    let drains = site.cluster.call("GET", "drains", &Value::Null).await;
    if let (200, drains) = drains {
        fs::write(dir.join("logs/drains.json"), format!("{drains:#}"))?;
    }
    // Renamed into place, since another invocation may be writing its report.
    fs::write(dir.join("draft.json"), json!(Record { order, outcome }).to_string())?;
    Ok(fs::rename(dir.join("draft.json"), dir.join(RECORD_FILE))?)
}
