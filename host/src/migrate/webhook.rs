//! aws-node-termination-handler's webhook, as an action.

use anyhow::Result;
use serde_json::{Value, json};

use super::Translation;
use super::options::{Given, Options};
use crate::actions::config::Action;

const ACTION: &str = "notify";

/// For a webhook without a template that can be used: chat services want a `text`.
const FALLBACK: &str =
    r#"{"text": "{{ .Kind }}: node {{ .NodeName }} ({{ .InstanceID }}) at {{ .StartTime }}, event {{ .EventID }}"}"#;

/// The handler's fields, and the expressions that give the same.
const FIELDS: &[(&str, &str)] = &[
    ("AccountId", "notice.account"),
    ("AutoScalingGroupName", "instance.group"),
    ("AvailabilityZone", "instance.zone"),
    ("Description", "notice.kind ~ ' notice for ' ~ instance.id"),
    ("EndTime", "notice.windowEnd"),
    ("EventID", "notice.key"),
    ("InstanceID", "instance.id"),
    ("InstanceType", "instance.type"),
    // Receivers match on these words.
    (
        "Kind",
        "{'spot': 'SPOT_ITN', 'maintenance': 'SCHEDULED_EVENT', 'rebalance': 'REBALANCE_RECOMMENDATION', \
         'termination-hook': 'ASG_LIFECYCLE', 'stopping': 'STATE_CHANGE', 'terminated': 'STATE_CHANGE'}[notice.kind] \
         or notice.kind",
    ),
    ("LocalHostname", "instance.privateDns or node.labels['kubernetes.io/hostname']"),
    ("LocalIP", "instance.privateIp"),
    ("NodeName", "node.name"),
    ("Pods", "pods | map(attribute='name') | join(' ')"),
    ("ProviderID", "'aws:///' ~ (instance.zone or '') ~ '/' ~ instance.id"),
    ("Region", "notice.region or node.labels['topology.kubernetes.io/region']"),
    ("StartTime", "notice.deadline or notice.time"),
    ("State", "notice.details.state"),
];

/// Fields that the handler took from instance metadata, and what becomes of each where there are only agents.
const FROM_METADATA: &[(&str, &str)] = &[
    ("AccountId", "is posted empty; write the account's id into the action's body"),
    ("LocalHostname", "is the Node's hostname label, unless aws.enabled lets the daemon ask EC2"),
    ("LocalIP", "is posted empty, unless aws.enabled lets the daemon ask EC2"),
    ("Region", "is the Node's region label, and empty if it has none"),
];

/// A Go template of plain `{{ .Field }}` references, as ours. The error is the first tag that is anything else.
fn template(source: &str) -> Result<String, String> {
    // These open a tag here, and are plain text in Go.
    let literal = |text: &str| text.replace("{%", "{{ '{%' }}").replace("{#", "{{ '{#' }}");
    let mut parts = source.split("{{");
    let mut out = literal(parts.next().unwrap_or_default());
    for part in parts {
        let (tag, rest) = part.split_once("}}").ok_or("a tag that is not closed")?;
        let name = tag.trim_matches('-').trim().strip_prefix('.');
        let (_, ours) =
            FIELDS.iter().find(|(field, _)| Some(*field) == name).ok_or_else(|| format!("{{{{{tag}}}}}"))?;
        let trim = |wanted: bool| if wanted { "-" } else { "" };
        out += &format!("{{{{{} {ours} {}}}}}{}", trim(tag.starts_with('-')), trim(tag.ends_with('-')), literal(rest));
    }
    Ok(out)
}

/// JSON with the line breaks inside its strings escaped. Chat services take them raw, and so templates have them.
fn with_escaped_breaks(source: &str) -> String {
    let (mut out, mut in_string, mut is_escaped) = (String::new(), false, false);
    let is_json = source.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
    for c in source.chars() {
        match c {
            '\n' | '\r' | '\t' if in_string && is_json => out.extend(c.escape_default()),
            _ => out.push(c),
        }
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
    }
    out
}

/// A value as it stands, or from the Secret that held it, by way of a variable.
fn secret(variable: &str, value: Value, from: Option<Value>, out: &mut Translation) -> Value {
    let Some(from) = from else { return value };
    out.add_env(json!({"name": variable, "valueFrom": from}));
    json!({"env": variable})
}

