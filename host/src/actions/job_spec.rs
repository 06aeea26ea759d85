//! The Job that a run creates.

use ebbtide_sdk::Duration;
use ebbtide_text::brief;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{EnvVar, NodeSelectorRequirement, PodSpec, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::config::{Action, Flaw, flaw};
use super::{Call, event, retry};

/// How long a Job that ebbtide did not delete is kept, so that its logs can be read.
const KEEP: Duration = Duration::hours(1);

/// Linux starts no process that has a variable of 128 KiB, counting its name.
const EVENT_BYTES: usize = 127 << 10;

/// The variables of a Job's containers, and where each is in the event.
const VARIABLES: &[(&str, &str)] = &[
    ("ID", "/id"),
    ("CLUSTER", "/cluster"),
    ("RUN", "/run"),
    ("STAGE", "/stage"),
    ("OUTCOME", "/outcome"),
    ("NOTICE", "/notice/kind"),
    ("DEADLINE", "/deadline"),
    ("NODE", "/node/name"),
    ("POD_NAMESPACE", "/pod/namespace"),
    ("POD", "/pod/name"),
    ("INSTANCE_ID", "/instance/id"),
    ("INSTANCE_TYPE", "/instance/type"),
    ("ZONE", "/instance/zone"),
    ("GROUP", "/instance/group"),
    ("PRIVATE_IP", "/instance/privateIp"),
];

/// The Job as the config describes it.
pub fn base(action: &Action) -> Result<Job, Flaw> {
    let manifest = match (&action.image, &action.template) {
        (Some(image), None) if !image.trim().is_empty() => json!({"spec": {"template": {"spec": {
            "serviceAccountName": action.service_account,
            "containers": [{"name": "action", "image": image, "command": action.command, "args": action.args}],
        }}}}),
        (None, Some(_)) if action.command.is_some() || action.args.is_some() || action.service_account.is_some() => {
            return Err(flaw("template", "is the whole Job, so command, args and service_account go inside it"));
        }
        (None, Some(yaml)) => serde_saphyr::from_str::<Value>(yaml).map_err(|error| {
            // The lines after the first quote the manifest, which may hold a secret.
            flaw("template", format!("is not YAML: {}", error.to_string().lines().next().unwrap_or_default()))
        })?,
        _ => return Err(flaw("image", "a job needs an image or a template, and not both")),
    };
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path<'_>| unknown = Some(path.to_string().replace("?.", ""));
    let job: Job = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(manifest, &mut note))
        .map_err(|error| flaw("template", format!("is not a Job: {error}")))?;
    if let Some(path) = unknown {
        return Err(flaw("template", format!("has a field that is not known: {path}")));
    }
    match job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()) {
        Some(pod) if !pod.containers.is_empty() => Ok(job),
        _ => Err(flaw("template", "needs spec.template.spec.containers")),
    }
}

/// The Job's name. The API server refuses a second Job of the same name, whichever replica asks.
pub fn name(call: &Call) -> String {
    // With the prefix and the hash, this stays within the 63 characters of a label's value.
    let run = call.name.chars().take(30).map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    format!("ebbtide-{}-{}", run.collect::<String>(), &call.id()[..16])
}

/// The Job for a call that has `left` to run.
pub fn build(mut job: Job, on_node: bool, call: &Call, left: Duration) -> Result<Job, String> {
    let labels = [("ebbtide.dev/instance".to_owned(), brief(&call.drain.instance_id, 63))];
    job.metadata.name = Some(name(call));
    (job.metadata.generate_name, job.metadata.namespace) = (None, None);
    job.metadata.labels.get_or_insert_default().extend(labels);
    job.metadata.annotations.get_or_insert_default().insert("ebbtide.dev/run".into(), call.name.clone());
    job.metadata.owner_references = Some(vec![OwnerReference {
        api_version: "ebbtide.dev/v1".into(),
        kind: "Drain".into(),
        name: call.drain.instance_id.clone(),
        uid: call.drain_uid.clone(),
        ..OwnerReference::default()
    }]);

    let spec = job.spec.get_or_insert_default();
    let seconds = i32::try_from(left.as_seconds() + 1).unwrap_or(i32::MAX);
    spec.backoff_limit.get_or_insert(retry::allowed(&call.run).try_into().unwrap_or(i32::MAX));
    spec.active_deadline_seconds = Some(spec.active_deadline_seconds.unwrap_or(i64::MAX).min(seconds.into()));
    // It must outlast the run, or a successor that was told nothing of it would create it again.
    let keep = spec.ttl_seconds_after_finished.unwrap_or(KEEP.as_seconds() as i32);
    spec.ttl_seconds_after_finished = Some(keep.max(seconds));

    let pod = spec.template.spec.get_or_insert_default();
    pod.restart_policy.get_or_insert_with(|| "Never".into());
    let variables = variables(call);
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        // First, so that the template's own variables can refer to them.
        container.env.get_or_insert_default().splice(..0, variables.clone());
        container.termination_message_policy.get_or_insert_with(|| "FallbackToLogsOnError".into());
    }
    let node = call.drain.node.as_ref().map(|node| node.name.as_str());
    if on_node {
        pod.node_name = Some(node.ok_or("the Job is to run on the node, but the instance has no Node")?.into());
        let everything = Toleration { operator: Some("Exists".into()), ..Toleration::default() };
        pod.tolerations.get_or_insert_default().push(everything);
        let annotations = spec.template.metadata.get_or_insert_default().annotations.get_or_insert_default();
        annotations.insert("ebbtide.dev/evict".into(), "false".into());
    } else {
        avoid_leaving_nodes(pod, node);
    }
    Ok(job)
}

fn variables(call: &Call) -> Vec<EnvVar> {
    let event = event::of(call);
    let field = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
    let fields = VARIABLES.iter().map(|(name, pointer)| (name.to_string(), field(pointer)));
    let params = call.run.params.iter().map(|(name, value)| {
        let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        (format!("PARAM_{name}"), value.clone())
    });
    let all = fields.chain(params).chain([("EVENT".into(), event::within(event.clone(), EVENT_BYTES))]);
    // The kubelet would expand `$(NAME)`, and reads `$$` as `$`.
    all.map(|(name, value)| EnvVar {
        name: format!("EBBTIDE_{name}"),
        value: Some(value.replace('$', "$$")),
        value_from: None,
    })
    .collect()
}

/// The drain's own node is named as well, since it has no label yet at the `received` stage.
fn avoid_leaving_nodes(pod: &mut PodSpec, node: Option<&str>) {
    let affinity = pod.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let terms =
        &mut affinity.required_during_scheduling_ignored_during_execution.get_or_insert_default().node_selector_terms;
    if terms.is_empty() {
        terms.push(Default::default());
    }
    let rule = |key: &str, operator: &str, values| NodeSelectorRequirement {
        key: key.into(),
        operator: operator.into(),
        values,
    };
    // A node need match only one term, so each gets the rules.
    for term in terms {
        term.match_expressions.get_or_insert_default().push(rule("ebbtide.dev/leaving", "DoesNotExist", None));
        if let Some(node) = node {
            term.match_fields.get_or_insert_default().push(rule("metadata.name", "NotIn", Some(vec![node.into()])));
        }
    }
}
