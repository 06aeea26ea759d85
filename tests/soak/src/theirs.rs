//! A user's own policy, which follows the bundled one. A scenario describes it in `[settings.theirs]`.

use ebbtide_sdk::{Drain, Duration, Plan, Query};
use ebbtide_sim::scenario::ObjectSpec;
use ebbtide_sim::{Scenario, World};
use serde::{Deserialize, Serialize};

use crate::dice::Dice;

const KIND: &str = "configmaps";
const FREEZE: &str = "freeze";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Theirs {
    /// It looks up the ConfigMap `freeze`, returns early until it has the answer, and holds this while there is one.
    pub holds: Option<Holds>,
    /// How the names of the pods begin that it cares about.
    pub guards: String,
    /// It has the action `call` run before and after each of those pods goes.
    pub calls: bool,
    /// In this percentage of its plans, it traps.
    pub traps: u32,
    /// It traps whenever the answer shows a freeze.
    pub traps_on_answer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Holds {
    Pods,
    Drain,
}

impl Theirs {
    pub const NAME: &str = "theirs";

    pub fn of(scenario: &Scenario) -> Self {
        let table = scenario.settings.get(Self::NAME).cloned().unwrap_or_default();
        table.try_into().expect("the settings have the right shape")
    }

    pub fn put(self, scenario: &mut Scenario) {
        scenario.settings.remove(Self::NAME);
        if self != Self::default() {
            scenario.settings.insert(Self::NAME.into(), toml::Table::try_from(self).expect("it is a table"));
        }
    }

    pub fn cares_about(&self, pod: &str) -> bool {
        !self.guards.is_empty() && pod.starts_with(&self.guards)
    }

    /// `None` if it traps.
    pub fn plan(&self, drain: &Drain, mut plan: Plan, dice: &mut Dice) -> Option<Plan> {
        if dice.percent(self.traps) {
            return None;
        }
        let mut holds = None;
        if self.holds.is_some() {
            let Some(found) = plan.look_up(drain, Query::of(KIND).named(FREEZE)) else { return Some(plan) };
            holds = self.holds.filter(|_| !found.is_empty());
        }
        if holds.is_some() && self.traps_on_answer {
            return None;
        }
        if holds == Some(Holds::Drain) {
            plan.hold("frozen");
        }
        for pod in drain.pods().filter(|pod| self.cares_about(&pod.name)) {
            if holds == Some(Holds::Pods) {
                plan.pod(pod).hold("frozen");
            }
            if self.calls && plan.evict && !pod.finished && !plan.pod(pod).stay {
                plan.before(pod, "call");
                plan.after(pod, "call");
            }
        }
        Some(plan)
    }
}

pub fn freeze(from: Duration, until: Duration) -> ObjectSpec {
    ObjectSpec { kind: KIND.into(), name: FREEZE.into(), from, until: Some(until), ..ObjectSpec::default() }
}

/// Whether the freeze is there now, whatever has been read of it.
pub fn is_frozen(world: &World) -> bool {
    let clock = world.now - world.scenario.start;
    world
        .scenario
        .object
        .iter()
        .any(|it| it.name == FREEZE && it.from <= clock && it.until.is_none_or(|end| clock < end))
}
