//! `ebbtide audit`: which workloads would be hurt if nodes went now.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use console::Term;
use ebbtide_sdk::Setup;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;

use super::operator::{Leases, Namespace, Selection, columns, safe};
use super::policy_args::Against;
use super::{count, warn};
use crate::audit::{self, Audit, Report, Room, Snapshot, Verdict, Way};
use crate::cluster::api::Api;
use crate::cluster::lease::Protection;
use crate::config::Config;
use crate::policy::Chain;
use crate::simulate::Confined;

#[derive(clap::Args)]
#[command(after_help = "Without a selection it tries each node by itself; with one, those nodes at once.

Examples:
  ebbtide audit
  ebbtide audit --zone us-east-1a --output html > audit.html
  ebbtide audit --nodegroup spot --fail-on down")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Try only this way of leaving; it may be repeated [default: those that each node's labels point to]
    #[arg(long, value_enum, value_name = "WAY")]
    under: Vec<Way>,
    /// A directory of policies and their settings, or a values file [default: the cluster's own, else the bundled policy]
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    #[arg(long, short, value_enum, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Exit with 1 if any workload gets or may get this verdict or one that is listed after it, for a cause that it has not accepted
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
    /// Empty for each node's own.
    pub ways: Vec<Way>,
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
    let question = Question { together: nodes.is_some(), nodes, ways: args.under, cordoned: false, replaced: false };
    let report = ask(client, question, args.policies.as_deref()).await?;
    super::print(&match args.output {
        Format::Table => table(&report, Verdict::Safe) + &format!("{}\n", safe(report.method())),
        Format::Json => ebbtide_text::pretty_json(&report),
        Format::Html => audit::page(&report)? + "\n",
    })?;
    let failing = report.workloads.iter().filter(|it| args.fail_on.is_some_and(|least| it.fails(least))).count();
    let has_tried = report.nodes.iter().any(|node| node.verdict.is_some());
    ensure!(has_tried || args.fail_on.is_none(), "no node was tried, so nothing can be said to pass --fail-on");
    ensure!(failing == 0, "{} at or past --fail-on", count(failing, "workload"));
    Ok(ExitCode::SUCCESS)
}

/// The workloads that are at least this bad, the fixes, and the sums.
pub fn table(report: &Report, least: Verdict) -> String {
    let rows = report.rows(least);
    let table = if rows.len() > 1 { columns(rows) + "\n" } else { String::new() };
    let fixes =
        Some(report.fixes(least)).filter(|fixes| !fixes.is_empty()).map(|fixes| format!("FIXES\n{}\n", columns(fixes)));
    let [blocked, down, degraded, unknown, safe] =
        [Verdict::Blocked, Verdict::Down, Verdict::Degraded, Verdict::Unknown, Verdict::Safe]
            .map(|it| report.count(it));
    let unknown = if unknown > 0 { format!("{unknown} unknown, ") } else { String::new() };
    let sums = format!("{blocked} blocked, {down} down, {degraded} degraded, {unknown}{safe} safe. {}", report.gain());
    format!("{table}{}{sums}\n", fixes.unwrap_or_default())
}

/// What the cluster's daemon does now. Only its Lease shows that there is one, and `None` is for all else.
async fn protection(client: &Client, config: Option<&Config>, warnings: &mut Vec<String>) -> Option<Protection> {
    let absence = match Leases::find(client, &Namespace::default()).await {
        Err(_) => "cannot list Leases, so it is not known whether a daemon runs; none is assumed".into(),
        Ok(leases) if !leases.has_been_led() => config.map(|_| "ebbtide is installed, but no daemon has led")?.into(),
        Ok(leases) if let Some(time) = leases.abandoned_at() => format!("no daemon has led since {time}"),
        Ok(leases) => match leases.powers().and_then(|powers| powers.protection) {
            None => "the leader's Lease does not say what it protects; nothing is assumed".into(),
            protection => return protection,
        },
    };
    warnings.push(absence);
    None
}

/// Reads the cluster and tries the departures, with progress and warnings on standard error.
pub async fn ask(client: Client, question: Question, policies: Option<&Path>) -> anyhow::Result<Report> {
    let (api, progress) = (Api::new(client.clone(), || false), Progress::new());
    let mut given = Against::default().read(policies)?;
    let mut warnings = given.or_installed(&api).await?;
    let protection = protection(&client, given.config.as_ref(), &mut warnings).await.or_else(|| {
        policies?;
        warnings.push(
            "no daemon runs; these policies are tried as in one that neither relabels nor has the webhook".into(),
        );
        Some(Protection { relabel_pods: false, webhook: false })
    });
    let (setup, files) = (Setup { actions: None, ..given.setup() }, given.files.clone());
    let cluster = setup.cluster.clone();
    let chain = tokio::task::spawn_blocking(move || Chain::from_files(files, &setup));
    let mut snapshot =
        Snapshot::read(&api, |pods| progress.show(|| format!("reading the cluster: {pods} pods"))).await?;
    let chain = chain.await?.map_err(|error| given.locate(error));
    let chain = chain.with_context(|| format!("the policies of {} do not load", safe(&given.source)))?;
    snapshot.warnings.extend(warnings.into_iter().chain(chain.warnings()));
    ensure!(!snapshot.nodes.is_empty(), "the cluster has no nodes");
    let all = || (0..snapshot.nodes.len()).collect();
    let nodes: Vec<usize> =
        question.nodes.map_or_else(all, |names| names.iter().filter_map(|it| snapshot.find(it)).collect());
    audit::admission::ask(&api, &mut snapshot, &nodes).await;
    let policies = Confined::new(chain, given.config.map(|config| config.allow), Some(api));
    let report = tokio::task::spawn_blocking(move || {
        let (room, total) = (Room::new(&snapshot, if question.cordoned { &nodes } else { &[] }), nodes.len());
        let departures =
            if question.together { vec![nodes] } else { nodes.into_iter().map(|node| vec![node]).collect() };
        let (snapshot, cluster, ways, replaced) = (&snapshot, cluster.as_str(), question.ways, question.replaced);
        let audit = Audit { snapshot, cluster, policies, protection, departures, ways, room, replaced };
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
