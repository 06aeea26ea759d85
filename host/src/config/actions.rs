//! The `[actions.NAME]` tables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ebbtide_sdk::Duration;
use serde::Deserialize;

pub use super::secret::{Secret, Text};

/// What an action does.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Webhook,
    Job,
    Ssm,
    /// A call of the leaving pod itself.
    Pod,
}

/// One action. The keys of all kinds share a struct because serde cannot say where in a tagged enum a mistake is.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    #[serde(rename = "type")]
    pub kind: Kind,

    pub url: Option<Text>,
    pub method: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, Text>,
    /// A template that replaces the default body.
    pub body: Option<String>,
    /// What templates see as `secrets.NAME`.
    #[serde(default)]
    pub secrets: BTreeMap<String, Secret>,
    pub signing_key: Option<Secret>,
    pub proxy: Option<Text>,
    /// PEM certificates that are trusted besides the system's.
    pub ca_file: Option<PathBuf>,
    pub attempt_timeout: Option<Duration>,

    pub port: Option<std::num::NonZeroU16>,
    pub path: Option<String>,
    /// The pods that may be called are in one of these namespaces, and have all these labels.
    #[serde(default)]
    pub namespaces: Vec<String>,
    #[serde(default)]
    pub pod_labels: BTreeMap<String, String>,

    pub image: Option<String>,
    pub command: Option<Vec<String>>,
    pub args: Option<Vec<String>>,
    pub service_account: Option<String>,
    /// A whole Job manifest, as YAML.
    pub template: Option<String>,
    /// Run on the leaving node itself.
    pub on_node: Option<bool>,

    pub document: Option<String>,
    pub document_version: Option<String>,
    /// Templates for the document's parameters.
    #[serde(default)]
    pub parameters: BTreeMap<String, Lines>,
}

/// The value of an SSM parameter.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum Lines {
    One(String),
    Many(Vec<String>),
}

impl Lines {
    pub(crate) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(line) => std::slice::from_ref(line),
            Self::Many(lines) => lines,
        }
    }
}

/// Shows the kind alone: a URL or a header may hold a token.
impl std::fmt::Debug for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Action").field("kind", &self.kind).finish_non_exhaustive()
    }
}
