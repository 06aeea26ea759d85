//! Holds evictions until a storage system says that the node has the last copy of nothing.
//!
//! The wait ends with the drain's own timeout, and AWS's deadline cuts it short.
#![forbid(unsafe_code)]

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

#[cfg(test)]
mod tests {
    use ebbtide_sdk::{NoticeKind, Run, testing};

    use super::*;

    fn settings() -> Settings {
        Settings { action: "last-copies".into(), pause: Duration::seconds(15) }
    }

    /// The run as planned after a first reply.
    fn after(ok: bool, body: &str) -> Run {
        let mut drain = Drain::caused_by(NoticeKind::TerminationHook);
        let result = drain.results.entry(RUN.into()).or_default();
        (result.ok, result.body, result.finished) = (ok, body.into(), testing::NOW);
        testing::plan::<StorageGate>(&settings(), &drain).runs[RUN].clone()
    }

    #[test]
    fn it_asks_again_after_a_pause_unless_a_good_reply_says_zero() {
        for (ok, body) in [(true, r#"{"lastCopies": 1}"#), (true, "{}"), (true, ""), (false, r#"{"lastCopies": 0}"#)] {
            let run = after(ok, body);
            assert_eq!((run.blocking, run.repeat, run.not_before), (true, 1, Some(testing::NOW + settings().pause)));
        }
        assert_eq!(after(true, r#"{"lastCopies": 0}"#).repeat, 0);
    }

    #[test]
    fn an_action_that_the_config_lacks_is_refused() {
        let mut setup = Setup::default();
        setup.actions.get_or_insert_default().push("mute".into());
        assert!(StorageGate::validate(&settings(), &setup).unwrap_err().contains("last-copies"));
    }
}
