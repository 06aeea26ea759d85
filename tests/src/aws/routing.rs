//! EventBridge's rules and SNS's subscriptions, as far as `doctor` reads them. They deliver nothing: see `Route`.

use serde_json::{Value, json};

use super::wire::{Reply, Request, refuse};
use super::{Aws, QUEUE, State, notices, sqs};

pub(super) struct Rule {
    pattern: Value,
    state: &'static str,
}

impl State {
    pub(super) fn routing(&self, request: &Request) -> Reply {
        match request.action.as_str() {
            "ListRuleNamesByTarget" => {
                let names = self.rules.keys().filter(|_| request.text("TargetArn") == sqs::arn(QUEUE));
                Ok(json!({"RuleNames": names.collect::<Vec<_>>()}))
            }
            "DescribeRule" => match self.rules.get(request.text("Name")) {
                Some(Rule { pattern, state }) => Ok(json!({"EventPattern": pattern.to_string(), "State": state})),
                None => refuse("ResourceNotFoundException", "no such rule"),
            },
            "ListTargetsByRule" => Ok(json!({"Targets": [{"Id": "1", "Arn": sqs::arn(QUEUE)}]})),
            "ListSubscriptionsByTopic" => {
                let topic = request.text("TopicArn");
                let queues = self.queues.keys().filter(|queue| notices::topic_arn(queue) == topic);
                let subscription =
                    |queue: &String| json!({"SubscriptionArn": format!("{topic}:1"), "Endpoint": sqs::arn(queue)});
                Ok(json!({"Subscriptions": queues.map(subscription).collect::<Vec<_>>()}))
            }
            _ => request.unsupported(),
        }
    }
}

impl Aws {
    /// Makes or replaces a rule whose target is the usual queue, in a state such as `ENABLED`.
    pub fn put_rule(&self, name: &str, pattern: Value, state: &'static str) {
        self.state().rules.insert(name.into(), Rule { pattern, state });
    }
}
