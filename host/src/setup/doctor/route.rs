//! Follows a hook's message from Auto Scaling to one of our queues.

use std::collections::HashMap;

use aws_config::SdkConfig;
use aws_sdk_autoscaling::types::LifecycleHook;
use serde::Deserialize;
use serde_json::{Value, json};

use super::queue::Feeds;
use super::{rules, statements};
use crate::aws::AwsError;
use crate::aws::client::{Client, List, SNS};
use crate::aws::iam::Iam;
use crate::setup::groups::{Group, TERMINATING};

/// Whether a message gets through.
#[derive(Clone)]
pub enum Route {
    Arrives,
    /// What could not be checked, and why.
    Unknown(String, AwsError),
    /// Why it does not.
    Broken(String),
}

/// Remembers what it has found, since a cluster's groups mostly share a role and a target.
pub struct Routes<'a> {
    sdk: &'a SdkConfig,
    queues: &'a [Feeds],
    by_role_and_target: HashMap<(String, String), Route>,
    /// The roles that could not be checked, on routes that are otherwise sound.
    pub unchecked_roles: Vec<(String, AwsError)>,
}

impl<'a> Routes<'a> {
    pub fn new(sdk: &'a SdkConfig, queues: &'a [Feeds]) -> Self {
        Self { sdk, queues, by_role_and_target: HashMap::new(), unchecked_roles: Vec::new() }
    }

    /// Auto Scaling tells both the hook's target and EventBridge, and either way will do.
    pub async fn of(&mut self, group: &Group, hook: &LifecycleHook) -> Route {
        let detail = json!({
            "AutoScalingGroupName": group.name(),
            "LifecycleHookName": hook.lifecycle_hook_name(),
            "LifecycleTransition": TERMINATING,
            "NotificationMetadata": hook.notification_metadata(),
            "EC2InstanceId": "i-0123456789abcdef0",
            "Origin": "AutoScalingGroup",
            "Destination": "EC2",
        });
        let event = rules::event("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", group.arn(), detail);
        let by_rule: Vec<_> = self.queues.iter().map(|queue| rules::bring(queue, &event)).collect();
        if by_rule.contains(&Some(true)) {
            return Route::Arrives;
        }
        let (role, target) = (hook.role_arn().unwrap_or_default(), hook.notification_target_arn().unwrap_or_default());
        let key = (role.to_owned(), target.to_owned());
        let by_target = match self.by_role_and_target.get(&key) {
            Some(known) => known.clone(),
            None => self.by_target(role, target).await,
        };
        self.by_role_and_target.insert(key, by_target.clone());
        match by_target {
            // A hook that is aimed at our queue was meant to get there that way.
            Route::Broken(why) if by_rule.contains(&None) && self.queue(target).is_none() => {
                let error = AwsError::new("Unknown", "the queue's rules cannot all be read or followed");
                Route::Unknown(format!("whether a rule routes it: it {why}"), error)
            }
            Route::Broken(why) => Route::Broken(format!("{why}, and no EventBridge rule routes it")),
            other => other,
        }
    }

    fn queue(&self, arn: &str) -> Option<&Feeds> {
        self.queues.iter().find(|queue| queue.arn == arn)
    }

    async fn by_target(&mut self, role: &str, target: &str) -> Route {
        let action = match target {
            "" => return Route::Broken("has no target".into()),
            _ if self.queue(target).is_some() => "sqs:SendMessage",
            _ if !target.contains(":sns:") => return Route::Broken(format!("writes to another queue, {target}")),
            topic => match self.topic_problem(topic).await {
                Ok(None) => "sns:Publish",
                Ok(Some(problem)) => return Route::Broken(problem),
                Err(error) => return Route::Unknown(format!("its way through {topic}"), error),
            },
        };
        match self.role_problem(role, action, target).await {
            Ok(Some(problem)) => return Route::Broken(problem),
            Ok(None) => {}
            Err(error) => self.unchecked_roles.push((role.into(), error)),
        }
        Route::Arrives
    }

    async fn role_problem(&self, arn: &str, action: &str, target: &str) -> Result<Option<String>, AwsError> {
        let iam = Iam::new(self.sdk);
        let role = match iam.role(arn.rsplit('/').next().unwrap_or_default()).await {
            Err(error) if error.code == "NoSuchEntity" => return Ok(Some(format!("has a role that is gone, {arn}"))),
            other => other?,
        };
        let trust = percent_encoding::percent_decode_str(&role.assume_role_policy_document).decode_utf8_lossy();
        let trust: Value = serde_json::from_str(&trust).unwrap_or_default();
        if !statements::allows(&trust, "autoscaling.amazonaws.com", "sts:AssumeRole", None) {
            return Ok(Some(format!("has a role that does not trust autoscaling.amazonaws.com, {arn}")));
        }
        if self.queue(target).is_some_and(|queue| statements::allows(&queue.policy, arn, action, None)) {
            return Ok(None);
        }
        let region = target.split(':').nth(3).unwrap_or_default();
        let answers = iam.simulate(arn, &[action], &[target.into()], region).await?;
        // The simulator misjudges service control policies that have conditions.
        let is_denied = answers.iter().any(|answer| !answer.is_allowed() && !answer.is_denied_by_organisation());
        Ok(is_denied.then(|| format!("has a role that may not call {action} on its target, {arn}")))
    }

    async fn topic_problem(&self, topic: &str) -> Result<Option<String>, AwsError> {
        let endpoints = subscribers(self.sdk, topic).await?;
        let Some(queue) = endpoints.iter().find_map(|endpoint| self.queue(endpoint)) else {
            return Ok(Some(format!("writes to a topic that none of ebbtide's queues subscribes to, {topic}")));
        };
        let is_barred =
            queue.is_read && !statements::allows(&queue.policy, "sns.amazonaws.com", "sqs:SendMessage", Some(topic));
        Ok(is_barred.then(|| format!("writes to a topic that {}'s policy does not let in, {topic}", queue.name())))
    }
}

/// The endpoints of a topic's confirmed subscriptions.
async fn subscribers(sdk: &SdkConfig, topic: &str) -> Result<Vec<String>, AwsError> {
    #[derive(Deserialize)]
    struct Reply {
        #[serde(rename = "ListSubscriptionsByTopicResult")]
        page: Page,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Page {
        #[serde(default)]
        subscriptions: List<Subscription>,
        next_token: Option<String>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Subscription {
        subscription_arn: String,
        endpoint: String,
    }
    let (sns, mut endpoints, mut token) = (Client::new(sdk, SNS), Vec::new(), None);
    loop {
        let page = match sns.call("ListSubscriptionsByTopic", json!({"TopicArn": topic, "NextToken": token})).await {
            Ok(Reply { page }) => page,
            Err(error) if error.code == "NotFound" => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };
        let confirmed = page.subscriptions.items.into_iter().filter(|it| it.subscription_arn.starts_with("arn:"));
        endpoints.extend(confirmed.map(|subscription| subscription.endpoint));
        token = page.next_token.filter(|next| !next.is_empty() && Some(next) != token.as_ref());
        if token.is_none() {
            return Ok(endpoints);
        }
    }
}
