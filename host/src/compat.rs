//! Paths and names that earlier releases exported, so that code written against them keeps compiling.

/// The drain machine.
pub mod machine {
    pub use ebbtide_core::drain::*;
}

/// Text from outside, made safe to log, store and print.
pub mod text {
    pub use ebbtide_text::{brief, causes, nearest};
}
