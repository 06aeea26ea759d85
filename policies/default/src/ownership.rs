//! Which notices are ours.

use ebbtide_sdk::{Admission, Arrival, Duration, Instance, NoticeKind};

use crate::kinds;
use crate::settings::{Action, Settings};

/// How long EC2 may take to show a new instance and its tags.
const EVENTUALLY: Duration = Duration::minutes(2);
/// A deadline is near from this long before it, or from its `haste` if that is longer.
const NEAR: Duration = Duration::minutes(10);
const KARPENTER: [&str; 2] = ["karpenter.sh/nodepool", "karpenter.sh/provisioner-name"];

enum Verdict {
    Ours(String),
    Another(String),
    CannotTell(&'static str),
}

pub fn admit(settings: &Settings, arrival: &Arrival, admission: &mut Admission) {
    let kind = &arrival.notice.kind;
    match whose(settings, arrival) {
        Verdict::Another(why) => admission.disown(why),
        Verdict::CannotTell(why) => admission.cannot_tell(why),
        Verdict::Ours(_) if kinds::for_kind(settings, kind).action == Some(Action::Ignore) => {
            admission.ignore(format!("{kind} notices are set to be ignored"));
        }
        Verdict::Ours(why) => admission.accept(why),
    }
}

fn whose(settings: &Settings, arrival: &Arrival) -> Verdict {
    let (node, instance) = (arrival.node.as_ref(), arrival.instance.as_ref());
    if arrival.notice.kind == NoticeKind::Request && node.is_some() {
        return Verdict::Ours("an operator of this cluster asked for it".into());
    }
    let karpenters = |key: &&str| {
        node.is_some_and(|node| node.label(key).is_some())
            || instance.is_some_and(|instance| instance.tag(key).is_some())
    };
    // An eviction starts no drain: it helps one that is under way.
    if settings.leave_karpenter && arrival.notice.kind != NoticeKind::Eviction && KARPENTER.iter().any(karpenters) {
        return Verdict::Another("Karpenter manages it".into());
    }
    if node.is_some_and(|node| !node.matches(&settings.node_selector)) {
        return Verdict::Another("its Node does not match node_selector".into());
    }
    if let (Some(required), Some(instance)) = (&settings.required_tag, instance)
        && !has_tag(instance, required)
    {
        return Verdict::Another(format!("it lacks the tag {required}"));
    }
    let young = |time| arrival.now - time < EVENTUALLY;
    match (node, instance) {
        (Some(_), None) if settings.required_tag.is_some() && can_wait(settings, arrival) => {
            Verdict::CannotTell("EC2 has not said whether it has the required tag")
        }
        (Some(node), _) => Verdict::Ours(format!("it is the Node {}", node.name)),
        (None, Some(instance)) => match instance.cluster_tag(&arrival.cluster) {
            Some(tag) => Verdict::Ours(format!("it has the tag {tag}")),
            None if instance.tags.is_empty() && young(instance.launched) => Verdict::CannotTell("it has no tags yet"),
            None => Verdict::Another("it has neither a Node here nor this cluster's tag".into()),
        },
        (None, None) if !arrival.instance_missing => {
            Verdict::CannotTell("it has no Node here, and EC2 has not answered")
        }
        (None, None) if arrival.notice.hook.is_some() && young(arrival.notice.time) => {
            Verdict::CannotTell("it has no Node here, and EC2 does not know it yet")
        }
        (None, None) => Verdict::Another("it has no Node here, and EC2 does not know it".into()),
    }
}

/// Whether the notice can wait for EC2 to show the instance's tags. A node that is about to go is better drained unchecked.
fn can_wait(settings: &Settings, arrival: &Arrival) -> bool {
    let (notice, tuning) = (&arrival.notice, kinds::for_kind(settings, &arrival.notice.kind));
    let near = tuning.haste.unwrap_or_default().max(NEAR);
    match (&notice.kind, notice.deadline) {
        // Nothing will be done about it, so there is nothing to wait for.
        _ if tuning.action == Some(Action::Ignore) => false,
        (_, Some(deadline)) => arrival.now + near < deadline,
        // Not a hook: until it is ours it gets no heartbeats, and may time out within 30 s.
        (kind, None) => matches!(kind, NoticeKind::Rebalance | NoticeKind::HealthIssue | NoticeKind::Maintenance),
    }
}

fn has_tag(instance: &Instance, required: &str) -> bool {
    match required.split_once('=') {
        Some((key, value)) => instance.tag(key) == Some(value),
        None => instance.tag(required).is_some(),
    }
}
