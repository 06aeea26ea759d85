//! Lines for the daemon's log. Under `cargo test` they go to standard error.
//!
//! ```
//! ebbtide_sdk::log::info(format_args!("{} databases on this node", 3));
//! ```
//!
//! A decision may log 32 lines of 1 KiB, and the rest is dropped. To say why an answer is as it is, prefer its reason
//! ([`Plan::because`](crate::Plan::because)), which is kept with the Drain.

use std::fmt::Display;

/// Logs a line that is shown at the `debug` level.
pub fn debug(line: impl Display) {
    write(0, &line.to_string());
}

/// Logs a line at the `info` level.
pub fn info(line: impl Display) {
    write(1, &line.to_string());
}

/// Logs a line at the `warn` level.
pub fn warn(line: impl Display) {
    write(2, &line.to_string());
}

#[cfg(target_arch = "wasm32")]
use crate::abi::guest::log as write;

#[cfg(not(target_arch = "wasm32"))]
fn write(level: usize, line: &str) {
    eprintln!("{}: {line}", ["debug", "info", "warn"][level]);
}
