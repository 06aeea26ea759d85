//! Rate limits that also give way when AWS pushes back.

use std::num::NonZeroU32;
use std::time::Duration;

use backon::BackoffBuilder;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::retry;

/// With jitter, the first pause is about the quarter of a second in which AWS grants one more write.
const MIN_BACKOFF: Duration = Duration::from_millis(150);
/// The longest that all calls of one kind are held up. A spot warning's two minutes still see a dozen tries.
const MAX_BACKOFF: Duration = Duration::from_secs(8);

/// The pause after a failure that follows `earlier` others.
pub fn back_off(earlier: u32, longest: Duration) -> Duration {
    // Sixteen doublings make hours, so there is no need to walk through more.
    retry::up_to(longest).with_min_delay(MIN_BACKOFF).build().nth(earlier.min(16) as usize).unwrap_or(longest)
}

/// A token bucket that gains one token each `period`.
pub fn bucket(burst: u32, period: Duration) -> DefaultDirectRateLimiter {
    let quota = Quota::with_period(period).unwrap_or(Quota::per_second(NonZeroU32::MAX));
    RateLimiter::direct(quota.allow_burst(NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN)))
}

pub struct RateLimit {
    bucket: DefaultDirectRateLimiter,
    /// Pauses in a row, and the end of the latest.
    pause: Mutex<(u32, Instant)>,
}

impl RateLimit {
    pub fn new(burst: u32, period: Duration) -> Self {
        Self { bucket: bucket(burst, period), pause: Mutex::new((0, Instant::now())) }
    }

    /// Waits until one call may be made.
    pub async fn acquire(&self) {
        self.bucket.until_ready().await;
        let end = self.pause.lock().1;
        if end > Instant::now() {
            tokio::time::sleep_until(end).await;
        }
    }

    /// Records how a call went. Calls that fail together count once.
    pub fn record(&self, throttled: bool) {
        let (mut pause, now) = (self.pause.lock(), Instant::now());
        if !throttled {
            pause.0 = 0;
        } else if pause.1 <= now {
            *pause = (pause.0.saturating_add(1), now + back_off(pause.0, MAX_BACKOFF));
        }
    }
}
