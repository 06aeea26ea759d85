//! `ebbtide simulate`: a drain in virtual time.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use ebbtide_sdk::NoticeKind;

use crate::config::toml_file::TomlFile;
use crate::policy::{Files, LoadError, files};
use crate::simulate::{Scenario, live};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ebbtide simulate scenario.toml --policies policies/
  ebbtide simulate --node worker-7 --notice spot")]
pub struct Args {
    /// A scenario file
    #[arg(required_unless_present = "node", conflicts_with_all = ["node", "notice", "print_scenario"])]
    scenario: Option<PathBuf>,
    /// Take the scenario from this Node of the live cluster, by name or instance id; nothing is changed
    #[arg(long, value_name = "NAME", requires = "notice")]
    node: Option<String>,
    /// The notice that the Node gets
    #[arg(long, value_name = "KIND", value_parser = kinds())]
    notice: Option<String>,
    /// Print the Node's scenario instead of running it
    #[arg(long, conflicts_with_all = ["json", "policies"])]
    print_scenario: bool,
    /// A directory of policies and their settings, to run after the bundled policy
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// Print JSON instead of a timeline
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

fn kinds() -> PossibleValuesParser {
    PossibleValuesParser::new(NoticeKind::WORDS.iter().filter(|kind| **kind != NoticeKind::Running.as_str()))
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = match &args.scenario {
        Some(path) => TomlFile::read(path)?,
        None => {
            let (node, kind) = (args.node.unwrap_or_default(), args.notice.unwrap_or_default());
            let text =
                toml::to_string(&live::scenario(args.kubernetes.connect().await?, &node, kind.as_str().into()).await?)?;
            if args.print_scenario {
                return super::print(&text);
            }
            // By way of its text, so that what is run is what would be printed.
            TomlFile::from_bytes("the node's scenario", text.as_bytes())?
        }
    };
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
    super::warn_of_settings(&chain);
    let story = scenario.run(chain);
    super::print(&if args.json { ebbtide_text::pretty_json(&story) } else { story.to_string() })?;
    Ok(if story.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
