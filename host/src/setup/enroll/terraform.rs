//! An enrolment as a Terraform module.

use ebbtide_text::escape_json;
use serde_json::{Value, json};

use super::*;
use crate::config::Config;
use crate::setup::iam;

const QUEUE_ARN: &str = "aws_sqs_queue.ebbtide.arn";

/// The longest `name_prefix` of a role.
const PREFIX_LIMIT: usize = 38;

/// A string that HCL takes literally.
fn quote(text: &str) -> String {
    escape_json(&json!(text).to_string()).replace("${", "$${").replace("%{", "%%{")
}

/// JSON is an HCL expression, in whose strings references are filled in.
fn encoded(value: &Value) -> String {
    format!("jsonencode({value:#})").replace('\n', "\n  ").replace("\": ", "\" : ")
}

fn reference(path: &str) -> Value {
    format!("${{{path}}}").into()
}

/// Laid out as `terraform fmt` would: one-line values are aligned, and the others follow. One in braces is a block.
fn resource(kind: &str, name: &str, attributes: &[(&str, String)]) -> String {
    let (short, long): (Vec<_>, Vec<_>) = attributes.iter().partition(|(_, value)| !value.contains('\n'));
    let width = short.iter().map(|(key, _)| key.len()).max().unwrap_or_default();
    let lines = short.iter().map(|(key, value)| format!("  {key:width$} = {value}\n"));
    let equals = |value: &str| if value.starts_with('{') { "" } else { "= " };
    let body: String =
        lines.chain(long.iter().map(|(key, value)| format!("  {key} {}{value}\n", equals(value)))).collect();
    format!("resource \"{kind}\" \"{name}\" {{\n{body}}}\n")
}

/// What `ebbtide iam-policy --doctor` prints for a config with only this queue.
fn daemon_policy() -> String {
    let mut config = Config::default();
    config.aws.enabled = Some(true);
    let mut grants = vec![iam::queue_grant(vec![format!("${{{QUEUE_ARN}}}")])];
    grants.extend(iam::grants_in(&config, &["*".into()], "${data.aws_partition.ebbtide.partition}"));
    grants.push(iam::doctor_grant());
    let attributes = [
        ("count", "length(aws_iam_role.ebbtide_daemon)".into()),
        ("name", quote("ebbtide")),
        ("role", "aws_iam_role.ebbtide_daemon[0].name".into()),
        ("policy", encoded(&iam::policy(&grants))),
    ];
    resource("aws_iam_role_policy", "ebbtide_daemon", &attributes)
}

impl Enrolment {
    /// The module, as HCL. Every name starts with `ebbtide`, so that the file also fits into another module.
    pub fn terraform(&self) -> String {
        let queue = [
            ("name", quote(&self.queue)),
            ("sqs_managed_sse_enabled", "true".into()),
            ("message_retention_seconds", RETENTION_SECONDS.to_string()),
        ];
        let names: Vec<_> = self.groups.iter().map(|group| quote(group)).collect();
        let groups = format!(
            "variable \"ebbtide_groups\" {{\n  description = \"The Auto Scaling groups that get a termination hook\"\n  \
             type        = list(string)\n  default     = [{}]\n}}\n",
            names.join(", ")
        );
        let mut blocks = vec![groups, resource("aws_sqs_queue", "ebbtide", &queue)];
        let mut rule_arns = Vec::new();
        for rule in self.rules() {
            let id = format!("ebbtide_{}", rule.id);
            let path = format!("aws_cloudwatch_event_rule.{id}");
            let attributes = [("name", quote(&rule.name)), ("event_pattern", encoded(&rule.pattern))];
            blocks.push(resource("aws_cloudwatch_event_rule", &id, &attributes));
            let target = [("rule", format!("{path}.name")), ("target_id", quote("ebbtide")), ("arn", QUEUE_ARN.into())];
            blocks.push(resource("aws_cloudwatch_event_target", &id, &target));
            rule_arns.push(reference(&format!("{path}.arn")));
        }
        if self.events {
            let policy = document(queue_statement(reference(QUEUE_ARN), rule_arns));
            let attributes = [("queue_url", "aws_sqs_queue.ebbtide.url".into()), ("policy", encoded(&policy))];
            blocks.push(resource("aws_sqs_queue_policy", "ebbtide", &attributes));
        }
        blocks.extend(self.terraform_hooks());
        blocks.push("output \"ebbtide_queue_url\" {\n  value = aws_sqs_queue.ebbtide.url\n}\n".into());
        blocks.extend([include_str!("daemon_role.tf").into(), daemon_policy()]);
        blocks.join("\n")
    }

    fn terraform_hooks(&self) -> [String; 3] {
        let prefix = format!("{}-", &self.role[..self.role.floor_char_boundary(PREFIX_LIMIT - 1)]);
        let mut role = vec![
            self.chosen_role().map_or(("name_prefix", quote(&prefix)), |name| ("name", quote(name))),
            ("description", quote(ROLE_DESCRIPTION)),
            ("assume_role_policy", encoded(&trust_policy())),
        ];
        if self.chosen_role().is_none() {
            // A role that an earlier module made under a fixed name stays.
            role.push(("lifecycle", "{\n    ignore_changes = [name, name_prefix]\n  }".into()));
        }
        let policy = [
            ("name", quote(&self.queue)),
            ("role", "aws_iam_role.ebbtide_hooks.name".into()),
            ("policy", encoded(&role_policy(reference(QUEUE_ARN)))),
        ];
        let hook = [
            ("for_each", "toset(var.ebbtide_groups)".into()),
            ("autoscaling_group_name", "each.value".into()),
            ("name", quote(&self.hook)),
            ("lifecycle_transition", quote(groups::TERMINATING)),
            ("heartbeat_timeout", self.heartbeat_seconds.to_string()),
            ("default_result", quote(DEFAULT_RESULT)),
            ("notification_target_arn", QUEUE_ARN.into()),
            ("role_arn", "aws_iam_role.ebbtide_hooks.arn".into()),
            // Auto Scaling sends a test message when the hook is made.
            ("depends_on", "[aws_iam_role_policy.ebbtide_hooks]".into()),
        ];
        [
            resource("aws_iam_role", "ebbtide_hooks", &role),
            resource("aws_iam_role_policy", "ebbtide_hooks", &policy),
            resource("aws_autoscaling_lifecycle_hook", "ebbtide", &hook),
        ]
    }
}
