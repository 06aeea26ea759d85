//! Holds evictions until a storage system says that the node has the last copy of nothing.
//!
//! The wait ends with the drain's own timeout, and AWS's deadline cuts it short.

use ebbtide_sdk::{Drain, Duration, Plan, Policy, RunResult, Setup, Stage};
use serde::Deserialize;

const RUN: &str = "storage-gate";

struct StorageGate;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    action: String,
    pause: Duration,
}

/// Only a good reply that says so opens the gate. An error does not mean that the data is safe.
fn is_clear(result: &RunResult) -> bool {
    result.ok && result.body.parse::<serde_json::Value>().is_ok_and(|reply| reply["lastCopies"] == 0)
}

impl Policy for StorageGate {
    type Settings = Settings;

    fn validate(settings: &Settings, setup: &Setup) -> Result<(), String> {
        match &setup.actions {
            Some(actions) if !actions.contains(&settings.action) => {
                Err(format!("action: the daemon's config defines no action `{}`", settings.action))
            }
            _ => Ok(()),
        }
    }

    fn plan(settings: &Settings, drain: &Drain, plan: &mut Plan) {
        if drain.node.is_none() {
            return;
        }
        let run = plan.run(RUN, &settings.action).at(Stage::PreDrain).blocking();
        if let Some(last) = drain.results.get(RUN).filter(|last| !is_clear(last)) {
            run.again(last, settings.pause);
            plan.because("the storage system has not said that the node holds no last copy");
        }
    }
}

ebbtide_sdk::export!(StorageGate);
