//! Names the relabelled pods that nothing is about to evict or restore.

use kube::Client;
use kube::api::ListParams;

use super::Report;
use super::report::some_of;
use crate::cluster::api::Api;
use crate::cluster::relabel;
use crate::record;

pub async fn check(client: &Client, may_restore: bool, report: &mut Report) {
    let mut pods = match relabel::find(&Api::new(client.clone(), || false), "").await {
        Ok(pods) => pods,
        Err(error) => {
            return report.warn("pods", format!("cannot look for relabelled pods: {error}"), "allow list on pods");
        }
    };
    if may_restore && !pods.is_empty() {
        let drains = match record::api(client).list(&ListParams::default()).await {
            Ok(list) => list.items,
            Err(error) => {
                let cause = format!("cannot tell whether a Drain knows the relabelled pods: {error}");
                return report.warn("pods", cause, "allow list on drains.ebbtide.dev");
            }
        };
        let known = Vec::from_iter(drains.iter().map(|drain| record::DrainObject::read(drain).status));
        pods.retain(|pod| known.iter().all(|status| !status.changes.relabelled.contains_key(&pod.uid)));
    }
    let names = some_of(&Vec::from_iter(pods.iter().map(|pod| pod.key())));
    match (pods.is_empty(), may_restore) {
        (true, _) => {}
        (false, true) => report.warn(
            "pods",
            format!("relabelled, and known to no Drain: {names}"),
            "a leader restores these within two minutes",
        ),
        (false, false) => report.fail(
            "pods",
            format!("relabelled, and the daemon may not patch pods to restore them: {names}"),
            "give it that right again, or delete each pod once its successor is Ready",
        ),
    }
}
