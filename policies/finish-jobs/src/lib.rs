//! A Job's pods may finish before they are evicted, up to a limit. AWS's own deadline still comes first.
//!
//! ```toml
//! limit = "20m"
//! namespaces = ["batch"]   # by default, all
//! ```
#![forbid(unsafe_code)]

use ebbtide_sdk::*;

/// What the drain needs once the limit has passed, to evict what is left.
const CLEARING_UP: Duration = Duration::minutes(5);
/// Auto Scaling holds an instance for 48 hours at most.
const LONGEST: Duration = Duration::hours(47);

#[derive(serde::Deserialize)]
#[serde(default)]
struct Settings {
    limit: Duration,
    namespaces: Option<Vec<String>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { limit: Duration::minutes(20), namespaces: None }
    }
}

struct FinishJobs;

impl Policy for FinishJobs {
    type Settings = Settings;

    fn validate(settings: &Settings, _: &Setup) -> Result<(), String> {
        if settings.limit > LONGEST { Err(format!("limit: must be {LONGEST} or less")) } else { Ok(()) }
    }

    fn plan(Settings { limit, namespaces }: &Settings, drain: &Drain, plan: &mut Plan) {
        // Nothing finishes on a machine that is already going down.
        if drain.has(NoticeKind::Stopping) || drain.has(NoticeKind::Terminated) {
            return;
        }
        let covered = |pod: &Pod| namespaces.as_ref().is_none_or(|names| names.contains(&pod.namespace));
        for pod in drain.pods().filter(|pod| pod.controlled_by("Job") && covered(pod)) {
            plan.pod(pod).let_finish(*limit).because("a Job would have to start over");
        }
        // Also once the Jobs have gone: the timeout counts from the start, so shortening it could end the drain.
        plan.timeout = plan.timeout.max(*limit + CLEARING_UP);
    }
}

export!(FinishJobs);

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(kind: NoticeKind) -> Drain {
        let job = |name| Pod::named(name).with_controller("Job", "report");
        Drain::caused_by(kind).with_pod(job("batch/report")).with_pod(job("ci/build")).with_pod(Pod::named("batch/web"))
    }

    #[test]
    fn jobs_of_the_named_namespaces_get_the_limit_and_the_drain_outlasts_it() {
        let settings = Settings { limit: Duration::hours(2), namespaces: Some(vec!["batch".into()]) };

        let plan = testing::plan::<FinishJobs>(&settings, &drain(NoticeKind::TerminationHook));

        assert_eq!(plan.pods.keys().collect::<Vec<_>>(), ["batch/report"]);
        assert_eq!(plan.pods["batch/report"].wait, Duration::hours(2));
        assert_eq!(plan.timeout, Duration::minutes(125));
    }

    #[test]
    fn nothing_is_waited_for_on_a_stopping_instance() {
        assert!(testing::plan::<FinishJobs>(&Settings::default(), &drain(NoticeKind::Stopping)).pods.is_empty());
    }

    #[test]
    fn a_limit_that_no_hook_could_hold_is_refused() {
        let check = |limit| FinishJobs::validate(&Settings { limit, namespaces: None }, &Setup::default());
        assert_eq!(check(LONGEST), Ok(()));
        assert_eq!(check(Duration::hours(48)), Err("limit: must be 47h or less".into()));
    }
}
