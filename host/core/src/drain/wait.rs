//! What a drain can wait for. `Display` completes the sentence "waiting …".

use std::fmt::{self, Display, Formatter};

use crate::fleet::Ahead;

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// A place in each of these groups, in which these nodes are ahead.
    Turn(Vec<String>, Ahead),
    /// The answer to this look-up.
    LookUp(String),
    /// The policies have yet to see what has changed.
    Plan,
    /// The checks of an operator's request.
    Checks,
    /// Whether other nodes can take its pods. If one is known to have nowhere to go: its key, and the cause.
    Room(Option<(String, String)>),
    /// Its turn to have a replacement launched.
    Surge,
    /// This workload, which is short for this reason.
    Workload(String, String),
    /// A blocking run, by name.
    Action(String),
    Cordon,
    OtherCordons,
    Settling,
    Replacement,
    NodeList,
    NodeJoin,
    NodeReady,
    /// `untried` is set while a pod in haste has not had its one try, or it is not known yet whether there is one.
    Pods {
        what: PodWait,
        untried: bool,
    },
    Marks,
    /// The volume of this claim.
    Volume(String),
    VolumeList,
    ExclusionLabel,
    /// This many load balancer targets.
    Targets(usize),
    /// Another healthy target in this load balancer.
    LastTarget(String),
    BalancerScan,
    PodAddresses,
    Termination,
    OtherHooks,
}

/// Why the node does not count as empty.
#[derive(Clone, Debug, PartialEq)]
pub enum PodWait {
    /// Its pods have not been listed since the cordon.
    List,
    /// The policies have not seen some of them.
    Plan,
    /// Something else has to happen before they may go.
    Held(Box<Wait>),
    /// They are leaving: how many, and the first few by key, each with what hinders it.
    Leaving { count: usize, named: Vec<(String, Option<String>)> },
}

impl Display for Wait {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Turn(groups, ahead) => write!(f, "for a turn in {}{ahead}", groups.join(", ")),
            Self::LookUp(what) => write!(f, "to read {what}"),
            Self::Plan => f.write_str("for a new plan"),
            Self::Checks => f.write_str("to check the request"),
            Self::Room(None) => f.write_str("to find room for the pods"),
            Self::Room(Some((pod, cause))) => write!(f, "for a node that can take {pod}: {cause}"),
            Self::Surge => f.write_str("for its turn to have a replacement launched"),
            Self::Workload(name, cause) => write!(f, "for {name} to be back: {cause}"),
            Self::Action(name) => write!(f, "for run {name}"),
            Self::Cordon => f.write_str("for the cordon"),
            Self::OtherCordons => f.write_str("for other leaving nodes to be cordoned"),
            Self::Settling => f.write_str("for the settling time"),
            Self::Replacement => f.write_str("for a replacement node"),
            Self::NodeList => f.write_str("to list the Nodes"),
            Self::NodeJoin => f.write_str("for the Node to join"),
            Self::NodeReady => f.write_str("for the Node to be Ready"),
            Self::Pods { what, .. } => what.fmt(f),
            Self::Marks => f.write_str("to patch the Node"),
            Self::Volume(claim) => write!(f, "for the volume of {claim} to detach"),
            Self::VolumeList => f.write_str("to list the attached volumes"),
            Self::ExclusionLabel => f.write_str("for the exclusion label"),
            Self::Targets(count) => write!(f, "for {count} load balancer targets to drain"),
            Self::LastTarget(balancer) => write!(f, "for another healthy target in {balancer}"),
            Self::BalancerScan => f.write_str("for a fresh scan of the load balancers"),
            Self::PodAddresses => f.write_str("for pod addresses to leave their target groups"),
            Self::Termination => f.write_str("for Auto Scaling to terminate the instance"),
            Self::OtherHooks => f.write_str("for the other drains' hooks"),
        }
    }
}

impl Display for PodWait {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::List => f.write_str("to list the node's pods"),
            Self::Plan => f.write_str("for a plan for new pods"),
            Self::Held(wait) => wait.fmt(f),
            Self::Leaving { count, named } => {
                f.write_str(if *count == 1 { "for pod" } else { "for pods" })?;
                for (index, (key, hindrance)) in named.iter().enumerate() {
                    write!(f, "{} {key}", if index == 0 { "" } else { "," })?;
                    hindrance.iter().try_for_each(|cause| write!(f, " ({cause})"))?;
                }
                match count - named.len() {
                    0 => Ok(()),
                    more => write!(f, " and {more} more"),
                }
            }
        }
    }
}
