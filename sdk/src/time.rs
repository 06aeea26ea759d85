//! Instants and spans, to the millisecond. Arithmetic saturates, so no input can overflow it.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The last millisecond of the year 9999, where RFC 3339 ends.
const LAST_MILLI: u64 = 253_402_300_799_999;

/// An instant, written as RFC 3339 in UTC. A policy has no clock: the time comes with its input.
///
/// ```
/// use ebbtide_sdk::{Duration, Time};
///
/// let warned: Time = "2026-03-10T14:05:00Z".parse().unwrap();
/// assert_eq!((warned + Duration::minutes(2)).to_string(), "2026-03-10T14:07:00.000Z");
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(u64);

impl Time {
    /// Later than any other time.
    pub const MAX: Self = Self(LAST_MILLI);

    /// The time that many milliseconds after 1970 began.
    pub const fn from_unix_millis(millis: u64) -> Self {
        Self(if millis > LAST_MILLI { LAST_MILLI } else { millis })
    }

    /// Milliseconds since 1970 began.
    pub const fn unix_millis(self) -> u64 {
        self.0
    }

    /// How long ago midnight was, in UTC.
    pub const fn time_of_day(self) -> Duration {
        Duration(self.0 % Duration::hours(24).0)
    }

    /// The day of the week in UTC, from 0 for Monday to 6 for Sunday.
    pub const fn weekday(self) -> u8 {
        // 1970 began on a Thursday.
        ((self.0 / Duration::hours(24).0 + 3) % 7) as u8
    }
}

/// A span of time, written like `90s`, `1m30s` or `2h`.
///
/// ```
/// use ebbtide_sdk::Duration;
///
/// assert_eq!("1m30s".parse(), Ok(Duration::seconds(90)));
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(u64);

impl Duration {
    /// No time at all.
    pub const ZERO: Self = Self(0);

    /// That many milliseconds.
    pub const fn millis(count: u64) -> Self {
        Self(count)
    }

    /// That many seconds.
    pub const fn seconds(count: u64) -> Self {
        Self(count.saturating_mul(1_000))
    }

    /// That many minutes.
    pub const fn minutes(count: u64) -> Self {
        Self(count.saturating_mul(60_000))
    }

    /// That many hours.
    pub const fn hours(count: u64) -> Self {
        Self(count.saturating_mul(3_600_000))
    }

    /// The span in milliseconds.
    pub const fn as_millis(self) -> u64 {
        self.0
    }

    /// The span in whole seconds.
    pub const fn as_seconds(self) -> u64 {
        self.0 / 1_000
    }
}

impl From<Duration> for std::time::Duration {
    fn from(span: Duration) -> Self {
        Self::from_millis(span.0)
    }
}

impl From<std::time::Duration> for Duration {
    fn from(span: std::time::Duration) -> Self {
        Self(span.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self::from_unix_millis(self.0.saturating_add(span.0))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

/// Zero when the right side is the later one.
impl Sub for Time {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Duration {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Zero when the right side is the longer one.
impl Sub for Duration {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis(UNIX_EPOCH + std::time::Duration::from_millis(self.0)).fmt(f)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Hours are the largest unit and there are no spaces, as in Kubernetes.
        let seconds = self.as_seconds();
        let parts = [(seconds / 3_600, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s"), (self.0 % 1_000, "ms")];
        if self.0 == 0 {
            return f.write_str("0s");
        }
        parts.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

impl FromStr for Time {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let since = humantime::parse_rfc3339_weak(text).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        since
            .map(|since| Self::default() + since.into())
            .ok_or_else(|| format!("`{text}` is not a UTC time such as 2026-03-10T14:05:00Z"))
    }
}

impl FromStr for Duration {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        // humantime reads a capital M as months, which nobody means by a timeout of `30M`.
        let span = humantime::parse_duration(text.trim().to_ascii_lowercase().as_str());
        span.map(Self::from).map_err(|_| format!("`{text}` is not a duration such as 90s, 1m30s or 2h"))
    }
}

macro_rules! as_text {
    ($($name:ident: $expecting:literal),*) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Text;
                impl de::Visitor<'_> for Text {
                    type Value = $name;
                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str($expecting)
                    }
                    fn visit_str<E: de::Error>(self, text: &str) -> Result<$name, E> {
                        text.parse().map_err(E::custom)
                    }
                }
                deserializer.deserialize_str(Text)
            }
        }
    )*};
}

as_text!(Time: "a time in quotes, such as \"2026-03-10T14:05:00Z\"", Duration: "a duration in quotes, such as \"90s\"");
