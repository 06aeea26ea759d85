//! The ebbtide host: it does the talking, and WASM policies make the choices.
//!
//! A notice comes from one of the `sources`, is admitted by a `policy`, is kept in a Drain `record`, and is carried
//! out by the pure machine of `ebbtide_core`, whose effects the `daemon` performs against `aws`, the `cluster` and
//! `actions`.

mod actions;
mod audit;
mod aws;
mod certificates;
mod cli;
mod clock;
mod cluster;
mod config;
mod daemon;
mod memory;
mod metrics;
mod migrate;
mod policy;
mod record;
mod retry;
mod setup;
mod simulate;
mod sources;
mod webhook;
mod yaml;

pub use self::cli::main;

/// What the tests, the fuzz targets and the benchmarks try without the binary. Any release may change it.
pub mod internals {
    pub use crate::aws::balancers::{Balancers, Watch};
    pub use crate::aws::is_instance_id;
    pub use crate::clock::now;
    pub use crate::cluster::api::{Api, Lane};
    pub use crate::cluster::nodes::Nodes;
    pub use crate::cluster::pods::{delete as delete_pod, evict as evict_pod};
    pub use crate::cluster::transport::connect;
    pub use crate::cluster::view::ClusterView;
    pub use crate::config::{Config, LoadBalancers};
    pub use crate::metrics::METRICS;
    pub use crate::sources::agent::ANNOTATION as AGENT_ANNOTATION;
    pub use crate::sources::message::{Message, parse as parse_message};
}
