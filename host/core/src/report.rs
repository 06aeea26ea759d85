//! What the machine tells people: each report becomes an Event, a log line and a count.

use crate::effect::PodRef;

/// Something worth telling people.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub reason: Reason,
    pub message: String,
    /// The pod that it is about, if not the Node.
    pub pod: Option<PodRef>,
}

/// The reason of an Event. The names are part of the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Reason {
    NoticeReceived,
    NoticeIgnored,
    NoticeOver,
    DrainScheduled,
    DrainStarted,
    Cordoned,
    Deregistering,
    Evicted,
    Drained,
    HookAnswered,
    ActionSucceeded,
    TerminationRequested,
    DrainCompleted,
    DrainCancelled,
    Restored,
    NodeDeleted,
    DrainResumed,
    DrainExtended,
    LetGo,
    TurnYielded,
    Relabelled,
    RelabelSkipped,
    ActionRepeated,
    Standby,
    Cleared,
    // From here on, they are warnings.
    Setback,
    EvictionBlocked,
    BudgetBypassed,
    PodStuck,
    DeadlineMissed,
    HookLost,
    ActionFailed,
    DrainFailed,
    PolicyFailed,
    PoliciesRejected,
    DrainHeld,
    AnnotationIgnored,
    RollHalted,
}

impl Reason {
    /// Whether its Event is of type `Warning`.
    pub fn is_warning(self) -> bool {
        self >= Self::Setback
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}
