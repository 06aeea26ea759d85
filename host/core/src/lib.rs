//! Every decision of the ebbtide host. Nothing here does I/O or reads a clock, so the daemon, `simulate` and the soak
//! all run this same code.
//!
//! This crate is a part of `ebbtide`, and changes with it. Only what `ebbtide` itself exports is stable.

pub mod backoff;
pub mod check;
pub mod drain;
pub mod fence;
pub mod group;
pub mod hook;
pub mod intake;
pub mod lookup;
pub mod outage;
pub mod preconditions;
pub mod record;
pub mod request;
