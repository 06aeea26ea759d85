//! Every Drain, kept up to date by a watch.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{anyhow, bail};
use ebbtide_text::{causes, nearest};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};

use super::raw_drain::{RawDrain, Unreadable};
use super::selection::instance_id;
use super::{safe, subject};
use crate::record::DrainObject;
use crate::retry::Backoff;

/// How often a caller gets control while nothing changes, to count time down.
const TICK: Duration = Duration::from_secs(1);
/// The watch is renewed this often, which bounds how long a silent one hides a change.
const WATCH_SECONDS: u32 = 10;

/// The Drains of a cluster. One that cannot be read is named in a warning, and skipped.
pub struct Board {
    drains: BTreeMap<String, Result<DrainObject, Unreadable>>,
    /// A list that is still coming in.
    listing: Vec<RawDrain>,
    events: BoxStream<'static, watcher::Result<Event<RawDrain>>>,
    trouble: Option<String>,
}

impl Board {
    /// Lists the Drains, and starts watching.
    pub async fn open(client: &Client) -> anyhow::Result<Self> {
        let backoff = Backoff::up_to(Duration::from_secs(10));
        let events = watcher::watcher(Api::all(client.clone()), watcher::Config::default().timeout(WATCH_SECONDS))
            .backoff(backoff)
            .boxed();
        let mut board = Self { drains: BTreeMap::new(), listing: Vec::new(), events, trouble: None };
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
                        crate::cli::warn(format_args!("cannot watch Drains, and will try again: {trouble}"));
                    }
                }
            }
            next = self.events.next().now_or_never().flatten();
        }
    }

    fn apply(&mut self, event: Event<RawDrain>) {
        match event {
            Event::Init => self.listing.clear(),
            Event::InitApply(drain) => self.listing.push(drain),
            Event::InitDone => {
                let listed = std::mem::take(&mut self.listing);
                let names: BTreeSet<String> = listed.iter().map(RawDrain::name_any).collect();
                self.drains.retain(|name, _| names.contains(name));
                listed.into_iter().for_each(|drain| self.insert(drain));
            }
            Event::Apply(drain) => self.insert(drain),
            Event::Delete(drain) => _ = self.drains.remove(&drain.name_any()),
        }
    }

    fn insert(&mut self, raw: RawDrain) {
        let (name, drain) = (raw.name_any(), raw.parse());
        if let (Err(unreadable), None | Some(Ok(_))) = (&drain, self.drains.get(&name)) {
            crate::cli::warn(unreadable);
        }
        self.drains.insert(name, drain);
    }

    /// In the order of their instances' ids.
    pub fn drains(&self) -> impl Iterator<Item = &DrainObject> {
        self.drains.values().flatten()
    }

    /// The Drain of this very Node. An older one may be of a Node that had the same name.
    pub fn of_node(&self, node: &Node) -> Option<&DrainObject> {
        let by_uid = self
            .drains()
            .find(|drain| drain.status.node.as_ref().map(|known| &known.uid) == node.metadata.uid.as_ref());
        by_uid.or_else(|| self.drains.get(instance_id(node)?)?.as_ref().ok())
    }

    /// Fails if the Node has a Drain that cannot be read.
    pub fn check_readable(&self, node: &Node) -> Result<(), Unreadable> {
        let (name, instance) = (node.name_any(), instance_id(node));
        self.unreadable(|drain| drain.node.as_ref() == Some(&name) || Some(drain.instance_id.as_str()) == instance)
    }

    /// The Drain of a node's name or of an instance id.
    pub fn named(&self, word: &str) -> anyhow::Result<&DrainObject> {
        let named = self.drains().filter(|drain| subject(drain) == word || drain.instance_id() == word);
        // A Node's name can pass to a new instance while the old one's Drain is still kept.
        if let Some(drain) = named.max_by_key(|drain| &drain.metadata.creation_timestamp) {
            return Ok(drain);
        }
        self.unreadable(|drain| drain.node.as_deref() == Some(word) || drain.instance_id == word)?;
        let meant = nearest(word, self.drains().map(subject));
        let hint = meant.map_or("`ebbtide status` lists them".into(), |name| format!("did you mean {}?", safe(name)));
        bail!("there is no drain of {}; {hint}", safe(word));
    }

    fn unreadable(&self, is_wanted: impl Fn(&Unreadable) -> bool) -> Result<(), Unreadable> {
        let mut unreadable = self.drains.values().filter_map(|drain| drain.as_ref().err());
        unreadable.find(|drain| is_wanted(drain)).cloned().map_or(Ok(()), Err)
    }
}
