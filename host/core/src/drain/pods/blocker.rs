//! Why a pod waits. `status` and `explain` show it.

use std::fmt::{self, Display, Formatter};

use ebbtide_sdk::Time;

/// A gate's answer. `Ok` lets the pod on to the next gate.
pub type Verdict = Result<(), Blocked>;

#[derive(Clone, Debug, PartialEq)]
pub struct Blocked {
    pub why: Blocker,
    /// When time alone changes the answer, if it does.
    pub until: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    /// A policy holds it, for this reason.
    Held(String),
    /// The whole drain waits for something.
    Node,
    Plan,
    Wave,
    Finishing,
    /// Another pod of this one-at-a-time group is leaving.
    Serial(String),
    Annotations,
    Restoring,
    Record,
    Loading(Read),
    /// RBAC denies the read, and that has yet to be said.
    Denied(Read),
    /// It has yet to be taken from its ReplicaSet.
    Successor,
    /// The workload, as `NAMESPACE/NAME`, is short for this reason.
    Workload(String, String),
    LocalTraffic,
    /// Its node is a load balancer's last target, and another is about to become healthy.
    LastTarget,
    /// It has yet to lose the labels of these keys. These budgets select it.
    InServices {
        keys: Vec<String>,
        budgets: Vec<String>,
    },
    Traffic,
    /// Another pod of this budget is leaving.
    Budget(String),
    /// The run of this name has yet to end.
    Action(String),
    /// The drain has as many evictions under way as it may.
    Evictions,
}

/// What a gate has to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    Workload,
    Services,
    NetworkPolicies,
    Budgets,
    Claims,
}

impl Read {
    pub fn name(self) -> &'static str {
        ["workload's pods", "Services", "NetworkPolicies", "budgets", "claims"][self as usize]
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

    /// The variant's name.
    pub fn reason(&self) -> String {
        format!("{self:?}").chars().take_while(char::is_ascii_alphabetic).collect()
    }

    /// Whether the pod's turn has not come yet.
    pub fn is_in_line(&self) -> bool {
        matches!(self, Self::Node | Self::Plan | Self::Wave | Self::Finishing | Self::Serial(_) | Self::Evictions)
    }

    /// Whether it should end by itself soon, so that it is a setback if it outlasts the plan's `workload_timeout`.
    pub fn can_be_overdue(&self) -> bool {
        use Blocker::*;
        matches!(self, Restoring | Record | Loading(_) | Successor | Workload(..) | LocalTraffic | Budget(_))
    }
}

impl Display for Blocker {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held(reason) => write!(f, "held: {reason}"),
            Self::Node => f.write_str("its node is not ready to be emptied yet"),
            Self::Plan => f.write_str("the policies have yet to plan for it"),
            Self::Wave => f.write_str("an earlier wave is still leaving"),
            Self::Finishing => f.write_str("it is given time to finish"),
            Self::Serial(group) => write!(f, "another pod of the group {group} is leaving"),
            Self::Annotations => f.write_str("it is being annotated"),
            Self::Restoring => f.write_str("its labels are being put back"),
            Self::Record => f.write_str("its workload is being put on record"),
            Self::Loading(read) | Self::Denied(read) => write!(f, "its {} have not been read yet", read.name()),
            Self::Successor => f.write_str("its successor is being started"),
            Self::Workload(name, cause) => write!(f, "{name}: {cause}"),
            Self::LocalTraffic | Self::LastTarget => {
                f.write_str("load balancers may still send to it through this node")
            }
            Self::InServices { .. } | Self::Traffic => f.write_str("it is leaving its Services first"),
            Self::Budget(name) => write!(f, "another pod of the budget {name} is leaving"),
            Self::Action(name) => write!(f, "run {name} is under way"),
            Self::Evictions => f.write_str("other evictions are under way"),
        }
    }
}
