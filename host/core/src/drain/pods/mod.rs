//! Moving the pods. Each is a `Departure` with one state. The `gates` say whether it may go, and the `Mover` acts on that.

pub mod annotate;
mod blocker;
mod census;
pub mod clearing;
mod departure;
mod departures;
mod evictions;
mod gates;
mod line;
mod mover;
pub mod outcomes;
mod patience;
mod relabel;
pub mod restoring;
pub mod roster;
mod scene;

pub use self::departures::Departures;
pub use self::mover::{Memory, Mover};
