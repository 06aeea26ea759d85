//! The core's back-off. It has no jitter, since the core has no dice.

use ebbtide_sdk::Duration;

/// The pause after a first failure. Each further one doubles it.
const FIRST_PAUSE: Duration = Duration::millis(200);

/// How long to pause after a failure that has had this many others before it in a row.
pub fn pause(earlier_failures: u32, longest: Duration) -> Duration {
    Duration::millis(FIRST_PAUSE.as_millis().saturating_mul(2_u64.saturating_pow(earlier_failures))).min(longest)
}
