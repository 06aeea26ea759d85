//! Every Drain, kept up to date by a watch.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};

use crate::record::DrainObject;
use crate::retry::Backoff;
use crate::text::causes;

/// How often a caller gets control while nothing changes, to count time down.
const TICK: Duration = Duration::from_secs(1);

/// The Drains of a cluster.
pub struct Board {
    drains: BTreeMap<String, DrainObject>,
    /// A list that is still coming in.
    listing: BTreeMap<String, DrainObject>,
    events: BoxStream<'static, watcher::Result<Event<DrainObject>>>,
    trouble: Option<String>,
}

impl Board {
    /// Lists the Drains, and starts watching.
    pub async fn open(client: &Client) -> anyhow::Result<Self> {
        let backoff = Backoff::up_to(Duration::from_secs(10));
        let events = watcher::watcher(Api::all(client.clone()), watcher::Config::default()).backoff(backoff).boxed();
        let mut board = Self { drains: BTreeMap::new(), listing: BTreeMap::new(), events, trouble: None };
        loop {
            match board.events.next().await.ok_or_else(|| anyhow!("the watch of Drains ended"))? {
                Ok(Event::InitDone) => break board.apply(Event::InitDone),
                Ok(event) => board.apply(event),
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                    bail!("this cluster has no drains.ebbtide.dev, so ebbtide is not installed in it")
                }
                Err(watcher::Error::InitialListFailed(error)) => {
                    return Err(super::plain(error).context("cannot list Drains"));
                }
                Err(error) => bail!("cannot list Drains: {}", causes(&error)),
            }
        }
        Ok(board)
    }

    /// Waits for a change, or for a second. A broken watch is reported once, and tried again.
    pub async fn changed(&mut self) {
        let mut next = tokio::time::timeout(TICK, self.events.next()).await.ok().flatten();
        while let Some(item) = next {
            match item {
                Ok(event) => self.apply(event),
                Err(error) => {
                    let trouble = causes(&error);
                    if self.trouble.replace(trouble.clone()).as_ref() != Some(&trouble) {
                        eprintln!("warning: cannot watch Drains, and will try again: {trouble}");
                    }
                }
            }
            next = self.events.next().now_or_never().flatten();
        }
    }

    fn apply(&mut self, event: Event<DrainObject>) {
        match event {
            Event::Init => self.listing.clear(),
            Event::InitApply(drain) => _ = self.listing.insert(drain.instance_id().into(), drain),
            Event::InitDone => self.drains = std::mem::take(&mut self.listing),
            Event::Apply(drain) => _ = self.drains.insert(drain.instance_id().into(), drain),
            Event::Delete(drain) => _ = self.drains.remove(drain.instance_id()),
        }
    }

    /// In the order of their instances' ids.
    pub fn drains(&self) -> impl Iterator<Item = &DrainObject> {
        self.drains.values()
    }

    /// The Drain of this very Node. An older one may be of a Node that had the same name.
    pub fn of_node(&self, node: &Node) -> Option<&DrainObject> {
        let by_uid = self
            .drains()
            .find(|drain| drain.status.node.as_ref().map(|known| &known.uid) == node.metadata.uid.as_ref());
        by_uid.or_else(|| self.drains.get(super::selection::instance_id(node)?))
    }
}
