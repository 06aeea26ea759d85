//! The one back-off of the host.

use ebbtide_sdk::Duration;

/// The pause after a first failure. It doubles with each further one.
const FIRST_PAUSE: Duration = Duration::millis(200);

/// How long to pause after a failure that has had this many others before it in a row.
pub fn pause(earlier_failures: u32, longest: Duration) -> Duration {
    Duration::millis(FIRST_PAUSE.as_millis() << earlier_failures.min(32)).min(longest)
}
