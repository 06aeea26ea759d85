//! Write ebbtide policies in Rust.
//!
//! ebbtide asks its policies two questions: whether a notice is ours ([`Policy::admit`]), and how the node leaves
//! ([`Policy::plan`]). The bundled policy answers first. Yours gets that answer, and changes what it cares about:
//!
//! ```
//! use ebbtide_sdk::*;
//!
//! struct DatabasesLast;
//!
//! impl Policy for DatabasesLast {
//!     type Settings = ();
//!
//!     fn plan(_: &(), drain: &Drain, plan: &mut Plan) {
//!         for pod in drain.pods().filter(|pod| pod.has_label("tier", "database")) {
//!             plan.pod(pod).wave(LAST).one_at_a_time().because("its clients go first");
//!         }
//!     }
//! }
//!
//! export!(DatabasesLast);
//!
//! // A policy is a plain function, so its tests need no cluster and no WASM.
//! let drain = Drain::caused_by(NoticeKind::Spot).with_pod(Pod::named("shop/db-0").with_label("tier", "database"));
//! assert_eq!(testing::plan::<DatabasesLast>(&(), &drain).pods["shop/db-0"].wave, LAST);
//! ```
//!
//! `ebbtide policy new NAME` writes such a crate. Built for `wasm32-unknown-unknown`, it runs in a sandbox with no
//! clock, files or network, and keeps nothing from one call to the next. A policy that panics or loops is skipped and
//! reported. See also [`testing`] and [`log`].
//!
//! # Settings
//!
//! `NAME.toml` beside `NAME.wasm` is read into [`Policy::Settings`]. A key that the type lacks is an error, except
//! where serde buffers its input (`flatten`, `tag`, `untagged`).
//! If [`Policy::validate`] words its error as `KEY: REASON`, ebbtide adds the line.
//!
//! ```
//! use ebbtide_sdk::*;
//!
//! #[derive(serde::Deserialize)]
//! struct Settings {
//!     action: String,
//!     patience: Duration,
//! }
//!
//! struct Announce;
//!
//! impl Policy for Announce {
//!     type Settings = Settings;
//!
//!     fn validate(settings: &Settings, setup: &Setup) -> Result<(), String> {
//!         match &setup.actions {
//!             Some(actions) if !actions.contains(&settings.action) => Err("action: is not in the config".into()),
//!             _ => Ok(()),
//!         }
//!     }
//!
//!     fn plan(settings: &Settings, _: &Drain, plan: &mut Plan) {
//!         plan.run("announce", &settings.action).at(Stage::PreDrain).blocking().timeout(settings.patience);
//!     }
//! }
//!
//! let settings = Settings { action: "chat".into(), patience: Duration::seconds(5) };
//! assert!(testing::plan::<Announce>(&settings, &Drain::caused_by(NoticeKind::Request)).runs["announce"].blocking);
//! ```
//!
//! # Later versions
//!
//! A compiled policy keeps working. Fields that it does not know pass through it untouched, and a word that it does
//! not know arrives as `Other`, as in [`NoticeKind::Other`].
#![warn(missing_docs)]

#[macro_use]
mod shapes;

#[doc(hidden)]
pub mod abi;
mod admit;
mod drain;
pub mod log;
mod lookup;
mod node;
mod notice;
mod plan;
mod pod;
mod policy;
mod progress;
mod run;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod source;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod time;

pub use admit::*;
pub use drain::*;
pub use lookup::*;
pub use node::*;
pub use notice::*;
pub use plan::*;
pub use pod::*;
pub use policy::*;
pub use progress::{Followed, OtherDrain, Successor};
pub use run::*;
pub use time::*;

/// Labels, annotations, tags and parameters.
pub type Map = std::collections::BTreeMap<String, String>;
