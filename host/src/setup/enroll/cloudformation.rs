//! An enrolment as a CloudFormation template.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::*;

fn arn(resource: &str) -> Value {
    json!({"Fn::GetAtt": [resource, "Arn"]})
}

impl Enrolment {
    /// The template, as JSON.
    pub fn cloudformation(&self) -> String {
        let mut resources = json!({"Queue": {"Type": "AWS::SQS::Queue", "Properties": {
            "QueueName": self.queue,
            "SqsManagedSseEnabled": true,
            "MessageRetentionPeriod": RETENTION_SECONDS,
        }}});
        let mut rule_arns = Vec::new();
        for rule in self.rules() {
            let id = format!("Rule{}", rule.id.to_uppercase());
            resources[&id] = json!({"Type": "AWS::Events::Rule", "Properties": {
                "Name": rule.name,
                "EventPattern": rule.pattern,
                "Targets": [{"Id": "ebbtide", "Arn": arn("Queue")}],
            }});
            rule_arns.push(arn(&id));
        }
        if self.events {
            resources["QueuePolicy"] = json!({"Type": "AWS::SQS::QueuePolicy", "Properties": {
                "Queues": [{"Ref": "Queue"}],
                "PolicyDocument": document(queue_statement(arn("Queue"), rule_arns)),
            }});
        }
        if !self.groups.is_empty() {
            resources["HookRole"] = json!({"Type": "AWS::IAM::Role", "Properties": {
                "Description": ROLE_DESCRIPTION,
                "AssumeRolePolicyDocument": trust_policy(),
                "Policies": [{"PolicyName": self.queue, "PolicyDocument": role_policy(arn("Queue"))}],
            }});
            if let Some(name) = self.chosen_role() {
                resources["HookRole"]["Properties"]["RoleName"] = name.into();
            }
        }
        for group in &self.groups {
            // By name and not by position, so that adding a group replaces no other group's hook.
            let id = format!("Hook{}", hex::encode(&Sha256::digest(group)[..6]));
            resources[id] = json!({"Type": "AWS::AutoScaling::LifecycleHook", "Properties": {
                "AutoScalingGroupName": group,
                "LifecycleHookName": self.hook,
                "LifecycleTransition": groups::TERMINATING,
                "HeartbeatTimeout": self.heartbeat_seconds,
                "DefaultResult": DEFAULT_RESULT,
                "NotificationTargetARN": arn("Queue"),
                "RoleARN": arn("HookRole"),
            }});
        }
        let template = json!({
            "AWSTemplateFormatVersion": "2010-09-09",
            "Description": "The queue, event rules and lifecycle hooks that ebbtide listens to",
            "Resources": resources,
            "Outputs": {"QueueUrl": {"Value": {"Ref": "Queue"}}},
        });
        ebbtide_text::escape_json(&format!("{template:#}\n"))
    }
}
