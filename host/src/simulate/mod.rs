//! Drains in virtual time: the real machine and real policies, in a [`World`] that a [`Scenario`] describes.

mod expect;
pub mod live;
pub mod scenario;
pub mod story;
mod timeline;
pub mod world;

use ebbtide_sdk::Setup;

pub use self::scenario::Scenario;
pub use self::story::Story;
pub use self::world::World;
use crate::policy::{Chain, Files, LoadError};

impl Scenario {
    /// Loads policies, with the scenario's settings in place of their own.
    pub fn chain(&self, mut files: Files) -> Result<Chain, LoadError> {
        files.extend(self.settings.iter().map(|(name, table)| (format!("{name}.toml"), table.to_string().into())));
        Chain::from_files(files, &Setup { cluster: self.cluster.clone(), actions: None })
    }

    /// Runs it to its end, with every call succeeding.
    pub fn run(&self, chain: Chain) -> Story {
        let mut world = World::new(self, Box::new(chain));
        world.run();
        world.story()
    }
}
