//! What a drain has to tell: what has happened, and what is going wrong.

use std::collections::BTreeMap;

use ebbtide_sdk::Time;
use serde::{Deserialize, Serialize};

use super::plain::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    /// What is going wrong now, by pod or step.
    #[serde(skip_serializing_if = "is_default")]
    pub setbacks: BTreeMap<String, String>,
    /// The main events, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub timeline: Vec<Moment>,
}

/// One line of a drain's history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Moment {
    pub time: Time,
    /// The reason of the matching Event.
    pub reason: String,
    pub message: String,
}
