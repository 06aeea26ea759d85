//! What every part of the machine is given, and the words in which it answers.

mod asks;
mod facts;
mod outbox;
mod tasks;
mod wait;

pub use self::asks::MARK_LAG;
pub use self::facts::{Facts, claims, pod_plan};
pub use self::outbox::{MAX_MESSAGE, Outbox, Output};
pub use self::tasks::{LASTING_FAILURES, REGISTER, TRIES, Tasks};
pub use self::wait::{Wait, name_of};
pub use crate::effect::{Effect, Outcome, PodRef, RunOrder, Task};
pub use crate::report::Reason;
pub use crate::view::*;
