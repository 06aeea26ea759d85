//! AWS's time of day, as its replies give it. It refuses a signature that is more than some minutes off.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use http::HeaderMap;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

/// A smaller correction cannot be why a call was refused: AWS allows five minutes.
const SIGNIFICANT: SignedDuration = SignedDuration::from_mins(4);
/// A date that is further off than this is not believed.
const MAX_SKEW: SignedDuration = SignedDuration::from_hours(365 * 24);

/// By how many seconds AWS's clock is ahead of ours.
#[derive(Default)]
pub struct Skew(AtomicI64);

impl Skew {
    pub fn get(&self) -> SignedDuration {
        SignedDuration::from_secs(self.0.load(Ordering::Relaxed))
    }

    /// Takes in a reply's date. True if a request that was signed with the skew `used` was signed for the wrong time.
    pub fn learn(&self, headers: &HeaderMap, used: SignedDuration) -> bool {
        let date = headers.get(http::header::DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        let skew = date.map(|date| date.duration_since(Timestamp::now())).filter(|skew| skew.abs() <= MAX_SKEW);
        let Some(skew) = skew else { return false };
        self.0.store(skew.as_secs(), Ordering::Relaxed);
        (skew - used).abs() > SIGNIFICANT
    }
}

/// The time now, on a clock that is this far ahead.
pub fn now(skew: SignedDuration) -> SystemTime {
    Timestamp::now().checked_add(skew).map_or_else(|_| SystemTime::now(), SystemTime::from)
}
