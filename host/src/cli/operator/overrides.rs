//! Writing an operator's word about one drain into its spec, and waiting until the leader has taken it in.

use anyhow::{anyhow, bail, ensure};
use ebbtide_sdk::Duration;
use kube::Client;
use serde_json::{Map, Value, json};

use super::{Board, NO_DAEMON, patch_spec, safe, subject};
use crate::clock;
use crate::record::{DrainObject, Extension, LetGo};

pub enum Override {
    Extend(Extension),
    LetGo(LetGo),
}

/// The drain of a node's name or an instance id, if it has not ended.
pub fn unfinished(board: &Board, word: &str) -> anyhow::Result<DrainObject> {
    let drain = board.named(word)?;
    let (name, status) = (safe(subject(drain)), &drain.status);
    ensure!(
        !status.phase.is_final(),
        "the drain of {name} has ended as {}; `ebbtide drain` starts another",
        status.phase
    );
    ensure!(status.times.restoring.is_none(), "the drain of {name} is being undone");
    ensure!(status.round > 0, "no daemon has taken the drain of {name} up; {NO_DAEMON}");
    Ok(drain.clone())
}

impl Override {
    /// Returns the Drain as it is once the leader has taken this in.
    pub async fn apply(
        self,
        client: &Client,
        mut board: Board,
        drain: &DrainObject,
        timeout: Duration,
    ) -> anyhow::Result<DrainObject> {
        let (key, round) = (format!("{:012x}", fastrand::u64(..1 << 48)), drain.status.round);
        // The entries of earlier rounds mean nothing any more, and go in the same patch.
        let extend = drain.spec.extend.iter().map(|(key, entry)| (key, entry.round));
        let let_go = drain.spec.let_go.iter().map(|(key, entry)| (key, entry.round));
        let mut spec = json!({"extend": removals(extend, round), "letGo": removals(let_go, round)});
        let (field, receipt, entry) = match self {
            Self::Extend(entry) => ("extend", format!("extend/{key}"), json!(entry)),
            Self::LetGo(entry) => ("letGo", format!("let-go/{key}"), json!(entry)),
        };
        spec[field][&key] = entry;
        ensure!(patch_spec(client, drain, spec).await?, "the Drain has been deleted");

        let until = clock::now() + timeout;
        loop {
            board.changed().await;
            let current = board.drains().find(|current| current.metadata.uid == drain.metadata.uid);
            let current = current.ok_or_else(|| anyhow!("the Drain has been deleted"))?;
            if current.status.overrides.contains(&receipt) {
                return Ok(current.clone());
            } else if current.status.round != round {
                bail!("the drain has been undone meanwhile, and this does not hold for the next one");
            } else if clock::now() >= until {
                bail!("it is recorded, but no daemon took it in within {timeout}; {NO_DAEMON}");
            }
        }
    }
}

fn removals<'a>(entries: impl Iterator<Item = (&'a String, u32)>, current: u32) -> Map<String, Value> {
    entries.filter(|(_, round)| *round < current).map(|(key, _)| (key.clone(), Value::Null)).collect()
}
