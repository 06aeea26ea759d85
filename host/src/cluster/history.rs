//! The accounts of past rounds, one to a line of a [`Ring`].

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_core::record::Account;
use kube::Client;
use parking_lot::Mutex;
use serde_json::json;

use super::ring::{Names, PAGE_BYTES, Ring};

pub const NAMES: Names = Names { prefix: "ebbtide-history", key: "rounds.jsonl.gz" };
/// In a storm, accounts gather for this long, and are written together.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);

/// The history of one namespace's daemon.
pub struct History {
    /// Lines that wait for the next write.
    waiting: Mutex<Vec<Vec<u8>>>,
    /// It is locked during a write.
    ring: tokio::sync::Mutex<Ring>,
}

impl History {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { waiting: Mutex::default(), ring: Ring::new(client, namespace, NAMES).into() }
    }

    /// Every round, oldest first. Of one that was written twice, the later account counts.
    pub async fn read(&self) -> kube::Result<Vec<Account>> {
        let mut rounds = BTreeMap::new();
        let take = |line: &str| {
            let account = serde_json::from_str::<Account>(line).ok();
            rounds.extend(account.map(|it| ((it.planned, it.instance_id.clone()), it)));
        };
        self.ring.lock().await.read(take).await?;
        Ok(rounds.into_values().collect())
    }

    /// Returns once the account is stored, by this call or by another.
    pub async fn add(&self, account: &Account) -> kube::Result<()> {
        let line = format!("{}\n", json!(account)).into_bytes();
        self.waiting.lock().push(line.clone());
        // Whatever becomes of this call, nothing is left behind to pile up.
        let _leave = Leave(self, &line);
        let mut ring = self.ring.lock().await;
        if !self.waiting.lock().contains(&line) {
            return Ok(());
        }
        tokio::time::sleep(WRITE_INTERVAL).await;
        let (mut lines, mut bytes) = (vec![line.clone()], 0);
        lines.extend(self.waiting.lock().iter().filter(|other| **other != line).cloned().take_while(|other| {
            bytes += other.len();
            bytes <= 2 * PAGE_BYTES
        }));
        ring.append(lines.concat().into()).await?;
        self.waiting.lock().retain(|other| !lines.contains(other));
        Ok(())
    }
}

struct Leave<'a>(&'a History, &'a Vec<u8>);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().retain(|other| other != self.1);
    }
}
