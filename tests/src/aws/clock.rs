//! AWS's clock, which need not agree with the caller's.

use axum::http::{HeaderMap, HeaderValue};
use jiff::{SignedDuration, Timestamp, civil, tz};

use super::wire::Refusal;
use super::{Aws, State};

/// How far off a signature's time may be.
const TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

impl State {
    fn time(&self) -> Timestamp {
        Timestamp::now() + self.clock_ahead
    }

    /// A reply's `Date` header.
    pub(super) fn date(&self) -> HeaderValue {
        self.time().strftime("%a, %d %b %Y %T GMT").to_string().parse().expect("a header value")
    }

    /// The refusal of a request that was signed for another time.
    pub(super) fn refuse_mistimed(&self, service: &str, headers: &HeaderMap) -> Option<Refusal> {
        let signed = civil::DateTime::strptime("%Y%m%dT%H%M%SZ", headers.get("x-amz-date")?).ok()?;
        let off = tz::Offset::UTC.to_timestamp(signed).ok()?.duration_since(self.time());
        let (status, code) = match service {
            "ec2" => (400, "RequestExpired"),
            "sqs" | "ssm" | "events" => (400, "InvalidSignatureException"),
            _ => (403, "SignatureDoesNotMatch"),
        };
        (off.abs() > TOLERANCE).then(|| Refusal { status, code: code.into(), message: "Signature expired".into() })
    }
}

impl Aws {
    /// Sets the clock that dates replies and judges signatures this many minutes ahead, or behind.
    pub fn set_clock_ahead(&self, minutes: i64) {
        self.state().clock_ahead = SignedDuration::from_mins(minutes);
    }
}
