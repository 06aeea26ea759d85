//! Write ebbtide policies in Rust.
#![warn(missing_docs)]

#[macro_use]
mod shapes;

#[doc(hidden)]
pub mod abi;
mod admit;
mod drain;
pub mod log;
mod node;
mod notice;
mod plan;
mod pod;
mod policy;
mod run;
mod time;

pub use admit::*;
pub use drain::*;
pub use node::*;
pub use notice::*;
pub use plan::*;
pub use pod::*;
pub use policy::*;
pub use run::*;
pub use time::*;

/// Labels, annotations, tags and parameters.
pub type Map = std::collections::BTreeMap<String, String>;
