//! Plumbing shared by the cluster, the AWS stand-in and the daemon runner.

pub mod fault;
pub mod paths;
pub mod process;
pub mod server;
pub mod wait;
