//! Drains in virtual time: the real machine and real policies, in a world that a [`Scenario`] describes.

pub mod live;

pub use ebbtide_sim::{Scenario, scenario};
