//! The words that a status holds as text. They stay text there, so that a word that this release does not know is kept.

use super::status::{Condition, NoticeStatus, Status};

/// The type of one of a Drain's conditions, by its name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConditionType {
    Cordoned,
    Drained,
    Restored,
    Held,
}

impl ConditionType {
    pub fn as_str(self) -> &'static str {
        ["Cordoned", "Drained", "Restored", "Held"][self as usize]
    }
}

/// Why a notice is no longer in force. Each variant's comment is its stored text.
#[derive(Clone, Copy, Debug, displaydoc::Display, PartialEq)]
pub enum Over {
    /// the instance is back
    InstanceBack,
    /// withdrawn
    Withdrawn,
    /// ignored
    Ignored,
    /// answered
    Answered,
    /// cancelled
    Cancelled,
    /// expired
    Expired,
    /// EC2 says that the instance is running
    Contradicted,
    /// its roll was halted
    Halted,
    /// refused
    Refused,
    /// the draining tool has given the node back
    GivenBack,
    /// the draining tool has stopped asking
    Abandoned,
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
        self.over == Some(why.to_string())
    }
}
