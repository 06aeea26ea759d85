//! The policies of a seed. The sandbox would take most of a seed's time, so the bundled policy's source runs natively,
//! and some seeds ask its module too.

use std::cell::RefCell;
use std::fmt::Debug;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ebbtide_core::record::{Author, Decision};
use ebbtide_policy_default::{Bundled, Settings};
use ebbtide_sdk::{Admission, Arrival, Drain, Plan, Policy};
use ebbtide_sim::Scenario;
use ebbtide_sim::world::Policies;

use super::dice::Dice;
use super::invariants::Loaded;

/// One seed in this many holds every answer against the module's.
const COMPARED: u64 = 100;

/// The bundled policy with a scenario's settings.
pub struct Native {
    settings: Settings,
    module: Option<Box<dyn Policies>>,
    digest: String,
    /// With these, a second policy follows that traps in this percentage of its plans.
    trapping: Option<(RefCell<Dice>, u32)>,
}

#[cfg(feature = "module")]
fn module(scenario: &Scenario) -> Option<Box<dyn Policies>> {
    Some(Box::new(scenario.chain(Default::default()).expect("the settings are valid")))
}

#[cfg(not(feature = "module"))]
fn module(_: &Scenario) -> Option<Box<dyn Policies>> {
    None
}

/// What the referee needs to know of a scenario's policies.
pub fn loaded(scenario: &Scenario) -> Loaded {
    let settings = scenario.settings.get("default").cloned().unwrap_or_default();
    Loaded {
        digest: format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(settings.to_string())),
        settings,
    }
}

impl Native {
    pub fn new(seed: u64, scenario: &Scenario, trapping: Option<Dice>) -> Box<Self> {
        let Loaded { digest, settings } = loaded(scenario);
        let settings = serde_json::json!(settings);
        Box::new(Self {
            digest,
            settings: ebbtide_sdk::abi::read::strictly(&settings).expect("the settings have the right shape"),
            module: seed.is_multiple_of(COMPARED).then(|| module(scenario)).flatten(),
            trapping: trapping.map(|mut dice| (RefCell::new(dice.fork()), dice.pick(&[50, 100]))),
        })
    }

    fn decide<A: Debug + Default + PartialEq>(
        &self,
        natively: impl FnOnce(&mut A),
        sandboxed: impl FnOnce(&dyn Policies) -> Decision<A>,
    ) -> Decision<A> {
        let mut answer = A::default();
        natively(&mut answer);
        if let Some(theirs) = self.module.as_deref().map(sandboxed) {
            assert_eq!((theirs.failure(), &theirs.answer), (None, &answer), "the module differs from its source");
        }
        let bundled = Author { name: "default".into(), digest: self.digest.clone(), ..Author::default() };
        let theirs = self.trapping.as_ref().map(|_| Author { name: "theirs".into(), ..Author::default() });
        Decision { answer, authors: [bundled].into_iter().chain(theirs).collect() }
    }
}

impl Policies for Native {
    fn admit(&self, arrival: &Arrival) -> Decision<Admission> {
        self.decide(|admission| Bundled::admit(&self.settings, arrival, admission), |chain| chain.admit(arrival))
    }

    fn plan(&self, drain: &Drain) -> Decision<Plan> {
        let mut decision = self.decide(|plan| Bundled::plan(&self.settings, drain, plan), |chain| chain.plan(drain));
        if self.trapping.as_ref().is_some_and(|(dice, chance)| dice.borrow_mut().percent(*chance)) {
            decision.authors[1].error = Some("trapped".into());
        }
        decision
    }
}
