//! `ebbtide audit`: which workloads would be hurt if nodes went now.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use console::Term;
use ebbtide_sdk::{NoticeKind, Setup};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;

use super::operator::{Selection, columns, safe};
use super::{count, warn};
use crate::audit::{self, Audit, Installed, LivePolicies, Report, Room, Snapshot, Verdict};
use crate::cluster::api::Api;
use crate::policy::{Chain, files};

#[derive(clap::Args)]
#[command(after_help = "Without a selection it tries each node by itself; with one, those nodes at once.

Examples:
  ebbtide audit
  ebbtide audit --zone us-east-1a --output html > audit.html
  ebbtide audit --nodegroup spot --fail-on down")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// A directory of policies and their settings [default: the cluster's own, else the bundled policy]
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    #[arg(long, short, value_enum, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Exit with 1 if any workload gets this verdict, or one that is listed after it
    #[arg(long, value_enum, value_name = "VERDICT")]
    fail_on: Option<Verdict>,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Html,
}

/// Which nodes go, and how.
pub struct Question {
    /// By name; `None` for all.
    pub nodes: Option<Vec<String>>,
    pub together: bool,
    pub notices: Vec<NoticeKind>,
    /// Whether all of them are cordoned while each goes.
    pub cordoned: bool,
    /// Whether each is replaced by one like it.
    pub replaced: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.kubernetes.connect().await?;
    let mut nodes = None;
    if args.selection.is_given() {
        nodes = Some(args.selection.resolve(&client).await?.iter().map(ResourceExt::name_any).collect());
    }
    let (together, notices) = (nodes.is_some(), vec![NoticeKind::TerminationHook, NoticeKind::Spot]);
    let question = Question { nodes, together, notices, cordoned: false, replaced: false };
    let report = ask(client, question, args.policies.as_deref()).await?;
    super::print(&match args.output {
        Format::Table => table(&report, Verdict::Safe) + &format!("{}\n", safe(report.method())),
        Format::Json => ebbtide_text::pretty_json(&report),
        Format::Html => audit::page(&report)? + "\n",
    })?;
    let failing = report.workloads.iter().filter(|it| args.fail_on.is_some_and(|least| it.verdict >= least)).count();
    ensure!(failing == 0, "{} at or past --fail-on", count(failing, "workload"));
    Ok(ExitCode::SUCCESS)
}

/// The workloads that are at least this bad, the fixes, and the sums.
pub fn table(report: &Report, least: Verdict) -> String {
    let rows = report.rows(least);
    let table = if rows.len() > 1 { columns(rows) + "\n" } else { String::new() };
    let fixes =
        Some(report.fixes()).filter(|fixes| !fixes.is_empty()).map(|fixes| format!("FIXES\n{}\n", columns(fixes)));
    let [blocked, down, degraded, safe] =
        [Verdict::Blocked, Verdict::Down, Verdict::Degraded, Verdict::Safe].map(|verdict| report.count(verdict));
    let sums = format!("{blocked} blocked, {down} down, {degraded} degraded, {safe} safe. {}", report.relabelling());
    format!("{table}{}{sums}\n", fixes.unwrap_or_default())
}

/// Reads the cluster and tries the departures, with progress and warnings on standard error.
pub async fn ask(client: Client, question: Question, policies: Option<&Path>) -> anyhow::Result<Report> {
    let (api, progress) = (Api::new(client, || false), Progress::new());
    let Installed { config, readable, policies: own, warning } = Installed::read(&api).await?;
    let (source, files) = match policies {
        Some(dir) => (dir.display().to_string(), files::read_dir(dir)?),
        None => own.map(|(name, files)| (format!("the ConfigMap {name}"), files)).unwrap_or_default(),
    };
    let setup = Setup { cluster: config.cluster.clone(), actions: None };
    let chain = tokio::task::spawn_blocking(move || Chain::from_files(files, &setup));
    let mut snapshot =
        Snapshot::read(&api, |pods| progress.show(|| format!("reading the cluster: {pods} pods"))).await?;
    let chain = chain.await?.with_context(|| format!("the policies of {} do not load", safe(source)))?;
    snapshot.warnings.extend(warning.into_iter().chain(chain.warnings()));
    ensure!(!snapshot.nodes.is_empty(), "the cluster has no nodes");
    let has_daemon = readable.is_some();
    let policies = LivePolicies::new(chain, api, readable);
    let report = tokio::task::spawn_blocking(move || {
        let all = || (0..snapshot.nodes.len()).collect();
        let nodes: Vec<usize> =
            question.nodes.map_or_else(all, |names| names.iter().filter_map(|it| snapshot.find(it)).collect());
        let room = Room::new(&snapshot, if question.cordoned { &nodes } else { &[] }, question.replaced);
        let total = nodes.len();
        let departures =
            if question.together { vec![nodes] } else { nodes.into_iter().map(|node| vec![node]).collect() };
        // Without a daemon, nothing relabels.
        let (relabel_pods, notices) = (has_daemon && config.allow.relabel_pods, question.notices);
        let audit = Audit { snapshot: &snapshot, policies, relabel_pods, departures, notices, room };
        audit.run(|done| progress.show(|| format!("draining {} in virtual time: {done}%", count(total, "node"))))
    });
    let report = report.await?;
    report.warnings.iter().for_each(warn);
    Ok(report)
}

/// One line that is redrawn on a terminal, and a line now and then anywhere else. A quick audit shows none.
struct Progress {
    term: Term,
    shown: Mutex<Instant>,
}

impl Progress {
    fn new() -> Self {
        Self { term: Term::stderr(), shown: Mutex::new(Instant::now()) }
    }

    fn show(&self, text: impl FnOnce() -> String) {
        let (mut shown, redraws) = (self.shown.lock(), self.term.is_term());
        if shown.elapsed() >= Duration::from_millis(if redraws { 100 } else { 2_000 }) {
            *shown = Instant::now();
            let _ = match redraws {
                true => self.term.clear_line().and_then(|()| self.term.write_str(&text())),
                false => self.term.write_line(&text()),
            };
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.term.is_term() {
            let _ = self.term.clear_line();
        }
    }
}
