//! The bundled policy, run natively.

mod kinds;
mod ownership;
mod pods;
mod rules;
mod settings;
mod workloads;

use ebbtide_policy_default::{Bundled, Settings};
use ebbtide_sdk::*;

fn settings(text: &str) -> Settings {
    let settings = toml::from_str(text).unwrap();
    assert_eq!(Bundled::validate(&settings, &Setup::default()), Ok(()));
    settings
}

/// Whose the notice is, and whether it is acted on.
fn admit(text: &str, arrival: &Arrival) -> (Owner, bool) {
    let mut admission = Admission::default();
    Bundled::admit(&settings(text), arrival, &mut admission);
    assert!(!admission.reason.is_empty());
    (admission.owner, admission.act)
}

fn plan(text: &str, drain: &Drain) -> Plan {
    testing::plan::<Bundled>(&settings(text), drain)
}

/// A drain for one notice of this kind, changed like this.
fn drain_with(kind: NoticeKind, change: impl FnOnce(&mut Notice)) -> Drain {
    let mut drain = Drain::caused_by(kind);
    change(&mut drain.notices[0]);
    drain
}

fn limits(plan: &Plan) -> Vec<(&str, u32)> {
    plan.groups.iter().map(|(name, group)| (name.as_str(), group.limit)).collect()
}
