//! The one back-off of the host. The daemon's loops add jitter to it, which the core has no dice for.

use ebbtide_sdk::Duration;

/// The core's pause after a first failure.
const FIRST_PAUSE: Duration = Duration::millis(200);

/// How long to pause after a failure that has had this many others before it in a row.
pub fn pause(earlier_failures: u32, longest: Duration) -> Duration {
    doubled(FIRST_PAUSE, earlier_failures, longest)
}

/// `first`, doubled this many times, but no more than `longest`.
pub fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    Duration::millis(first.as_millis().saturating_mul(2_u64.saturating_pow(times))).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_the_longest_and_never_overflows() {
        let pauses = [0, 1, 5, 6, 64, u32::MAX].map(|failures| pause(failures, Duration::seconds(10)).as_millis());
        assert_eq!(pauses, [200, 400, 6_400, 10_000, 10_000, 10_000]);
    }
}
