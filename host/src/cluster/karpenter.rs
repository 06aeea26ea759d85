//! What has to be known of Karpenter to hold a pod that it evicts: when it stops waiting, and which version it is.

use std::collections::HashMap;
use std::time::Duration;

use ebbtide_core::record::{CLAIM_DEADLINE, OLD_KARPENTER};
use ebbtide_sdk::{Notice, Time};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::api::{Api, ApiError, Lane};
use super::node::CachedNode;
use super::object::{List, Meta, Object, escaped};
use crate::clock::{self, from_timestamp};

const LANE: Lane = Lane::Intake { urgent: true };
const DEADLINE_ANNOTATION: &str = "karpenter.sh/nodeclaim-termination-timestamp";
const SPOT_WARNING: ebbtide_sdk::Duration = ebbtide_sdk::Duration::minutes(2);
/// For how long Events may fail to be read, before a spot node is taken to have had a warning.
const UNREAD_TIMEOUT: ebbtide_sdk::Duration = ebbtide_sdk::Duration::seconds(30);
/// The first that reads `karpenter.sh/do-not-disrupt` as a duration.
const LEAST_VERSION: [u32; 2] = [1, 12];
/// For how long all nodes share one list.
const LIST_LIFE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Karpenter {
    /// By the UID of a Node or a NodeClaim.
    interruptions: Shared<HashMap<String, Time>>,
    old_version: Shared<Option<String>>,
}

#[derive(Default)]
struct Shared<T>(Mutex<Option<(Instant, Result<T, ApiError>)>>);

impl<T: Clone> Shared<T> {
    async fn get(&self, read: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        let mut last = self.0.lock().await;
        match last.as_ref().filter(|(at, _)| at.elapsed() < LIST_LIFE) {
            Some((_, found)) => found.clone(),
            None => {
                let found = read.await;
                last.insert((Instant::now(), found)).1.clone()
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    metadata: Meta,
    first_timestamp: Option<jiff::Timestamp>,
    involved_object: Value,
}

impl Karpenter {
    /// Adds to its notice what is known by now. `last_read` is when Events were last read for it.
    pub async fn complete(&self, api: &Api, node: &CachedNode, notice: &mut Notice, last_read: &mut Time) {
        let of_claim = async {
            let path = format!("/apis/karpenter.sh/v1/nodeclaims/{}", escaped(&node.node_claim.as_ref()?.name));
            let claim: Object = api.get(LANE, &path).await.ok()?;
            claim.metadata.annotations.get(DEADLINE_ANNOTATION)?.parse().ok().map(from_timestamp)
        };
        let of_spot = async {
            node.node().has_label("karpenter.sh/capacity-type", "spot").then_some(())?;
            // If it cannot be told why the node leaves, that may be a spot warning.
            let Ok(warned) = self.interruptions.get(interruptions(api)).await else {
                let since = notice.time.max(*last_read);
                return (since + UNREAD_TIMEOUT <= clock::now()).then(|| since + SPOT_WARNING);
            };
            *last_read = clock::now();
            let uids = node.node_claim.iter().map(|claim| &claim.uid).chain([&node.uid]);
            uids.filter_map(|uid| warned.get(uid)).min().map(|at| *at + SPOT_WARNING)
        };
        let (of_claim, of_spot, version) = tokio::join!(of_claim, of_spot, self.old_version.get(old_version(api)));
        notice.deadline = [notice.deadline, of_claim, of_spot].into_iter().flatten().min();
        notice.details.extend(of_claim.map(|deadline| (CLAIM_DEADLINE.into(), deadline.to_string())));
        notice.details.extend(version.ok().flatten().map(|version| (OLD_KARPENTER.into(), version)));
    }
}

/// Karpenter tells of a spot warning only by an Event.
async fn interruptions(api: &Api) -> Result<HashMap<String, Time>, ApiError> {
    let events: List<Event> =
        api.get(LANE, "/api/v1/namespaces/default/events?fieldSelector=reason%3DSpotInterrupted").await?;
    let warned = |event: Event| {
        Some((
            event.involved_object["uid"].as_str()?.into(),
            from_timestamp(event.first_timestamp.or(event.metadata.creation_timestamp)?),
        ))
    };
    Ok(events.items.into_iter().flatten().filter_map(warned).collect())
}

async fn old_version(api: &Api) -> Result<Option<String>, ApiError> {
    let path = "/apis/apps/v1/deployments?resourceVersion=0&labelSelector=app.kubernetes.io%2Fname%3Dkarpenter";
    let found: List<Object> = api.get(LANE, path).await?;
    let versions =
        found.items.into_iter().flatten().filter_map(|mut it| it.metadata.labels.remove("app.kubernetes.io/version"));
    let numbers = |version: &str| {
        Vec::from_iter(version.trim_start_matches('v').split('.').map_while(|it| it.parse::<u32>().ok()))
    };
    Ok(versions.into_iter().find(|version| numbers(version).get(..2).is_some_and(|it| *it < LEAST_VERSION[..])))
}
