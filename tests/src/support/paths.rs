//! Where the checkout, the servers and the binary under test are.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

/// How scratch directories' names begin. The owner's process id follows.
const SCRATCH: &str = "ebbtide-stack-";

/// The root of the checkout.
pub fn root() -> PathBuf {
    // Cargo's word at run time comes first: a shared build directory may hold code compiled in another checkout.
    let tests = env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&tests).parent().expect("the tests crate is inside the workspace").into()
}

/// Where `make setup` installs what the machine lacks.
pub fn cache() -> PathBuf {
    let usual = || env::home_dir().unwrap_or_default().join(".cache/ebbtide");
    env::var_os("EBBTIDE_CACHE").map_or_else(usual, PathBuf::from)
}

/// A program from the cache or from `PATH`, if there is one. The kit that `EBBTIDE_KIT` names comes first.
pub fn find_tool(name: &str) -> Option<PathBuf> {
    let kits = ["cluster", "moto", "prometheus", "parliament", "terraform", "metadata-mock"].map(String::from);
    let cached = env::var("EBBTIDE_KIT").into_iter().chain(kits).map(|kit| cache().join(kit).join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    cached.chain(env::split_paths(&path)).map(|dir| dir.join(name)).find(|file| file.is_file())
}

/// A program such as `kubectl`, `helm` or `promtool`. Panics, saying how to install it, if it is missing.
pub fn tool(name: &str) -> PathBuf {
    find_tool(name).unwrap_or_else(|| panic!("{name} is not installed: run `make setup`"))
}

/// A directory that is removed on drop, in memory where the machine has room, so that etcd's syncs cost nothing.
pub(crate) fn scratch() -> TempDir {
    // Containers often have a 64 MB /dev/shm, which etcd's first log file alone would fill.
    const ROOM: u128 = 2 << 30;
    let roomy = nix::sys::statvfs::statvfs("/dev/shm")
        .is_ok_and(|disk| u128::from(disk.blocks_available()) * u128::from(disk.fragment_size()) >= ROOM);
    let parent = if roomy { "/dev/shm".into() } else { env::temp_dir() };
    sweep(&parent);
    let prefix = format!("{SCRATCH}{}-", std::process::id());
    tempfile::Builder::new().prefix(&prefix).tempdir_in(parent).expect("a scratch directory")
}

/// Removes the directories of runs that were killed, which would otherwise hold their memory until a reboot.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(SCRATCH)?.split_once('-')?.0.parse().ok());
        if owner.is_some_and(|pid| kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// `tests/scripts/wasm-cargo`: a cargo that can build policies.
pub fn wasm_cargo() -> Command {
    outside_cargo(root().join("tests/scripts/wasm-cargo"))
}

/// A command without the variables that cargo sets for a test, which would make a nested build start over.
fn outside_cargo(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let ours = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "CARGO_CRATE_", "OUT_DIR"];
        if ours.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// The `ebbtide` binary: `EBBTIDE_BIN`, else the checkout's own in this program's profile.
///
/// `cargo test` does not build another package's binary, so this does when it is missing or older than its sources.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| named_or_built("EBBTIDE_BIN", "ebbtide"));
    &BINARY
}

/// The same for the program of `tests/app`, and `EBBTIDE_APP_BIN`.
pub(crate) fn app_binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| named_or_built("EBBTIDE_APP_BIN", "test-app"));
    &BINARY
}

fn named_or_built(variable: &str, name: &str) -> PathBuf {
    if let Some(named) = env::var_os(variable) {
        return std::path::absolute(named).unwrap_or_else(|error| panic!("{variable}: {error}"));
    }
    let cargo = |args: &[&str]| {
        let program = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
        let output = outside_cargo(program.into()).current_dir(root()).args(args).output().expect("cargo runs");
        assert!(output.status.success(), "cargo {args:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    let metadata: Value = serde_json::from_slice(&cargo(&["metadata", "--no-deps", "--format-version=1"])).unwrap();
    let (profile, folder) = if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    let binary = Path::new(metadata["target_directory"].as_str().unwrap()).join(folder).join(name);
    if is_fresh(&binary) != Some(true) {
        cargo(&["build", "--workspace", "--bin", name, "--profile", profile]);
    }
    binary
}

/// Judges by the list of sources that cargo leaves beside a binary, which needs no turn at cargo's build lock.
fn is_fresh(binary: &Path) -> Option<bool> {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let built = modified(binary)?;
    let listing = fs::read_to_string(binary.with_extension("d")).ok()?;
    let mut sources = listing.split_once(": ")?.1.split_whitespace();
    Some(sources.all(|source| modified(source.as_ref()).is_some_and(|changed| changed <= built)))
}
