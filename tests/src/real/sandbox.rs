//! Runs this program again in network, mount and PID namespaces of its own, which have no route out.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::paths::app_binary;
use crate::{Output, Process, binary, cache, command, find_tool, root, secs, tool, within};

/// Set inside the sandbox, to the directory that outlasts it.
const MARK: &str = "EBBTIDE_SANDBOX";
const NAMESPACES: [&str; 6] = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
/// Longer than any run takes, so that one which hangs still ends.
const LONGEST: Duration = secs(1800);

pub(super) fn kit() -> PathBuf {
    cache().join("nodes")
}

/// A command in a session of its own, for what would be on a machine of its own. Linux shares the processor out by
/// session, so a node that starts ten pods then does not hold up the load balancer.
pub(super) fn apart(program: impl AsRef<OsStr>) -> Command {
    let mut setsid = command("setsid");
    setsid.arg(program);
    setsid
}

/// Inside the sandbox, the directory for logs and results.
pub fn inside() -> Option<PathBuf> {
    env::var_os(MARK).map(PathBuf::from)
}

/// Why real nodes cannot run on this machine, if they cannot.
pub fn obstacle() -> Option<&'static str> {
    let trial = Command::new("unshare").args(NAMESPACES).arg("true").stderr(Stdio::null()).status();
    if !trial.is_ok_and(|status| status.success()) {
        return Some("real nodes need Linux, and root with the right to make namespaces");
    }
    let installed = kit().join("bin/runc").is_file() && find_tool("kubelet").and(find_tool("kube-proxy")).is_some();
    (!installed).then_some("real nodes need the packages of `tests/scripts/setup cluster nodes`")
}

/// Runs this program with `args` in a new sandbox, to its end. Its logs go to `dir`.
pub async fn run(args: impl IntoIterator<Item: AsRef<OsStr>>, dir: &Path) -> Output {
    let dir = std::path::absolute(dir).expect("a working directory");
    fs::create_dir_all(dir.join("logs")).expect("a directory for logs");
    let (kit, libraries) = (kit(), kit().join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH)));
    let servers = ["kubelet", "kubectl", "etcd", "helm"].map(|name| tool(name).with_file_name(""));
    let path = ["bin", "usr/bin", "usr/sbin"].map(|dir| kit.join(dir)).into_iter().chain(servers);
    let path = env::join_paths(path.chain(["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from)));
    let mut sandbox = apart("unshare");
    sandbox.args(NAMESPACES).arg(root().join("tests/scripts/sandbox"));
    sandbox.arg(env::current_exe().expect("this program's path")).args(args);
    // A bare environment, so that no proxy setting, credential or kubeconfig of the machine gets in.
    sandbox.env_clear().envs(env::var_os("RUST_LOG").map(|level| ("RUST_LOG", level)));
    sandbox.env(MARK, &dir).env("PATH", path.expect("a PATH")).env("CARGO_MANIFEST_DIR", root().join("tests"));
    sandbox.env("XTABLES_LIBDIR", libraries.join("xtables")).env("LD_LIBRARY_PATH", libraries);
    sandbox.env("EBBTIDE_CACHE", cache()).env("EBBTIDE_BIN", binary()).env("EBBTIDE_APP_BIN", app_binary());
    let process = Process::start("sandbox", sandbox, &dir.join("logs"));
    within(LONGEST, "the sandbox ends", || async { !process.is_running() }).await;
    process.finished().await
}

/// Runs the body of the calling test in a sandbox, or says why it is skipped. A test that fails keeps its logs.
pub async fn test(body: impl Future<Output = ()>) {
    if inside().is_some() {
        return body.await;
    }
    let name = std::thread::current().name().expect("a test's thread has its name").to_owned();
    if let Some(obstacle) = obstacle() {
        // Not `eprintln!`, which the test runner would swallow.
        return writeln!(std::io::stderr(), "skipped {name}: {obstacle}").expect("standard error");
    }
    let dir = tempfile::Builder::new().prefix("ebbtide-nodes-").tempdir().expect("a directory").keep();
    eprintln!("The logs are in {}", dir.display());
    let printed = run([&name, "--exact", "--include-ignored", "--nocapture"], &dir).await.ok();
    assert!(printed.contains("1 passed"), "the test did not run in the sandbox:\n{printed}");
    fs::remove_dir_all(dir).expect("the logs are removed");
}
