//! The Drain object: the only state that ebbtide has. Fields may be added here, never changed or removed.

mod account;
mod changes;
mod evictions;
mod journal;
mod marks;
pub mod merge;
mod pause;
mod plain;
mod pods;
mod refs;
mod spec;
mod standby;
mod state;
mod status;
pub mod stored;
mod words;
mod workloads;

pub use self::account::*;
pub use self::changes::*;
pub use self::evictions::*;
pub use self::journal::*;
pub use self::marks::*;
pub use self::pause::Pause;
pub use self::pods::*;
pub use self::refs::*;
pub use self::spec::*;
pub use self::standby::Standby;
pub use self::state::*;
pub use self::status::*;
pub(crate) use self::words::*;
pub use self::workloads::*;

/// Keeps a Drain from being deleted while there is something to undo, or a hook to answer.
pub const FINALIZER: &str = "ebbtide.dev/undo";
/// On a Node, asks for its drain.
pub const REQUEST_ANNOTATION: &str = "ebbtide.dev/drain";
/// On a pod, notes the labels that have been taken off it.
pub const RELABELLED_ANNOTATION: &str = "ebbtide.dev/relabelled";
/// Beside that, names the ReplicaSet that the pod belonged to.
pub const RELABELLED_FROM_ANNOTATION: &str = "ebbtide.dev/relabelled-from";
/// The label by which a Deployment's ReplicaSets tell their pods apart.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";

/// The detail that marks a notice as an operator's drill. It has the real kind and deadline, and nothing comes of it.
pub const DRILL: &str = "drill";
