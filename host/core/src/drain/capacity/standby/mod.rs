//! Capacity first: the instance goes into Standby, so that its group launches another, and stays until that has taken over.
//! A surge that cannot be had fails the drain. It is never dropped.

mod enter;
mod leave;
mod replacement;
mod surge;

pub use self::surge::{Surge, SurgeMemory, Surging};
