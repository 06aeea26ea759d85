//! The Drain object: the only state that ebbtide has. Fields may be added here, never changed or removed.

pub mod merge;
mod pause;
mod spec;
mod status;
pub mod stored;
mod words;

pub use self::pause::Pause;
pub use self::spec::*;
pub use self::status::*;
pub(crate) use self::words::*;

/// Keeps a Drain from being deleted while there is something to undo, or a hook to answer.
pub const FINALIZER: &str = "ebbtide.dev/undo";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
