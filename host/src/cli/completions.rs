//! `ebbtide completions`.

use std::process::ExitCode;

use clap::CommandFactory;

const EXAMPLES: &str = "\
Examples:
  source <(ebbtide completions bash)
  ebbtide completions fish > ~/.config/fish/completions/ebbtide.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Not straight to standard output: the generator panics if the reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "ebbtide", &mut script);
    super::print(&String::from_utf8_lossy(&script))
}
