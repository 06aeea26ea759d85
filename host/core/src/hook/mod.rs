//! Lifecycle hooks: whose they are, and keeping ours alive.

mod heartbeat;
mod ownership;

pub(crate) use self::heartbeat::FRESH;
pub use self::heartbeat::{Call, Heartbeat, Reply, Unanswered};
pub use self::ownership::*;
