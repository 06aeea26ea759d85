//! Databases leave after their clients, and one at a time.
#![forbid(unsafe_code)]

use ebbtide_sdk::*;

struct DatabasesLast;

impl Policy for DatabasesLast {
    type Settings = ();

    fn plan(_: &(), drain: &Drain, plan: &mut Plan) {
        for pod in drain.pods().filter(|pod| pod.has_label("tier", "database")) {
            plan.pod(pod).wave(LAST).one_at_a_time().because("a database leaves after its clients");
        }
    }
}

export!(DatabasesLast);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn databases_take_turns_in_the_last_wave_and_other_pods_are_left_as_planned() {
        let database = |name| Pod::named(name).with_label("tier", "database");
        let drain = Drain::caused_by(NoticeKind::Spot).with_pod(database("a/db-0")).with_pod(database("b/db-1"));

        let plan = testing::plan::<DatabasesLast>(&(), &drain.with_pod(Pod::named("a/web")));

        assert_eq!(plan.pods.keys().collect::<Vec<_>>(), ["a/db-0", "b/db-1"]);
        assert!(plan.pods.values().all(|pod| pod.wave == LAST && pod.serial.as_deref() == Some("default")));
    }
}
