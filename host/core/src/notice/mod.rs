//! Notices: which are taken in, which are in force, and how near they bring the instance's end.

mod horizon;
mod in_force;
pub mod intake;
mod kinds;
pub mod outage;

pub(crate) use self::horizon::{Horizon, LastMoments, Outlook, Power};
pub use self::in_force::open_hooks;
pub(crate) use self::in_force::{InForce, Statuses, ignores, in_force, is_open};
pub(crate) use self::kinds::*;
