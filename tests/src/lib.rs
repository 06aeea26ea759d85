//! The local stack that ebbtide's end-to-end tests, demo and benchmark run on: a real Kubernetes control plane with a
//! played kubelet ([`Cluster`]), a stand-in for AWS ([`Aws`]), and the real binary ([`Daemon`]), all on loopback.
//!
//! ```no_run
//! use ebbtide_tests::*;
//!
//! # async fn a_hook_is_released_once_the_pods_have_stopped() {
//! let stack = Stack::start().await;
//! let node = stack.node("a").await;
//! stack.cluster.pod(Pod::new("web").on(&node).stops_after(secs(2))).await;
//! stack.aws.add_balancer(Balancer::target_group("front").target(&node.id));
//! stack.cluster.proxy.fail("create */eviction", Fault::status(500).times(2));
//! let _daemon = stack.daemon().settings("delete_node = 'never'").start().await;
//!
//! stack.aws.scale_in(&node.id);
//!
//! let released = stack.aws.released(&node.id).await;
//! assert!(stack.cluster.seen("web", Change::Stopped).await.at < released);
//! assert_eq!(stack.aws.registrations(&node.id), []);
//! stack.phase(&node.id, "Completed").await;
//! # }
//! ```
//!
//! Helpers panic rather than return errors, and every wait gives up after [`PATIENCE`]. A failing test prints the
//! daemon's log. All records carry [`std::time::Instant`]s of one clock, so they can be compared with each other.

mod aws;
mod cluster;
mod daemon;
mod drainers;
mod moto;
mod peer;
pub mod real;
mod receiver;
mod stack;
mod support;

pub use nix::sys::signal::Signal;
pub use serde_json::{Value, json};

pub use self::aws::{
    ACCOUNT, Aws, Balancer, CLUSTER, Call, Ending, GROUP, GroupSetup, HOOK, Hook, Imds, Instance, LifecycleAction,
    Message, QUEUE, REGION, RawClient, Route, Script, SsmCommand, fixture, fixture_at, xml_texts,
};
pub use self::cluster::{
    Api, Change, Cluster, Happening, KubeRequest, Lines, Node, Play, Pod, Proxy, Update, has_condition, merge, text,
};
pub use self::daemon::{Daemon, Launch};
pub use self::drainers::{Draining, Tool};
pub use self::moto::Moto;
pub use self::peer::{Peer, chosen};
pub use self::receiver::{Received, Receiver, Reply};
pub use self::stack::{NAMESPACE, Stack};
pub use self::support::fault::{Fault, Injected};
pub use self::support::paths::{binary, cache, find_tool, root, tool, wasm_cargo};
pub use self::support::process::{Output, Process, command};
pub use self::support::server::{Port, http_client};
pub use self::support::wait::{Check, PATIENCE, eventually, millis, secs, throughout, within};
