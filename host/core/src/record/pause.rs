//! An operator's pause of all drains. It is kept as JSON in an annotation of the Lease, which every replica reads.

use ebbtide_sdk::Time;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pause {
    /// Who paused.
    pub by: String,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    pub since: Time,
    /// When it ends by itself.
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Time>,
    /// Drains under AWS's own deadline stop too.
    #[serde(skip_serializing_if = "is_default")]
    pub all: bool,
}

impl Pause {
    pub fn is_in_force(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}
