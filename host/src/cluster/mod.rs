//! Adapters for Kubernetes. Objects are read into lean types of our own, because a cluster has thousands of them.

mod annotations;
pub mod api;
pub(crate) mod budgets;
pub mod cache;
pub mod drains;
pub mod events;
mod follow;
pub(crate) mod history;
pub mod lease;
mod list_reader;
pub(crate) mod lookups;
pub(crate) mod namespaces;
pub mod nodes;
pub mod object;
pub(crate) mod on_demand;
pub(crate) mod persistent_volumes;
pub mod pods;
pub(crate) mod relabel;
pub(crate) mod requests;
pub(crate) mod room;
pub(crate) mod scheduling;
pub(crate) mod selectors;
mod subscribers;
pub mod transport;
pub mod view;
mod volumes;
pub(crate) mod workloads;
