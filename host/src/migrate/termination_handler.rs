//! aws-node-termination-handler's options, and what they mean here.

use anyhow::Result;
use serde_json::json;

use super::options::Options;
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

const DEFAULT_TAG: &str = "aws-node-termination-handler/managed";
/// The bundled policy's `drain_timeout` for a termination hook.
const USUAL_TIMEOUT: u64 = 1800;
/// What `heartbeat-until` becomes when only `heartbeat-interval` is set.
const LONGEST_HOOK: u64 = 172_800;
/// The bundled policy's `ahead` for maintenance.
const AHEAD: u64 = 3600;

/// Options that ebbtide has no need of: the name, the handler's default, and why. One left at its default is not named.
const NEEDLESS: &[(&str, &str, &str)] = &[
    ("workers", "10", "urgent drains all run at once; max_parallel sets a limit"),
    ("kube-api-qps", "5", "calls are paced by the API server's answers"),
    ("kube-api-burst", "10", "calls are paced by the API server's answers"),
    ("sqs-msg-visibility-timeout-sec", "20", "a message is deleted as soon as it is recorded"),
    ("delete-sqs-msg-if-node-not-found", "false", "the hook of an instance with no Node is answered after join_wait"),
    ("use-provider-id", "false", "Nodes are matched by providerID first"),
    ("use-apiserver-cache", "false", "pods are watched"),
    ("metadata-tries", "3", "the agent asks again every second"),
    ("uptime-from-file", "/proc/uptime", "a reboot shows in the Node's boot id"),
    ("emit-kubernetes-events", "false", "Events are always written, with other reasons: see docs/guides/migrate.md"),
    ("log-format-version", "1", "log lines are in ebbtide's own words"),
    ("enable-prometheus-server", "false", "/metrics is always served, with other names: see docs/guides/migrate.md"),
    ("prometheus-server-port", "9092", "/metrics is on port 8080, or wherever server.listen says"),
    ("probes-server-port", "8080", "probes are on port 8080, or wherever server.listen says"),
];

/// Options that only tell the handler where it runs and how it is probed.
const IRRELEVANT: &[&str] =
    &["node-name", "pod-name", "pod-namespace", "enable-probes-server", "probes-server-endpoint"];

pub(super) fn translate(options: &mut Options, out: &mut Translation) -> Result<()> {
    let queue_mode = options.flag("enable-sqs-termination-draining")? == Some(true);
    source(queue_mode, options, out)?;
    notices(queue_mode, options, out)?;
    timeouts(queue_mode, options, out)?;
    drains(options, out)?;
    webhook::translate(options, out)?;
    differences(queue_mode, out);

    if options.flag("dry-run")? == Some(true) {
        out.config["dry_run"] = json!(true);
    }
    if options.flag("json-logging")? == Some(true) {
        out.config["log"]["format"] = json!("json");
    }
    if let Some(level) = options.text("log-level")? {
        out.config["log"]["level"] = json!(level.to_lowercase());
    }
    for (name, default, reason) in NEEDLESS {
        if let Some(given) = options.take(name).filter(|given| given.text() != *default) {
            out.note(&given.name, &format!("not needed: {reason}"));
        }
    }
    for name in IRRELEVANT {
        options.take(name);
    }
    Ok(())
}

/// An option that has an older name. The handler reads that one only if the newer is not set.
fn renamed<T>(new: Option<T>, old: Option<T>, names: [&str; 2], out: &mut Translation) -> Option<T> {
    if new.is_none() && old.is_some() {
        let [new, old] = names;
        out.note(old, &format!("is carried over, though a handler that its chart also gives {new} ignores it"));
    }
    new.or(old)
}

