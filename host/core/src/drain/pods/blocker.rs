//! Why a pod waits. `status` and `explain` show it.

use displaydoc::Display;
use ebbtide_sdk::Time;
use ebbtide_text::brief;

use crate::drain::base::name_of;
use crate::record::{Skipped, Waiting};

/// Bounds the Drain's size.
const MESSAGE_BYTES: usize = 200;

/// A gate's answer. `Ok` lets the pod on to the next gate.
pub type Verdict = Result<(), Blocked>;

#[derive(Clone, Debug, PartialEq)]
pub struct Blocked {
    pub why: Blocker,
    /// When time alone changes the answer, if it does.
    pub until: Time,
}

/// The variant's name is the reason that users see, and its comment is the message.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Blocker {
    /// held: {0}
    Held(String),
    /// its node is not ready to be emptied yet
    Node,
    /// the policies have yet to plan for it
    Plan,
    /// an earlier wave is still leaving
    Wave,
    /// it is given time to finish
    Finishing,
    /// another pod of the group {0} is leaving
    Serial(String),
    /// it is being annotated
    Annotations,
    /// its labels are being put back
    Restoring,
    /// its workload is being put on record
    Record,
    /// its {0} have not been read yet
    Loading(Read),
    /// RBAC does not let ebbtide read its {0}
    Denied(Read),
    /// its successor is being started
    Successor,
    /// it goes without {0}: {1}
    Skips(Step, String),
    /// its successor cannot come: {0}
    NoSuccessor(String),
    /// {pod} is not a healthy target of {group} yet
    Target { pod: String, group: String },
    /// {name}: {cause}
    Workload { name: String, cause: String },
    /// load balancers may still send to it through this node
    LocalTraffic,
    /// load balancers have no other node to send to yet
    LastTarget,
    /// it is about to leave its Services
    InServices { keys: Vec<String>, budgets: Vec<String> },
    /// it is leaving its Services first
    Traffic,
    /// it goes back into its Services, which have no other pod
    Needed,
    /// its successor has failed before, and has only just turned Ready again
    Unsteady,
    /// it is back in its Services, and not a healthy target of {0} yet
    Returning(String),
    /// another pod of the budget {0} is leaving
    Budget(String),
    /// run {0} is under way
    Action(String),
    /// it is the last pod, and keeps the node until load balancers have stopped sending to that
    LastPod,
    /// it may go, once the draining tool tries again
    Cleared,
    /// other evictions are under way
    Evictions,
    /// {0}
    Refused(String),
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    /// workload's pods
    Workload,
    /// Services
    Services,
    /// network policies
    NetworkPolicies,
    /// budgets
    Budgets,
    /// claims
    Claims,
    /// `ip` target groups
    TargetGroups,
}

/// What relabelling does for a pod.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum Step {
    /// a successor first
    ReplaceFirst,
    /// leaving its Services first
    TrafficFirst,
}

impl Step {
    /// Where it is noted why the step is skipped.
    pub fn cause(self, skipped: &mut Skipped) -> &mut Option<String> {
        if self == Self::ReplaceFirst { &mut skipped.replace_first } else { &mut skipped.traffic_first }
    }
}

impl From<&Blocker> for Waiting {
    fn from(why: &Blocker) -> Self {
        Self { reason: name_of(why), message: brief(&why.to_string(), MESSAGE_BYTES) }
    }
}

impl Blocker {
    pub fn until(self, until: Time) -> Blocked {
        Blocked { why: self, until }
    }

    /// The verdict of a gate that has no end of its own.
    pub fn unless(self, may_go: bool) -> Verdict {
        if may_go { Ok(()) } else { Err(self.until(Time::MAX)) }
    }

    /// Whether the pod's turn has not come yet.
    pub fn is_in_line(&self) -> bool {
        matches!(self, Self::Node | Self::Plan | Self::Wave | Self::Finishing | Self::Serial(_) | Self::Evictions)
    }

    /// Whether it is a setback if it outlasts the plan's `workload_timeout`. These have an end or a setback of their own.
    pub fn can_be_overdue(&self) -> bool {
        use Blocker::*;
        !self.is_in_line() && !matches!(self, Held(_) | LastTarget | LastPod | InServices { .. } | Traffic | Action(_))
    }
}
