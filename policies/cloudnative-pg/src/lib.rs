//! A CloudNativePG primary leaves last, and only once the operator has switched over. The cordon prompts it to.
//!
//! The daemon's config needs `allow.read = ["clusters.postgresql.cnpg.io"]`.
#![forbid(unsafe_code)]

use ebbtide_sdk::*;

const CURRENT: &str = "status.currentPrimary";
const TARGET: &str = "status.targetPrimary";
const INSTANCES: &str = "spec.instances";

struct CloudNativePg;

fn clusters(namespace: &str) -> Query {
    Query::of("clusters.postgresql.cnpg.io").within(namespace).field(CURRENT).field(TARGET).field(INSTANCES)
}

impl Policy for CloudNativePg {
    type Settings = ();

    fn plan(_: &(), drain: &Drain, plan: &mut Plan) {
        for pod in drain.pods() {
            let Some(name) = pod.label("cnpg.io/cluster") else { continue };
            let Some(clusters) = plan.look_up(drain, clusters(&pod.namespace)) else { continue };
            let Some(cluster) = clusters.iter().find(|cluster| cluster.name == name) else { continue };
            let is_primary = [CURRENT, TARGET].iter().any(|path| cluster.field(path) == Some(&pod.name));
            // After the switch-over, the Cluster no longer says which pod it was.
            if is_primary || drain.recall(&pod.key()).is_some() {
                plan.remember(pod.key(), "primary").pod(pod).wave(LAST).because("the primary leaves last");
            }
            // A lone instance has nobody to hand over to.
            if is_primary && cluster.field(INSTANCES) != Some("1") {
                plan.pod(pod).hold(format!("{name} has not switched over"));
            }
        }
    }
}

export!(CloudNativePg);

#[cfg(test)]
mod tests {
    use super::*;

    fn how(drain: Drain, [current, target, instances]: [&str; 3]) -> Option<(i32, bool)> {
        let cluster = Object::named("shop/pg").with_field(CURRENT, current).with_field(TARGET, target);
        let drain = drain.with_found(clusters("shop"), [cluster.with_field(INSTANCES, instances)]);
        let drain = drain.with_pod(Pod::named("shop/pg-1").with_label("cnpg.io/cluster", "pg"));
        testing::plan::<CloudNativePg>(&(), &drain).pods.get("shop/pg-1").map(|how| (how.wave, how.hold.is_some()))
    }

    #[test]
    fn a_primary_is_held_until_the_switch_over_is_complete_and_still_goes_last() {
        let drain = || Drain::caused_by(NoticeKind::Request);
        assert_eq!(how(drain(), ["pg-1", "pg-2", "3"]), Some((LAST, true)));
        assert_eq!(how(drain(), ["pg-2", "pg-1", "3"]), Some((LAST, true)));
        assert_eq!(how(drain(), ["pg-1", "pg-1", "1"]), Some((LAST, false)));
        assert_eq!(how(drain(), ["pg-2", "pg-2", "3"]), None);
        assert_eq!(how(drain().with_memory("shop/pg-1", "primary"), ["pg-2", "pg-2", "3"]), Some((LAST, false)));
    }
}
