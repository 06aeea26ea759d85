//! Every Drain, kept up to date by a watch.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{anyhow, bail};
use ebbtide_text::causes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::{Store, Writer};
use kube::runtime::watcher::{self, Event};
use kube::{Client, ResourceExt};

use super::selection::instance_id;
use super::{safe, subject};
use crate::record::{self, DrainObject, Unparsed};
use crate::retry;

/// How often a caller gets control while nothing changes, to count time down.
const TICK: Duration = Duration::from_secs(1);
/// The watch is renewed this often, which bounds how long a silent one hides a change.
const WATCH_SECONDS: u32 = 10;

/// The Drains of a cluster. One that cannot be read is named in a warning, and skipped.
pub struct Board {
    events: BoxStream<'static, watcher::Result<Event<Unparsed>>>,
    store: Store<Unparsed>,
    /// What has been read from the store.
    drains: BTreeMap<String, DrainObject>,
    trouble: Option<String>,
}

impl Board {
    /// Lists the Drains, and starts watching.
    pub async fn open(client: &Client) -> anyhow::Result<Self> {
        let writer = Writer::default();
        let store = writer.as_reader();
        let mut events = watcher::watcher(record::api(client), watcher::Config::default().timeout(WATCH_SECONDS))
            .backoff(watcher::ExponentialBackoff::from(retry::up_to(Duration::from_secs(10))))
            .reflect(writer)
            .boxed();
        loop {
            match events.next().await.ok_or_else(|| anyhow!("the watch of Drains ended"))? {
                Ok(Event::InitDone) => break,
                Ok(_) => {}
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                    bail!("this cluster has no drains.ebbtide.dev, so ebbtide is not installed in it")
                }
                Err(watcher::Error::InitialListFailed(error)) => {
                    return Err(super::plain(error).context("cannot list Drains"));
                }
                Err(error) => bail!("cannot list Drains: {}", causes(&error)),
            }
        }
        let mut board = Self { events, store, drains: BTreeMap::new(), trouble: None };
        board.read_store();
        Ok(board)
    }

    /// Waits for a change, or for a second. A broken watch is reported once, and tried again.
    pub async fn changed(&mut self) {
        let mut next = tokio::time::timeout(TICK, self.events.next()).await.ok().flatten();
        while let Some(item) = next {
            if let Err(trouble) = item.map_err(|error| causes(&error))
                && self.trouble.replace(trouble.clone()).as_ref() != Some(&trouble)
            {
                crate::cli::warn(format_args!("cannot watch Drains, and will try again: {trouble}"));
            }
            next = self.events.next().now_or_never().flatten();
        }
        self.read_store();
    }

    /// Reads the Drains that have changed, and warns of those that have become unreadable.
    fn read_store(&mut self) {
        let mut known = std::mem::take(&mut self.drains);
        for object in self.store.state() {
            let old = known.remove(&object.name_any());
            let was_readable = old.as_ref().is_none_or(|old| old.complaint.is_none());
            let unchanged = old.filter(|old| old.metadata.resource_version == object.metadata.resource_version);
            let drain = unchanged.unwrap_or_else(|| DrainObject::read(&object));
            if was_readable && let Err(error) = require_readable(&drain) {
                crate::cli::warn(error);
            }
            self.drains.insert(object.name_any(), drain);
        }
    }

    /// In the order of their instances' ids.
    pub fn drains(&self) -> impl Iterator<Item = &DrainObject> {
        self.drains.values().filter(|drain| drain.complaint.is_none())
    }

    /// The Drain of this very Node. An older one may be of a Node that had the same name.
    pub fn of_node(&self, node: &Node) -> Option<&DrainObject> {
        let by_uid = self
            .drains()
            .find(|drain| drain.status.node.as_ref().map(|known| &known.uid) == node.metadata.uid.as_ref());
        by_uid.or_else(|| self.drains.get(instance_id(node)?).filter(|drain| drain.complaint.is_none()))
    }

    /// Fails if the Node has a Drain that cannot be read.
    pub fn check_readable(&self, node: &Node) -> anyhow::Result<()> {
        let is_its =
            |drain: &&DrainObject| subject(drain) == node.name_any() || Some(drain.instance_id()) == instance_id(node);
        self.drains.values().filter(is_its).try_for_each(require_readable)
    }

    /// The Drain of a node's name or of an instance id.
    pub fn named(&self, word: &str) -> anyhow::Result<&DrainObject> {
        let is_named = |drain: &&DrainObject| subject(drain) == word || drain.instance_id() == word;
        // A Node's name can pass to a new instance while the old one's Drain is still kept.
        if let Some(drain) = self.drains().filter(is_named).max_by_key(|drain| &drain.metadata.creation_timestamp) {
            return Ok(drain);
        }
        self.drains.values().filter(is_named).try_for_each(require_readable)?;
        let hint = super::did_you_mean(word, self.drains().map(subject));
        let hint = hint.unwrap_or_else(|| "`ebbtide status --all` lists them".into());
        bail!("there is no drain of {}; {hint}", safe(word));
    }
}

fn require_readable(drain: &DrainObject) -> anyhow::Result<()> {
    let Some(cause) = drain.complaint.as_ref().map(safe) else { return Ok(()) };
    let name = safe(drain.instance_id());
    bail!("the Drain {name} cannot be read and is skipped: {cause}; `kubectl edit drain {name}` can fix it")
}
