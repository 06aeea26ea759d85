//! The words that a status holds as text. They stay text there, so that a word that this release does not know is kept.

use super::{Condition, Entry, NoticeStatus, Status};

/// The type of one of a Drain's conditions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConditionType {
    Cordoned,
    Drained,
    Restored,
    Held,
}

impl ConditionType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cordoned => "Cordoned",
            Self::Drained => "Drained",
            Self::Restored => "Restored",
            Self::Held => "Held",
        }
    }
}

/// Why a notice is no longer in force.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Over {
    InstanceBack,
    /// By its sender.
    Withdrawn,
    Ignored,
    /// Its launch hook has been answered.
    Answered,
    /// By an operator.
    Cancelled,
    Expired,
    /// By EC2.
    Contradicted,
    /// By failures in its roll.
    Halted,
    /// It is a request that cannot be carried out, or would destroy something.
    Refused,
}

impl Over {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InstanceBack => "the instance is back",
            Self::Withdrawn => "withdrawn",
            Self::Ignored => "ignored",
            Self::Answered => "answered",
            Self::Cancelled => "cancelled",
            Self::Expired => "expired",
            Self::Contradicted => "EC2 says that the instance is running",
            Self::Halted => "its roll was halted",
            Self::Refused => "refused",
        }
    }
}

/// What a setback is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject<'a> {
    /// By `NAMESPACE/NAME`.
    Pod(&'a str),
    Policy,
    Volumes,
    Mark,
    ListPods,
    ReadNode,
    HealthChecks,
    Deregister,
    Register,
    Relabel,
    Annotate,
    Standby,
    Group,
    Replacement,
    LocalVolumes,
    Room,
    Workloads,
    AnswerHook,
    Inspect,
    Terminate,
    DeleteNode,
}

impl<'a> Subject<'a> {
    /// Its key in [`Status::setbacks`].
    pub fn key(self) -> &'a str {
        match self {
            Self::Pod(key) => key,
            Self::Policy => "policy",
            Self::Volumes => "volumes",
            Self::Mark => "mark",
            Self::ListPods => "list-pods",
            Self::ReadNode => "read-node",
            Self::HealthChecks => "health-checks",
            Self::Deregister => "deregister",
            Self::Register => "register",
            Self::Relabel => "relabel",
            Self::Annotate => "annotate",
            Self::Standby => "standby",
            Self::Group => "read-group",
            Self::Replacement => "replacement",
            Self::LocalVolumes => "local-volumes",
            Self::Room => "find-room",
            Self::Workloads => "workloads",
            Self::AnswerHook => "answer-hook",
            Self::Inspect => "inspect",
            Self::Terminate => "terminate",
            Self::DeleteNode => "delete-node",
        }
    }
}

impl Status {
    pub(crate) fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind.as_str())
    }

    /// The reason of the `Held` condition, while a brake holds the drain.
    pub fn held_by(&self) -> Option<&str> {
        self.condition(ConditionType::Held).map(|condition| condition.reason.as_str())
    }

    /// Whether this condition is true.
    pub(crate) fn has(&self, kind: ConditionType) -> bool {
        self.is(kind.as_str())
    }

    /// Whether the policies have chosen not to act on a notice, when it came or since.
    pub(crate) fn ignores(&self, key: &str, entry: &Entry) -> bool {
        entry.ignored || self.notices.get(key).is_some_and(|notice| notice.ignored)
    }

    pub(crate) fn setback(&self, subject: Subject) -> Option<&str> {
        self.setbacks.get(subject.key()).map(String::as_str)
    }

    pub(crate) fn clear_setback(&mut self, subject: Subject) -> Option<String> {
        self.setbacks.remove(subject.key())
    }
}

impl NoticeStatus {
    /// Whether failures in its roll have called it off.
    pub fn is_halted(&self) -> bool {
        self.is_over_as(Over::Halted)
    }

    pub(crate) fn is_over_as(&self, why: Over) -> bool {
        self.over.as_deref() == Some(why.as_str())
    }
}
