//! A reader's terminal: a shell in a checkout, with `ebbtide`, `kubectl` and `helm` on its path.

use std::fs;
use std::os::unix::fs::symlink;

use ebbtide_tests::*;

use crate::packaging::{documents, render, rendered_file};

pub struct Terminal<'a> {
    stack: &'a Stack,
    /// Each example name of a page, and what stands for it here.
    names: Vec<(&'static str, String)>,
}

impl<'a> Terminal<'a> {
    pub fn on(stack: &'a Stack) -> Self {
        let bin = stack.dir().join("bin");
        fs::create_dir(&bin).unwrap();
        for (name, program) in [("ebbtide", binary().into()), ("kubectl", tool("kubectl")), ("helm", tool("helm"))] {
            symlink(program, bin.join(name)).unwrap();
        }
        symlink(root().join("config"), stack.dir().join("config")).unwrap();
        Self { stack, names: Vec::new() }
    }

    /// Has `real` typed wherever a page says `example`.
    pub fn with(mut self, example: &'static str, real: impl Into<String>) -> Self {
        self.names.push((example, real.into()));
        self
    }

    /// Puts a script on the path, for a program that cannot run here.
    pub async fn stand_in(&self, name: &str, script: &str) {
        self.stack.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        self.run(&format!("chmod +x bin/{name}")).await.ok();
    }

    fn typed(&self, text: &str) -> String {
        self.names.iter().fold(text.into(), |text, (example, real)| text.replace(example, real))
    }

    /// Saves a block under the name in its first line, which is a comment.
    pub fn save(&self, block: &str) {
        let name = block.lines().next().and_then(|line| line.strip_prefix("# ")).expect("the file's name");
        self.stack.write(name, self.typed(block));
    }

    /// The first command that fails ends the script.
    pub fn start(&self, script: &str) -> Process {
        let mut shell = self.stack.command("bash");
        shell.args(["-eo", "pipefail", "-c", &format!("PATH=$HOME/bin:$PATH\n{}", self.typed(script))]);
        Process::start("shell", shell, self.stack.dir())
    }

    pub async fn run(&self, script: &str) -> Output {
        self.start(script).finished().await
    }
}

/// The `ebbtide.toml` and `default.toml` that the chart makes of these pieces of a values file.
pub async fn chart_files(pieces: &[&str]) -> [String; 2] {
    let mut values = json!({"cluster": CLUSTER, "evictionWebhook": {"enabled": false}});
    for piece in pieces {
        merge(&mut values, documents(piece).remove(0));
    }
    let objects = documents(&render(&values).await.ok());
    ["ebbtide.toml", "default.toml"].map(|name| rendered_file(&objects, name))
}
