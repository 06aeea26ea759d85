//! aws-node-termination-handler's options, and what they mean here.

use anyhow::Result;
use serde_json::json;

use super::input::Options;
use super::{Translation, seconds, webhook};

/// The kinds of notice that AWS sends, and the taint that the handler gives each.
const KINDS: &[(&str, Option<&str>)] = &[
    ("spot", Some("spot-itn")),
    ("maintenance", Some("scheduled-maintenance")),
    ("termination-hook", Some("asg-lifecycle-termination")),
    ("rebalance", Some("rebalance-recommendation")),
    ("capacity-reclaim", None),
    ("stopping", None),
    ("terminated", None),
];

/// Options that ebbtide has no need of, and why.
const NEEDLESS: &[(&[&str], &str)] = &[
    (&["workers", "kube-api-qps", "kube-api-burst"], "urgent drains all run at once; max_parallel sets a limit"),
    (&["heartbeat-interval", "heartbeat-until"], "hooks are always kept alive, for as long as the drain lasts"),
    (&["sqs-msg-visibility-timeout-sec"], "a message is deleted as soon as it is recorded"),
    (&["delete-sqs-msg-if-node-not-found"], "the hook of an instance with no Node is answered after join_wait"),
    (&["use-provider-id"], "Nodes are matched by providerID first"),
    (&["use-apiserver-cache"], "pods are watched"),
    (&["emit-kubernetes-events"], "Events are always written"),
    (&["enable-prometheus-server", "prometheus-server-port"], "/metrics is always served, on port 8080"),
    (&["enable-probes-server", "probes-server-port", "probes-server-endpoint"], "probes are on port 8080"),
];

pub(super) fn translate(options: &mut Options, out: &mut Translation) -> Result<()> {
    let queue_mode = options.flag("enable-sqs-termination-draining")? == Some(true);
    source(queue_mode, options, out)?;
    notices(queue_mode, options, out)?;
    drains(options, out)?;
    webhook::translate(options, out)?;

    if options.flag("dry-run")? == Some(true) {
        out.config["dry_run"] = json!(true);
    }
    if options.flag("json-logging")? == Some(true) {
        out.config["log"]["format"] = json!("json");
    }
    if let Some(level) = options.text("log-level")? {
        out.config["log"]["level"] = json!(level.to_lowercase());
    }
    for (names, reason) in NEEDLESS {
        let given: Vec<_> = names.iter().filter_map(|name| Some(options.take(name)?.name)).collect();
        if !given.is_empty() {
            out.note(&given.join(", "), &format!("not needed: {reason}"));
        }
    }
    Ok(())
}

fn source(queue_mode: bool, options: &mut Options, out: &mut Translation) -> Result<()> {
    // One that comes from `valueFrom` counts as missing, so that --queue-url can supply it.
    let url = options.take("queue-url").filter(|given| given.from.is_none()).map(|given| given.text());
    let region = options.text("aws-region")?;
    let checks = [options.flag("check-tag-before-draining")?, options.flag("check-asg-tag-before-draining")?];
    let tags = [options.text("managed-asg-tag")?, options.text("managed-tag")?];
    if !queue_mode {
        out.chart["agent"]["enabled"] = json!(true);
        if url.is_some() {
            out.note("queue-url", "not carried over, because the handler was not in queue mode");
        }
        return Ok(());
    }
    match url {
        Some(url) => out.config["queue"] = json!([{"url": url}]),
        None => out.note("queue-url", "is not in the input; give it with --queue-url"),
    }
    if let Some(region) = region {
        out.config["aws"]["region"] = json!(region);
    }
    if let Some(endpoint) = options.text("aws-endpoint")? {
        out.add_env(json!({"name": "AWS_ENDPOINT_URL", "value": endpoint}));
    }
    if !checks.contains(&Some(false)) {
        let tag = tags.into_iter().flatten().next();
        out.settings["required_tag"] = json!(tag.as_deref().unwrap_or("aws-node-termination-handler/managed"));
    }
    out.note("hooks", "name yours in the config's `hooks` if a group has several, or if one is a launch hook");
    out.note("load balancers", "ebbtide also takes nodes out of these, with the rights in `ebbtide iam-policy`");
    Ok(())
}

fn notices(queue_mode: bool, options: &mut Options, out: &mut Translation) -> Result<()> {
    // In queue mode the handler ignores these switches, and drains for whatever the queue holds.
    let mut on = |name, default| options.flag(name).map(|given| queue_mode || given.unwrap_or(default));
    let drained = [
        ("spot", on("enable-spot-interruption-draining", true)?),
        ("maintenance", on("enable-scheduled-event-draining", true)?),
        ("termination-hook", on("enable-asg-lifecycle-draining", false)?),
        ("rebalance", on("enable-rebalance-draining", false)?),
    ];
    let cordons_on_rebalance = on("enable-rebalance-monitoring", false)?;
    let cordon_only = options.flag("cordon-only")? == Some(true);
    let taints = options.flag("taint-node")? == Some(true);
    let effect = options.text("taint-effect")?.unwrap_or_else(|| "NoSchedule".into());

    for &(kind, taint) in KINDS {
        let action = match drained.contains(&(kind, false)) {
            true if kind == "rebalance" && cordons_on_rebalance => "cordon",
            true => "ignore",
            false if cordon_only => "cordon",
            false => "drain",
        };
        if action != if kind == "rebalance" { "ignore" } else { "drain" } {
            out.settings["notice"][kind]["action"] = json!(action);
        }
        if let Some(taint) = taint.filter(|_| taints && action != "ignore") {
            out.settings["notice"][kind]["taints"] = json!([format!("aws-node-termination-handler/{taint}:{effect}")]);
        }
    }
    if taints {
        out.note("taint-node", "the taints keep their keys and effect, but not the event's id as their value");
    }
    Ok(())
}

fn drains(options: &mut Options, out: &mut Translation) -> Result<()> {
    // Negative numbers mean "not set".
    let mut span = |name| options.number(name).map(|number| number.and_then(|number| u64::try_from(number).ok()));
    let (old_grace, grace) = (span("grace-period")?, span("pod-termination-grace-period")?);
    if let Some(grace) = grace.or(old_grace) {
        out.settings["notice"]["all"]["pod_grace"] = seconds(grace);
    }
    match span("node-termination-grace-period")? {
        // Nobody chose the handler's default, and here it would cut short drains that the handler tries again.
        Some(120) => out.note("node-termination-grace-period", "is the default, so ebbtide's drain_timeout applies"),
        Some(timeout) => out.settings["notice"]["termination-hook"]["drain_timeout"] = seconds(timeout),
        None => {}
    }
    if span("complete-lifecycle-action-delay-seconds")?.is_some_and(|delay| delay > 0) {
        let text = "not carried over; the hook is held until volumes have detached and targets have drained";
        out.note("complete-lifecycle-action-delay-seconds", text);
    }
    if options.flag("enable-out-of-service-taint")? == Some(true) {
        out.settings["out_of_service"] = json!(true);
        out.note("enable-out-of-service-taint", "the taint now waits until EC2 says that the instance is down");
    }
    let fixed = [
        ("exclude-from-load-balancers", "the label is added unless `exclude = false` is set"),
        ("ignore-daemon-sets", "a DaemonSet's pod never fails a drain"),
        ("delete-local-data", "pods with emptyDir volumes are evicted; annotate those that must not be"),
    ];
    for (name, instead) in fixed {
        if options.flag(name)? == Some(false) {
            out.note(name, &format!("false is not carried over; {instead}"));
        }
    }
    Ok(())
}
