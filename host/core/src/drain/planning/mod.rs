//! Asking the policies for a plan, and keeping it up to date.

mod basis;
pub mod carry;
mod foreign;
mod lookups;
mod planner;
pub mod pods;

pub use self::basis::{Sources, notices};
pub use self::lookups::{Missing, Shown, queries};
pub use self::planner::{Planner, Proposal};
