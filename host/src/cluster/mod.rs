//! Adapters for Kubernetes. Objects are read into lean types of our own, because a cluster has thousands of them.

mod annotations;
pub mod api;
mod budgets;
pub mod cache;
pub mod deployments;
pub mod drains;
pub mod events;
mod follow;
pub mod lease;
mod list_reader;
pub mod nodes;
pub mod object;
pub mod pods;
mod subscribers;
pub mod transport;
pub mod view;
mod volumes;

pub use crate::compat::{mirror, surroundings};
