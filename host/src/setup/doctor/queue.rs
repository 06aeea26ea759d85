//! Checks a queue: that it is there, keeps messages long enough, and is fed.

use aws_config::SdkConfig;
use aws_sdk_sqs::types::QueueAttributeName as Attribute;
use ebbtide_sdk::Duration;
use serde_json::Value;

use super::Report;
use super::rules::{self, Rule};
use crate::aws::{beside_queue, call};
use crate::config::Queue;
use crate::setup::SQS_OWN_KEY;
use crate::setup::iam::queue_arn;

/// A hook can wait for an hour unanswered, and its message should not be gone before it is.
const LEAST_RETENTION: Duration = Duration::hours(1);
/// A message is received again for as long as the Kubernetes API is down or its owner is unknown.
const LEAST_RECEIVES: u64 = 10;
/// On a shared queue, every other cluster's replicas use up receives too.
const LEAST_SHARED_RECEIVES: u64 = 100;

/// A queue, and what may write to it.
pub struct Feeds {
    pub arn: String,
    /// Whether its attributes, and so its policy, could be read.
    pub is_read: bool,
    pub policy: Value,
    /// `None` if they could not be read.
    pub rules: Option<Vec<Rule>>,
}

impl Feeds {
    pub fn name(&self) -> &str {
        self.arn.rsplit(':').next().unwrap_or_default()
    }
}

pub async fn check(sdk: &SdkConfig, queue: &Queue, report: &mut Report) -> Feeds {
    let sdk = &beside_queue(sdk, &queue.url);
    let arn = queue_arn(&queue.url, sdk.region().map_or("*", |region| region.as_ref()));
    let mut feeds = Feeds { arn, is_read: false, policy: Value::Null, rules: None };
    let name = feeds.name().to_owned();
    if name.ends_with(".fifo") {
        let text = format!("{name} is a FIFO queue: one message holds up those behind it, and no hook can write to it");
        report.fail("queue", text, "use a standard queue, such as `ebbtide enroll` makes");
    }
    let read = aws_sdk_sqs::Client::new(sdk).get_queue_attributes().queue_url(queue.url.as_str());
    let attributes = match call("sqs", read.attribute_names(Attribute::All).send()).await {
        Ok(reply) => reply.attributes.unwrap_or_default(),
        Err(error) if error.is_denial() => {
            report.unchecked("queue", &name, error);
            rules::check(sdk, &mut feeds, "", report).await;
            return feeds;
        }
        Err(error) => {
            let fix = match error.code.as_str() {
                "Unreachable" => "give the pods a way to sqs: a NAT gateway, a proxy or a VPC endpoint".into(),
                _ => format!("correct the URL, or run `ebbtide enroll --queue-name {name}`"),
            };
            report.fail("queue", format!("{}: {error}", queue.url), fix);
            return feeds;
        }
    };
    let get = |attribute| attributes.get(&attribute).map(String::as_str).unwrap_or_default();
    report.ok("queue", format!("{name} is there, with {} waiting", get(Attribute::ApproximateNumberOfMessages)));

    if let Ok(retention) = get(Attribute::MessageRetentionPeriod).parse().map(Duration::seconds)
        && retention < LEAST_RETENTION
    {
        let text = format!("{name} has a retention of {retention}: a longer outage of the daemon loses notices");
        report.warn("queue", text, "raise MessageRetentionPeriod to an hour or more, or add [poll] as a backstop");
    }
    let redrive: Value = serde_json::from_str(get(Attribute::RedrivePolicy)).unwrap_or_default();
    // A number or a string, as whoever set it wrote it.
    let receives = redrive["maxReceiveCount"].to_string().trim_matches('"').parse::<u64>();
    let least = if queue.shared { LEAST_SHARED_RECEIVES } else { LEAST_RECEIVES };
    if let Some(receives) = receives.ok().filter(|receives| *receives < least) {
        let text = format!("{name}'s redrive policy drops a message after {receives} receives");
        let fix = format!("raise maxReceiveCount to {least} or more, or remove the redrive policy");
        if queue.shared {
            report.fail("queue", text + ", which other clusters can use up before its owner sees it", fix);
        } else {
            report.warn("queue", text, fix);
        }
    }
    let key = get(Attribute::KmsMasterKeyId);
    if !key.is_empty() && !key.ends_with(SQS_OWN_KEY) {
        let fix = "make sure that the daemon's role may kms:Decrypt with it, and that events.amazonaws.com and the hooks' \
            role may also kms:GenerateDataKey; neither `ebbtide iam-policy` nor `ebbtide enroll` adds that";
        report.warn("queue", format!("{name} is encrypted with a KMS key of yours"), fix);
    }

    (feeds.is_read, feeds.policy) = (true, serde_json::from_str(get(Attribute::Policy)).unwrap_or_default());
    rules::check(sdk, &mut feeds, key, report).await;
    feeds
}
