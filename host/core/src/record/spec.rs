//! What has been said about an instance. Any replica may add to it.

use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Notice, Time};
use serde::{Deserialize, Serialize};

use super::evictions::Ask;
use super::plain::stored;

/// The most notices that one Drain holds. Real instances collect fewer than ten.
pub const MAX_NOTICES: usize = 64;

stored! {
    /// A Drain's `spec`.
    pub struct Spec {
        /// By [`Notice::key`].
        pub notices: BTreeMap<String, Entry>,
        /// From the Drain's metadata: when somebody deleted it.
        #[serde(skip)]
        pub deleted: Option<Time>,
        /// From the Drain's metadata: whether it has our [finalizer](super::FINALIZER).
        #[serde(skip)]
        pub finalizer: bool,
        ..
        /// Calls off every notice that has no hook waiting. A new notice clears it.
        pub cancel: bool,
        /// More time for the drain, each under a key of its writer's choosing.
        pub extend: BTreeMap<String, Extension>,
        /// Pods and runs that are to hold the drain up no longer, each under a key of its writer's choosing.
        pub let_go: BTreeMap<String, LetGo>,
        /// The pods that other tools have asked to evict, by UID.
        pub evictions: BTreeMap<String, Ask>,
    }

    /// An operator's word that the drain's timeout comes later. AWS's deadline stays where it is.
    pub struct Extension {
        /// Who said so.
        pub by: String,
        /// The `status.round` that it is for. It means nothing in any other.
        pub round: u32,
        pub time: Duration,
    }

    /// An operator's word about a pod or a run that holds the drain up.
    pub struct LetGo {
        /// Who said so.
        pub by: String,
        /// The `status.round` that it is for. It means nothing in any other.
        pub round: u32,
        ..
        /// As `NAMESPACE/NAME`. It is evicted now, and deleted with its full grace if that is refused.
        pub pod: Option<String>,
        /// By its name in the plan. The drain goes on without its result.
        pub run: Option<String>,
    }

    /// A notice, with what only the host needs to know of it. This is what every source yields.
    pub struct Entry {
        #[serde(flatten)]
        pub notice: Notice,
        ..
        /// The lifecycle action's token.
        pub token: Option<String>,
        /// Auto Scaling sent it straight to our queue, so the hook targets that queue.
        pub direct: bool,
        /// When its sender last changed it, if that is said. Of two copies, the later one counts.
        pub updated: Option<Time>,
        /// Its sender has called it off.
        pub withdrawn: bool,
        /// The policies chose not to act on it. It is kept for its hook, or as evidence that the instance is back.
        pub ignored: bool,
        /// The policies that admitted it.
        pub admitted_by: Vec<Author>,
    }

    /// One policy's part in a decision.
    pub struct Author {
        pub name: String,
        /// Covers the module and its settings.
        pub digest: String,
        ..
        /// Whether it changed the answer.
        pub changed: bool,
        /// What it changed in the plan of those before it, each as `PATH: OLD -> NEW`. Holds come first.
        pub changes: Vec<String>,
        /// The reason that it gave.
        pub reason: String,
        /// How it failed.
        pub error: Option<String>,
    }
}

/// What the chain of policies answered, and who had a part in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision<T> {
    pub answer: T,
    pub authors: Vec<Author>,
}

impl Author {
    /// How many changes are named. Bounds the Drain's size.
    pub const MAX_CHANGES: usize = 16;

    /// Says which policies have come and gone between two decisions, if any have.
    pub(crate) fn change_of_set(before: &[Self], after: &[Self]) -> Option<String> {
        let only_in = |these: &[Self], those: &[Self]| {
            let own = these
                .iter()
                .filter(|it| !those.iter().any(|other| (&it.name, &it.digest) == (&other.name, &other.digest)));
            Vec::from_iter(own.map(|it| format!("{}@{}", it.name, it.digest))).join(", ")
        };
        match (only_in(after, before), only_in(before, after)) {
            (new, old) if before.is_empty() || new.is_empty() && old.is_empty() => None,
            (new, old) if old.is_empty() => Some(format!("planned again, with {new}")),
            (new, old) if new.is_empty() => Some(format!("planned again, without {old}")),
            (new, old) => Some(format!("planned again, with {new} in place of {old}")),
        }
    }

    /// The field that one of [`Self::changes`] is about.
    pub fn path_of(change: &str) -> &str {
        change.split_once(": ").map_or(change, |(path, _)| path)
    }

    /// Names the policy that has set the field at this path, such as `hold`, as far as that is on record.
    pub(crate) fn of_field(authors: &[Self], path: &str) -> String {
        let has_set = |it: &&Self| it.changes.iter().any(|change| Self::path_of(change) == path);
        authors.iter().rfind(has_set).map_or("a policy".into(), |it| format!("policy {}@{}", it.name, it.digest))
    }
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
