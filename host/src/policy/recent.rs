//! The recent decisions about Nodes, kept in the cluster so that they can be replayed from anywhere.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use ebbtide_text::causes;
use kube::Client;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::journal::Record;
use crate::cluster::ring::{Names, Ring, TEXT_BYTES};
use crate::retry;

pub const NAMES: Names = Names { prefix: "ebbtide-decisions", key: "decisions.jsonl.gz" };
/// Unless they fill a write, decisions gather for this long, so that no write of them competes with a drain's first calls.
const WRITE_INTERVAL: Duration = Duration::from_secs(2);
/// How long none is written after RBAC has refused it.
const DENIED_INTERVAL: Duration = Duration::from_secs(300);
/// Longer than an admission webhook may take.
const WRITE_TIMEOUT: Duration = Duration::from_secs(40);
/// Enough for conflicts with the other replicas.
const RETRIES: usize = 5;
/// Of one write, unless it has a single decision. Gzipped, that fits into a ConfigMap beside a page that is nearly full.
const BATCH_BYTES: usize = 512 << 10;

/// Lines that wait to be written.
#[derive(Default)]
pub struct Recent {
    waiting: Mutex<VecDeque<Vec<u8>>>,
    added: Notify,
}

impl Recent {
    /// While the API server is away, the oldest lines make room.
    pub fn add(&self, line: &[u8]) {
        let mut waiting = self.waiting.lock();
        waiting.push_back(line.into());
        while waiting.iter().map(Vec::len).sum::<usize>() > TEXT_BYTES {
            waiting.pop_front();
        }
        self.added.notify_one();
    }

    async fn next_batch(&self) -> Arc<[u8]> {
        let has_more_than = async |bytes: usize| {
            while self.waiting.lock().iter().map(Vec::len).sum::<usize>() <= bytes {
                self.added.notified().await;
            }
        };
        has_more_than(0).await;
        let _ = timeout(WRITE_INTERVAL, has_more_than(BATCH_BYTES)).await;
        let (mut waiting, mut bytes) = (self.waiting.lock(), 0);
        let fits = |line: &&Vec<u8>| {
            bytes += line.len();
            bytes <= BATCH_BYTES
        };
        let count = waiting.iter().take_while(fits).count().max(1).min(waiting.len());
        Vec::from_iter(waiting.drain(..count)).concat().into()
    }

    /// It never returns.
    pub async fn keep_writing(self: Arc<Self>, client: Client, namespace: String) {
        let ring = tokio::sync::Mutex::new(Ring::new(client, &namespace, NAMES));
        let is_denial = |error: &kube::Error| matches!(error, kube::Error::Api(status) if status.code == 403);
        loop {
            let batch = self.next_batch().await;
            let write = || async { ring.lock().await.append(batch.clone()).await };
            let tries = write.retry(retry::up_to(WRITE_INTERVAL).with_max_times(RETRIES));
            match timeout(WRITE_TIMEOUT, tries.when(|error| !is_denial(error))).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) if is_denial(&error) => {
                    info!("RBAC does not allow keeping decisions for a replay; `ebbtide doctor` names the rights");
                    sleep(DENIED_INTERVAL).await;
                }
                Ok(Err(error)) => warn!(error = causes(&error), "cannot keep decisions for a replay"),
                Err(_) => warn!("cannot keep decisions for a replay: the API server did not answer"),
            }
        }
    }
}

/// The decisions about the Node of this name or the instance of this id, oldest first.
pub async fn read(client: &Client, namespaces: &[String], wanted: &str) -> kube::Result<Vec<Record<Value, Value>>> {
    let mut found = Vec::new();
    let is_about_it = |Record { input, .. }: &Record<Value, Value>| {
        [&input["node"]["name"], &input["instanceId"], &input["notice"]["instanceId"]].iter().any(|it| *it == wanted)
    };
    for namespace in namespaces {
        let parse = |line: &str| line.contains(wanted).then(|| serde_json::from_str(line).ok())?;
        Ring::new(client.clone(), namespace, NAMES).read(|line| found.extend(parse(line).filter(is_about_it))).await?;
    }
    found.sort_by_cached_key(|record| record.input["now"].as_str().map(String::from));
    Ok(found)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_storm_is_written_as_it_comes_and_so_never_has_to_make_room() {
        let (recent, line) = (Recent::default(), vec![b'x'; BATCH_BYTES / 4]);
        let mut written = 0;
        for _ in 0..2 * TEXT_BYTES / line.len() + 1 {
            recent.add(&line);
            written += recent.next_batch().now_or_never().map_or(0, |batch| batch.len());
        }
        assert_eq!(written, 2 * TEXT_BYTES);
    }
}
