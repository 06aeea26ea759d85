//! The policy that is bundled with ebbtide. It is an ordinary user of the SDK, tuned by `default.toml`.

mod kinds;
mod ownership;
mod plan;
mod pods;
mod roll;
mod rules;
mod settings;

use ebbtide_sdk::{Admission, Arrival, Drain, Plan, Policy, Setup};

pub use self::settings::Settings;

/// The bundled policy.
pub struct Bundled;

impl Policy for Bundled {
    type Settings = Settings;

    fn validate(settings: &Settings, setup: &Setup) -> Result<(), String> {
        kinds::warn_of_ignored_keys(settings);
        settings.validate(setup)
    }

    fn admit(settings: &Settings, arrival: &Arrival, admission: &mut Admission) {
        ownership::admit(settings, arrival, admission);
    }

    fn plan(settings: &Settings, drain: &Drain, plan: &mut Plan) {
        plan::plan(settings, drain, plan);
    }
}

ebbtide_sdk::export!(Bundled);
