//! Runs the WASM policies that make every choice.
//!
//! A set of `files` is loaded into a [`Chain`], whose links run in the `sandbox` and whose answers pass a `check`.
//! [`Policies`] holds the daemon's chain, and swaps it when its `source` changes.

mod chain;
mod check;
pub mod files;
pub mod journal;
mod link;
mod live;
mod load;
mod module;
mod observer;
mod question;
mod sandbox;
mod source;
#[cfg(test)]
mod tests;

pub use self::chain::{Chain, Line};
pub use self::files::{Cause, Files, LoadError};
pub use self::live::Policies;
pub use self::question::{Question, differences};
pub use self::sandbox::Level;

/// What policies are told of the daemon's config.
pub fn setup(config: &crate::config::Config) -> ebbtide_sdk::Setup {
    ebbtide_sdk::Setup { cluster: config.cluster.clone(), actions: Some(config.actions.keys().cloned().collect()) }
}

/// What the chain makes of these bytes as the first policy's reply to `plan`.
pub fn read_plan(
    drain: &ebbtide_sdk::Drain,
    reply: &[u8],
    setup: &ebbtide_sdk::Setup,
) -> Result<ebbtide_sdk::Plan, String> {
    let patch = link::parse_reply(reply).map_err(|failure| failure.to_string())?;
    chain::apply(drain, &Default::default(), patch, setup).map(|(plan, _)| plan)
}
