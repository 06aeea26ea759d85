//! Finds the commit that `ebbtide --version` names.

use std::env;
use std::path::Path;
use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    // For a build without the history, such as the image's.
    println!("cargo::rerun-if-env-changed=EBBTIDE_COMMIT");
    // A debug build looks again only when this crate is compiled anyway, or every commit would cost a rebuild.
    println!("cargo::rerun-if-changed=src");
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        let moves_with_head =
            ["HEAD", "logs/HEAD"].into_iter().filter_map(|file| git(&["rev-parse", "--git-path", file]));
        for file in moves_with_head.filter(|file| Path::new(file).exists()) {
            println!("cargo::rerun-if-changed={file}");
        }
    }
    let given = env::var("EBBTIDE_COMMIT").ok().filter(|commit| !commit.is_empty());
    // A copy of the sources may lie inside some other repository.
    let own = || git(&["ls-files", "--error-unmatch", "build.rs"]).and_then(|_| git(&["rev-parse", "--short", "HEAD"]));
    println!("cargo::rustc-env=EBBTIDE_COMMIT={}", given.or_else(own).as_deref().unwrap_or("unknown commit"));
}
