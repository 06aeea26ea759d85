//! Makes one API's registrations and deregistrations, with all that wait for one balancer in one request.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::Indexer;
use super::api::{Direction, Kind, is_invalid_target, is_not_found};
use super::rate_limit::RateLimit;
use crate::aws::AwsError;
use crate::clock;
use crate::record::TargetRef;

/// AWS allows 20 writes at once and 4 a second. Calls bunch up on their way, so both are kept just inside.
const BURST: u32 = 18;
const WRITE_INTERVAL: Duration = Duration::from_millis(255);
/// Targets in one request. AWS documents no limit, and its own controller sends up to 200.
const MAX_BATCH: usize = 100;

/// The writes that wait for one API.
#[derive(Default)]
pub struct Queue {
    state: Mutex<Waiting>,
    changed: Notify,
}

#[derive(Default)]
struct Waiting {
    writes: VecDeque<Write>,
    /// Balancers with a request under way. One at a time keeps their writes in order, and lets the next gather.
    busy: BTreeSet<String>,
}

struct Write {
    direction: Direction,
    instance: String,
    target: TargetRef,
    /// The size limit of a batch that starts with it. Halved when AWS refuses a batch, until the bad target is sent alone.
    max_batch: usize,
    reply: oneshot::Sender<Result<(), AwsError>>,
}

impl Waiting {
    fn first(&mut self) -> Option<&Write> {
        self.writes.retain(|write| !write.reply.is_closed());
        self.writes.iter().find(|write| !self.busy.contains(&write.target.balancer))
    }

    fn take_batch(&mut self) -> Option<Vec<Write>> {
        let first = self.first()?;
        let (balancer, direction, mut room) = (first.target.balancer.clone(), first.direction, first.max_batch);
        let mut batch = Vec::new();
        for write in std::mem::take(&mut self.writes) {
            let here = write.target.balancer == balancer;
            if here && write.direction != direction {
                room = 0;
            }
            if here && batch.len() < room { batch.push(write) } else { self.writes.push_back(write) }
        }
        self.busy.insert(balancer);
        Some(batch)
    }
}

fn not_sent(why: &str) -> AwsError {
    AwsError { code: "NotSent".into(), message: why.into() }
}

pub async fn submit(
    shared: &Indexer,
    direction: Direction,
    instance: &str,
    target: &TargetRef,
) -> Result<(), AwsError> {
    let kind = Kind::of(&target.balancer);
    let of_addresses = shared.index.lock().get(&target.balancer).is_some_and(|balancer| balancer.ip);
    // AWS would fill in the group's own port, where the instance may never have been.
    let port_unknown = (kind, direction, target.port) == (Kind::TargetGroup, Direction::In, None);
    if of_addresses || port_unknown {
        return Ok(());
    }
    let (queue, (reply, answer)) = (&shared.writes[kind as usize], oneshot::channel());
    let write = Write { direction, instance: instance.into(), target: target.clone(), max_batch: MAX_BATCH, reply };
    queue.state.lock().writes.push_back(write);
    queue.changed.notify_one();
    answer.await.unwrap_or_else(|_| Err(not_sent("the daemon is stopping")))
}

pub async fn run(shared: Arc<Indexer>, kind: Kind) {
    let (queue, limit) = (&shared.writes[kind as usize], Arc::new(RateLimit::new(BURST, WRITE_INTERVAL)));
    loop {
        while queue.state.lock().first().is_none() {
            queue.changed.notified().await;
        }
        limit.acquire().await;
        if let Some(batch) = queue.state.lock().take_batch() {
            let (shared, limit) = (shared.clone(), limit.clone());
            tokio::spawn(async move {
                let balancer = batch[0].target.balancer.clone();
                let again = send(&shared, &limit, &balancer, batch).await;
                let queue = &shared.writes[kind as usize];
                let mut waiting = queue.state.lock();
                again.into_iter().rev().for_each(|write| waiting.writes.push_front(write));
                waiting.busy.remove(&balancer);
                queue.changed.notify_one();
            });
        }
    }
}

/// Answers the batch's callers, or returns the writes to be tried again.
async fn send(shared: &Indexer, limit: &RateLimit, balancer: &str, batch: Vec<Write>) -> Vec<Write> {
    let direction = batch[0].direction;
    let targets: BTreeSet<_> = batch.iter().map(|write| (write.instance.as_str(), write.target.port)).collect();
    let targets = Vec::from_iter(targets);
    let result = if (shared.may_act)() {
        shared.api.write(direction, balancer, &targets).await
    } else {
        Err(not_sent("this replica may not act"))
    };
    limit.record(result.as_ref().is_err_and(AwsError::is_throttle));
    let done = || shared.change(|index| index.record_write(direction, balancer, &targets, clock::now()));
    let answer = match result {
        Err(error) if error.is_throttle() => return batch,
        Err(error) if targets.len() > 1 && (is_invalid_target(&error) || error.code == "ValidationError") => {
            let max_batch = batch.len() / 2;
            return batch.into_iter().map(|write| Write { max_batch, ..write }).collect();
        }
        Err(error) if is_not_found(&error) => {
            shared.change(|index| index.remove(balancer));
            Ok(())
        }
        Err(error) if direction == Direction::In || !is_invalid_target(&error) => Err(error),
        // An instance that AWS calls invalid has left too, which the poll of a draining target will confirm.
        Ok(()) | Err(_) => {
            done();
            Ok(())
        }
    };
    for write in batch {
        let _ = write.reply.send(answer.clone());
    }
    Vec::new()
}
