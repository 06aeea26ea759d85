//! The one back-off of the host. The daemon's loops add jitter to it, which the core has no dice for.

use ebbtide_sdk::Duration;

/// The core's pause after a first failure.
const FIRST_PAUSE: Duration = Duration::millis(200);

/// How long to pause after a failure that has had this many others before it in a row.
pub fn pause(earlier_failures: u32, longest: Duration) -> Duration {
    doubled(FIRST_PAUSE, earlier_failures, longest)
}

/// `first`, doubled this many times, but no more than `longest`.
fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    Duration::millis(first.as_millis().saturating_mul(2_u64.saturating_pow(times))).min(longest)
}
