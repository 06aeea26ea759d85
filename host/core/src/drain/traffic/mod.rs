//! Taking the node out of its load balancers, and putting it back.

mod balancers;
mod last_target;
mod spared;

pub use self::balancers::Traffic;
pub use self::last_target::{FreshHealth, LastTargets, last_in};
pub use self::spared::CONTROL_PLANE_LABELS;
