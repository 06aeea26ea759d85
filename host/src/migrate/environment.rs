//! A container's variables and command line, worked out as the kubelet does.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use ebbtide_text::brief;
use serde_json::{Value, json};

use super::Translation;
use super::fields::{entries, items, text};
use super::objects::Objects;
use super::options::Options;

/// The most text that `$(NAME)` and ConfigMaps may add in all. Linux allows a program about as much.
const MAX_EXPANSION: usize = 2 << 20;

/// A container's variables.
pub struct Environment {
    /// In the order of their definitions. A value that the input holds is filled in.
    variables: Vec<Value>,
    /// The latest value of each, or `None` if it is kept elsewhere.
    values: BTreeMap<String, Option<String>>,
    /// Those that another variable or an argument refers to.
    referenced: BTreeSet<String>,
    added: usize,
}

/// Whether any AWS, HTTP or TLS client reads the variable, so that it means the same to ebbtide.
fn is_general(name: &str) -> bool {
    let shared = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"];
    name.starts_with("AWS_") && !["AWS_REGION", "AWS_ENDPOINT"].contains(&name)
        || name.starts_with("KUBERNETES_SERVICE_")
        || shared.contains(&name.to_ascii_uppercase().as_str())
}

impl Environment {
    pub fn new(env_from: &Value, env: &Value, objects: &Objects, out: &mut Translation) -> Result<Self> {
        let mut this = Self { variables: Vec::new(), values: BTreeMap::new(), referenced: BTreeSet::new(), added: 0 };
        for source in items(env_from) {
            let Some(map) = objects.named("ConfigMap", &source["configMapRef"]["name"]) else {
                let name = source["configMapRef"]["name"].as_str().or(source["secretRef"]["name"].as_str());
                let advice = "its variables are not in the input, and may change what is drained: write them under env";
                out.note(&format!("envFrom {}", name.unwrap_or_default()), advice);
                continue;
            };
            for (key, value) in entries(&map["data"]) {
                let (name, value) = (format!("{}{key}", source["prefix"].as_str().unwrap_or_default()), text(value));
                this.count(name.len() + value.len())?;
                this.define(&name, Ok(value));
            }
        }
        for variable in items(env) {
            let (name, from) = (variable["name"].as_str().unwrap_or_default(), &variable["valueFrom"]);
            let reference = &from["configMapKeyRef"];
            let value = match reference["key"].as_str().and_then(|key| objects.config_text(&reference["name"], key)) {
                Some(value) => this.count(value.len()).map(|()| Ok(value.into()))?,
                None if !from.is_null() => Err(from.clone()),
                None if variable["value"].is_null() => Ok(String::new()),
                None => {
                    let (value, missing) = this.expand(&text(&variable["value"]))?;
                    if let Some(missing) = missing {
                        out.note(name, &format!("holds $({missing}), whose value is not in the input; fill it in"));
                    }
                    Ok(value)
                }
            };
            this.define(name, value);
        }
        Ok(this)
    }

    /// Takes a value, or else the `valueFrom` that says where it is kept.
    fn define(&mut self, name: &str, value: Result<String, Value>) {
        self.variables.push(match &value {
            Ok(value) => json!({"name": name, "value": value}),
            Err(from) => json!({"name": name, "valueFrom": from}),
        });
        self.values.insert(name.into(), value.ok());
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.added += bytes;
        anyhow::ensure!(self.added <= MAX_EXPANSION, "its variables expand past the limit of {MAX_EXPANSION} bytes");
        Ok(())
    }

    /// The text with each `$(NAME)` filled in, and the first name that could not be.
    fn expand(&mut self, mut rest: &str) -> Result<(String, Option<String>)> {
        let (mut expanded, mut missing) = (String::new(), None);
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let Some(reference) = after.strip_prefix('(') else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            let Some((name, after)) = reference.split_once(')') else {
                return Ok((format!("{expanded}${after}"), missing));
            };
            match self.values.get(name).cloned().flatten() {
                Some(value) => {
                    self.count(value.len())?;
                    self.referenced.insert(name.into());
                    expanded += &value;
                }
                None => {
                    expanded += &format!("$({name})");
                    missing.get_or_insert_with(|| name.to_owned());
                }
            }
            rest = after;
        }
        Ok((expanded + rest, missing))
    }

    /// The words of `command` and `args`.
    pub fn command_line(&mut self, command: &Value, args: &Value) -> Result<Vec<String>> {
        let mut words = Vec::new();
        for word in items(command).iter().chain(items(args)) {
            let (word, _) = self.expand(&text(word))?;
            if word.contains("$(") || word.contains(" --") {
                let flag = brief(word.split(['=', ' ']).next().unwrap_or_default(), 60);
                bail!("the argument `{flag}…` needs a shell or a variable from elsewhere: write it out in the input");
            }
            words.push(word);
        }
        Ok(words)
    }

    /// Hands the general variables on to our pods, and adds the others to `options`.
    pub fn sort_into(self, options: &mut Options, out: &mut Translation) {
        for variable in self.variables {
            let (name, from) = (variable["name"].as_str().unwrap_or_default(), variable.get("valueFrom"));
            let names_the_pod = ["NODE_NAME", "POD_NAME", "NAMESPACE"].contains(&name);
            if is_general(name) {
                out.add_env(variable);
            } else if !names_the_pod && from.is_none_or(|from| from["resourceFieldRef"].is_null()) {
                options.add(name, variable["value"].clone(), from.cloned());
            }
        }
    }

    /// Forgets the variables that only serve to fill in others, for a peer that reads none itself.
    pub fn drop_referenced(&mut self) {
        let name = |variable: &Value| text(&variable["name"]);
        self.variables.retain(|variable| is_general(&name(variable)) || !self.referenced.contains(&name(variable)));
    }
}
