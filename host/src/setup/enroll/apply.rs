//! Makes AWS match an enrolment. Each step reads first and writes only what differs, so a second run changes nothing
//! and an interrupted one can be run again.

use std::time::Duration;

use anyhow::{Context, Result};
use aws_config::SdkConfig;
use aws_sdk_sqs::types::QueueAttributeName as Attribute;
use backon::{ConstantBuilder, Retryable};
use serde_json::{Value, json};

use super::*;
use crate::aws::events::Events;
use crate::aws::groups::EKS_HOOKS;
use crate::aws::iam::Iam;
use crate::aws::{AwsError, call};
use crate::setup::SQS_OWN_KEY;

/// IAM takes some seconds to make a new role usable; a minute is ample.
const ROLE_WAIT: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(3)).with_max_times(20);

/// Applies one enrolment.
pub struct Applier<'a> {
    pub sdk: &'a SdkConfig,
    pub wanted: &'a Enrolment,
    pub dry_run: bool,
    /// Whether a role or hook of the same name that was made for something else may be changed.
    pub overwrite: bool,
    /// Is told each step as it is taken.
    pub report: fn(&str),
}

/// Reads "there is no such thing" as `None`.
fn found<T>(result: Result<T, AwsError>) -> Result<Option<T>, AwsError> {
    let missing = ["NonExistentQueue", "QueueDoesNotExist", "ResourceNotFoundException", "NoSuchEntity"];
    match result {
        Err(error) if missing.iter().any(|code| error.code.ends_with(code)) => Ok(None),
        other => other.map(Some),
    }
}

fn parsed(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok()
}

/// A queue policy with our statement in it, and everyone else's untouched.
fn with_statement(policy: Option<&Value>, statement: Value) -> Value {
    let Some(mut policy) = policy.filter(|policy| policy.is_object()).cloned() else { return document(statement) };
    let mut statements = match policy["Statement"].take() {
        Value::Array(statements) => statements,
        Value::Null => Vec::new(),
        single => vec![single],
    };
    match statements.iter_mut().find(|other| other["Sid"] == statement["Sid"]) {
        Some(ours) => *ours = statement,
        None => statements.push(statement),
    }
    policy["Statement"] = statements.into();
    policy
}

