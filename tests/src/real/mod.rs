//! Real nodes under real traffic: kubelet, kube-proxy, containerd and runc behind HAProxy, in a [`sandbox`].
//!
//! A [`Site`] is the cluster. A [`Trial`] runs [`Workload`]s on it under load, plays the cloud around them, and counts
//! what their users lose. Nodes are 10.77.0.N, their pods 10.78.N.0/24, and Services 10.79.0.0/24.

mod cloud;
mod front;
mod haproxy;
mod observer;
mod outcome;
pub mod sandbox;
mod site;
mod trial;
mod workloads;

pub use self::outcome::{Harm, Outcome};
pub use self::site::{APP_IMAGE, Machine, Site};
use self::trial::Layout;
pub use self::trial::Trial;
pub use self::workloads::{WORKLOADS, Workload};

/// The sandbox's own address on the nodes' network, where the API server is.
pub(crate) const GATEWAY: &str = "10.77.0.254";
/// The address of the `kubernetes` Service.
pub(crate) const API_SERVICE: &str = "10.79.0.1";
