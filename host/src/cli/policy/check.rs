//! `ebbtide policy check`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use ebbtide_sdk::{Arrival, Drain, NoticeKind, Pod, Setup};

use crate::policy::files::{self, Role};
use crate::policy::{Chain, Files};

#[derive(clap::Args)]
pub struct Options {
    /// A module, a default.toml, or a directory that holds a whole set
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// The module's settings [default: NAME.toml beside NAME.wasm]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    #[command(flatten)]
    against: super::Against,
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let setup = options.against.setup()?;
    let chain = if options.path.is_dir() {
        ensure!(options.settings.is_none(), "--settings goes with a module, not with a directory");
        Chain::from_dir(&options.path, &setup)?
    } else {
        load_one(&options.path, options.settings.as_deref(), &setup)?
    };
    try_out(&chain, &setup)?;
    crate::cli::warn_of_settings(&chain);
    let mut report: String = chain.policies().map(|(name, digest)| format!("ok  {digest}  {name}\n")).collect();
    for (name, shadow) in chain.shadows() {
        try_out(&shadow, &setup).with_context(|| format!("with the shadow of {name}"))?;
        let own = shadow.policies().filter(|(other, _)| *other == name);
        report.extend(own.map(|(_, digest)| format!("ok  {digest}  {name} (shadow)\n")));
    }
    crate::cli::print(&report)
}

fn load_one(path: &Path, settings: Option<&Path>, setup: &Setup) -> anyhow::Result<Chain> {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let role = Role::of(&file).with_context(|| format!("{}: is not named NAME.wasm or NAME.toml", path.display()))?;
    let settings_name = format!("{}.toml", role.policy);
    let beside = path.with_file_name(&settings_name);
    let mut paths = Vec::new();
    if role.module {
        paths.push((format!("{}.wasm", role.policy), path));
        paths.extend(settings.or(beside.exists().then_some(&beside)).map(|path| (settings_name, path)));
    } else {
        ensure!(settings.is_none(), "--settings goes with a module, not with settings");
        paths.push((settings_name, path));
    }
    let mut set = Files::new();
    for (name, path) in &paths {
        set.insert(name.clone(), files::read(path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    Chain::from_files(set, setup).map_err(|mut error| {
        if let Some((_, path)) = paths.iter().find(|(name, _)| *name == error.problem.file) {
            error.problem.file = path.display().to_string();
        }
        error.into()
    })
}

/// Loading runs only `validate`. This catches a policy that would load, and then fail in its first decision.
pub(super) fn try_out(chain: &Chain, setup: &Setup) -> anyhow::Result<()> {
    for kind in NoticeKind::WORDS.iter().copied().map(NoticeKind::from) {
        let arrival = Arrival { cluster: setup.cluster.clone(), ..Arrival::of(kind.clone()) };
        let drain = Drain { cluster: setup.cluster.clone(), ..Drain::caused_by(kind.clone()) };
        let drain = drain.with_pod(Pod::named("web").with_controller("Deployment", "web")).with_pod(Pod::named("bare"));
        let trials = [
            ("admit", "", chain.admit(&arrival).authors),
            ("admit", " with no Node", chain.admit(&arrival.without_node().without_instance()).authors),
            ("plan", "", chain.plan(&drain).authors),
            (
                "plan",
                " with no Node",
                chain.plan(&Drain { node: None, instance: None, pods: Vec::new(), ..drain }).authors,
            ),
        ];
        for (call, case, authors) in trials {
            if let Some((name, error)) = authors.into_iter().find_map(|author| Some((author.name, author.error?))) {
                bail!("policy {name} fails in {call}, for a sample {kind} notice{case}: {error}");
            }
        }
    }
    Ok(())
}
