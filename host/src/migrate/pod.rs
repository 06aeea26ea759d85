//! Where a peer's pods ran and with which credentials, as values of our chart.

use serde_json::{Map, Value, json};

use super::fields::{Fields, entries, items, text};
use super::{Translation, names_a_peer};

pub const NO_WINDOWS: &str = "the agent does not run on Windows; cover those nodes with a queue (`ebbtide enroll`)";

/// Fields of a pod that the chart sets in its own way, or that the API server fills in.
const IRRELEVANT_TO_POD: &[&str] = &[
    "automountServiceAccountToken",
    "enableServiceLinks",
    "restartPolicy",
    "serviceAccount",
    "serviceAccountName",
    "terminationGracePeriodSeconds",
];
/// Fields of a container that describe the peer's program.
const IRRELEVANT_TO_CONTAINER: &[&str] = &[
    "image",
    "imagePullPolicy",
    "livenessProbe",
    "name",
    "ports",
    "readinessProbe",
    "startupProbe",
    "terminationMessagePath",
    "terminationMessagePolicy",
];
/// Security settings that the chart's own are at least as strict as.
const USUAL_SECURITY: &[&str] = &[
    "allowPrivilegeEscalation",
    "capabilities",
    "fsGroup",
    "readOnlyRootFilesystem",
    "runAsGroup",
    "runAsNonRoot",
    "runAsUser",
    "seccompProfile",
];
/// How the keys of labels and annotations begin that tools keep for themselves.
const BOOKKEEPING: &[&str] = &[
    "addon.kops.k8s.io/",
    "app.kubernetes.io/",
    "checksum/",
    "helm.sh/",
    "kops.k8s.io/",
    "kubectl.kubernetes.io/",
    "meta.helm.sh/",
];

/// Labels or annotations, without those that would make our objects pass for the peer's.
fn foreign(map: &Value) -> Map<String, Value> {
    let is_own = |key: &str, value: &str| {
        BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix)) || key.ends_with("app") && names_a_peer(value)
    };
    let pairs = entries(map).map(|(key, value)| (key.clone(), text(value)));
    pairs.filter(|(key, value)| !is_own(key, value)).map(|(key, value)| (key, value.into())).collect()
}

fn set(target: &mut Value, key: &str, value: Value) {
    if !super::fields::is_blank(&value) {
        target[key] = value;
    }
}

pub fn carry_account(annotations: &Value, out: &mut Translation) {
    let mut annotations = foreign(annotations);
    // One with a placeholder in it stays an annotation, which the chart takes as it is.
    let key = "eks.amazonaws.com/role-arn";
    let role = annotations.get(key).map(text).filter(|role| role.starts_with("arn:") && !role.contains(['$', '{']));
    if let Some(role) = role {
        annotations.remove(key);
        out.chart["serviceAccount"]["roleArn"] = role.into();
    }
    if !annotations.is_empty() {
        out.chart["serviceAccount"]["annotations"] = annotations.into();
    }
    if !out.has_agents() {
        let advice = "must allow what `ebbtide iam-policy` prints. With IRSA it must trust ebbtide's own ServiceAccount \
                      (set serviceAccount.roleArn); with Pod Identity, that needs an association of its own";
        out.note("IAM role", advice);
    }
}

pub fn carry_monitor(labels: &Value, interval: &Value, out: &mut Translation) {
    let monitor = &mut out.chart["monitoring"]["serviceMonitor"];
    *monitor = json!({"enabled": true, "labels": foreign(labels)});
    set(monitor, "interval", interval.clone());
    out.note("metrics", "have other names, so dashboards and alerts need changing: see docs/guides/migrate.md");
}

