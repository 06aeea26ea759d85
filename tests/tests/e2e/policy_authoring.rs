//! From `ebbtide policy new` to a live policy, with the real compiler.

use std::fs;
use std::path::{Path, PathBuf};

use ebbtide_tests::*;

use crate::steps::assert_says;

const TARGET: [&str; 2] = ["--target", "wasm32-unknown-unknown"];
/// In base64, any more would not fit in the annotation that plain `kubectl apply` makes.
const TYPICAL_BYTES: usize = 190_000;

/// Runs cargo, and returns what it printed and the directory of its WASM output.
pub async fn cargo(dir: &Path, args: &[&str]) -> (String, PathBuf) {
    let output_dir = root().join("target/policy-tests");
    let mut command = wasm_cargo();
    command.current_dir(dir).args(args).env("CARGO_TARGET_DIR", &output_dir);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && !printed.contains(") generated "), "cargo {args:?}:\n{printed}");
    (printed, output_dir.join(TARGET[1]))
}

/// A policy from the scaffold, in a directory outside the checkout.
struct Authored<'a> {
    stack: &'a Stack,
    dir: PathBuf,
}

impl Authored<'_> {
    async fn build(&self) -> usize {
        let (_, output) = cargo(&self.dir, &[&["build", "--release"][..], &TARGET].concat()).await;
        fs::copy(output.join("release/tier_last.wasm"), self.dir.join("policies/tier-last.wasm")).unwrap() as usize
    }

    async fn apply(&self) {
        let yaml = self.stack.cli(&["policy", "configmap", "tier-last/policies"]).await.ok();
        let file = self.stack.write("configmap.yaml", yaml);
        self.stack.cluster.kubectl(&["apply", "-n", NAMESPACE, "-f", file.to_str().unwrap()]).await.ok();
    }
}

/// Adds a node with a database and a web pod, and warns of its interruption.
async fn interrupt(stack: &Stack, name: &str, web: impl FnOnce(Pod) -> Pod) -> Node {
    let node = stack.node(name).await;
    let database = Pod::new(&format!("{name}-db")).on(&node).label("tier", "database");
    stack.cluster.pods([database, web(Pod::new(&format!("{name}-web")).on(&node).grace(60))]).await;
    stack.aws.spot_warning(&node.id);
    node
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scaffolded_policy_goes_live_during_a_drain_and_changes_the_next_ones_order() {
    let stack = Stack::start().await;
    stack.cli(&["policy", "new", "tier-last"]).await.ok();
    let policy = Authored { stack: &stack, dir: stack.dir().join("tier-last") };
    // The versions that the workspace was built with, so that a new release of a dependency cannot break this test.
    fs::copy(root().join("Cargo.lock"), policy.dir.join("Cargo.lock")).unwrap();
    assert!(cargo(&policy.dir, &["test"]).await.0.contains("1 passed"));
    assert!(policy.build().await < TYPICAL_BYTES);
    stack.cli(&["simulate", "tier-last/scenario.toml", "--policies", "tier-last/policies"]).await.ok();
    stack.cli(&["simulate", "tier-last/scenario.toml"]).await.failed();
    for file in ["README.md", ".github/workflows/policy.yaml"] {
        let text = fs::read_to_string(policy.dir.join(file)).unwrap();
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| line.starts_with("ebbtide ")));
        assert!(lines.len() >= 3, "{text}");
        let mut shell = stack.command("sh");
        let script = format!("ebbtide() {{ \"$BINARY\" \"$@\"; }}\n{}", lines.join("\n"));
        shell.current_dir(&policy.dir).env("BINARY", binary()).args(["-ec", &script]);
        assert_says(&Process::start("sh", shell, stack.dir()).finished().await.ok(), &["ok      expect.order"]);
    }

    let daemon = stack.daemon().without("policy").config("policy.configmap = 'ebbtide/ebbtide-policies'").start().await;
    let first = interrupt(&stack, "first", Pod::lingers).await;
    stack.cluster.seen("first-db", Change::Gone).await;
    stack.cluster.seen("first-web", Change::Deleting).await;

    policy.apply().await;
    daemon.logged("tier-last@").await;
    assert_eq!(stack.drain(&first.id).await.unwrap()["status"]["phase"], "Draining");
    stack.cluster.remove_pod("pods/first-web").await;
    stack.phase(&first.id, "Completed").await;

    let second = interrupt(&stack, "second", |web| web.stops_after(secs(1))).await;
    let drain = stack.phase(&second.id, "Completed").await;
    let web_gone = stack.cluster.seen("second-web", Change::Gone).await;
    assert!(web_gone.revision < stack.cluster.seen("second-db", Change::Deleting).await.revision);
    let digest = drain["status"]["policies"][1]["digest"].as_str().unwrap();
    let checked = stack.cli(&["policy", "check", "tier-last/policies/tier-last.wasm"]).await.ok();
    assert!(checked.contains(&format!("{digest}  tier-last")), "{checked}");

    // The next edit has a bug that only this node's pods bring out.
    let source = policy.dir.join("src/lib.rs");
    let bug = r#"for pod in drain.pods() {
        log::info(format_args!("looking at {}", pod.name));
        assert!(pod.name != "third-web", "an unexpected pod");"#;
    fs::write(&source, fs::read_to_string(&source).unwrap().replace("for pod in drain.pods() {", bug)).unwrap();
    policy.build().await;
    let loads = r#"ebbtide_policy_reloads_total{outcome="ok"}"#;
    let loaded = daemon.metric(loads).await.unwrap();
    policy.apply().await;
    daemon.metric_reaches(loads, loaded + 1.0).await;

    let third = interrupt(&stack, "third", |web| web).await;
    stack.phase(&third.id, "Completed").await;
    daemon.logged("looking at third-web").await;
    assert!(daemon.logged("an unexpected pod").await.contains("src/lib.rs"));
    assert!(daemon.is_running());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_examples_build_small_and_pass_the_check() {
    let examples = ["databases-last", "finish-jobs", "office-hours", "owner-tag"];
    let packages = examples.iter().flat_map(|name| ["--package", name]);
    let args: Vec<_> = ["build", "--locked", "--profile", "policy"].into_iter().chain(TARGET).chain(packages).collect();
    let (_, output) = cargo(&root(), &args).await;

    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("owner-tag.toml"), "tag = 'team'").unwrap();
    for name in examples {
        let wasm = fs::read(output.join(format!("policy/{}.wasm", name.replace('-', "_")))).unwrap();
        assert!(wasm.len() < TYPICAL_BYTES, "{name} is {} bytes", wasm.len());
        fs::write(dir.path().join(format!("{name}.wasm")), wasm).unwrap();
    }
    let checked = command(binary()).args(["policy", "check"]).arg(dir.path()).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    assert_eq!(checked.stdout.iter().filter(|byte| **byte == b'\n').count(), 1 + examples.len());
}