impl Applier<'_> {
    /// Takes every step, and returns the queue's URL, unless a dry run has left the queue unmade.
    pub async fn run(&self) -> Result<Option<String>> {
        let identity = call("sts", aws_sdk_sts::Client::new(self.sdk).get_caller_identity().send()).await;
        let identity = identity.context("cannot tell which AWS account this is")?;
        let partition = identity.arn().and_then(|arn| arn.split(':').nth(1)).unwrap_or("aws");
        let account = identity.account().unwrap_or_default();
        let region = self.sdk.region().map(ToString::to_string).unwrap_or_default();
        let queue_arn = format!("arn:{partition}:sqs:{region}:{account}:{}", self.wanted.queue);
        let rules = self.wanted.rules();
        let rule_arn = |rule: &Rule| json!(format!("arn:{partition}:events:{region}:{account}:rule/{}", rule.name));

        let url = self.queue(&queue_arn, rules.iter().map(rule_arn).collect()).await?;
        let events = Events::new(self.sdk);
        for rule in &rules {
            self.rule(&events, rule, &queue_arn).await?;
        }
        if !self.wanted.groups.is_empty() {
            let role_arn = self.role(&queue_arn).await?;
            let role_arn =
                role_arn.unwrap_or_else(|| format!("arn:{partition}:iam::{account}:role/{}", self.wanted.role));
            for group in &self.wanted.groups {
                self.hook(group, &queue_arn, &role_arn).await?;
            }
        }
        Ok(url)
    }

    /// Makes a change unless `current` is `Some(true)`: there, and as wanted. Returns the change's result, if made.
    async fn ensure<T>(
        &self,
        what: &str,
        current: Option<bool>,
        change: impl Future<Output = Result<T, AwsError>>,
    ) -> Result<Option<T>> {
        let what = brief(what, 600);
        let verb = if current.is_some() { "update" } else { "create" };
        let (word, result) = match current {
            Some(true) => ("unchanged".into(), None),
            _ if self.dry_run => (format!("would {verb}"), None),
            _ => (format!("{verb}d"), Some(change.await.with_context(|| format!("cannot {verb} {what}"))?)),
        };
        (self.report)(&format!("{word:12} {what}"));
        Ok(result)
    }

    async fn queue(&self, arn: &str, rule_arns: Vec<Value>) -> Result<Option<String>> {
        let (sqs, name) = (aws_sdk_sqs::Client::new(self.sdk), &self.wanted.queue);
        let what = format!("queue {name}");
        let unreadable = || format!("cannot read {what}");
        let url = found(call("sqs", sqs.get_queue_url().queue_name(name).send()).await).with_context(unreadable)?;
        let url = url.and_then(|reply| reply.queue_url);
        let mut current = std::collections::HashMap::new();
        if let Some(url) = &url {
            let read = sqs.get_queue_attributes().queue_url(url).attribute_names(Attribute::All).send();
            current = call("sqs", read).await.with_context(unreadable)?.attributes.unwrap_or_default();
        }

        let mut changes = std::collections::HashMap::new();
        let key = current.get(&Attribute::KmsMasterKeyId).map(String::as_str).unwrap_or_default();
        anyhow::ensure!(
            !(self.wanted.events && key.ends_with(SQS_OWN_KEY)),
            "{what} is encrypted with {SQS_OWN_KEY}, so EventBridge could not write to it: encrypt it with SSE-SQS, or \
             with a KMS key of your own"
        );
        if key.is_empty() && current.get(&Attribute::SqsManagedSseEnabled).is_none_or(|on| on != "true") {
            changes.insert(Attribute::SqsManagedSseEnabled, "true".to_owned());
        }
        if self.wanted.events {
            let policy = current.get(&Attribute::Policy).and_then(|policy| parsed(policy));
            let wanted = with_statement(policy.as_ref(), queue_statement(json!(arn), rule_arns));
            if policy.as_ref() != Some(&wanted) {
                changes.insert(Attribute::Policy, wanted.to_string());
            }
        }
        let Some(url) = url else {
            changes.insert(Attribute::MessageRetentionPeriod, RETENTION_SECONDS.to_string());
            let create = sqs.create_queue().queue_name(name).set_attributes(Some(changes)).send();
            return Ok(self.ensure(&what, None, call("sqs", create)).await?.and_then(|reply| reply.queue_url));
        };
        let same = changes.is_empty();
        let update = sqs.set_queue_attributes().queue_url(&url).set_attributes(Some(changes)).send();
        self.ensure(&what, Some(same), call("sqs", update)).await?;
        Ok(Some(url))
    }

    async fn rule(&self, events: &Events, rule: &Rule, queue_arn: &str) -> Result<()> {
        let name = &rule.name;
        let what = format!("rule {name}");
        let unreadable = || format!("cannot read {what}");
        let mut same = None;
        if let Some(current) = found(events.rule(name).await).with_context(unreadable)? {
            same = Some(
                current.event_pattern.as_deref().and_then(parsed).as_ref() == Some(&rule.pattern)
                    && current.is_enabled()
                    && events.targets(name).await.with_context(unreadable)?.iter().any(|arn| arn == queue_arn),
            );
        }
        let change = async {
            events.put_rule(name, &rule.pattern).await?;
            events.put_target(name, "ebbtide", queue_arn).await
        };
        self.ensure(&what, same, change).await.map(drop)
    }

    /// Returns the ARN of a role that was there already, since it may have a path.
    async fn role(&self, queue_arn: &str) -> Result<Option<String>> {
        let (iam, name) = (Iam::new(self.sdk), &self.wanted.role);
        let what = format!("role {name}");
        let unreadable = || format!("cannot read {what}");
        let role = found(iam.role(name).await).with_context(unreadable)?;
        // Named after the queue, so that several queues can share a role.
        let (mut policy_name, policy) = (self.wanted.queue.clone(), role_policy(json!(queue_arn)));
        let mut same = None;
        if let Some(role) = &role {
            let read = async |policy_name: &str| {
                let text = found(iam.role_policy(name, policy_name).await).with_context(unreadable)?;
                anyhow::Ok(text.as_deref().and_then(parsed))
            };
            let mut current = read(&policy_name).await?;
            // Roles are global, so the plain name may serve a queue of the same name in another region.
            let served = current.as_ref().and_then(|policy| policy["Statement"][0]["Resource"].as_str());
            if served.is_some_and(|arn| arn != queue_arn && arn.contains(":sqs:")) {
                policy_name = format!("{policy_name}-{}", queue_arn.split(':').nth(3).unwrap_or_default());
                current = read(&policy_name).await?;
            }
            same = Some(current.as_ref() == Some(&policy));
            anyhow::ensure!(
                same == Some(true) || self.overwrite || role.description.as_deref() == Some(ROLE_DESCRIPTION),
                "{what} was not made by ebbtide: pass --overwrite to let it write to the queue, or name another with \
                 --notification-role-name"
            );
        }
        let change = async {
            if role.is_none() {
                iam.create_role(name, ROLE_DESCRIPTION, &trust_policy()).await?;
            }
            iam.put_role_policy(name, &policy_name, &policy).await
        };
        self.ensure(&what, same, change).await?;
        Ok(role.map(|role| role.arn))
    }

    async fn hook(&self, group: &str, queue_arn: &str, role_arn: &str) -> Result<()> {
        let client = aws_sdk_autoscaling::Client::new(self.sdk);
        let hooks = groups::hooks(&client, group).await;
        let hooks = hooks.with_context(|| format!("cannot read the hooks of {}", brief(group, 255)))?;
        // A hook that already writes to this queue is kept under its name: a second would only repeat its notices.
        let aimed = hooks.iter().find(|hook| hook.notification_target_arn() == Some(queue_arn));
        let current = aimed.or_else(|| hooks.iter().find(|hook| hook.lifecycle_hook_name() == Some(&self.wanted.hook)));
        let name = current.and_then(|hook| hook.lifecycle_hook_name()).unwrap_or(&self.wanted.hook);
        let what = format!("hook {name} on {group}");
        anyhow::ensure!(
            aimed.is_some() || current.is_none() || self.overwrite,
            "{} does not write to this queue: pass --overwrite to take it over, or choose another --hook-name",
            brief(&what, 600)
        );
        let heartbeat = i32::from(self.wanted.heartbeat_seconds);
        let same = current.map(|hook| {
            aimed.is_some() && hook.role_arn() == Some(role_arn) && hook.heartbeat_timeout() == Some(heartbeat)
        });
        let put = client
            .put_lifecycle_hook()
            .auto_scaling_group_name(group)
            .lifecycle_hook_name(name)
            .lifecycle_transition(groups::TERMINATING)
            .heartbeat_timeout(heartbeat)
            .default_result(current.and_then(|hook| hook.default_result()).unwrap_or(DEFAULT_RESULT))
            .notification_target_arn(queue_arn)
            .role_arn(role_arn);
        let change = (|| call("autoscaling", put.clone().send()))
            .retry(ROLE_WAIT)
            .when(|error| error.message.contains("Unable to publish test message"));
        self.ensure(&what, same, change).await?;

        let others = hooks.iter().filter(|hook| hook.notification_target_arn().is_none());
        for other in others.filter_map(|hook| hook.lifecycle_hook_name()) {
            if other != name && !EKS_HOOKS.contains(&other) {
                let note = format!("{group} also has the hook {other}: if nothing else answers it, delete it");
                (self.report)(&format!("{:12} {}", "note", brief(&note, 600)));
            }
        }
        Ok(())
    }
}
