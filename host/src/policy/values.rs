//! The Helm chart's values, read for the policies and the config that the chart would make of them.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use ebbtide_text::brief;
use ebbtide_text::toml_file::{Problem, TomlFile};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use url::Url;

use super::{Files, files};
use crate::config::Config;

/// Far more than a Helm release holds.
const MAX_BYTES: usize = 4 << 20;
pub const DEFAULT_SETTINGS: &str = "default.toml";
/// The keys that are read here. A file with none of them is some other file.
const KEYS: [&str; 4] = ["cluster", "config", "settings", "policies"];

/// Values files, each laid over those before it.
pub struct Values {
    name: String,
    merged: Value,
}

/// Whether a path's name says that it is a values file.
pub fn is_values_file(path: &Path) -> bool {
    let ending = path.extension().map(|it| it.to_string_lossy().to_lowercase());
    matches!(ending.as_deref(), Some("yaml" | "yml" | "json")) && !path.is_dir()
}

impl Values {
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut merged = json!({});
        for path in paths {
            let read = || crate::yaml::documents(&ebbtide_text::read_file(path, MAX_BYTES)?);
            for document in read().with_context(|| path.display().to_string())?.iter().filter(|it| !it.is_null()) {
                ensure!(document.is_object() && document["kind"].is_null(), "{}: holds no Helm values", path.display());
                // As in Helm, a null removes its key.
                json_patch::merge(&mut merged, document);
            }
        }
        let name = Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(" with ");
        let has_any = KEYS.iter().any(|key| !merged[key].is_null());
        ensure!(paths.is_empty() || has_any, "{name}: has none of the chart's values {}", KEYS.join(", "));
        Ok(Self { name, merged })
    }

    fn toml(&self, key: &str, value: &Value) -> anyhow::Result<String> {
        ensure!(value.is_object(), "{}: {key}: must be a map", self.name);
        toml::to_string(&without_nulls(value)).with_context(|| format!("{}: {key}", self.name))
    }

    /// `settings`, as the file that the chart makes of them.
    pub fn settings(&self) -> anyhow::Result<Option<String>> {
        let settings = Some(&self.merged["settings"]).filter(|it| !it.is_null() && **it != json!({}));
        settings.map(|settings| self.toml("settings", settings)).transpose()
    }

    /// The files of `policies`.
    pub fn files(&self) -> anyhow::Result<Files> {
        let policies = &self.merged["policies"];
        ensure!(policies.is_null() || policies.is_object(), "{}: policies: must be a map", self.name);
        let known = ["configMap", "create", "data", "binaryData"];
        if let Some(key) = policies.as_object().into_iter().flatten().map(|it| &**it.0).find(|it| !known.contains(it)) {
            bail!("{}: policies: unknown key `{}`; the chart takes {}", self.name, brief(key, 100), known.join(", "));
        }
        let configmap = json!({"data": policies["data"], "binaryData": policies["binaryData"]});
        let configmap = serde_path_to_error::deserialize::<_, ConfigMap>(configmap);
        let problem = |error: String| anyhow::anyhow!("{}: policies: {}", self.name, brief(&error, 300));
        Ok(files::of_configmap(configmap.map_err(|error| problem(error.to_string()))?))
    }

    /// The daemon's config, unless the values say nothing of it.
    pub fn config(&self) -> anyhow::Result<Option<Config>> {
        let Values { merged, .. } = self;
        if merged["config"].is_null() && merged["cluster"].is_null() {
            return Ok(None);
        }
        let mut config = json!({"cluster": "prod"});
        if !merged["config"].is_null() {
            json_patch::merge(&mut config, &merged["config"]);
        }
        if let Some(cluster) = merged["cluster"].as_str().filter(|it| !it.is_empty()) {
            json_patch::merge(&mut config, &json!({"cluster": cluster}));
        }
        if merged["rbac"]["admissionPolicy"] == false && config["allow"]["relabel_pods"].is_null() {
            json_patch::merge(&mut config, &json!({"allow": {"relabel_pods": false}}));
        }
        let file = TomlFile::from_bytes(&self.name, self.toml("config", &config)?.as_bytes())?;
        Ok(Some(Config::parse(&file).map_err(|problem| self.relocate("config", problem))?))
    }

    /// `queueUrl`, which the chart adds to the config's queues.
    pub fn queue_url(&self) -> anyhow::Result<Option<Url>> {
        let url = self.merged["queueUrl"].as_str().filter(|it| !it.is_empty());
        url.map(Url::parse).transpose().with_context(|| format!("{}: queueUrl", self.name))
    }

    /// A problem with the file that was made of this key, told as one with the key.
    pub fn relocate(&self, key: &str, problem: Problem) -> Problem {
        let key = format!("{key}.{}", problem.key).trim_end_matches('.').into();
        Problem { file: self.name.clone(), line: None, key, reason: problem.reason }
    }
}

/// The chart leaves out a key that is null, also within a list.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(map) => {
            map.iter().filter(|it| !it.1.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}
