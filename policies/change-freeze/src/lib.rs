//! Drains stop where they are during a change freeze, unless AWS is about to take the instance.
//!
//! ```sh
//! kubectl create configmap change-freeze -n ebbtide --from-literal reason="Black Friday"
//! kubectl delete configmap change-freeze -n ebbtide
//! ```
//!
//! The daemon's config needs `allow.read = ["configmaps"]`.
#![forbid(unsafe_code)]

use ebbtide_sdk::*;

const REASON: &str = "data.reason";

struct ChangeFreeze;

fn freeze() -> Query {
    Query::of("configmaps").within("ebbtide").named("change-freeze").field(REASON)
}

impl Policy for ChangeFreeze {
    type Settings = ();

    fn plan(_: &(), drain: &Drain, plan: &mut Plan) {
        // A node that is arriving takes nothing out of service.
        if drain.notices.iter().all(|notice| notice.kind == NoticeKind::LaunchHook) {
            return;
        }
        if let Some([freeze]) = plan.look_up(drain, freeze()) {
            // A reason of over 1 KiB would fail the policy.
            plan.hold(format!("change freeze: {:.200}", freeze.field(REASON).unwrap_or("no reason given")));
        }
    }
}

export!(ChangeFreeze);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leaving_node_is_held_while_the_configmap_exists() {
        let hold = |kind, found: Option<Object>| {
            testing::plan::<ChangeFreeze>(&(), &Drain::caused_by(kind).with_found(freeze(), found)).hold
        };
        let sale = || Some(Object::named("ebbtide/change-freeze").with_field(REASON, "a sale"));

        assert_eq!(hold(NoticeKind::Request, sale()).as_deref(), Some("change freeze: a sale"));
        assert_eq!([hold(NoticeKind::Request, None), hold(NoticeKind::LaunchHook, sale())], [None, None]);
    }
}
