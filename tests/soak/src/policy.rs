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
use super::theirs::Theirs;

/// One seed in this many holds every answer against the module's.
const COMPARED: u64 = 100;

/// The bundled policy with a scenario's settings.
pub struct Native {
    settings: Settings,
    module: Option<Box<dyn Policies>>,
    digest: String,
    /// A second policy, which follows it.
    theirs: Theirs,
    dice: RefCell<Dice>,
}

#[cfg(feature = "module")]
fn module(scenario: &Scenario) -> Option<Box<dyn Policies>> {
    let mut scenario = scenario.clone();
    scenario.settings.remove(Theirs::NAME);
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
        theirs: Theirs::of(scenario),
        is_reloaded: false,
    }
}

impl Native {
    pub fn new(seed: u64, scenario: &Scenario) -> Box<Self> {
        let Loaded { digest, settings, theirs, .. } = loaded(scenario);
        let settings = serde_json::json!(settings);
        Box::new(Self {
            digest,
            settings: ebbtide_sdk::abi::read::strictly(&settings).expect("the settings have the right shape"),
            module: seed.is_multiple_of(COMPARED).then(|| module(scenario)).flatten(),
            theirs,
            dice: RefCell::new(Dice::new(seed).fork()),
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
        let theirs =
            (self.theirs != Theirs::default()).then(|| Author { name: Theirs::NAME.into(), ..Author::default() });
        Decision { answer, authors: [bundled].into_iter().chain(theirs).collect() }
    }
}

impl Policies for Native {
    fn admit(&self, arrival: &Arrival) -> Decision<Admission> {
        self.decide(|admission| Bundled::admit(&self.settings, arrival, admission), |chain| chain.admit(arrival))
    }

    fn plan(&self, drain: &Drain) -> Decision<Plan> {
        let mut decision = self.decide(|plan| Bundled::plan(&self.settings, drain, plan), |chain| chain.plan(drain));
        // As in the sandbox, the changes of a policy that fails are dropped.
        match self.theirs.plan(drain, decision.answer.clone(), &mut self.dice.borrow_mut()) {
            Some(plan) => decision.answer = plan,
            None => decision.authors[1].error = Some("trapped".into()),
        }
        decision
    }
}
