//! Follows a collection, change by change.

use std::collections::HashMap;
use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use tokio::time::sleep;

use super::api::{Api, text};
use super::proxy::Lines;
use crate::millis;

/// The pause before another try while the API server or the node is down.
pub(super) const RETRY: Duration = millis(100);

/// What a watch has delivered.
pub struct Update {
    /// The object as it is now, or last was.
    pub object: Value,
    /// Whether it has gone.
    pub deleted: bool,
}

/// Lists and watches for ever, giving `on` each object's previous state (null if new) and its change.
pub(super) async fn follow(api: &Api, collection: &str, on: impl Fn(&Value, &Update)) {
    let apply = |known: &mut HashMap<String, Value>, mut update: Update| {
        update.object["metadata"]["managedFields"].take();
        let uid = text(&update.object, "/metadata/uid").to_owned();
        on(&known.remove(&uid).unwrap_or_default(), &update);
        if !update.deleted {
            known.insert(uid, update.object);
        }
    };
    let mut known = HashMap::new();
    loop {
        let (status, mut list) = api.call("GET", collection, &Value::Null).await;
        if status != 200 {
            sleep(RETRY).await;
            continue;
        }
        let mut vanished = known.clone();
        for object in serde_json::from_value::<Vec<Value>>(list["items"].take()).unwrap_or_default() {
            vanished.remove(text(&object, "/metadata/uid"));
            apply(&mut known, Update { object, deleted: false });
        }
        vanished.into_values().for_each(|object| apply(&mut known, Update { object, deleted: true }));

        // The API server hangs up on a watcher that lags. A new list would skip the changes in between.
        let (mut version, mut resumed_at) = (text(&list, "/metadata/resourceVersion").to_owned(), String::new());
        while version != resumed_at {
            resumed_at.clone_from(&version);
            let watch = format!("{collection}&watch=true&resourceVersion={version}");
            let Ok(response) = api.request(Method::GET, &watch).send().await else { break };
            let mut lines = Lines::new(response);
            while let Some(line) = lines.next().await {
                let mut event: Value = serde_json::from_slice(&line).unwrap_or_default();
                let deleted = match event["type"].as_str() {
                    Some("ADDED" | "MODIFIED") => false,
                    Some("DELETED") => true,
                    _ => break,
                };
                version = text(&event, "/object/metadata/resourceVersion").into();
                apply(&mut known, Update { object: event["object"].take(), deleted });
            }
        }
    }
}
