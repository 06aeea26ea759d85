//! The one back-off: for retries of calls, of watches and of actions.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

#[allow(deprecated)]
pub use crate::compat::Pauses;

/// After this many doublings, any delay has reached its limit.
const MAX_DOUBLINGS: u32 = 32;

/// An endless series of delays that double. Jitter keeps replicas from retrying in step.
pub struct Backoff {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Backoff {
    /// Starts at a tenth of a second.
    pub fn up_to(longest: Duration) -> Self {
        Self::between(Duration::from_millis(100), longest)
    }

    pub(crate) fn between(shortest: Duration, longest: Duration) -> Self {
        // Jitter adds as much again.
        let builder = ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest / 2);
        let builder = builder.with_jitter().without_max_times();
        Self { builder, delays: builder.build() }
    }

    /// The delay that follows `earlier` others, for a caller that keeps only a count.
    pub(crate) fn after(mut self, earlier: u32) -> Duration {
        self.nth(earlier.min(MAX_DOUBLINGS) as usize).unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.delays = self.builder.build();
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next().unwrap_or_default()).await;
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.delays.next()
    }
}

impl kube::runtime::utils::Backoff for Backoff {
    fn reset(&mut self) {
        Self::reset(self);
    }
}
