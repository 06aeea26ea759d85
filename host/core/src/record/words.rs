//! The words that a status holds as text. They stay text there, so that a word that this release does not know is kept.

use super::status::{Condition, NoticeStatus, Status};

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
