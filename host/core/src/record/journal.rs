//! What a drain has to tell: what has happened, and what is going wrong.

use std::collections::BTreeMap;

use ebbtide_sdk::Time;

use super::plain::stored;

stored! {
    pub struct Journal {
        ..
        /// What is going wrong now, by pod or step.
        pub setbacks: BTreeMap<String, String>,
        /// The main events, oldest first.
        pub timeline: Vec<Moment>,
    }

    /// One line of a drain's history.
    pub struct Moment {
        pub time: Time,
        /// The reason of the matching Event.
        pub reason: String,
        pub message: String,
    }
}