fn note_metadata_fields(source: &str, out: &mut Translation) {
    for (field, outcome) in FROM_METADATA {
        if out.has_agents() && source.contains(&format!(".{field}")) {
            out.note(&format!("{{{{ .{field} }}}}"), outcome);
        }
    }
}

pub(super) fn translate(options: &mut Options, out: &mut Translation) -> Result<()> {
    let mut url = options.take("webhook-url");
    let is_url = |text: &str| url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if let Some(given) = url.take_if(|given| given.from.is_none() && !is_url(&given.text())) {
        out.note(
            &given.name,
            "is no URL, so no webhook is set up; if it is a placeholder, fill it in and migrate again",
        );
    }
    let Some(Given { value: url, from, .. }) = url else {
        // Without a URL, the handler does not read these either.
        for name in ["webhook-proxy", "webhook-headers", "webhook-template"] {
            options.take(name);
        }
        return Ok(());
    };
    let mut action = json!({"type": "webhook", "url": secret("WEBHOOK_URL", url, from, out)});
    if let Some(proxy) = options.take("webhook-proxy") {
        action["proxy"] = secret("WEBHOOK_PROXY", proxy.value, proxy.from, out);
    }
    if let Some(given) = options.take("webhook-headers") {
        match serde_json::from_str::<Value>(&given.text()) {
            Ok(headers) if headers.is_object() => action["headers"] = headers,
            _ => out.note(&given.name, "not carried over, because it is not a JSON object in the input"),
        }
    }

    let stand_in = "so a plain text message takes its place";
    action["body"] = json!(template(FALLBACK).map_err(anyhow::Error::msg)?);
    if let Some(given) = options.take("webhook-template") {
        let mut own = action.clone();
        let missing = || "is not in the input (pass its ConfigMap too)".to_owned();
        let tried = given.value.as_str().ok_or_else(missing).and_then(|source| {
            own["body"] = json!(
                template(&with_escaped_breaks(source))
                    .map_err(|tag| format!("has {tag}, which cannot be translated"))?
            );
            let parsed: Action = serde_json::from_value(own.clone()).map_err(|error| error.to_string())?;
            // A flaw in any other key is reported with the whole config.
            parsed.check().or_else(|(key, reason)| if key == "body" { Err(reason) } else { Ok(()) })
        });
        match tried {
            Ok(()) => {
                action = own;
                note_metadata_fields(&given.text(), out);
            }
            Err(reason) => out.note(&given.name, &format!("{reason}, {stand_in}")),
        }
    }
    out.note("webhook", "ids, times and descriptions are in ebbtide's form, and a failed call is tried again");
    if action["body"].as_str().is_some_and(|body| body.contains("{ pods |") || body.contains("- pods |")) {
        out.note("{{ .Pods }}", "lists the pods that are left; to list them all, run the webhook at pre-drain");
    }
    out.config["actions"][ACTION] = action;
    // The handler posts after each drain, whether or not it worked.
    out.settings["run"][ACTION] = json!({"stage": "post-drain", "action": ACTION});
    // It also posts after a mere cordon, which has no such stage.
    let kinds = out.settings.get("notice").and_then(|notice| notice.as_object()).into_iter().flatten();
    let cordoned: Vec<_> =
        kinds.filter(|(_, rules)| rules["action"] == "cordon").map(|(kind, _)| kind.clone()).collect();
    if !cordoned.is_empty() {
        out.settings["run"]["notify-cordon"] = json!({"stage": "done", "action": ACTION, "notices": cordoned});
    }
    out.settings["run"]["notify-failure"] = json!({"stage": "failed", "action": ACTION});
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_becomes_an_expression_that_the_daemon_accepts() {
        for (field, _) in FIELDS {
            let body = template(&format!(r#"{{"text": "{{% {{# {{{{.{field}}}}}"}}"#)).unwrap();
            let action = json!({"type": "webhook", "url": "https://example.com/", "body": body});
            assert_eq!(serde_json::from_value::<Action>(action).unwrap().check(), Ok(()), "{field}");
        }
    }

    #[test]
    fn trimming_is_kept_and_logic_is_refused_by_name() {
        assert_eq!(template("a {{- .NodeName -}} b").unwrap(), "a {{- node.name -}} b");
        assert_eq!(template("{{ .NodeName | upper }}").unwrap_err(), "{{ .NodeName | upper }}");
        assert_eq!(template("{{ .PublicIP }}").unwrap_err(), "{{ .PublicIP }}");
        assert!(template("{{ .NodeName").is_err());
    }
}
