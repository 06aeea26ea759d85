//! Drains in virtual time: the real machine and real policies, in a [`World`] that a [`Scenario`] describes.

pub mod live;

pub use ebbtide_sim::{Scenario, Story, World, scenario, story, world};
