//! Adapters for Kubernetes. Objects are read into lean types of our own, because a cluster has thousands of them.

mod annotations;
pub mod api;
pub mod budgets;
pub mod cache;
pub mod drains;
pub mod events;
mod follow;
pub mod history;
pub mod lease;
mod list_reader;
pub mod lookups;
pub mod namespaces;
pub mod nodes;
pub mod object;
pub mod on_demand;
pub mod persistent_volumes;
pub mod pods;
pub mod relabel;
pub mod requests;
pub mod room;
pub mod scheduling;
pub mod selectors;
mod subscribers;
pub mod transport;
pub mod view;
mod volumes;
pub mod workloads;
