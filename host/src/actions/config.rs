//! The `[actions.NAME]` tables of the config.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ebbtide_sdk::Duration;
use serde::Deserialize;

pub use super::secret::{Secret, Text};
use super::{job_spec, ssm, webhook};

/// A key of an action, and what is wrong with it.
pub(super) type Flaw = (String, String);

/// What an action does.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Webhook,
    Job,
    Ssm,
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
    pub(super) fn as_slice(&self) -> &[String] {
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

impl Action {
    /// The first wrong key, and what is wrong with it. No secret is read.
    pub fn check(&self) -> Result<(), (String, String)> {
        let keys = [
            ("url", Kind::Webhook, self.url.is_some()),
            ("method", Kind::Webhook, self.method.is_some()),
            ("headers", Kind::Webhook, !self.headers.is_empty()),
            ("body", Kind::Webhook, self.body.is_some()),
            ("secrets", Kind::Webhook, !self.secrets.is_empty()),
            ("signing_key", Kind::Webhook, self.signing_key.is_some()),
            ("proxy", Kind::Webhook, self.proxy.is_some()),
            ("ca_file", Kind::Webhook, self.ca_file.is_some()),
            ("attempt_timeout", Kind::Webhook, self.attempt_timeout.is_some()),
            ("image", Kind::Job, self.image.is_some()),
            ("command", Kind::Job, self.command.is_some()),
            ("args", Kind::Job, self.args.is_some()),
            ("service_account", Kind::Job, self.service_account.is_some()),
            ("template", Kind::Job, self.template.is_some()),
            ("on_node", Kind::Job, self.on_node.is_some()),
            ("document", Kind::Ssm, self.document.is_some()),
            ("document_version", Kind::Ssm, self.document_version.is_some()),
            ("parameters", Kind::Ssm, !self.parameters.is_empty()),
        ];
        if let Some((key, kind, _)) = keys.into_iter().find(|(_, kind, set)| *set && *kind != self.kind) {
            return Err(flaw(key, format!("belongs to actions of type {kind:?}").to_lowercase()));
        }
        match self.kind {
            Kind::Webhook => webhook::check(self),
            Kind::Job => job_spec::base(self).map(drop),
            Kind::Ssm => ssm::check(self),
        }
    }
}

pub(super) fn flaw(key: &str, reason: impl ToString) -> Flaw {
    (key.into(), reason.to_string())
}
