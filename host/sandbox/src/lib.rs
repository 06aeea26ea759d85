//! Runs the WASM policies that make every choice.
//!
//! A set of [`files`] is loaded into a [`Chain`], whose links run in the sandbox and whose answers pass the core's checks.
//!
//! This crate is a part of `ebbtide`, and changes with it. Only what `ebbtide` itself exports is stable.

pub mod breaker;
mod chain;
mod complexity;
pub mod files;
mod link;
pub mod load;
mod module;
mod question;
mod sandbox;
#[cfg(test)]
mod tests;

pub use self::chain::{Chain, Line};
pub use self::files::{Cause, Files, LoadError};
pub use self::question::{Question, differences};
pub use self::sandbox::Level;

/// What the chain makes of these bytes as the first policy's reply to `plan`.
pub fn read_plan(
    drain: &ebbtide_sdk::Drain,
    reply: &[u8],
    setup: &ebbtide_sdk::Setup,
) -> Result<ebbtide_sdk::Plan, String> {
    let patch = link::parse_reply(reply).map_err(|failure| failure.to_string())?;
    chain::apply(drain, &Default::default(), patch, setup).map(|(plan, _)| plan)
}
