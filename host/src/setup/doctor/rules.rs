//! The EventBridge rules that write to a queue, and which events they bring.

use aws_config::SdkConfig;
use serde_json::{Value, json};

use super::queue::Feeds;
use super::report::some_of;
use super::{Report, pattern, statements};
use crate::aws::AwsError;
use crate::aws::client::{Client, EVENTS};
use crate::aws::events::Events;
use crate::setup::{SQS_OWN_KEY, one_or_many};

/// An enabled rule that can write to the queue.
pub struct Rule {
    name: String,
    pattern: Value,
}

/// An event as EventBridge would hold it against a pattern. `arn` is any of the account and the region.
pub fn event(source: &str, kind: &str, arn: &str, detail: Value) -> Value {
    let part = |index| arn.split(':').nth(index);
    json!({"source": source, "detail-type": kind, "region": part(3), "account": part(4), "resources": [arn], "detail": detail})
}

/// Whether a rule brings the event to the queue; `None` if that cannot be told.
pub fn bring(feeds: &Feeds, event: &Value) -> Option<bool> {
    let answers: Vec<_> = feeds.rules.as_ref()?.iter().map(|rule| pattern::matches(&rule.pattern, event)).collect();
    // A rule may also write to a topic, which then does not show among the queue's rules.
    let unsure = answers.contains(&None) || feeds.policy.to_string().contains(":sns:");
    if answers.contains(&Some(true)) { Some(true) } else { (!unsure).then_some(false) }
}

/// Fills in `feeds.rules`, if they can be read.
pub async fn check(sdk: &SdkConfig, feeds: &mut Feeds, key: &str, report: &mut Report) {
    let name = feeds.name().to_owned();
    let enroll = format!("ebbtide enroll --queue-name {name}");
    let names = match Events::new(sdk).rules_of_target(&feeds.arn).await {
        Ok(names) => names,
        Err(error) => return report.unchecked("events", "the EventBridge rules", error),
    };
    if !names.is_empty() && key.ends_with(SQS_OWN_KEY) {
        let text = format!("{name} is encrypted with {SQS_OWN_KEY}, so EventBridge cannot write to it");
        feeds.rules = Some(Vec::new());
        return report.fail("events", text, "encrypt it with SSE-SQS, or with a KMS key of your own");
    }
    let mut rules = Vec::new();
    for rule in &names {
        match read(sdk, feeds, rule, &enroll, report).await {
            Ok(usable) => rules.extend(usable),
            Err(error) => return report.unchecked("events", &format!("what {} let through", some_of(&names)), error),
        }
    }
    if !rules.is_empty() {
        let names: Vec<_> = rules.iter().map(|rule| rule.name.clone()).collect();
        report.ok("events", format!("{name} is fed by {}", some_of(&names)));
    }
    feeds.rules = Some(rules);
    let detail = json!({"instance-id": "i-0123456789abcdef0", "instance-action": "terminate"});
    if bring(feeds, &event("aws.ec2", "EC2 Spot Instance Interruption Warning", &feeds.arn, detail)) != Some(true) {
        report.warn("events", format!("no EventBridge rule is seen to send spot warnings to {name}"), enroll);
    }
}

/// The rule, unless it delivers nothing, in which case the report says why.
async fn read(
    sdk: &SdkConfig,
    feeds: &Feeds,
    name: &str,
    enroll: &str,
    report: &mut Report,
) -> Result<Option<Rule>, AwsError> {
    let rule = Events::new(sdk).rule(name).await?;
    if !rule.is_enabled() {
        report.warn("events", format!("the rule {name} is disabled"), format!("aws events enable-rule --name {name}"));
        return Ok(None);
    }
    let (place, _) = feeds.arn.rsplit_once(':').unwrap_or_default();
    let arn = format!("{}:rule/{name}", place.replacen(":sqs:", ":events:", 1));
    if feeds.is_read && !statements::allows(&feeds.policy, "events.amazonaws.com", "sqs:SendMessage", Some(&arn)) {
        // A target with a role of its own needs no statement in the queue's policy.
        let reply: Value = Client::new(sdk, EVENTS).call("ListTargetsByRule", json!({"Rule": name})).await?;
        if !one_or_many(&reply["Targets"]).iter().any(|it| it["Arn"] == feeds.arn && it["RoleArn"].is_string()) {
            let text = format!("{}'s policy does not let the rule {name} write to it", feeds.name());
            report.fail("events", text, format!("allow sqs:SendMessage to events.amazonaws.com, or run `{enroll}`"));
            return Ok(None);
        }
    }
    let pattern = rule.event_pattern.and_then(|text| serde_json::from_str(&text).ok());
    Ok(pattern.map(|pattern| Rule { name: name.into(), pattern }))
}
