//! The drain machine.

mod view;

pub use self::view::*;
