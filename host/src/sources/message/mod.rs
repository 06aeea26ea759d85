//! Turns the body of a queue message into notices. Pure: no I/O and no clock.

mod ec2;
mod fields;
mod health;
mod hook;
pub mod key;
#[cfg(test)]
mod tests;

use ebbtide_sdk::{Duration, Notice, Source, Time};
use serde_json::Value;

pub use self::ec2::{rebalance, spot, spot_warning};
use self::fields::Fields;
pub use self::fields::parse_time;
pub use self::health::maintenance_fate;
pub use crate::aws::is_instance_id;
use crate::record::Entry;

/// The most that SQS carries in one message.
pub const MAX_BYTES: usize = 1 << 20;
/// How deeply a message may nest. AWS's own go five levels down.
pub const MAX_DEPTH: usize = 32;
/// The most instances that one message may name. A full 256 KB page of a Health event holds about 4,000.
pub const MAX_INSTANCES: usize = 5_000;
/// How far a sender's clock may be ahead of the queue's.
const CLOCK_SKEW: Duration = Duration::seconds(5);

/// What a queue message holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// At least one notice, each about a different instance.
    Notices(Vec<Entry>),
    /// Understood, with nothing to do: a short description.
    Other(String),
    /// SNS asks whether this topic may send to the queue, and sends nothing more until an operator agrees.
    Unconfirmed(String),
    /// Not understood: a short reason.
    Junk(String),
}

/// The error is the reason for [`Message::Junk`].
type Parsed = Result<Message, String>;

/// Reads a message. `received` stands in for the time of one that states none, or one that was still to come. So it
/// should be the same for every delivery: the message's `SentTimestamp` is best.
pub fn parse(body: &str, received: Time) -> Message {
    unwrap_sns(body, received).unwrap_or_else(Message::Junk)
}

fn unwrap_sns(body: &str, received: Time) -> Parsed {
    let outer = object(body)?;
    let outer = Fields(&outer);
    match outer.raw("Type") {
        Some("Notification") => {
            let inner = object(outer.raw("Message").unwrap_or_default()).map_err(|why| format!("from SNS, {why}"))?;
            payload(Fields(&inner), outer.time("Timestamp").map_or(received, |time| time.min(received)), false)
        }
        Some("SubscriptionConfirmation") => {
            Ok(Message::Unconfirmed(outer.text("TopicArn").ok_or("a subscription to no topic")?))
        }
        Some("UnsubscribeConfirmation") => Ok(Message::Other("SNS unsubscription".into())),
        _ => payload(outer, received, true),
    }
}

fn object(text: &str) -> Result<Value, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("larger than {MAX_BYTES} bytes"));
    }
    // serde_json stops at 128 levels, which bounds the recursion in `depth`.
    let value: Value = serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))?;
    match depth(&value) {
        _ if !value.is_object() => Err("not a JSON object".into()),
        levels if levels > MAX_DEPTH => Err(format!("nested more than {MAX_DEPTH} levels deep")),
        _ => Ok(value),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn payload(message: Fields, received: Time, bare: bool) -> Parsed {
    let base = |time, account, region| Notice {
        source: Source::Queue,
        time: message.time(time).filter(|time| *time <= received + CLOCK_SKEW).unwrap_or(received),
        account: message.text(account),
        region,
        ..Notice::default()
    };
    if let Some(name) = message.text("detail-type") {
        let (base, detail) = (base("time", "account", message.text("region")), message.child("detail"));
        let parsed = match message.raw("source") {
            Some("aws.autoscaling") if name.ends_with("Lifecycle Action") => Some(hook::parse(detail, base, false)),
            Some("aws.ec2") => ec2::parse(&name, detail, base),
            Some("aws.health") => Some(health::parse(message, base)),
            _ => None,
        };
        parsed.unwrap_or(Ok(Message::Other(name)))
    } else if message.raw("LifecycleTransition").is_some() {
        hook::parse(message, base("Time", "AccountId", None), bare)
    } else {
        let event = message.text("Event").filter(|event| event.starts_with("autoscaling:"));
        event.map(Message::Other).ok_or_else(|| "neither an EventBridge event nor an Auto Scaling notification".into())
    }
}
