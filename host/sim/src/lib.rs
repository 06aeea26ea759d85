//! Drains in virtual time: the real core and real policies, in a [`World`] that a [`Scenario`] describes.
//!
//! This crate is a part of `ebbtide`, and changes with it. Only what `ebbtide` itself exports is stable.

mod expect;
mod mishaps;
#[cfg(feature = "sandbox")]
mod sandbox;
pub mod scenario;
pub mod story;
mod timeline;
mod words;
pub mod world;

pub use self::scenario::Scenario;
pub use self::story::Story;
pub use self::world::World;

impl Scenario {
    /// Runs it to its end, with every call succeeding.
    pub fn run(&self, policies: impl world::Policies + 'static) -> Story {
        let mut world = World::new(self.clone(), Box::new(policies));
        world.run();
        world.story()
    }
}
