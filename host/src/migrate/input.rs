//! Reads a peer's Helm values or manifest into one list of options.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{Translation, lifecycle_manager, termination_handler};
use crate::text::brief;

/// Pod settings that have the same name and shape in a pod spec, in the peer's chart and in ours.
const PLACEMENT: &[&str] = &["nodeSelector", "tolerations", "priorityClassName", "imagePullSecrets"];

/// One option, as it was written.
#[derive(Clone, Debug)]
pub struct Given {
    pub name: String,
    pub value: Value,
    /// The `valueFrom` of a variable whose value is kept elsewhere.
    pub from: Option<Value>,
}

impl Given {
    pub fn text(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), String::from)
    }
}

/// Options that have not been dealt with yet. `queueURL`, `QUEUE_URL` and `--queue-url` are the same one.
#[derive(Default)]
pub struct Options(BTreeMap<String, Given>);

fn key(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}

fn is_blank(value: &Value) -> bool {
    [json!(null), json!(""), json!([])].contains(value)
        || value.as_object().is_some_and(|map| map.values().all(is_blank))
}

impl Options {
    /// Charts render an unset option as an empty one, which therefore counts as not given.
    fn add(&mut self, name: &str, value: Value, from: Option<Value>) {
        if from.is_some() || !is_blank(&value) {
            self.0.insert(key(name), Given { name: name.into(), value, from });
        }
    }

    pub fn take(&mut self, name: &str) -> Option<Given> {
        self.0.remove(&key(name))
    }

    /// An option's text. A value that is kept elsewhere cannot be translated, and guessing would change what is drained.
    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        let Some(given) = self.take(name) else { return Ok(None) };
        anyhow::ensure!(given.from.is_none(), "{} comes from valueFrom: write its value into the input", given.name);
        Ok(Some(given.text()))
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.text(name)?.map(|text| go_bool(&text).map_err(|reason| anyhow::anyhow!("{name}: {reason}"))).transpose()
    }

    pub fn number(&mut self, name: &str) -> Result<Option<i32>> {
        let parse =
            |text: String| text.parse().with_context(|| format!("{name}: `{}` is no whole number", brief(&text, 40)));
        self.text(name)?.map(parse).transpose()
    }

    /// Go's flags: `--name=value`, `--name value`, or `--name` alone for true, with one dash or two.
    fn add_flags(&mut self, args: &[String]) {
        let is_flag = |arg: &str| arg.starts_with('-') && arg.parse::<i64>().is_err();
        let mut args = args.iter().peekable();
        while let Some(arg) = args.next() {
            if is_flag(arg) {
                let (name, value) = arg
                    .split_once('=')
                    .unwrap_or_else(|| (arg, args.next_if(|next| !is_flag(next)).map_or("true", String::as_str)));
                self.add(name, value.into(), None);
            }
        }
    }

    /// Variables that any AWS or HTTP client reads go to our pod as they are; the others are options.
    fn add_env(&mut self, variables: &Value, out: &mut Translation) {
        for variable in variables.as_array().into_iter().flatten() {
            let name = variable["name"].as_str().unwrap_or_default();
            let general = name.starts_with("AWS_") && !["AWS_REGION", "AWS_ENDPOINT"].contains(&name);
            if general || ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].contains(&name.to_ascii_uppercase().as_str()) {
                out.add_env(variable.clone());
            } else if variable["valueFrom"]["fieldRef"].is_null() {
                self.add(name, variable["value"].clone(), variable.get("valueFrom").cloned());
            }
        }
    }

    /// Lists whatever nothing has taken.
    fn finish(self, out: &mut Translation) {
        let names: Vec<_> = self.0.values().map(|given| brief(&given.name, 100)).collect();
        if !names.is_empty() {
            out.notes.push(format!("not carried over: {}", names.join(", ")));
        }
    }
}

/// The spellings that Go's `strconv.ParseBool` takes.
pub fn go_bool(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err(format!("`{}` is neither true nor false", brief(text, 40))),
    }
}

/// Translates YAML or JSON: the termination handler's Helm values, or manifests that hold either peer's workload.
pub fn read(text: &str) -> Result<Translation> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}')).map_err(|error| {
        // Only the first line: the others quote the input, which may hold secrets.
        anyhow::anyhow!("is not YAML: {}", brief(error.to_string().lines().next().unwrap_or_default(), 300))
    })?;
    let objects =
        documents.iter().flat_map(|it| it["items"].as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    let objects: Vec<_> = objects.filter(|object| object["kind"].is_string()).collect();
    let (mut options, mut out) = (Options::default(), Translation::default());
    match documents.as_slice() {
        _ if !objects.is_empty() => manifests(&objects, &mut options, &mut out)?,
        [Value::Object(values)] => helm_values(values, &mut options, &mut out)?,
        // What `helm get values` prints for a release with none of its own.
        [] | [Value::Null] if text.trim() == "null" => helm_values(&Default::default(), &mut options, &mut out)?,
        _ => bail!("holds neither Helm values nor a manifest"),
    }
    options.finish(&mut out);
    Ok(out)
}

