//! Keeps a [`Cache`] up to date by list and watch, and notices when the watch is silent.
//!
//! A watch that a proxy holds open and passes nothing on looks like one with nothing to report. So a watch that has been
//! quiet is resumed as a *probe*: a watch that the server is asked to close after a few seconds. That costs one request,
//! however large the collection. If the closing does not arrive either, the watch is silent, and the collection is listed
//! again and again until a probe gets through.
//!
//! kube's `watcher` is not used: it resumes a silent watch without a word, and holds each page of a list whole.

use std::collections::HashSet;
use std::time::Duration;

use backon::BackoffBuilder;
use kube::core::WatchEvent;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::api::{Api, ApiError, Lane, SilentWatch};
use super::cache::{Cache, State};
use super::object::{Listed, escaped};
use crate::retry;

/// Objects in one page of a list, so that no call takes long.
const PAGE_SIZE: usize = 100;
/// How long an ordinary watch lasts.
const WATCH_DURATION: Duration = Duration::from_secs(60);
/// How long a probe lasts, and how long an ordinary watch may be quiet before a probe replaces it.
const PROBE_DURATION: Duration = Duration::from_secs(3);
/// How late the closing of a watch may be, at least and at most.
const CLOSE_TIMEOUT: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(60));
/// Between those two, the closing may be this many times as late as the list took. So a busy server gets more time, and a
/// silent watch of 5,000 Nodes does not have them listed without a break.
const CLOSE_TIMEOUT_IN_LISTS: u32 = 4;
/// A watch that broke after this long was working, so the back-off starts again.
const STABLE_AFTER: Duration = Duration::from_secs(10);

/// Which objects a cache holds.
pub struct Scope {
    /// It may end in a query, such as a label selector.
    pub path: String,
    pub field_selector: String,
    /// List from the API server's cache. For a few objects among very many, that is far cheaper.
    pub cached: bool,
    pub lane: Lane,
}

impl Scope {
    pub fn all(path: &str) -> Self {
        Self { path: path.into(), field_selector: String::new(), cached: false, lane: Lane::Background }
    }

    fn url(&self, query: &str) -> String {
        let separator = if self.path.contains('?') { '&' } else { '?' };
        format!("{}{separator}fieldSelector={}&{query}", self.path, escaped(&self.field_selector))
    }

    /// Hands each object to `take` as it arrives, and returns the list's resource version. With `not_older_than` the
    /// API server may answer from its cache.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        api: &Api,
        not_older_than: Option<&str>,
        mut take: impl FnMut(T),
    ) -> Result<String, ApiError> {
        let mut query = match not_older_than {
            Some(version) => format!("resourceVersion={}", escaped(version)),
            None => format!("limit={PAGE_SIZE}"),
        };
        loop {
            let page = api.list_page(self.lane, &self.url(&query), &mut take).await?;
            if page.r#continue.is_empty() {
                return Ok(page.resource_version);
            }
            query = format!("limit={PAGE_SIZE}&continue={}", escaped(&page.r#continue));
        }
    }
}

impl<V: PartialEq> Cache<V> {
    /// Keeps it up to date for as long as this is polled. After any error it lists afresh.
    pub async fn follow<O: Listed>(&self, api: &Api, scope: Scope, convert: impl Fn(O) -> V) {
        self.follow_probing_while(&watch::Sender::new(true), api, scope, convert).await;
    }

    /// The same without probes, for watches that come by the hundred and whose silence only makes a drain wait.
    pub(super) async fn follow_calmly<O: Listed>(&self, api: &Api, scope: Scope, convert: impl Fn(O) -> V) {
        self.follow_probing_while(&watch::Sender::new(false), api, scope, convert).await;
    }

    /// The same, but it probes only while `needed` is true. Otherwise, silence is noticed within about a minute.
    pub(super) async fn follow_probing_while<O: Listed>(
        &self,
        needed: &watch::Sender<bool>,
        api: &Api,
        scope: Scope,
        convert: impl Fn(O) -> V,
    ) {
        let mut follower =
            Follower { cache: self, api, scope: &scope, needed, version: Some("0".into()), silent: None };
        let backoff = retry::up_to(Duration::from_secs(5));
        let mut pauses = backoff.build();
        loop {
            let began = Instant::now();
            match follower.follow_until_silent(&convert).await {
                Ok(()) => {
                    self.set_state(State::Failed(ApiError::unanswered("the watch is silent")));
                    follower.silent.get_or_insert_with(|| {
                        warn!(path = scope.path, "a watch is silent; listing every few seconds instead");
                        api.report_silent(&scope.path)
                    });
                }
                Err(error) => {
                    debug!(path = scope.path, %error, "a watch broke");
                    self.set_state(State::Failed(error));
                    follower.version = None;
                    if began.elapsed() > STABLE_AFTER {
                        pauses = backoff.build();
                    }
                    sleep(pauses.next().unwrap_or_default()).await;
                }
            }
        }
    }
}

