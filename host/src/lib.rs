//! The ebbtide host: it does the talking, and WASM policies make the choices.
//!
//! A notice comes from one of the `sources`, is admitted by a `policy`, is kept in a Drain `record`, and is carried
//! out by the pure machine of `ebbtide_core`, whose effects the `daemon` performs against `aws`, the `cluster` and
//! `actions`.

pub mod actions;
mod audit;
pub mod aws;
mod certificates;
pub mod cli;
pub mod clock;
pub mod cluster;
pub mod config;
pub mod daemon;
pub mod memory;
pub mod metrics;
pub mod migrate;
pub mod policy;
pub mod record;
pub mod retry;
pub mod setup;
pub mod simulate;
pub mod sources;
mod yaml;
