//! Every decision of the ebbtide host. Nothing here does I/O or reads a clock, so the daemon, `simulate` and the soak
//! all run this same code.
//!
//! This crate is a part of `ebbtide`, and changes with it.

pub mod backoff;
pub mod check;
pub mod drain;
mod effect;
pub mod eviction;
pub mod fence;
mod fleet;
pub mod group;
pub mod hook;
pub mod lookup;
pub mod notice;
pub mod packed;
pub mod preconditions;
pub mod record;
mod report;
pub mod request;
mod view;
