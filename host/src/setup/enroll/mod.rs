//! The AWS side: one description, which is either applied or written out for another tool to apply.

mod apply;
mod cloudformation;
mod terraform;

use std::collections::BTreeSet;

use anyhow::Context;
use aws_config::SdkConfig;
use ebbtide_text::{brief, nearest};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::apply::Applier;
use super::{Selection, groups};

/// SQS's usual four days: a maintenance announcement is still of use after a long outage.
const RETENTION_SECONDS: u32 = 4 * 24 * 3600;
/// Marks the role as one that `enroll` may change.
const ROLE_DESCRIPTION: &str = "Lets Auto Scaling send lifecycle notices to ebbtide";
/// If nothing answers the hook, the group's other hooks still get their time.
const DEFAULT_RESULT: &str = "CONTINUE";
/// The longest name of a rule or a role.
const NAME_LIMIT: usize = 64;

/// What is to exist.
#[derive(Clone, Debug)]
pub struct Enrolment {
    pub queue: String,
    /// The role with which Auto Scaling writes to the queue.
    pub role: String,
    pub hook: String,
    pub heartbeat_seconds: u16,
    pub groups: Vec<String>,
    /// Whether EC2's and Health's events are sent to the queue too.
    pub events: bool,
}

/// An EventBridge rule.
struct Rule {
    id: &'static str,
    name: String,
    pattern: Value,
}

impl Enrolment {
    /// The role's name, if the user chose it. Else a template leaves it open, because roles are global and the same
    /// template may be applied in two regions.
    fn chosen_role(&self) -> Option<&str> {
        (self.role != name_after(&self.queue, "hooks")).then_some(&self.role)
    }

    /// Hooks need no rule: they write to the queue directly, which unlike EventBridge is not best effort, and which
    /// tells the daemon that they are its own.
    fn rules(&self) -> Vec<Rule> {
        let ec2 = json!({"source": ["aws.ec2"], "detail-type": [
            "EC2 Spot Instance Interruption Warning",
            "EC2 Instance Rebalance Recommendation",
            "EC2 Instance State-change Notification",
            "EC2 Capacity Reservation Instance Interruption Warning",
        ]});
        let health =
            json!({"source": ["aws.health"], "detail-type": ["AWS Health Event"], "detail": {"service": ["EC2"]}});
        let rules = [("ec2", ec2), ("health", health)].into_iter().filter(|_| self.events);
        rules.map(|(id, pattern)| Rule { id, name: name_after(&self.queue, id), pattern }).collect()
    }
}

/// `QUEUE-SUFFIX`, shortened where it must be in a way that keeps different queues apart.
pub fn name_after(queue: &str, suffix: &str) -> String {
    let name = format!("{queue}-{suffix}");
    if name.len() <= NAME_LIMIT {
        return name;
    }
    let tail = format!("-{}-{suffix}", hex::encode(&Sha256::digest(queue)[..4]));
    queue[..queue.floor_char_boundary(NAME_LIMIT - tail.len())].to_owned() + &tail
}

/// The names of the selected groups. A name that AWS does not know, or a tag that nothing has, is an error.
pub async fn find_groups(sdk: &SdkConfig, selection: &Selection) -> anyhow::Result<Vec<String>> {
    let all = groups::all(&aws_sdk_autoscaling::Client::new(sdk)).await.context("cannot list Auto Scaling groups")?;
    let found: BTreeSet<_> = all.iter().filter(|group| selection.includes(group)).map(|group| group.name()).collect();
    match selection {
        Selection::Named(names) => {
            if let Some(name) = names.iter().find(|name| !found.contains(name.as_str())) {
                let meant = nearest(name, all.iter().map(|group| group.name()));
                let hint = meant.map(|meant| format!("; did you mean `{}`?", brief(meant, 255))).unwrap_or_default();
                anyhow::bail!("there is no Auto Scaling group `{}` in this region{hint}", brief(name, 255));
            }
        }
        Selection::Tagged(tags) => {
            anyhow::ensure!(!found.is_empty(), "no Auto Scaling group is tagged {}", brief(&tags.join(" and "), 400));
        }
        // A cluster may have none, and still want spot warnings.
        Selection::Cluster(_) => {}
    }
    Ok(found.into_iter().map(String::from).collect())
}

// The ARNs below are JSON values, so that templates can pass references.

fn document(statement: Value) -> Value {
    json!({"Version": "2012-10-17", "Statement": [statement]})
}

fn queue_statement(queue_arn: Value, rule_arns: Vec<Value>) -> Value {
    json!({
        "Sid": "EbbtideEvents",
        "Effect": "Allow",
        "Principal": {"Service": "events.amazonaws.com"},
        "Action": "sqs:SendMessage",
        "Resource": queue_arn,
        "Condition": {"ArnEquals": {"aws:SourceArn": rule_arns}},
    })
}

fn trust_policy() -> Value {
    document(
        json!({"Effect": "Allow", "Principal": {"Service": "autoscaling.amazonaws.com"}, "Action": "sts:AssumeRole"}),
    )
}

fn role_policy(queue_arn: Value) -> Value {
    document(json!({"Effect": "Allow", "Action": ["sqs:GetQueueUrl", "sqs:SendMessage"], "Resource": queue_arn}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_fit_and_stay_distinct() {
        assert_eq!(name_after(&"q".repeat(58), "hooks"), "q".repeat(58) + "-hooks");
        let [a, b] = ["a", "b"].map(|end| name_after(&("q".repeat(79) + end), "hooks"));
        assert_eq!(a.len(), NAME_LIMIT);
        assert_ne!(a, b);
    }
}
