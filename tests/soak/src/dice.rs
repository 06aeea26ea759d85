//! Random choices that follow from a seed.

use ebbtide_sdk::Duration;

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// Dice of their own, whose use does not shift the throws of these.
    pub fn fork(&mut self) -> Self {
        Self(self.0.fork())
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.0.u32(..100) < chance
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.u32(..limit as u32) as usize
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn seconds(&mut self, choices: &[u64]) -> Duration {
        Duration::seconds(self.pick(choices))
    }

    pub fn up_to(&mut self, limit: Duration) -> Duration {
        Duration::millis(self.0.u64(..=limit.as_millis()))
    }

    /// A span of any order of magnitude up to one of these many seconds, so that things both collide and lie apart.
    pub fn span(&mut self, limits: &[u64]) -> Duration {
        let limit = self.seconds(limits);
        self.up_to(limit)
    }

    pub fn maybe<T>(&mut self, chance: u32, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.percent(chance).then(|| make(self))
    }
}
