//! Makes one API's reads, in the schedule's order and inside the rate limit.

use std::sync::Arc;

use ebbtide_sdk::{Duration, Time};
use governor::clock::Clock;

use super::Indexer;
use super::api::{Kind, is_application, is_invalid_target, is_not_found};
use super::balancer::{CrossZone, Member};
use super::rate_limit::{self, RateLimit};
use super::schedule::{Job, Reason};
use crate::aws::AwsError;
use crate::clock;

/// With the writers' burst, this stays inside the 40 calls that an account may make at once.
const BURST: u32 = 15;
/// Reads that no drain waits for run this many times slower, with this much smaller a burst, so that a drain finds
/// the bucket nearly full.
const BACKGROUND_SLOWDOWN: u32 = 3;
/// The longest sleep, so that a step of the wall clock cannot put the schedule off for long.
const MAX_SLEEP: Duration = Duration::minutes(1);

pub async fn run(shared: Arc<Indexer>, kind: Kind, per_second: u32) {
    let period = std::time::Duration::from_secs(1) / per_second.max(1);
    let (limit, background) = (
        Arc::new(RateLimit::new(BURST, period)),
        rate_limit::bucket(BURST / BACKGROUND_SLOWDOWN, period * BACKGROUND_SLOWDOWN),
    );
    loop {
        let now = clock::now();
        let next = shared.index.lock().next(kind, now);
        let pause = match next {
            Ok((_, Reason::Background)) => {
                background.check().err().map(|no| no.wait_time_from(background.clock().now()))
            }
            Ok(_) => None,
            Err(due) => Some((due - now).min(MAX_SLEEP).into()),
        };
        if let Some(pause) = pause {
            let _ = tokio::time::timeout(pause, shared.replan[kind as usize].notified()).await;
            continue;
        }
        limit.acquire().await;
        // Something more pressing may have come up during the wait.
        let (mut index, began) = (shared.index.lock(), clock::now());
        if let Ok((job, reason)) = index.next(kind, began) {
            index.apis[kind as usize].begin(&job, reason);
            tokio::spawn(perform(shared.clone(), limit.clone(), kind, job, began));
        }
    }
}

async fn perform(shared: Arc<Indexer>, limit: Arc<RateLimit>, kind: Kind, job: Job, began: Time) {
    let error = match (read(&shared, &limit, kind, &job, began).await, &job) {
        (Ok(()), _) => None,
        (Err(error), Job::Members(name) | Job::Delay(name) | Job::CrossZone(name)) if is_not_found(&error) => {
            shared.change(|index| index.remove(name));
            None
        }
        (Err(error), _) => {
            tracing::debug!(?job, %error, "a load balancer read failed");
            Some(error)
        }
    };
    // Any failure slows the reader: without rights, every one of 500 groups would fail at full speed.
    limit.record(error.is_some());
    shared.change(|index| {
        if let (Some(_), Job::Members(name)) = (&error, &job) {
            index.record_failed_read(name);
        }
        let api = &mut index.apis[kind as usize];
        // A marker can expire, so only a throttled listing carries on where it was.
        if job == Job::List && error.as_ref().is_some_and(|error| !error.is_throttle()) {
            api.paging = None;
        }
        let has_failed = error.is_some();
        if let Some(attempts) = api.attempts(&job) {
            attempts.end(error, clock::now());
        }
        if has_failed {
            index.note_failure();
        }
    });
}

async fn read(shared: &Indexer, limit: &RateLimit, kind: Kind, job: &Job, began: Time) -> Result<(), AwsError> {
    match job {
        Job::List => {
            let marker = shared.index.lock().apis[kind as usize].paging.clone().map(|(_, marker)| marker);
            let page = shared.api.list(kind, marker).await?;
            shared.change(|index| index.record_page(kind, page, began));
        }
        Job::Members(name) => {
            let mut members = shared.api.members(name).await?;
            if kind == Kind::Classic {
                members.extend(still_draining(shared, limit, name, &members).await?);
            }
            shared.change(|index| index.record_members(name, members, began));
        }
        Job::Delay(name) => {
            let delay = match shared.api.delay(name).await {
                Err(error) if !error.is_throttle() && !is_not_found(&error) => {
                    tracing::warn!(balancer = name, %error, "cannot read the deregistration delay; polling throughout");
                    Duration::ZERO
                }
                answer => answer?,
            };
            if let Some(balancer) = shared.index.lock().get_mut(name) {
                balancer.delay = Some(delay);
            }
        }
        Job::CrossZone(name) => {
            let cross_zone = match cross_zone(shared, limit, name).await {
                // The right is optional, and asking again soon would not help.
                Err(error) if error.is_denial() => {
                    tracing::warn!(balancer = name, %error, "cannot read cross-zone balancing; each zone keeps a target");
                    CrossZone::Unknown
                }
                answer => answer?,
            };
            shared.change(|index| index.record_cross_zone(name, cross_zone, began));
        }
    }
    Ok(())
}

/// A balancer's own setting. A target group without one crosses zones only if all its load balancers do.
async fn cross_zone(shared: &Indexer, limit: &RateLimit, name: &str) -> Result<CrossZone, AwsError> {
    if let Some(own) = shared.api.cross_zone(name).await? {
        return Ok(own);
    }
    let fronts = shared.index.lock().get(name).and_then(|group| group.fronts.clone());
    let Some(fronts) = fronts else { return Ok(CrossZone::Unknown) };
    for front in fronts.iter().filter(|front| !is_application(front)) {
        limit.acquire().await;
        match shared.api.inherited_cross_zone(front).await {
            Ok(CrossZone::On) => {}
            // The group itself is still there, perhaps behind another load balancer.
            Err(error) if is_not_found(&error) => return Ok(CrossZone::Unknown),
            answer => return answer,
        }
    }
    Ok(CrossZone::On)
}

/// Those whom a classic load balancer has left out of its members, and drains all the same.
async fn still_draining(
    shared: &Indexer,
    limit: &RateLimit,
    name: &str,
    seen: &[Member],
) -> Result<Vec<Member>, AwsError> {
    let left_out = shared.index.lock().left_out(name, seen);
    let (mut batches, mut draining) = (vec![left_out.as_slice()], Vec::new());
    while let Some(ids) = batches.pop().filter(|ids| !ids.is_empty()) {
        limit.acquire().await;
        match shared.api.draining(name, ids).await {
            // One that EC2 has forgotten fails the call for all, so the batch is halved until that one stands alone.
            Err(error) if is_invalid_target(&error) && ids.len() > 1 => {
                batches.extend(ids.chunks(ids.len().div_ceil(2)))
            }
            Err(error) if is_invalid_target(&error) => {}
            found => draining.extend(found?),
        }
    }
    Ok(draining)
}
