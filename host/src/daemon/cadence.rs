//! How often a drain looks at its news. Each leaving pod brings news several times, also to every other drain that has a pod
//! of its workload, so in a storm it is taken in batches.

use std::time::Duration;

use tokio::time::Instant;

/// What each other drain adds to the time between two looks, for each pod that there is to look at. All drains together
/// then look at 4,000 pods a second.
const SHARE: Duration = Duration::from_micros(250);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// The rest of a look costs as much as this many pods.
const FIXED_COST: usize = 10;
/// How many looks a drain saves up while it is quiet: enough to get from its notice to its first eviction.
const SAVED: u32 = 5;

pub struct Cadence {
    /// By when the looks so far have been earned.
    earned: Instant,
}

impl Cadence {
    pub fn new(now: Instant) -> Self {
        Self { earned: now }
    }

    /// When a drain of this many pods is to look at news that has come `now`, while this many drains are running.
    pub fn next(&mut self, pods: usize, draining: usize, now: Instant) -> Instant {
        let interval = (SHARE * ((pods + FIXED_COST) * draining.saturating_sub(1)) as u32).min(LONGEST_INTERVAL);
        // What is owed from a larger storm is forgiven.
        self.earned = self.earned.clamp(now, now + interval * SAVED) + interval;
        now + (self.earned - now).saturating_sub(interval * SAVED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many milliseconds each of eight pieces of news waits, if it comes as soon as the last has been looked at.
    fn waits(cadence: &mut Cadence, now: &mut Instant, draining: usize) -> [u128; 8] {
        std::array::from_fn(|_| {
            let came = std::mem::replace(now, cadence.next(6, draining, *now));
            (*now - came).as_millis()
        })
    }

    #[test]
    fn news_waits_only_when_it_keeps_coming_and_other_drains_are_running() {
        let mut now = Instant::now();
        let mut cadence = Cadence::new(now);
        assert_eq!(waits(&mut cadence, &mut now, 101), [0, 0, 0, 0, 0, 400, 400, 400]);
        now += Duration::from_millis(800);
        assert_eq!(waits(&mut cadence, &mut now, 101), [0, 0, 400, 400, 400, 400, 400, 400]);
        assert_eq!(waits(&mut cadence, &mut now, 5_000)[7], 1_000);
        assert_eq!(waits(&mut cadence, &mut now, 1), [0; 8]);
    }
}
