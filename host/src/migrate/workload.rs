//! A peer's Deployment or DaemonSet.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::environment::Environment;
use super::fields::{items, text};
use super::objects::{Objects, title};
use super::options::Options;
use super::{Translation, lifecycle_manager, names_a_peer, pod, termination_handler};

fn identity(container: &Value) -> String {
    ["name", "image", "command"].map(|part| container[part].to_string()).concat()
}

fn peer_container(workload: &Value) -> Option<usize> {
    let containers = items(&workload["spec"]["template"]["spec"]["containers"]);
    containers.iter().position(|container| names_a_peer(&identity(container)))
}

/// The one workload that runs a peer, if there is any.
pub fn find<'a>(objects: &'a Objects, out: &mut Translation) -> Result<Option<&'a Value>> {
    let found =
        objects.take(|it| (it["kind"] == "Deployment" || it["kind"] == "DaemonSet") && peer_container(it).is_some());
    let on_windows = |it: &&Value| it["spec"]["template"]["spec"]["nodeSelector"]["kubernetes.io/os"] == "windows";
    let (windows, linux): (Vec<_>, Vec<_>) = found.into_iter().partition(on_windows);
    if let Some(workload) = windows.first() {
        out.note(&title(workload), pod::NO_WINDOWS);
    }
    match linux.as_slice() {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        _ => bail!("holds {} workloads to migrate: pass one at a time", linux.len()),
    }
}

pub fn translate(workload: &Value, objects: &Objects, out: &mut Translation) -> Result<()> {
    let mut template = workload["spec"]["template"].clone();
    let mut containers = items(&template["spec"]["containers"]).to_vec();
    let mut container = containers.remove(peer_container(workload).unwrap_or_default());
    for sidecar in &containers {
        out.note(&format!("container {}", text(&sidecar["name"])), "not carried over; add it with a post-renderer");
    }
    let is_manager = identity(&container).contains("lifecycle-manager");
    let mut environment = Environment::new(&container["envFrom"].take(), &container["env"].take(), objects, out)?;
    let args = environment.command_line(&container["command"].take(), &container["args"].take())?;
    let mut options = Options::default();
    if is_manager {
        // Its flags cannot be given as variables, so one that looks like a flag must not be taken for it.
        let mut variables = Options::default();
        environment.drop_referenced();
        environment.sort_into(&mut variables, out);
        variables.take("AWS_REGION");
        variables.finish(out);
        options.add_flags(&args, out);
        lifecycle_manager::translate(&mut options, out)?;
    } else {
        environment.sort_into(&mut options, out);
        // After the variables, because flags win.
        options.add_flags(&args, out);
        read_template_file(&mut options, &mut container, &template["spec"]["volumes"], objects);
        termination_handler::translate(&mut options, out)?;
        if out.has_agents() && workload["kind"] == "Deployment" {
            bail!("is a Deployment, yet nothing in the input sets ENABLE_SQS_TERMINATION_DRAINING: write it under env");
        }
    }
    options.finish(out);

    let account = objects.named("ServiceAccount", &template["spec"]["serviceAccountName"]);
    pod::carry_account(account.map_or(&Value::Null, |account| &account["metadata"]["annotations"]), out);
    template["spec"]["containers"] = json!([container]);
    if let Some(labels) = template.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        labels.retain(|key, _| workload["spec"]["selector"]["matchLabels"].get(key).is_none());
    }
    pod::carry(template, &workload["spec"]["replicas"], out);
    Ok(())
}

/// Turns `webhook-template-file` into `webhook-template`, and drops the mount that held it.
fn read_template_file(options: &mut Options, container: &mut Value, volumes: &Value, objects: &Objects) {
    let Some(file) = options.take("webhook-template-file") else { return };
    let (path, mut mounts) = (file.text(), items(&container["volumeMounts"]).to_vec());
    let holder = mounts.iter().position(|mount| path.starts_with(&text(&mount["mountPath"])));
    let template = holder.map(|at| mounts.remove(at)).and_then(|mount| {
        let volume = items(volumes).iter().find(|volume| volume["name"] == mount["name"])?;
        let key = mount["subPath"].as_str().or(path.rsplit('/').next())?;
        objects.config_text(&volume["configMap"]["name"], key)
    });
    container["volumeMounts"] = mounts.into();
    options.add("WEBHOOK_TEMPLATE", template.into(), template.is_none().then(|| json!({"file": path})));
}
