//! `ebbtide simulate`: a drain in virtual time.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::config::toml_file::TomlFile;
use crate::policy::{Files, LoadError, files};
use crate::simulate::Scenario;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ebbtide simulate scenario.toml --policies policies/")]
pub struct Args {
    /// A scenario file
    scenario: PathBuf,
    /// A directory of policies and their settings, to run after the bundled policy
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// Print JSON instead of a timeline
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = TomlFile::read(&args.scenario)?;
    let scenario = Scenario::from_file(&file)?;
    let files = args.policies.as_deref().map_or(Ok(Files::new()), files::read_dir)?;
    let chain = scenario.chain(files).map_err(|LoadError { problem, .. }| {
        // Settings that stand in the scenario are reported with their line there.
        match problem.file.strip_suffix(".toml").filter(|name| scenario.settings.contains_key(*name)) {
            Some(name) => {
                file.problem(format!("settings.{name}.{}", problem.key).trim_end_matches('.'), &problem.reason)
            }
            None => problem,
        }
    })?;
    let story = scenario.run(chain);
    super::print(&if args.json { format!("{:#}\n", serde_json::json!(story)) } else { story.to_string() })?;
    Ok(if story.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
