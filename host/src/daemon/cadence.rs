//! How often a drain looks at its news. Each leaving pod brings news several times, also to every other drain that has a pod
//! of its workload, so in a storm it is taken in batches.

use std::time::Duration;

use tokio::time::Instant;

/// What each pod of the other busy drains adds to the time between two looks. All together then look at 4,000 pods a second.
const SHARE: Duration = Duration::from_micros(250);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// The rest of a look costs as much as this many pods.
const FIXED_COST: usize = 10;
/// How many looks a drain saves up while it is quiet, so that a short run of news does not wait.
const SAVED: u32 = 5;
/// A drain is busy if it has had news in this span or the one before.
const SPAN: Duration = Duration::from_secs(2);

/// The pods of the busy drains. A drain that only waits slows no other down.
pub struct Load {
    /// When the current span began.
    since: Instant,
    current: usize,
    previous: usize,
}

impl Default for Load {
    fn default() -> Self {
        Self { since: Instant::now(), current: 0, previous: 0 }
    }
}

/// One drain's.
#[derive(Default)]
pub struct Cadence {
    /// By when the looks so far have been earned.
    earned: Option<Instant>,
    /// The span in which it was last counted, and with how much.
    counted: Option<(Instant, usize)>,
}

impl Cadence {
    /// When a drain of this many pods is to look at news that has come `now`.
    pub fn next(&mut self, pods: usize, load: &mut Load, now: Instant) -> Instant {
        let interval = (SHARE * self.others(pods, load, now) as u32).min(LONGEST_INTERVAL);
        // What is owed from a larger storm is forgiven.
        let earned = self.earned.unwrap_or(now).clamp(now, now + interval * SAVED) + interval;
        now + (*self.earned.insert(earned) - now).saturating_sub(interval * SAVED)
    }

    /// Counts this drain as busy, and gives the load of the others.
    fn others(&mut self, pods: usize, load: &mut Load, now: Instant) -> usize {
        let (age, before) = (now - load.since, self.counted);
        if age >= SPAN {
            *load = Load { since: now, current: 0, previous: if age < 2 * SPAN { load.current } else { 0 } };
        }
        let own = pods + FIXED_COST;
        load.current = load.current + own - before.filter(|(span, _)| *span == load.since).map_or(0, |(_, own)| own);
        self.counted = Some((load.since, own));
        load.current.max(load.previous) - own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many milliseconds each of eight pieces of news waits, if it comes as soon as the last has been looked at.
    fn waits(cadence: &mut Cadence, load: &mut Load, now: &mut Instant) -> [u128; 8] {
        std::array::from_fn(|_| {
            let came = std::mem::replace(now, cadence.next(6, load, *now));
            (*now - came).as_millis()
        })
    }

    #[test]
    fn news_waits_only_when_it_keeps_coming_and_other_drains_are_busy() {
        let (cadence, load) = (&mut Cadence::default(), &mut Load::default());
        let now = &mut Instant::now();
        let wake = |drains, load: &mut Load, now| (0..drains).for_each(|_| _ = Cadence::default().next(6, load, now));
        assert_eq!(waits(cadence, load, now), [0; 8]);

        wake(25, load, *now);
        assert_eq!(waits(cadence, load, now), [0, 0, 0, 0, 0, 100, 100, 100]);
        *now += Duration::from_millis(200);
        assert_eq!(waits(cadence, load, now), [0, 0, 100, 100, 100, 100, 100, 100]);
        wake(5_000, load, *now);
        assert_eq!(waits(cadence, load, now).into_iter().max(), Some(1_000));

        // The others have news once more, and then none.
        wake(25, load, *now);
        *now += 2 * SPAN;
        assert_eq!(waits(cadence, load, now), [0; 8]);
    }
}