/// Takes a pod template whose only container is the peer's, with its variables and arguments taken out.
pub fn carry(mut template: Value, replicas: &Value, out: &mut Translation) {
    let mut annotations = foreign(&template["metadata"]["annotations"]);
    if let Some(port) = annotations.get_mut("prometheus.io/port") {
        *port = json!("8080");
    }
    let labels = foreign(&template["metadata"]["labels"]);
    set(&mut out.chart, "podLabels", labels.into());
    set(&mut out.chart, "podAnnotations", annotations.into());

    let mut pod = Fields::new("", template["spec"].take());
    let mut container = Fields::new("", pod.take("containers")[0].take());
    set(&mut out.chart, "imagePullSecrets", pod.take("imagePullSecrets"));
    placement(&mut pod, out);
    network(&mut pod, replicas, out);
    volumes(&pod.take("volumes"), &container.take("volumeMounts"), out);
    container.name("resources", "they were sized for another program; the chart's `resources` sets ebbtide's", out);
    pod.name("initContainers", "add them with a post-renderer", out);
    if pod.take("schedulerName").as_str().is_some_and(|name| name != "default-scheduler") {
        out.note("schedulerName", "not carried over; set it with a post-renderer");
    }
    for mut security in [pod.child("securityContext"), container.child("securityContext")] {
        security.skip(USUAL_SECURITY);
        security.finish(out);
    }
    pod.skip(IRRELEVANT_TO_POD);
    container.skip(IRRELEVANT_TO_CONTAINER);
    pod.finish(out);
    container.finish(out);
}

fn placement(pod: &mut Fields, out: &mut Translation) {
    let mut affinity = pod.child("affinity");
    let spread = "the chart spreads its own replicas, and takes `affinity` and `topologySpreadConstraints`";
    affinity.name("podAntiAffinity", spread, out);
    pod.name("topologySpreadConstraints", spread, out);
    let (has_agents, tolerations) = (out.has_agents(), pod.take("tolerations"));
    // A DaemonSet's placement decides which nodes are covered, and so belongs to the agents.
    let target = if has_agents { &mut out.chart["agent"] } else { &mut out.chart };
    let selector = entries(&pod.take("nodeSelector")).map(|(key, value)| (key.clone(), text(value).into())).collect();
    set(target, "nodeSelector", Value::Object(selector));
    set(target, "priorityClassName", pod.take("priorityClassName"));
    if has_agents || !tolerations.is_null() {
        target["tolerations"] = items(&tolerations).into();
    }
    for kind in ["nodeAffinity", "podAffinity"] {
        match affinity.take(kind) {
            Value::Null => {}
            rules => target["affinity"][kind] = rules,
        }
    }
    affinity.finish(out);
}

fn network(pod: &mut Fields, replicas: &Value, out: &mut Translation) {
    let (on_host, policy) = (pod.take("hostNetwork") == true, pod.take("dnsPolicy"));
    // Names are looked up by the daemon, which calls AWS and the webhooks.
    set(&mut out.chart, "dnsConfig", pod.take("dnsConfig"));
    if policy != "ClusterFirst" && (!out.has_agents() || policy == "None") {
        set(&mut out.chart, "dnsPolicy", policy);
    }
    let replicas = text(replicas).parse::<u64>().ok();
    if out.has_agents() {
        out.chart["agent"]["hostNetwork"] = json!(on_host);
        // The API server's address is all that agents need of the daemon's variables.
        let address = items(&out.chart["extraEnv"]).iter().filter(|it| text(&it["name"]).starts_with("KUBERNETES_"));
        let address = address.cloned().collect();
        set(&mut out.chart["agent"], "extraEnv", address);
    } else if on_host {
        out.chart["hostNetwork"] = json!(true);
        // Each needs a node of its own, and there may be only one.
        out.chart["replicas"] = json!(replicas.unwrap_or(1).max(1));
        out.note("hostNetwork", "is carried over, so each replica needs port 8080 of its node; see server.listen");
    } else if let Some(replicas) = replicas.filter(|replicas| *replicas > 2) {
        out.chart["replicas"] = json!(replicas);
    }
}

/// Volumes hold certificates and credentials, which the daemon reads from the same paths.
fn volumes(volumes: &Value, mounts: &Value, out: &mut Translation) {
    // The chart has a volume of that name.
    let renamed = |object: &Value| {
        let mut object = object.clone();
        if object["name"] == "config" {
            object["name"] = json!("migrated-config");
        }
        object
    };
    // The handler reads the uptime to notice a reboot, for which we have the Node's boot id.
    let mounts: Vec<_> = items(mounts).iter().filter(|mount| mount["mountPath"] != "/proc/uptime").collect();
    let names: std::collections::HashSet<_> = mounts.iter().map(|mount| mount["name"].as_str()).collect();
    let used = items(volumes).iter().filter(|volume| names.contains(&volume["name"].as_str()));
    set(&mut out.chart, "extraVolumes", used.map(renamed).collect());
    set(&mut out.chart, "extraVolumeMounts", mounts.into_iter().map(renamed).collect());
}
