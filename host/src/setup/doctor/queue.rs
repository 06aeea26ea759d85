//! Checks a queue: that it is there, keeps messages long enough, and is fed.

use aws_config::SdkConfig;
use aws_sdk_sqs::types::QueueAttributeName as Attribute;
use ebbtide_sdk::Duration;
use serde_json::Value;

use super::Report;
use crate::aws::events::Events;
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

/// Returns the queue's ARN.
pub async fn check(sdk: &SdkConfig, queue: &Queue, report: &mut Report) -> String {
    let sdk = &beside_queue(sdk, &queue.url);
    let arn = queue_arn(&queue.url, sdk.region().map_or("*", |region| region.as_ref()));
    let name = arn.rsplit(':').next().unwrap_or_default();
    let read = aws_sdk_sqs::Client::new(sdk).get_queue_attributes().queue_url(queue.url.as_str());
    let attributes = match call("sqs", read.attribute_names(Attribute::All).send()).await {
        Ok(reply) => reply.attributes.unwrap_or_default(),
        Err(error) if error.is_denial() => {
            report.unchecked("queue", name, error);
            return arn;
        }
        Err(error) => {
            let fix = format!("correct the URL, or run `ebbtide enroll --queue-name {name}`");
            report.fail("queue", format!("{}: {error}", queue.url), fix);
            return arn;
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

    match Events::new(sdk).rules_of_target(&arn).await {
        Ok(rules) if rules.is_empty() => {
            let text = format!("no EventBridge rule writes to {name}, so spot warnings may not reach it");
            report.warn("events", text, format!("ebbtide enroll --queue-name {name}"));
        }
        Ok(_) if key.ends_with(SQS_OWN_KEY) => {
            let text = format!("{name} is encrypted with {SQS_OWN_KEY}, so EventBridge cannot write to it");
            report.fail("events", text, "encrypt it with SSE-SQS, or with a KMS key of your own");
        }
        Ok(rules) => report.ok("events", format!("{name} is fed by {}", rules.join(", "))),
        Err(error) => report.unchecked("events", "the EventBridge rules", error),
    }
    arn
}
