//! The values of the handler's chart, turned into the options and the pod that the chart would make of them.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::environment::Environment;
use super::fields::{Fields, entries, text};
use super::objects::Objects;
use super::options::Options;
use super::{Translation, is_the_handler, listed, pod, termination_handler};

/// Values that become the handler's option of the same name, and that other charts do not have.
const OWN_OPTIONS: &[&str] = &[
    "checkASGTagBeforeDraining",
    "checkTagBeforeDraining",
    "completeLifecycleActionDelaySeconds",
    "cordonOnly",
    "deleteLocalData",
    "deleteSqsMsgIfNodeNotFound",
    "emitKubernetesEvents",
    "enableASGLifecycleDraining",
    "enableOutOfServiceTaint",
    "enableProbesServer",
    "enablePrometheusServer",
    "enableRebalanceDraining",
    "enableRebalanceMonitoring",
    "enableScheduledEventDraining",
    "enableSpotInterruptionDraining",
    "enableSqsTerminationDraining",
    "excludeFromLoadBalancers",
    "heartbeatUntil",
    "ignoreDaemonSets",
    "instanceMetadataURL",
    "kubernetesEventsExtraAnnotations",
    "logFormatVersion",
    "managedAsgTag",
    "managedTag",
    "metadataTries",
    "nodeTerminationGracePeriod",
    "podTerminationGracePeriod",
    "queueURL",
    "sqsMsgVisibilityTimeoutSec",
    "taintNode",
    "useProviderId",
    "webhookURLSecretName",
];

/// Likewise, but with names that any chart might use.
const COMMON_OPTIONS: &[&str] = &[
    "awsEndpoint",
    "awsRegion",
    "dryRun",
    "gracePeriod",
    "heartbeatInterval",
    "jsonLogging",
    "logLevel",
    "prometheusServerPort",
    "webhookHeaders",
    "webhookProxy",
    "webhookTemplate",
    "webhookURL",
    "workers",
];

/// Values that say how the handler itself is named, rolled out and probed.
const IRRELEVANT: &[&str] = &[
    "enabled",
    "fullnameOverride",
    "global",
    "nameOverride",
    "podDisruptionBudget",
    "probes",
    "procUptimeFile",
    "strategy",
    "terminationGracePeriodSeconds",
    "updateStrategy",
];

/// Values for the Windows DaemonSet, which the note on `targetNodeOs` covers.
const WINDOWS: &[&str] = &[
    "windowsAffinity",
    "windowsDnsPolicy",
    "windowsNodeSelector",
    "windowsPodAnnotations",
    "windowsPodLabels",
    "windowsTolerations",
];

/// Values that only the DaemonSet reads.
const DAEMON_SET: &[&str] = &[
    "daemonsetAffinity",
    "daemonsetNodeSelector",
    "daemonsetPriorityClassName",
    "daemonsetTolerations",
    "dnsPolicy",
    "linuxAffinity",
    "linuxDnsPolicy",
    "linuxNodeSelector",
    "linuxPodAnnotations",
    "linuxPodLabels",
    "linuxTolerations",
    "podMonitor",
    "targetNodeOs",
    "useHostNetwork",
];

/// The paths to maps that hold the handler's values. A wrapper chart has them under a key.
fn locate(values: &Value, path: &[String]) -> Vec<Vec<String>> {
    let below = |named_only: bool| -> Vec<_> {
        let maps = entries(values).filter(|(key, value)| value.is_object() && is_the_handler(key) == named_only);
        let maps = maps.filter(|(key, _)| !key.contains('/'));
        maps.flat_map(|(key, value)| locate(value, &[path, std::slice::from_ref(key)].concat())).collect()
    };
    let mut found = below(true);
    if found.is_empty() && !OWN_OPTIONS.iter().any(|key| values.get(key).is_some()) {
        found = below(false);
        if found.is_empty() && !path.last().is_some_and(|key| is_the_handler(key)) {
            return found;
        }
    }
    if found.is_empty() { vec![path.to_vec()] } else { found }
}

/// The handler's own values, from wherever they are. What surrounds them is named.
fn unwrap(mut values: Value, out: &mut Translation) -> Result<Value> {
    let path = match locate(&values, &[]).as_slice() {
        [] => return Ok(values),
        [only] => only.clone(),
        several => {
            let paths = listed(several.iter().map(|path| path.join("."))).unwrap_or_default();
            bail!("holds the handler's values in several places: pass one of {paths} at a time")
        }
    };
    let mut others = Vec::new();
    for key in &path {
        others.extend(entries(&values).map(|(other, _)| other.clone()).filter(|other| other != key));
        values = values[key].take();
    }
    if let Some(others) = listed(others) {
        out.note(&others, &format!("not read, because the handler's values are those under {}", path.join(".")));
    }
    Ok(values)
}

