//! What a surge has changed in the instance's group.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_sdk::Time;

use super::plain::stored;
use super::refs::NodeRef;

stored! {
    /// A surge: the instance is put in Standby, so that its group launches another.
    pub struct Standby {
        pub since: Time,
        ..
        /// Why that could not be done.
        pub refused: Option<String>,
        pub group: Option<String>,
        /// The group's desired capacity, which it is to have again if the instance is put back.
        pub size: u32,
        /// The instances that cannot be its replacement: those that the group had before, and other drains' replacements.
        pub others: Arc<BTreeSet<String>>,
        /// The instance that was launched in its place.
        pub replacement: Option<String>,
        /// That one's Node has been Ready, and so may have pods and data.
        pub served: bool,
        /// The Node on which the annotation that keeps cluster-autoscaler off is ours to remove.
        pub protected: Option<NodeRef>,
        /// The last request to end was a roll's that halted, and was not called off.
        pub halted: bool,
        /// Since when the instance has had its group's turn to leave Standby. From then on the group may be off its size.
        pub leaving: Option<Time>,
        /// The instance is being put back, and the replacement or its open place has been dealt with.
        pub shrunk: bool,
    }
}
