//! The calls to EventBridge that `enroll` and `doctor` make.

use aws_config::SdkConfig;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::AwsError;
use super::client::{Client, EVENTS};

const ENABLED: &str = "ENABLED";

pub struct Events(Client);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Rule {
    pub event_pattern: Option<String>,
    state: Option<String>,
}

impl Rule {
    pub fn is_enabled(&self) -> bool {
        matches!(self.state.as_deref(), Some(ENABLED | "ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS"))
    }
}

impl Events {
    pub fn new(sdk: &SdkConfig) -> Self {
        Self(Client::new(sdk, EVENTS))
    }

    pub async fn rule(&self, name: &str) -> Result<Rule, AwsError> {
        self.0.call("DescribeRule", json!({"Name": name})).await
    }

    /// The ARNs of a rule's targets.
    pub async fn targets(&self, rule: &str) -> Result<Vec<String>, AwsError> {
        let reply: Value = self.0.call("ListTargetsByRule", json!({"Rule": rule})).await?;
        Ok(items(&reply["Targets"]).filter_map(|target| target["Arn"].as_str()).map(String::from).collect())
    }

    /// The names of the rules that write to a target.
    pub async fn rules_of_target(&self, arn: &str) -> Result<Vec<String>, AwsError> {
        let reply: Value = self.0.call("ListRuleNamesByTarget", json!({"TargetArn": arn})).await?;
        Ok(items(&reply["RuleNames"]).filter_map(Value::as_str).map(String::from).collect())
    }

    /// Creates or replaces a rule, enabled.
    pub async fn put_rule(&self, name: &str, pattern: &Value) -> Result<(), AwsError> {
        let rule = json!({"Name": name, "EventPattern": pattern.to_string(), "State": ENABLED});
        self.0.call::<IgnoredAny>("PutRule", rule).await.map(drop)
    }

    pub async fn put_target(&self, rule: &str, id: &str, arn: &str) -> Result<(), AwsError> {
        let reply: Value =
            self.0.call("PutTargets", json!({"Rule": rule, "Targets": [{"Id": id, "Arn": arn}]})).await?;
        items(&reply["FailedEntries"]).next().map_or(Ok(()), |failure| {
            let text = |key: &str| failure[key].as_str().unwrap_or_default();
            Err(AwsError::new(text("ErrorCode"), text("ErrorMessage")))
        })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
