//! Looks for another termination handler, which would take our messages and answer our hooks.

use std::collections::BTreeSet;

use ebbtide_text::causes;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::Report;
use super::report::some_of;
use crate::config::Config;

/// Few enough whole pods to hold in memory beside the daemon.
const PAGE: u32 = 250;

/// By its image or its program. A container's name says less: `ebbtide serve` keeps lifecycle-manager's.
fn is_a_handler(container: &Container) -> bool {
    let image = container.image.as_deref().unwrap_or_default();
    let program = container.command.iter().flatten().next().map(String::as_str).unwrap_or_default();
    let [image, program] = [image, program].map(|path| path.rsplit('/').next().unwrap_or_default());
    let names = [image.split([':', '@']).next().unwrap_or_default(), program, &container.name];
    let is_peer = |name: &&str| name.ends_with("termination-handler") || *name == "lifecycle-manager";
    names.iter().any(is_peer) && !image.contains("ebbtide") && program != "ebbtide"
}

/// The workloads whose running pods are handlers.
async fn find(client: &Client) -> kube::Result<BTreeSet<String>> {
    let (pods, mut found) = (Api::<Pod>::all(client.clone()), BTreeSet::new());
    let mut page = ListParams::default().fields("status.phase=Running").limit(PAGE);
    loop {
        let list = pods.list(&page).await?;
        for pod in list.iter().filter(|pod| pod.spec.iter().flat_map(|spec| &spec.containers).any(is_a_handler)) {
            let owner = pod.owner_references().first().map(|owner| format!("{} {}", owner.kind, owner.name));
            let owner = owner.unwrap_or_else(|| format!("Pod {}", pod.name_any()));
            found.insert(format!("{owner} in {}", pod.namespace().unwrap_or_default()));
        }
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(found);
        }
    }
}

pub async fn check(client: &Client, config: &Config, report: &mut Report) {
    match find(client).await.map(Vec::from_iter) {
        Ok(found) if found.is_empty() => report.ok("handlers", "no other termination handler is running"),
        Ok(found) => {
            let text = format!("another termination handler is running: {}", some_of(&found));
            let fix =
                "remove it: it deletes messages that ebbtide needs, and answers hooks before ebbtide has finished";
            if config.dry_run { report.warn("handlers", text, fix) } else { report.fail("handlers", text, fix) }
        }
        Err(error) => report.warn("handlers", format!("cannot list pods: {}", causes(&error)), "allow list on pods"),
    }
}