fn source(queue_mode: bool, options: &mut Options, out: &mut Translation) -> Result<()> {
    // One that comes from `valueFrom` counts as missing, so that --queue-url can supply it.
    let url = options.take("queue-url").filter(|given| given.from.is_none()).map(|given| given.text());
    let (region, endpoint) = (options.text("aws-region")?, options.text("aws-endpoint")?);
    let metadata = options.text("metadata-url")?.or(options.text("instance-metadata-url")?);
    let (checks, tags) =
        (["check-tag-before-draining", "check-asg-tag-before-draining"], ["managed-tag", "managed-asg-tag"]);
    let (check, old_check) = (options.flag(checks[0])?, options.flag(checks[1])?);
    let (tag, old_tag) = (options.text(tags[0])?, options.text(tags[1])?);
    if !queue_mode {
        out.chart["agent"]["enabled"] = json!(true);
        if let Some(url) = metadata {
            out.chart["agent"]["extraArgs"] = json!([format!("--endpoint={url}")]);
        }
        if url.is_some() {
            let advice = "not carried over, because the input does not switch queue mode on; if another file of values \
                          does, pass both";
            out.note("queue-url", advice);
        }
        out.note("agents", "only report; the chart's Deployment drains, so it needs a node that stays");
        return Ok(());
    }
    // A placeholder that some other tool fills in counts as missing too.
    if let Some(url) = url.filter(|url| !url.contains(['$', '{', '<'])) {
        out.config["queue"] = json!([{"url": url}]);
    }
    if let Some(region) = region {
        out.config["aws"]["region"] = json!(region);
    }
    if let Some(endpoint) = endpoint {
        out.add_env(json!({"name": "AWS_ENDPOINT_URL", "value": endpoint}));
    }
    if renamed(check, old_check.filter(|check| !check), checks, out) != Some(false) {
        let tag = renamed(tag, old_tag.filter(|tag| tag != DEFAULT_TAG), tags, out);
        out.settings["required_tag"] = json!(tag.as_deref().unwrap_or(DEFAULT_TAG));
    }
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

/// The handler gives each attempt `node-termination-grace-period`, and makes attempts for as long as the hook lasts.
fn timeouts(queue_mode: bool, options: &mut Options, out: &mut Translation) -> Result<()> {
    let attempt = options.seconds("node-termination-grace-period")?.filter(|attempt| *attempt > USUAL_TIMEOUT);
    let (interval, until) = (options.seconds("heartbeat-interval")?, options.seconds("heartbeat-until")?);
    let kept_alive = until.or(interval.map(|_| LONGEST_HOOK)).filter(|_| queue_mode);
    let timeout = attempt.max(kept_alive);
    if let Some(timeout) = timeout {
        out.settings["notice"]["termination-hook"]["drain_timeout"] = seconds(timeout);
    }
    if let Some(ahead) = attempt.filter(|attempt| !queue_mode && *attempt > AHEAD) {
        out.settings["notice"]["maintenance"]["ahead"] = seconds(ahead);
    }
    let before = match kept_alive {
        Some(_) => "for as long as heartbeat-until allowed",
        None => "each node-termination-grace-period until the hook timed out",
    };
    let ours = timeout.map_or("30m".into(), |timeout| super::fields::text(&seconds(timeout)));
    let now =
        format!("ebbtide keeps the hook alive, and ends the drain after notice.termination-hook.drain_timeout, {ours}");
    out.note("timeouts", &format!("on a scale-in the handler tried again {before}; {now}"));
    Ok(())
}

fn drains(options: &mut Options, out: &mut Translation) -> Result<()> {
    let (old_grace, grace) = (options.seconds("grace-period")?, options.seconds("pod-termination-grace-period")?);
    if let Some(grace) = grace.or(old_grace) {
        out.settings["notice"]["all"]["pod_grace"] = seconds(grace);
    }
    if options.seconds("complete-lifecycle-action-delay-seconds")?.is_some_and(|delay| delay > 0) {
        let text = "not carried over; the hook is held until volumes have detached and targets have drained";
        out.note("complete-lifecycle-action-delay-seconds", text);
    }
    if options.flag("enable-out-of-service-taint")? == Some(true) {
        out.settings["out_of_service"] = json!(true);
        out.note("enable-out-of-service-taint", "the taint now waits until EC2 says that the instance is down");
    }
    if options.flag("exclude-from-load-balancers")? != Some(true) {
        out.note("exclude-from-load-balancers", "was off, but ebbtide adds the label unless `exclude = false` is set");
    }
    let fixed = [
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

/// What differs whatever the options are.
fn differences(queue_mode: bool, out: &mut Translation) {
    out.note_shared_differences();
    out.settings["leave_karpenter"] = json!(false);
    let karpenter = "its nodes are drained, as the handler did; if it has an interruption queue of its own, remove \
                     `leave_karpenter = false`";
    out.note("Karpenter", karpenter);
    let budgets = "a pod that its budget still blocks is deleted gracefully just before the instance goes, unless \
                   `bypass_budgets = false` is set";
    out.note("budgets", budgets);
    out.note("Nodes", "are deleted once their instance has terminated, unless `delete_node = \"never\"` is set");
    let action = |kind: &str| out.settings["notice"][kind]["action"].as_str().map(String::from);
    let (maintenance, rebalance) = (action("maintenance").as_deref() != Some("ignore"), action("rebalance").is_some());
    if maintenance {
        let before = if queue_mode { "as soon as it was announced" } else { "node-termination-grace-period ahead" };
        let now = "ebbtide starts notice.maintenance.ahead (by default 1h) before it, one node at a time";
        out.note("maintenance", &format!("the handler drained {before}; {now}"));
    }
    if rebalance {
        out.note(
            "rebalance",
            "recommendations are followed for a tenth of the nodes (max_share), and for 30m (expire_after)",
        );
    }
    if maintenance || rebalance {
        let ceiling = "rebalancing and reboots wait while a fifth of the nodes are out of service, unlike before";
        out.note("max_out_of_service", ceiling);
    }
    if queue_mode {
        out.note("hooks", "name yours in the config's `hooks` if a group has several, or if one is a launch hook");
        out.note("load balancers", "ebbtide also takes nodes out of these, with the rights in `ebbtide iam-policy`");
    }
}
