//! A training pod saves a checkpoint, through its own endpoint, before it is evicted. Its neighbours do not wait.
//!
//! The daemon's config needs:
//!
//! ```toml
//! [actions.checkpoint]
//! type = "pod"
//! port = 8080
//! path = "/checkpoint"
//! pod_labels = { "app.kubernetes.io/component" = "trainer" }
//! ```
#![forbid(unsafe_code)]

use ebbtide_sdk::*;

const ACTION: &str = "checkpoint";
/// With 30 s of grace, this fits in a spot warning's two minutes.
const TIMEOUT: Duration = Duration::seconds(75);

struct Checkpoint;

impl Policy for Checkpoint {
    type Settings = ();

    fn validate(_: &(), setup: &Setup) -> Result<(), String> {
        match &setup.actions {
            Some(actions) if !actions.iter().any(|action| action == ACTION) => {
                Err(format!("the daemon's config defines no action `{ACTION}`"))
            }
            _ => Ok(()),
        }
    }

    fn plan(_: &(), drain: &Drain, plan: &mut Plan) {
        for pod in drain.pods().filter(|pod| pod.has_label("app.kubernetes.io/component", "trainer")) {
            plan.before(pod, ACTION).timeout(TIMEOUT);
        }
    }
}

export!(Checkpoint);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trainer_gets_a_run_and_its_eviction_waits_for_that() {
        let trainer = Pod::named("ml/train-0").with_label("app.kubernetes.io/component", "trainer");
        let drain = Drain::caused_by(NoticeKind::Spot).with_pod(trainer).with_pod(Pod::named("web"));

        let runs = Vec::from_iter(testing::plan::<Checkpoint>(&(), &drain).runs.into_values());

        let [run] = &runs[..] else { panic!("{runs:?}") };
        assert_eq!((run.pod.as_deref(), &run.stage, run.blocking), (Some("ml/train-0"), &Stage::PreEvict, true));
    }
}
