//! What has been said about an instance. Any replica may add to it.

use std::collections::BTreeMap;

use ebbtide_sdk::Notice;
use serde::{Deserialize, Serialize};

use super::is_default;

/// The most notices that one Drain holds. Real instances collect fewer than ten.
pub const MAX_NOTICES: usize = 64;

/// A Drain's `spec`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// By [`Notice::key`].
    pub notices: BTreeMap<String, Entry>,
    /// Calls off every notice that has no hook waiting. A new notice clears it.
    #[serde(skip_serializing_if = "is_default")]
    pub cancel: bool,
}

/// A notice, with what only the host needs to know of it. This is what every source yields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub notice: Notice,
    /// The lifecycle action's token.
    #[serde(skip_serializing_if = "is_default")]
    pub token: Option<String>,
    /// Auto Scaling sent it straight to our queue, so the hook targets that queue.
    #[serde(skip_serializing_if = "is_default")]
    pub direct: bool,
    /// Its sender has called it off.
    #[serde(skip_serializing_if = "is_default")]
    pub withdrawn: bool,
    /// The policies chose not to act on it. It is kept for its hook, or as evidence that the instance is back.
    #[serde(skip_serializing_if = "is_default")]
    pub ignored: bool,
    /// The policies that admitted it.
    #[serde(skip_serializing_if = "is_default")]
    pub admitted_by: Vec<Author>,
}

/// One policy's part in a decision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Author {
    pub name: String,
    /// Covers the module and its settings.
    pub digest: String,
    /// Whether it changed the answer.
    #[serde(skip_serializing_if = "is_default")]
    pub changed: bool,
    /// The reason that it gave.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// How it failed.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

/// What the chain of policies answered, and who had a part in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision<T> {
    pub answer: T,
    pub authors: Vec<Author>,
}

impl<T> Decision<T> {
    /// The first policy that failed, if any did.
    pub fn failure(&self) -> Option<&Author> {
        self.authors.iter().find(|author| author.error.is_some())
    }
}

impl From<Notice> for Entry {
    fn from(notice: Notice) -> Self {
        Self { notice, ..Self::default() }
    }
}
