//! The pauses between retries of calls, of watches and of actions.

use std::time::Duration;

use backon::ExponentialBuilder;

/// Endless pauses that double from a tenth of a second. Jitter keeps replicas from retrying in step.
pub fn up_to(longest: Duration) -> ExponentialBuilder {
    // Jitter adds as much again.
    let doubling = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(longest / 2);
    doubling.with_jitter().without_max_times()
}
