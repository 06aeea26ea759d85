//! What the machine observes. "Not known" is always told apart from "gone".

use std::collections::BTreeSet;

use ebbtide_sdk::{Target, Time};

/// What the load balancer index knows of one instance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    /// Its registered and draining targets. One that has been deregistered shows as draining until a later read finds
    /// it gone, or registered again.
    pub targets: Vec<Target>,
    /// Every load balancer has been listed and read at this time or later.
    pub scanned: Option<Time>,
    /// Every load balancer that it was in has been read at this time or later.
    pub rechecked: Option<Time>,
    /// Which of the addresses asked for are still in an `ip` target group. `None` until all those have been read.
    pub addresses: Option<BTreeSet<String>>,
}

/// What one drain needs of the load balancer index.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interest {
    /// [`Membership::scanned`] should reach this.
    pub scan_since: Option<Time>,
    /// [`Membership::rechecked`] should reach this.
    pub recheck_since: Option<Time>,
    /// The balancers that it was deregistered from, perhaps by an earlier leader. They are watched until it is gone.
    pub leaving: BTreeSet<String>,
    /// Pod addresses to watch.
    pub addresses: BTreeSet<String>,
}
