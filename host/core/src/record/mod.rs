//! The Drain object: the only state that ebbtide has. Fields may be added here, never changed or removed.

pub mod merge;
mod spec;
mod status;
mod words;

pub use self::spec::*;
pub use self::status::*;
pub(crate) use self::words::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