struct Follower<'a, V> {
    cache: &'a Cache<V>,
    api: &'a Api,
    scope: &'a Scope,
    needed: &'a watch::Sender<bool>,
    /// Where the next watch resumes, and how old a list from the API server's cache may be. An error may be about this
    /// very version, so after one there is none.
    version: Option<String>,
    /// Set from when a watch was silent until one gets through.
    silent: Option<SilentWatch<'a>>,
}

/// How a watch ended without an error.
enum End {
    /// The next watch may be an ordinary one.
    Active,
    /// The next watch should be a probe.
    Quiet,
    Silent,
}

impl<V: PartialEq> Follower<'_, V> {
    async fn follow_until_silent<O: Listed>(&mut self, convert: &impl Fn(O) -> V) -> Result<(), ApiError> {
        let began = Instant::now();
        self.list(convert).await?;
        let close_timeout = (began.elapsed() * CLOSE_TIMEOUT_IN_LISTS).clamp(CLOSE_TIMEOUT.0, CLOSE_TIMEOUT.1);
        let mut probe = self.silent.is_some();
        loop {
            probe = match Box::pin(self.watch(probe, close_timeout, convert)).await? {
                End::Active => false,
                End::Quiet => *self.needed.borrow(),
                End::Silent => return Ok(()),
            };
        }
    }

    async fn list<O: Listed>(&mut self, convert: &impl Fn(O) -> V) -> Result<(), ApiError> {
        let cache = self.cache;
        let mut unlisted: HashSet<String> = cache.keys().into_iter().collect();
        let not_older_than = self.version.take().filter(|_| self.scope.cached);
        let take = |object: O| {
            let (key, version) = (object.metadata().key(), object.metadata().resource_version.clone());
            cache.insert(&key, &version, convert(object));
            unlisted.remove(&key);
        };
        self.version = Some(self.scope.list(self.api, not_older_than.as_deref(), take).await?);
        unlisted.iter().for_each(|key| cache.remove(key));
        cache.set_state(State::Synced);
        Ok(())
    }

    async fn watch<O: Listed>(
        &mut self,
        probe: bool,
        close_timeout: Duration,
        convert: &impl Fn(O) -> V,
    ) -> Result<End, ApiError> {
        let Self { cache, api, scope, needed, version, silent } = self;
        let version = version.get_or_insert_default();
        let duration = if probe { PROBE_DURATION } else { WATCH_DURATION };
        let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={}", duration.as_secs());
        let url = scope.url(&format!("{query}&resourceVersion={}", escaped(version)));
        let mut got_through = || {
            if silent.take().is_some() {
                info!(path = scope.path, "the watch works again");
            }
        };
        let (began, last_change) = (Instant::now(), parking_lot::Mutex::new(None));
        let events = api.watch_events(&url, |event: WatchEvent<O>| {
            if !matches!(event, WatchEvent::Bookmark(_)) {
                *last_change.lock() = Some(Instant::now());
            }
            *version = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    let (key, version) = (object.metadata().key(), object.metadata().resource_version.clone());
                    cache.insert(&key, &version, convert(object));
                    version
                }
                WatchEvent::Deleted(object) => {
                    cache.remove_as_of(&object.metadata().key(), &object.metadata().resource_version);
                    object.metadata().resource_version.clone()
                }
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(status) => {
                    return Err(ApiError { code: status.code, message: status.message, throttled: false });
                }
            };
            got_through();
            Ok(())
        });
        let quiet_for = || last_change.lock().unwrap_or(began).elapsed();
        let wants_probe = async {
            let mut needed = needed.subscribe();
            while needed.wait_for(|needed| *needed).await.is_ok() && quiet_for() < PROBE_DURATION {
                sleep(PROBE_DURATION.saturating_sub(quiet_for())).await;
            }
        };
        let closed = tokio::select! {
            closed = timeout(duration + close_timeout, events) => closed,
            () = wants_probe, if !probe => return Ok(End::Quiet),
        };
        let active = quiet_for() < PROBE_DURATION && last_change.lock().is_some();
        match closed {
            Err(_) if active => Ok(End::Quiet),
            Err(_) => Ok(End::Silent),
            Ok(Err(error)) => Err(error),
            // Otherwise a server that hangs up at once would be called in a tight loop, and taken to be in sync.
            Ok(Ok(())) if began.elapsed() < Duration::from_secs(1) => Err(ApiError::unanswered("the watch was closed")),
            Ok(Ok(())) => {
                got_through();
                Ok(if active { End::Active } else { End::Quiet })
            }
        }
    }
}
