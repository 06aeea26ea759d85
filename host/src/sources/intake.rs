//! What a source may use of the daemon.

use std::sync::Arc;

use aws_config::SdkConfig;
use tokio::sync::watch;

use crate::aws::groups::Groups;
use crate::aws::instances::Instances;
use crate::cluster::api::Api;
use crate::cluster::drains::Drains;
use crate::cluster::events::Events;
use crate::cluster::nodes::Nodes;
use crate::config::Config;
use crate::record::Entry;

/// What became of a notice, as far as its source is concerned.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Verdict {
    /// It is ours, and is recorded or needs no record.
    Taken,
    Another,
    CannotTell,
}

/// The way in for notices.
pub trait Intake: Send + Sync + 'static {
    /// Admits and records a notice. This waits for as long as the API server is down.
    fn submit(self: &Arc<Self>, entry: Entry) -> impl Future<Output = Verdict> + Send;
    /// The first half of that: the entry to record, or else what became of the notice.
    fn admit(&self, entry: Entry) -> impl Future<Output = Result<Entry, Verdict>> + Send;
    /// The second half. A notice that its Drain refuses stays with its source.
    fn record(self: &Arc<Self>, entry: &Entry) -> impl Future<Output = Verdict> + Send;
    /// Keeps the daemon from being ready until this source has said how it is.
    fn expect_source(&self, name: &str);
    fn report_source(&self, name: &str, problem: Option<String>);
    fn adapters(&self) -> Adapters<'_>;
}

/// Where a source can look for notices.
#[derive(Clone, Copy)]
pub struct Adapters<'a> {
    pub config: &'a Config,
    pub api: &'a Api,
    pub nodes: &'a Nodes,
    pub nodes_changed: &'a watch::Sender<()>,
    pub drains: &'a Drains,
    pub events: &'a Events,
    pub aws: Option<AwsAdapters<'a>>,
}

#[derive(Clone, Copy)]
pub struct AwsAdapters<'a> {
    pub sdk: &'a SdkConfig,
    pub instances: &'a Instances,
    pub groups: &'a Groups,
}
