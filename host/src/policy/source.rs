//! Follows a directory or a ConfigMap, and offers its newest files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_text::causes;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::{WatchStreamExt, watcher};
use notify::{RecursiveMode, Watcher};
use tokio::sync::{Notify, watch};

use super::files::{self, Cause, Files, LoadError};
use crate::retry;

/// Long enough for a `cp` of a module and its settings, or an editor's save, to be seen as one change.
const QUIET: Duration = Duration::from_millis(100);
/// For changes that raise no event: on a network file system, behind a link, or to the directory itself.
const POLL: Duration = Duration::from_millis(800);
/// A watch of the ConfigMap is renewed this often, which bounds how long a silent one hides a change.
const WATCH_SECONDS: u32 = 10;

/// What a source last held, or `None` before it is first read.
pub type Reading = Option<Result<Arc<Files>, LoadError>>;

fn offer(readings: &watch::Sender<Reading>, files: Result<Files, LoadError>) {
    let reading = Some(files.map(Arc::new));
    if *readings.borrow() != reading {
        readings.send_replace(reading);
    }
}

/// Follows a directory for ever.
pub async fn follow_dir(dir: PathBuf, readings: &watch::Sender<Reading>) {
    let changed = Arc::new(Notify::new());
    let on_change = changed.clone();
    // The directory is watched rather than its files, which the kubelet and editors replace instead of writing to.
    let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        if !event.is_ok_and(|event| event.kind.is_access()) {
            on_change.notify_one();
        }
    });
    let _watcher = watcher
        .and_then(|mut watcher| watcher.watch(&dir, RecursiveMode::NonRecursive).map(|()| watcher))
        .inspect_err(|error| tracing::debug!(%error, "cannot watch the policy directory, so it is polled"));

    let mut read_at = None;
    loop {
        let (dir, known) = (dir.clone(), read_at.clone());
        let look = tokio::task::spawn_blocking(move || {
            let before = Some(fingerprint(&dir));
            (before != known).then(|| {
                // At start-up there is no change under way to wait for.
                if known.is_some() {
                    std::thread::sleep(QUIET);
                }
                let files = files::read_dir(&dir);
                (before == Some(fingerprint(&dir))).then_some((before, files))
            })
        });
        match look.await {
            Ok(Some(Some((fingerprint, files)))) => {
                read_at = fingerprint;
                offer(readings, files);
            }
            // It changed while it was read, so the files may be half of one set and half of another.
            Ok(Some(None)) => continue,
            _ => {}
        }
        let _ = tokio::time::timeout(POLL, changed.notified()).await;
    }
}

/// Changes whenever a policy file does, or another file comes or goes, without reading any.
fn fingerprint(dir: &std::path::Path) -> Option<Vec<String>> {
    let entries = std::fs::read_dir(dir).ok()?.flatten();
    let ours = entries.filter(|entry| !files::is_hidden(&entry.file_name().to_string_lossy()));
    let describe = |entry: std::fs::DirEntry| {
        let is_read = files::Role::of(&entry.file_name().to_string_lossy()).is_some();
        let about = entry.path().metadata().ok().filter(|_| is_read).map(|file| {
            #[cfg(unix)]
            let changed = {
                use std::os::unix::fs::MetadataExt;
                (file.ino(), file.ctime(), file.ctime_nsec())
            };
            #[cfg(not(unix))]
            let changed = file.modified().ok();
            (file.len(), changed)
        });
        format!("{:?} {about:?}", entry.file_name())
    };
    Some(ours.map(describe).collect())
}

/// Follows the ConfigMap `NAMESPACE/NAME` for ever. One that does not exist holds no policies.
pub async fn follow_configmap(client: kube::Client, path: String, readings: &watch::Sender<Reading>) {
    let (namespace, name) = path.split_once('/').unwrap_or_default();
    let selector = watcher::Config::default().timeout(WATCH_SECONDS).fields(&format!("metadata.name={name}"));
    let backoff = watcher::ExponentialBackoff::from(retry::up_to(Duration::from_secs(10)));
    let mut events = watcher(kube::Api::<ConfigMap>::namespaced(client, namespace), selector).backoff(backoff).boxed();
    let mut listed = None;
    while let Some(event) = events.next().await {
        let configmap = match event {
            Ok(watcher::Event::Init) => {
                listed = None;
                continue;
            }
            Ok(watcher::Event::InitApply(configmap)) => {
                listed = Some(configmap);
                continue;
            }
            Ok(watcher::Event::InitDone) => listed.take(),
            Ok(watcher::Event::Apply(configmap)) => Some(configmap),
            Ok(watcher::Event::Delete(_)) => None,
            Err(error) => {
                // Once a set has been read, a broken watch says nothing against it.
                if matches!(*readings.borrow(), Some(Ok(_))) {
                    tracing::warn!(configmap = path, error = causes(&error), "cannot watch the policies");
                } else {
                    let reason = format!("cannot be read: {}", causes(&error));
                    offer(readings, Err(LoadError::new(&format!("ConfigMap {path}"), Cause::Unreadable, reason)));
                }
                continue;
            }
        };
        if configmap.is_none() {
            tracing::warn!(configmap = path, "the ConfigMap does not exist, so only the bundled policy runs");
        }
        offer(readings, Ok(files::of_configmap(configmap.unwrap_or_default())));
    }
}
