//! One policy with its settings, and the JSON that passes between it and the host.

use std::sync::Arc;

use ebbtide_sdk::Setup;
use ebbtide_text::brief;
use ebbtide_text::toml_file::TomlFile;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::files::{Cause, LoadError};
use super::module::Module;
use super::sandbox::{Level, Limit};

/// A merge patch for the answer so far.
pub type Patch = Map<String, Value>;

/// A policy whose settings have passed its own validation.
#[derive(Clone)]
pub struct Link {
    pub name: String,
    pub digest: String,
    module: Arc<Module>,
    /// As JSON.
    settings: Arc<str>,
    /// What it has logged at the `warn` level about its settings.
    pub warnings: Vec<String>,
}

/// Why a call gave no patch.
#[derive(Debug, PartialEq)]
pub enum Failure {
    /// The policy said no, perhaps to one key of its settings.
    Refused { key: String, reason: String },
    /// It ran out of fuel or time.
    Exceeded(Limit, String),
    /// It trapped, broke another limit or talked nonsense.
    Broke(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused { key, reason } if !key.is_empty() => write!(f, "{key}: {reason}"),
            Self::Refused { reason, .. } | Self::Exceeded(_, reason) | Self::Broke(reason) => f.write_str(reason),
        }
    }
}

impl Link {
    /// Has the module, which came from `file`, validate its settings.
    pub fn new(
        name: &str,
        (file, module): (&str, Arc<Module>),
        settings: &TomlFile,
        setup: &Setup,
    ) -> Result<Self, LoadError> {
        let json = to_json(toml::Value::Table(settings.parse()?)).to_string();
        let digest = Sha256::new().chain_update(module.hash).chain_update(&json).finalize();
        // Twelve digits tell a team's policies apart, and still fit in a table.
        let (name, digest, mut log) = (name.into(), hex::encode(&digest[..6]), Vec::new());
        let link = Self { name, digest, module, settings: json.into(), warnings: Vec::new() };
        match link.call("validate", &json!(setup).to_string(), "{}", &mut log) {
            Ok(_) => {
                let warnings = log.into_iter().filter(|(level, _)| *level == Level::Warn).map(|(_, text)| text);
                Ok(Self { warnings: warnings.collect(), ..link })
            }
            Err(Failure::Refused { key, reason }) => Err(settings.problem(&key, &reason).into()),
            Err(Failure::Exceeded(_, how) | Failure::Broke(how)) => {
                Err(LoadError::new(file, Cause::Module, format!("failed in validate: {how}")))
            }
        }
    }

    /// Makes one call, with the input and the answer so far as JSON.
    pub fn call(
        &self,
        call: &str,
        input: &str,
        answer: &str,
        log: &mut Vec<(Level, String)>,
    ) -> Result<Patch, Failure> {
        let export = format!("ebbtide_{call}");
        if !self.module.exports(&export) {
            return Ok(Patch::new());
        }
        let request = [r#"{"settings":"#, &self.settings, r#","input":"#, input, r#","answer":"#, answer, "}"].concat();
        let (exchange, trap) = self.module.sandbox.call(&self.module.code, &export, request.into_bytes());
        log.extend(exchange.log);
        if let (Some(limit), Some(trap)) = (exchange.exceeded, &trap) {
            return Err(Failure::Exceeded(limit, trap.clone()));
        }
        match (exchange.reply.as_deref().map(parse_reply), trap) {
            // A panic's message says more than the trap that follows it.
            (Some(Err(Failure::Refused { reason, .. })), Some(_)) => Err(Failure::Broke(reason)),
            (_, Some(trap)) => Err(Failure::Broke(trap)),
            (Some(reply), None) => reply,
            (None, None) => Err(Failure::Broke("returned without a reply".into())),
        }
    }
}

pub(super) fn parse_reply(json: &[u8]) -> Result<Patch, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Reply {
        patch: Option<Patch>,
        error: Option<String>,
        #[serde(default)]
        key: String,
    }
    match serde_json::from_slice(json) {
        Ok(Reply { error: Some(error), key, .. }) => {
            Err(Failure::Refused { key: brief(&key, 200), reason: brief(&error, 2_000) })
        }
        Ok(Reply { patch: Some(patch), .. }) => Ok(patch),
        Ok(_) => Err(Failure::Broke("replied with neither a patch nor an error".into())),
        Err(error) => Err(Failure::Broke(brief(&format!("replied with nonsense: {error}"), 300))),
    }
}

/// TOML's dates and times become text, so that they work with or without quotes.
fn to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
        plain => json!(plain),
    }
}