fn carry_placement(source: &Value, out: &mut Translation) {
    for name in PLACEMENT.iter().filter(|name| !is_blank(&source[name])) {
        // The agent's defaults put it on every node.
        if out.chart["agent"].is_null() || *name == "imagePullSecrets" {
            out.chart[name] = source[name].clone();
        } else {
            out.note(name, "not carried over; see the chart's agent values");
        }
    }
}

fn carry_role(annotations: &Value, out: &mut Translation) {
    if let Some(role) = annotations["eks.amazonaws.com/role-arn"].as_str() {
        out.chart["serviceAccount"]["roleArn"] = role.into();
        out.note("IAM role", "must trust ebbtide's ServiceAccount, and allow what `ebbtide iam-policy` prints");
    }
}

fn helm_values(values: &serde_json::Map<String, Value>, options: &mut Options, out: &mut Translation) -> Result<()> {
    let special = |name: &str| PLACEMENT.contains(&name) || ["extraEnv", "serviceAccount"].contains(&name);
    // The chart's default, which is not the program's.
    options.add("enableASGLifecycleDraining", true.into(), None);
    for (name, value) in values.iter().filter(|(name, _)| !special(name)) {
        options.add(name, value.clone(), None);
    }
    let values = Value::Object(values.clone());
    options.add_env(&values["extraEnv"], out);
    termination_handler::translate(options, out)?;
    carry_placement(&values, out);
    carry_role(&values["serviceAccount"]["annotations"], out);
    for name in ["podLabels", "podAnnotations"] {
        if let Some(given) = options.take(name) {
            out.chart[name] = given.value;
        }
    }
    for name in ["serviceMonitor", "podMonitor"] {
        if let Some(given) = options.take(name).filter(|given| given.value["create"] == true) {
            let labels = given.value.get("labels").filter(|labels| labels.is_object());
            out.chart["monitoring"]["serviceMonitor"] =
                json!({"enabled": true, "labels": labels.unwrap_or(&json!({}))});
        }
    }
    Ok(())
}

/// A container's command line, with `$(NAME)` filled in as the kubelet does.
fn command_line(container: &Value) -> Vec<String> {
    let words = ["command", "args"].into_iter().flat_map(|part| container[part].as_array().into_iter().flatten());
    let expand = |word: &Value| {
        let word = word.as_str().map_or_else(|| word.to_string(), String::from);
        container["env"].as_array().into_iter().flatten().fold(word, |word, variable| {
            match (variable["name"].as_str(), variable["value"].as_str()) {
                (Some(name), Some(value)) => word.replace(&format!("$({name})"), value),
                _ => word,
            }
        })
    };
    words.map(expand).collect()
}

fn manifests(objects: &[&Value], options: &mut Options, out: &mut Translation) -> Result<()> {
    let workloads = objects.iter().filter(|object| object["kind"] == "Deployment" || object["kind"] == "DaemonSet");
    // The handler's chart has a second DaemonSet for Windows, where ebbtide does not run.
    let pods = workloads.map(|workload| &workload["spec"]["template"]["spec"]);
    let pods = pods.filter(|pod| pod["nodeSelector"]["kubernetes.io/os"] != "windows");
    let containers = pods.flat_map(|pod| pod["containers"].as_array().into_iter().flatten().map(move |it| (pod, it)));
    let is = |container: &Value, peer: &str| {
        ["name", "image", "command"].iter().any(|part| container[part].to_string().contains(peer))
    };
    let peers: Vec<_> =
        containers.filter(|(_, it)| is(it, "lifecycle-manager") || is(it, "termination-handler")).collect();
    let (pod, container) = match peers.as_slice() {
        [only] => *only,
        [] => bail!("holds no Deployment or DaemonSet of lifecycle-manager or aws-node-termination-handler"),
        _ => bail!("holds {} workloads to migrate: pass one at a time", peers.len()),
    };
    let args = command_line(container);
    if let Some(word) = args.iter().find(|word| word.contains("$(") || word.contains(" --")) {
        let flag = brief(word.split(['=', ' ']).next().unwrap_or_default(), 60);
        bail!("the argument `{flag}…` needs a shell or a variable from elsewhere: write it out in the input");
    }
    options.add_env(&container["env"], out);
    // After the variables, because flags win.
    options.add_flags(&args);
    if is(container, "lifecycle-manager") {
        lifecycle_manager::translate(options, out)?;
    } else {
        termination_handler::translate(options, out)?;
    }
    carry_placement(pod, out);
    let accounts = objects.iter().filter(|object| object["kind"] == "ServiceAccount");
    for account in accounts.filter(|account| account["metadata"]["name"] == pod["serviceAccountName"]) {
        carry_role(&account["metadata"]["annotations"], out);
    }
    for (name, part) in [("envFrom", container), ("volumeMounts", container), ("affinity", pod)] {
        if !is_blank(&part[name]) {
            out.note(name, "not carried over");
        }
    }
    Ok(())
}
