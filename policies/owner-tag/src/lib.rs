//! An instance is ours if a tag of the team's own says so.
//!
//! ```toml
//! tag = "example.com/cluster"
//! value = "blue"   # by default, the cluster's name
//! ```
#![forbid(unsafe_code)]

use ebbtide_sdk::*;

#[derive(serde::Deserialize)]
struct Settings {
    tag: String,
    value: Option<String>,
}

struct OwnerTag;

impl Policy for OwnerTag {
    type Settings = Settings;

    fn validate(settings: &Settings, _: &Setup) -> Result<(), String> {
        if settings.tag.is_empty() { Err("tag: must not be empty".into()) } else { Ok(()) }
    }

    fn admit(Settings { tag, value }: &Settings, arrival: &Arrival, admission: &mut Admission) {
        let value = value.as_ref().unwrap_or(&arrival.cluster);
        let Some(instance) = &arrival.instance else {
            // Unknown tags do not mean "not ours". Nor should a Node wait for them while AWS counts down.
            let urgent = arrival.node.is_some() && arrival.notice.deadline.is_some();
            if !urgent && !arrival.instance_missing {
                admission.cannot_tell("the instance's tags are not known yet");
            }
            return;
        };
        if instance.tag(tag) != Some(value) {
            admission.disown(format!("it is not tagged {tag}={value}"));
        } else if arrival.node.is_none() && admission.owner != Owner::Ours {
            // There is nothing to drain, but a hook may wait for the Node to join.
            admission.accept(format!("it is tagged {tag}={value}"));
            admission.act = arrival.notice.hook.is_some();
        }
    }
}

export!(OwnerTag);

#[cfg(test)]
mod tests {
    use NoticeKind::{Rebalance, Spot, TerminationHook};

    use super::*;

    fn admit(arrival: Arrival) -> (Owner, bool) {
        let admission = testing::admit::<OwnerTag>(&Settings { tag: "team".into(), value: None }, &arrival);
        (admission.owner, admission.act)
    }

    #[test]
    fn only_nodes_tagged_with_the_clusters_name_are_ours() {
        assert_eq!(admit(Arrival::of(Spot).with_tag("team", "prod")), (Owner::Ours, true));
        assert_eq!(admit(Arrival::of(Spot).with_tag("team", "staging")), (Owner::Another, false));
        assert_eq!(admit(Arrival::of(Spot)), (Owner::Another, false));
    }

    #[test]
    fn a_tagged_instance_that_never_joined_is_ours_and_its_hook_is_acted_on() {
        let tagged = |kind| Arrival::of(kind).without_node().with_tag("team", "prod");
        assert_eq!(admit(tagged(TerminationHook)), (Owner::Ours, true));
        assert_eq!(admit(tagged(Rebalance)), (Owner::Ours, false));
    }

    #[test]
    fn unknown_tags_are_waited_for_unless_there_is_a_deadline() {
        assert_eq!(admit(Arrival::of(TerminationHook).without_instance()), (Owner::CannotTell, false));
        assert_eq!(admit(Arrival::of(Spot).without_instance()), (Owner::Ours, true));
    }
}
