//! Child processes that keep a log and never outlive the test.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::paths::find_tool;
use crate::eventually;

/// Enough of a log to see what led up to a failure, without burying the failure.
const LINES_SHOWN: usize = 150;

/// A command that the kernel kills if this process dies, where `setpriv` is there to arrange it.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    static SETPRIV: LazyLock<Option<PathBuf>> = LazyLock::new(|| find_tool("setpriv"));
    let Some(setpriv) = &*SETPRIV else { return Command::new(program) };
    let mut command = Command::new(setpriv);
    command.args(["--pdeathsig", "KILL", "--"]).arg(program);
    command
}

/// The parent-death signal comes when the spawning *thread* ends, so one that never does spawns every child.
fn spawn(command: Command) -> std::io::Result<Child> {
    type Order = (Command, Sender<std::io::Result<Child>>);
    static SPAWNER: LazyLock<Sender<Order>> = LazyLock::new(|| {
        let (spawner, orders) = channel::<Order>();
        std::thread::spawn(|| orders.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.spawn()))));
        spawner
    });
    let (reply, child) = channel();
    SPAWNER.send((command, reply)).expect("the spawner runs");
    child.recv().expect("the spawner answers")
}

/// A running program. It is killed on drop, and its output is printed if the test is failing.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    stdout: PathBuf,
    stderr: PathBuf,
    quiet: bool,
}

/// How a program ended, and what it printed.
#[derive(Clone, Debug)]
pub struct Output {
    /// The exit code; `None` if a signal ended it.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Output {
    /// Asserts that it succeeded, and returns standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts that it failed, and returns all that it printed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert_ne!(self.code, Some(0), "the command succeeded:\n{}{}", self.stdout, self.stderr);
        self.stdout + &self.stderr
    }
}

impl Process {
    /// Starts a [`command`], with its output in files under `dir`.
    pub fn start(name: &str, mut command: Command, dir: &Path) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let number = STARTED.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|stream| dir.join(format!("{name}-{number}.{stream}")));
        let create = |path| File::create(path).expect("a log file");
        command.stdin(Stdio::null()).stdout(create(&stdout)).stderr(create(&stderr));
        let child = spawn(command).unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name: name.into(), child: Mutex::new(child), stdout, stderr, quiet: false }
    }

    /// For servers whose log explains nothing unless they died.
    pub(crate) fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// A figure of `/proc/PID/status`, such as `VmRSS`, in bytes. Linux only.
    pub fn memory(&self, key: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("the process's status");
        let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.strip_suffix("kB"));
        line.and_then(|kilobytes| kilobytes.trim().parse::<u64>().ok()).expect("a memory figure") * 1024
    }

    /// Whether it has not exited.
    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("the child's status")
    }

    /// Sends a signal, unless it has exited.
    pub fn signal(&self, signal: Signal) {
        if self.is_running() {
            kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("the signal is sent");
        }
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> Output {
        self.signal(Signal::SIGTERM);
        self.finished().await
    }

    /// Waits for it to exit.
    pub async fn finished(&self) -> Output {
        let status = eventually(&format!("{} exits", self.name), || async { self.exit_status() }).await;
        Output { code: status.code(), stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    /// All that it has printed so far: standard output, then standard error.
    pub fn log(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    /// Waits for a line that holds `text`, and returns it.
    pub async fn logged(&self, text: &str) -> String {
        let what = format!("{} prints `{text}`", self.name);
        eventually(&what, || async { self.log().lines().find(|line| line.contains(text)).map(String::from) }).await
    }

    /// Waits until a GET of `url` succeeds, failing at once if the process exits.
    pub(crate) async fn serves(&self, client: &reqwest::Client, url: &str) {
        eventually(&format!("{} answers {url}", self.name), || async {
            assert!(self.is_running(), "{} exited while starting", self.name);
            let response = client.get(url).send().await.map_err(|error| error.to_string())?;
            if response.status().is_success() { Ok(()) } else { Err(response.text().await.unwrap_or_default()) }
        })
        .await;
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() && !(self.quiet && self.is_running()) {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
            eprintln!("---- {} (pid {}) ----\n{tail}", self.name, self.pid());
        }
        self.kill();
    }
}
