//! The wall clock, in the SDK's terms.

use std::time::{SystemTime, UNIX_EPOCH};

use ebbtide_sdk::Time;

/// The time now.
pub fn now() -> Time {
    Time::default() + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().into()
}

/// Converts the time type that Kubernetes objects use.
pub fn from_timestamp(timestamp: jiff::Timestamp) -> Time {
    Time::from_unix_millis(timestamp.as_millisecond().try_into().unwrap_or(0))
}

/// Sleeps until a wall-clock time.
pub async fn sleep_until(time: Time) {
    tokio::time::sleep((time - now()).into()).await;
}
