//! What a drain can wait for.

use displaydoc::Display;

use crate::fleet::Ahead;

/// Each variant's comment is its message, which completes the sentence "waiting …".
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Wait {
    /// for a turn in {groups}{ahead}
    Turn { groups: String, ahead: Ahead },
    /// to read {0}
    LookUp(String),
    /// for a new plan
    Plan,
    /// to check the request
    Checks,
    /// to find room for the pods
    Room,
    /// for a node that can take {pod}: {cause}
    NoRoom { pod: String, cause: String },
    /// for its turn to have a replacement launched
    Surge,
    /// for {name} to be back: {cause}
    Workload { name: String, cause: String },
    /// for run {0}
    Action(String),
    /// for the cordon
    Cordon,
    /// for other leaving nodes to be cordoned
    OtherCordons,
    /// for the settling time
    Settling,
    /// for a replacement node
    Replacement,
    /// to list the Nodes
    NodeList,
    /// for the Node to join
    NodeJoin,
    /// for the Node to be Ready
    NodeReady,
    /// to list the node's pods
    PodList,
    /// for a plan for new pods
    NewPods,
    /// for {0}
    Pods(String),
    /// for the draining tool to ask for the other pods
    Drainer,
    /// to patch the Node
    Marks,
    /// for the volume of {0} to detach
    Volume(String),
    /// to list the attached volumes
    VolumeList,
    /// for the exclusion label
    ExclusionLabel,
    /// for {0} load balancer targets to drain
    Targets(usize),
    /// for another healthy target in {0}
    LastTarget(String),
    /// for a fresh scan of the load balancers
    BalancerScan,
    /// for pod addresses to leave their target groups
    PodAddresses,
    /// for Auto Scaling to terminate the instance
    Termination,
    /// for the other drains' hooks
    OtherHooks,
}

/// The name of an enum's variant.
pub fn name_of(variant: &impl std::fmt::Debug) -> String {
    format!("{variant:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}
