//! Back-off for loops that never give up.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses that double, with jitter, from a tenth of a second.
pub struct Pauses {
    builder: ExponentialBuilder,
    backoff: ExponentialBackoff,
}

impl Pauses {
    pub fn up_to(longest: Duration) -> Self {
        // Jitter adds as much again.
        let builder = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(longest / 2);
        let builder = builder.with_jitter().without_max_times();
        Self { builder, backoff: builder.build() }
    }

    pub fn reset(&mut self) {
        self.backoff = self.builder.build();
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.backoff.next().unwrap_or_default()).await;
    }
}
