//! One index of who is in which load balancer, shared by every drain, and the writes that change it.
//!
//! AWS cannot be asked where an instance is, only who is in one target group. So drains say how fresh they need the
//! index to be, and one reader for each API works through the stalest entries: calls grow with the number of groups,
//! however many nodes leave.

mod api;
mod balancer;
mod index;
mod rate_limit;
mod reader;
mod schedule;
mod writer;
mod zones;

use std::sync::Arc;

use aws_config::SdkConfig;
use ebbtide_core::drain::{Interest, Membership};
use ebbtide_core::notice::outage::Reading;
use ebbtide_sdk::Target;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::api::is_invalid_target;
use self::api::{Api, Direction, Kind};
use self::index::Index;
use super::AwsError;
use super::instances::Instances;
use crate::record::TargetRef;
use crate::{clock, config};

/// The index. Clones share it, and its tasks end with the last of them.
#[derive(Clone)]
pub struct Balancers {
    shared: Arc<Indexer>,
    _tasks: Arc<DropGuard>,
}

struct Indexer {
    api: Api,
    index: Mutex<Index>,
    /// Tells each [`Kind`]'s reader, and then the reader of zones, that its next job may have changed.
    replan: [Notify; 3],
    /// By [`Kind`].
    writes: [writer::Queue; 2],
    may_act: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// One drain's subscription to the index. Dropping it ends the reads made on its behalf.
pub struct Watch {
    shared: Arc<Indexer>,
    instance: String,
    id: u64,
}

impl Indexer {
    fn change<T>(&self, change: impl FnOnce(&mut Index) -> T) -> T {
        let result = change(&mut self.index.lock());
        self.replan.iter().for_each(Notify::notify_one);
        result
    }
}

impl Balancers {
    /// Starts the first scan. `may_act` is asked just before each write is sent.
    pub fn start(
        sdk: &SdkConfig,
        config: &config::LoadBalancers,
        may_act: Arc<dyn Fn() -> bool + Send + Sync>,
    ) -> Self {
        Self::start_with(sdk, config, Arc::new(Instances::new(sdk)), may_act)
    }

    /// The same, sparing EC2 the question for the zone of an instance that is warm in `instances`.
    pub fn start_with(
        sdk: &SdkConfig,
        config: &config::LoadBalancers,
        instances: Arc<Instances>,
        may_act: Arc<dyn Fn() -> bool + Send + Sync>,
    ) -> Self {
        let shared = Arc::new(Indexer {
            api: Api::new(sdk),
            index: Mutex::new(Index::new(config)),
            replan: Default::default(),
            writes: Default::default(),
            may_act,
        });
        let stop = CancellationToken::new();
        for kind in Kind::BOTH {
            let reader = reader::run(shared.clone(), kind, config.reads_per_second);
            tokio::spawn(stop.clone().run_until_cancelled_owned(reader));
            tokio::spawn(stop.clone().run_until_cancelled_owned(writer::run(shared.clone(), kind)));
        }
        tokio::spawn(stop.clone().run_until_cancelled_owned(zones::run(shared.clone(), instances)));
        Self { shared, _tasks: Arc::new(stop.drop_guard()) }
    }

    /// What is known of an instance now.
    pub fn view(&self, instance: &str) -> Membership {
        self.shared.index.lock().view(instance)
    }

    /// Reads an instance's load balancers again, for at most `limit`, and says how well each target is known by then.
    pub async fn read_afresh(&self, instance: &str, limit: std::time::Duration) -> Vec<(Target, Reading)> {
        let (wake, since) = (Arc::new(Notify::new()), Some(clock::now()));
        let watch = self.watch(instance, wake.clone());
        watch.set(Interest { recheck_since: since, ..Interest::default() });
        let read = async {
            while self.view(instance).rechecked < since {
                wake.notified().await;
            }
        };
        let _ = tokio::time::timeout(limit, read).await;
        self.shared.index.lock().readings(instance)
    }

    /// Has `wake` notified when the instance's targets or addresses change, when the first scan ends, and when a time
    /// that its [`Interest`] names is reached.
    pub fn watch(&self, instance: &str, wake: Arc<Notify>) -> Watch {
        let id = self.shared.change(|index| index.watch(instance, wake));
        Watch { shared: self.shared.clone(), instance: instance.into(), id }
    }

    /// Takes an instance out of a load balancer. A balancer or a target that AWS does not know counts as done.
    ///
    /// Waits for its turn under the rate limit and sits out throttling. Dropped before its turn, it sends nothing.
    pub async fn deregister(&self, instance: &str, target: &TargetRef) -> Result<(), AwsError> {
        writer::submit(&self.shared, Direction::Out, instance, target).await
    }

    /// Puts an instance back, on the same terms, except that a target that AWS refuses is an error.
    pub async fn register(&self, instance: &str, target: &TargetRef) -> Result<(), AwsError> {
        writer::submit(&self.shared, Direction::In, instance, target).await
    }

    /// A read that keeps failing, with its cause.
    pub fn problem(&self) -> Option<String> {
        self.shared.index.lock().problem()
    }
}

impl Watch {
    /// Replaces what this drain needs. Setting the same again costs nothing.
    pub fn set(&self, interest: Interest) {
        if self.shared.index.lock().set(&self.instance, self.id, interest, clock::now()) {
            self.shared.replan.iter().for_each(Notify::notify_one);
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.shared.change(|index| index.unwatch(&self.instance, self.id));
    }
}
