//! Adapters for Kubernetes. Objects are read into lean types of our own, because a cluster has thousands of them.

pub mod api;
pub mod cache;
pub mod deployments;
pub mod drains;
pub mod events;
pub mod lease;
pub mod nodes;
pub mod object;
pub mod pods;
pub mod transport;
pub mod view;

pub use crate::compat::{mirror, surroundings};