pub fn translate(values: Value, objects: &Objects, out: &mut Translation) -> Result<()> {
    let values = unwrap(values, out)?;
    if values["enabled"] == false {
        out.note("enabled", "is false, so the handler may not have been running at all");
    }
    let mut values = Fields::new("", values);
    let mut options = options(&mut values, objects, out)?;
    termination_handler::translate(&mut options, out)?;
    options.finish(out);

    let mut account = values.child("serviceAccount");
    pod::carry_account(&account.take("annotations"), out);
    account.skip(&["create", "name"]);
    account.finish(out);
    let mut rbac = values.child("rbac");
    if rbac.take("create") == false {
        out.note("rbac.create", "false is not carried over, because ebbtide needs other permissions than the handler");
    }
    rbac.skip(&["pspEnabled"]);
    rbac.finish(out);
    let mut monitor = values.child(if out.has_agents() { "podMonitor" } else { "serviceMonitor" });
    if monitor.take("create") == true {
        pod::carry_monitor(&monitor.take("labels"), &monitor.take("interval"), out);
        monitor.skip(&["sampleLimit"]);
        monitor.finish(out);
    }
    values.name("customLabels", "set podLabels, or label the objects with a post-renderer", out);
    let template = template(&mut values, out);
    pod::carry(template, &values.take("replicas"), out);
    values.skip(&[IRRELEVANT, WINDOWS, DAEMON_SET, &["serviceMonitor"]].concat());
    values.finish(out);
    Ok(())
}

fn options(values: &mut Fields, objects: &Objects, out: &mut Translation) -> Result<Options> {
    let mut options = Options::default();
    // The chart's default, which is not the program's.
    options.add("enableASGLifecycleDraining", true.into(), None);
    for name in OWN_OPTIONS.iter().chain(COMMON_OPTIONS) {
        options.add(name, values.take(name), None);
    }
    if let Some(secret) = options.text("webhookURLSecretName")? {
        options.add("webhookURL", Value::Null, Some(json!({"secretKeyRef": {"name": secret, "key": "webhookurl"}})));
    }
    let (map, key) = (values.take("webhookTemplateConfigMapName"), values.take("webhookTemplateConfigMapKey"));
    if !map.is_null() && !key.is_null() {
        let template = objects.config_text(&map, &text(&key));
        let missing = template.is_none().then(|| json!({"configMapKeyRef": {"name": map, "key": key}}));
        options.add("webhookTemplate", template.into(), missing);
    }
    for (name, variable) in [("awsAccessKeyID", "AWS_ACCESS_KEY_ID"), ("awsSecretAccessKey", "AWS_SECRET_ACCESS_KEY")] {
        match values.take(name) {
            Value::Null => {}
            value => out.add_env(json!({"name": variable, "value": text(&value)})),
        }
    }
    Environment::new(&Value::Null, &values.take("extraEnv"), objects, out)?.sort_into(&mut options, out);
    Ok(options)
}

/// The pod template that the chart would render, without what it sets by itself.
fn template(values: &mut Fields, out: &mut Translation) -> Value {
    let mut image = values.child("image");
    let mut metadata = json!({"labels": values.take("podLabels"), "annotations": values.take("podAnnotations")});
    let mut spec = json!({
        "imagePullSecrets": image.take("pullSecrets"),
        "securityContext": values.take("podSecurityContext"),
        "containers": [{"resources": values.take("resources"), "securityContext": values.take("securityContext")}],
    });
    for key in
        ["nodeSelector", "affinity", "tolerations", "priorityClassName", "topologySpreadConstraints", "dnsConfig"]
    {
        spec[key] = values.take(key);
    }
    if out.has_agents() {
        for (key, suffix) in
            [("nodeSelector", "NodeSelector"), ("affinity", "Affinity"), ("tolerations", "Tolerations")]
        {
            let layers =
                [values.take(&format!("linux{suffix}")), spec[key].take(), values.take(&format!("daemonset{suffix}"))];
            spec[key] = layers.into_iter().find(|layer| !layer.is_null()).unwrap_or_default();
        }
        if spec["tolerations"].is_null() {
            spec["tolerations"] = json!([{"operator": "Exists"}]);
        }
        spec["hostNetwork"] = json!(values.take("useHostNetwork") != false);
        spec["priorityClassName"] = values.take("daemonsetPriorityClassName");
        for (key, linux) in [("labels", "linuxPodLabels"), ("annotations", "linuxPodAnnotations")] {
            let both = entries(&metadata[key])
                .chain(entries(&values.take(linux)))
                .map(|(k, v)| (k.clone(), v.clone()))
                .collect();
            metadata[key] = Value::Object(both);
        }
        if text(&values.take("targetNodeOs")).to_lowercase().contains("windows") {
            out.note("targetNodeOs", pod::NO_WINDOWS);
        }
    }
    json!({"metadata": metadata, "spec": spec})
}
