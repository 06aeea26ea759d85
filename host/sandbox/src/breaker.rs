//! Sets a policy aside while it keeps running out of fuel or time, so that it cannot hold up every decision.
//!
//! A policy that is set aside still counts as failing. Failures that cost little, such as a panic, never set it aside,
//! and neither does one node alone: on other nodes its answer may be good.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ebbtide_core::record::Decision;
use parking_lot::Mutex;

use super::chain::{Chain, Line};
use super::load::DEFAULT;
use super::question::Question;
use super::sandbox::Limit;

/// Failures in a row, each for another instance. Running out of time takes fifty times as long, and counts twice.
const STRIKES: u32 = 3;
/// Then one call tries it again. A spot warning leaves time for three such tries.
pub const SET_ASIDE_FOR: Duration = Duration::from_secs(30);

/// What is remembered of the calls of one chain, by policy and call.
#[derive(Default)]
pub struct Breaker(Mutex<BTreeMap<(String, &'static str), Failures>>);

#[derive(Default)]
struct Failures {
    strikes_by_instance: BTreeMap<String, u32>,
    set_aside_until: Option<Instant>,
}

/// A decision, and what it takes besides the question to make it again.
pub struct Asked<A> {
    pub decision: Decision<A>,
    pub lines: Vec<Line>,
    /// The policies that were not called.
    pub set_aside: Vec<String>,
}

impl Breaker {
    /// As [`Chain::ask`], without the policies that are set aside at this time.
    pub fn ask<Q: Question>(&self, chain: &Chain, question: &Q, now: Instant) -> Asked<Q::Answer> {
        let mut set_aside = Vec::new();
        for ((policy, _), failures) in self.0.lock().iter_mut().filter(|((_, call), _)| *call == Q::CALL) {
            match &mut failures.set_aside_until {
                Some(until) if now < *until => set_aside.push(policy.clone()),
                // This call is the trial. Those beside it do not wait for its outcome.
                Some(until) => *until = now + SET_ASIDE_FOR,
                None => {}
            }
        }
        let (decision, lines) = chain.ask_watching(question, &set_aside, |policy, exceeded| {
            self.record((policy.into(), Q::CALL), question.instance_id(), exceeded, now);
        });
        Asked { decision, lines, set_aside }
    }

    fn record(&self, key: (String, &'static str), instance: &str, exceeded: Option<Limit>, now: Instant) {
        let mut all = self.0.lock();
        // Nothing can be decided without the bundled policy.
        let Some(limit) = exceeded.filter(|_| key.0 != DEFAULT) else { return drop(all.remove(&key)) };
        let failures = all.entry(key).or_default();
        if failures.set_aside_until.is_none() {
            failures.strikes_by_instance.insert(instance.into(), if limit == Limit::Time { 2 } else { 1 });
            if failures.strikes_by_instance.values().sum::<u32>() >= STRIKES {
                failures.set_aside_until = Some(now + SET_ASIDE_FOR);
            }
        }
    }
}

/// Makes a decision as it is made while these policies are set aside.
pub fn ask_without<Q: Question>(chain: &Chain, question: &Q, set_aside: &[String]) -> (Decision<Q::Answer>, Vec<Line>) {
    chain.ask_watching(question, set_aside, |_, _| {})
}
