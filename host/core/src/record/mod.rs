//! The Drain object: the only state that ebbtide has. Fields may be added here, never changed or removed.

pub mod merge;
mod spec;
mod status;

pub use self::spec::*;
pub use self::status::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
