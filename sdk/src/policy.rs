//! The trait that a policy implements.

use crate::{Admission, Arrival, Drain, Plan};

record! {
    /// What [`Policy::validate`] sees of the daemon's config.
    #[derive(Default)]
    pub struct Setup {
        /// The cluster's name.
        pub cluster: String,
        /// The actions that a plan may name. `None` when a policy is checked without a config.
        pub actions: Option<Vec<String>>,
    }
}

/// A policy. Every method is a pure function, gets the answer of the policies before it, and changes what it cares
/// about.
#[allow(unused_variables)]
pub trait Policy {
    /// The contents of `NAME.toml`, or `()` for a policy without settings.
    type Settings: serde::de::DeserializeOwned;

    /// Checks the settings when they are loaded.
    fn validate(settings: &Self::Settings, setup: &Setup) -> Result<(), String> {
        Ok(())
    }

    /// Decides whose a notice is, and whether to act on it.
    fn admit(settings: &Self::Settings, arrival: &Arrival, admission: &mut Admission) {}

    /// Decides how a node leaves.
    fn plan(settings: &Self::Settings, drain: &Drain, plan: &mut Plan) {}
}
