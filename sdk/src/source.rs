//! This crate's own source, which `ebbtide policy new` copies into each new policy.

macro_rules! files {
    ($($path:literal)*) => { &[$(($path, include_str!($path))),*] };
}

/// The text of each file, by its path under `src`.
pub const FILES: &[(&str, &str)] = files! {
    "abi/guest.rs" "abi/mod.rs" "abi/patch.rs" "abi/read.rs" "admit.rs" "drain.rs" "lib.rs" "log.rs" "lookup.rs"
    "node.rs" "notice.rs" "plan.rs" "pod.rs" "policy.rs" "progress.rs" "run.rs" "shapes.rs" "source.rs" "testing.rs"
    "time.rs"
};

/// The manifest that goes with them.
pub const MANIFEST: &str = concat!(
    "[package]\nname = \"ebbtide-sdk\"\nversion = \"",
    env!("CARGO_PKG_VERSION"),
    "\"\nedition = \"2024\"\nlicense = \"Apache-2.0\"\n",
    r#"
[dependencies]
humantime = "2"
serde = { version = "1", features = ["derive"] }
serde_json = "1"

[features]
fast = []
host = []
"#
);
